//! What is sampled from outside: RSS and its ledger, the timeline, the cgroup and shared pools.

mod activity;
mod limits;
mod nodes;
mod outside_heap;
mod peaks;

use serde_json::{Value, json};

use crate::support::{Report, Scratch, in_cgroup, list, number, owner};

const MIB: f64 = 1_048_576.0;

#[track_caller]
fn assert_mebibytes(value: &Value, range: std::ops::Range<f64>) {
    let found = value.as_f64().unwrap_or_else(|| panic!("{value} is not a number")) / MIB;
    assert!(range.contains(&found), "{found:.2} MiB is outside {range:?}");
}

/// Asserts that the `peak` of `figures` and its error lie inside `range`, in MiB, and so that there is an error.
#[track_caller]
fn assert_bounds(figures: &Value, peak: &str, range: std::ops::Range<f64>) {
    assert!(!figures["peak_error_bytes"].is_null(), "{figures}");
    assert_mebibytes(&figures[peak], range.clone());
    assert_mebibytes(&json!(number(&figures[peak]) + number(&figures["peak_error_bytes"])), range);
}

/// Profiles with these `arguments` of `memline run`, and returns the report.
#[track_caller]
fn record(scratch: &Scratch, arguments: &str) -> Report {
    scratch.sh(&format!("memline run -o profile --overwrite {arguments}")).succeeded();
    scratch.report_with("--top 1")
}

#[test]
fn a_process_that_ends_between_samples_still_gets_its_peak() {
    let scratch = Scratch::with("resident.c");
    scratch.sh("memline run -o profile --interval 1h -- sh -c 'sleep 0.1; ./program 50; true'").succeeded();
    let report = scratch.report_with("--command program");
    let rss = &report.processes()[0]["rss"];
    assert_eq!(rss["samples"], 1);
    assert_mebibytes(&rss["peak_bytes"], 50.0..53.0);
    assert_mebibytes(&rss["mean_bytes"], 0.1..3.0);
}

#[test]
fn rss_leaves_memlines_pages_out_and_agrees_with_an_unprofiled_run() {
    let scratch = Scratch::with("resident.c");
    let alone: f64 =
        scratch.sh("/usr/bin/time -f %M ./program 100 small").succeeded().stderr.trim().parse().unwrap();
    scratch.profile("./program 100 small").succeeded();
    let report = scratch.report();
    let rss = &report.processes()[0]["rss"];
    assert_mebibytes(&rss["peak_bytes"], alone / 1024.0 - 1.0..alone / 1024.0 + 1.0);
    // The index has 8 to 16 bytes for each of 1.6 million blocks.
    assert_mebibytes(&rss["memline_bytes"], 12.5..27.0);
    assert_mebibytes(&rss["peak_error_bytes"], 0.0..25.0);
}

