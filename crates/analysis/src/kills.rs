//! Works out where to look first after a kill.

use crate::victims::{CLEAR_LEAD_DIVISOR, SIGKILL};
use crate::{Ending, Growth, Job, Node, Process};

/// What launchers and schedulers end a job with: SIGKILL, SIGTERM and SIGXCPU.
const ENDING_SIGNALS: [u32; 3] = [SIGKILL, 15, 24];
/// Less growth than this explains no kill.
const MIN_GROWN_BYTES: u64 = 1 << 20;

/// Why a run was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The OOM killer struck on the suspect's node. The suspect's ending says whether it is known to be the victim.
    OutOfMemory,
    /// The suspect failed, and other ranks were killed.
    Failure,
    /// Nobody saw why.
    Unknown,
}

/// A run that was cut short.
#[derive(Clone, Copy, Debug)]
pub struct Kill {
    /// Why the run was cut short.
    pub cause: Cause,
    /// The place in [`Analysis::processes`](crate::Analysis::processes) of the one to look at first.
    pub suspect: usize,
    /// The place there of another process, which grew clearly more. The kernel kills the largest, which need not have filled the node.
    pub grower: Option<usize>,
}

fn was_killed(process: &Process) -> bool {
    match process.ending {
        Ending::Signal(signal) => ENDING_SIGNALS.contains(&signal),
        ending => ending == Ending::OutOfMemory || (ending == Ending::Unknown && process.seen),
    }
}

impl Kill {
    /// Whether `process` is the suspect or the grower.
    pub fn is_about(self, process: usize) -> bool {
        self.suspect == process || self.grower == Some(process)
    }

    /// The kill, if the OOM killer struck or ranks of a job were killed.
    pub(crate) fn find(
        processes: &[Process],
        nodes: &[Node],
        job: Option<&Job>,
        growth: &[Growth],
    ) -> Option<Self> {
        let mut grown_bytes = vec![0u64; processes.len()];
        growth.iter().for_each(|growth| {
            grown_bytes[growth.process] = grown_bytes[growth.process].saturating_add(growth.bytes)
        });
        let worst = |cause, candidates: &mut dyn Iterator<Item = usize>| {
            let suspect = candidates.max_by_key(|&index| {
                let process = &processes[index];
                // The largest of equals may have been so from the start; what it gained counts again.
                (
                    process.ending == Ending::OutOfMemory,
                    process.last_rss_bytes().saturating_add(grown_bytes[index]),
                )
            });
            let suspect = suspect?;
            let could_have_filled = |&index: &usize| match cause {
                Cause::OutOfMemory => processes[index].host == processes[suspect].host,
                Cause::Failure => false,
                Cause::Unknown => true,
            };
            let least = grown_bytes[suspect]
                .saturating_add(MIN_GROWN_BYTES.max(grown_bytes[suspect] / CLEAR_LEAD_DIVISOR));
            let grower = (0..processes.len())
                .filter(|&index| grown_bytes[index] > least)
                .filter(|&index| !matches!(processes[index].ending, Ending::Exit(0) | Ending::Exec))
                .filter(could_have_filled)
                .max_by_key(|&index| grown_bytes[index]);
            Some(Self { cause, suspect, grower })
        };
        let killed = |index: &usize| was_killed(&processes[*index]);
        let is_on_struck_node = |index: &usize| {
            Node::named(nodes, &processes[*index].host).and_then(|node| node.cgroup?.oom_kills) > Some(0)
        };
        let mains = || job.into_iter().flat_map(|job| job.ranks.values().copied());
        let has_failed = |index: &usize| {
            !killed(index)
                && matches!(
                    processes[*index].ending,
                    Ending::Exit(1..) | Ending::Signal(_) | Ending::StackOverflow(_)
                )
        };
        worst(Cause::OutOfMemory, &mut (0..processes.len()).filter(killed).filter(is_on_struck_node)).or_else(
            || {
                let unexplained = worst(Cause::Unknown, &mut mains().filter(killed))?;
                worst(Cause::Failure, &mut mains().filter(has_failed)).or(Some(unexplained))
            },
        )
    }
}
