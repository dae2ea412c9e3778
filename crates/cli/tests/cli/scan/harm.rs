//! The program does not notice the scan, and a scan that cannot be made safely is not made.

use serde_json::{Value, json};

use super::{compiled, last_process};

/// Runs a case of `harmless.c`, which loses 100 bytes, and returns the scan's state, its unheld threads and the lost bytes.
fn scan(case: &str) -> Value {
    let scratch = compiled("harmless.c", &["-O1"]);
    scratch.profile(&format!("./program {case}")).succeeded();
    let report = scratch.report();
    let (scan, heap) = (&last_process(&report)["leak_scan"], &last_process(&report)["memory"]["heap"]);
    json!([scan["state"], scan["unheld_threads"].as_u64().unwrap_or(0), heap["lost_bytes"]])
}

#[test]
fn sleeping_threads_go_on_sleeping_and_wake_as_they_would_have() {
    assert_eq!(scan("sleepers"), json!(["done", 0, 100]));
}

#[test]
fn a_thread_is_not_held_on_a_stale_signal_stack_and_sees_no_short_write() {
    assert_eq!([scan("forgetful"), scan("writer")], [(); 2].map(|()| json!(["done", 0, 100])));
}

#[test]
fn threads_stay_held_after_the_destructors_unless_the_exit_needs_them() {
    assert_eq!([scan("ticker"), scan("locker")], [(); 2].map(|()| json!(["done", 0, 100])));
}

#[test]
fn no_page_becomes_resident_and_none_faults() {
    assert_eq!(scan("sparse"), json!(["done", 0, 100]));
}

#[test]
fn a_thread_that_cannot_be_held_is_told_of() {
    assert_eq!(["deaf", "consumer", "cramped"].map(scan), [(); 3].map(|()| json!(["done", 1, 100])));
}

#[test]
fn auto_risks_no_call_under_the_programs_seccomp_filter() {
    assert_eq!([scan("filter"), scan("inherited")], [(); 2].map(|()| json!(["seccomp", 0, null])));
}

#[test]
fn a_filter_around_memline_that_would_kill_stops_auto() {
    let scratch = compiled("harmless.c", &["-O1"]);
    scratch.sh("./program wrap memline run -o profile -- ./program threaded").succeeded();
    assert_eq!(last_process(&scratch.report())["leak_scan"]["state"], "seccomp");
}

#[test]
fn without_proc_the_figure_is_unknown() {
    assert_eq!(scan("descriptors"), json!(["no_proc", 0, null]));
}