#[test]
fn each_row_of_the_ledger_is_what_the_program_made_resident() {
    let scratch = Scratch::with("footprint.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    let rss = &report.processes()[0]["rss"];
    // The margins allow for a huge page at each end, and for the C library's own pages.
    let rows = [
        ("live_heap_bytes", 30.0..32.1),
        ("allocator_slack_bytes", 10.0..11.0),
        ("anonymous_bytes", 16.0..18.1),
        ("file_bytes", 8.0..8.01),
        ("shared_bytes", 12.0..12.01),
        ("stack_bytes", 5.0..7.2),
        ("code_bytes", 6.0..9.0),
        ("memline_bytes", 0.3..3.0),
        ("remainder_bytes", -0.3..0.3),
    ];
    rows.into_iter().for_each(|(row, range)| assert_mebibytes(&rss["ledger"][row], range));
    assert!(number(&rss["ledger"]["rss_bytes"]) >= number(&rss["peak_bytes"]) / 100 * 98);
    assert!(rss["ledger"]["at_seconds"].as_f64() > Some(0.0) && number(&rss["samples"]) > 10);
    assert_mebibytes(&rss["pss_peak_bytes"], 80.0..number(&rss["peak_bytes"]) as f64 / MIB + 0.5);
    let text = scratch.sh("memline report profile").stdout;
    assert!(
        ["RSS at ", "live heap", "allocator slack", "remainder"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn a_forked_childs_ledger_shows_what_it_shares_and_neither_counts_pages_that_were_only_read() {
    let scratch = Scratch::with("forked.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    let [parent, child] = [0, 1].map(|index| &report.processes()[index]["rss"]["ledger"]);
    assert_mebibytes(&parent["live_heap_bytes"], 40.0..44.1);
    assert_mebibytes(&child["inherited_bytes"], 30.0..32.5);
    [parent, child].into_iter().for_each(|ledger| assert_mebibytes(&ledger["remainder_bytes"], -0.5..0.5));
}

#[test]
fn an_undumpable_process_gets_a_true_peak_from_its_own_last_measurement() {
    let scratch = Scratch::with("resident.c");
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    // The kernel makes a program that may be run and not read undumpable.
    scratch.sh_as_root(&format!("chmod 777 .; chmod 711 program; cp $(which memline) .; {as_nobody} ./memline run -o profile ./program 100 small")).succeeded();
    assert_mebibytes(&scratch.report().processes()[0]["rss"]["peak_bytes"], 100.0..103.0);
}

#[test]
fn the_ledger_finds_the_heap_of_other_allocators() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let scratch = Scratch::with("footprint.c");
        scratch.sh(&format!("LD_PRELOAD={library} memline run -o profile ./program")).succeeded();
        let report = scratch.report();
        let ledger = &report.processes()[0]["rss"]["ledger"];
        assert_mebibytes(&ledger["live_heap_bytes"], 30.0..32.2);
        assert_mebibytes(&ledger["anonymous_bytes"], 16.0..18.1);
        assert_mebibytes(&ledger["remainder_bytes"], -0.5..3.0);
    }
}

#[test]
fn the_timeline_keeps_the_spike_names_the_leak_and_knows_each_moments_owners() {
    let scratch = Scratch::with("phases.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    let timeline = &report.processes()[0]["timeline"];
    let heap: Vec<_> = list(&timeline["memory"]["heap"]).iter().map(number).collect();
    let spike = heap.iter().position(|&bytes| bytes == number(&report.heap()["peak_bytes"])).unwrap();
    assert_eq!(heap[spike], 90_000_000 + 200 * 10_000);
    assert!(heap[1..spike].iter().all(|bytes| (30_000_000..32_000_001).contains(bytes)), "{heap:?}");
    assert!(heap[spike + 1..].iter().all(|bytes| (2_000_000..4_000_001).contains(bytes)), "{heap:?}");
    assert_eq!(list(&report.0["growing_sites"]).iter().map(owner).collect::<Vec<_>>(), ["site_leak"]);

    let seconds = |index: usize| timeline["seconds"][index].as_f64().unwrap();
    for (at, site, bytes) in [
        (seconds(spike / 2), "site_early", 30_000_000),
        (seconds((spike + heap.len()) / 2), "site_late", 20_480_000),
    ] {
        let then = scratch.report_with(&format!("--at {at} --top 2"));
        assert_eq!(list(&then.0["sites"]).iter().map(owner).collect::<Vec<_>>(), [site, "site_leak"]);
        assert_eq!(then.0["sites"][0]["at_moment_bytes"], bytes);
        let text = scratch.sh(&format!("memline report profile --at {at}")).stdout;
        assert!(text.contains(site) && !text.contains("site_spike"), "{text}");
    }
    let text = scratch.sh("memline report profile").stdout;
    assert!(text.contains("Timeline") && text.contains('█') && text.contains("Growing steadily"), "{text}");
    scratch.sh("memline report profile --at 1000").said(2, "no process was sampled at 1,000 s");
}

#[test]
fn a_killed_run_keeps_what_it_had_sampled() {
    let scratch = Scratch::new();
    let script = "memline run -o profile -- sleep 100 & until ls memline-live-*/*/*.observed; do sleep 0.05; done
                  pid=$(ls memline-live-*/*/ | sed -n 's/^\\([0-9]*\\)-[0-9]*$/\\1/p'); kill -9 $! $pid; wait; sleep 0.1";
    scratch.sh(script);
    let report = scratch.report();
    let rss = &report.processes()[0]["rss"];
    assert!(number(&rss["samples"]) > 3 && rss["peak_error_bytes"].is_null(), "{rss}");
}

#[test]
fn a_pool_is_sampled_from_its_summary_and_logged_in_one_line() {
    let scratch = Scratch::new();
    let summary = "task pid 1 pool cnt 2\npool id(name): alloc_size real_size peak_size\n1(GROUP_12_1) 1 1 1\n2(GROUP_1_7) 100 200 400\n";
    std::fs::write(scratch.path("summary"), summary).unwrap();
    scratch.sh("memline run -o profile --pool-group GROUP_1 --pool-summary summary -- sleep 0.1").succeeded();
    let report = scratch.report();
    let (process, pool) = (&report.assert_complete().processes()[0], &report.processes()[0]["shared_pool"]);
    assert_eq!([&pool["mean_bytes"], &pool["peak_bytes"]], [200, 400]);
    let (pid, mean, peak) =
        (&process["pid"], number(&process["rss"]["mean_bytes"]) / 1024 * 1024, &process["rss"]["peak_bytes"]);
    let line = format!(
        "proc_metrics:pid={pid}, rssavg={mean} B, rsshwm={peak} B, xsmemavg=200 B, xsmemhwm=400 B.\n"
    );
    assert_eq!(scratch.sh("memline report profile --format proc-metrics").stdout, line);

    // Each process has its own file, and this one's goes missing and then comes back.
    let script = "'sleep 0.1; cp summary new; mv new $$; sleep 0.1'";
    let ran = scratch.sh(&format!(
        "memline run -o profile --overwrite --pool-group GROUP_1 --pool-summary '{{pid}}' -- sh -c {script}"
    ));
    assert_eq!(ran.stderr.matches("shared pool").count(), 1, "{}", ran.stderr);
    assert_eq!(scratch.report().assert_complete().processes()[0]["shared_pool"]["mean_bytes"], 200);
}

#[test]
fn a_pool_that_is_never_read_is_unknown_and_not_zero() {
    let scratch = Scratch::new();
    scratch
        .sh("memline run -o profile --pool-group G --pool-summary nowhere -- true")
        .said(0, "cannot read nowhere");
    assert_eq!(scratch.report().assert_misses("pool_sample").processes()[0]["shared_pool"], Value::Null);
    scratch.sh("memline run --pool-group '' -- true").said(125, "--pool-group");
    scratch.sh("memline run --interval 0 -- true").said(125, "a time above zero");
}

#[test]
fn a_real_cgroup_gives_its_limit_its_peak_and_its_kill() {
    let scratch = Scratch::with("resident.c");
    scratch
        .sh_as_root(&in_cgroup("200M", "memline run -o profile -- ./program 1000"))
        .said(137, "1 OOM kill");
    let report = scratch.report();
    assert_eq!(report.endings(), ["oom 9"]);
    let cgroup = &report.0["nodes"][0]["cgroup"];
    assert_eq!(json!([cgroup["limit_bytes"], cgroup["oom_kills"]]), json!([200 << 20, 1]));
    assert_mebibytes(&cgroup["peak_bytes"], 195.0..201.0);
}

#[test]
fn a_machines_joint_peak_counts_only_what_was_held_together() {
    let scratch = Scratch::with("phases.c");
    scratch.profile("sh -c './program & ./program; wait; ./program'").succeeded();
    let report = scratch.report();
    let mapped = &report.0["nodes"][0]["memory"]["mapped"];
    assert_eq!(
        *mapped,
        json!({"joint_peak_bytes": 40_960_000, "peak_error_bytes": 0, "sum_of_peaks_bytes": 61_440_000})
    );
}
