//! Follows a run's live files into its profile.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use memline_analysis::{Merger, Query};
use memline_profile::{Contents, Error, Gap, Launch, Recording};

use crate::console::Progress;
use crate::launch::Outcome;
use crate::os;

/// The longest pause between polls, unless the live files have been quiet and are many.
const MAX_PAUSE: Duration = Duration::from_millis(200);
const MAX_QUIET_PAUSE: Duration = Duration::from_secs(2);
/// The pause is this many times what the poll took. So however many processes there are, following them leaves most of
/// a core to the program, and while they are quiet it takes almost none.
const REST_FACTOR: u32 = 2;
const QUIET_REST_FACTOR: u32 = 200;
/// The pause grows to this part of the time since the last [`Event::News`].
const QUIET_TIME_DIVISOR: u32 = 4;
/// News need not be told more often than this, since the pause has not grown by then.
pub const NEWS_INTERVAL: Duration = Duration::from_millis(40);
/// Once memory is short, a poll that finds a new address opens debug files anew. So it rests for this long, and for
/// this many times what it took.
const FRUGAL_PAUSE: Duration = Duration::from_millis(200);
const FRUGAL_REST_FACTOR: u32 = 10;
/// A run whose checkpoint is this late is taken for dead. Clocks differ, and debug information is slow to read.
const MAX_LATENESS: Duration = Duration::from_secs(300);

/// What the other threads tell the collecting one.
pub enum Event {
    Started(Launch),
    /// The run may be about to be killed, so a checkpoint is due.
    Threatened,
    /// The live files are likely to have something new.
    News,
    /// The cgroup is near its limit, so caches must go.
    ShortOfMemory,
    /// Whether the cgroup has room for the memory that a checkpoint takes.
    RoomForCheckpoints(bool),
    /// `memline attach` has begun to leave, at this time.
    Leaving(u64),
    Ended(Outcome),
}

/// When the live files are read, and when they are copied to the profile.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// The least time between polls.
    pub least_pause: Duration,
    /// Whether [`Event::News`] comes promptly, so that polls can be rare without it.
    pub hears_news: bool,
    /// The time between checkpoints.
    pub checkpoint: Duration,
}

impl Schedule {
    /// The pause after a poll that has `taken` so long, if it came after a `quiet` time without news.
    fn pause(self, taken: Duration, quiet: Duration, is_frugal: bool) -> Duration {
        let quiet = if self.hears_news { quiet / QUIET_TIME_DIVISOR } else { Duration::ZERO };
        let pause = (taken * REST_FACTOR)
            .clamp(self.least_pause, MAX_PAUSE)
            .max(quiet.min((taken * QUIET_REST_FACTOR).clamp(MAX_PAUSE, MAX_QUIET_PAUSE)));
        if is_frugal { pause.max(FRUGAL_PAUSE).max(taken * FRUGAL_REST_FACTOR) } else { pause }
    }
}

/// What this run put in the profile.
pub struct Collected {
    pub merger: Merger,
    pub contents: Contents,
    pub error: Option<Error>,
    /// Whether the program ended with a status other than 0.
    pub has_failed: bool,
    /// How long it ran.
    pub duration: Duration,
}

/// A merger for a summary.
pub fn merger() -> Merger {
    Merger::new(Query {
        only_holders: true,
        folds_interpreter: true,
        ledger: Some(memline_analysis::LedgerChoice::Telling),
        ..Query::default()
    })
}

/// Follows the run to its end. `None` if the program could not be started.
pub fn collect(
    mut recording: Recording,
    events: &Receiver<Event>,
    schedule: Schedule,
    progress: &Progress,
) -> Option<Collected> {
    let Ok(Event::Started(launch)) = events.recv() else {
        recording.abandon();
        return None;
    };
    let began = Instant::now();
    let next_due = || {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_add(schedule.checkpoint).saturating_add(MAX_LATENESS).as_secs()
    };
    (recording.run.launch, recording.run.due_seconds) = (Some(launch), next_due());
    recording.store_run();

    let (mut merger, mut taken) = (merger(), Duration::ZERO);
    let [mut last_poll, mut last_news, mut last_checkpoint] = [Instant::now(); 3];
    let (mut is_frugal, mut has_room) = (false, true);
    let outcome = 'following: loop {
        let time_left = |last_news: Instant, is_frugal: bool| {
            let pause = schedule.pause(taken, last_poll.saturating_duration_since(last_news), is_frugal);
            let to_checkpoint = schedule.checkpoint.saturating_sub(last_poll - last_checkpoint);
            pause.min(to_checkpoint.max(schedule.least_pause)).saturating_sub(last_poll.elapsed())
        };
        let first = match events.recv_timeout(time_left(last_news, is_frugal)) {
            Err(RecvTimeoutError::Disconnected) => return None,
            received => received.ok(),
        };
        let mut is_urged = false;
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::Ended(outcome) => break 'following outcome,
                Event::Leaving(at_ns) => {
                    recording.run.attachment.iter_mut().for_each(|it| it.leaving_ns = Some(at_ns))
                }
                Event::News => last_news = Instant::now(),
                Event::ShortOfMemory => {
                    is_frugal = true;
                    shed(&mut recording);
                }
                Event::RoomForCheckpoints(is_there) => has_room = is_there,
                Event::Started(_) | Event::Threatened => is_urged = true,
            }
        }
        if !is_urged && !time_left(last_news, is_frugal).is_zero() {
            continue;
        }
        // A checkpoint has only the sites that were logged before the poll began.
        let (started, is_due) =
            (Instant::now(), is_urged || last_checkpoint.elapsed() >= schedule.checkpoint);
        recording.poll(false, &mut |image| merger.add(image));
        taken = started.elapsed();
        if is_due {
            recording.run.due_seconds = next_due();
            recording.save_observations();
            // Without room for the images, the run is still stored, so that it is not taken for dead.
            if has_room {
                recording.checkpoint(&mut |_| {})
            } else {
                recording.store_run()
            }
            last_checkpoint = Instant::now();
        }
        if is_frugal {
            shed(&mut recording);
        }
        last_poll = Instant::now();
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
    let gaps = Vec::from_iter(outcome.survivors.then_some(Gap::Survivors));
    let contents = Contents { is_excerpt: run.rank.is_some(), runs: vec![run], names, gaps };
    Some(Collected { merger, contents, error, has_failed, duration })
}

/// Gives the memory of caches back to the kernel.
fn shed(recording: &mut Recording) {
    recording.close_debug_files();
    os::trim_heap();
}
