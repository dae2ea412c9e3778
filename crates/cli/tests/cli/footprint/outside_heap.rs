//! Resident memory that no limit on the heap covers.

use super::{assert_mebibytes, record};
use crate::support::Scratch;

/// Asserts what the last process had outside its heap, both when it is sampled and when it is not.
#[track_caller]
fn assert_outside(scratch: &Scratch, steps: &str, range: std::ops::Range<f64>) {
    for arguments in [
        format!("--interval 1h ./program sleep20 {steps}"),
        format!("--interval 2ms ./program {steps} sleep50"),
    ] {
        let report = record(scratch, &arguments);
        println!("{arguments}");
        assert_mebibytes(&report.processes().last().unwrap()["rss"]["outside_heap_bytes"], range.clone());
    }
}

#[test]
fn mappings_are_found_however_they_were_made_and_however_soon_they_go() {
    let scratch = Scratch::with("steps.c");
    for steps in [
        "pieces60",
        "map60 unmap",
        "populate60 discard",
        "direct60",
        "heap30 map60 heap30",
        "reserve9000 write60",
        "heap30 fork1 map60",
        "map80 fork1 write60",
    ] {
        assert_outside(&scratch, steps, 56.0..61.0);
    }
}

#[test]
fn the_heap_stacks_static_data_files_and_a_parents_memory_are_not_outside() {
    let scratch = Scratch::with("steps.c");
    for steps in [
        "heap60",
        "fragment60",
        "arena60",
        "stack60",
        "data60",
        "file60",
        "heap60 reserve60 read",
        "map60 fork1",
        "heap60 fork1 write60",
    ] {
        assert_outside(&scratch, steps, 0.0..2.0);
    }
}

#[test]
fn nothing_is_opened_inside_munmap_once_the_program_has_a_seccomp_filter() {
    let ran = Scratch::with("steps.c").profile("./program map60 seccomp unmap say kill");
    assert_eq!((ran.status, &*ran.stdout), (137, "said\n"));
}
