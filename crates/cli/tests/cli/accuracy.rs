//! The figures against a model and Valgrind.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Scratch, number};

const SITES: usize = 5;
const THREADS: usize = 4;
const SLOTS: usize = 12;
const FIELDS: [&str; 6] =
    ["allocations", "allocated_bytes", "live_blocks", "live_bytes", "at_peak_bytes", "temporaries"];

/// A line of the script for `programs/scripted.c`. Without a site it is a free.
#[derive(Clone, Debug)]
struct Step {
    thread: usize,
    site: Option<usize>,
    slot: usize,
    size: u64,
}

/// The figures of each site, by the definitions in the docs, copying every site's bytes at each new peak.
fn model(steps: &[Step]) -> [[u64; 6]; SITES] {
    let mut sites = [[0; 6]; SITES];
    let mut slots: [Option<(usize, u64, usize)>; SLOTS] = [None; SLOTS];
    let (mut latest, mut peak) = ([None; THREADS], 0);
    for (serial, step) in steps.iter().enumerate() {
        if let Some((site, size, born)) = slots[step.slot].take() {
            sites[site][2] -= 1;
            sites[site][3] -= size;
            sites[site][5] += u64::from(latest[step.thread] == Some(born));
        }
        let Some(site) = step.site.filter(|_| step.size != 0) else { continue };
        (slots[step.slot], latest[step.thread]) = (Some((site, step.size, serial)), Some(serial));
        for (field, amount) in [1, step.size, 1, step.size].into_iter().enumerate() {
            sites[site][field] += amount;
        }
        let live = sites.iter().map(|site| site[3]).sum();
        if live > peak {
            peak = live;
            sites.iter_mut().for_each(|site| site[4] = site[3]);
        }
    }
    sites
}

fn counters_equal_the_model(prefix: &str) {
    let scratch = Scratch::with("scripted.c");
    // The sizes straddle the 64 KiB at which the block index changes its form.
    let size = prop_oneof![1 => Just(0), 8 => 1..64u64, 2 => 65_530..65_542u64, 1 => 100_000..3_000_000u64];
    let step = (0..THREADS, prop::option::weighted(0.6, 0..SITES), 0..SLOTS, size);
    let steps = prop::collection::vec(
        step.prop_map(|(thread, site, slot, size)| Step { thread, site, slot, size }),
        1..600,
    );
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&steps, |steps| {
        let line = |step: &Step| {
            format!(
                "{} {} {} {}\n",
                step.thread,
                step.site.map_or(-1, |site| site as i32),
                step.slot,
                step.size
            )
        };
        std::fs::write(scratch.path("script"), steps.iter().map(line).collect::<String>()).unwrap();
        scratch.sh(&format!("{prefix} memline run -o profile --overwrite -- ./program script")).succeeded();
        let report = scratch.report();
        report.assert_complete().assert_consistent();
        let found: [_; SITES] =
            std::array::from_fn(|site| FIELDS.map(|field| report.sum(&format!("site_{site}"), field)));
        prop_assert_eq!(found, model(&steps));
        prop_assert_eq!(&report.heap()["peak_error_bytes"], 0);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn counters_equal_a_model_with_frees_on_other_threads() {
    counters_equal_the_model("");
}

#[test]
fn counters_equal_the_model_over_jemalloc() {
    counters_equal_the_model("LD_PRELOAD=libjemalloc.so.2");
}

#[test]
fn contending_threads_keep_exact_counts_and_a_peak_within_its_stated_error() {
    let scratch = Scratch::with("contending.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    report.assert_complete().assert_consistent();
    assert_eq!(["allocations", "live_bytes"].map(|field| report.sum("site_churned", field)), [4_000_000, 0]);

    let (peak, error) = (number(&report.heap()["peak_bytes"]), number(&report.heap()["peak_error_bytes"]));
    let by_runtime =
        peak - report.sum("site_held", "at_peak_bytes") - report.sum("site_churned", "at_peak_bytes");
    let truth = by_runtime + 4 * (1_000_000 + 10 * 100);
    assert!((peak..=peak + error).contains(&truth), "{peak} + {error} misses {truth}");
    assert!(error <= 4 * 65_536);
}

#[test]
fn a_peak_after_the_contention_is_exact_again() {
    let scratch = Scratch::with("contending.c");
    scratch.profile("./program alone").succeeded();
    let report = scratch.report();
    assert_eq!(report.heap()["peak_error_bytes"], 0);
    assert_eq!(
        ["site_alone", "site_held", "site_churned"].map(|site| report.sum(site, "at_peak_bytes")),
        [100_000_000, 0, 0]
    );
}

pub const QUERY: &str = "'CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) \
    SELECT i, hex(i * 7919) AS name FROM n; CREATE INDEX by_name ON t(name); SELECT count(DISTINCT upper(name)) FROM t'";

#[test]
fn sqlites_peak_and_block_count_are_within_a_thousandth_of_dhats() {
    let scratch = Scratch::new();
    let command = format!("sqlite3 :memory: {QUERY}");
    let dhat =
        scratch.sh(&format!("valgrind --tool=dhat --run-libc-freeres=no {command}")).succeeded().stderr;
    let figures = |label: &str| -> Vec<f64> {
        let line = dhat.lines().find_map(|line| line.split_once(label)).unwrap().1.replace(',', "");
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    scratch.profile(&command).succeeded();
    let report = scratch.report();
    report.assert_consistent();
    for (field, theirs) in [("peak_bytes", figures("At t-gmax:")[0]), ("allocations", figures("Total:")[1])] {
        let ours = number(&report.heap()[field]) as f64;
        assert!((ours / theirs - 1.0).abs() < 0.001, "{field}: {ours} against {theirs}");
    }
}
