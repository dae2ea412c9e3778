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

use std::collections::BTreeMap;
use std::time::Duration;

use memline_profile::{Kind, LiveDirectory, LiveName, LiveView, Observations, Resident, Sample, Series};

use crate::cgroup::CgroupWatch;
use crate::drivers::Drivers;
pub use crate::node::NodeWatch;
use crate::pace::Pace;
pub use crate::pool::Pool;
use crate::process::Process;

/// The ledger is taken again when RSS has grown by this part of itself.
const LEDGER_GROWTH_DIVISOR: u64 = 100;
/// The pause after a ledger, in multiples of what it took. The kernel holds up the program's `mmap` and `brk` while it
/// goes through the pages, so a run that is meant to go unnoticed has far fewer.
const LEDGER_REST: u32 = 7;
const LIGHT_LEDGER_REST: u32 = 99;
/// A ledger is dropped if its remainder, and the change in RSS while it was taken, are above this part of it.
const DISTURBANCE_DIVISOR: u64 = 30;

/// The monotonic clock, by which the recorder dates its facts too.
pub fn now_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What is kept about one image between ticks.
struct Watch {
    view: LiveView,
    /// The program's RSS when its ledger was taken.
    ledger_rss_bytes: u64,
    /// The last reading, which still holds while the kernel's figure stays the same.
    resident: Option<Resident>,
    holders: Pace,
    stacks: Pace,
    pss: Pace,
    drivers: Pace,
}

