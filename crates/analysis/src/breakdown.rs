//! The heap by the sizes of its blocks, and by the threads that allocated them.

use std::collections::{BTreeMap, BTreeSet};

use memline_profile::SizeClass;
use rustc_hash::FxHashMap;

use crate::{Analysis, Process, Totals};

/// Blocks of up to 2 to this power bytes are one class.
const LEAST_EXPONENT: usize = 4;

/// The blocks that were ever allocated with a size in one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeRange {
    /// The largest size in the range, which begins above that of the range before.
    pub most_bytes: u64,
    /// How many blocks there were.
    pub blocks: u64,
    /// The sum of their sizes.
    pub bytes: u64,
}

/// What one thread allocated. Several threads of a process that has many may be counted together.
pub struct ThreadShare<'a> {
    /// The numbers of the threads, as far as they are known.
    pub tids: &'a [u32],
    /// Their names.
    pub names: BTreeSet<&'a str>,
    /// How many threads there are.
    pub count: u64,
    /// The figures of their blocks, whichever thread freed those.
    pub totals: Totals,
}

/// The ranges that any block of `processes` is in, and those between them.
pub fn sizes<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<SizeRange> {
    let mut ranges = Vec::<SizeRange>::new();
    for breakdown in processes.into_iter().filter_map(|process| process.breakdown.as_ref()) {
        for (exponent, &SizeClass { blocks, bytes }) in
            breakdown.sizes.iter().enumerate().take(u64::BITS as usize)
        {
            let place = exponent.saturating_sub(LEAST_EXPONENT);
            let empty =
                |place: usize| SizeRange { most_bytes: 1 << (place + LEAST_EXPONENT), blocks: 0, bytes: 0 };
            ranges.extend((ranges.len()..=place).map(empty));
            let range = &mut ranges[place];
            (range.blocks, range.bytes) =
                (range.blocks.saturating_add(blocks), range.bytes.saturating_add(bytes));
        }
    }
    ranges.into_iter().skip_while(|range| range.blocks == 0).collect()
}

impl Process {
    /// Its heap by thread.
    pub fn thread_shares(&self) -> Vec<ThreadShare<'_>> {
        let names: FxHashMap<_, _> =
            self.threads.iter().map(|thread| (thread.tid, thread.name.as_str())).collect();
        let shares = self.breakdown.iter().flat_map(|breakdown| &breakdown.threads).map(|heap| ThreadShare {
            tids: &heap.tids,
            names: heap.tids.iter().filter_map(|tid| names.get(tid).copied()).collect(),
            count: heap.threads,
            totals: Totals {
                allocations: heap.allocations,
                allocated_bytes: heap.allocated_bytes,
                live_bytes: heap.live_bytes,
                at_peak_bytes: heap.at_peak_bytes,
                temporaries: heap.temporaries,
                ..Totals::default()
            },
        });
        shares.collect()
    }
}

impl Analysis {
    /// The heap by thread, each share with its process. Of several processes, the threads with the same names are summed.
    pub fn thread_shares(&self) -> Vec<(&Process, ThreadShare<'_>)> {
        let all = self
            .processes
            .iter()
            .flat_map(|process| process.thread_shares().into_iter().map(move |share| (process, share)));
        if self.processes.len() == 1 {
            return all.collect();
        }
        let mut sums = BTreeMap::<_, (&Process, ThreadShare)>::new();
        for (process, share) in all {
            let is_main = share.tids.contains(&process.pid);
            if let Some((_, sum)) = sums.get_mut(&(is_main, share.names.clone())) {
                sum.count = sum.count.saturating_add(share.count);
                sum.totals += share.totals;
            } else {
                sums.insert((is_main, share.names.clone()), (process, share));
            }
        }
        sums.into_values().collect()
    }
}
