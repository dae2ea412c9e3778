//! Each view leads to the line to change.

use serde_json::{Value, json};

use crate::support::{Scratch, list, number};

/// A folder with the profile of `programs/answers.cpp` in this `mode`, and the summary of that run.
fn recorded(mode: &str) -> (Scratch, String) {
    let scratch = Scratch::with("answers.cpp");
    let summary = scratch.profile(&format!("./program {mode}")).succeeded().stderr;
    (scratch, summary)
}

#[track_caller]
fn text(scratch: &Scratch, arguments: &str) -> String {
    scratch.sh(&format!("memline {arguments}")).stdout
}

/// Asserts that one line of `text` has all of `parts`, and returns its number.
#[track_caller]
fn line_with(text: &str, parts: &[&str]) -> usize {
    let found = text.lines().position(|line| parts.iter().all(|part| line.contains(part)));
    found.unwrap_or_else(|| panic!("no line has {parts:?} in\n{text}"))
}

#[test]
fn the_summary_groups_by_function_where_no_line_explains_the_peak() {
    let (scratch, summary) = recorded("fields");
    line_with(&summary, &["12.0 MiB", "99%", "build_fields"]);
    line_with(&summary, &["at build_fields", "(8% on this line)"]);
    line_with(
        &text(&scratch, "report profile --group-by line"),
        &["1.00 MiB", "build_fields", "answers.cpp:"],
    );
    let tree = text(&scratch, "report profile --tree");
    assert_eq!(line_with(&tree, &["12.0 MiB", "main"]) + 1, line_with(&tree, &["12.0 MiB", "build_fields"]));
}

#[test]
fn only_paths_above_an_owner_are_paths() {
    assert!(!recorded("copy").1.contains("by this path"));
    let (scratch, _) = recorded("paths");
    // Three of the four copies are made on one line of `often`.
    for arguments in ["report profile --sort allocations", "check profile --max heap.allocations=1"] {
        let shown = text(&scratch, arguments);
        assert!(
            line_with(&shown, &["200,000", "copy", "via std::map"])
                < line_with(&shown, &["from often", "(75% by this path)"])
        );
    }
    let tree = text(&scratch, "report profile --sort allocations --tree");
    assert!(line_with(&tree, &["150,000", "├ often"]) < line_with(&tree, &["50,000", "once"]));
}

#[test]
fn growth_by_realloc_is_told_from_allocation() {
    let (scratch, summary) = recorded("grow");
    let report = scratch.report();
    // The sizes are 16 times 1 to 100,000, and each call but the first keeps the size before.
    let figures = ["allocated_bytes", "resizes", "kept_bytes"].map(|field| report.sum("grow", field));
    assert_eq!(figures, [16 * 100_000 * 100_001 / 2, 99_999, 16 * 99_999 * 100_000 / 2]);
    line_with(&summary, &["allocated", "1.60 MiB"]);
    line_with(&summary, &["resized", "99,999 times", "74.5 GiB"]);
    line_with(
        &text(&scratch, "report profile --sort bytes"),
        &["99,999 calls of realloc; only 1.53 MiB was new"],
    );
}

