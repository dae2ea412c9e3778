//! `check --baseline`, and the saved form of a baseline.

use serde_json::json;

use super::{assert_doubts, builds, built, check, culprit, figures, write};
use crate::support::{list, source};

#[test]
fn a_baseline_is_a_budget_by_itself_and_blames_what_grew() {
    let scratch = builds(&[("old", "-g"), ("moved", "-g -DMOVED"), ("new", "-g -DGROWN")]);
    let sample = source("samples/version-1.baseline").display().to_string();
    for baseline in ["old.profile", &sample] {
        assert_eq!(check(&scratch, &format!("moved.profile --baseline {baseline}"))["verdict"], "within");
        // The largest owner is make_table, which did not change.
        let over = check(&scratch, &format!("new.profile --baseline {baseline} --max heap.peak=65000"));
        assert_eq!([&culprit(&over)["function"], &culprit(&over)["line"]], [&json!("fill"), &json!(22)]);
        let peak = list(&over["checks"])[1..].iter().find(|check| check["metric"] == "heap.peak").unwrap();
        assert_eq!(
            [&peak["baseline"], &peak["limit"], &peak["figure"]],
            [64_350, 64_350 + 64_350 / 20, 69_300]
        );
    }
    for (settings, verdict) in [
        ("tolerance = '8%'", "within"),
        ("tolerance = '4950 B'", "within"),
        ("tolerance = '4949 B'", "over"),
        ("metrics = ['heap.allocations']", "within"),
        ("stack.frame = '50%'", "over"),
    ] {
        write(&scratch, "memline.toml", &format!("[baseline]\nfile = 'old.profile'\n{settings}"));
        assert_eq!(check(&scratch, "new.profile")["verdict"], verdict, "{settings}");
    }
}

#[test]
fn a_saved_baseline_is_the_same_after_a_rebuild_and_one_command_updates_it() {
    let scratch =
        builds(&[("old", "-g"), ("again", "-g -O2 -fno-optimize-sibling-calls"), ("new", "-g -DGROWN")]);
    write(&scratch, "memline.toml", "[baseline]\nfile = 'kept'");
    let saved = |profile: &str| {
        scratch.sh(&format!("cd old && memline baseline ../{profile} && cat ../kept")).succeeded().stdout
    };
    let sample = std::fs::read_to_string(source("samples/version-1.baseline")).unwrap();
    let first = saved("old.profile");
    assert_eq!(saved("again.profile"), first);
    let (rss, others): (Vec<_>, Vec<_>) = first.lines().partition(|line| line.starts_with("rss.peak = "));
    // The sample is from before there was a leak scan.
    let with_lost = sample
        .replace("heap.peak", "heap.lost = 0\nheap.peak")
        .replace("bytes allocated", "bytes allocated, any bytes lost");
    assert_eq!((rss.len(), others), (1, with_lost.lines().collect()));
    assert_eq!(check(&scratch, "new.profile")["verdict"], "over");
    saved("new.profile");
    assert_eq!(check(&scratch, "new.profile")["verdict"], "within");

    scratch
        .sh("memline baseline old.profile -o memline.toml")
        .said(2, "is not a saved baseline, so it is not replaced");
    write(&scratch, "kept", &sample.replace("baseline = 1", "baseline = 2"));
    scratch.sh("memline check old.profile").said(2, "version 2, which needs a newer memline");
    write(&scratch, "kept", &sample[..sample.find("owners").unwrap()]);
    scratch.sh("memline check old.profile").said(2, "needs a `name` and `owners`");
}

#[test]
fn a_baseline_that_is_not_of_the_same_whole_run_cannot_pass_anything() {
    let scratch = figures("");
    scratch
        .sh("memline run -o crashed -- ./program abort; memline run -o more -- sh -c './program; true'")
        .succeeded();
    assert_doubts(&check(&scratch, "profile --baseline crashed"), "bad_baseline", "killed by signal 6");
    assert_doubts(
        &check(&scratch, "more --baseline profile"),
        "bad_baseline",
        "`sh` ran and is not in the baseline",
    );
    assert_doubts(
        &check(&scratch, "profile --baseline more"),
        "bad_baseline",
        "`sh` is in the baseline and did not run",
    );
    scratch.sh("memline baseline crashed").said(2, "killed by signal 6");
    scratch.sh("memline baseline profile").succeeded();
    write(&scratch, "memline.toml", "[baseline]\nfile = 'memline.baseline'\nmetrics = ['stack.peak']");
    assert_doubts(&check(&scratch, "profile"), "bad_baseline", "has no stack.peak");
}

#[test]
fn growth_inside_a_reservation_fails_by_rss_unless_the_baseline_is_older_than_that_figure() {
    let scratch = built("gcc", "reservation.c");
    scratch.sh("memline run -o small -- ./program 10 && memline baseline small").succeeded();
    scratch.sh("memline run -o again -- ./program 10 && memline run -o large -- ./program 300").succeeded();
    assert_eq!(check(&scratch, "again --baseline memline.baseline")["verdict"], "within");
    assert_eq!(check(&scratch, "large --baseline memline.baseline")["verdict"], "over");
    scratch.sh("sed -i /^rss/d memline.baseline").succeeded();
    let older = check(&scratch, "large --baseline memline.baseline");
    assert!(
        older["verdict"] == "within" && older["notes"][0].as_str().unwrap().contains("rss.peak"),
        "{older:#}"
    );
}

#[test]
fn a_wrapper_that_execs_is_held_to_its_own_figures() {
    let scratch = figures("");
    scratch.sh("memline run -o wrapped -- env A=b ./program && memline baseline wrapped").succeeded();
    assert_eq!(check(&scratch, "wrapped --baseline memline.baseline")["verdict"], "within");
}
