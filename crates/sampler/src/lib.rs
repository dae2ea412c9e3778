//! Samples a run from outside its processes, through `/proc` and their live files.
//!
//! The program is never stopped, and gets no thread or signal. Each process's gauges and RSS are read at
//! every tick. What takes longer is paced by its own cost, so that it stays a small share of one core.

#![forbid(unsafe_code)]

mod alarm;
mod cgroup;
mod drivers;
mod holders;
mod ledger;
mod node;
mod pace;
mod pool;
mod process;
mod stacks;
mod unrecorded;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use memline_profile::{Head, LiveDirectory, LiveName, LiveView, Observations, Series};

use crate::cgroup::CgroupWatch;
use crate::drivers::Drivers;
pub use crate::node::NodeWatch;
use crate::pace::Pace;
pub use crate::pool::Pool;
pub use crate::process::has_reaped_none;
use crate::unrecorded::Descendants;
use crate::watch::Watch;

/// The pause after a ledger, in multiples of what it took. The kernel holds up the program's `mmap` and `brk` while it
/// goes through the pages, so a run that is meant to go unnoticed has far fewer.
const LEDGER_REST: u32 = 7;
const LIGHT_LEDGER_REST: u32 = 99;

/// The monotonic clock, by which the recorder dates its facts too.
pub fn now_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Samples the processes of one run.
pub struct Sampler {
    live: LiveDirectory,
    observations: Observations,
    pool: Option<Pool>,
    cgroup: Option<CgroupWatch>,
    drivers: Drivers,
    watches: BTreeMap<LiveName, Watch>,
    descendants: Descendants,
    cgroup_pace: Pace,
    /// Ledgers share one pace, since a build starts new processes all the time.
    ledger_pace: Pace,
}

impl Sampler {
    /// A sampler of the processes that have files in `live`. Make it before the program starts, so that it
    /// knows what the cgroup held until then. One that `is_light` takes fewer ledgers.
    pub fn new(live: LiveDirectory, observations: Observations, pool: Option<Pool>, is_light: bool) -> Self {
        let cgroup_pace = Pace::new(Duration::ZERO, 200);
        let ledger_pace = Pace::new(Duration::ZERO, if is_light { LIGHT_LEDGER_REST } else { LEDGER_REST });
        let cgroup = CgroupWatch::find();
        let events_path = cgroup.as_ref().map(CgroupWatch::events_path).unwrap_or_default();
        observations.of_machine(|machine| machine.cgroup_events_path = events_path);
        Self {
            live,
            observations,
            pool,
            cgroup,
            drivers: Drivers::default(),
            watches: BTreeMap::new(),
            descendants: Descendants::new(),
            cgroup_pace,
            ledger_pace,
        }
    }

    /// Notes that the program has just been started as process `pid`.
    pub fn begin(&mut self, pid: u32) {
        self.descendants.begin(pid);
        let bytes = process::own_high_water_bytes().unwrap_or(u64::MAX);
        self.observations.of_machine(|machine| machine.launcher_high_water_bytes = bytes);
    }

    /// Takes one sample of everything that is due, and says whether the run may be about to be killed.
    pub fn tick(&mut self) -> bool {
        if let Some(pool) = self.pool.as_ref().filter(|pool| !pool.is_per_process()) {
            let mut series = self.observations.of_machine(|machine| machine.pool);
            self.sample_pool(pool, 0, &mut series);
            self.observations.of_machine(|machine| machine.pool = series);
        }
        let mut old = std::mem::take(&mut self.watches);
        let mut neediest = None;
        for name in self.live.names().unwrap_or_default() {
            let mut watch =
                old.remove(&name).unwrap_or_else(|| Watch::new(LiveView::new(self.live.file(name))));
            if let Some(rss_bytes) = watch.sample(name, &self.observations, &self.drivers, &self.descendants)
            {
                neediest = neediest.max(watch.trend.need().map(|growth| (growth, rss_bytes, name)));
                if let Some(pool) = self.pool.as_ref().filter(|pool| pool.is_per_process()) {
                    let mut series = self.observations.of_image(name, |observed| observed.pool);
                    self.sample_pool(pool, name.pid, &mut series);
                    self.observations.of_image(name, |observed| observed.pool = series);
                }
            }
            self.watches.insert(name, watch);
        }
        let heads = self.watches.values().filter_map(|watch| watch.head.as_ref());
        let recorded = heads.map(|head| (head.header.pid_namespace, head.header.pid as u32)).collect();
        self.descendants.sample(&recorded, &self.observations);
        if let Some((.., name)) = neediest {
            self.take_ledger(name);
        }
        self.cgroup_pace.when_due(|| sample_cgroup(self.cgroup.as_mut(), &self.observations, false))
            == Some(true)
    }

    /// Takes the last look at the cgroup, once the program has ended.
    pub fn finish(mut self) {
        sample_cgroup(self.cgroup.as_mut(), &self.observations, true);
    }

    fn sample_pool(&self, pool: &Pool, pid: u32, series: &mut Series) {
        if let Err(problem) = pool.sample(pid, series) {
            self.observations
                .of_machine(|machine| _ = machine.pool_problem.get_or_insert_with(|| problem.to_string()));
        }
    }

    fn take_ledger(&mut self, name: LiveName) -> Option<()> {
        let mut watch = self.watches.remove(&name)?;
        let header = watch.head.as_ref().map(|head| head.header).unwrap_or_default();
        let is_parent = |head: &Head| {
            header.forked != 0
                && (head.header.pid_namespace, head.header.pid) == (header.pid_namespace, header.parent_pid)
        };
        let taken = self.ledger_pace.when_due(|| {
            let parent = self.watches.values_mut().find(|watch| watch.head.as_ref().is_some_and(is_parent));
            let parents_spans = parent.and_then(|parent| Some(parent.view.spans(parent.head.as_ref()?)));
            ledger::take(
                watch.local_pid,
                &mut watch.view,
                &mut watch.trend,
                parents_spans.unwrap_or_default(),
            )
        });
        self.watches.insert(name, watch);
        let finding = taken??;
        self.observations.of_image(name, |observed| {
            observed.rss.outside_heap_bytes = observed.rss.outside_heap_bytes.max(finding.outside_heap_bytes);
            let mut ledger = finding.ledger?;
            ledger.at_ns = ledger.at_ns.saturating_sub(observed.timeline.origin_ns);
            let ledgers = observed.ledger.into_iter().chain([ledger]);
            observed.ledger =
                ledgers.max_by_key(|ledger| ledger.total_bytes.saturating_sub(ledger.own_bytes));
            Some(())
        })
    }
}

/// Says whether the cgroup has come close to a kill.
fn sample_cgroup(watch: Option<&mut CgroupWatch>, observations: &Observations, last: bool) -> bool {
    let Some((cgroup, is_urgent)) = watch.map(|watch| watch.sample(last)) else { return false };
    observations.of_machine(|machine| machine.cgroup = Some(cgroup));
    is_urgent
}
