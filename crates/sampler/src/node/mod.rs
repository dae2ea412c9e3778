//! Finds the most that a machine's processes hold at one moment.
//!
//! The ranks of a job each have a `memline run`, and one of those on each machine watches for all. A sum is
//! read one process at a time, so memory that passes from one to the next could count twice. A new peak is
//! therefore read twice, and each process counts with the lower of its figures.

mod extents;
mod shared;

use std::collections::BTreeMap;
use std::time::Duration;

use memline_process::status::{self, Sizes};
use memline_profile::{Head, Kind, LiveName, LiveView, Neighbours, Observations};

use self::extents::Extents;
use crate::activity::Activity;
use crate::cadence::{Cadence, differs};
use crate::clock::now_ns;
use crate::pace::Pace;
use crate::process::{Process, Stat, page_bytes, sizes_of};

/// Proportional shares cost a walk of the page tables, so they wait until RSS has changed by this part.
const RSS_CHANGE_DIVISOR: u64 = 200;
/// The copying of shared pages leaves RSS as it is, and takes faults. After enough faults to copy that part of RSS the
/// shares wait for the first of these times, and after fewer for the second.
const PSS_PAUSES_NS: [u64; 2] = [100_000_000, 2_000_000_000];
/// How often a rank looks whether the one that watches its machine has ended.
const STANDBY_PAUSE: Duration = Duration::from_millis(50);

/// A running process.
struct Member {
    name: LiveName,
    view: LiveView,
    head: Head,
    /// Its number in `/proc`, if it can be found there.
    local_pid: Option<u32>,
    activity: Activity,
    /// Its sizes and its page faults, if they have been read since it last ran.
    usage: Option<(Sizes, u64)>,
}

impl Member {
    fn process(&self) -> Option<Process> {
        Process::open(self.local_pid?)
    }

    fn level_bytes(&self, kind: Kind) -> u64 {
        self.head.gauges[kind as usize].level_bytes
    }

    /// Its sizes and its page faults, or zeros if they cannot be read.
    fn usage(&mut self) -> (Sizes, u64) {
        let read = |pid| Some((sizes_of(pid)?.0, Stat::of(pid)?.faults));
        *self.usage.get_or_insert_with(|| self.local_pid.and_then(read).unwrap_or_default())
    }

    /// Its share of resident memory, without the recorder's pages.
    fn pss_bytes(&mut self) -> Option<u64> {
        let process = self.process()?;
        let rollup = process.read("smaps_rollup")?;
        let [pss, hugetlb] = ["Pss:", "Private_Hugetlb:"].map(|label| status::bytes(&rollup, label));
        Some((pss? + hugetlb.unwrap_or(0)).saturating_sub(process.own(&mut self.view, &self.head)?.bytes))
    }
}

/// Watches the processes of a run, or of all a job's runs on this machine.
pub struct NodeWatch<'a> {
    neighbours: &'a Neighbours,
    observations: Observations,
    cadence: Cadence,
    pace: Pace,
    levels: Levels,
    /// The sum of the members' gauges, and of their RSS, when each was last read.
    totals: [u64; 2],
    rss_pace: Pace,
    pss: PssReading,
    /// The processes that were running at the last sample.
    members: Vec<Member>,
    extents: Extents,
    extents_pace: Pace,
}

/// The plain sums over the processes when their proportional shares were last read.
#[derive(Default)]
struct PssReading {
    at_ns: u64,
    rss_bytes: u64,
    faults: u64,
    /// Whether the shares may have changed much since, and are waiting to be read.
    is_pending: bool,
}

#[derive(Default)]
struct Levels {
    peak_bytes: [u64; Kind::ALL.len()],
    /// Each process's mapped bytes when the shared ones were last counted.
    counted_mappings: Vec<(LiveName, u64)>,
}

impl<'a> NodeWatch<'a> {
    /// A watch that samples at this `interval`, and leaves what it finds in `observations`.
    pub fn new(neighbours: &'a Neighbours, observations: Observations, interval: Duration) -> Self {
        Self {
            neighbours,
            observations,
            cadence: Cadence::new(interval),
            pace: Pace::new(Duration::ZERO, 50),
            levels: Levels::default(),
            totals: [0; 2],
            rss_pace: Pace::new(Duration::from_millis(20), 30),
            pss: PssReading::default(),
            members: Vec::new(),
            extents: Extents::default(),
            extents_pace: Pace::new(Duration::ZERO, 50),
        }
    }

    /// Takes a sample if one is due, and returns the time until the next. There is none if nothing can change before
    /// the run's own sampler finds a process running.
    pub fn tick(&mut self) -> Option<Duration> {
        if !self.neighbours.take_watch() {
            return Some(self.cadence.pause(1).max(STANDBY_PAUSE));
        }
        let (earlier_totals, earlier_count) = (self.totals, self.members.len());
        let is_idle = self.sample();
        let has_moved = |(&before, now): (&u64, u64)| differs(before, now, self.totals[1]);
        let has_changed =
            earlier_count != self.members.len() || earlier_totals.iter().zip(self.totals).any(has_moved);
        let intervals = self.cadence.intervals_after(has_changed, now_ns());
        (!is_idle || !self.neighbours.is_alone()).then(|| self.cadence.pause(intervals))
    }

