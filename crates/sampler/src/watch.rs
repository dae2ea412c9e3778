//! Samples one image that has a live file.

use std::time::Duration;

use memline_process::status::Sizes;
use memline_profile::{
    Head, Inheritance, Kind, LiveName, LiveView, Moment, Observations, Observed, Resident, Sample,
};

use crate::activity::{Activity, REFRESH_NS};
use crate::cadence::differs;
use crate::clock::now_ns;
use crate::drivers::Drivers;
use crate::ledger::Trend;
use crate::pace::Chore;
use crate::process::{self, Process, RecorderPages, Stat, page_bytes};
use crate::tick::{Changes, Tick};
use crate::unrecorded::Descendants;
use crate::{holders, stacks};

/// Less shared memory than this is not worth the reading that keeps it from being counted twice on a node.
pub(crate) const SIGNIFICANT_SHARE_BYTES: u64 = 8 << 20;
/// In a crowd, sleep is noted after this part of an image's age.
const NOTING_AGE_DIVISOR: u64 = 64;

/// What all images of a run share at a tick.
pub(crate) struct Context<'a> {
    pub(crate) tick: Tick,
    pub(crate) observations: &'a Observations,
    pub(crate) drivers: &'a Drivers,
    pub(crate) descendants: &'a Descendants,
    /// Whether the previous tick found that the pages which processes share may have changed.
    pub(crate) may_share_differently: bool,
    /// Whether there are so many images that their sleep is noted less often.
    pub(crate) is_crowded: bool,
}

/// The kernel's figures for a process, and the recorder's share of them.
#[derive(Clone, Copy)]
struct Reading {
    sizes: Sizes,
    own: RecorderPages,
    resident: Resident,
}

impl Reading {
    fn program_bytes(&self) -> u64 {
        self.resident.rss_bytes.saturating_sub(self.resident.own_bytes)
    }
}

/// What is kept about one image between ticks.
pub(crate) struct Watch {
    name: LiveName,
    pub(crate) view: LiveView,
    /// Its first page when it was last read, unless it had ended or had no header.
    pub(crate) head: Option<Head>,
    /// The number of its process in `/proc`, once that has been found.
    pub(crate) local_pid: Option<u32>,
    pub(crate) trend: Trend,
    activity: Activity,
    /// Until when it has been found asleep, and for how many intervals, that its observations do not have yet.
    unnoted: (u64, u32),
    /// When its observations were last told of a sleep.
    noted_ns: u64,
    /// When it was last read.
    read_ns: u64,
    /// What was read then, if it was running and its RSS could be read.
    reading: Option<Reading>,
    /// Whether it has had enough pages for its faults to matter.
    counts_faults: bool,
    /// What its sites hold, if it has not run since that was found.
    moment: Option<Moment>,
    /// The sum of its gauges when that was last found.
    moment_bytes: u64,
    holders: Chore,
    stacks: Chore,
    shares: Chore,
    drivers: Chore,
}

impl Watch {
    pub(crate) fn new(name: LiveName, view: LiveView) -> Self {
        Self {
            name,
            view,
            head: None,
            local_pid: None,
            trend: Trend::default(),
            activity: Activity::default(),
            unnoted: (0, 0),
            noted_ns: 0,
            read_ns: 0,
            reading: None,
            counts_faults: false,
            moment: None,
            moment_bytes: 0,
            holders: Chore::new(Duration::ZERO, 50),
            stacks: Chore::new(Duration::from_millis(20), 50),
            shares: Chore::new(Duration::from_millis(250), 100),
            drivers: Chore::new(Duration::from_millis(100), 20),
        }
    }

    /// The image's first page, if it was running and had not begun to exit or exec when it was last read.
    pub(crate) fn running_head(&self) -> Option<&Head> {
        self.head.as_ref().filter(|head| head.header.settled == 0)
    }

    /// The program's RSS when it was last read, or 0.
    pub(crate) fn rss_bytes(&self) -> u64 {
        self.reading.map_or(0, |reading| reading.program_bytes())
    }

    /// Samples the image if it is running, and adds what is new to `changes`. A sleeping process is not read: its last
    /// sample is repeated.
    pub(crate) fn sample(&mut self, context: &Context, changes: &mut Changes) {
        let Tick { now_ns, .. } = context.tick;
        let asleep_until = self.activity.asleep_until(self.local_pid, now_ns);
        if context.may_share_differently {
            self.shares.want(self.head.as_ref().is_some_and(shares_with_parent), now_ns);
        }
        let chores = [&self.holders, &self.stacks, &self.shares, &self.drivers];
        let has_chores = self.reading.is_some() && chores.iter().any(|chore| chore.is_due(now_ns));
        let Some(until_ns) = asleep_until.filter(|_| !has_chores && self.is_reading_current(now_ns)) else {
            self.repeat(context);
            return self.read(asleep_until.is_none(), context, changes);
        };
        self.unnoted = (until_ns, self.unnoted.1.saturating_add(context.tick.intervals));
        let age_ns = now_ns.saturating_sub(self.name.started_ns);
        if !context.is_crowded || now_ns >= self.noted_ns + age_ns / NOTING_AGE_DIVISOR {
            self.repeat(context);
        }
    }

