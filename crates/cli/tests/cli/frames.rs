//! `memline frames` as a user meets it: exit statuses, the assume file, and both outputs.
//!
//! The analysis itself is tested in the `frames` crate.

use std::fs;

use serde_json::{Value, json};

use crate::support::{MEMLINE, Ran, Scratch, run, source};

const FACTS: &str = r#"# What the code cannot show
[external]
outside = "1.5 k"

[indirect]
dispatch = ["big"]

[recursion]
descend = 10

[dynamic]
grow = "64KiB"
"#;

/// Built from assembly, so that every figure can be read off the source and no compiler changes it.
struct Library(Scratch);

impl Library {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch
            .compile(&source("programs/frames.s"), &["-shared", "-nostdlib", "-Wl,-z,now", "-o", "lib.so"]);
        Self(scratch)
    }

    fn assume(&self, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path("facts.toml"), contents).unwrap();
        self
    }

    fn frames(&self, options: &str) -> Ran {
        run(self.0.command(MEMLINE).args(["frames", "lib.so"]).args(options.split_whitespace()))
    }

    fn json(&self, options: &str) -> Value {
        serde_json::from_str(&self.frames(&format!("--format json {options}")).stdout).unwrap()
    }
}

#[test]
fn the_exit_status_is_the_worse_verdict() {
    let library = Library::new();
    library.assume(FACTS);
    for (options, status) in [
        ("", 0),
        ("--entry everything", 0),
        ("--limit 9007", 1),
        ("--limit 9008", 2),
        ("--limit 65551 --assume facts.toml", 1),
        ("--limit 65552 --assume facts.toml", 0),
        ("--entry known --max 9120", 0),
        ("--entry known --max 9119", 1),
        ("--entry known --entry descend --max 1G", 2),
        ("--entry descend --max 1G --limit 8192", 1),
        ("--max 1G", 2),
        ("--max 1G --assume facts.toml", 0),
    ] {
        let ran = library.frames(options);
        assert_eq!((ran.status, &*ran.stderr), (status, ""), "{options}\n{}", ran.stdout);
    }
}

#[test]
fn a_mistake_is_an_error_and_never_a_pass() {
    let library = Library::new();
    for (options, message) in [
        ("--entry known --entry worker_* --max 1G", "no function matches `worker_*`"),
        ("--entry outside --max 1G", "no function matches `outside`"),
        ("--assume absent.toml", "cannot read absent.toml"),
        ("--debug-dir absent", "absent is not a directory"),
        ("--limit 8.192", "must be whole"),
        ("--limit 8kilos", "expected a size"),
        ("--limit 99999999T", "too large"),
        ("absent.so", "absent.so: No such file"),
    ] {
        let ran = library.frames(options);
        assert_eq!((ran.status, &*ran.stdout), (2, ""), "{options}");
        assert!(ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn sizes_have_the_units_of_coreutils() {
    let library = Library::new();
    for (size, bytes) in [("8192", 8192), ("8K", 8192), ("8kib", 8192), ("8kB", 8000), ("1.5MiB", 3 << 19)] {
        assert_eq!(library.json(&format!("--limit {size}"))["limit"]["bytes"], bytes, "{size}");
    }
}

#[test]
fn the_json_has_every_function_and_the_path_of_each_entry() {
    let library = Library::new();
    let report = library.json("--entry known");
    let functions = report["functions"].as_array().unwrap();
    assert_eq!(functions.len(), 8);
    let mut grow = functions.iter().find(|function| function["name"] == "grow").unwrap().clone();
    assert!(grow["address"].take().is_u64());
    assert_eq!(
        grow,
        json!({"name": "grow", "file": "lib.so", "address": null, "frame_bytes": 16, "dynamic": true,
               "worst_case_bytes": 16, "unknown": ["dynamic"], "unwind_info": true})
    );
    let step = |name, bytes, share| json!({"name": name, "file": "lib.so", "bytes": bytes, "share": share});
    assert_eq!(
        report["entries"][0]["path"],
        json!([step("known", 112, "frame"), step("forward", 0, "tail_call"), step("big", 9008, "frame")])
    );
    assert_eq!(library.json("--top 3")["omitted_functions"], 5);
}

#[test]
fn an_assume_file_reads_the_same_however_it_was_saved() {
    let library = Library::new();
    let windows = format!("\u{feff}{}", FACTS.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [FACTS.as_bytes(), windows.as_bytes(), &utf16] {
        let report = library.assume(contents).json("--assume facts.toml --entry everything --entry descend");
        let worst_cases = [0, 1].map(|entry| report["entries"][entry]["worst_case_bytes"].clone());
        assert_eq!(worst_cases, [32 + 16 + 65536, 10 * 208 + 1536]);
    }
}

#[test]
fn an_error_in_the_assume_file_shows_its_line() {
    let library = Library::new();
    for (right, wrong, message) in [
        ("[recursion]", "[recusion]", "unknown key `recusion`"),
        ("descend = 10", "decend = 10", "did you mean `descend`?"),
        ("descend = 10", "descend = 0", "1 or more"),
        ("descend = 10", "descend.part.0 = 10", "goes in quotes"),
        ("descend = 10", "lazy_binding = 0", "above the first [table]"),
        (r#"dispatch = ["big"]"#, r#"dispatch = ["big", "on_*"]"#, "no function matches `on_*`"),
        (r#"grow = "64KiB""#, "grow = 64KiB", "in quotes"),
        (r#"grow = "64KiB""#, r#"grow = "1,5 k""#, "did you mean `1.5 k`?"),
        (r#"grow = "64KiB""#, "grow = -1", "cannot be negative"),
    ] {
        let ran = library.assume(FACTS.replace(right, wrong)).frames("--assume facts.toml");
        let line = 1 + FACTS.lines().position(|line| line == right).unwrap();
        assert_eq!(ran.status, 2);
        for expected in [message, &format!("facts.toml:{line}:"), &format!("{line} | {wrong}")] {
            assert!(ran.stderr.contains(expected), "no {expected:?} in\n{}", ran.stderr);
        }
    }
}

#[test]
fn control_characters_in_a_name_reach_no_output() {
    let library = Library::new();
    let name = "big\x1b[2J\u{9b}\x7f\x07";
    run(library.0.command("objcopy").args(["--redefine-sym", &format!("big={name}"), "lib.so"])).succeeded();
    for options in
        ["--limit 1 --max 1 --entry *", "--top all --entry big*", "--format json", "--entry big?[2J...."]
    {
        let Ran { stdout, stderr, .. } = library.frames(options);
        let all = stdout + &stderr;
        assert!(all.contains("[2J") && !all.contains(|c: char| c.is_control() && c != '\n'), "{all:?}");
    }
    assert_eq!(library.json("")["functions"][0]["name"], name);
}

#[test]
fn the_text_says_what_is_unknown_and_where() {
    insta::assert_snapshot!(Library::new().frames("--limit 8192 --entry everything --max 64KiB").stdout);
}

#[test]
fn the_text_shows_what_was_assumed_on_a_path() {
    insta::assert_snapshot!(
        Library::new().assume(FACTS).frames("--entry descend --assume facts.toml --max 4k").stdout
    );
}

#[test]
fn a_large_program_with_many_entries_fits_a_screen() {
    let out =
        run(Scratch::new().command(MEMLINE).args(["frames", MEMLINE, "--entry", "*parse*", "--max", "1G"]))
            .stdout;
    assert!(out.contains("smaller calls") && out.lines().count() <= 45, "{out}");
    assert!(out.lines().all(|line| line.chars().count() <= 100), "{out}");
}
