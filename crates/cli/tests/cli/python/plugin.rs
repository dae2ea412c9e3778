//! The package `memline`, and its plugin for pytest.

use super::{DEBIAN, program};
use crate::accelerators::lab::TOOLS;
use crate::gate::{check_budget, write};
use crate::support::{Ran, Scratch, list, number, source};

/// A folder with `test_budgets.py`, and with the package as the wheel installs it.
fn installed() -> Scratch {
    let (scratch, root) = (Scratch::new(), source("../../.."));
    let script = format!(
        "mkdir -p site-packages/memline-0.dist-info && cp -r {0}/python/memline site-packages && cp {1} . &&
        cp {0}/packaging/entry_points.txt site-packages/*-info && echo 'Name: memline' > site-packages/memline-0.dist-info/METADATA",
        root.display(),
        program("test_budgets.py")
    );
    scratch.sh(&script).succeeded();
    scratch
}

fn pytest(scratch: &Scratch, arguments: &str) -> Ran {
    scratch.sh(&format!("PYTHONPATH=$PWD/site-packages {TOOLS}/bin/pytest -rA {arguments}"))
}

/// Asserts that each test did as its name says, and that the failures name their owners.
fn assert_judged(ran: &Ran) {
    let outcomes = ran.stdout.lines().filter_map(|line| line.split_once(" test_budgets.py::"));
    let outcomes = Vec::from_iter(outcomes.map(|(outcome, test)| (outcome, test.contains("test_passes"))));
    let as_named = outcomes.iter().all(|&outcome| matches!(outcome, ("PASSED", true) | ("FAILED", false)));
    assert!(ran.status == 1 && outcomes.len() == 12 && as_named, "{}", ran.stdout);
    let words = ran.stdout.split_whitespace().map(|word| word.rsplit('/').next().unwrap());
    let text = Vec::from_iter(words).join(" ");
    for part in [
        "over the limit of 20000000 25000057 bytes from load test_budgets.py:15 test_fails_at_its_peak_and_not_by_its_churn test_budgets.py:28",
        "over the limit of 40000000",
        "over the limit of 1000 70065 bytes from test_fails_by_growing test_budgets.py:39",
        "bytes from test_fails_by_losing test_budgets.py:52",
        "the heap's peak was held by 5000057 bytes from load",
        "tensor_peak: could not tell: no accelerator memory",
        "RuntimeError: its own failure",
    ] {
        assert!(text.contains(part), "no {part:?} in {}", ran.stdout);
    }
}

#[test]
fn each_test_has_a_region_and_fails_with_the_owning_lines() {
    let scratch = installed();
    assert_judged(&pytest(&scratch, "--memline --memline-output profile"));
    let report = scratch.report_with("--top 1");
    let region = |label: &str| {
        list(&report.0["regions"]).iter().find(|region| region["label"] == label).unwrap().clone()
    };
    assert_eq!(region("décodage")["passes"], 2);
    let peak =
        number(&region("test_budgets.py::test_fails_by_the_modules_marker")["memory"]["heap"]["peak_bytes"]);
    assert_eq!(peak / 100_000, 500);
    let answer = check_budget(&scratch, "region = '*::test_passes_with_*'\nheap.peak = '1 MB'");
    assert_eq!(answer["verdict"], "within", "{answer:#}");
}

#[test]
fn the_workers_of_xdist_hold_their_tests_to_the_same_budgets() {
    let scratch = installed();
    assert_judged(&pytest(&scratch, "--memline -n 2"));
    assert_eq!(scratch.find("memline.pytest"), ["./memline.pytest"]);
}

#[test]
fn budgets_that_were_not_checked_are_counted() {
    let ran = pytest(&installed(), "-k 'passes or by_growing'").succeeded();
    assert!(
        ran.stdout.contains("memline: 5 of these tests have a budget that was not checked"),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_wrong_marker_is_an_error_that_names_its_cause() {
    let scratch = installed();
    let markers = [
        ("heap_peek=1", "did you mean `heap_peak`?"),
        ("heap_peak='1,5 GB'", "`heap_peak` must be a size"),
        ("heap_peak=-1", "not -1"),
        ("heap_peak=True", "not True"),
        ("heap_allocations='1k'", "must be a whole number"),
        ("stack_frame=1", "limit it in memline.toml"),
        ("'20 MB'", "expected limits by name"),
    ];
    let tests = markers
        .iter()
        .enumerate()
        .map(|(index, (limits, _))| format!("@pytest.mark.memline({limits})\ndef test_{index}(): pass\n"));
    write(&scratch, "test_wrong.py", &format!("import pytest\n{}", String::from_iter(tests)));
    let ran = pytest(&scratch, "test_wrong.py");
    assert!(
        ran.stdout.contains("7 errors") && markers.iter().all(|(_, words)| ran.stdout.contains(words)),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_marker_reads_sizes_as_a_budget_file_does() {
    let sizes = [
        "4096",
        "1_000",
        "64KiB",
        "1.5 k",
        " 2 kB ",
        "200 mib",
        "1.5G",
        ".5Ti",
        "7 bytes",
        "8.192",
        "4 KiBs",
        "1,024",
        "-1",
        "",
        "99999999T",
    ];
    let script = "import sys\nfrom memline import _budget\nfor size in sys.argv[1:]:\n  try: print(_budget.read({'heap_peak': size})['heap_peak'])\n  \
        except ValueError: print('refused')";
    let scratch = installed();
    let printed = crate::support::run(
        scratch.command(DEBIAN).env("PYTHONPATH", "site-packages").args(["-c", script]).args(sizes),
    );
    let expected =
        sizes.map(|size| memline_input::size(size).map_or("refused".into(), |bytes| bytes.to_string()));
    assert_eq!(Vec::from_iter(printed.succeeded().stdout.lines()), expected);
}

#[test]
fn a_region_decorates_a_function_and_does_nothing_without_memline() {
    let scratch = installed();
    let job = "import memline\nkept = []\n@memline.region('step')\ndef step():\n  kept.append(bytes(1 << 20))\nfor _ in range(3): step()";
    write(&scratch, "job.py", job);
    scratch
        .sh(&format!(
            "export PYTHONPATH=site-packages; {DEBIAN} job.py && memline run -o profile -- {DEBIAN} job.py"
        ))
        .succeeded();
    let step = &scratch.report_with("--top 1").0["regions"][0];
    // The interpreter's own objects come and go too.
    assert!(
        step["passes"] == 3
            && number(&step["memory"]["heap"]["growth_per_pass_bytes"]).abs_diff(1 << 20) < 2000,
        "{step}"
    );
}