/// Samples the processes of one run.
pub struct Sampler {
    live: LiveDirectory,
    observations: Observations,
    pool: Option<Pool>,
    cgroup: Option<CgroupWatch>,
    drivers: Drivers,
    watches: BTreeMap<LiveName, Watch>,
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
            cgroup_pace,
            ledger_pace,
        }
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
            let mut watch = old.remove(&name).unwrap_or_else(|| Watch {
                view: LiveView::new(self.live.file(name)),
                ledger_rss_bytes: 0,
                resident: None,
                holders: Pace::new(Duration::ZERO, 50),
                stacks: Pace::new(Duration::from_millis(20), 50),
                pss: Pace::new(Duration::from_millis(250), 100),
                drivers: Pace::new(Duration::from_millis(100), 20),
            });
            if let Some(rss_bytes) = self.sample(name, &mut watch) {
                let growth = rss_bytes.saturating_sub(watch.ledger_rss_bytes);
                neediest = neediest.max(
                    (growth > watch.ledger_rss_bytes / LEDGER_GROWTH_DIVISOR)
                        .then_some((growth, rss_bytes, name)),
                );
            }
            self.watches.insert(name, watch);
        }
        if let Some((_, rss_bytes, name)) = neediest {
            self.take_ledger(name, rss_bytes);
        }
        self.cgroup_pace.when_due(|| sample_cgroup(self.cgroup.as_mut(), &self.observations, false))
            == Some(true)
    }

    /// Takes the last look at the cgroup, once the program has ended.
    pub fn finish(mut self) {
        sample_cgroup(self.cgroup.as_mut(), &self.observations, true);
    }

    /// Samples one image if it is running, and returns the program's RSS.
    fn sample(&self, name: LiveName, watch: &mut Watch) -> Option<u64> {
        let head = watch.view.head().filter(|head| head.header.settled == 0)?;
        // In another namespace its number means another process, and only its live file can be read.
        let process = head.foreign_namespace().map_or_else(|| Process::open(name.pid), |_| None);
        (process.is_some() || watch.view.is_running(&head)).then_some(())?;
        let resident = process.as_ref().map(|process| Resident {
            rss_bytes: process.rss_bytes,
            high_water_bytes: process.high_water_bytes,
            own_bytes: match watch.resident {
                Some(last) if last.rss_bytes == process.rss_bytes => last.own_bytes,
                _ => process.own_bytes(&head),
            },
            released_bytes: head.header.released_bytes,
        });
        watch.resident = resident;
        // If it has begun an exec meanwhile, those may be the next program's figures.
        let head = watch.view.head().filter(|head| head.header.settled == 0)?;
        let sample = Sample { at_ns: now_ns(), gauges: head.gauges, resident };
        let wants_moment = self.observations.of_image(name, |observed| {
            observed.add(&sample);
            observed.timeline.wants_moment(&head.gauges)
        });
        let moment = wants_moment
            .then(|| watch.holders.when_due(|| holders::largest(&mut watch.view, &head)))
            .flatten();
        let own_bytes = resident.map_or(0, |resident| resident.own_bytes);
        let pss = process.as_ref().and_then(|process| watch.pss.when_due(|| process.pss_bytes())?);
        let marks = process
            .as_ref()
            .and_then(|process| watch.stacks.when_due(|| stacks::marks(process, &watch.view.threads(&head))));
        let has_devices = process.is_some() && head.gauges[Kind::Gpu as usize].peak_bytes != 0;
        let drivers = has_devices
            .then(|| watch.drivers.when_due(|| self.drivers.sample(name.pid, &mut watch.view, &head)));

        let mut pool = self.observations.of_image(name, |observed| {
            for (device, used) in drivers.flatten().unwrap_or_default() {
                observed.add_driver_use(device, used);
            }
            moment.into_iter().for_each(|moment| observed.timeline.add_moment(moment));
            observed.rss.pss_peak_bytes =
                observed.rss.pss_peak_bytes.max(pss.map(|pss| pss.saturating_sub(own_bytes)));
            if let Some(marks) = marks.filter(|marks| !marks.is_empty()) {
                observed.marks = marks;
            }
            observed.pool
        });
        if let Some(source) = self.pool.as_ref().filter(|pool| pool.is_per_process()) {
            self.sample_pool(source, name.pid, &mut pool);
            self.observations.of_image(name, |observed| observed.pool = pool);
        }
        Some(resident.map_or(0, |resident| resident.rss_bytes.saturating_sub(own_bytes)))
    }

    fn sample_pool(&self, pool: &Pool, pid: u32, series: &mut Series) {
        if let Err(problem) = pool.sample(pid, series) {
            self.observations
                .of_machine(|machine| _ = machine.pool_problem.get_or_insert_with(|| problem.to_string()));
        }
    }

    fn take_ledger(&mut self, name: LiveName, rss_bytes: u64) -> Option<()> {
        let watch = self.watches.get_mut(&name)?;
        let taken = self.ledger_pace.when_due(|| ledger::take(&Process::open(name.pid)?, &mut watch.view))?;
        let Some(mut ledger) = taken else {
            // One that cannot be taken is not tried again at every tick.
            watch.ledger_rss_bytes = rss_bytes;
            return None;
        };
        // A large remainder in a process that has changed meanwhile is only that change.
        let is_large = |bytes: u64| bytes > ledger.total_bytes / DISTURBANCE_DIVISOR;
        if is_large(ledger.remainder_bytes().unsigned_abs())
            && is_large(Process::open(name.pid)?.rss_bytes.abs_diff(ledger.total_bytes))
        {
            return None;
        }
        watch.ledger_rss_bytes = rss_bytes.min(ledger.total_bytes.saturating_sub(ledger.own_bytes));
        self.observations.of_image(name, |observed| {
            ledger.at_ns = ledger.at_ns.saturating_sub(observed.timeline.origin_ns);
            let ledgers = observed.ledger.into_iter().chain([ledger]);
            observed.ledger =
                ledgers.max_by_key(|ledger| ledger.total_bytes.saturating_sub(ledger.own_bytes));
        });
        Some(())
    }
}

/// Says whether the cgroup has come close to a kill.
fn sample_cgroup(watch: Option<&mut CgroupWatch>, observations: &Observations, last: bool) -> bool {
    let Some((cgroup, is_urgent)) = watch.map(|watch| watch.sample(last)) else { return false };
    observations.of_machine(|machine| machine.cgroup = Some(cgroup));
    is_urgent
}