#[test]
fn a_thread_has_the_blocks_that_it_allocated_whoever_freed_them() {
    let (scratch, _) = recorded("threads");
    let report = scratch.report();
    let process = &report.processes()[0];
    let figures = |name: &str| {
        let thread =
            list(&process["heap_by_thread"]).iter().find(|thread| thread["names"] == json!([name])).unwrap();
        ["at_peak_bytes", "live_bytes", "allocations"].map(|field| number(&thread[field]))
    };
    assert_eq!([figures("io"), figures("solver")], [[2 << 20, 2 << 20, 1], [6 << 20, 0, 1]]);
    for (parts, field) in [
        ("heap_by_thread", "live_bytes"),
        ("heap_by_thread", "allocations"),
        ("heap_sizes", "allocated_bytes"),
    ] {
        assert_eq!(
            list(&process[parts]).iter().map(|part| number(&part[field])).sum::<u64>(),
            report.heap()[field]
        );
    }
    let largest = list(&process["heap_sizes"]).last().unwrap();
    assert_eq!(*largest, json!({"up_to_bytes": 8 << 20, "allocations": 1, "allocated_bytes": 6 << 20}));

    let shown = text(&scratch, "report profile --sizes");
    assert!(
        line_with(&shown, &["8.00 MiB", "6.00 MiB"]) < line_with(&shown, &["6.00 MiB", "solver (thread"])
    );
    line_with(&text(&scratch, "report profile --group-by thread --at end"), &["2.00 MiB", "io (thread"]);
    scratch.sh("memline report profile --sizes --function work").said(2, "for the whole heap only");
    Scratch::with_sample("version-1").sh("memline report profile --sizes").said(2, "0.1.0");
}

#[test]
fn the_compact_json_has_the_same_stacks_with_each_frame_once() {
    let (scratch, _) = recorded("paths");
    let (whole, printed) = (scratch.report(), text(&scratch, "report profile --format compact-json"));
    let compact: Value = serde_json::from_str(&printed).unwrap();
    assert!(printed.len() * 3 < whole.0.to_string().len());
    assert_eq!(list(&compact["sites"]).len(), list(&whole.0["sites"]).len());
    for (site, written_out) in list(&compact["sites"]).iter().zip(list(&whole.0["sites"])) {
        let entry = |place: &Value| Some(&compact["stacks"][place.as_u64()? as usize]);
        let frames = std::iter::successors(entry(&site["stack"]), |call| entry(&call[1]))
            .map(|call| &compact["frames"][number(&call[0]) as usize]);
        let place =
            |frame: &Value| ["function", "line", "offset", "inlined"].map(|field| frame[field].clone());
        assert!(frames.map(place).eq(list(&written_out["frames"]).iter().map(place)));
        assert_eq!(site["allocated_bytes"], written_out["allocated_bytes"]);
    }
}

#[test]
fn a_diff_does_not_take_a_peak_that_moved_for_growth() {
    let (scratch, _) = recorded("light");
    scratch.sh("memline run -o heavy -- ./program heavy").succeeded();
    for (order, change) in [("heavy profile", "-19.1 MiB"), ("profile heavy", "+19.1 MiB")] {
        let shown = text(&scratch, &format!("diff {order}"));
        line_with(&shown, &[change, "heavy"]);
        assert!(!shown.contains("start_up"), "{shown}");
    }
}

#[test]
fn a_diff_keeps_static_functions_of_one_name_apart_and_ranks_by_size() {
    let scratch = Scratch::new();
    let script = r##"set -e
        for name in parser cache; do
            echo "#include <stdlib.h>
                static void *grow(size_t size) { return malloc(size); }
                void *$name(size_t size) { return grow(size); }" > $name.c
        done
        echo '#include <stdlib.h>
            void *parser(size_t), *cache(size_t), *kept[2];
            int main(int count, char **words) { kept[0] = parser(atol(words[1])), kept[1] = cache(atol(words[2])); }' > main.c
        gcc -g main.c parser.c cache.c -o program
        memline run -o old -- ./program 901000 1000; memline run -o new -- ./program 1000 501000; memline baseline old"##;
    scratch.sh(script).succeeded();
    for old in ["old", "memline.baseline"] {
        let shown = text(&scratch, &format!("diff {old} new"));
        assert!(
            line_with(&shown, &["-879 KiB", "grow", "parser.c"])
                < line_with(&shown, &["+488 KiB", "grow", "cache.c"])
        );
    }
}

