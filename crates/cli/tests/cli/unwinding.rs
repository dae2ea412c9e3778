//! The count and the bytes of every stack, against those of an independent unwinder in the same run.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::accuracy::QUERY;
use crate::support::{Scratch, list, number, source};

/// The allocations and bytes of each stack, which is written as `programs/unwind_oracle.c` writes it.
type Stacks = BTreeMap<String, [u64; 2]>;

/// Every stack of `programs/hot_stacks.c` has at least this many allocations, so the recorder predicts it.
const HOT_ALLOCATIONS: u64 = 200;

fn with_oracle(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let unwinder = if cfg!(target_arch = "aarch64") { "-lgcc_s" } else { "-lunwind" };
    let flags = [flags, &["-shared", "-fPIC", "-o", "oracle.so", unwinder]].concat();
    scratch.compile(&source("programs/unwind_oracle.c"), &flags);
    scratch
}

fn add(stacks: &mut Stacks, stack: String, [allocations, bytes]: [u64; 2]) {
    let totals = stacks.entry(stack).or_default();
    *totals = [totals[0] + allocations, totals[1] + bytes];
}

fn oracles_stacks(scratch: &Scratch) -> Stacks {
    let mut stacks = Stacks::new();
    for line in std::fs::read_to_string(scratch.path("stacks")).unwrap().lines() {
        let (size, stack) = line.split_once(' ').unwrap();
        add(&mut stacks, stack.to_owned(), [1, size.parse().unwrap()]);
    }
    stacks
}

fn recorded_stacks(scratch: &Scratch, program: &str) -> Stacks {
    // With no names, no frame is known to be the allocator's, so the stacks are as they were recorded.
    scratch.sh("rm profile/*.names").succeeded();
    let frame = |frame: &Value| {
        let module = frame["module"].as_str().filter(|module| module.contains(".so")).unwrap_or("");
        format!("{module}+{}", frame["offset"])
    };
    let mut stacks = Stacks::new();
    for site in scratch.report_with(&format!("--top all --command {program}")).sites("heap") {
        let native = list(&site["frames"]).iter().filter(|frame| frame["language"] != "python");
        let stack: Vec<_> = native.map(frame).collect();
        add(&mut stacks, stack.join(" "), [number(&site["allocations"]), number(&site["allocated_bytes"])]);
    }
    stacks
}

#[track_caller]
fn assert_equal(recorded: &Stacks, oracles: &Stacks) {
    let only_in = |these: &Stacks, those: &Stacks| -> String {
        let differing = these.iter().filter(|&(stack, totals)| those.get(stack) != Some(totals));
        differing.take(5).map(|(stack, totals)| format!("  {totals:?} {stack:.400}\n")).collect()
    };
    let (ours, theirs) = (only_in(recorded, oracles), only_in(oracles, recorded));
    assert!(recorded == oracles, "memline has\n{ours}where the oracle has\n{theirs}");
}

/// Every call of `command` has the oracle's stack.
fn stacks_equal_libunwinds(command: &str, least_sites: usize) {
    let scratch = with_oracle(&["-DALLOCATOR"]);
    scratch.profile(&format!("env LD_PRELOAD=./oracle.so PYTHONMALLOC=malloc {command}")).succeeded();
    let recorded = recorded_stacks(&scratch, command.split(' ').next().unwrap());
    assert!(recorded.len() >= least_sites, "only {} sites", recorded.len());
    assert_equal(&recorded, &oracles_stacks(&scratch));
}

#[test]
fn sqlites_stacks_equal_libunwinds() {
    stacks_equal_libunwinds(&format!("sqlite3 :memory: {QUERY}"), 200);
}

#[test]
fn pythons_stacks_equal_libunwinds() {
    stacks_equal_libunwinds(
        "/usr/bin/python3 -Sc 'import _json, _thread; compile(\"[(x, y) for x in y]\", \"\", \"eval\")'",
        2000,
    );
}

#[test]
fn perls_stacks_equal_libunwinds() {
    stacks_equal_libunwinds(
        "perl -MPOSIX -e 'my %h = map { $_ => [sort { $a <=> $b } 1 .. 9] } 1 .. 500'",
        1000,
    );
}

/// Runs `programs/hot_stacks.c` on a `scene` that has `stack_count` stacks. The allocator is glibc's own.
#[track_caller]
fn check_hot(scene: &str, stack_count: usize) {
    let (scratch, program) = (with_oracle(&[]), source("programs/hot_stacks.c"));
    scratch.compile(&program, &["-o", "program", "-pthread", "./oracle.so"]);
    if scene == "plugins" {
        // The first two have frames of one size, and differ only as builds.
        for (name, frame) in
            [("one.so", "-DPLUGIN=15"), ("two.so", "-DPLUGIN=16"), ("wide.so", "-DPLUGIN=48")]
        {
            scratch.compile(&program, &["-shared", "-fPIC", "-o", name, frame]);
        }
    }
    scratch.profile(&format!("./program '{scene}'")).succeeded();
    let (mut recorded, oracles) = (recorded_stacks(&scratch, "program"), oracles_stacks(&scratch));
    // The oracle is not told of what the C library allocates for itself.
    recorded.retain(|stack, _| !stack.starts_with("libc.so") && !stack.starts_with("ld-linux"));
    assert_equal(&recorded, &oracles);
    assert_eq!(oracles.len(), stack_count);
    assert!(oracles.values().all(|&[allocations, _]| allocations >= HOT_ALLOCATIONS));
}

