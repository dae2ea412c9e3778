//! `memline init`.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use memline_profile::Store;
use memline_render::gate::budget_file;
use memline_render::terminal::command_line;

use super::gate::{BUDGET_FILE, Gate};
use crate::console;

/// The arguments of `memline init`.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  memline init memline.solver.412
  memline check memline.solver.412")]
pub struct Arguments {
    /// The profile of a typical run
    #[arg(value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = BUDGET_FILE)]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
}

pub fn execute(Arguments { profile, output, overwrite }: Arguments) -> anyhow::Result<u8> {
    ensure!(
        overwrite || output.symlink_metadata().is_err(),
        "{} already exists; name another file with -o, or replace it with --overwrite",
        output.display()
    );
    let gate = Gate::read(None, &[])?;
    let text = gate.with_subject(&Store::open(&profile)?, false, |subject, code| {
        memline_gate::propose(subject, code).map(|proposals| budget_file::text(subject.program(), &proposals))
    })?;
    let text =
        text.map_err(|doubt| anyhow!("a budget needs the profile of a whole run: {}", doubt.message))?;
    std::fs::write(&output, text).with_context(|| format!("cannot write {}", output.display()))?;

    let (profile, output) = (profile.to_string_lossy(), output.to_string_lossy());
    let budget = ["--budget", &output].into_iter().filter(|_| output != BUDGET_FILE);
    let next = command_line(["memline", "check", &profile].into_iter().chain(budget));
    console::print(&format!("Wrote {}. Read it, commit it, and run: {next}\n", command_line([&*output])));
    Ok(0)
}
