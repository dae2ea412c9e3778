//! Each place that keeps a block, and each that must not.

use super::compiled;

/// For each case of `roots.c`, the bytes that it keeps and that it loses.
fn assert_cases(cases: &[(&str, u64, u64)]) {
    for optimisation in ["-O0", "-O2"] {
        let scratch = compiled("roots.c", &[optimisation]);
        for &(case, kept, lost) in cases {
            scratch.sh(&format!("memline run -o profile --overwrite -- ./program {case}")).succeeded();
            let report = scratch.report();
            let found =
                ["kept", "lost"].map(|site| ["live_bytes", "lost_bytes"].map(|it| report.sum(site, it)));
            assert_eq!(found, [[kept, 0], [lost, lost]], "{case} at {optimisation}");
            let process = super::last_process(&report);
            assert_eq!(process["memory"]["heap"]["lost_bytes"], lost, "{case} at {optimisation}");
            assert_eq!(process["leak_scan"]["unheld_threads"], 0, "{case} at {optimisation}");
        }
    }
}

#[test]
fn a_living_thread_keeps_blocks_in_registers_frames_and_storage_but_not_below_its_frames() {
    assert_cases(&[
        ("register", 100, 0),
        ("vector", 100, 0),
        ("sleeper", 100, 100),
        ("newborn", 100, 0),
        ("resizing", 100, 0),
        ("exit", 100, 100),
        ("_exit", 100, 100),
        ("coroutine", 100, 0),
        ("inner", 100, 0),
        ("handler", 100, 0),
        ("suspended", 50, 0),
    ]);
}

#[test]
fn a_thread_that_has_ended_keeps_only_a_result_that_can_still_be_joined() {
    assert_cases(&[("joined", 0, 300), ("unjoined", 100, 200), ("orphan", 100, 100)]);
}

#[test]
fn the_allocators_memory_and_state_keep_nothing() {
    assert_cases(&[("freed", 0, 100), ("forked", 100, 100), ("bins", 0, 2416)]);
}

#[test]
fn all_other_memory_that_the_program_has_written_keeps_blocks() {
    let cases =
        ["slack", "raw", "break", "sealed", "guarded", "huge", "environment"].map(|case| (case, 100, 0));
    assert_cases(&[&cases[..], &[("empty", 8, 0)]].concat());
}