/// As `check_hot`, for `paths` that each make one stack.
#[track_caller]
fn check_hot_paths(paths: &str) {
    check_hot(paths, paths.split(' ').count());
}

#[test]
fn hot_stacks_with_equal_stack_pointers_keep_their_own_callers() {
    check_hot_paths("a b c aaaa baaa abaa aaba aaab bbbb ma am mb aaa lm ml mmm oa ob ao aoc boc fa fb af");
}

#[test]
fn hot_stacks_are_told_apart_across_alloca_and_realigned_frames() {
    check_hot_paths(
        "v av bv va vv avbv bvbv vf avf bvf = a= b= ab= l= a=f b=f v=c a=fc b=fc g ag bg gf a=g b=g",
    );
}

#[test]
fn hot_stacks_of_coroutines_outlast_unmapping_and_protecting() {
    check_hot_paths("C D Ca Da Cb C= D= Ca= Cb= C=f D=f Co= Cv Cg Cs D=s a");
}

#[test]
fn hot_stacks_pass_through_signal_handlers_on_either_stack() {
    check_hot_paths(
        "a as bs asa bsa a=s b=s as= bs= vs ass aS bS mS aSa bSa aS= bS= vS a=Sf aSs asS at bt a=tf b=tf",
    );
}

#[test]
fn hot_stacks_differ_at_the_far_end_of_deep_recursion() {
    check_hot_paths("ar7 br7 ar8 ar63 br63 ar64 ar300 br300 ar301 ar150br149 ar40= br41= vr100");
}

#[test]
fn hot_stacks_beyond_the_limit_on_depth_keep_their_inner_frames() {
    check_hot("ar4100 br4100", 1);
}

#[test]
fn hot_stacks_follow_a_library_that_takes_an_unloaded_ones_address() {
    // Six paths through each of three libraries, on two threads.
    check_hot("plugins", 6 * 3 * 2);
}

#[test]
fn hot_stacks_of_ended_threads_are_not_those_of_their_successors() {
    // Seven paths below each of two start routines.
    check_hot("threads", 7 * 2);
}

/// A build of `programs/hot_stacks.c` with no `.eh_frame` has the stacks that the oracle finds in the same code with one.
#[track_caller]
fn check_hot_without_eh_frame(flags: &str, paths: &str) {
    let (scratch, program) = (with_oracle(&[]), source("programs/hot_stacks.c"));
    let build = format!("gcc -O2 {flags} {} -o program -pthread ./oracle.so -ldl", program.display());
    scratch.sh(&format!("{build} && ./program '{paths}'")).succeeded();
    let oracles = oracles_stacks(&scratch);
    scratch
        .sh(&format!(
            "echo 'void *note_stack() {{ return 0; }} void forget_unloaded_code() {{}}' | gcc -xc - -shared -o oracle.so &&
            {build} -fno-asynchronous-unwind-tables -fno-unwind-tables"
        ))
        .succeeded();
    scratch.profile(&format!("./program '{paths}'")).succeeded();
    let mut recorded = recorded_stacks(&scratch, "program");
    recorded.retain(|stack, _| !stack.starts_with("libc.so") && !stack.starts_with("ld-linux"));
    assert_equal(&recorded, &oracles);
    assert_eq!(oracles.len(), paths.split(' ').count());
}

#[test]
fn hot_stacks_are_followed_by_frame_pointers() {
    // On aarch64 they do not lead out of a signal handler or to a coroutine's base.
    let more = if cfg!(target_arch = "x86_64") { " as bsa aS a=s Ca Db Co=" } else { "" };
    check_hot_without_eh_frame(
        "-fno-omit-frame-pointer -DKEEPS_FRAME_POINTERS",
        &format!("a b aaab aaba ma am oa av vv a= b= a=c b=c ag bg ar70 br70{more}"),
    );
}

#[test]
fn hot_stacks_are_followed_by_debug_frame() {
    // On aarch64 a function that traps at its entry has its return address in a register, which no rule describes.
    let more = if cfg!(target_arch = "x86_64") { " at" } else { "" };
    check_hot_without_eh_frame(
        "-g -fomit-frame-pointer",
        &format!(
            "a b aaab aaba ma am oa av vv af a= b= a=f b=f ag bg ar70 br70 as bsa aS a=s Ca Db Co={more}"
        ),
    );
}
