//! What a scope selects, and one budget file for programs that run apart.

use serde_json::{Value, json};

use super::{assert_doubts, built, check, check_budget, figures, program, write};
use crate::support::{Scratch, list, number};

#[test]
fn a_function_is_found_by_the_name_in_its_source_and_never_passes_for_a_cut_stack() {
    let scratch = built("g++", "scopes.cpp");
    scratch.profile("./program").succeeded();
    let figure = |lines: &str| number(&check_budget(&scratch, lines)["checks"][0]["figure"]);
    assert_eq!(figure("function = 'geo::make'\nheap.leaked = 0"), 300);
    assert_eq!(figure("function = 'geo::make<int>'\nheap.leaked = 0"), 100);
    assert_eq!(figure("function = 'geo::title'\nheap.leaked = 0"), 50);
    assert!((8000..8100).contains(&figure("function = 'geo::make'\nstack.frame = 0")));
    assert!(figure("function = 'count'\nheap.leaked = 0") > 100_000, "a stream's text is the program's");
    assert_eq!(figure("thread = 'main'\nstack.peak = 0"), figure("stack.peak = 0"));
    let unqualified = check_budget(&scratch, "function = 'make<int>'\nheap.leaked = 0");
    assert_doubts(&unqualified, "no_match", "did you mean `geo::make<int>`?");

    scratch.sh("memline run --overwrite -o profile -- ./program deep").succeeded();
    let [none, some, all] = [0, 1000, 1001]
        .map(|limit| check_budget(&scratch, &format!("function = 'outer'\nheap.allocated = {limit}")));
    assert_eq!([&none["verdict"], &all["verdict"]], ["over", "within"]);
    assert_doubts(&some, "cut_stacks", "up to 1000 more bytes");
}

#[test]
fn one_budget_file_and_baseline_serve_separate_runs() {
    let scratch = figures("");
    scratch
        .sh("cp program other && memline run -o second -- ./other && memline baseline profile")
        .succeeded();
    let renamed = check(&scratch, "second --baseline memline.baseline");
    assert_eq!(renamed["notes"][0], "`other` is taken for the baseline's `program`, renamed");

    let budgets =
        "[[budget]]\ncommand = 'program'\nheap.peak = 30000\n[[budget]]\ncommand = 'other'\nheap.peak = 1\n";
    write(&scratch, "memline.toml", budgets);
    assert_doubts(&check(&scratch, "profile"), "no_match", "separate_runs = true");
    write(&scratch, "memline.toml", &format!("separate_runs = true\n{budgets}"));
    let own = check(&scratch, "profile");
    assert_eq!([&own["verdict"], &check(&scratch, "second")["verdict"]], ["within", "over"]);
    assert_eq!(own["notes"][0], "budgets for programs that did not run are left out: other");
    scratch.sh("memline run --budget memline.toml -- true").said(122, "neither a budget nor a baseline");

    write(&scratch, "memline.toml", "separate_runs = true\n[baseline]\nfile = 'memline.baseline'");
    assert_doubts(&check(&scratch, "second"), "bad_baseline", "`other` ran and is not in the baseline");
    scratch.sh("memline baseline second && memline check second && memline check profile").succeeded();
}

#[test]
fn a_program_that_a_test_starts_is_held_to_its_budget() {
    let scratch = figures("");
    write(
        &scratch,
        "memline.toml",
        "[[budget]]\nheap.peak = '1G'\n[[budget]]\ncommand = 'program'\nheap.peak = 1",
    );
    scratch.sh("memline run --cargo-runner -- sh -c './program; true'").said(121, "load  figures.c:14");
    scratch
        .sh("memline run --max heap.peak=29999 -- sh -c './program; true'")
        .said(121, "`program` is one of 2 programs that ran");
}

#[test]
fn a_killed_child_does_not_hide_the_highest_figure() {
    let scratch = figures("");
    scratch.sh("memline run -o both -- sh -c './program; sh -c \"kill -9 \\$\\$\"; true'").succeeded();
    let answer = check(&scratch, "both --max heap.peak=1G");
    assert_doubts(&answer, "cut_short", "killed by signal 9");
    assert_eq!(answer["checks"][0]["figure"], 30_000);
}

/// What `./profile` proves of the bytes that `scope` allocated: the least and the most, and the code of the doubt.
#[track_caller]
fn bounds(scratch: &Scratch, scope: &str) -> (u64, u64, Option<String>) {
    let at = |limit| check_budget(scratch, &format!("{scope}\nheap.allocated = {limit}"))["checks"][0].take();
    let least = number(&at(0)["figure"]);
    let cause = &at(least)["cause"];
    let more = cause["message"].as_str().map(|text| text.split(' ').nth(2).unwrap().parse::<u64>().unwrap());
    (least, least + more.unwrap_or(0), cause["code"].as_str().map(str::to_owned))
}

fn exactly(bytes: u64) -> (u64, u64, Option<String>) {
    (bytes, bytes, None)
}

fn between(least: u64, most: u64, code: &str) -> (u64, u64, Option<String>) {
    (least, most, Some(code.to_owned()))
}

fn suppressing(scratch: &Scratch, pattern: &str, limit: u64) -> Value {
    check_budget(scratch, &format!("heap.leaked = {limit}\n[leaks]\nsuppress = ['{pattern}']"))
}

