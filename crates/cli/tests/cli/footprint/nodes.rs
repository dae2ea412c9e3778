//! The range of a machine's joint peaks.

use super::{assert_bounds, record};
use crate::support::{Scratch, number};

#[test]
fn workers_that_take_turns_do_not_add_up() {
    let scratch = Scratch::with("steps.c");
    let report = record(&scratch, "sh -c 'for round in 1 2; do ./program fork2 heap50 sleep500; done'");
    let node = &report.0["nodes"][0];
    assert_bounds(&node["memory"]["heap"], "joint_peak_bytes", 100.0..101.0);
    assert_bounds(&node["rss"], "joint_peak_bytes", 97.0..115.0);
}

#[test]
fn what_workers_share_with_their_parent_counts_once_until_they_write_it() {
    let scratch = Scratch::with("steps.c");
    // Copies that are made while the pages are being read widen the range. Four whole heaps would be 400 MiB.
    for (steps, mebibytes) in
        [("sleep500", 98.0..120.0), ("sleep500 kill", 98.0..120.0), ("write30 sleep2500", 175.0..300.0)]
    {
        let report = record(&scratch, &format!("./program heap100 fork3 {steps}"));
        assert_bounds(&report.0["nodes"][0]["rss"], "joint_peak_bytes", mebibytes);
    }
    // No sample sees these copies, and the bound must still cover them.
    let report = record(&scratch, "--interval 1h ./program sleep50 heap100 fork3 write100 sleep500");
    let rss = &report.0["nodes"][0]["rss"];
    assert!(number(&rss["joint_peak_bytes"]) + number(&rss["peak_error_bytes"]) >= 400 << 20, "{rss}");
}

#[test]
fn shared_memory_counts_once() {
    let (scratch, segment) = (Scratch::with("steps.c"), tempfile::NamedTempFile::new_in("/dev/shm").unwrap());
    let steps = "fork4 shared40 sleep700";
    scratch
        .sh(&format!("SEGMENT={} memline run -o profile ./program {steps}", segment.path().display()))
        .succeeded();
    let node = &scratch.report().0["nodes"][0];
    assert_bounds(&node["memory"]["mapped"], "joint_peak_bytes", 40.0..40.1);
    // Pages that come between two samples may be of either sort.
    assert_bounds(&node["rss"], "joint_peak_bytes", 39.0..150.0);
}
