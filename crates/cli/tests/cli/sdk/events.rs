//! Memory events. The program checks what it hears.

use super::{ALONE_AND_PROFILED, built};

fn passes(scenario: &str) {
    let scratch = built("gcc", "events.c");
    for way in ALONE_AND_PROFILED {
        scratch.sh(&format!("{way} {scenario}")).succeeded();
    }
}

#[test]
fn each_call_is_heard_with_ucxs_timing_on_one_thread_on_eight_and_after_a_fork() {
    passes("calls");
}

#[test]
fn callbacks_run_by_priority_and_then_in_order_of_subscription() {
    passes("order");
}

#[test]
fn a_bad_subscription_is_refused() {
    passes("refusals");
}

#[test]
fn no_callback_runs_once_its_unsubscribe_has_returned() {
    passes("changes");
}

#[test]
fn every_block_of_glibcs_lies_in_an_announced_range_and_its_trims_are_heard() {
    passes("heap");
}

#[test]
fn jemallocs_and_glibcs_own_unmaps_are_delivered() {
    let scratch = built("gcc", "events.c");
    let jemalloc = "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 LD_PRELOAD=$PWD/sdk/lib/libmemline.so:libjemalloc.so.2";
    assert_eq!(
        scratch.sh(&format!("{jemalloc} ./program allocator && ./program allocator")).succeeded().stdout,
        "1\n1\n"
    );
}