#[test]
fn a_diff_compares_two_ranks() {
    let scratch = Scratch::with("answers.cpp");
    let rank =
        |number, mode| format!("PMI_RANK={number} PMI_SIZE=2 memline run -o profile -- ./program {mode}");
    scratch.sh(&format!("{} & {}; wait", rank(0, "light"), rank(1, "fields"))).succeeded();
    line_with(&text(&scratch, "diff --rank 0 --rank 1 profile"), &["+12.0 MiB", "build_fields"]);
    scratch.sh("memline diff --rank 0 --rank 7 profile").said(2, "has no rank 7");
    scratch.sh("memline diff --rank 0 profile").said(2, "give --rank twice");
}

#[test]
fn a_check_names_the_test_and_says_a_cause_once() {
    let scratch = Scratch::new();
    let program = "#include <gtest/gtest.h>
        [[gnu::noipa]] void parse() { static std::vector<char> cache; cache.resize(5 << 20); }
        TEST(Parser, Quiet) {}
        TEST(Parser, Greedy) { parse(); EXPECT_TRUE(true); }";
    std::fs::write(scratch.path("unit.cpp"), program).unwrap();
    scratch
        .sh("g++ -g unit.cpp -lgtest -lgtest_main -o unit && memline run -o profile -- ./unit")
        .succeeded();
    let budget = "[[budget]]\nfunction = 'parse'\nheap.at_peak = '1MiB'\nheap.allocated = '1MiB'\n";
    std::fs::write(scratch.path("memline.toml"), budget).unwrap();
    let shown = text(&scratch, "check profile");
    assert!(
        line_with(&shown, &["in the test Parser_Greedy"]) < line_with(&shown, &["by the same code as heap."])
    );
    assert_eq!(shown.matches("via std::vector").count(), 1, "{shown}");
}

#[test]
fn a_note_names_the_stripped_library_that_owns_most_and_not_those_that_hold_nothing() {
    let scratch = Scratch::new();
    let script = r##"set -e
        for name in a b e d z; do
            echo "#include <stdlib.h>
                static void *inner(size_t size) { return malloc(size); }
                void *$name(size_t size) { return inner(size); }" | gcc -xc -shared -fPIC -s - -o lib$name.so
        done
        echo '#include <stdlib.h>
            void *a(size_t), *b(size_t), *e(size_t), *d(size_t), *z(size_t), *kept[1000];
            int main(void) { kept[0] = a(1), kept[1] = b(1), kept[2] = e(1), kept[3] = d(90000); for (int i = 4; i < 1000; i++) kept[i] = z(1000); }' \
            | gcc -xc -g - -L. -la -lb -le -ld -lz -Wl,-rpath,$PWD -o program"##;
    scratch.sh(script).succeeded();
    scratch.profile("./program").said(0, "no symbols in libz.so, libd.so; ");
}

#[test]
fn a_panics_backtrace_fails_no_limit() {
    let scratch = Scratch::new();
    let program = "#[test] #[should_panic] fn fails() { panic!(\"{}\", std::hint::black_box(vec![0u8; 100_000]).len()); }";
    std::fs::write(scratch.path("unit.rs"), program).unwrap();
    scratch.sh("rustc -g --test unit.rs && RUST_BACKTRACE=1 memline run -o profile -- ./unit").succeeded();
    assert!(number(&scratch.report_with("--top 1").heap()["allocated_bytes"]) > 2 << 20);
    let check = |limits: &str| scratch.sh(&format!("memline check profile {limits}"));
    check("--max heap.allocations=3000 --max heap.allocated=1MiB --max heap.leaked=0 --max heap.lost=0")
        .succeeded();
    assert!(check("--max heap.peak=1MiB").stdout.contains("could not tell"));
    scratch.sh("memline baseline profile").said(2, "RUST_BACKTRACE=0");
    let failure = check("--max heap.peak=50KiB");
    assert_eq!(failure.status, 1);
    assert!(
        line_with(&failure.stdout, &["97.7 KiB", "unit::fails"])
            < line_with(&failure.stdout, &["in the test unit::fails"])
    );
}
