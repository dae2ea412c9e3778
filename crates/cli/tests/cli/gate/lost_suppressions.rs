//! What suppressions cover under `heap.lost`, and real programs against Valgrind.

use serde_json::{Value, json};

use super::{check, check_budget, program, write};
use crate::support::{MEMLINE, Scratch, list, number, source};

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -g -fno-builtin {flags} {} -o program", program("lost_holders.c"))).succeeded();
    scratch
}

fn profile(scratch: &Scratch, argument: &str) {
    scratch.sh(&format!("memline run --overwrite -o profile -- ./program {argument}")).succeeded();
}

fn figure(answer: &Value) -> u64 {
    number(&answer["checks"][0]["figure"])
}

#[test]
fn a_pattern_covers_what_hangs_from_its_block_as_in_leak_sanitizer() {
    let scratch = built("");
    scratch.sh(&format!("gcc -g -fsanitize=leak {} -o sanitized", program("lost_holders.c"))).succeeded();
    profile(&scratch, "");
    // A holder of 16 bytes points to a leaf of 100, and a loner has 1.
    for (pattern, lost) in [("absent", 117), ("make_leaf", 17), ("make_loner", 116), ("make_holder", 1)] {
        write(&scratch, "lsan.supp", &format!("leak:{pattern}\n"));
        let answer = check_budget(&scratch, "heap.lost = 0\n[leaks]\nsuppression_files = ['lsan.supp']");
        assert_eq!(figure(&answer), lost, "{pattern}");
        let options = "suppressions=lsan.supp:fast_unwind_on_malloc=0:use_stacks=0:use_registers=0";
        let theirs = scratch.sh(&format!("LSAN_OPTIONS={options} ./sanitized")).stderr;
        assert!(theirs.contains(&format!("LeakSanitizer: {lost} byte(s) leaked")), "{pattern}: {theirs}");
    }
}

#[test]
fn a_programs_own_suppressions_count_only_for_what_is_lost_and_bad_lines_are_passed_over() {
    let scratch = built("-DOWN_SUPPRESSIONS");
    profile(&scratch, "");
    assert_eq!(scratch.report().heap()["lost_bytes"], 1);
    let answer = check(&scratch, "profile --max heap.lost=0");
    assert_eq!(figure(&answer), 1);
    let entry = &list(&answer["suppressed"])[0];
    assert_eq!(
        [&entry["rule"], &entry["origin"], &entry["bytes"]],
        [&json!("^make_holder$"), &json!("__lsan_default_suppressions"), &json!(116)]
    );
    assert_eq!(figure(&check(&scratch, "profile --max heap.leaked=0")), 117);
}

#[test]
fn what_the_c_library_hands_over_or_lets_go_is_the_programs_loss() {
    let scratch = built("");
    // An `addrinfo` of 48 bytes has its `sockaddr_in` of 16 in the same block.
    for (way, lost) in [("getaddrinfo", 48 + 16), ("strdup", 8), ("putenv", 9)] {
        profile(&scratch, way);
        assert_eq!(figure(&check(&scratch, "profile --max heap.lost=0")), lost, "{way}");
    }
}

#[test]
fn real_programs_lose_what_valgrind_says() {
    let script = source("../../../bench/valgrind_leaks.py");
    let command = format!("/usr/bin/python3 -B {} --memline {MEMLINE} ls sort diff gcc", script.display());
    let table = Scratch::new().sh(&command).succeeded().stdout;
    let rows: Vec<_> = table.lines().skip(2).collect();
    let losers = rows.iter().filter(|row| !row.contains("| 0 | 0 |")).count();
    assert!(rows.len() == 4 && (1..4).contains(&losers), "{table}");
}
