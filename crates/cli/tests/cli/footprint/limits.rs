//! Near a limit memline gives way, and it takes the blame where its own memory may have made the difference.

use crate::support::{Scratch, in_cgroup, number};

/// The lines of the text report up to the totals.
fn opening(scratch: &Scratch) -> String {
    let text = scratch.sh("memline report profile").succeeded().stdout;
    text.lines().take_while(|line| !line.starts_with("heap peak")).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_page_cache_that_fills_the_cgroup_costs_no_detail() {
    let scratch = Scratch::with("filler.c");
    let cached = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let run = format!("memline run -o profile -- ./program blocks 60 cache 100 {}", cached.path().display());
    scratch.sh_as_root(&in_cgroup("150M", &run)).succeeded();
    let report = scratch.report();
    assert!(number(&report.assert_complete().0["nodes"][0]["cgroup"]["peak_bytes"]) > 140 << 20);
}

#[test]
fn a_kill_while_memline_held_much_of_the_cgroup_is_not_blamed_on_the_program() {
    let scratch = Scratch::with("filler.c");
    // Stacks that have been taken cannot be given back, and on a tmpfs the kernel cannot reclaim them.
    let run = "memline run -o profile --live-dir /dev/shm -- ./program stacks 17 pages 200";
    scratch.sh_as_root(&in_cgroup("70M", run)).said(137, "memline itself held");
    let (opening, report) = (opening(&scratch), scratch.report());
    let (_, rest) = opening.split_once("memline itself held").expect(&opening);
    assert!(rest.contains("of the cgroup's 70.0 MiB") && rest.contains("Out of memory"), "{opening}");
    assert!(!opening.contains("site_pages"), "{opening}");
    assert_eq!(report.0["warnings"][0]["code"], "memline_share");
    // Each site has a row of 64 bytes.
    assert!((64 << 17..60 << 20).contains(&number(&report.0["nodes"][0]["cgroup"]["memline_bytes"])));
}

#[test]
fn a_program_that_outgrows_its_cgroup_by_itself_keeps_all_its_detail_and_the_blame() {
    let scratch = Scratch::with("filler.c");
    scratch
        .sh_as_root(&in_cgroup("200M", "memline run -o profile -- ./program pages 400"))
        .said(137, "Out of memory");
    let opening = opening(&scratch);
    assert!(opening.contains("site_pages") && !opening.contains("memline itself"), "{opening}");
    scratch.report().assert_complete();
}
