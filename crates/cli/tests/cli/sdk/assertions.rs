//! Assertions inside tests, in C and C++.

use super::{ALONE_AND_PROFILED, CATCH2, FLAGS, built, with_sdk};
use crate::support::{Ran, Scratch, source};

/// What `scenario` prints, without what depends on addresses. It checks its own figures, alone and profiled.
fn printed(scratch: &Scratch, scenario: &str) -> String {
    let tidy = "sed -E 's| /[^ ]*/| |; s/\\+0x[0-9a-f]+//; s/used [0-9]+/used N/'";
    let [alone, profiled] = ALONE_AND_PROFILED
        .map(|way| scratch.sh(&format!("set -o pipefail; {way} {scenario} | {tidy}")).succeeded().stdout);
    assert_eq!(alone, profiled);
    alone
}

fn example(build: &str, name: &str, libraries: &str) -> Scratch {
    let (scratch, path) = (with_sdk(), source("../../../examples/assertions").join(name));
    scratch
        .sh(&format!("{build} -g -Wall -Wextra -Werror {} {FLAGS} {libraries} -o program", path.display()))
        .succeeded();
    scratch
}

#[track_caller]
fn assert_shows(ran: &Ran, status: i32, parts: &[&str]) {
    let text = format!("{}{}", ran.stdout, ran.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(ran.status == status && parts.iter().all(|part| text.contains(part)), "{ran:#?}");
}

#[test]
fn assertions_count_their_own_blocks_threads_and_kinds() {
    let scratch = built("g++", "assertions.cpp");
    let heap = printed(&scratch, "heap");
    let start = "this thread allocated 4 blocks of heap, over the limit of 0\n  1 block from\n";
    assert!(heap.starts_with(start) && heap.contains("  and 1 block from 1 more\n"), "{heap}");
    let peak = "this thread peaked at 5000 bytes of heap, over the limit of 4999\n  5000 bytes from\n    site_large()  assertions.cpp:";
    assert!(heap.contains(peak) && heap.contains("  10 bytes from\n    site_small()"), "{heap}");
    assert!(!heap.contains("__libc_start") && !heap.contains("memline_assert.h"), "{heap}");

    assert!(printed(&scratch, "runtimes").contains("this thread leaked 1 byte of heap"));
    assert!(
        printed(&scratch, "threads")
            .starts_with("the process leaked 5000 bytes of heap, over the limit of 0\n")
    );
    assert!(printed(&scratch, "kinds").starts_with("this thread leaked 8192 bytes of mapped memory"));

    let losses = printed(&scratch, "losses");
    let start = "this thread lost 10 bytes of heap, over the limit of 0\n  10 bytes from\n    site_small()";
    assert!(losses.starts_with(start) && losses.contains("the process lost 5000 bytes"), "{losses}");

    let stacks = printed(&scratch, "stacks");
    assert!(
        stacks.contains("left on it, deepest first\n    site_recursive(int)  assertions.cpp:"),
        "{stacks}"
    );
    let report = scratch.report();
    assert!(
        report.processes()[0]["threads"][1]["stack_peak_bytes"].as_u64() > Some(500_000),
        "the profile lost its mark"
    );

    let doubts = printed(&scratch, "doubts");
    let causes = [
        "too small",
        "only for the calling",
        "not valid",
        "another assertion",
        "lowest page",
        "its own stack",
        "cannot see",
    ];
    assert!(
        doubts.lines().count() == 7 && doubts.lines().zip(causes).all(|(line, cause)| line.contains(cause)),
        "{doubts}"
    );
}

#[test]
fn plain_c_aborts_with_the_stack_however_the_block_is_left() {
    for compiler in ["gcc -std=c99 -Wpedantic -Wshadow -O2", "clang -O0 -gdwarf-4"] {
        let scratch = example(compiler, "plain.c", "");
        assert_eq!(scratch.sh("./program").succeeded().stderr, "");
        let failure = "plain.c:17: memline: this thread leaked 4 bytes of heap, over the limit of 0";
        assert_shows(&scratch.sh("./program you"), 134, &[failure, " greet /", "plain.c:9 main /"]);
        assert_shows(&scratch.sh("PATH=/nowhere ./program you"), 134, &[failure, "/program+0x"]);
    }
}

#[test]
fn an_assertion_that_cannot_see_the_heap_fails() {
    let cannot = ["could not tell: another malloc comes before memline's"];
    assert_shows(&example("gcc", "plain.c", "").sh("valgrind -q ./program"), 134, &cannot);
    assert_shows(&example("gcc -fsanitize=address", "plain.c", "").sh("./program"), 134, &cannot);
    assert_shows(
        &example("gcc -DMEMLINE_DISABLE", "plain.c", "").sh("./program"),
        134,
        &["could not tell: MEMLINE_DISABLE"],
    );
}

#[test]
fn googletest_reports_the_failure_and_goes_on() {
    let ran = example("g++", "gtest.cpp", "-lgtest_main -lgtest -pthread").sh("./program");
    let failure = "gtest.cpp:20: Failure Failed memline: this thread allocated 1 block of heap, over the limit of 0 \
                   1 block from sum_of_first(int) /";
    assert_shows(
        &ran,
        1,
        &[failure, "gtest.cpp:7", "on the audio thread", "[ OK ] Sum.StaysSmall", "1 FAILED TEST"],
    );
}

#[test]
fn catch2_reports_the_failure_and_goes_on() {
    let ran = example("g++", "catch2.cpp", CATCH2).sh("./program");
    assert_shows(
        &ran,
        1,
        &["catch2.cpp:17: FAILED", "1 block from sum_of_first(int)", "assertions: 3 | 2 passed | 1 failed"],
    );
}
