//! `heap.lost` in budgets, baselines, diffs and `init`.

use serde_json::{Value, json};

use super::{assert_doubts, built, check, check_budget, culprit, write};
use crate::jobs::{OPEN_MPI, launch};
use crate::lost::keepers;
use crate::support::{Scratch, list, source};

fn figure(scratch: &Scratch, scope: &str) -> Value {
    check_budget(scratch, &format!("{scope}\nheap.lost = 0"))["checks"][0]["figure"].clone()
}

fn state(scratch: &Scratch, profile: &str) -> String {
    let json = scratch.sh(&format!("memline report {profile} --format json")).succeeded().stdout;
    let report: Value = serde_json::from_str(&json).unwrap();
    report["processes"][0]["leak_scan"]["state"].as_str().unwrap().to_owned()
}

#[test]
fn a_failure_puts_what_hangs_from_a_lost_block_beneath_it() {
    let scratch = keepers("");
    assert_eq!(check(&scratch, "profile --max heap.lost=4024")["verdict"], "within");
    let answer = check(&scratch, "profile --max heap.lost=4023");
    let owners = list(&answer["checks"][0]["owners"]);
    let named = |owner: &Value, field: &str| json!([owner["frames"][0]["function"], owner[field]]);
    assert_eq!(
        json!([
            named(&owners[0], "figure"),
            named(&owners[0]["indirectly_lost"][0], "bytes"),
            named(&owners[1], "figure")
        ]),
        json!([["lose_tree", 3024], ["make_leaf", 3000], ["lose_buffer", 1000]])
    );
    for format in ["text", "markdown", "junit"] {
        let shown = scratch.sh(&format!("memline check profile --max heap.lost=0 --format {format}")).stdout;
        assert!(shown.contains("2.93 KiB in 3 blocks indirectly, from"), "{shown}");
    }
    let scopes =
        ["function = 'make_leaf'", "function = 'lose_tree'", "function = 'fill_cache'", "module = 'program'"];
    assert_eq!(scopes.map(|scope| figure(&scratch, scope)), [3000, 3024, 0, 4024]);
    let excused = check_budget(&scratch, "heap.lost = 3024\n[leaks]\nsuppress = ['lose_buffer']");
    assert_eq!(json!([excused["verdict"], excused["suppressed"][0]["bytes"]]), json!(["within", 1000]));
}

#[test]
fn a_region_answers_for_what_was_allocated_in_it() {
    let scratch = built("gcc", "lost_in_region.c");
    scratch.profile("./program").succeeded();
    assert_eq!([figure(&scratch, "region = 'step'"), figure(&scratch, "")], [100, 111]);
}

#[test]
fn a_thread_that_was_not_stopped_makes_the_figure_uncertain_either_way() {
    let scratch = built("gcc", "lost_in_region.c");
    scratch.profile("./program deaf").said(0, "uncertain: the scan could not stop 1 thread");
    for limit in [0, 111] {
        assert_doubts(
            &check(&scratch, &format!("profile --max heap.lost={limit}")),
            "unheld_threads",
            "uncertain",
        );
    }
    let saved = scratch.sh("memline baseline profile && cat memline.baseline").succeeded().stdout;
    assert!(!saved.contains("heap.lost"), "{saved}");
}

#[test]
fn a_failure_of_leaked_says_what_is_lost_and_who_keeps_the_rest() {
    let scratch = keepers("");
    let answer = check(&scratch, "profile --max heap.leaked=0");
    let owners = list(&answer["checks"][0]["owners"]);
    let figures =
        |owner: &Value| json!([owner["frames"][0]["function"], owner["figure"], owner["lost_bytes"]]);
    assert_eq!(
        [&owners[0], &owners[3]].map(figures),
        [json!(["make_leaf", 3000, 3000]), json!(["make_value", 90000, 0])]
    );
    assert_eq!(owners[3]["chain"]["root"]["description"], "the global cache+8 in program");
    assert_eq!(owners[3]["chain"]["through"][1]["blocks"], 3);

    assert_eq!(culprit(&check(&scratch, "profile --max heap.leaked=5000"))["function"], "make_value");

    scratch.sh("memline run -o unscanned --leak-scan never -- ./program").succeeded();
    let unscanned = check(&scratch, "unscanned --max heap.leaked=0");
    assert_eq!(unscanned["checks"][0]["figure"], answer["checks"][0]["figure"]);
    scratch
        .sh("memline run -o clean --max heap.leaked=0 -- ./program clean")
        .said(121, "kept by the global cache+8 in program");
}

