//! The range of RSS's peak, where the kernel's high-water mark or the recorder's last measurement is missing.

use serde_json::Value;

use super::{assert_bounds, assert_mebibytes, record};
use crate::support::{Report, Scratch, number, source};

/// `./program` is linked dynamically, and `./static` is not.
fn steps() -> Scratch {
    let scratch = Scratch::with("steps.c");
    scratch.compile(&source("programs/steps.c"), &["-o", "static", "-static", "-pthread"]);
    scratch
}

/// The RSS of the last process whose program ends in `name`.
#[track_caller]
fn rss<'a>(report: &'a Report, name: &str) -> &'a Value {
    let is_it =
        |process: &&Value| process["command"][0].as_str().is_some_and(|program| program.ends_with(name));
    &report.processes().iter().rfind(is_it).unwrap_or_else(|| panic!("no {name} in {}", report.0))["rss"]
}

fn most(rss: &Value) -> u64 {
    number(&rss["peak_bytes"]) + number(&rss["peak_error_bytes"])
}

#[test]
fn a_static_program_has_its_peak_however_seldom_it_is_sampled() {
    let scratch = steps();
    let report = record(&scratch, "--interval 1h -- ./static sleep50 heap100 free");
    assert_bounds(rss(&report, "static"), "peak_bytes", 99.0..103.0);
    for command in ["sh -c './static heap100 sleep300; true'", "./program spawn ./static heap100 sleep300"] {
        assert_bounds(rss(&record(&scratch, command), "static"), "peak_bytes", 99.0..103.0);
    }
}

#[test]
fn musl_and_go_programs_have_their_peaks() {
    let scratch = Scratch::new();
    std::fs::write(
        scratch.path("musl.c"),
        "char data[100 << 20]; int main() { __builtin_memset(data, 1, sizeof data); }",
    )
    .unwrap();
    let go = format!(
        "GOCACHE={}/go-cache go build -o go {}",
        env!("CARGO_TARGET_TMPDIR"),
        source("programs/hoard.go").display()
    );
    scratch.sh(&format!("musl-gcc musl.c -o musl && {go}")).succeeded();
    assert_bounds(rss(&record(&scratch, "./musl"), "musl"), "peak_bytes", 99.0..103.0);
    // The recorder's share at an end that it did not see is only known by its address space.
    assert_bounds(rss(&record(&scratch, "./go"), "go"), "peak_bytes", 92.0..115.0);
}

#[test]
fn neither_its_parents_memory_nor_its_childs_is_taken_for_a_static_programs_own() {
    let scratch = steps();
    for command in [
        "./program heap100 spawn ./static heap10 sleep300",
        "./static heap10 sleep300 spawn ./program heap100",
    ] {
        let report = record(&scratch, command);
        assert_mebibytes(&rss(&report, "static")["peak_bytes"], 10.0..13.0);
        assert!(most(rss(&report, "static")) >= 10 << 20);
    }
}

#[test]
fn the_children_and_orphans_of_a_static_program_have_their_peaks() {
    let scratch = steps();
    for command in ["./static fork1 heap100 sleep300", "sh -c './static forkaway1 heap100 sleep300 | cat'"] {
        let report = record(&scratch, command);
        let child =
            report.processes().iter().max_by_key(|process| process["rss"]["peak_bytes"].as_u64()).unwrap();
        assert_bounds(&child["rss"], "peak_bytes", 99.0..103.0);
    }
}

#[test]
fn a_process_that_is_killed_between_samples_has_its_peak_from_its_parent() {
    let scratch = Scratch::with("steps.c");
    for command in ["./program fork1 sleep50 heap100 kill", "sh -c './program sleep50 heap100 kill; true'"] {
        let report = record(&scratch, &format!("--interval 1h -- {command}"));
        assert_bounds(rss(&report, "program"), "peak_bytes", 94.0..106.0);
    }
}

#[test]
fn the_workers_that_a_pool_ends_have_upper_bounds() {
    let scratch = Scratch::new();
    let script = "import multiprocessing\nwith multiprocessing.Pool(4) as pool: pool.map(abs, range(100))";
    let report = record(&scratch, &format!("/usr/bin/python3 -c '{script}'"));
    assert_eq!(report.processes().len(), 5);
    report.processes().iter().for_each(|process| assert!(most(&process["rss"]) < 40 << 20, "{process}"));
}

