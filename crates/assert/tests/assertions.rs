//! The assertions, in tests that run beside each other.

use std::hint::black_box;
use std::panic::catch_unwind;

use memline_assert::{Kind, Limit, Metric, Verdict, no_allocations, no_leaks, peak_at_most, stack_at_most};

#[inline(never)]
fn make_table(length: usize) -> Vec<u32> {
    black_box(vec![1; length])
}

fn figure<T>(metric: Metric, code: impl FnOnce() -> T) -> u64 {
    Limit::at_most(metric, u64::MAX).measure(code).1.figure()
}

#[test]
fn each_metric_has_the_figure_that_reasoning_gives() {
    let work = || (make_table(1000).len(), make_table(10), make_table(1));
    let metrics = [Metric::Allocations, Metric::AllocatedBytes, Metric::PeakBytes, Metric::LeakedBytes];
    assert_eq!(metrics.map(|metric| figure(metric, work)), [3, 4044, 4044, 44]);
}

#[test]
fn threads_do_not_see_each_other_and_assertions_nest() {
    std::thread::scope(|scope| {
        for length in 1..5 {
            scope.spawn(move || {
                for _ in 0..500 {
                    assert_eq!(
                        figure(Metric::PeakBytes, || no_leaks(|| make_table(length).len())),
                        4 * length as u64
                    );
                    no_allocations(|| no_allocations(|| length + 1));
                }
            });
        }
    });
}

#[test]
fn a_failure_panics_with_the_offending_function_and_line() {
    let panic = catch_unwind(|| peak_at_most(399, || make_table(100))).unwrap_err();
    let lines: Vec<_> = panic.downcast_ref::<String>().unwrap().lines().collect();
    assert_eq!(
        lines[..2],
        ["memline: this thread peaked at 400 bytes of heap, over the limit of 399", "  400 bytes from"]
    );
    assert!(lines[2].contains("make_table") && lines[2].ends_with("assertions.rs:10"), "{lines:#?}");
}

#[test]
fn a_panic_inside_passes_through_and_leaves_nothing_open() {
    let panic = catch_unwind(|| stack_at_most(1 << 20, || panic!("its own"))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"its own"));
    stack_at_most(1 << 20, || ());
}

#[test]
fn a_large_frame_is_over_a_small_limit() {
    let verdict = |most| {
        Limit::at_most(Metric::StackBytes, most).measure(|| black_box(&[0_u8; 50_000].map(black_box)).len())
    };
    assert_eq!([49_000, 500_000].map(|most| verdict(most).1.verdict()), [Verdict::Over, Verdict::Within]);
}

#[test]
fn a_limit_on_memory_that_was_never_seen_cannot_tell() {
    let limit = Limit::at_most(Metric::PeakBytes, 1).of_kind(Kind::Device);
    assert_eq!(limit.measure(|| ()).1.verdict(), Verdict::CouldNotTell);
    assert!(catch_unwind(|| limit.assert(|| ())).is_err());
}

#[test]
fn only_blocks_that_no_pointer_leads_to_are_lost_while_other_threads_scan_too() {
    static CACHE: std::sync::Mutex<Vec<Vec<u32>>> = std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for length in 100..103 {
            scope.spawn(move || {
                let lose = || (0..200).for_each(|_| std::mem::forget(make_table(length)));
                let (lost, table_bytes) = (figure(Metric::LostBytes, lose), 4 * length as u64);
                // The thread may have the stack and the arena of another test's, whose stale pointers keep a few.
                assert!(lost % table_bytes == 0 && (180..=200).contains(&(lost / table_bytes)), "{lost}");
                let keep = || (CACHE.lock().unwrap().push(make_table(500)), make_table(500));
                assert_eq!(memline_assert::loses_nothing(keep).1.len(), 500);
            });
        }
    });
}