#[test]
fn what_was_not_scanned_neither_passes_nor_fails() {
    let scratch = keepers("abort");
    assert_doubts(&check(&scratch, "profile --max heap.lost=0"), "cut_short", "signal 6");
    for (options, mode, code, words) in [
        ("--leak-scan never", "", "not_scanned", "without --leak-scan never"),
        ("--leak-scan never", "clean", "not_scanned", "without --leak-scan never"),
        ("--sample-bytes 64", "", "sampled", "without --sample-bytes"),
    ] {
        let run =
            format!("memline run -o profile --overwrite {options} --max heap.lost=0 -- ./program {mode}");
        scratch.sh(&run).said(122, "could not tell");
        assert_doubts(&check(&scratch, "profile --max heap.lost=0"), code, words);
    }
    scratch.sh("memline run -o empty --leak-scan never --max heap.lost=0 -- ./program empty").succeeded();
    let older = Scratch::with_sample("version-1");
    assert_doubts(&check(&older, "profile --max heap.lost=1GiB"), "not_scanned", "run the program again");
}

#[test]
fn a_budget_or_a_baseline_with_the_metric_scans_a_heap_that_is_too_large_to_scan_unasked() {
    let scratch = keepers("many");
    assert_eq!(state(&scratch, "profile"), "too_large");
    assert_doubts(&check(&scratch, "profile --max heap.lost=0"), "not_scanned", "--leak-scan always");
    write(&scratch, "scoped.toml", "[[budget]]\nfunction = 'lose_buffer'\nheap.lost = 1000");
    scratch.sh("memline run -o scanned --budget scoped.toml -- ./program many").succeeded();
    scratch.sh("memline baseline scanned -o with && memline baseline profile -o without").succeeded();
    for (baseline, expected) in
        [("with", "done"), ("scanned", "done"), ("without", "too_large"), ("profile", "too_large")]
    {
        write(&scratch, "held.toml", &format!("[baseline]\nfile = '{baseline}'"));
        scratch.sh("memline run -o held --overwrite --budget held.toml -- ./program many").succeeded();
        assert_eq!(state(&scratch, "held"), expected, "{baseline}");
    }

    let usual = check(&scratch, "profile --baseline with");
    assert!(
        usual["verdict"] == "within"
            && usual["notes"][0].as_str().unwrap().contains("only through heap.leaked")
    );
    write(&scratch, "memline.toml", "[baseline]\nfile = 'with'\nmetrics = ['heap.lost']");
    assert_doubts(&check(&scratch, "profile"), "not_scanned", "--leak-scan always");
}

#[test]
fn a_child_answers_for_its_own_losses_and_an_exec_loses_nothing() {
    let scratch = keepers("family");
    let report = scratch.report();
    let lost =
        |process: &Value| json!([process["leak_scan"]["state"], process["memory"]["heap"]["lost_bytes"]]);
    assert_eq!(
        Value::from_iter(report.processes().iter().map(lost)),
        json!([["done", 4024], ["done", 77], ["exec", null], ["done", null]])
    );
    assert_eq!(check(&scratch, "profile --max heap.lost=4024")["verdict"], "within");
    assert_eq!(figure(&scratch, "per = 'node'"), 4024 + 77);
    scratch
        .sh("memline run -o shell --max heap.lost=0 -- sh -c './program clean; exec ./program clean'")
        .succeeded();
}

