//! The recorder's lasting memory, and the tables in it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::tracker::tables::{SharedTable, Table};
use crate::tracker::testing;

const MIB: usize = 1 << 20;

#[test]
fn threads_get_zeroed_ranges_that_are_listed_and_never_overlap() {
    let memory = testing::process().memory;
    let take = |thread: usize| {
        let one = |turn: usize| {
            let words = memory.kept_slice::<u64>(1 + (turn * 37 + thread) % 700).unwrap();
            assert!(words.iter().all(|&word| word == 0) && words.as_ptr().is_aligned());
            words.fill(u64::MAX);
            words.as_ptr() as u64..words.as_ptr_range().end as u64
        };
        (0..500).map(one).collect::<Vec<_>>()
    };
    let mut ranges: Vec<_> = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || take(thread)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    ranges.sort_by_key(|range| range.start);
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert!(ranges.iter().all(|range| memory.overlaps(&(range.start..range.start + 1))));
    assert!(ranges.iter().all(|range| memory.overlaps(&(range.end - 1..range.end))));
}

#[test]
fn a_mapping_is_listed_until_it_is_unmapped_however_many_come_and_go() {
    let memory = testing::process().memory;
    let before = memory.mapped_bytes();
    for _ in 0..2 * memline_layout::MAX_OWN_RANGES {
        let mapping = memory.map_wiped(MIB).unwrap();
        assert_eq!(memory.mapped_bytes(), before + MIB as u64);
        // SAFETY: nothing has touched the mapping, or will.
        unsafe { memory.unmap(mapping) };
    }
    assert_eq!(memory.mapped_bytes(), before);
}

#[test]
fn a_forked_child_inherits_kept_memory_and_finds_wiped_memory_zeroed() {
    let memory = testing::process().memory;
    let (kept, wiped) = (memory.keep(AtomicU64::new(3)).unwrap(), memory.wiped::<AtomicU64>().unwrap());
    wiped.store(4, Relaxed);
    let mut status = 0;
    // SAFETY: the child only reads two words and exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((10 * kept.load(Relaxed) + wiped.load(Relaxed)) as i32),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert_eq!((libc::WEXITSTATUS(status), wiped.load(Relaxed)), (30, 4));
}

#[test]
fn a_dropped_table_gives_its_pages_back_and_spares_its_neighbours() {
    let memory = testing::process().memory;
    let [mut before, mut small, mut after, mut large] =
        [8, 8, 8, MIB / 8].map(|length| Table::<u64>::new(memory, length).unwrap());
    [&mut before, &mut small, &mut after, &mut large].into_iter().for_each(|table| table.fill(7));
    let resident = memory.resident_bytes();
    drop((small, large));
    assert_eq!(resident - memory.resident_bytes(), MIB as u64);
    assert_eq!([&before[..], &after[..]], [[7; 8]; 2]);
}

#[test]
fn a_shared_table_doubles_and_leaves_zeros_for_a_late_reader() {
    let table = SharedTable::<AtomicU64>::new(testing::process().memory, MIB / 8).unwrap();
    let old = table.get();
    old[5].store(9, Relaxed);
    table.grow(|old, new| new[10].store(old[5].load(Relaxed), Relaxed)).unwrap();
    assert_eq!((table.get().len(), table.get()[10].load(Relaxed), old[5].load(Relaxed)), (MIB / 4, 9, 0));
}