#[test]
fn scopes_and_suppressions_follow_tail_calls_after_the_files_are_gone() {
    let (source, library) = (program("tail_calls.c"), program("tail_calls_library.c"));
    for compiler in ["gcc", "gcc -fcf-protection -no-pie -fno-pie -gdwarf-4", "clang"] {
        let scratch = Scratch::new();
        scratch
            .sh(&format!(
                "gcc -O2 -g -shared -fPIC {library} -o libpass.so &&
                {compiler} -O2 -g {source} -pthread -L. -lpass -Wl,-rpath,$PWD -o program &&
                memline run -o profile -- ./program && rm program libpass.so"
            ))
            .succeeded();
        let maybe_left = between(0, 1 << 14, "tail_calls");
        for (function, wanted) in [
            ("first", exactly(1 << 10 | 1 << 18)),
            ("second", exactly(1 << 10 | 1 << 18)),
            ("wrapper", exactly(1 << 11)),
            ("inlined", exactly(1 << 12)),
            ("library_entry", exactly(1 << 13)),
            ("fork_in_the_road", exactly(1 << 14)),
            ("right", maybe_left),
            ("odd", between(0, 1 << 15, "tail_calls")),
            ("rarely", exactly(1 << 16)),
            ("worker", exactly(1 << 18)),
        ] {
            assert_eq!(
                bounds(&scratch, &format!("function = '{function}'")),
                wanted,
                "{compiler} {function}"
            );
        }
        assert_eq!(bounds(&scratch, "module = 'libpass.so'"), exactly(1 << 13), "{compiler}");

        let all = (1 << 19) - (1 << 10);
        let verdicts =
            [0, 1].map(|less| suppressing(&scratch, "wrapper", all - (1 << 11) - less)["verdict"].take());
        assert_eq!(verdicts, ["within", "over"], "{compiler}");
        assert_doubts(&suppressing(&scratch, "^right$", all - 1), "tail_calls", "up to 16384 of these bytes");

        let report = scratch.report();
        let site = report.sites("heap").into_iter().find(|site| site["allocated_bytes"] == 1 << 13).unwrap();
        let frames =
            list(&site["frames"]).iter().take(4).map(|frame| json!([frame["function"], frame["tail_call"]]));
        assert_eq!(
            Value::from_iter(frames),
            json!([["from_library", false], ["library_entry", true], ["to_library", true], ["main", false]])
        );
    }
}

#[test]
fn a_folded_function_is_told_by_its_call_or_is_in_doubt() {
    let linked = |linker| format!("-ffunction-sections -fuse-ld={linker} -Wl,--icf=all");
    for (build, folds_handlers) in [
        ("gcc".to_owned(), false),
        (format!("gcc -fno-ipa-icf {}", linked("gold")), true),
        (format!("clang {}", linked("lld")), true),
    ] {
        let scratch = Scratch::new();
        scratch.sh(&format!("{build} -O2 -g {} -o program", program("folded.c"))).succeeded();
        scratch.profile("./program").succeeded();
        let of = |function| bounds(&scratch, &format!("function = '{function}'"));
        assert_eq!([of("load_tables"), of("read_request")], [exactly(1000), exactly(500_000)], "{build}");
        for (pattern, left) in [("load_tables", 500_030), ("read_request", 1030)] {
            assert_eq!(suppressing(&scratch, pattern, 0)["checks"][0]["figure"], left, "{build}");
        }
        if folds_handlers {
            let either = between(0, 30, "folded_functions");
            assert_eq!([of("on_open"), of("on_close")], [either.clone(), either], "{build}");
            assert_doubts(&suppressing(&scratch, "on_open", 501_020), "folded_functions", "up to 30");
        }
        assert_eq!(of("on_*"), exactly(30), "{build}");
    }
}

#[test]
fn a_function_that_gcc_merged_away_is_not_hidden_by_its_twins_suppression() {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 -g {} -o program", program("merged.c"))).succeeded();
    scratch.profile("./program").succeeded();
    assert_doubts(&suppressing(&scratch, "load_tables", 0), "folded_functions", "-fno-ipa-icf");
    assert_eq!(bounds(&scratch, "function = 'read_request'"), between(0, 1020, "folded_functions"));
}

#[test]
fn without_debug_information_a_function_may_have_been_inlined_anywhere() {
    let scratch = Scratch::new();
    let profile = |flags| {
        let source = program("half_inlined.c");
        scratch.sh(&format!(
            "gcc -O2 {flags} {source} -o program && memline run --overwrite -o profile -- ./program"
        ))
    };
    profile("-g").succeeded();
    assert_eq!(bounds(&scratch, "function = 'parse'"), exactly(5100));
    assert_eq!(suppressing(&scratch, "parse", 0)["verdict"], "within");
    assert_eq!(suppressing(&scratch, "absent", 5099)["verdict"], "over");

    // This leaves out the functions that have no inlined calls, and so hides nothing.
    let build = format!("clang -O2 -gline-tables-only {} -o program", program("folded.c"));
    scratch.sh(&format!("{build} && memline run --overwrite -o profile -- ./program")).succeeded();
    assert_eq!(bounds(&scratch, "function = 'load_tables'"), exactly(1000));

    profile("").succeeded();
    assert_eq!(bounds(&scratch, "function = 'parse'"), between(100, 5100, "no_debug_info"));
    assert_eq!(bounds(&scratch, "module = 'program'"), exactly(5100));
    assert_doubts(&suppressing(&scratch, "parse", 0), "no_debug_info", "build with -g");
    assert_eq!(suppressing(&scratch, "libabsent.so", 5099)["verdict"], "over");
    assert_doubts(&check_budget(&scratch, "function = 'prase'\nheap.leaked = 9999"), "no_match", "`parse`");

    profile("-s").succeeded();
    assert_doubts(&suppressing(&scratch, "parse", 0), "no_debug_info", "up to 5100");
}