    /// Whether the sleeping process still has the sizes that were last read, as far as it is time to look.
    fn is_reading_current(&mut self, now_ns: u64) -> bool {
        if now_ns < self.read_ns + REFRESH_NS {
            return true;
        }
        self.read_ns = now_ns;
        let sizes = self.local_pid.and_then(process::sizes_of).map(|(sizes, _)| sizes);
        self.reading.is_some_and(|reading| Some(reading.sizes) == sizes)
    }

    /// Repeats the last sample for the time that the process has slept since that was last done.
    fn repeat(&mut self, context: &Context) {
        let (until_ns, intervals @ 1..) = std::mem::take(&mut self.unnoted) else { return };
        self.noted_ns = context.tick.now_ns;
        let Some(head) = self.head.as_ref().filter(|head| head.header.settled == 0) else { return };
        let rss_bytes = self.reading.map(|reading| reading.program_bytes());
        context.observations.of_image(self.name, |observed| {
            observed.repeat(until_ns, &head.gauges, rss_bytes, intervals);
            match self.moment.as_ref().filter(|_| observed.timeline.wants_moment(&head.gauges)) {
                Some(moment) => observed.timeline.add_moment(moment.clone()),
                None if self.moment.is_none() => self.holders.want(false, context.tick.now_ns),
                None => {}
            }
        });
    }

    fn read(&mut self, has_run: bool, context: &Context, changes: &mut Changes) {
        let (earlier_head, earlier) = (self.head.take(), self.reading.take());
        self.read_ns = now_ns();
        changes.has_run |= has_run;
        let first = self.view.head();
        let process = first.as_ref().filter(|head| head.header.settled == 0).and_then(|head| {
            self.local_pid = self
                .local_pid
                .or_else(|| self.view.local_pid(head))
                .or_else(|| context.descendants.find(&head.header));
            Process::open(self.local_pid?)
        });
        let reading = process
            .as_ref()
            .zip(first.as_ref())
            .and_then(|(process, head)| self.measure(process, head, earlier));
        // If it has begun an exec or ended meanwhile, those may be another program's figures.
        let is_unchanged = reading.zip(earlier).is_some_and(|(now, earlier)| now.sizes == earlier.sizes);
        let was_running = first.as_ref().is_some_and(|head| head.header.settled == 0);
        self.head =
            if is_unchanged { first } else { self.view.head().filter(|head| self.view.is_running(head)) };
        let state = |head: &Option<Head>| head.as_ref().map(|head| head.header.settled);
        changes.of_processes |= state(&self.head) != state(&earlier_head);
        let Some(head) = self.running_head().filter(|_| was_running).cloned() else { return };
        self.reading = reading;

        let has_moved = self.compare((&head, reading), (earlier_head.as_ref(), earlier), changes);
        let sample =
            Sample { at_ns: self.read_ns, gauges: head.gauges, resident: reading.map(|now| now.resident) };
        let wants_moment = context.observations.of_image(self.name, |observed| {
            let mark = reading.map_or(u64::MAX, |reading| reading.sizes.high_water_bytes);
            observed.rss.evades_high_water |= process::was_cleared(observed.rss.high_water_bytes, mark);
            if let Some(earlier) = earlier {
                observed.rss.series.repeat(earlier.program_bytes(), context.tick.intervals - 1);
            }
            observed.add(&sample);
            observed.timeline.wants_moment(&head.gauges)
        });
        if has_run {
            self.trend.note_run();
            self.moment = None;
            self.stacks.want(has_moved, self.read_ns);
            if head.gauges[Kind::Gpu as usize].peak_bytes != 0 {
                self.drivers.want(true, self.read_ns);
            }
        }
        if reading.map(|it| (it.sizes, it.resident.faults))
            != earlier.map(|it| (it.sizes, it.resident.faults))
        {
            self.shares.want(has_moved, self.read_ns);
        }
        if wants_moment && self.moment.is_none() {
            self.holders.want(differs(self.moment_bytes, total_bytes(&head), self.rss_bytes()), self.read_ns);
        }
        self.do_chores(process.as_ref().filter(|_| reading.is_some()), &head, context);
        self.trend.add(self.rss_bytes(), &head, self.read_ns);
    }

    /// Adds to `changes` how the image differs `now` from `earlier`, and says whether its memory has moved much.
    fn compare(
        &self,
        (head, now): (&Head, Option<Reading>),
        (earlier_head, earlier): (Option<&Head>, Option<Reading>),
        changes: &mut Changes,
    ) -> bool {
        let [now, earlier] = [now, earlier].map(|reading| reading.map(|it| it.resident).unwrap_or_default());
        let gauges = head.gauges.iter().zip(earlier_head.map(|head| head.gauges).unwrap_or_default());
        let has_moved = gauges
            .flat_map(|(now, earlier)| {
                [(earlier.level_bytes, now.level_bytes), (earlier.peak_bytes, now.peak_bytes)]
            })
            .chain([(earlier.rss_bytes, now.rss_bytes), (earlier.high_water_bytes, now.high_water_bytes)])
            .any(|(earlier, now)| differs(earlier, now, self.rss_bytes()));
        // Loading a library makes pages of its file resident.
        let backed_bytes = |it: Resident| it.rss_bytes.saturating_sub(it.anonymous_bytes + it.own_bytes);
        changes.of_logs |= backed_bytes(now) > backed_bytes(earlier)
            || earlier_head.is_none_or(|earlier| earlier.header.end_offset != head.header.end_offset);
        changes.of_memory |= has_moved;
        changes.has_faulted |= now.faults != earlier.faults;
        has_moved
    }

