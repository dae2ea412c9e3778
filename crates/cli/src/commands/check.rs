//! `memline check`.

use std::path::PathBuf;

use memline_gate::{Limit, Verdict};
use memline_profile::Store;
use memline_render::gate::{json, junit, markdown};
use memline_render::text;

use super::gate::{self, Gate, Source};
use crate::output;

/// The arguments of `memline check`.
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 within budget, 1 over budget, 2 could not tell or an error.

Metrics: KIND.peak, KIND.leaked, KIND.allocations and KIND.allocated, for heap, mapped, gpu, device, pinned, \
managed, registered, tensor and arena; heap.lost, rss.peak, stack.peak, stack.frame and stack.worst_case. A budget \
file can also limit KIND.growth in a region, and KIND.at_peak in a function or a module.

Examples:
  memline check memline.solver.412
  memline check memline.solver.412 --max heap.peak=200MiB --max heap.lost=0
  memline check new.profile --baseline old.profile --format markdown")]
pub struct Arguments {
    /// The directory that `memline run` made
    #[arg(value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// The budget file [default: memline.toml, in this folder or above]
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// A limit on each process, in place of the file's on that metric
    #[arg(long, value_name = "METRIC=VALUE")]
    max: Vec<Limit>,
    /// Fail on growth since this profile or saved baseline [default: the budget file's]
    #[arg(long, value_name = "PROFILE")]
    baseline: Option<PathBuf>,
    /// The form of the verdict
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
    Markdown,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    let gate = Gate::read(arguments.budget.or_else(gate::find_budget).as_deref(), &arguments.max)?;
    let store = Store::open(&arguments.profile)?;
    let baseline =
        arguments.baseline.or_else(|| gate.baseline_path()).as_deref().map(Source::open).transpose()?;
    let (outcome, output) = (gate.judge(&store, baseline.as_ref())?, arguments.output.as_deref());
    let text = match arguments.format {
        Format::Text => text::check::report(&outcome, output::screen(output)),
        Format::Json => json::check(&outcome),
        Format::Junit => junit::check(&outcome),
        Format::Markdown => markdown::check(&outcome),
    };
    output::print(&text, output)?;
    Ok(match outcome.verdict() {
        Verdict::Within => 0,
        Verdict::Over => super::OVER,
        Verdict::Unknown => super::FAILED,
    })
}
