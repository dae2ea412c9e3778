//! Samples a run from outside its processes, through `/proc` and their live files.
//!
//! The program is never stopped, and gets no thread or signal. Watching follows activity: a sleeping process is not
//! read, and ticks spread out while memory is steady. What takes longer than a tick's reading of the gauges and RSS
//! is paced by its own cost, so that it stays a small share of one core.

#![deny(unsafe_code)]

mod activity;
mod cadence;
mod cgroup;
mod clock;
mod drivers;
mod holders;
mod ledger;
mod node;
mod pace;
mod pool;
mod process;
mod stacks;
mod tick;
mod unrecorded;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use memline_profile::{Head, LiveDirectory, LiveName, LiveView, Observations, Series};

use crate::cadence::Cadence;
pub use crate::cgroup::{CgroupAdvice, CgroupWatch};
pub use crate::clock::now_ns;
use crate::drivers::Drivers;
pub use crate::node::NodeWatch;
use crate::pace::Pace;
pub use crate::pool::Pool;
pub use crate::process::{has_reaped_none, is_busy, listed_pids, parent_of};
use crate::tick::{Changes, Tick};
use crate::unrecorded::Descendants;
use crate::watch::{Context, Watch};

/// The pause after a ledger, in multiples of what it took. The kernel holds up the program's `mmap` and `brk` while it
/// goes through the pages, so a run that is meant to go unnoticed has far fewer.
const LEDGER_REST: u32 = 7;
const LIGHT_LEDGER_REST: u32 = 99;
/// A ledger that only renews an older one rests this many times as long.
const RENEWAL_REST_FACTOR: u32 = 60;
/// More images than this make a crowd, in which the sleep of each is noted less often.
const CROWD_IMAGES: usize = 16;
/// How often the live files are listed while nothing else changes. A process that is no descendant may make one.
const STEADY_LISTING_NS: u64 = 500_000_000;

/// What a tick of the [`Sampler`] means for the other threads of `memline run`.
#[derive(Clone, Copy, Debug)]
pub struct SamplerAdvice {
    /// The time until the next tick.
    pub pause: Duration,
    /// Whether the live files are likely to have something new for the profile.
    pub has_news: bool,
    /// Whether what the processes hold together may have changed.
    pub wants_sum: bool,
}

/// Samples the processes of one run.
pub struct Sampler {
    live: LiveDirectory,
    observations: Observations,
    pool: Option<Pool>,
    drivers: Drivers,
    watches: BTreeMap<LiveName, Watch>,
    descendants: Descendants,
    cadence: Cadence,
    /// How many intervals lie between the last tick and the next.
    intervals: u32,
    last_changes: Changes,
    /// When the live files were last listed.
    listed_ns: u64,
    /// Ledgers share one pace, since a build starts new processes all the time.
    ledger_pace: Pace,
    renewal_pace: Pace,
}

impl Sampler {
    /// A sampler of the processes that have files in `live`, at this `interval`. Make it before the program starts, so
    /// that it knows which processes are not part of the run. One that `is_light` takes fewer ledgers.
    pub fn new(
        live: LiveDirectory,
        observations: Observations,
        interval: Duration,
        pool: Option<Pool>,
        is_light: bool,
    ) -> Self {
        let ledger_rest = if is_light { LIGHT_LEDGER_REST } else { LEDGER_REST };
        Self {
            live,
            observations,
            pool,
            drivers: Drivers::default(),
            watches: BTreeMap::new(),
            descendants: Descendants::new(),
            cadence: Cadence::new(interval),
            intervals: 1,
            last_changes: Changes::default(),
            listed_ns: 0,
            ledger_pace: Pace::new(Duration::ZERO, ledger_rest),
            renewal_pace: Pace::new(Duration::ZERO, ledger_rest * RENEWAL_REST_FACTOR),
        }
    }

    /// Notes that the program has just been started as process `pid`.
    pub fn begin(&mut self, pid: u32) {
        self.descendants.begin(pid);
        let bytes = process::own_high_water_bytes().unwrap_or(u64::MAX);
        self.observations.of_machine(|machine| machine.launcher_high_water_bytes = bytes);
    }

    /// Notes that the program is process `pid`, which was running before this sampler was made.
    pub fn adopt(&mut self, pid: u32) {
        self.descendants.adopt(pid);
    }

    /// Samples every process once, and takes its ledger whatever that costs.
    pub fn measure_now(&mut self) {
        self.tick();
        let running = self.watches.iter().filter(|(_, watch)| watch.running_head().is_some());
        Vec::from_iter(running.map(|(&name, _)| name))
            .into_iter()
            .for_each(|name| take_ledger(&mut self.watches, name, &self.observations));
    }

