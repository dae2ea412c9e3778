//! Near a limit memline gives way, and it takes the blame where its own memory may have made the difference.

use crate::support::{Scratch, in_cgroup, number};

/// The lines of the text report up to the totals.
fn opening(scratch: &Scratch) -> String {
    let text = scratch.sh("memline report profile").succeeded().stdout;
    text.lines().take_while(|line| !line.starts_with("heap peak")).collect::<Vec<_>>().join(" ")
}

/// The status of `memline check` for each of the `limits`.
fn verdicts<const N: usize>(scratch: &Scratch, limits: [&str; N]) -> [i32; N] {
    limits.map(|limit| scratch.sh(&format!("memline check profile --max {limit}")).status)
}

#[test]
fn a_program_that_fits_its_cgroup_only_without_the_index_lives_and_its_heap_is_in_doubt() {
    // Each block of 32 bytes has at least 8 in the index. The last program touches its largest block without a call.
    for steps in ["blocks 220", "blocks 160 pages 60", "blocks 160 medium 60", "blocks 160 large 64"] {
        let scratch = Scratch::with("filler.c");
        let run = format!("memline run -o profile --no-symbols -- ./program {steps}");
        scratch.sh_as_root(&in_cgroup("250M", &run)).succeeded();
        let report = scratch.report();
        assert!(
            report.assert_misses("heap_abandoned").warns("not_symbolized") && !report.warns("fewer_stacks")
        );
        assert!(
            !report.warns("outside_heap") && !report.warns("unseen_mappings"),
            "{}",
            report.0["warnings"]
        );
        let limits =
            ["heap.peak=100MiB", "heap.peak=1GiB", "heap.leaked=1GiB", "rss.peak=210MiB", "rss.peak=300MiB"];
        assert_eq!(verdicts(&scratch, limits), [1, 2, 2, 1, 0], "{steps}");
    }
}

#[test]
fn a_program_whose_stacks_would_fill_its_limit_lives_and_its_totals_stay_exact() {
    // A million sites have 64 MiB of rows. The last MiB comes from a new stack.
    let (run, program) =
        ("memline run -o profile --live-dir /dev/shm --", "./program pages 60 stacks 20 medium 1");
    let in_address_space = format!("{run} sh -c 'ulimit -v {}; exec {program}'", 110 << 10);
    for script in [in_cgroup("110M", &format!("{run} {program}")), in_address_space] {
        let scratch = Scratch::with("filler.c");
        assert!(!scratch.sh_as_root(&script).succeeded().stderr.contains("of what was seen"));
        let report = scratch.report_with("--top 1 --command program");
        assert!(!report.assert_misses("fewer_stacks").warns("heap_abandoned"));
        assert_eq!([&report.heap()["allocations"], &report.heap()["live_bytes"]], [(1 << 20) + 92, 61 << 20]);
        // A suppression might have covered the MiB that has no stack.
        let limits = ["heap.peak=60MiB", "heap.peak=62MiB", "heap.leaked=59MiB", "heap.leaked=60.5MiB"];
        assert_eq!(verdicts(&scratch, limits), [1, 0, 1, 2]);
    }
}

#[test]
fn a_program_that_fits_its_address_space_only_without_the_index_lives() {
    let scratch = Scratch::with("filler.c");
    for (limit, steps) in [
        ("-v", "blocks 100"),
        ("-d", "blocks 100"),
        ("-v", "blocks 80 large 20"),
        ("-v", "blocks 80 thread 20"),
        ("-v", "crowd 96"),
    ] {
        // Further arenas would take 64 MiB each.
        let script = format!("ulimit {limit} {}; MALLOC_ARENA_MAX=1 exec ./program {steps}", 116 << 10);
        scratch.sh(&format!("memline run -o profile --overwrite -- sh -c '{script}'")).succeeded();
        assert!(!scratch.report().assert_misses("heap_abandoned").warns("memline_share"), "{steps}");
    }
}

#[test]
fn a_forked_child_gives_up_its_parents_index_and_keeps_its_own_figures() {
    let scratch = Scratch::with("filler.c");
    let script = format!("ulimit -v {}; exec ./program blocks 80 child 36", 128 << 10);
    scratch.sh(&format!("memline run -o profile -- sh -c '{script}'")).succeeded();
    scratch.report().assert_complete();
}

