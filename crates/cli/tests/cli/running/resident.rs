//! Who owns RSS.

use super::{MIB, moments_of};
use crate::support::{Report, list, number};

fn row(report: &Report, process: usize, name: &str) -> u64 {
    number(&report.processes()[process]["rss"]["ledger"][name])
}

#[test]
fn a_block_that_is_never_touched_does_not_lead_the_summary() {
    let (scratch, summary) = moments_of("untouched");
    let report = scratch.report();
    assert!(report.sum("site_reserve", "resident_bytes") <= 2 * MIB);
    assert_eq!(report.sum("site_fill", "resident_bytes"), 100 * MIB);
    let owners = summary.split_once("Owners of the resident heap").unwrap().1;
    assert!(owners.lines().nth(1).unwrap().contains("site_fill"), "{summary}");
}

#[test]
fn the_report_shows_the_ledger_of_fragmentation_and_the_blocks_that_cause_it() {
    let (scratch, summary) = moments_of("fragmented");
    // Each of 25,000 small blocks keeps a freed one of 4,000 bytes.
    let late = scratch.report_with("--at 2");
    assert!((90 * MIB..100 * MIB).contains(&late.sum("site_pin", "pinned_bytes")));
    assert!(
        row(&late, 0, "allocator_slack_bytes") > 90 * MIB
            && row(&scratch.report_with("--at 0.5"), 0, "live_heap_bytes") > 90 * MIB
    );
    for text in [
        summary,
        scratch.sh("memline report profile").stdout,
        scratch.sh("memline report profile --sort pinned").stdout,
    ] {
        let blocks = text.split_once("Blocks that keep the allocator's slack resident").expect(&text).1;
        assert!(blocks.lines().nth(1).unwrap().contains("site_pin"), "{text}");
    }
}

#[test]
fn lazily_freed_pages_have_a_row() {
    let report = moments_of("lazy").0.report_with("--at 1");
    assert!((99 * MIB..=100 * MIB).contains(&row(&report, 0, "lazily_freed_bytes")));
    assert!(row(&report, 0, "anonymous_bytes") <= MIB);
}

#[test]
fn a_large_static_array_is_named_if_it_is_resident() {
    let (scratch, summary) = moments_of("static");
    let report = scratch.report();
    let variables = list(&report.processes()[0]["rss"]["ledger"]["static_variables"]);
    assert!(
        variables[0]["name"] == "grid"
            && number(&variables[0]["resident_bytes"]).abs_diff(48 * MIB) < MIB / 2,
        "{variables:?}"
    );
    assert!(
        variables[1]["name"] == "sparse_grid"
            && number(&variables[1]["resident_bytes"]).abs_diff(12 * MIB) < MIB / 2,
        "{variables:?}"
    );
    assert!(variables[2..].iter().all(|variable| number(&variable["resident_bytes"]) <= 2 * MIB));
    assert!(summary.contains("grid  program"), "{summary}");
}

#[test]
fn a_forked_child_has_the_pages_that_it_copied_apart_from_those_that_it_shares() {
    let report = moments_of("forked").0.report_with("--at end");
    let mebibytes = ["copied_bytes", "inherited_bytes"].map(|name| row(&report, 1, name) / MIB);
    assert!((20..=22).contains(&mebibytes[0]) && (38..=40).contains(&mebibytes[1]), "{mebibytes:?}");
}
