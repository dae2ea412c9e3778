//! `memline diff`.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::bail;
use memline_gate::{Diff, FrameDiff};
use memline_profile::Store;
use memline_render::gate::{json, markdown};
use memline_render::{html, text};
use memline_symbols::Locator;

use super::frames;
use super::gate::{self, Gate, Source};
use crate::output;
use crate::values;

/// How many changes are listed without `--top`, for people and for programs.
const SHOWN: usize = 12;
const JSON_SHOWN: usize = 1000;

/// The arguments of `memline diff`.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 0 whatever changed. To fail on growth, use `memline check NEW --baseline OLD`.

Examples:
  memline diff old.profile new.profile
  memline diff memline.baseline new.profile --format markdown
  memline diff --rank 0 --rank 3 job.profile
  memline diff old/libstore.so new/libstore.so")]
pub struct Arguments {
    /// A profile, a saved baseline or an ELF file
    old: PathBuf,
    /// The same of the later build
    #[arg(required_unless_present = "rank")]
    new: Option<PathBuf>,
    /// Compare this rank of OLD with a second --rank, or with the same rank of NEW
    #[arg(long, value_name = "N")]
    rank: Vec<u32>,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many functions to list for each program [default: a screenful; for JSON and HTML, 1000]
    #[arg(long, value_name = "N|all", value_parser = values::top)]
    top: Option<usize>,
    /// The budget file, for its suppressions [default: memline.toml, in this folder or above]
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    /// One page that works offline, with growth on a flame graph
    Html,
}

impl Arguments {
    fn names(&self) -> [Cow<'_, str>; 2] {
        match self.rank[..] {
            [one, other] => [one, other].map(|rank| format!("rank {rank}").into()),
            _ => [&self.old, self.later()].map(|path| path.to_string_lossy()),
        }
    }

    /// The path of the second side.
    fn later(&self) -> &PathBuf {
        self.new.as_ref().unwrap_or(&self.old)
    }

    fn sources(&self) -> anyhow::Result<[Source; 2]> {
        let of_rank = |path: &Path, rank| anyhow::Ok(Source::Rank(Store::open(path)?, rank));
        Ok(match (&self.rank[..], &self.new) {
            ([], _) => [Source::open(&self.old)?, Source::open(self.later())?],
            (&[one, other], _) | (&[one @ other], Some(_)) => {
                [of_rank(&self.old, one)?, of_rank(self.later(), other)?]
            }
            _ => bail!("give --rank twice for one profile, or once for two profiles"),
        })
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    if arguments.format == Format::Html && arguments.output.is_none() && io::stdout().is_terminal() {
        bail!("this format is not for a terminal; name a file with -o");
    }
    let has_room = matches!(arguments.format, Format::Json | Format::Html);
    let top = arguments.top.unwrap_or(if has_room { JSON_SHOWN } else { SHOWN });
    let columns = output::screen(arguments.output.as_deref()).columns;
    let text = match (is_elf(&arguments.old), is_elf(arguments.later())) {
        (true, true) if arguments.rank.is_empty() => of_files(&arguments, top, columns)?,
        (true, true) | (false, false) => of_profiles(&arguments, top, columns)?,
        (old_is_elf, _) => {
            let (elf, other) = if old_is_elf {
                (&arguments.old, arguments.later())
            } else {
                (arguments.later(), &arguments.old)
            };
            let lack = if other.exists() { "is not" } else { "does not exist" };
            bail!(
                "{} is an ELF file, and {} {lack}; give two ELF files or two profiles",
                elf.display(),
                other.display()
            )
        }
    };
    output::print(&text, arguments.output.as_deref())?;
    Ok(0)
}

/// A pipe is not looked into, since that would take its first bytes away.
fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == b"\x7fELF"
}

fn of_files(arguments: &Arguments, top: usize, columns: usize) -> anyhow::Result<String> {
    let locator = Locator::new(Vec::new(), None);
    let analyse = |path| frames::analyse(std::slice::from_ref(path), None, &locator);
    let diff = FrameDiff::new(&analyse(&arguments.old)?, &analyse(arguments.later())?, top);
    Ok(match arguments.format {
        Format::Text => text::diff::frame_report(&diff, columns),
        Format::Json => json::frame_diff(&diff),
        Format::Markdown => markdown::frame_diff(&diff),
        Format::Html => html::frame_diff(arguments.names(), &diff)?,
    })
}

fn of_profiles(arguments: &Arguments, top: usize, columns: usize) -> anyhow::Result<String> {
    let gate = Gate::read(arguments.budget.clone().or_else(gate::find_budget).as_deref(), &[])?;
    let [old, new] = arguments.sources()?;
    gate.with_snapshots([&old, &new], &Diff::METRICS, |old, new| {
        let diff = Diff::new(old, new, top);
        Ok(match arguments.format {
            Format::Text => text::diff::report(&diff, columns),
            Format::Json => json::diff(&diff),
            Format::Markdown => markdown::diff(&diff),
            Format::Html => {
                html::diff(arguments.names(), &diff, old.subject.zip(new.subject).map(Into::into))?
            }
        })
    })?
}
