//! The path that counts blocks, against a list of the live blocks.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use memline_layout::{BlindSpot, MemoryKind, Outcome, Row};
use proptest::prelude::*;

use super::new_state;
use crate::os::arch::Caller;
use crate::tracker::allocator::Allocator;
use crate::tracker::live::{RowId, SharedRow};
use crate::tracker::process::Process;
use crate::tracker::record::{Allocation, Amount, Track, record_alloc, record_free, record_refusal};
use crate::tracker::thread_state::ThreadState;
use crate::tracker::{sites, testing};

/// With no stacks, each allocator has one site.
const KINDS: [MemoryKind; 5] =
    [MemoryKind::Heap, MemoryKind::Heap, MemoryKind::Device, MemoryKind::Device, MemoryKind::Pinned];

fn allocator(process: &'static Process, kind: MemoryKind) -> &'static Allocator {
    process.memory.keep(Allocator::of_kind(process.resources, kind)).unwrap()
}

fn allocate(state: &mut ThreadState, allocator: &'static Allocator, bytes: u64) -> Allocation {
    record_alloc(state, allocator, Amount::block(bytes), Caller::outermost(), ()).unwrap()
}

/// A copy of the row that `state` has for the site of `allocator`.
fn row(state: &mut ThreadState, allocator: &Allocator, outcome: Outcome) -> Row {
    let (_, row) = sites::row_for(state, allocator, outcome, 0, Caller::outermost()).unwrap();
    copy(row)
}

fn copy(row: &SharedRow) -> Row {
    Row {
        site: row.site.load(Relaxed),
        allocations: row.allocations.load(Relaxed),
        allocated_bytes: row.allocated_bytes.load(Relaxed),
        frees: row.frees.load(Relaxed),
        freed_bytes: row.freed_bytes.load(Relaxed),
        temporaries: row.temporaries.load(Relaxed),
        seen_peak_bytes: row.seen_peak_bytes.load(Relaxed),
        at_seen_peak_bytes: row.at_seen_peak_bytes.load(Relaxed),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Each call is by one of three states. It frees the block that it picks, or else allocates at its site.
    #[test]
    fn rows_and_gauges_have_the_figures_of_the_live_blocks(
        calls in prop::collection::vec((0..3usize, 0..KINDS.len(), 1..100_000u64, any::<Option<prop::sample::Index>>()), 1..120),
    ) {
        let process = testing::process();
        let (mut states, allocators) = ([(); 3].map(|()| new_state(process)), KINDS.map(|kind| allocator(process, kind)));
        let (mut live, mut counts, mut history) = (Vec::new(), [0; KINDS.len()], vec![[0; KINDS.len()]]);
        for (state, site, bytes, pick) in calls {
            if let Some(pick) = pick.filter(|_| !live.is_empty()) {
                let (_, bytes, allocation) = live.swap_remove(pick.index(live.len()));
                record_free(&mut states[state], allocation, Amount::block(bytes), false);
            } else {
                live.push((site, bytes, allocate(&mut states[state], allocators[site], bytes)));
                counts[site] += 1;
            }
            let held = |site| live.iter().filter(|block| block.0 == site).map(|block| block.1).sum::<u64>();
            history.push(std::array::from_fn(held));
        }

        let of_kind = |kind: MemoryKind, held: &[u64; KINDS.len()]| -> u64 {
            KINDS.iter().zip(held).filter(|&(&part, _)| kind.includes(part)).map(|(_, bytes)| bytes).sum()
        };
        let at_peak = |kind| history.iter().rev().max_by_key(|held| of_kind(kind, held)).unwrap();
        let now = history.last().unwrap();
        for kind in MemoryKind::ALL {
            let gauge = process.file.gauge(kind);
            let found = [&gauge.level_bytes, &gauge.peak_bytes].map(|word| word.load(Relaxed));
            prop_assert_eq!(found, [of_kind(kind, now), of_kind(kind, at_peak(kind))], "{:?}", kind);
        }
        for (site, kind) in KINDS.into_iter().enumerate() {
            // Any state may have a guest row, beside the site's one home row.
            let mut rows = BTreeMap::new();
            for state in &mut states {
                let (id, row) = sites::row_for(state, allocators[site], Outcome::Allocated, 0, Caller::outermost()).unwrap();
                rows.extend([(id, row), state.rows.counterpart(id).unwrap()].map(|(id, row)| (id.get(), copy(row))));
            }
            let sum = |figure: &dyn Fn(&Row) -> u64| rows.values().map(figure).fold(0, u64::wrapping_add);
            let live_blocks = live.iter().filter(|block| block.0 == site).count() as u64;
            prop_assert_eq!([sum(&|row| row.allocations), sum(&|row| row.frees)], [counts[site], counts[site] - live_blocks]);
            prop_assert_eq!(sum(&|row| row.allocated_bytes.wrapping_sub(row.freed_bytes)), now[site]);
            prop_assert_eq!(sum(&|row| row.at_peak_bytes(of_kind(kind, at_peak(kind)))), at_peak(kind)[site]);
        }
    }
}

#[test]
fn only_the_allocating_state_can_free_a_temporary() {
    let process = testing::process();
    let mut states = [(); 2].map(|()| new_state(process));
    for (freer, is_latest) in [(0, true), (0, false), (1, true)] {
        let block = allocate(&mut states[0], &process.heap, 8);
        record_free(&mut states[freer], block, Amount::block(8), is_latest);
    }
    let rows = states.each_mut().map(|state| row(state, &process.heap, Outcome::Allocated));
    assert_eq!(rows.map(|row| [row.frees, row.temporaries]), [[2, 1], [1, 0]]);
}

struct Untrackable;

impl Track for Untrackable {
    fn track(self, _: &mut ThreadState, _: RowId) -> Result<(), BlindSpot> {
        Err(BlindSpot::OutOfMemory)
    }
}

#[test]
fn a_block_that_cannot_be_tracked_is_a_blind_spot_and_changes_no_figure() {
    let process = testing::process();
    let mut state = new_state(process);
    let counted = record_alloc(&mut state, &process.heap, Amount::block(8), Caller::outermost(), Untrackable);
    assert_eq!(counted.err(), Some(BlindSpot::OutOfMemory));
    assert_eq!(process.file.header.blind_spots.load(Relaxed), BlindSpot::OutOfMemory.bit());
    assert_eq!(row(&mut state, &process.heap, Outcome::Allocated).allocations, 0);
    assert_eq!(process.file.gauge(MemoryKind::Heap).peak_bytes.load(Relaxed), 0);
}

#[test]
fn refusals_keep_their_count_and_their_largest_size_apart_from_the_blocks() {
    let process = testing::process();
    let mut state = new_state(process);
    let is_largest = [50, 20, 70, 70].map(|bytes| {
        record_refusal(&mut state, &process.heap, bytes, Caller::outermost()).unwrap().largest_at.is_some()
    });
    assert_eq!(is_largest, [true, false, true, false]);
    let [refused, allocated] =
        [Outcome::Refused, Outcome::Allocated].map(|outcome| row(&mut state, &process.heap, outcome));
    assert_eq!([refused.allocations, refused.allocated_bytes, allocated.allocations], [4, 70, 0]);
    assert_eq!(process.file.gauge(MemoryKind::Heap).peak_bytes.load(Relaxed), 0);
}
