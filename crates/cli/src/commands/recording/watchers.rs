//! The threads of `memline run` that watch the program from outside.
//!
//! One samples its processes. Another sums over the machine's, which on a full node is slow. A third follows the
//! cgroup, so that nothing slow delays memline's giving way near a limit.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use memline_profile::{LiveDirectory, Neighbours, Recording};
use memline_sampler::{CgroupWatch, NodeWatch, Pool, Sampler};

use super::collector::{Event, NEWS_INTERVAL};

/// A long tick was a ledger, which paces itself.
const MAX_REST: Duration = Duration::from_millis(10);

/// How the program is to be watched.
pub struct Options {
    /// The time between samples.
    pub interval: Duration,
    /// The time between sums over the machine's processes.
    pub sum_interval: Duration,
    pub pool: Option<Pool>,
    /// Whether the run is meant to go unnoticed, and so takes fewer ledgers.
    pub is_light: bool,
    /// The program, if it was running already.
    pub attached: Option<u32>,
}

/// The watchers, before the program has started.
pub struct Watchers<'a> {
    sampler: Option<Sampler>,
    node: NodeWatch<'a>,
    cgroup: Option<CgroupWatch>,
    neighbours: &'a Neighbours,
}

/// The watchers' threads. Each goes on until its sender is dropped.
pub struct Running<'scope> {
    senders: [Sender<()>; 3],
    /// The threads whose last findings the profile needs.
    threads: Vec<ScopedJoinHandle<'scope, ()>>,
}

impl<'a> Watchers<'a> {
    /// Watchers of the run that `recording` takes in.
    pub fn new(recording: &Recording, neighbours: &'a Neighbours, options: Options) -> Self {
        let Options { interval, sum_interval, pool, is_light, attached } = options;
        let live = || LiveDirectory::open(recording.live_directory().path());
        let mut sampler =
            live().map(|live| Sampler::new(live, recording.observations(), interval, pool, is_light));
        sampler.iter_mut().zip(attached).for_each(|(sampler, pid)| sampler.adopt(pid));
        Self {
            sampler,
            node: NodeWatch::new(neighbours, recording.observations(), sum_interval),
            cgroup: live().and_then(|live| CgroupWatch::new(live, recording.observations(), attached)),
            neighbours,
        }
    }

    /// Starts to watch the program, which is process `pid`. The collector hears of what concerns it through `tell`.
    pub fn start<'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        pid: u32,
        tell: &Sender<Event>,
    ) -> Running<'scope>
    where
        'a: 'scope,
    {
        let Self { sampler, node, cgroup, neighbours } = self;
        let [(keep_sampling, sampling), (keep_following, following), (keep_summing, summing)] =
            [(); 3].map(|()| mpsc::channel());
        let ((wake_node, wakings), [tell_news, tell_limit]) =
            (mpsc::sync_channel(1), [tell.clone(), tell.clone()]);
        let threads = [
            sampler.map(|sampler| {
                Builder::new()
                    .spawn_scoped(scope, move || sample(sampler, pid, &sampling, &tell_news, &wake_node))
            }),
            cgroup.map(|cgroup| {
                Builder::new()
                    .spawn_scoped(scope, move || follow_cgroup(cgroup, neighbours, &following, &tell_limit))
            }),
        ];
        let _ = Builder::new().spawn_scoped(scope, move || sum(node, &summing, &wakings));
        let threads = threads.into_iter().flatten().flatten().collect();
        Running { senders: [keep_sampling, keep_following, keep_summing], threads }
    }
}

impl Running<'_> {
    /// Stops watching, once the program has ended.
    pub fn stop(self) {
        drop(self.senders);
        self.threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn sample(
    mut sampler: Sampler,
    pid: u32,
    going: &Receiver<()>,
    tell: &Sender<Event>,
    wake_node: &SyncSender<()>,
) {
    sampler.begin(pid);
    let mut told = Instant::now();
    repeat(going, || {
        let advice = sampler.tick();
        if advice.has_news && told.elapsed() >= NEWS_INTERVAL {
            told = Instant::now();
            let _ = tell.send(Event::News);
        }
        if advice.wants_sum {
            let _ = wake_node.try_send(());
        }
        advice.pause
    });
}

fn sum(mut node: NodeWatch, going: &Receiver<()>, wakings: &Receiver<()>) {
    loop {
        let started = Instant::now();
        let goes_on = match node.tick() {
            Some(pause) => rest(going, started, pause),
            None => wakings.recv().is_ok(),
        };
        if !goes_on {
            return;
        }
    }
}

fn follow_cgroup(
    mut cgroup: CgroupWatch,
    neighbours: &Neighbours,
    going: &Receiver<()>,
    tell: &Sender<Event>,
) {
    let (mut has_shed, mut has_room) = (false, true);
    repeat(going, || {
        let advice = cgroup.tick(neighbours);
        let events = [
            (advice.wants_shedding && !has_shed).then_some(Event::ShortOfMemory),
            (advice.forbids_checkpoint == has_room).then_some(Event::RoomForCheckpoints(!has_room)),
            advice.wants_checkpoint.then_some(Event::Threatened),
        ];
        events.into_iter().flatten().for_each(|event| _ = tell.send(event));
        (has_shed, has_room) = (has_shed || advice.wants_shedding, !advice.forbids_checkpoint);
        advice.pause
    });
    cgroup.finish();
}

/// Calls `tick`, which returns the time until its next call, until the other end of `going` is dropped.
fn repeat(going: &Receiver<()>, mut tick: impl FnMut() -> Duration) {
    while rest(going, Instant::now(), tick()) {}
}

/// Waits until `pause` after a tick that `started` then, and says whether the other end of `going` is still there.
fn rest(going: &Receiver<()>, started: Instant, pause: Duration) -> bool {
    // With very many processes, sampling slows down before it takes half a core.
    let taken = started.elapsed();
    going.recv_timeout(pause.saturating_sub(taken).max(taken.min(MAX_REST))) == Err(RecvTimeoutError::Timeout)
}
