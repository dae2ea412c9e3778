//! `memline frames`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use memline_frames::{Assumptions, FramesError, Pattern, Report, StackAnalysis, Verdict};
use memline_render::{frames_json, text};
use memline_symbols::Locator;

use crate::console::{self, Progress};
use crate::{output, values};

/// The arguments of `memline frames`.
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 within the limits, 1 over one, 2 could not tell or an error.

An assume file is TOML. Its keys are function names or globs:
  [external]
  memcpy = 256            # the worst case of a function outside the files
  [indirect]
  dispatch = [\"on_*\"]     # all that a function calls through pointers
  [recursion]
  parse_value = 32        # how often at most it is in one chain of calls
  [dynamic]
  format_line = \"1.5 KiB\" # the most that alloca adds to its frame

Examples:
  memline frames libucs.so.0 --limit 8192
  memline frames server libstore.so --entry 'worker_*' --assume stack.toml --max 64KiB")]
pub struct Arguments {
    /// Executables and shared libraries; calls between them are followed
    #[arg(required = true, value_name = "BINARY")]
    binaries: Vec<PathBuf>,
    /// Fail if any function's frame is larger than SIZE
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    limit: Option<u64>,
    /// Show the worst-case path from these functions
    #[arg(long, value_name = "GLOB")]
    entry: Vec<String>,
    /// Take the facts that the code cannot show from FILE
    #[arg(long, value_name = "FILE")]
    assume: Option<PathBuf>,
    /// Fail unless every entry's worst case is known and at most SIZE; without --entry, every function's
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max: Option<u64>,
    /// How many functions and paths to list [default: a screenful; for JSON, all]
    #[arg(long, value_name = "N|all", value_parser = values::top)]
    top: Option<usize>,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Also look here for the debug files that name the functions of stripped files
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    for directory in &arguments.debug_dir {
        ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    }
    let locator = Locator::new(arguments.debug_dir.clone(), None);
    let analysis = analyse(&arguments.binaries, arguments.assume.as_deref(), &locator)?;
    let entries: Vec<_> = arguments.entry.iter().map(|entry| Pattern::new(entry, None)).collect();
    let report = Report::new(&analysis, &entries, arguments.limit, arguments.max).context("--entry")?;
    output::printed(print(&report, &arguments))?;
    Ok(match report.verdict() {
        None | Some(Verdict::Within) => 0,
        Some(Verdict::Over) => super::OVER,
        Some(Verdict::Unknown) => super::FAILED,
    })
}

/// Reads the machine code of `binaries`, with the facts in the file `assume`.
pub(super) fn analyse(
    binaries: &[PathBuf],
    assume: Option<&Path>,
    locator: &Locator,
) -> anyhow::Result<StackAnalysis> {
    let file = assume.map(values::document).transpose()?;
    let assumptions = file.as_ref().map_or_else(|| Ok(Assumptions::default()), memline_gate::assumptions)?;
    let analysis = Progress::during(|status| {
        status("reading the machine code");
        StackAnalysis::new(binaries, &assumptions, locator)
    });
    analysis.map_err(|error| match (&error, &file) {
        (FramesError::NoMatch { span: Some(span), .. }, Some(file)) => {
            file.mistake(span.clone(), error.to_string()).into()
        }
        _ => error.into(),
    })
}

fn print(report: &Report, arguments: &Arguments) -> io::Result<()> {
    match arguments.format {
        Format::Text => {
            let text = text::frames::report(report, arguments.top, console::columns(io::stdout()));
            let mut out = anstream::stdout().lock();
            out.write_all(text.as_bytes()).and_then(|()| out.flush())
        }
        Format::Json => {
            let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
            frames_json::write(report, arguments.top, &mut out).and_then(|()| out.flush())
        }
    }
}
