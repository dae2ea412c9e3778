//! Finds the most that a machine's processes hold at one moment.
//!
//! The ranks of a job each have a `memline run`, and one of those on each machine watches for all. A sum is
//! read one process at a time, so memory that passes from one to the next could count twice. A new peak is
//! therefore read twice, and each process counts with the lower of its figures.

mod extents;
mod shared;

use std::collections::BTreeMap;
use std::time::Duration;

use memline_process::status;
use memline_profile::{Head, Kind, LiveName, LiveView, Neighbours, Observations};

use self::extents::Extents;
use crate::pace::Pace;
use crate::process::Process;

/// Proportional shares cost a walk of the page tables, so they wait until RSS has changed by this part.
const RSS_CHANGE_DIVISOR: u64 = 200;
/// Or for this long, since the copying of shared pages leaves RSS as it is.
const REWEIGH_NS: u64 = 100_000_000;

/// A running process.
struct Member {
    name: LiveName,
    view: LiveView,
    head: Head,
    /// Its number in `/proc`, if it can be found there.
    local_pid: Option<u32>,
}

impl Member {
    fn process(&self) -> Option<Process> {
        Process::open(self.local_pid?)
    }

    fn level_bytes(&self, kind: Kind) -> u64 {
        self.head.gauges[kind as usize].level_bytes
    }

    /// Its share of resident memory, without the recorder's pages.
    fn pss_bytes(&mut self) -> Option<u64> {
        let process = self.process()?;
        let rollup = process.read("smaps_rollup")?;
        let [pss, hugetlb] = ["Pss:", "Private_Hugetlb:"].map(|label| status::bytes(&rollup, label));
        Some((pss? + hugetlb.unwrap_or(0)).saturating_sub(process.own(&mut self.view, &self.head).bytes))
    }
}

/// Watches the processes of a run, or of all a job's runs on this machine.
pub struct NodeWatch {
    neighbours: Neighbours,
    observations: Observations,
    pace: Pace,
    levels: Levels,
    rss_pace: Pace,
    /// The plain sum of RSS when the proportional shares were last read, and the time then.
    weighed: (u64, u64),
    /// The processes that were running at the last sample.
    members: Vec<Member>,
    extents: Extents,
    extents_pace: Pace,
}

#[derive(Default)]
struct Levels {
    peak_bytes: [u64; Kind::ALL.len()],
    /// Each process's mapped bytes when the shared ones were last counted.
    counted_mappings: Vec<(LiveName, u64)>,
}

impl NodeWatch {
    /// A watch that leaves what it finds in `observations`.
    pub fn new(neighbours: Neighbours, observations: Observations) -> Self {
        let (pace, rss_pace) = (Pace::new(Duration::ZERO, 50), Pace::new(Duration::from_millis(20), 30));
        let (levels, weighed, members, extents) = Default::default();
        let extents_pace = Pace::new(Duration::ZERO, 50);
        Self { neighbours, observations, pace, levels, rss_pace, weighed, members, extents, extents_pace }
    }

    /// Takes a sample if one is due, and says whether this run is the one to watch.
    pub fn tick(&mut self) -> bool {
        if !self.neighbours.take_watch() {
            return false;
        }
        let members = &mut self.members;
        let sampled = self.pace.when_due(|| {
            *members = running(&self.neighbours, std::mem::take(members));
            self.levels.sample(members);
        });
        if sampled.is_none() || members.is_empty() {
            return true;
        }
        let peak_bytes = self.observations.of_machine(|machine| machine.joint_rss_bytes);
        let rss_bytes = self.rss_pace.when_due(|| resident(members, &mut self.weighed, peak_bytes));
        self.extents_pace.when_due(|| self.extents.sample(members, &self.observations));
        self.observations.of_machine(|machine| {
            machine.joint_peak_bytes = self.levels.peak_bytes.to_vec();
            machine.joint_rss_bytes = peak_bytes.max(rss_bytes.flatten().unwrap_or(0));
        });
        true
    }
}

/// The processes that are running, unless there is only one: its own peaks are known better.
fn running(neighbours: &Neighbours, earlier: Vec<Member>) -> Vec<Member> {
    let mut files = Vec::new();
    for live in neighbours.directories() {
        files.extend(live.names().unwrap_or_default().into_iter().map(|name| (name, live.file(name))));
    }
    if files.len() < 2 {
        return Vec::new();
    }
    let mut views: BTreeMap<_, _> = earlier.into_iter().map(|member| (member.name, member.view)).collect();
    let member = |(name, path)| {
        let mut view = views.remove(&name).unwrap_or_else(|| LiveView::new(path));
        let head = view.head().filter(|head| head.header.settled == 0 && view.is_running(head))?;
        Some(Member { name, local_pid: view.local_pid(&head), view, head })
    };
    files.into_iter().filter_map(member).collect()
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

/// What `members` have resident together, if that may be above `peak_bytes`.
fn resident(members: &mut [Member], weighed: &mut (u64, u64), peak_bytes: u64) -> Option<u64> {
    let rss_bytes = sum(members.iter().filter_map(Member::process).map(|process| process.sizes.rss_bytes));
    let is_current = rss_bytes.abs_diff(weighed.0) <= rss_bytes / RSS_CHANGE_DIVISOR
        && crate::now_ns() < weighed.1 + REWEIGH_NS;
    if rss_bytes <= peak_bytes || is_current {
        return None;
    }
    *weighed = (rss_bytes, crate::now_ns());
    let share = |member: &mut Member| member.pss_bytes().unwrap_or(0);
    let first: Vec<_> = members.iter_mut().map(share).collect();
    (sum(first.iter().copied()) > peak_bytes)
        .then(|| sum(members.iter_mut().zip(first).map(|(member, first)| share(member).min(first))))
}
