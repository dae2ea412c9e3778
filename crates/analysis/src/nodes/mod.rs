//! What is known of each machine, and what that says about its processes.

mod ceiling;

use std::collections::{BTreeMap, BTreeSet};

use memline_profile::Run;

use crate::process_tree::Member;
use crate::resident::{self, PidHistory};
use crate::{Cgroup, Ending, Figure, Process, victims};

/// How much of one figure a machine's processes held together. Pages that they share count once.
#[derive(Clone, Copy, Debug)]
pub struct JointPeak {
    /// The most at one moment. It comes from samples, so it is a lower bound.
    pub bytes: u64,
    /// How much higher the truth may be, if that is known.
    pub error_bytes: Option<u64>,
    /// The sum of the processes' own peaks.
    pub sum_of_peaks_bytes: u64,
}

/// One machine.
#[derive(Clone, Debug)]
pub struct Node {
    /// The machine's name.
    pub host: String,
    /// The ranks that ran on it, in order.
    pub ranks: Vec<u32>,
    /// The joint peak of each figure that its processes have.
    pub peaks: BTreeMap<Figure, JointPeak>,
    /// The memory cgroup of its runs. Of several it is the worst, with the kills of all.
    pub cgroup: Option<Cgroup>,
}

impl Node {
    /// The one of `nodes`, which are in the order of their names, that is called `host`.
    pub fn named<'a>(nodes: &'a [Self], host: &str) -> Option<&'a Self> {
        nodes.get(nodes.binary_search_by(|node| node.host.as_str().cmp(host)).ok()?)
    }
}

/// The machines, by name. Processes get their run's pool, what is known of their RSS from outside, and the endings that
/// only the machine explains.
pub(crate) fn assemble(members: &mut Vec<Member>, runs: &[Run]) -> Vec<Node> {
    resident::assemble(members, runs);
    let history = PidHistory::new(members);
    let parent_end = |member| Some(ceiling::end_of(&members[history.parent_of(member)?].process));
    let parent_ends: Vec<_> = members.iter().map(parent_end).collect();

    let mut hosts = BTreeMap::<&str, (Vec<&Run>, Vec<&mut Process>, Vec<Option<u64>>)>::new();
    runs.iter().for_each(|run| hosts.entry(&run.host).or_default().0.push(run));
    for (Member { process, .. }, parent_end_ns) in members.iter_mut().zip(parent_ends) {
        if let Some((_, processes, parent_ends)) = hosts.get_mut(process.host.as_str()) {
            processes.push(process);
            parent_ends.push(parent_end_ns);
        }
    }
    hosts
        .into_iter()
        .map(|(host, (runs, mut processes, ends))| node(host, &runs, &mut processes, ends))
        .collect()
}

/// The machine that ran `processes`, whose parents had ended by `parent_ends`.
fn node(host: &str, runs: &[&Run], processes: &mut [&mut Process], parent_ends: Vec<Option<u64>>) -> Node {
    let sampled = runs.iter().filter(|run| run.machine.pool.samples != 0);
    let mut pools: BTreeMap<_, _> =
        sampled.filter_map(|run| Some((run.launch.as_ref()?.pid, run.machine.pool))).collect();
    let all_died = runs.iter().any(|run| run.died) && runs.iter().all(|run| run.finished || run.died);
    for process in processes.iter_mut().rev() {
        process.pool = pools.remove(&process.pid).or(process.pool);
        if all_died && process.ending == Ending::Running {
            process.ending = Ending::Unknown;
        }
    }
    let cgroup = cgroup(runs);
    victims::find_victims(processes, cgroup.and_then(|cgroup| cgroup.oom_kills).unwrap_or(0) as usize);

    let ranks: BTreeSet<_> = processes.iter().filter_map(|process| process.rank).collect();
    let processes: Vec<_> = processes.iter().map(|process| &**process).zip(parent_ends).collect();
    let peaks =
        Figure::all().filter_map(|figure| Some((figure, joint_peak(figure, runs, &processes)?))).collect();
    Node { host: host.to_owned(), ranks: ranks.into_iter().collect(), peaks, cgroup }
}

fn joint_peak(figure: Figure, runs: &[&Run], processes: &[(&Process, Option<u64>)]) -> Option<JointPeak> {
    let peak = |process: &Process| match figure {
        Figure::Kind(kind) => process.memory.get(&kind).map(|memory| memory.totals.at_peak_bytes),
        Figure::Rss => process.rss.map(|rss| rss.series.peak_bytes),
    };
    let sampled = |run: &&Run| match figure {
        Figure::Kind(kind) => run.machine.joint_peak_bytes.get(kind as usize).copied().unwrap_or(0),
        Figure::Rss => run.machine.joint_rss_bytes,
    };
    let peaks = || processes.iter().filter_map(|(process, _)| peak(process));
    let sum_of_peaks_bytes = peaks().fold(0, u64::saturating_add);
    let bytes = peaks().max()?.max(runs.iter().map(sampled).max()?.min(sum_of_peaks_bytes));
    let error_bytes = ceiling::of(figure, processes, runs).map(|most| most.saturating_sub(bytes));
    Some(JointPeak { bytes, error_bytes, sum_of_peaks_bytes })
}

/// The worst cgroup of one machine's `runs`, with the kills of all.
///
/// Runs that share a cgroup each saw some of the same kills, and a rank may also have one to itself.
pub(crate) fn cgroup(runs: &[&Run]) -> Option<Cgroup> {
    let mut by_id = BTreeMap::<u64, Cgroup>::new();
    for seen in runs.iter().filter_map(|run| run.machine.cgroup) {
        let all = by_id.entry(seen.id).or_insert(Cgroup { memline_bytes: None, releasable_bytes: 0, ..seen });
        all.memline_bytes =
            all.memline_bytes.into_iter().chain(seen.memline_bytes).reduce(u64::saturating_add);
        all.releasable_bytes = all.releasable_bytes.saturating_add(seen.releasable_bytes);
        all.peak_bytes = all.peak_bytes.max(seen.peak_bytes);
        all.oom_kills = all.oom_kills.max(seen.oom_kills);
        all.pressing_bytes = all.pressing_bytes.max(seen.pressing_bytes);
    }
    let room = |cgroup: &Cgroup| {
        cgroup.limit_bytes.unwrap_or(u64::MAX).saturating_sub(cgroup.peak_bytes.unwrap_or(0))
    };
    let worst = by_id.values().min_by_key(|cgroup| (cgroup.oom_kills <= Some(0), room(cgroup)))?;
    let oom_kills = by_id.values().filter_map(|cgroup| cgroup.oom_kills).reduce(u64::saturating_add);
    Some(Cgroup { oom_kills, ..*worst })
}