    /// Takes the costlier measurements that are due.
    fn do_chores(&mut self, process: Option<&Process>, head: &Head, context: &Context) {
        let (now_ns, own_bytes) = (self.read_ns, self.reading.map_or(0, |reading| reading.own.bytes));
        let observe = |work: &mut dyn FnMut(&mut Observed)| context.observations.of_image(self.name, work);
        if let Some(moment) = self.holders.when_due(now_ns, || holders::moment(&mut self.view, head)) {
            (self.moment, self.moment_bytes) = (Some(moment), total_bytes(head));
        }
        if let Some(moment) = &self.moment {
            observe(&mut |observed| observed.timeline.add_moment(moment.clone()));
        }
        let Some(process) = process else { return };
        let shares = self.shares.when_due(now_ns, || (process.pss_bytes(), inheritance(process, head)));
        if let Some((pss, inheritance)) = shares {
            observe(&mut |Observed { rss, .. }| {
                rss.pss_peak_bytes = rss.pss_peak_bytes.max(pss.map(|pss| pss.saturating_sub(own_bytes)));
                inheritance.into_iter().for_each(|found| rss.add_inheritance(found));
            });
        }
        let is_foreign = head.foreign_namespace().is_some();
        let marks =
            self.stacks.when_due(now_ns, || stacks::marks(process, &self.view.threads(head), is_foreign));
        if let Some(mut marks) = marks.filter(|marks| !marks.is_empty()) {
            observe(&mut |observed| stacks::update(&mut observed.marks, std::mem::take(&mut marks)));
        }
        let uses =
            self.drivers.when_due(now_ns, || context.drivers.sample(process.pid, &mut self.view, head));
        for (device, used) in uses.unwrap_or_default() {
            observe(&mut |observed| observed.add_driver_use(device, used));
        }
    }

    /// Reads `process`, unless we may not look at its pages. One that has made itself undumpable shows its RSS, but not
    /// how much of that is the recorder's.
    fn measure(&mut self, process: &Process, head: &Head, earlier: Option<Reading>) -> Option<Reading> {
        let (mut sizes, released_bytes) = (process.sizes, head.header.released_bytes);
        let is_current = |earlier: &Reading| {
            (earlier.sizes.rss_bytes, earlier.resident.released_bytes) == (sizes.rss_bytes, released_bytes)
        };
        let own =
            earlier.filter(is_current).map(|it| it.own).or_else(|| process.own(&mut self.view, head))?;
        // The status may still have counted pages of the recorder that have gone since.
        let lost =
            |own: RecorderPages, released_bytes: u64| own.paged_out_bytes.saturating_add(released_bytes);
        let lost_earlier = earlier.map_or(0, |it| lost(it.own, it.resident.released_bytes));
        if lost(own, released_bytes) > lost_earlier {
            sizes = process.sizes_again().filter(|again| again.rss_bytes < sizes.rss_bytes).unwrap_or(sizes);
        }
        self.counts_faults |=
            sizes.rss_bytes.max(head.gauges[Kind::Mapped as usize].level_bytes) >= SIGNIFICANT_SHARE_BYTES;
        let resident = Resident {
            anonymous_bytes: sizes.anonymous_bytes.saturating_sub(own.anonymous_bytes),
            own_bytes: own.bytes,
            released_bytes,
            paged_out_bytes: own.paged_out_bytes,
            faults: self.counts_faults.then(|| Stat::of(process.pid)).flatten().map(|stat| stat.faults),
            ..process::resident(&sizes)
        };
        Some(Reading { sizes, own, resident })
    }
}

fn total_bytes(head: &Head) -> u64 {
    head.gauges.iter().map(|gauge| gauge.level_bytes).fold(0, u64::saturating_add)
}

fn shares_with_parent(head: &Head) -> bool {
    head.header.shared_with_parent_bytes >= SIGNIFICANT_SHARE_BYTES
}

/// The anonymous memory that both a forked child and its parent still share with others, while the parent lives.
fn inheritance(process: &Process, head: &Head) -> Option<Inheritance> {
    let stat = shares_with_parent(head).then(|| Stat::of(process.pid))?;
    let stat = stat.filter(|stat| Some(stat.parent_pid) != process::own_number())?;
    let shared_bytes =
        process.shared_anonymous_bytes()?.min(Process::open(stat.parent_pid)?.shared_anonymous_bytes()?);
    Some(Inheritance { shared_bytes, faults: stat.faults, page_bytes: page_bytes() })
}
