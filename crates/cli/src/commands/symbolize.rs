//! `memline symbolize`.

use std::path::PathBuf;

use anyhow::ensure;
use memline_profile::{Detail, Store};
use memline_render::terminal::escape;
use memline_symbols::Locator;

use crate::console::{self, Progress};

/// The arguments of `memline symbolize`.
#[derive(clap::Args)]
#[command(after_help = "\
Only files of the very build that was profiled are used. DEBUGINFOD_URLS is honoured.

Example:
  memline symbolize memline.solver.412 --debug-dir build/debug")]
pub struct Arguments {
    /// The directory that `memline run` made
    #[arg(value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// Also look for debug files and unstripped binaries here
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Where the files of the profiled machine are mounted or copied
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

pub fn execute(Arguments { profile, debug_dir, sysroot }: Arguments) -> anyhow::Result<u8> {
    let store = Store::open(&profile)?;
    for directory in debug_dir.iter().chain(&sysroot) {
        ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    }
    let names = Progress::during(|status| {
        memline_profile::symbolize(&store, Locator::new(debug_dir, sysroot), status)
    })?;
    for names in &names.modules {
        let found = match names.detail() {
            Detail::NotLookedUp => continue,
            Detail::Unavailable => "not found",
            Detail::ExportsOnly => "exported functions only",
            Detail::Functions => "functions, no lines",
            Detail::Lines => "functions and lines",
        };
        let notes: String = names.notes.iter().map(|note| format!("; {note}")).collect();
        console::print(
            &(escape(&format!("{found:24}{}{notes}", String::from_utf8_lossy(&names.module.path))) + "\n"),
        );
    }
    Ok(0)
}
