//! `heap.leaked = 0` passes for a clean program and fails for one byte, and suppressions say what they hid.

use serde_json::{Value, json};

use super::{check, check_budget, figures, program, write};
use crate::support::{Scratch, number};

/// Runs a command that cannot see the C library's debug symbols.
const WITHOUT_DEBUG_SYMBOLS: &str =
    r#"unshare -rm sh -c 'mount -t tmpfs none /usr/lib/debug && exec "$@"' -"#;

/// The leak check of `./program ARGUMENT`, profiled under `wrapper`.
fn leaks(scratch: &Scratch, wrapper: &str, argument: &str) -> Value {
    scratch
        .sh(&format!("{wrapper} memline run --overwrite -o profile -- ./program {argument} </dev/null"))
        .succeeded();
    check(scratch, "profile --max heap.leaked=0")["checks"][0].take()
}

#[track_caller]
fn assert_only_one_byte_leaks(builds: &[&str], name: &str) {
    let scratch = Scratch::new();
    for build in builds {
        scratch.sh(&format!("{build} {} -o program", program(name))).succeeded();
        let (clean, leaky) = (leaks(&scratch, "", ""), leaks(&scratch, "", "leak"));
        assert_eq!(
            [&clean["verdict"], &leaky["figure"]],
            [&json!("within"), &json!(1)],
            "{build}: {clean:#} {leaky:#}"
        );
    }
}

#[test]
fn the_c_librarys_own_blocks_are_no_leaks_and_those_it_hands_over_are() {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 -g {} -o program", program("clean.c"))).succeeded();
    let clean = leaks(&scratch, "", "");
    assert_eq!(clean["verdict"], "within", "{clean:#}");
    let clean = leaks(&scratch, WITHOUT_DEBUG_SYMBOLS, "");
    assert_eq!(clean["verdict"], "within", "{clean:#}");
    assert_eq!(leaks(&scratch, "", "kept")["verdict"], "within");
    for way in ["malloc", "strdup", "asprintf", "callback", "constructor"] {
        assert_eq!(leaks(&scratch, WITHOUT_DEBUG_SYMBOLS, way)["figure"], 1, "{way}");
    }
    for way in ["fopen", "opendir", "newlocale", "iconv_open"] {
        for wrapper in ["", WITHOUT_DEBUG_SYMBOLS] {
            assert_eq!(leaks(&scratch, wrapper, way)["verdict"], "over", "{way} {wrapper}");
        }
    }
}

#[test]
fn cpp_leaks_only_what_it_loses() {
    assert_only_one_byte_leaks(&["g++ -O2 -g", "g++ -O1 -static-libstdc++"], "clean.cpp");
}

#[test]
fn fortran_leaks_only_what_it_loses() {
    assert_only_one_byte_leaks(&["gfortran -g", "gfortran -O2 -fopenmp"], "clean.f90");
}

#[test]
fn openmp_leaks_only_what_it_loses() {
    assert_only_one_byte_leaks(&["gcc -g -fopenmp", "gcc -O2 -s -fopenmp"], "clean_openmp.c");
}

#[test]
fn rust_leaks_only_what_it_loses() {
    assert_only_one_byte_leaks(
        &["rustc --edition 2024 -g", "rustc --edition 2024 -O -C strip=debuginfo"],
        "clean.rs",
    );
}

#[test]
fn what_rusts_runtime_may_keep_in_a_stripped_program_is_in_doubt() {
    let scratch = Scratch::new();
    let source =
        "fn main() { std::env::args().nth(1).map(|_| std::hint::black_box(vec![1u8; 9000]).leak()); }";
    write(&scratch, "program.rs", source);
    scratch.sh("rustc -O -C strip=symbols program.rs").succeeded();
    assert_eq!(leaks(&scratch, "", "")["cause"]["code"], "no_debug_info");
    assert_eq!(check(&scratch, "profile --max heap.lost=0")["verdict"], "within");
    assert_eq!(check(&scratch, "profile --baseline profile")["verdict"], "within");
    assert_eq!(leaks(&scratch, "", "leak")["verdict"], "over");
}

#[test]
fn leak_sanitizers_files_match_functions_files_and_modules_and_are_accounted_for() {
    let scratch = figures("");
    let budget = "heap.leaked = 0\n[leaks]\nsuppression_files = ['lsan.supp']";
    for pattern in ["orge", "^forget$", "main", "gate/fig*.c", "/program$"] {
        write(&scratch, "lsan.supp", &format!("\u{feff}# known\r\n\r\n  leak:{pattern}\r\nleak:absent"));
        let answer = check_budget(&scratch, budget);
        let entry =
            json!({"rule": pattern, "origin": "lsan.supp:3", "kind": "heap", "bytes": 7, "blocks": 1});
        assert_eq!([&answer["verdict"], &answer["suppressed"][0]], [&json!("within"), &entry]);
        assert_eq!(answer["notes"], json!(["nothing was suppressed by lsan.supp:4"]));
    }
    write(&scratch, "lsan.supp", "leak:^orget\n");
    assert_eq!(check_budget(&scratch, budget)["verdict"], "over");
    assert_eq!(
        check_budget(&scratch, "heap.leaked = 0\n[leaks]\nsuppress = ['forget']")["verdict"],
        "within"
    );
}

