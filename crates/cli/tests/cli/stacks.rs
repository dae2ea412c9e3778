//! Threads' stack use at run time.

use serde_json::Value;

use crate::support::{Report, Scratch, functions, list, number, source};

/// What lies above a thread's function: glibc's descriptor, static TLS and the frames that start it.
const ABOVE_BYTES: u64 = 6000;
const USES: [(&str, u64); 9] = [
    ("supplied", 90_000),
    ("supplied again", 25_000),
    ("first", 300_000),
    ("reusing", 4000),
    ("painted", 70_000),
    ("dirty", 20_000),
    ("standard", 30_000),
    ("openmp", 150_000),
    ("staying", 200_000),
];

fn stacks() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(&source("programs/stacks.c"), &["-o", "program", "-fopenmp", "-Wl,-z,now"]);
    scratch
}

fn thread<'a>(report: &'a Report, name: &str) -> &'a Value {
    let threads = list(&report.processes()[0]["threads"]);
    threads.iter().find(|thread| thread["name"] == name).unwrap_or_else(|| panic!("no {name} in {threads:?}"))
}

#[track_caller]
fn assert_uses(report: &Report, lower_bounds: &[&str]) {
    for (name, bytes) in USES {
        let peak = number(&thread(report, name)["stack_peak_bytes"]);
        assert!((bytes..bytes + ABOVE_BYTES).contains(&peak), "{name} has {peak}");
        assert_eq!(thread(report, name)["lower_bound"], lower_bounds.contains(&name), "{name}");
    }
    // The main thread's stack also holds the environment, and a random gap of up to 8 KiB.
    assert!((400_000..450_000).contains(&number(&thread(report, "program")["stack_peak_bytes"])));
}

#[test]
fn each_threads_mark_is_what_it_wrote_whatever_its_stack_held_before() {
    let scratch = stacks();
    assert_eq!(
        scratch.sh("ulimit -s 4096; memline run -o profile ./program").succeeded().stdout,
        "paint is left: 1\npattern is left: 1\n"
    );
    let report = scratch.report();
    assert_uses(report.assert_complete(), &["dirty"]);
    // Zeros are only found to the page.
    assert!(
        (100_000..100_000 + ABOVE_BYTES).contains(&number(&thread(&report, "zeros")["stack_peak_bytes"]))
    );
    assert_eq!(
        ["first", "painted", "program"].map(|name| &thread(&report, name)["stack_size_bytes"]),
        [1 << 20, 1 << 20, 4 << 20]
    );
    let deepest = &thread(&report, "allocating")["deepest_call"];
    assert_eq!(functions(deepest)[..3], ["site_deepest", "use", "work"]);
    assert!((50_000..50_000 + ABOVE_BYTES).contains(&number(&deepest["depth_bytes"])));
    assert!(scratch.sh("memline report profile --top 9").stdout.contains("deepest call, at 5"));
}

#[test]
fn memlines_own_frames_add_at_most_two_kibibytes() {
    let scratch = stacks();
    scratch.sh("LD_BIND_NOW=1 memline run -o profile ./program").succeeded();
    let report = scratch.report();
    // The first has a new slot, a new module and a new site. The figure includes glibc's own frames.
    for name in ["allocating", "allocating too"] {
        let below_the_call = number(&thread(&report, name)["stack_peak_bytes"])
            - number(&thread(&report, name)["deepest_call"]["depth_bytes"]);
        assert!(below_the_call <= 2048, "{name} has {below_the_call}");
    }
}

#[test]
fn after_a_kill_the_sampled_marks_are_lower_bounds() {
    let scratch = stacks();
    assert_eq!(scratch.sh("ulimit -s unlimited; memline run -o profile ./program wait").status, 137);
    let report = scratch.report();
    assert_uses(&report, &["dirty", "openmp", "staying"]);
    assert_eq!(thread(&report, "program")["stack_size_bytes"], Value::Null);
}

#[test]
fn an_overflow_is_reported_with_its_thread_and_stack() {
    let scratch = Scratch::with("overflow.c");
    for (argument, name) in
        [("", "program"), ("worker", "worker"), ("handler", "worker"), ("blocking", "worker")]
    {
        let run = |size| {
            scratch.sh(&format!(
                "memline run -o profile --overwrite --thread-stack {size} -- env -i ./program {argument}"
            ))
        };
        run("256KiB").succeeded();
        assert_eq!(thread(&scratch.report_with("--command program"), name)["stack_size_bytes"], 256 << 10);

        run("128k").said(139, &format!("Stack overflow on thread {name}"));
        let report = scratch.report_with("--command program");
        assert_eq!(report.endings(), ["stack_overflow 11"]);
        let stack = functions(&thread(&report, name)["deepest_call"]);
        assert!(
            stack[..100].iter().all(|&function| function == "descend")
                && thread(&report, name)["overflowed"] == true,
            "{stack:?}"
        );
    }
}

#[test]
fn a_guard_inside_a_stacks_mapping_is_left_alone_and_still_marks_an_overflow() {
    let scratch = Scratch::with("guarded.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    for (name, frames) in [("lower", 20), ("upper", 100)] {
        let (thread, least) = (thread(&report, name), frames * 1000);
        assert!(
            (least..least * 11 / 10 + 2 * ABOVE_BYTES).contains(&number(&thread["stack_peak_bytes"])),
            "{thread}"
        );
        assert!(thread["lower_bound"] == false && thread["stack_size_bytes"] == 256 << 10, "{thread}");
    }
    scratch
        .sh("memline run -o profile --overwrite --thread-stack 1MiB ./program overflow")
        .said(139, "Stack overflow on thread upper");
}

#[test]
fn another_fault_is_no_overflow_and_reaches_the_programs_handler() {
    let scratch = Scratch::with("overflow.c");
    assert_eq!(scratch.sh("memline run -o profile --thread-stack 128KiB -- ./program wild").status, 3);
    scratch
        .sh("memline run -o profile --overwrite --thread-stack 128KiB -- sh -c 'kill -SEGV $$'")
        .said(139, "killed by SIGSEGV");
    scratch.sh("memline run --thread-stack 1KiB true").said(125, "less than 16384 bytes");
}

#[test]
fn the_mark_of_a_recursion_is_its_depth_times_the_frame_that_frames_finds() {
    let scratch = Scratch::new();
    scratch.compile(&source("programs/overflow.c"), &["-o", "program"]);
    scratch.profile("./program worker").succeeded();
    let frames: Value =
        serde_json::from_str(&scratch.sh("memline frames program --format json --top all").stdout).unwrap();
    let descend = list(&frames["functions"]).iter().find(|function| function["name"] == "descend").unwrap();
    let (expected, used) = (
        201 * number(&descend["frame_bytes"]),
        number(&thread(&scratch.report(), "worker")["stack_peak_bytes"]),
    );
    assert!((expected - 1024..expected + ABOVE_BYTES).contains(&used), "{used} against {expected}");
}
