//! The table of sites. With no stacks, the regions of a call tell its site from another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Barrier;

use memline_layout::{MemoryKind, Outcome, SiteId};
use memline_unwind::extend_fingerprint;

use super::new_state;
use crate::os::arch::Caller;
use crate::tracker::allocator::Allocator;
use crate::tracker::rows::site_of;
use crate::tracker::thread_state::ThreadState;
use crate::tracker::{sites, testing};

/// Enough for the table to double several times.
const SITES: u64 = 6000;

fn site_in(state: &mut ThreadState, allocator: &Allocator, outcome: Outcome, region: u64) -> SiteId {
    let regions = extend_fingerprint(u64::MAX, region);
    site_of(sites::row_for(state, allocator, outcome, regions, Caller::outermost()).unwrap().1)
}

#[test]
fn each_part_of_a_key_makes_a_site_and_every_state_finds_its_id() {
    let process = testing::process();
    let arena = Allocator::of_kind(process.resources, MemoryKind::Arena);
    let keys = [
        (&process.heap, Outcome::Allocated),
        (&process.heap, Outcome::Refused),
        (&arena, Outcome::Allocated),
    ];
    let [mut first, mut second] = [(); 2].map(|()| new_state(process));
    let ids = |state: &mut ThreadState| -> Vec<_> {
        let of_region =
            |region| keys.map(|(allocator, outcome)| site_in(state, allocator, outcome, region).0);
        (0..SITES).flat_map(of_region).collect()
    };
    let in_order = Vec::from_iter(0..3 * SITES as u32);
    assert!([ids(&mut first), ids(&mut second), ids(&mut first)].iter().all(|ids| *ids == in_order));
}

#[test]
fn no_site_is_lost_or_confused_while_threads_grow_the_table() {
    let (process, start) = (testing::process(), Barrier::new(4));
    let meet = |regions: std::ops::Range<u64>| {
        let mut state = new_state(process);
        Vec::from_iter(
            regions.map(|region| (site_in(&mut state, &process.heap, Outcome::Allocated, region), region)),
        )
    };
    // Each thread shares half of its sites with the next.
    let met: BTreeSet<_> = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| {
            let (start, meet) = (&start, &meet);
            scope.spawn(move || {
                start.wait();
                meet(thread * SITES / 2..thread * SITES / 2 + SITES)
            })
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(BTreeMap::from_iter(met.iter().copied()).len(), met.len(), "two sites have one id");
    assert!(meet(0..SITES * 5 / 2).iter().all(|site| met.contains(site)), "a site was added again");
}