    /// Takes what is due of a sample, and says whether all is known and no process has run.
    fn sample(&mut self) -> bool {
        let members = &mut self.members;
        let has_run = self.pace.when_due(|| {
            let has_run = update(self.neighbours, members);
            if has_run {
                self.levels.sample(members);
            }
            has_run
        });
        let Some(has_run) = has_run.filter(|_| !members.is_empty()) else { return has_run.is_some() };
        self.totals[0] =
            sum(members.iter().flat_map(|member| member.head.gauges.map(|gauge| gauge.level_bytes)));
        let peak_bytes = self.observations.of_machine(|machine| machine.joint_rss_bytes);
        let rss_bytes = self.rss_pace.when_due(|| {
            self.totals[1] = sum(members.iter_mut().map(|member| member.usage().0.rss_bytes));
            self.pss.resident(members, self.totals[1], peak_bytes)
        });
        let extents = self.extents_pace.when_due(|| self.extents.sample(members, &self.observations));
        self.observations.of_machine(|machine| {
            machine.joint_peak_bytes = self.levels.peak_bytes.to_vec();
            machine.joint_rss_bytes = peak_bytes.max(rss_bytes.flatten().unwrap_or(0));
        });
        !has_run && rss_bytes.is_some() && extents.is_some() && !self.pss.is_pending
    }
}

/// Makes `members` the processes that are running, unless there is only one: its own peaks are known better. Says
/// whether any of them has run.
fn update(neighbours: &Neighbours, members: &mut Vec<Member>) -> bool {
    let directories: Vec<_> = neighbours.directories().collect();
    let files = directories
        .iter()
        .flat_map(|live| live.names().unwrap_or_default().into_iter().map(move |name| (name, live)));
    let files: Vec<_> = files.collect();
    let mut earlier: BTreeMap<_, _> = members.drain(..).map(|member| (member.name, member)).collect();
    if files.len() < 2 {
        return false;
    }
    let (now_ns, mut has_run) = (now_ns(), false);
    for (name, live) in files {
        let mut member = earlier.remove(&name).unwrap_or_else(|| {
            let (head, local_pid, activity, usage) = Default::default();
            Member { name, view: LiveView::new(live.file(name)), head, local_pid, activity, usage }
        });
        if member.activity.asleep_until(member.local_pid, now_ns).is_none() {
            let view = &mut member.view;
            let Some(head) = view.head().filter(|head| head.header.settled == 0 && view.is_running(head))
            else {
                continue;
            };
            (member.local_pid, member.head, member.usage, has_run) =
                (view.local_pid(&head), head, None, true);
        }
        members.push(member);
    }
    has_run
}

fn sum(parts: impl Iterator<Item = u64>) -> u64 {
    parts.fold(0, u64::saturating_add)
}

impl Levels {
    fn sample(&mut self, members: &mut [Member]) {
        let mappings: Vec<_> =
            members.iter().map(|member| (member.name, member.level_bytes(Kind::Mapped))).collect();
        let may_have_risen = |kind: Kind| {
            sum(members.iter().map(|member| member.level_bytes(kind))) > self.peak_bytes[kind as usize]
                && (kind != Kind::Mapped || mappings != self.counted_mappings)
        };
        let risen: Vec<_> = Kind::ALL.into_iter().filter(|&kind| may_have_risen(kind)).collect();
        if risen.is_empty() {
            return;
        }
        let repeated_bytes = if risen.contains(&Kind::Mapped) { shared::repeated_bytes(members) } else { 0 };
        let still_running = |member: &mut Member| {
            member.view.head().filter(|head| head.header.settled == 0 && member.view.is_running(head))
        };
        let later: Vec<_> =
            members.iter_mut().map(|member| still_running(member).unwrap_or_default()).collect();
        for kind in risen {
            let pairs = || {
                let both = members.iter().zip(&later);
                both.map(|(member, later)| {
                    (member.level_bytes(kind), later.gauges[kind as usize].level_bytes)
                })
            };
            let mut bytes = sum(pairs().map(|(first, second)| first.min(second)));
            if kind == Kind::Mapped {
                bytes = bytes.saturating_sub(repeated_bytes);
                if pairs().all(|(first, second)| first == second) {
                    self.counted_mappings.clone_from(&mappings);
                }
            }
            self.peak_bytes[kind as usize] = bytes.max(self.peak_bytes[kind as usize]);
        }
    }
}

impl PssReading {
    /// What `members`, whose RSS adds up to `rss_bytes`, have resident together, if that may be above `peak_bytes`.
    fn resident(&mut self, members: &mut [Member], rss_bytes: u64, peak_bytes: u64) -> Option<u64> {
        let faults = sum(members.iter_mut().map(|member| member.usage().1));
        let is_large = |bytes: u64| bytes > rss_bytes / RSS_CHANGE_DIVISOR;
        let may_have_copied = is_large(faults.abs_diff(self.faults).saturating_mul(page_bytes()));
        let is_due = is_large(rss_bytes.abs_diff(self.rss_bytes))
            || (faults != self.faults
                && now_ns() >= self.at_ns + PSS_PAUSES_NS[usize::from(!may_have_copied)]);
        self.is_pending = rss_bytes > peak_bytes && may_have_copied && !is_due;
        if rss_bytes <= peak_bytes || !is_due {
            return None;
        }
        *self = Self { at_ns: now_ns(), rss_bytes, faults, is_pending: false };
        let share = |member: &mut Member| member.pss_bytes().unwrap_or(0);
        let first: Vec<_> = members.iter_mut().map(share).collect();
        (sum(first.iter().copied()) > peak_bytes)
            .then(|| sum(members.iter_mut().zip(first).map(|(member, first)| share(member).min(first))))
    }
}