#[test]
fn each_rank_is_held_to_the_limit_and_a_job_has_their_sum() {
    let scratch = keepers("");
    let job = format!("{} -n 2 memline run -o profile --max heap.lost=4024 -- ./program", OPEN_MPI.local);
    scratch.sh("rm -r profile").succeeded();
    launch(&scratch, &job).said(0, "7.86 KiB in 12 blocks, most in program (rank");
    assert_eq!(scratch.report().0["job"]["lost_bytes"], 2 * 4024);
    assert_eq!(scratch.report_with("--rank 1").sum("make_leaf", "lost_bytes"), 3000);
}

#[test]
fn a_small_loss_fails_a_baseline_and_leads_a_diff() {
    let scratch = keepers("");
    scratch
        .sh("memline run -o more -- ./program more && memline run -o clean -- ./program clean")
        .succeeded();
    scratch.sh("memline baseline profile && memline run -o never --leak-scan never -- ./program").succeeded();
    let sample = source("samples/version-1-lost.baseline").display().to_string();
    write(&scratch, "memline.toml", "[baseline]\ntolerance = '0.1%'");
    for baseline in ["profile", "memline.baseline", &sample] {
        let answer = check(&scratch, &format!("more --baseline {baseline}"));
        let first = &answer["checks"][0];
        assert_eq!(
            json!([first["metric"], first["baseline"], first["figure"]]),
            json!(["heap.lost", 4024, 4039])
        );
        assert_eq!(culprit(&answer)["function"], "lose_name");
    }
    assert_doubts(&check(&scratch, "never --baseline profile"), "not_scanned", "turned off");
    let unheld = check(&scratch, "more --baseline never");
    assert_eq!(json!([unheld["verdict"], unheld["notes"]]), json!(["within", []]));

    let diff = |sides: &str| -> Value {
        serde_json::from_str(&scratch.sh(&format!("memline diff {sides} --format json")).succeeded().stdout)
            .unwrap()
    };
    let fixed = &diff("memline.baseline clean")["programs"][0];
    assert_eq!(fixed["figures"][0]["metric"], "heap.lost");
    assert_eq!(
        [&fixed["owners"][0]["old"]["lost_bytes"], &fixed["owners"][0]["new"]["lost_bytes"]],
        [3000, 0]
    );
    let half_known = diff("never profile");
    assert!(
        list(&half_known["programs"]).iter().all(|program| list(&program["owners"]).is_empty()),
        "{half_known:#}"
    );
}

#[test]
fn a_baseline_allows_for_stale_pointers_only_while_no_more_is_left() {
    let scratch = keepers("");
    scratch
        .sh("memline run -o forget -- ./program forget && memline run -o clean -- ./program clean")
        .succeeded();
    // 300 bytes are 7 % of 4,024.
    assert_eq!(check(&scratch, "forget --baseline profile")["verdict"], "within");
    assert_eq!(check(&scratch, "forget --baseline clean")["verdict"], "over");
    write(&scratch, "memline.toml", "[baseline]\nmetrics = ['heap.lost']");
    assert_eq!(check(&scratch, "forget --baseline profile")["verdict"], "over");
}

#[test]
fn a_first_budget_forbids_any_loss_and_leaves_the_metric_out_where_it_is_unknown() {
    let scratch = keepers("clean");
    let budget = scratch.sh("memline init profile && cat memline.toml").succeeded().stdout;
    assert!(budget.contains("[[budget]]\nheap.lost = 0 "), "{budget}");
    scratch.sh("memline run -o lossy --budget memline.toml -- ./program").said(121, "lost by:");
    let script = "memline run -o never --leak-scan never -- ./program && memline init never -o other.toml && cat other.toml";
    assert!(!scratch.sh(script).succeeded().stdout.contains("heap.lost"));
}
