//! Sleeping and steady processes are read less often, and their figures are as if they were not.

use super::{assert_bounds, assert_mebibytes, record};
use crate::support::{Scratch, list, number, source};

#[test]
fn a_sleeping_process_is_sampled_without_being_read() {
    let scratch = Scratch::with("steps.c");
    // The count of read calls in `memline run`. Reading a process takes at least three.
    let script = "./program fork20 heap1 sleep2500; sed -n 's/^syscr: //p' /proc/$PPID/io";
    let run = format!(
        "memline run -o profile --no-symbols --interval 2ms -- sh -c \"{}\"",
        script.replace('$', "\\$")
    );
    let reads: u64 = scratch.sh(&run).succeeded().stdout.trim().parse().unwrap();
    let report = scratch.report();
    let samples: u64 = report.processes().iter().map(|process| number(&process["rss"]["samples"])).sum();
    assert!(reads < 2 * samples, "{reads} reads for {samples} samples");
}

#[test]
fn what_a_process_holds_while_it_sleeps_is_in_its_mean_its_timeline_and_its_moments() {
    let scratch = Scratch::with("steps.c");
    let report = record(&scratch, "./program heap20 sleep2000 heap60 sleep1000 free sleep1000");
    let process = &report.processes()[0];
    assert_bounds(&process["rss"], "peak_bytes", 80.0..84.0);
    // A quarter of the time at 80 MiB, and the rest at 20. To read it only when it runs would give about 50.
    assert_mebibytes(&process["rss"]["mean_bytes"], 28.0..44.0);
    let heap: Vec<_> =
        list(&process["timeline"]["memory"]["heap"]).iter().map(|bytes| number(bytes) >> 20).collect();
    let levels: Vec<_> =
        heap.chunk_by(PartialEq::eq).filter(|steps| steps.len() >= 4).map(|steps| steps[0]).collect();
    assert_eq!(levels, [20, 80, 20], "{heap:?}");
    let late = heap.iter().rposition(|&mebibytes| mebibytes == 80).unwrap() - 2;
    let then = scratch.report_with(&format!("--at {}", process["timeline"]["seconds"][late]));
    assert_eq!(then.sites("heap").iter().map(|site| number(&site["at_moment_bytes"])).sum::<u64>(), 80 << 20);
}

#[test]
fn processes_that_start_after_a_long_quiet_are_found() {
    let scratch = Scratch::with("steps.c");
    scratch.compile(&source("programs/steps.c"), &["-o", "static", "-static", "-pthread"]);
    let report = record(&scratch, "./program sleep1500 fork2 heap30 spawn ./static heap20 sleep700");
    let statics = report.processes().iter().filter(|process| process["seen"] == false);
    let means: Vec<_> = statics.map(|process| &process["rss"]["mean_bytes"]).collect();
    assert_eq!(means.len(), 2);
    means.into_iter().for_each(|mean| assert_mebibytes(mean, 10.0..22.0));
    assert_bounds(&report.0["nodes"][0]["memory"]["heap"], "joint_peak_bytes", 60.0..60.1);
}
