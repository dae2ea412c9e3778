//! What makes a figure a lower bound, and what a gate then answers.

use memline_frames::Unknown::{self, Dynamic, External, Indirect, Recursion};
use memline_frames::Verdict;

use crate::builds::{CLANG_AARCH64, function, path};
use crate::workshop::Workshop;

#[test]
fn each_unknown_is_named_and_reaches_the_callers() {
    let expected: [(&str, &[Unknown]); 8] = [
        ("recursive", &[Recursion]),
        ("mutual", &[Recursion]),
        ("indirect", &[Indirect]),
        ("indirect_tail", &[Indirect]),
        ("variable_array", &[Dynamic]),
        ("alloca_in_loop", &[Dynamic]),
        ("external", &[External]),
        ("everything", &Unknown::ALL),
    ];
    for compiler in [
        "gcc -O0",
        "gcc -O2",
        "gcc -O2 -fstack-clash-protection -fno-plt",
        "gcc -O2 -s -fno-asynchronous-unwind-tables",
        "gcc -O2 -mindirect-branch=thunk -fcf-protection=none",
        "clang -O2",
        &format!("{CLANG_AARCH64} -O0"),
        &format!("{CLANG_AARCH64} -O2 -s -march=armv8.3-a -mbranch-protection=standard"),
    ] {
        let analysis =
            Workshop::with_library(&format!("{compiler} -fPIC"), "unknowns.c").analyse(&["lib.so"]);
        for (name, unknown) in expected {
            assert_eq!(function(&analysis, name).unknown, unknown, "{name} by {compiler}");
        }
    }
}

#[test]
fn a_table_of_function_pointers_is_not_taken_for_a_switch() {
    let workshop = Workshop::new();
    workshop.sh(
        r#"gcc -O2 -fno-pie -no-pie -nostdlib -Wl,-e,everything,--defsym,outside=0 "$S/unknowns.c" -o app"#,
    );
    assert_eq!(function(&workshop.analyse(&["app"]), "indirect_tail").unknown, [Indirect]);
}

#[test]
fn the_causes_are_the_functions_that_an_assumption_must_name() {
    let analysis = Workshop::with_library("gcc -O2 -fPIC", "unknowns.c").analyse(&["lib.so"]);
    let causes = Unknown::ALL.map(|kind| analysis.causes(function(&analysis, "everything"), kind));
    assert_eq!(causes, [["recursive"], ["indirect"], ["variable_array"], ["outside"]]);
}

#[test]
fn a_cycle_of_tail_calls_is_not_recursion() {
    let analysis = Workshop::with_library("gcc -O2 -fPIC", "unknowns.c").analyse(&["lib.so"]);
    assert_eq!(function(&analysis, "tail_cycle").unknown, []);
    assert_eq!(path(&analysis, "tail_cycle"), ["tail_cycle", "odd", "even", "on_large"]);
}

#[test]
fn a_lower_bound_can_fail_a_gate_but_never_pass_it() {
    let analysis = Workshop::with_library("gcc -O2 -fPIC", "unknowns.c").analyse(&["lib.so"]);
    let verdict = |name, limit| analysis.limit_worst_cases(limit, &[function(&analysis, name)]).verdict();
    assert_eq!(verdict("recursive", u64::MAX), Verdict::Unknown);
    assert_eq!(verdict("recursive", 3000), Verdict::Over);
    assert_eq!(verdict("tail_cycle", 4000), Verdict::Within);
    assert_eq!(analysis.limit_frames(u64::MAX).verdict(), Verdict::Unknown);
    assert_eq!(analysis.limit_frames(2000).verdict(), Verdict::Over);
}

#[test]
fn handwritten_code_is_followed_or_marked() {
    let analysis = Workshop::with_library("gcc", "x86_64.s").analyse(&["lib.so"]);
    assert_eq!(function(&analysis, "falls_through").worst_case_bytes, 1008);
    assert_eq!(function(&analysis, "jumps_by_return").unknown, [Indirect]);
    assert!(function(&analysis, "switches_stack").is_dynamic);
    assert!(function(&analysis, "undecodable").is_dynamic);
}
