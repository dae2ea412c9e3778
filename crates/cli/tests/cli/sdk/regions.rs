//! Regions in one process.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::built;
use crate::support::{Report, Scratch, list, number, owner};

fn program() -> Scratch {
    built("gcc -fopenmp", "regions.c")
}

fn profiled(scratch: &Scratch, scenario: &str) -> Report {
    scratch.sh(&format!("memline run -o profile --overwrite -- ./program {scenario}")).succeeded();
    scratch.report()
}

fn region<'a>(report: &'a Report, label: &str) -> &'a Value {
    let found = list(&report.0["regions"]).iter().find(|region| region["label"] == label);
    found.unwrap_or_else(|| panic!("no {label} in {}", report.0["regions"]))
}

/// A region's samples, and the heap's allocations, bytes, peak and growth in it.
fn heap(report: &Report, label: &str) -> [i64; 5] {
    let (region, fields) =
        (region(report, label), ["allocations", "allocated_bytes", "peak_bytes", "growth_bytes"]);
    let [allocations, bytes, peak, growth] =
        fields.map(|field| region["memory"]["heap"][field].as_i64().unwrap());
    [region["maximum_samples"].as_i64().unwrap(), allocations, bytes, peak, growth]
}

/// The bytes that `site_shared` allocated under each nesting of regions.
fn bytes_by_path(report: &Report) -> Value {
    let mut bytes = BTreeMap::<_, u64>::new();
    for site in report.sites("heap").into_iter().filter(|site| owner(site) == "site_shared") {
        let labels: Vec<_> = list(&site["regions"]).iter().map(|label| label.as_str().unwrap()).collect();
        *bytes.entry(labels.join("/")).or_default() += number(&site["allocated_bytes"]);
    }
    json!(bytes)
}

/// The rows of a CSV, as Python's reader sees them.
fn rows(scratch: &Scratch, command: &str) -> Value {
    let reader = "import csv, json; print(json.dumps(list(csv.DictReader(open(0, newline='', encoding='utf-8'), strict=True))))";
    serde_json::from_str(
        &scratch.sh(&format!("set -o pipefail; {command} | python3 -c \"{reader}\"")).succeeded().stdout,
    )
    .unwrap()
}

#[test]
fn a_region_includes_those_inside_it_and_sites_carry_theirs() {
    let scratch = program();
    let report = profiled(&scratch, "nested");
    report.assert_complete().assert_consistent();
    assert_eq!(heap(&report, "outer"), [4, 12, 5040, 1400, 40]);
    assert_eq!(heap(&report, "inner"), [5, 8, 1040, 400, 40]);
    assert_eq!(heap(&report, "quiet"), [4, 0, 0, 0, 0]);
    assert_eq!(heap(&report, "shrink"), [1, 1, 500, 0, -1_000_000]);
    assert_eq!(region(&report, "inner")["memory"]["mapped"]["peak_bytes"], 8192);
    assert_eq!(
        bytes_by_path(&report),
        json!({"": 1_000_000, "outer": 4000, "outer/inner": 1040, "shrink": 500})
    );

    let seconds = |label| {
        ["global_minimum_seconds", "global_maximum_seconds"]
            .map(|field| region(&report, label)[field].as_f64())
    };
    assert_eq!((seconds("timed"), seconds("counted")), ([Some(0.25), Some(1.5)], [None, None]));
    assert!(seconds("quiet")[0] >= Some(0.002) && seconds("quiet")[1] >= Some(0.008));
    assert_eq!(region(&report, "counted")["maximum_work_units"], u64::MAX);

    assert_eq!(bytes_by_path(&scratch.report_with("--region 'in*'")), json!({"outer/inner": 1040}));
    let text = scratch.sh("memline report profile --top 9").succeeded().stdout;
    assert!(text.contains("   1.37 KiB      +10 B          12         4 "), "{text}");
    let text = scratch.sh("memline report profile --at end --region inner").succeeded().stdout;
    assert!(text.contains("in region outer > inner"), "{text}");
}

#[test]
fn alone_the_program_reads_the_same_figures() {
    let rows = rows(&program(), "./program nested");
    let labels: Vec<_> = list(&rows).iter().map(|row| &row["label"]).collect();
    assert_eq!(labels, ["counted", "inner", "outer", "quiet", "shrink", "timed"]);
    let fields = [
        "maximum_samples",
        "heap_allocations",
        "heap_allocated_bytes",
        "heap_peak_bytes",
        "heap_growth_bytes",
        "ranks",
    ];
    assert_eq!(fields.map(|field| &rows[2][field]), ["4", "12", "5040", "1400", "40", "1"]);
    assert_eq!([&rows[0]["global_minimum_seconds"], &rows[5]["maximum_total_seconds"]], ["", "1.75"]);
}

