//! What `memline run` says at its end. Of a job's ranks, only one says it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use memline_analysis::Analysis;
use memline_job::{RankBudget, Tournament};
use memline_profile::{Error, Names, Rank, Status, Store};
use memline_render::terminal::command_line;
use memline_render::text;

use super::{FAILED, budget};
use crate::commands::gate::finish_for_report;
use crate::commands::recording::collector::{self, Collected};
use crate::console;

/// The summary of a larger job has only the rank that prints it, since all the job's nodes wait meanwhile.
const MAX_SUMMED_RANKS: u32 = 256;
/// A launcher is taken to have started every rank by the time that one has run for this long.
const LAUNCH_TIME: Duration = Duration::from_secs(5);
/// How often a rank that is waiting for the others to start looks for them.
const LAUNCH_POLL: Duration = Duration::from_millis(50);

/// What is left to say once this run has finished its part of the profile.
pub struct Summary {
    /// `None` if another rank prints the summary.
    text: Option<String>,
    error: Option<Error>,
    is_readable: bool,
    /// Why the rank that prints the summary cannot know this rank's budget.
    budget_error: Option<Box<Error>>,
    /// This run's place in a job.
    pub(super) rank: Option<Rank>,
}

impl Summary {
    /// The summary of what was `collected` into `store`. If any rank has a budget, one rank must print it.
    pub fn new(collected: Collected, store: &Store, own_budget: Option<&RankBudget>, status: Status) -> Self {
        let Collected { merger, contents, error, has_failed, duration } = collected;
        let run = &contents.runs[0];
        let (rank, is_readable) = (run.rank, store.has(run));
        // The program may have removed the profile since the budget was first stored.
        let budget_error = budget::share(own_budget, store, rank).err().map(Box::new);
        let write = |analysis| text::summary(&analysis, console::screen(std::io::stderr()));
        let text = match rank {
            None => Some(write(finish_for_report(merger, &contents))),
            Some(rank) => {
                let tournament = Tournament::new(store, rank);
                let mut all_have_started =
                    duration >= LAUNCH_TIME || uses_mpi(&contents.names, run.no_symbols);
                if own_budget.is_none() && !all_have_started && tournament.lacks_a_rival() {
                    tournament.leave_early();
                }
                let is_a_budget = own_budget.is_some() || RankBudget::is_any_in(store);
                let may_have_no_last = || is_a_budget && tournament.may_have_no_last();
                if is_a_budget && !all_have_started && !has_failed {
                    // Leaving the verdict to a rank that never comes would pass the job unjudged.
                    let deadline = Instant::now() + (LAUNCH_TIME - duration);
                    while (tournament.lacks_a_rival() || may_have_no_last()) && Instant::now() < deadline {
                        status("waiting for the other ranks to start");
                        std::thread::sleep(LAUNCH_POLL);
                    }
                    all_have_started = true;
                }
                // The launcher kills the other ranks once one has failed, so there may never be a last.
                let is_due = (tournament.is_last(all_have_started) || has_failed || may_have_no_last())
                    && !tournament.is_decided();
                let analysis =
                    || of_job(store, rank, status).unwrap_or_else(|| finish_for_report(merger, &contents));
                // The claim comes last, or a second rank that fails could exit and have this one killed unheard.
                is_due.then(|| write(analysis())).filter(|_| tournament.claim())
            }
        };
        Self { text, error, is_readable, budget_error, rank }
    }

    /// Whether this run prints the summary and judges the budget. Of a job's ranks, only one does.
    pub(super) fn is_reporter(&self) -> bool {
        self.text.is_some() && self.is_readable
    }

    /// Prints it with the next command, and returns the exit status for a program that gave `status`.
    pub fn print(self, path: &Path, live: &Path, status: u8) -> u8 {
        let Self { text, error, is_readable, budget_error, .. } = self;
        text.iter().for_each(|text| console::print(&format!("\n{text}\n")));
        match error {
            Some(error) if !live.exists() => console::error(&anyhow!("{error}; the live files are gone")),
            Some(error) if is_readable => console::error(&anyhow!(
                "{error}; the live files are kept, and `memline report` finishes the profile from them"
            )),
            Some(error) => console::error(&anyhow!(
                "{error}; the profile is lost, and its live files are left in {}",
                live.display()
            )),
            None if text.is_some() && live.exists() => console::print(
                "Descendants are still running. Run `memline report` after their end, to finish the profile.\n",
            ),
            None => {}
        }
        // The rank that prints the summary needs no stored copy of its own budget.
        let budget_error = budget_error.filter(|_| text.is_none());
        budget_error
            .iter()
            .for_each(|error| console::error(&anyhow!("{error}; this rank's budget is not applied")));
        if !is_readable || budget_error.is_some() {
            return if status == 0 { FAILED } else { status };
        }
        if text.is_some() {
            let path = path.to_string_lossy();
            let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
            console::print(&format!("See more: {}\n", command_line(["memline", "report", &path])));
        }
        status
    }
}

/// Whether the program used MPI, which no rank leaves before all have come.
///
/// A library that was only loaded has no named addresses. With `no_symbols` none has, and loading must do.
fn uses_mpi(names: &Names, no_symbols: bool) -> bool {
    let used = names.modules.iter().filter(|names| no_symbols || !names.addresses.is_empty());
    let mut file_names = used.filter_map(|names| names.module.path.rsplit(|&byte| byte == b'/').next());
    file_names.any(|name| name.starts_with(b"libmpi"))
}

/// The whole job as it stands, if that is quick to read.
fn of_job(store: &Store, rank: Rank, status: Status) -> Option<Analysis> {
    let is_small =
        rank.count.map_or_else(|| !store.has_rank(MAX_SUMMED_RANKS), |count| count <= MAX_SUMMED_RANKS);
    let mut merger = is_small.then(collector::merger)?;
    let contents = memline_profile::read(store, status, &mut |image| merger.add(image)).ok()?;
    Some(finish_for_report(merger, &contents))
}