#[test]
fn the_built_in_suppressions_are_listed_and_can_be_turned_off() {
    let scratch = figures("thread");
    let kept = number(&check_budget(&scratch, "heap.leaked = 7")["suppressed"][0]["bytes"]);
    assert_eq!(scratch.report().heap()["live_bytes"], 7 + kept);
    assert_eq!(
        check_budget(&scratch, "heap.leaked = 7\n[leaks]\nbuiltin = false")["checks"][0]["figure"],
        7 + kept
    );
}

#[test]
fn what_the_c_library_keeps_once_is_a_leak_when_it_piles_up() {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 -g -pthread {} -o program", program("repeated.c"))).succeeded();
    for wrapper in ["", WITHOUT_DEBUG_SYMBOLS] {
        let leaked = |way| number(&leaks(&scratch, wrapper, way)["figure"]);
        assert_eq!(leaked(""), 0, "{wrapper}");
        let table = leaked("one_unjoined");
        assert!((200..1000).contains(&table), "{table} {wrapper}");
        assert_eq!(leaked("unjoined"), 50 * table, "{wrapper}");
        // Each old value is `NAME=VALUEnn` with its null, and a tree's node of three pointers.
        assert_eq!(leaked("setenv"), 49 * (13 + 24), "{wrapper}");
        let streams = leaked("streams");
        assert!((50 * 4096..50 * 5000).contains(&streams), "{streams} {wrapper}");
        assert!(leaked("at_quick_exit") > 30_000 && leaked("atfork") > 30_000, "{wrapper}");
    }
}

#[test]
fn a_programs_own_names_are_never_taken_for_a_runtimes() {
    let scratch = Scratch::new();
    for flags in ["-g", ""] {
        scratch.sh(&format!("g++ {flags} -fno-builtin {} -o program", program("own_names.cpp"))).succeeded();
        assert_eq!(leaks(&scratch, "", "")["figure"], 127, "{flags}");
        let text = scratch.sh("memline report profile --at end --top 20").succeeded().stdout;
        assert!(text.contains("%  core::set_textdomain_name"), "{text}");
    }
    assert!(number(&leaks(&scratch, "", "locales")["figure"]) > 100 * 10_000);
}

#[test]
fn a_pattern_hides_the_same_blocks_as_it_does_from_leak_sanitizer() {
    let scratch = Scratch::new();
    let build = format!("g++ -g -fno-builtin {}", program("own_names.cpp"));
    scratch.sh(&format!("{build} -o program && {build} -fsanitize=leak -o sanitized")).succeeded();
    let leaked = |pattern| {
        write(&scratch, "lsan.supp", &format!("leak:{pattern}\n"));
        let budget = "heap.leaked = 0\n[leaks]\nsuppression_files = ['lsan.supp']";
        number(&check_budget(&scratch, budget)["checks"][0]["figure"])
    };
    leaks(&scratch, "", "");
    for (pattern, bytes) in [
        ("^long double* make<long double>()$", 16),
        ("operator new", 8 + 16 + 32),
        ("^operator new[](unsigned long)$", 32),
        ("__interceptor_malloc", 1 + 2 + 4 + 64),
        ("__GI___strdup", 64),
    ] {
        assert_eq!(127 - leaked(pattern), bytes, "{pattern}");
        // With no roots every block is lost. The C++ runtime's reserve for exceptions is one of them.
        let options =
            "suppressions=lsan.supp:use_globals=0:use_stacks=0:use_registers=0:fast_unwind_on_malloc=0";
        let report = scratch.sh(&format!("LSAN_OPTIONS={options} ./sanitized")).stderr;
        let row = report.lines().find_map(|line| line.strip_suffix(pattern)?.split_whitespace().nth(1));
        let theirs: u64 = row.unwrap_or_else(|| panic!("{pattern}: {report}")).parse().unwrap();
        assert!(theirs == bytes || (pattern.ends_with("malloc") && theirs > bytes), "{pattern}: {report}");
    }
    assert_eq!([leaked("double*make"), leaked("^malloc")], [127; 2], "only what is shown matches loosely");
    leaks(&scratch, WITHOUT_DEBUG_SYMBOLS, "");
    assert_eq!(leaked("__GI___strdup"), 127 - 64);
}