#[test]
fn a_thread_with_no_region_takes_the_main_threads() {
    let scratch = program();
    let report = profiled(&scratch, "worker");
    assert_eq!(bytes_by_path(&report), json!({"solve/wait": 5000, "own": 300}));
    assert_eq!([heap(&report, "solve"), heap(&report, "own")], [[1, 1, 5000, 5000, 0], [1, 1, 300, 300, 0]]);
    assert_eq!(bytes_by_path(&profiled(&scratch, "openmp")), json!({"": 4, "loop": 6400}));
}

#[test]
fn a_thread_with_no_region_takes_those_of_its_nearest_starter_that_has_any() {
    let scratch = program();
    assert_eq!(bytes_by_path(&profiled(&scratch, "teams")), json!({"a": 30, "bb": 60}));
    // The worker's starter is in a region, then in none, and then has ended and left its place to a stranger.
    assert_eq!(
        bytes_by_path(&profiled(&scratch, "pool")),
        json!({"starter": 1, "owner": 320, "main": 54_000, "": 600_000})
    );
    assert_eq!(bytes_by_path(&profiled(&scratch, "relay")), json!({"relay": 2000}));
    assert_eq!(bytes_by_path(&profiled(&scratch, "worker_forks")), json!({"owner": 65}));
}

#[test]
fn alone_too_a_thread_takes_its_starters_regions() {
    let rows = rows(&program(), "./program pool");
    let bytes = |label: &str| {
        let row = list(&rows).iter().find(|row| row["label"] == label).unwrap();
        row["heap_allocated_bytes"].as_str().unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(["starter", "stranger", "forgotten"].map(bytes), [1, 0, 0]);
    // Starting a thread takes a few hundred bytes too.
    assert!((320..4000).contains(&bytes("owner")) && (54_000..60_000).contains(&bytes("main")), "{rows}");
}

#[test]
fn threads_share_a_label_and_lose_nothing() {
    let report = profiled(&program(), "threads");
    assert_eq!(heap(&report, "busy")[..3], [80_000, 80_000, 640_000]);
    assert_eq!(region(&report, "busy")["maximum_work_units"], 240_000);
}

#[test]
fn recursion_counts_each_block_once_and_its_depth_is_limited() {
    let scratch = program();
    assert_eq!(heap(&profiled(&scratch, "recursive 5"), "recursive"), [5, 5, 50, 50, 50]);
    let report = profiled(&scratch, "recursive 1000");
    assert_eq!(
        heap(report.assert_misses("too_many_regions"), "recursive"),
        [256, 1000, 10_000, 10_000, 10_000]
    );
    assert!(!report.warns("unbalanced_region"));
    let many = scratch.sh("./program many 100010 | wc -l").said(0, "`step 100000` and others were ignored");
    assert_eq!(many.stdout, "100001\n");
}

#[test]
fn a_reset_forgets_the_figures_and_not_the_sites() {
    let report = profiled(&program(), "reset");
    assert_eq!(list(&report.0["regions"]).len(), 2);
    assert_eq!([heap(&report, "both"), heap(&report, "across")], [[1, 1, 20, 20, 20], [1, 1, 7, 7, 7]]);
    assert_eq!(bytes_by_path(&report), json!({"warm_up": 10, "both": 1030, "across": 7}));
}

#[test]
fn a_budget_counts_the_passes_from_before_a_reset() {
    let scratch = program();
    profiled(&scratch, "reset");
    let figures = [
        ("both", "allocated", 1030),
        ("both", "allocations", 3),
        ("both", "peak", 1000),
        ("warm_up", "peak", 10),
    ];
    for (label, aspect, figure) in figures {
        let statuses = [figure - 1, figure].map(|limit| {
            let budget = format!("[[budget]]\nregion = '{label}'\nheap.{aspect} = {limit}");
            std::fs::write(scratch.path("memline.toml"), budget).unwrap();
            scratch.sh("memline check profile").status
        });
        assert_eq!(statuses, [1, 0], "{aspect} of {label}");
    }
}

#[test]
fn open_regions_outlast_a_fork_and_a_kill() {
    let scratch = program();
    let report = profiled(&scratch, "forked");
    assert_eq!((bytes_by_path(&report), report.warns("unbalanced_region")), (json!({"parent": 33}), false));
    assert_eq!(scratch.sh("memline run -o profile --overwrite -- ./program killed").status, 137);
    let report = scratch.report();
    assert_eq!(report.processes()[0]["open_regions"], json!([["solve", "assemble"]]));
    assert_eq!(heap(&report, "solve"), [0, 1, 4000, 4000, 0]);
}

#[test]
fn mistakes_give_one_warning_each_and_spoil_nothing_else() {
    let scratch = program();
    let report = profiled(&scratch, "unbalanced");
    assert!(report.assert_complete().warns("unbalanced_region"));
    assert_eq!((heap(&report, "outer")[0], heap(&report, "inner")[0]), (1, 0));
    assert_eq!(bytes_by_path(&report), json!({"after": 10}));
    // Its pass ended with its thread, before that block.
    assert_eq!(heap(&report, "forgotten"), [0; 5]);
    let alone = scratch
        .sh("./program unbalanced")
        .said(0, "`stranger` was ended")
        .said(0, "`inner` was begun and never");
    assert_eq!(alone.stderr.lines().count(), 2);

    let report = profiled(&scratch, "odd");
    assert!(report.warns("odd_label") && report.warns("odd_time"));
    assert_eq!(bytes_by_path(&report), json!({format!("{}/bad\u{fffd}\x1b[2J", "€".repeat(1365)): 10}));
    assert_eq!(region(&report, "time")["global_maximum_seconds"].to_string(), "0.0");
    let printed = scratch.sh("./program odd > /dev/null; memline report profile --top 9").succeeded();
    assert_eq!(
        (printed.stderr.lines().count(), (printed.stderr + &printed.stdout).contains('\x1b')),
        (4, false)
    );
}

#[test]
fn calls_from_signal_handlers_do_not_disturb_the_interrupted_ones() {
    let report = profiled(&program(), "signals");
    assert_eq!(heap(&report, "busy")[..3], [300_000, 300_000, 2_400_000]);
    assert!(!report.warns("unbalanced_region"));
}

#[test]
fn the_csv_keeps_labels_as_text() {
    let scratch = program();
    let given = r#"plain 'a,b' 'say "hi"' $'two\nlines' $'\rx' '=1+1' ' @x' -2 +x 007 1/2 TRUE "'q" e5 3d"#;
    let dates_and_bytes = r"dec1 '5 Jan' '9:30 pm' march mars2 $'\xff'";
    let rows = rows(&scratch, &format!("./program labels {given} {dates_and_bytes}"));
    let labels: Vec<_> = list(&rows).iter().map(|row| row["label"].as_str().unwrap()).collect();
    let expected = "'\rx|' @x|''q|'+x|'-2|'007|'1/2|3d|'5 Jan|'9:30 pm|'=1+1|'TRUE|a,b|'dec1|e5|march|mars2|\
                    plain|say \"hi\"|two\nlines|\u{fffd}";
    assert_eq!(labels.join("|"), expected);
    assert!(list(&rows).iter().all(|row| row["ranks"] == "1"));
}

/// Each thread's open passes, as a label and the live bytes at the start and at the most.
#[derive(Default)]
struct Model {
    open: [Vec<(usize, i64, i64)>; 3],
    live: Vec<usize>,
    figures: BTreeMap<usize, [i64; 5]>,
    script: String,
}

impl Model {
    fn level(&self) -> i64 {
        self.live.iter().map(|&block| block as i64 + 1).sum()
    }

    fn apply(&mut self, (call, thread, number): (usize, usize, usize)) -> Option<()> {
        let (letter, number) = match call {
            0 => {
                let level = self.level();
                self.open[thread].push((number % 4, level, level));
                ('b', number % 4)
            }
            1 => {
                let ((label, start, high), level) = (self.open[thread].pop()?, self.level());
                let is_outermost = self.open[thread].iter().all(|pass| pass.0 != label);
                let [samples, _, _, peak, growth] = self.figures.entry(label).or_default();
                (*samples, *peak) = (*samples + 1, (high - start).max(*peak));
                *growth += if is_outermost { level - start } else { 0 };
                ('e', label)
            }
            2 if !self.live.contains(&number) => {
                self.live.push(number);
                let level = self.level();
                self.open.iter_mut().flatten().for_each(|pass| pass.2 = pass.2.max(level));
                let around = &self.open[if self.open[thread].is_empty() { 0 } else { thread }];
                for label in (0..4).filter(|&label| around.iter().any(|pass| pass.0 == label)) {
                    let [_, allocations, bytes, ..] = self.figures.entry(label).or_default();
                    (*allocations, *bytes) = (*allocations + 1, *bytes + number as i64 + 1);
                }
                ('m', number)
            }
            _ => ('f', self.live.swap_remove(number.checked_rem(self.live.len())?)),
        };
        self.script += &format!("{letter} {thread} {number}\n");
        Some(())
    }
}

#[test]
fn the_figures_equal_a_simple_models_with_passes_on_three_threads() {
    let scratch = built("gcc", "scripted_regions.c");
    let config = Config {
        cases: 30,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let steps = prop::collection::vec((0..4usize, 0..3usize, 0..4096usize), 1..400);
    let outcome = TestRunner::new(config).run(&steps, |steps| {
        let mut model = Model::default();
        steps.into_iter().for_each(|step| _ = model.apply(step));
        (0..3).for_each(|thread| while model.apply((1, thread, 0)).is_some() {});
        std::fs::write(scratch.path("script"), &model.script).unwrap();
        let report = profiled(&scratch, "< script");
        for (&label, &figures) in &model.figures {
            prop_assert_eq!(heap(&report, &"abcd"[label..=label]), figures);
        }
        Ok(())
    });
    outcome.unwrap();
}
