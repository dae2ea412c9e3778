//! The budget of `memline run`. It is read before the program starts, and applied when that has ended.

mod ranks;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use memline_gate::{Limit, Outcome, Verdict};
use memline_job::RankBudget;
use memline_profile::{Rank, Store};
use memline_render::text;

use self::ranks::JobBudgets;
use super::summary::Summary;
use super::{Arguments, FAILED};
use crate::commands::gate::{self, Gate, Source};
use crate::{console, launch};

const OVER: u8 = 121;
const COULD_NOT_TELL: u8 = 122;

/// The options of `run` for budgets.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Hold the profile to this budget file, as `memline check` does
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Hold each process to this limit, such as heap.peak=200MiB
    #[arg(long, value_name = "METRIC=VALUE")]
    max: Vec<Limit>,
    /// Be Cargo's runner: use the nearest memline.toml, and leave no word and no profile after a run within budget
    #[arg(long)]
    cargo_runner: bool,
}

/// What is to be done with the profile.
pub(super) struct Judge {
    /// The budget, in the form in which a job's ranks tell it to each other.
    pub(super) terms: RankBudget,
    gate: Gate,
    baseline: Option<Source>,
    is_quiet: bool,
    is_profile_unwanted: bool,
}

impl Judge {
    /// Whether `heap.lost` is limited, or held to the baseline.
    pub(super) fn needs_leak_scan(&self) -> bool {
        let is_in_baseline = || self.baseline.as_ref().is_some_and(Source::knows_all_lost);
        self.gate.budget.judges_lost(self.baseline.is_some(), is_in_baseline)
    }
}

/// Reads the budget, if the run has one.
pub(super) fn prepare(arguments: &Arguments) -> anyhow::Result<Option<Judge>> {
    let Options { budget, max, cargo_runner } = &arguments.budget;
    if budget.is_none() && max.is_empty() && !cargo_runner {
        return Ok(None);
    }
    let (program, rest) = arguments.command.split_first().context("there is no program")?;
    // Test runners first ask a program to name its tests, which is not what its budget is for.
    if *cargo_runner && rest.iter().any(|word| word == "--list") {
        let error = std::process::Command::new(program).args(rest).exec();
        return Err(error).with_context(|| format!("cannot run {}", program.display()));
    }
    let file = budget.clone().or_else(|| cargo_runner.then(gate::find_budget)?);
    // One file serves all of a workspace's programs, and they are run one at a time.
    let (gate, terms) = ranks::read(file.as_deref(), max, *cargo_runner)?;
    let has_limit =
        gate.budget.limits.iter().any(|limit| limit.scope.selects_command(&program.to_string_lossy()));
    let baseline = gate.baseline_path().as_deref().map(Source::open).transpose()?;
    ensure!(
        !cargo_runner || baseline.is_some() || has_limit,
        "no budget applies to {}; it needs a memline.toml here or above, with a [[budget]] that has its `command` or none",
        program.display()
    );
    if let (Some(Source::Profile(old)), Some(new)) = (&baseline, &arguments.recording.output) {
        ensure!(old.path().canonicalize().ok() != new.canonicalize().ok(), "-o would replace the baseline");
    }
    Ok(Some(Judge {
        terms,
        gate,
        baseline,
        is_quiet: *cargo_runner,
        is_profile_unwanted: *cargo_runner && arguments.recording.output.is_none(),
    }))
}

/// Stores the budget of a `rank` in its job's profile.
pub(super) fn share(
    own: Option<&RankBudget>,
    store: &Store,
    rank: Option<Rank>,
) -> Result<(), memline_profile::Error> {
    own.zip(rank).map_or(Ok(()), |(own, rank)| own.store(store, rank.number))
}

/// Holds the profile to this run's `own` budget, and in a job each other rank to the budget that it has.
fn judge(own: Option<&Judge>, store: &Store, rank: Option<Rank>) -> anyhow::Result<Outcome> {
    let terms = own.map(|own| &own.terms);
    let job = rank.map(|rank| JobBudgets::read(store, rank.number, terms)).transpose()?;
    match job.filter(|job| !terms.is_some_and(|terms| job.are_all(terms))) {
        Some(job) => job.judge(store),
        None => {
            let own = own.context("there is no budget")?;
            own.gate.judge(store, own.baseline.as_ref())
        }
    }
}

/// Prints the summary and any verdict, and returns the exit status for a program that gave `status`.
pub(super) fn conclude(
    own: Option<&Judge>,
    summary: Option<Summary>,
    store: &Store,
    live: &Path,
    status: u8,
) -> u8 {
    let or_own = |ours| if status == 0 { ours } else { status };
    let Some(summary) = summary else { return if own.is_some() { or_own(FAILED) } else { status } };
    let is_a_budget = || own.is_some() || (summary.rank.is_some() && RankBudget::is_any_in(store));
    if !summary.is_reporter() || !is_a_budget() {
        return summary.print(store.path(), live, status);
    }
    launch::allow_interruption();
    let outcome = judge(own, store, summary.rank);
    let verdict = outcome.as_ref().map_or(Verdict::Unknown, |outcome| outcome.verdict());
    if let Some(own) = own.filter(|own| own.is_quiet && verdict == Verdict::Within) {
        if own.is_profile_unwanted {
            let _ = std::fs::remove_dir_all(store.path());
        }
        return status;
    }
    summary.print(store.path(), live, status);
    match outcome {
        Ok(outcome) => console::print(&format!(
            "\n{}",
            text::check::report(&outcome, console::screen(std::io::stderr()))
        )),
        Err(error) => console::error(&error),
    }
    or_own(match verdict {
        Verdict::Within => 0,
        Verdict::Over => OVER,
        Verdict::Unknown => COULD_NOT_TELL,
    })
}
