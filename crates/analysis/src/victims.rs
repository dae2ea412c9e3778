//! Works out whom the OOM killer chose.

use std::cmp::Reverse;

use crate::{Ending, Process};

pub(crate) const SIGKILL: u32 = 9;
/// A process is clearly the larger if it has this part more than another.
pub(crate) const CLEAR_LEAD_DIVISOR: u64 = 4;

/// Marks those of a machine's `processes` that are known to be among the OOM killer's `kills` victims.
///
/// A victim dies of SIGKILL, or unseen if its `memline run` died too. So do the ranks that a launcher then kills.
/// The kernel picks the largest, which settles it if they lead clearly.
pub(crate) fn find_victims(processes: &mut [&mut Process], mut kills: usize) {
    for ending in [Ending::Signal(SIGKILL), Ending::Unknown] {
        let could_be =
            |process: &Process| process.ending == ending && (process.seen || ending != Ending::Unknown);
        let mut dead: Vec<_> = processes.iter_mut().filter(|process| could_be(process)).collect();
        dead.sort_by_key(|process| Reverse(process.last_rss_bytes()));
        let spared = dead.get(kills).map(|process| process.last_rss_bytes());
        let leads = |process: &Process| {
            spared.is_none_or(|spared| {
                process.last_rss_bytes().saturating_sub(spared) > spared / CLEAR_LEAD_DIVISOR
            })
        };
        let victims = dead.iter_mut().take(kills).filter(|process| leads(process));
        victims.for_each(|process| (process.ending, process.is_dismissed) = (Ending::OutOfMemory, false));
        kills = kills.saturating_sub(dead.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Point;

    const KILLED: Ending = Ending::Signal(SIGKILL);

    fn victims(kills: usize, dead: &[(Ending, u64)]) -> Vec<usize> {
        let process = |&(ending, rss_bytes): &(Ending, u64)| Process {
            ending,
            seen: true,
            timeline: vec![Point { at_ns: 0, bytes: Default::default(), rss_bytes: Some(rss_bytes) }],
            ..Process::default()
        };
        let mut processes: Vec<_> = dead.iter().map(process).collect();
        find_victims(&mut processes.iter_mut().collect::<Vec<_>>(), kills);
        (0..dead.len()).filter(|&index| processes[index].ending == Ending::OutOfMemory).collect()
    }

    #[test]
    fn a_victim_is_named_only_by_the_count_or_by_a_clear_lead() {
        assert_eq!(victims(1, &[(Ending::Unknown, 900), (KILLED, 100), (Ending::Exit(0), 900)]), [1]);
        assert_eq!(victims(1, &[(KILLED, 100), (KILLED, 900), (KILLED, 100)]), [1]);
        assert_eq!(victims(1, &[(Ending::Unknown, 900), (Ending::Unknown, 100)]), [0]);
        assert_eq!(victims(4, &[(Ending::Unknown, 100), (KILLED, 100)]), [0, 1]);
        assert_eq!(victims(1, &[(KILLED, 100), (KILLED, 110), (Ending::Unknown, 900)]), [0; 0]);
        assert_eq!(victims(0, &[(KILLED, 900), (Ending::Unknown, 100)]), [0; 0]);
    }
}
