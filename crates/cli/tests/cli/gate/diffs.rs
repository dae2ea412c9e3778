//! `memline diff`, on the builds of `builds.c`.

use serde_json::{Value, json};

use super::builds;
use crate::support::{Scratch, list};

fn diff(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&scratch.sh(&format!("memline diff {arguments} --format json")).succeeded().stdout)
        .unwrap()
}

/// Each changed owner: what became of it, its function, and its bytes at the peak before and after.
fn owners(diff: &Value) -> Vec<String> {
    let shown = |owner: &Value| {
        let function = owner["frames"][0]["function"].as_str().unwrap();
        let change = owner["change"].as_str().unwrap();
        format!("{change} {function} {} {}", owner["old"]["at_peak_bytes"], owner["new"]["at_peak_bytes"])
    };
    list(&diff["programs"]).iter().flat_map(|program| list(&program["owners"])).map(shown).collect()
}

#[test]
fn moved_lines_inlining_and_renaming_change_nothing_with_or_without_debug_information() {
    let scratch = builds(&[("old", "-g"), ("moved", "-g -DMOVED"), ("bare", "-DMOVED")]);
    for arguments in ["old.profile moved.profile", "old.profile bare.profile", "bare.profile old.profile"] {
        assert_eq!(owners(&diff(&scratch, arguments)), [""; 0], "{arguments}");
    }
    assert_eq!(scratch.sh("memline diff old.profile old.profile").succeeded().stdout, "Nothing changed.\n");
}

#[test]
fn what_grew_came_and_went_is_found_to_the_line_and_the_caller() {
    let scratch = builds(&[("old", "-g -DMOVED"), ("new", "-g -DGROWN")]);
    let forward = diff(&scratch, "old.profile new.profile");
    assert_eq!(owners(&forward), ["grew fill 24000 27000", "came remember 0 2000", "went banner 50 0"]);
    let program = &forward["programs"][0];
    let frames = &program["owners"][0]["frames"];
    assert_eq!([&frames[0]["line"], &frames[1]["function"]], [&json!(22), &json!("reload")]);
    let peak = json!({"metric": "heap.peak", "scope": {}, "change": "grew", "old": 64_350, "new": 69_300});
    assert_eq!(program["figures"][0], peak);
    let backward = owners(&diff(&scratch, "new.profile old.profile"));
    assert_eq!(backward, ["shrank fill 27000 24000", "went remember 2000 0", "came banner 0 50"]);

    // A saved baseline has none of the figures that vary between runs.
    scratch.sh("memline baseline old.profile").succeeded();
    let shown = |format| {
        scratch.sh(&format!("memline diff memline.baseline new.profile --format {format}")).succeeded().stdout
    };
    insta::assert_snapshot!(shown("text") + "\n" + &shown("markdown"));
}

#[test]
fn regions_and_threads_that_changed_are_listed() {
    let scratch = super::figures("");
    scratch.sh("memline run -o new -- ./program thread && memline run -o other -- true").succeeded();
    let has = |arguments: &str, scope: Value, change: &str| {
        let answer = diff(&scratch, arguments);
        list(&answer["programs"][0]["figures"])
            .iter()
            .any(|figure| figure["scope"] == scope && figure["change"] == change)
    };
    assert!(has("profile new", json!({"thread": "worker"}), "came"));
    assert!(has("profile other", json!({"region": "step"}), "went"));
    assert!(!has("profile new", json!({"region": "step"}), "grew"));
}

#[test]
fn rss_and_the_row_of_its_ledger_that_grew_are_listed() {
    let scratch = super::built("gcc", "resident.c");
    scratch.sh("memline run -o old -- ./program 1 && memline run -o new -- ./program 41").succeeded();
    let answer = diff(&scratch, "old new");
    for scope in [json!({}), json!({"ledger": "live heap"})] {
        let is_wanted = |figure: &&Value| figure["metric"] == "rss.peak" && figure["scope"] == scope;
        let figure = list(&answer["programs"][0]["figures"]).iter().find(is_wanted);
        let side = |side: &str| crate::support::number(&figure.expect("RSS changed")[side]);
        assert!((side("new") - side("old")).abs_diff(40 << 20) < 4 << 20, "{answer:#}");
    }
}

#[test]
fn two_elf_files_are_compared_by_their_frames() {
    let scratch = builds(&[("old", "-mno-red-zone"), ("new", "-mno-red-zone -DGROWN")]);
    let answer = diff(&scratch, "old/program new/program");
    let changes: Vec<_> = list(&answer["functions"])
        .iter()
        .map(|function| format!("{} {}", function["change"], function["name"]))
        .collect();
    assert_eq!(changes, [r#""grew" "shuffle""#, r#""came" "remember""#, r#""went" "banner""#]);
    let frame = |side: &str| crate::support::number(&answer["functions"][0][side]["frame_bytes"]);
    assert_eq!(frame("new") - frame("old"), 8000);
    assert!(scratch.sh("memline diff old/program new/program").stdout.contains("+8,000  shuffle"));
    scratch.sh("memline diff old/program new.profile").said(2, "give two ELF files or two profiles");
    scratch.sh("memline diff absent new.profile").said(2, "no profile or baseline at absent");
}
