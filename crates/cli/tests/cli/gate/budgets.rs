//! Each metric and scope, against the figures that `figures.c` states.

use serde_json::json;

use super::{built, check, check_budget, culprit, figures, write};
use crate::support::{Scratch, number};

/// Asserts that the budget `lines`, which end in `=`, pass at `figure` and fail just below it, naming `function`.
#[track_caller]
pub(super) fn assert_figure(scratch: &Scratch, lines: &str, figure: u64, function: &str) {
    assert_eq!(check_budget(scratch, &format!("{lines} {figure}"))["verdict"], "within", "{lines}");
    let over = check_budget(scratch, &format!("{lines} {}", figure - 1));
    let found = [&over["checks"][0]["figure"], &over["checks"][0]["excess"], &culprit(&over)["function"]];
    assert_eq!(found, [&json!(figure), &json!(1), &json!(function)], "{lines}");
}

#[test]
fn each_heap_limit_passes_at_its_figure_and_fails_one_below() {
    let scratch = figures("");
    for (lines, figure, function) in [
        ("heap.peak =", 30_000, "load"),
        ("heap.leaked =", 7, "forget"),
        ("heap.allocations =", 13, "step"),
        ("heap.allocated =", 31_007, "load"),
        ("command = 'prog*'\nheap.peak =", 30_000, "load"),
        ("function = 'index_*'\nheap.at_peak =", 10_000, "index_rows"),
        ("function = 'main'\nheap.leaked =", 7, "forget"),
        ("module = 'program'\nheap.at_peak =", 30_000, "load"),
        ("region = 'step'\nheap.peak =", 100, "step"),
        ("region = 'step'\nheap.allocations =", 10, "step"),
        ("region = 'step'\nfunction = 'main'\nheap.allocated =", 1000, "step"),
        ("per = 'node'\nheap.peak =", 30_000, "load"),
    ] {
        assert_figure(&scratch, lines, figure, function);
    }
    let idle =
        "region = 'idle'\nheap.allocations = 0\nheap.leaked = 0\n[[budget]]\ngpu.peak = 0\nmapped.peak = 0";
    assert_eq!(check_budget(&scratch, idle)["verdict"], "within");
}

#[test]
fn a_limit_is_for_each_process_unless_it_is_per_node() {
    let scratch = figures("fork");
    assert_figure(&scratch, "heap.leaked =", 7, "forget");
    assert_figure(&scratch, "function = 'forget'\nheap.allocated =", 7, "forget");
    assert_figure(&scratch, "per = 'node'\nheap.leaked =", 12, "forget");
    assert_eq!(check_budget(&scratch, "heap.leaked = 4")["checks"][0]["holders_over"], 2);
}

#[test]
fn what_an_image_holds_at_an_exec_is_no_leak() {
    assert_figure(&figures("exec"), "heap.leaked =", 7, "forget");
}

#[test]
fn rss_and_stacks_are_held_by_process_thread_and_function() {
    let scratch = figures("thread");
    let verdicts = |lines: &str, limits: [&str; 2]| {
        limits.map(|limit| check_budget(&scratch, &format!("{lines} = '{limit}'"))["verdict"].clone())
    };
    assert_eq!(verdicts("rss.peak", ["100 KiB", "100 MiB"]), ["over", "within"]);
    assert_eq!(verdicts("per = 'node'\nrss.peak", ["100 KiB", "100 MiB"]), ["over", "within"]);
    assert_eq!(verdicts("thread = 'work*'\nstack.peak", ["50000", "80000"]), ["over", "within"]);
    assert_eq!(verdicts("function = 'step'\nstack.frame", ["7", "64"]), ["over", "within"]);
    assert_eq!(verdicts("module = 'program'\nstack.frame", ["49000", "51000"]), ["over", "within"]);
    assert_eq!(
        verdicts("function = 'calls_wide_frame'\nstack.worst_case", ["50000", "51000"]),
        ["over", "within"]
    );
    let over = check_budget(&scratch, "stack.frame = 8192");
    assert_eq!([&culprit(&over)["function"], &culprit(&over)["line"]], [&json!("wide_frame"), &json!(19)]);
}

