//! The index against a map from the standard library, and against its stated cost.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::{Barrier, mpsc};

use memline_layout::index::CAPACITIES;
use proptest::prelude::*;

use super::*;
use crate::tracker::testing::{self, MANY_THREADS, ONE_THREAD};

const HEAP: u64 = 0x5555_0000_0000;
const SPAN_BYTES: u64 = 1 << SPAN_BITS;

fn index(threads: &'static AtomicU8, spacing: Spacing) -> &'static BlockIndex {
    Box::leak(Box::new(BlockIndex::new(testing::process().memory, threads, spacing).unwrap()))
}

fn insert(index: &BlockIndex, address: u64, value: u64) -> Option<u64> {
    index.insert(address, value).unwrap().displaced
}

/// Inserts as the heap does, through a thread's pins.
fn insert_hot(hot: &mut HotSpans, address: u64, value: u64) -> Option<u64> {
    match hot.slot(address) {
        Some(slot) => Inserted::over(slot.replace(value)),
        None => hot.insert_cold(address, value).unwrap(),
    }
    .displaced
}

/// The bytes in the tables of the spans of `addresses`.
fn table_bytes(index: &BlockIndex, addresses: std::ops::Range<u64>) -> u64 {
    let states = addresses.step_by(SPAN_BYTES as usize).filter_map(|address| index.span(address));
    states.map(|state| SpanState(state.load(Relaxed)).capacity() as u64 * 8).sum()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Each step fills or empties a run of addresses, through the pins of one of two threads or through none. There are
    /// more spans than direct tables.
    #[test]
    fn it_answers_as_a_map_does(
        runs in prop::collection::vec((any::<bool>(), 0..3usize, 0..200 * SPAN_BYTES / 8, 1..40u64, 1..1500u64), 1..200),
        is_shared: bool,
    ) {
        let index = index(if is_shared { &MANY_THREADS } else { &ONE_THREAD }, Spacing::Any);
        let (mut threads, mut model, mut value) = ([HotSpans::new(index), HotSpans::new(index)], BTreeMap::new(), 0);
        for (inserts, thread, first, stride, count) in runs {
            for address in (0..count).map(|step| HEAP + (first + step * stride) * 8) {
                value += 1;
                let found = match (inserts, threads.get_mut(thread)) {
                    (true, Some(hot)) => insert_hot(hot, address, value),
                    (true, None) => insert(index, address, value),
                    (false, Some(hot)) => hot.remove(address),
                    (false, None) => index.remove(address),
                };
                prop_assert_eq!(found, if inserts { model.insert(address, value) } else { model.remove(&address) });
            }
        }
        threads[0].unpin_all();
        for (address, value) in model {
            prop_assert_eq!([index.get(address), index.remove(address), index.get(address)], [Some(value), Some(value), None]);
        }
    }
}

#[test]
fn a_span_holds_a_block_at_every_address_with_the_widest_values() {
    let (index, widest) = (index(&ONE_THREAD, Spacing::Any), (1 << Slot::VALUE_BITS) - 1);
    let addresses = || (HEAP..HEAP + SPAN_BYTES).step_by(8);
    assert!(addresses().all(|address| insert(index, address, widest - address % SPAN_BYTES).is_none()));
    assert!(addresses().all(|address| index.remove(address) == Some(widest - address % SPAN_BYTES)));
    assert_eq!(index.overflow_count.load(Relaxed), 0);
}

#[test]
fn an_address_that_it_cannot_hold_is_refused() {
    let index = index(&ONE_THREAD, Spacing::Any);
    for address in [HEAP + 4, 1 << 48] {
        assert_eq!(
            (index.insert(address, 1).err(), index.remove(address)),
            (Some(BlindSpot::OddAddress), None)
        );
    }
}

#[test]
fn tables_take_16_bytes_a_block_and_go_back_to_the_kernel() {
    for stride in [32, 48, 80, 144, 272, 1008, 4112, 16_016] {
        let (index, heap) = (index(&ONE_THREAD, Spacing::Any), HEAP..HEAP + (16 << 20));
        let addresses = || heap.clone().step_by(stride);
        let most_bytes = |blocks: usize| 16 * (blocks as u64 + (heap.end - heap.start) / SPAN_BYTES);
        addresses().for_each(|address| _ = insert(index, address, 1));
        assert!(table_bytes(index, heap.clone()) <= most_bytes(addresses().count()), "{stride}");

        let is_kept = |number: usize| number.is_multiple_of(10);
        addresses()
            .enumerate()
            .filter(|&(number, _)| !is_kept(number))
            .for_each(|(_, address)| _ = index.remove(address));
        assert!(table_bytes(index, heap.clone()) <= most_bytes(addresses().step_by(10).count()), "{stride}");

        addresses().for_each(|address| _ = index.remove(address));
        assert!(index.mapped_bytes() <= 1 << 20, "{stride}: {}", index.mapped_bytes());
    }
}

/// A signal handler that jumps out of an operation leaves its visit open.
#[test]
fn a_visit_that_never_ends_loses_no_block() {
    let index = index(&ONE_THREAD, Spacing::Any);
    insert(index, HEAP, 1);
    let _never_left = Visit::begin(index.span(HEAP).unwrap(), false).unwrap();
    let addresses = || (HEAP + 32..HEAP + SPAN_BYTES).step_by(32);
    assert!(addresses().all(|address| insert(index, address, address).is_none()));
    assert_eq!(index.overflow_count.load(Relaxed), 256 - usize::from(CAPACITIES[1]));
    assert!(
        addresses()
            .all(|address| index.get(address) == Some(address) && index.remove(address) == Some(address))
    );
    assert_eq!((index.remove(HEAP), index.overflow_count.load(Relaxed)), (Some(1), 0));
}

#[test]
fn a_pool_that_is_never_unlocked_loses_no_block() {
    let index = index(&ONE_THREAD, Spacing::Any);
    let nested = index.pool.try_with_signals(|_| [insert(index, HEAP, 7), index.remove(HEAP)]);
    assert_eq!(nested, Ok([None, Some(7)]));
}

/// Neighbouring blocks belong to different threads, and each is removed by another thread than inserted it.
#[test]
fn threads_that_share_every_span_find_each_others_blocks() {
    const THREADS: u64 = 4;
    let (index, barrier) = (index(&MANY_THREADS, Spacing::Glibc), &Barrier::new(THREADS as usize));
    let (mut senders, receivers): (Vec<_>, Vec<_>) =
        (0..THREADS).map(|_| mpsc::channel::<Vec<u64>>()).unzip();
    senders.rotate_left(1);
    std::thread::scope(|scope| {
        for (thread, (sender, receiver)) in (0..).zip(senders.into_iter().zip(receivers)) {
            scope.spawn(move || {
                let mut hot = HotSpans::new(index);
                for round in 0..20 {
                    let first = HEAP + round * 100 * SPAN_BYTES + thread * 32;
                    let own: Vec<_> =
                        (first..first + 150 * SPAN_BYTES).step_by(32 * THREADS as usize).collect();
                    own.iter().for_each(|&address| {
                        assert_eq!(insert_hot(&mut hot, address, address + round), None)
                    });
                    sender.send(own).unwrap();
                    for address in receiver.recv().unwrap() {
                        assert_eq!(hot.remove(address), Some(address + round));
                    }
                    barrier.wait();
                }
                hot.unpin_all();
            });
        }
    });
    assert_eq!(index.overflow_count.load(Relaxed), 0);
    // Whoever left each direct table last has given it back.
    let states = (HEAP..HEAP + 2100 * SPAN_BYTES)
        .step_by(SPAN_BYTES as usize)
        .filter_map(|address| index.span(address));
    assert_eq!(states.filter(|state| direct::is_direct(SpanState(state.load(Relaxed)))).count(), 0);
}

#[test]
fn a_busy_span_is_pinned_and_fits_its_blocks_again_once_unpinned() {
    let index = index(&ONE_THREAD, Spacing::Glibc);
    let mut hot = HotSpans::new(index);
    insert_hot(&mut hot, HEAP, 5);
    for _ in 0..1000 {
        assert_eq!((insert_hot(&mut hot, HEAP + 32, 6), hot.remove(HEAP + 32)), (None, Some(6)));
    }
    assert_eq!(
        (hot.slot(HEAP).and_then(DirectSlot::get), table_bytes(index, HEAP..HEAP + 1)),
        (Some(5), 2048)
    );
    hot.unpin_all();
    assert_eq!((index.get(HEAP), table_bytes(index, HEAP..HEAP + 1)), (Some(5), 32));
}

#[test]
fn a_closed_index_has_no_memory_and_takes_no_block() {
    let index = index(&ONE_THREAD, Spacing::Any);
    (HEAP..HEAP + (8 << 20)).step_by(32).for_each(|address| _ = insert(index, address, 1));
    assert!(index.mapped_bytes() >= 2 << 20);
    // A pin does not keep the hash tables mapped.
    let (mut hot, pinned) = (HotSpans::new(index), HEAP + SPAN_BYTES);
    (0..1000).for_each(|_| _ = insert_hot(&mut hot, pinned, 1));
    assert!(hot.slot(pinned).is_some());
    index.close();
    assert_eq!((index.mapped_bytes(), index.remove(HEAP)), (0, None));
    for address in [HEAP, HEAP + (1 << 30)] {
        assert_eq!(index.insert(address, 1), Err(BlindSpot::HeapAbandoned));
    }
}