#[test]
fn a_peak_survives_a_reset_of_the_kernels_mark() {
    let scratch = Scratch::with("steps.c");
    let report = record(&scratch, "--interval 1h -- ./program sleep50 heap32 free clear");
    assert_mebibytes(&rss(&report, "program")["peak_bytes"], 32.0..35.0);
    // What is left to bound it is the address space, of which 64 MiB is static data.
    assert!((32 << 20..120 << 20).contains(&most(rss(&report, "program"))));

    let report = record(&scratch, "--interval 1h -- ./program sleep50 heap32 free fork1 clearparent");
    let parent = &report.processes()[0]["rss"];
    assert!(number(&parent["peak_bytes"]) > 26 << 20 && most(parent) >= 32 << 20, "{parent}");
}

#[test]
fn hugetlb_pages_are_resident() {
    let scratch = Scratch::with("steps.c");
    let run = |arguments: &str| {
        let script = format!(
            "limit=/proc/sys/vm/nr_overcommit_hugepages; old=$(cat $limit); trap 'echo $old > $limit' EXIT
             echo $((old + 32)) > $limit; memline run -o profile --overwrite {arguments}"
        );
        scratch.sh_as_root(&script).succeeded();
        scratch.report()
    };
    assert_bounds(
        rss(&run("--interval 1h ./program sleep50 hugetlb40 unmap"), "program"),
        "peak_bytes",
        40.0..44.0,
    );
    let report = run("./program hugetlb40 sleep400");
    let ledger = &rss(&report, "program")["ledger"];
    assert_eq!(ledger["hugetlb_bytes"], 40 << 20);
    assert_mebibytes(&ledger["rss_bytes"], 40.0..44.0);
    assert_mebibytes(&ledger["remainder_bytes"], -0.3..0.3);
}

#[test]
fn a_live_file_that_is_paged_out_is_not_taken_off_rss() {
    let scratch = Scratch::with("steps.c");
    for options in ["", "--interval 1h"] {
        let report =
            record(&scratch, &format!("--no-symbols {options} ./program sites16 pageout heap100 sleep100"));
        assert_mebibytes(&rss(&report, "program")["peak_bytes"], 100.0..103.0);
    }
}

/// With the setting `always`, a read there would map the huge zero page, which looks resident and is not.
#[test]
fn memlines_own_regions_are_kept_from_transparent_huge_pages() {
    let smaps = Scratch::new().profile("cat /proc/self/smaps").succeeded().stdout;
    let wiped = smaps
        .lines()
        .filter(|line| line.starts_with("VmFlags:") && line.contains(" nr") && line.contains(" wf"));
    assert_eq!(
        wiped.map(|flags| flags.contains(" nh")).reduce(|all, each| all && each),
        Some(true),
        "{smaps}"
    );
}

#[test]
fn a_process_in_another_pid_namespace_is_sampled_and_no_other_in_its_place() {
    let scratch = steps();
    let report = record(&scratch, "unshare -rpf --mount-proc ./program heap50 sleep400");
    assert_mebibytes(&rss(&report, "program")["ledger"]["live_heap_bytes"], 50.0..50.1);

    // Here `/proc` is that of the outer namespace, in which the program's number is another process's.
    scratch.sh("unshare -rpf memline run -o profile --overwrite ./program heap50 sleep500").succeeded();
    let report = scratch.report();
    assert_bounds(rss(&report, "program"), "peak_bytes", 50.0..54.0);
    assert_mebibytes(&rss(&report, "program")["ledger"]["live_heap_bytes"], 50.0..50.1);
}

#[test]
fn a_ledger_is_not_from_inside_a_mapping_call() {
    let scratch = Scratch::with("steps.c");
    let report = record(&scratch, "--interval 1ms ./program populate300 sleep500");
    let ledger = &rss(&report, "program")["ledger"];
    assert_mebibytes(&ledger["anonymous_bytes"], 297.0..300.1);
    assert_mebibytes(&ledger["remainder_bytes"], -0.5..0.5);
}