#[test]
fn the_budget_file_is_found_above_and_max_replaces_its_limit() {
    let scratch = figures("");
    write(&scratch, "memline.toml", "\u{feff}[[budget]]\r\nheap.peak = \"1 kib\"\r\nheap.leaked = 1_000\r\n");
    let status = |options: &str| {
        scratch.sh(&format!("mkdir -p a/b; cd a/b; memline check ../../profile {options}")).status
    };
    assert_eq!(["", "--max heap.peak=1.5M", "--max heap.peak=1M --max heap.leaked=0"].map(status), [1, 0, 1]);
    scratch.sh("memline check profile --max heap.peek=1").said(2, "did you mean `heap.peak`?");
    scratch
        .sh("memline check profile --max heap.peak=1 --max heap.peak=2")
        .said(2, "gives `heap.peak` twice");
    scratch.sh("memline check profile --budget absent.toml").said(2, "cannot read absent.toml");
}

#[test]
fn run_gives_the_programs_failure_before_its_own_verdict() {
    let scratch = built("gcc", "figures.c");
    let run = |options: &str| scratch.sh(&format!("memline run --overwrite -o profile {options}"));
    run("--max heap.peak=30000 -- ./program").said(0, "within budget");
    run("--max heap.peak=29999 -- ./program").said(121, "load  figures.c:14");
    run("--max gpu.peak=1G -- ./program").said(122, "no `gpu` memory was seen");
    run("--max heap.peak=1 -- ./program fail").said(3, "over budget");
    run("--max heap.peak=1M -- ./program abort").said(134, "could not tell");
}

#[test]
fn run_refuses_a_bad_budget_before_it_starts_the_program_or_replaces_a_profile() {
    let scratch = figures("");
    write(&scratch, "bad.supp", "race:forget\n");
    for (text, message) in [
        ("[[budget]]\nheap.peek = 1", "did you mean `heap.peak`?"),
        ("[leaks]\nsuppression_files = 'bad.supp'", "expected `leak:PATTERN`"),
        ("[frames]\nassume = 'absent.toml'", "cannot read absent.toml"),
        ("[baseline]\nfile = 'absent'", "no profile or baseline at absent"),
        ("[baseline]\nfile = 'profile'", "would replace the baseline"),
    ] {
        write(&scratch, "bad.toml", text);
        scratch
            .sh("memline run --overwrite -o profile --budget bad.toml -- touch started")
            .said(125, message);
    }
    scratch
        .sh("memline run --overwrite -o profile --max heap.peak=-1 -- touch started")
        .said(125, "cannot be negative");
    assert!(!scratch.path("started").exists());
    assert_eq!(check(&scratch, "profile --max heap.peak=1M")["checks"][0]["figure"], 30_000);
}

#[test]
fn init_writes_a_budget_that_the_run_is_within_and_never_replaces_one_unasked() {
    let scratch = figures("thread");
    scratch.sh("memline init profile").succeeded();
    let answer = check(&scratch, "profile");
    let limits: Vec<_> = super::list(&answer["checks"])
        .iter()
        .map(|check| (check["metric"].as_str().unwrap(), number(&check["limit"])))
        .collect();
    let metrics: Vec<_> = limits.iter().map(|&(metric, _)| metric).collect();
    assert_eq!(answer["verdict"], "within");
    assert_eq!(
        metrics,
        [
            "heap.lost",
            "heap.peak",
            "heap.leaked",
            "rss.peak",
            "stack.peak",
            "stack.frame",
            "heap.allocations"
        ]
    );
    assert_eq!([limits[1].1, limits[2].1, limits[6].1], [38 << 10, 7, 0]);
    scratch.sh("memline init profile").said(2, "memline.toml already exists");
    figures("abort").sh("memline init profile").said(2, "killed by signal 6");
}
