//! Follows a run's live files into its profile.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use memline_analysis::{Merger, Query};
use memline_profile::{Contents, Error, Launch, Recording};

use crate::console::Progress;
use crate::launch::Outcome;

const MAX_PAUSE: Duration = Duration::from_millis(200);
/// A run whose checkpoint is this late is taken for dead. Clocks differ, and debug information is slow to read.
const MAX_LATENESS: Duration = Duration::from_secs(300);

/// What the other threads tell the collecting one.
pub(super) enum Event {
    Started(Launch),
    /// The run may be about to be killed, so a checkpoint is due.
    Threatened,
    Ended(Outcome),
}

/// What this run put in the profile.
pub(super) struct Collected {
    pub(super) merger: Merger,
    pub(super) contents: Contents,
    pub(super) error: Option<Error>,
    /// Whether the program ended with a status other than 0.
    pub(super) has_failed: bool,
    /// How long it ran.
    pub(super) duration: Duration,
}

/// A merger for a summary.
pub(super) fn merger() -> Merger {
    Merger::new(Query { only_holders: true, ..Query::default() })
}

/// Follows the run to its end, resting for at least `least_pause` between looks. `None` if the program could not be started.
pub(super) fn collect(
    mut recording: Recording,
    events: &Receiver<Event>,
    least_pause: Duration,
    checkpoint: Duration,
    progress: &Progress,
) -> Option<Collected> {
    let Ok(Event::Started(launch)) = events.recv() else {
        recording.abandon();
        return None;
    };
    let began = Instant::now();
    let next_due = || {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_add(checkpoint).saturating_add(MAX_LATENESS).as_secs()
    };
    (recording.run.launch, recording.run.due_seconds) = (Some(launch), next_due());
    recording.store_run();

    let (mut merger, mut pause, mut last_checkpoint) = (merger(), least_pause, Instant::now());
    let outcome = 'following: loop {
        let first = match events.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return None,
            received => received.ok(),
        };
        let mut is_urged = false;
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::Ended(outcome) => break 'following outcome,
                _ => is_urged = true,
            }
        }
        // A checkpoint has only the sites that were logged before the poll began.
        let (started, is_due) = (Instant::now(), is_urged || last_checkpoint.elapsed() >= checkpoint);
        recording.poll(false, &mut |image| merger.add(image));
        // However many processes there are, following them leaves most of a core to the program.
        pause = (started.elapsed() * 2).clamp(least_pause, MAX_PAUSE);
        if is_due {
            recording.run.due_seconds = next_due();
            recording.save_observations();
            recording.checkpoint(&mut |_| {});
            last_checkpoint = Instant::now();
        }
    };

    progress.set("writing the profile");
    let (has_failed, duration) = (outcome.exit_status != 0, began.elapsed());
    recording.run.reaped = outcome.reaped;
    recording.observations().of_machine(|machine| machine.peak_reports = outcome.peak_reports);
    // A launcher is about to kill what is left of a job that has failed. How it failed must not be lost.
    if has_failed {
        recording.save_observations();
        recording.store_run();
    }
    recording.poll(!outcome.survivors, &mut |image| merger.add(image));
    let (run, names, error) = recording.finish(outcome.survivors, &mut |image| merger.add(image));
    let contents = Contents { is_excerpt: run.rank.is_some(), runs: vec![run], names, gaps: Vec::new() };
    Some(Collected { merger, contents, error, has_failed, duration })
}
