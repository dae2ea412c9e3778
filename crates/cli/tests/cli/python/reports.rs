//! What reports, filters, budgets and diffs make of Python's frames.

use super::{DEBIAN, program};
use crate::gate::{check, check_budget, culprit, write};
use crate::support::{Scratch, list, number};

const MIB: u64 = 1 << 20;

/// A folder in which `job.py` can import `package`, which is installed.
fn with_package() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("mkdir -p lib/site-packages/package && cp {} .", program("job.py"))).succeeded();
    let package =
        "def decode(size):\n    return _buffer(size)\ndef _buffer(size):\n    return bytearray(size)";
    write(&scratch, "lib/site-packages/package/__init__.py", package);
    scratch
}

fn record(scratch: &Scratch, profile: &str, arguments: &str) {
    let run =
        format!("PYTHONPATH=$PWD/lib/site-packages memline run -o {profile} -- {DEBIAN} -S -B {arguments}");
    scratch.sh(&run).succeeded();
}

#[track_caller]
fn assert_shows(scratch: &Scratch, command: &str, parts: &[&str]) -> String {
    let text = scratch.sh(command).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
    text
}

#[test]
fn the_owner_is_the_users_line_and_the_interpreter_folds_away() {
    let scratch = with_package();
    record(&scratch, "profile", "job.py 10");
    let owners =
        ["Cache.load job.py:14 via package (decode) from work job.py:18", "Cache.load job.py:13 from work"];
    assert_shows(&scratch, "memline report profile --sort peak", &owners);
    let full = assert_shows(&scratch, "memline report profile --full", &["_buffer", "job.py:21"]);
    assert!(!full.contains("_PyEval_EvalFrameDefault"), "{full}");
    assert_shows(&scratch, "memline report profile --group-by function", &["40.0 MiB", "Cache.load job.py"]);
    assert_shows(
        &scratch,
        "memline report profile --format folded",
        &["<module>;work;Cache.load;decode;_buffer"],
    );
}

#[test]
fn filters_and_scopes_take_functions_files_and_packages() {
    let scratch = with_package();
    record(&scratch, "profile", "job.py 10");
    for (key, name, mebibytes) in [
        ("function", "Cache.load", 40),
        ("function", "_buffer", 30),
        ("module", "package", 30),
        ("module", "job.py", 40),
    ] {
        let report = scratch.report_with(&format!("--{key} {name}"));
        let held: u64 = report.sites("heap").iter().map(|site| number(&site["at_peak_bytes"])).sum();
        assert_eq!(held / MIB, mebibytes, "{name}");
        let limit = |most| check_budget(&scratch, &format!("{key} = '{name}'\nheap.at_peak = '{most} MiB'"));
        assert_eq!(
            [&limit(mebibytes)["verdict"], &limit(mebibytes + 1)["verdict"]],
            ["over", "within"],
            "{name}"
        );
    }
    assert_eq!(culprit(&check(&scratch, "profile --max heap.peak=1MiB"))["line"], 14);
}

#[test]
fn a_diff_names_the_line_that_grew() {
    let scratch = with_package();
    record(&scratch, "old", "job.py 10");
    record(&scratch, "new", "job.py 25");
    assert_shows(&scratch, "memline diff old new", &["+15.0 MiB", "Cache.load job.py:13"]);
    let answer = check(&scratch, "new --baseline old");
    assert_eq!(
        (&culprit(&answer)["function"], number(&culprit(&answer)["line"])),
        (&"Cache.load".into(), 13)
    );
}

#[test]
fn a_suppression_takes_a_python_function() {
    let scratch = with_package();
    write(
        &scratch,
        "leak.py",
        "import ctypes\ndef forget():\n    ctypes.CDLL(None).malloc(3 << 20)\nforget()",
    );
    record(&scratch, "profile", "leak.py");
    assert_eq!(culprit(&check(&scratch, "profile --max heap.leaked=2MiB"))["function"], "forget");
    write(&scratch, "known.supp", "leak:^forget$\n");
    write(
        &scratch,
        "memline.toml",
        "[leaks]\nsuppression_files = ['known.supp']\n[[budget]]\nheap.leaked = '2 MiB'",
    );
    let answer = check(&scratch, "profile");
    assert_eq!(answer["verdict"], "within", "{answer:#}");
    assert!(list(&answer["suppressed"]).iter().any(|entry| number(&entry["bytes"]) >= 3 * MIB));
}

#[test]
fn a_module_of_the_users_own_build_is_the_owner_at_its_line() {
    let scratch = with_package();
    write(
        &scratch,
        "own.c",
        "#include <stdlib.h>\nvoid *kept;\nvoid grow(void) {\n  kept = calloc(20, 1 << 20);\n}",
    );
    write(&scratch, "use.py", "import ctypes\nctypes.CDLL('./own.so').grow()");
    scratch.sh("gcc -g -shared -fPIC own.c -o own.so").succeeded();
    record(&scratch, "profile", "use.py");
    assert_shows(&scratch, "memline report profile --sort peak", &["grow own.c:4", "<module> use.py:2"]);
}
