//! `--annotations`: the ranges of NVTX and ROCTX, and the regions and views of Kokkos.

use crate::accelerators::lab::Lab;
use crate::support::{Report, Scratch, list, number, source};

const MIB: u64 = 1 << 20;

fn program(name: &str) -> String {
    source("programs/sdk").join(name).display().to_string()
}

/// The regions of the blocks of 1001 bytes, of 1002, and so on.
fn regions_by_size(report: &Report, count: u64) -> Vec<String> {
    let regions_of = |size| {
        let site = report.sites("heap").into_iter().find(|site| site["allocated_bytes"] == size).unwrap();
        Vec::from_iter(list(&site["regions"]).iter().map(|label| label.as_str().unwrap())).join(" > ")
    };
    (1001..1001 + count).map(regions_of).collect()
}

#[test]
fn the_ranges_of_nvtx_become_regions_only_when_asked_for() {
    let lab = Lab::with(&[]);
    lab.ok(&format!("compile program {} && profile ./program", program("nvtx.c")));
    assert_eq!(regions_by_size(&lab.report(), 6), [""; 6]);
    lab.ok("memline run --overwrite -o profile --annotations nvtx,roctx -- ./program");
    let report = lab.report();
    assert_eq!(
        regions_by_size(&report, 6),
        ["load", "load > décoder", "load > solver:step", "", "request", ""]
    );
    assert!(
        list(&report.0["regions"]).iter().all(|region| region["passes"] == 1)
            && !report.warns("unbalanced_region")
    );
}

#[test]
fn the_ranges_of_roctx_become_regions_and_keep_their_results() {
    let lab = Lab::with(&[]);
    let path = program("roctx.c");
    lab.ok(&format!(
        "library libroctx64.so {path} -DLIBRARY && compile program {path} -lroctx64 && profile ./program"
    ));
    assert_eq!(regions_by_size(&lab.report(), 3), [""; 3]);
    lab.ok("memline run --overwrite -o profile --annotations roctx -- ./program");
    assert_eq!(regions_by_size(&lab.report(), 3), ["load", "load > request", ""]);
}

#[test]
fn a_view_of_kokkos_has_its_name_and_its_region() {
    let scratch = Scratch::new();
    scratch
        .sh(&format!(
            "g++ -g -I/usr/include/trilinos {} -ltrilinos_kokkoscore -o program",
            program("kokkos.cpp")
        ))
        .succeeded();
    scratch.profile("./program").said(0, "--annotations kokkos");
    let plain = scratch.report().heap()["peak_bytes"].clone();

    scratch
        .sh("memline run --overwrite -o profile --annotations kokkos -- ./program")
        .said(0, "label velocity");
    let report = scratch.report();
    let figures = |label| {
        let sites = Vec::from_iter(report.sites("heap").into_iter().filter(|site| site["label"] == label));
        let sum = |field| sites.iter().map(|site| number(&site[field])).sum::<u64>();
        (sum("allocations"), sum("at_peak_bytes") / MIB, sum("live_bytes"), list(&sites[0]["regions"]).len())
    };
    assert_eq!(["density", "velocity", "halo"].map(figures), [(1, 3, 0, 1), (1, 6, 0, 1), (20, 1, 0, 0)]);
    assert!(!report.assert_complete().assert_consistent().warns("unused_annotations"));
    assert_eq!(number(&report.heap()["peak_bytes"]) >> 16, number(&plain) >> 16);
    let text = scratch.sh("memline report profile --group-by label").stdout;
    assert!(text.contains("velocity") && text.contains("make_field"), "{text}");
}

#[test]
fn another_tool_is_not_displaced() {
    let ran = Scratch::new().sh("KOKKOS_TOOLS_LIBS=/opt/timer.so memline run --annotations kokkos -- true");
    ran.said(125, "KOKKOS_TOOLS_LIBS, which is set to /opt/timer.so");
}