#[test]
fn a_replacements_operator_new_gets_the_room_before_it_throws() {
    let scratch = Scratch::with("filler.c");
    std::fs::write(
        scratch.path("new.cpp"),
        "char *volatile last; int main() { for (int i = 0; i < 100 << 15; i++) last = new char[32]; }",
    )
    .unwrap();
    scratch.sh("c++ -O1 new.cpp -o new -ltcmalloc_minimal").succeeded();
    let script = format!("sh -c 'ulimit -v {}; exec ./new'", 136 << 10);
    scratch.sh(&script).succeeded();
    scratch.sh(&format!("memline run -o profile -- {script}")).succeeded();
    scratch.report().assert_misses("heap_abandoned");
}

#[test]
fn a_buffer_that_grows_by_realloc_needs_room_only_for_its_growth() {
    let scratch = Scratch::with("filler.c");
    scratch
        .sh_as_root(&in_cgroup("250M", "memline run -o profile -- ./program blocks 30 buffer 130"))
        .succeeded();
    scratch.report().assert_complete();
}

#[test]
fn an_index_that_has_shrunk_neither_blurs_the_peak_of_rss_nor_hides_a_later_one() {
    // The index has at least 16 MiB, and so the kernel's mark stays above the spike.
    let scratch = Scratch::with("filler.c");
    for (steps, expected) in [("empty 64", [1, 0]), ("empty 64 spike 14", [1, 1])] {
        scratch.sh(&format!("memline run -o profile --overwrite -- ./program {steps}")).succeeded();
        assert_eq!(verdicts(&scratch, ["rss.peak=64MiB", "rss.peak=75MiB"]), expected, "{steps}");
    }
}

#[test]
fn a_refusal_opens_the_report_only_if_the_request_would_have_fitted_without_memline() {
    let scratch = Scratch::with("filler.c");
    let script = |steps: &str| format!("sh -c 'ulimit -v {}; exec ./program {steps}'", 100 << 10);
    // The live file of 131,072 sites has 8 MiB of rows, and stays mapped.
    for (steps, is_memlines) in [("stacks 17 large 92", true), ("stacks 17 large 101", false)] {
        assert_eq!(scratch.sh(&script(steps)).status == 0, is_memlines);
        let ran =
            scratch.sh(&format!("memline run -o profile --overwrite --no-symbols -- {}", script(steps)));
        assert_eq!((ran.status, ran.stderr.contains("memline's own")), (3, is_memlines), "{ran:#?}");
        assert_eq!(opening(&scratch).contains("memline's own"), is_memlines);
        assert_eq!(verdicts(&scratch, ["rss.peak=1GiB"]), [if is_memlines { 2 } else { 0 }]);
    }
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
    let (opening, report) = (opening(&scratch), scratch.report_with("--top 1"));
    let (_, rest) = opening.split_once("memline itself held").expect(&opening);
    assert!(rest.contains("of the cgroup's 70.0 MiB") && rest.contains("Out of memory"), "{opening}");
    assert!(!opening.contains("site_pages"), "{opening}");
    assert_eq!(report.0["warnings"][0]["code"], "memline_share");
    // Each site has a row of 64 bytes.
    assert!((64 << 17..60 << 20).contains(&number(&report.0["nodes"][0]["cgroup"]["memline_bytes"])));
}

#[test]
fn a_kill_while_an_index_was_still_held_is_not_blamed_on_the_program() {
    let scratch = Scratch::with("filler.c");
    // The parent makes no call while it waits, and so keeps its index. The two need 480 MiB.
    let run = "memline run -o profile -- ./program blocks 80 child 400";
    assert_ne!(scratch.sh_as_root(&in_cgroup("490M", run)).status, 0);
    assert_eq!(scratch.report_with("--top 1").0["warnings"][0]["code"], "memline_share");
}

#[test]
fn a_program_that_outgrows_its_cgroup_by_itself_keeps_all_its_detail_and_the_blame() {
    let scratch = Scratch::with("filler.c");
    scratch
        .sh_as_root(&in_cgroup("400M", "memline run -o profile -- ./program pages 800"))
        .said(137, "Out of memory");
    let opening = opening(&scratch);
    assert!(opening.contains("site_pages") && !opening.contains("memline itself"), "{opening}");
    scratch.report().assert_complete();
}
