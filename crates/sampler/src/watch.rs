//! Samples one image that has a live file.

use std::time::Duration;

use memline_profile::{Head, Inheritance, Kind, LiveName, LiveView, Observations, Resident, Sample};

use crate::drivers::Drivers;
use crate::ledger::Trend;
use crate::pace::Pace;
use crate::process::{self, Own, Process, Stat, page_bytes};
use crate::unrecorded::Descendants;
use crate::{holders, now_ns, stacks};

/// Less shared memory than this is not worth the reading that keeps it from being counted twice on a node.
pub(crate) const SIGNIFICANT_SHARE_BYTES: u64 = 8 << 20;

/// What is kept about one image between ticks.
pub(crate) struct Watch {
    pub(crate) view: LiveView,
    /// Its first page at the last tick, unless it had ended or had no header.
    pub(crate) head: Option<Head>,
    /// The number of its process in `/proc`, once that has been found.
    pub(crate) local_pid: Option<u32>,
    pub(crate) trend: Trend,
    /// The recorder's pages, and the RSS at which they were counted. They hold while that stays the same.
    own: Option<(u64, Own)>,
    /// Whether it has had enough pages of files and shared memory for its faults to matter.
    counts_faults: bool,
    holders: Pace,
    stacks: Pace,
    pss: Pace,
    drivers: Pace,
}

impl Watch {
    pub(crate) fn new(view: LiveView) -> Self {
        Self {
            view,
            head: None,
            local_pid: None,
            trend: Trend::default(),
            own: None,
            counts_faults: false,
            holders: Pace::new(Duration::ZERO, 50),
            stacks: Pace::new(Duration::from_millis(20), 50),
            pss: Pace::new(Duration::from_millis(250), 100),
            drivers: Pace::new(Duration::from_millis(100), 20),
        }
    }

    /// Samples the image if it is running, and returns the program's RSS.
    pub(crate) fn sample(
        &mut self,
        name: LiveName,
        observations: &Observations,
        drivers: &Drivers,
        descendants: &Descendants,
    ) -> Option<u64> {
        let (at_ns, head) = (now_ns(), self.view.head().filter(|head| head.header.settled == 0));
        let process = head.as_ref().and_then(|head| {
            self.local_pid = self
                .local_pid
                .or_else(|| self.view.local_pid(head))
                .or_else(|| descendants.find(&head.header));
            Process::open(self.local_pid?)
        });
        let resident =
            process.as_ref().zip(head.as_ref()).map(|(process, head)| self.resident(process, head));
        // If it has begun an exec or ended meanwhile, those may be another program's figures.
        self.head = self.view.head().filter(|head| self.view.is_running(head));
        let head = head.and(self.head.clone()).filter(|head| head.header.settled == 0)?;
        let wants_moment = observations.of_image(name, |observed| {
            let mark = resident.map_or(u64::MAX, |resident| resident.high_water_bytes);
            observed.rss.evades_high_water |= process::was_cleared(observed.rss.high_water_bytes, mark);
            observed.add(&Sample { at_ns, gauges: head.gauges, resident });
            observed.timeline.wants_moment(&head.gauges)
        });
        let moment =
            wants_moment.then(|| self.holders.when_due(|| holders::largest(&mut self.view, &head))).flatten();
        let own_bytes = resident.map_or(0, |resident| resident.own_bytes);
        let shares = process
            .as_ref()
            .and_then(|process| self.pss.when_due(|| (process.pss_bytes(), inheritance(process, &head))));
        let (pss, inheritance) = shares.unwrap_or_default();
        let marks = process.as_ref().and_then(|process| {
            let is_foreign = head.foreign_namespace().is_some();
            self.stacks.when_due(|| stacks::marks(process, &self.view.threads(&head), is_foreign))
        });
        let with_devices = process.as_ref().filter(|_| head.gauges[Kind::Gpu as usize].peak_bytes != 0);
        let uses = with_devices
            .and_then(|process| self.drivers.when_due(|| drivers.sample(process.pid, &mut self.view, &head)));

        observations.of_image(name, |observed| {
            for (device, used) in uses.unwrap_or_default() {
                observed.add_driver_use(device, used);
            }
            moment.into_iter().for_each(|moment| observed.timeline.add_moment(moment));
            inheritance.into_iter().for_each(|found| observed.rss.add_inheritance(found));
            observed.rss.pss_peak_bytes =
                observed.rss.pss_peak_bytes.max(pss.map(|pss| pss.saturating_sub(own_bytes)));
            if let Some(marks) = marks.filter(|marks| !marks.is_empty()) {
                observed.marks = marks;
            }
        });
        let rss_bytes = resident.map_or(0, |resident| resident.rss_bytes.saturating_sub(own_bytes));
        self.trend.add(rss_bytes, &head, at_ns);
        Some(rss_bytes)
    }

    fn resident(&mut self, process: &Process, head: &Head) -> Resident {
        let (mut sizes, last) = (process.sizes, self.own.unwrap_or_default());
        let own = if last.0 == sizes.rss_bytes { last.1 } else { process.own(&mut self.view, head) };
        self.own = Some((sizes.rss_bytes, own));
        // The status may still have counted pages of the live file that have gone since.
        if own.paged_out_bytes > last.1.paged_out_bytes {
            sizes = process.sizes_again().filter(|again| again.rss_bytes < sizes.rss_bytes).unwrap_or(sizes);
        }
        self.counts_faults |= sizes.rss_bytes.saturating_sub(sizes.anonymous_bytes)
            >= SIGNIFICANT_SHARE_BYTES
            || head.gauges[Kind::Mapped as usize].level_bytes >= SIGNIFICANT_SHARE_BYTES;
        Resident {
            anonymous_bytes: sizes.anonymous_bytes.saturating_sub(own.anonymous_bytes),
            own_bytes: own.bytes,
            released_bytes: head.header.released_bytes,
            paged_out_bytes: own.paged_out_bytes,
            faults: self.counts_faults.then(|| Stat::of(process.pid)).flatten().map(|stat| stat.faults),
            ..process::resident(&sizes)
        }
    }
}

/// The anonymous memory that both a forked child and its parent still share with others, while the parent lives.
fn inheritance(process: &Process, head: &Head) -> Option<Inheritance> {
    (head.header.shared_with_parent_bytes >= SIGNIFICANT_SHARE_BYTES).then_some(())?;
    let stat = Stat::of(process.pid).filter(|stat| Some(stat.parent_pid) != process::own_number())?;
    let shared_bytes =
        process.shared_anonymous_bytes()?.min(Process::open(stat.parent_pid)?.shared_anonymous_bytes()?);
    Some(Inheritance { shared_bytes, faults: stat.faults, page_bytes: page_bytes() })
}