    /// Takes one sample of everything that is due.
    pub fn tick(&mut self) -> SamplerAdvice {
        let tick = Tick { now_ns: now_ns(), intervals: self.intervals };
        // While all is steady, a new image first shows as a new process or as the end of an old image.
        let may_list = self.intervals == 1 || tick.now_ns >= self.listed_ns + STEADY_LISTING_NS;
        let mut changes = Changes { of_processes: may_list && self.list_images(), ..Changes::default() };
        let context = Context {
            tick,
            observations: &self.observations,
            is_crowded: self.watches.len() > CROWD_IMAGES,
            drivers: &self.drivers,
            descendants: &self.descendants,
            may_share_differently: self.last_changes.of_processes || self.last_changes.has_faulted,
        };
        self.watches.values_mut().for_each(|watch| watch.sample(&context, &mut changes));
        self.sample_pools();
        if changes.of_processes {
            let heads = self.watches.values().filter_map(|watch| watch.head.as_ref());
            self.descendants.leave_out(heads.map(|head| (head.header.pid_namespace, head.header.pid as u32)));
        }
        self.descendants.sample(tick, &self.observations, &mut changes);

        let need = |(&name, watch): (&LiveName, &Watch)| {
            let change = watch.trend.need().or_else(|| watch.trend.new_state(tick.now_ns));
            watch.running_head().and(change).map(|bytes| (bytes, watch.rss_bytes(), name))
        };
        let neediest = self.watches.iter().filter_map(need).max();
        let is_ledger_taken = neediest.is_some_and(|(.., name)| {
            self.ledger_pace.when_due(|| take_ledger(&mut self.watches, name, &self.observations)).is_some()
        });
        // A large process that has waited long goes first.
        let staleness = |(&name, watch): (&LiveName, &Watch)| {
            let stood_ns =
                watch.running_head().and(watch.trend.staleness_ns(name.started_ns, tick.now_ns))?;
            Some((u128::from(stood_ns) * u128::from(watch.rss_bytes()), name))
        };
        if let Some((_, name)) =
            self.watches.iter().filter(|_| neediest.is_none()).filter_map(staleness).max()
        {
            self.renewal_pace.when_due(|| take_ledger(&mut self.watches, name, &self.observations));
        }

        // A pool has no high-water mark to make up for a missed sample.
        let is_lively = changes.of_processes || changes.of_memory || self.pool.is_some();
        self.intervals = self.cadence.intervals_after(is_lively, tick.now_ns);
        if is_ledger_taken {
            self.intervals = 1;
        }
        let advice = SamplerAdvice {
            pause: self.cadence.pause(self.intervals),
            has_news: changes.of_processes || changes.of_logs,
            wants_sum: self.watches.len() > 1 && (changes.of_processes || changes.has_run),
        };
        self.last_changes = changes;
        advice
    }

    /// Gives each live file a watch, and says whether any has come or gone.
    fn list_images(&mut self) -> bool {
        self.listed_ns = now_ns();
        let names = self.live.names().unwrap_or_default();
        if names.iter().eq(self.watches.keys()) {
            return false;
        }
        self.watches.retain(|name, _| names.binary_search(name).is_ok());
        for name in names {
            self.watches.entry(name).or_insert_with(|| Watch::new(name, LiveView::new(self.live.file(name))));
        }
        true
    }

    fn sample_pools(&self) {
        let Some(pool) = &self.pool else { return };
        if !pool.is_per_process() {
            let mut series = self.observations.of_machine(|machine| machine.pool);
            self.sample_pool(pool, 0, &mut series);
            return self.observations.of_machine(|machine| machine.pool = series);
        }
        for (&name, _) in self.watches.iter().filter(|(_, watch)| watch.running_head().is_some()) {
            let mut series = self.observations.of_image(name, |observed| observed.pool);
            self.sample_pool(pool, name.pid, &mut series);
            self.observations.of_image(name, |observed| observed.pool = series);
        }
    }

    fn sample_pool(&self, pool: &Pool, pid: u32, series: &mut Series) {
        if let Err(problem) = pool.sample(pid, series) {
            self.observations
                .of_machine(|machine| _ = machine.pool_problem.get_or_insert_with(|| problem.to_string()));
        }
    }
}

/// Takes the ledger of the image called `name`, which is among the `watches`.
fn take_ledger(watches: &mut BTreeMap<LiveName, Watch>, name: LiveName, observations: &Observations) {
    let Some(mut watch) = watches.remove(&name) else { return };
    let header = watch.head.as_ref().map(|head| head.header).unwrap_or_default();
    let is_parent = |head: &Head| {
        header.forked != 0
            && (head.header.pid_namespace, head.header.pid) == (header.pid_namespace, header.parent_pid)
    };
    let parent = watches.values().find(|watch| watch.running_head().is_some_and(is_parent));
    let finding =
        ledger::take(watch.local_pid, &mut watch.view, &mut watch.trend, parent.and_then(|it| it.local_pid));
    watches.insert(name, watch);
    let Some(finding) = finding else { return };
    observations.of_image(name, |observed| {
        observed.rss.outside_heap_bytes = observed.rss.outside_heap_bytes.max(finding.outside_heap_bytes);
        if let Some(mut owned) = finding.ledger {
            owned.ledger.at_ns = owned.ledger.at_ns.saturating_sub(observed.timeline.origin_ns);
            observed.add_ledger(owned);
        }
    });
}
