//! The objects of CPython's own allocator.

use super::{allocators_of, program, record};
use crate::gate::{assert_doubts, check, write};
use crate::support::{Report, Scratch, functions, number};

const PYTHON: &str = "/usr/bin/python3";
/// `sys.getsizeof(bytes(100))`.
const OBJECT_BYTES: u64 = 133;

/// The sum of `field` over the sites that have `function` in their stacks.
fn sum_through(report: &Report, function: &str, field: &str) -> u64 {
    let sites = report.sites("heap").into_iter().filter(|site| functions(site).contains(&function));
    sites.map(|site| number(&site[field])).sum()
}

fn extensions_sites(scratch: &Scratch) -> Report {
    scratch.report_with("--top all --module extension.so")
}

fn with_extension() -> Scratch {
    let scratch = Scratch::new();
    let includes = format!("$({PYTHON} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')");
    scratch
        .sh(&format!("gcc -g -shared -fPIC -I{includes} {} -o extension.so", program("extension.c")))
        .succeeded();
    write(
        &scratch,
        "use.py",
        "import extension\nfor _ in range(1000): extension.forget(), extension.behave()",
    );
    scratch
}

#[test]
fn a_missing_decref_shows_at_the_extensions_line_whatever_the_interpreters_allocator() {
    let scratch = with_extension();
    for (command, allocator) in [
        (PYTHON.to_owned(), "python"),
        (format!("{PYTHON} -X dev"), "python"),
        (format!("env PYTHONMALLOC=pymalloc {PYTHON}"), "python"),
        (format!("env PYTHONMALLOC=malloc {PYTHON}"), "glibc"),
    ] {
        record(&scratch, &format!("{command} use.py"));
        let report = extensions_sites(&scratch);
        let live = ["forget", "behave"]
            .map(|function| sum_through(report.assert_complete(), function, "live_bytes"));
        assert_eq!(live, [1000 * OBJECT_BYTES, 0], "{command}");
        assert_eq!(allocators_of(&report, "forget"), [allocator], "{command}");
        // Stale pointers to reused addresses keep some reachable, and how many depends on the hash seed.
        let lost_objects = sum_through(&report, "forget", "lost_bytes") / OBJECT_BYTES;
        assert!((800..=1000).contains(&lost_objects), "{command}: {lost_objects}");
    }
}

#[test]
fn an_interpreter_that_a_program_loads_is_seen_too() {
    let scratch = with_extension();
    let host = r#"#include <dlfcn.h>
        int main(int count, char **words) {
            int (*run)(int, char **) = dlsym(dlopen(words[1], RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
            return run(count - 1, words + 1);
        }"#;
    write(&scratch, "host.c", host);
    scratch.sh("gcc host.c -o host").succeeded();
    let library =
        format!("$({PYTHON} -c 'import sysconfig; print(sysconfig.get_config_var(\"INSTSONAME\"))')");
    record(&scratch, &format!("./host {library} use.py"));
    assert_eq!(sum_through(&extensions_sites(&scratch), "forget", "live_bytes"), 1000 * OBJECT_BYTES);
}

#[test]
fn an_interpreter_that_drops_the_hooks_at_its_second_start_is_in_doubt() {
    let scratch = Scratch::new();
    write(
        &scratch,
        "twice.c",
        "#include <Python.h>\nint main(void) { for (int i = 0; i < 2; i++) Py_Initialize(), Py_Finalize(); }",
    );
    scratch
        .sh(&format!("gcc twice.c $({PYTHON}-config --includes --ldflags --embed) -o program"))
        .succeeded();
    record(&scratch, "env PYTHONDEVMODE=1 ./program");
    scratch.report_with("--top 1").assert_misses("allocator_api");
}

#[test]
fn the_peak_is_tracemallocs_and_no_arena_is_mapped() {
    let scratch = Scratch::new();
    let work = "pairs = [(number, str(number)) for number in range(300_000)]";
    write(&scratch, "plain.py", work);
    write(
        &scratch,
        "traced.py",
        &format!("import tracemalloc\n{work}\nprint(tracemalloc.get_traced_memory()[1])"),
    );
    let traced = scratch.sh(&format!("{PYTHON} -X tracemalloc traced.py")).succeeded().stdout;
    let traced: u64 = traced.trim().parse().unwrap();
    record(&scratch, &format!("{PYTHON} plain.py"));
    let report = scratch.report_with("--top 1");
    // The two differ by the modules that they import, and by what precedes tracing.
    assert!(number(&report.heap()["peak_bytes"]).abs_diff(traced) < traced / 25);
    assert!(report.processes()[0]["memory"]["mapped"]["peak_bytes"].as_u64().unwrap_or(0) < 1 << 20);
    assert_eq!(check(&scratch, "profile --max heap.lost=0")["verdict"], "within");
}

#[test]
fn a_baseline_that_saw_other_blocks_must_be_saved_again() {
    let scratch = Scratch::new();
    for state in ["on", "off"] {
        let run = format!("memline run -o {state} --python-objects {state} -- {PYTHON} -c pass");
        scratch.sh(&format!("{run} && memline baseline {state} -o {state}.baseline")).succeeded();
        assert_eq!(check(&scratch, &format!("{state} --baseline {state}.baseline"))["verdict"], "within");
    }
    for baseline in ["off", "off.baseline"] {
        assert_doubts(&check(&scratch, &format!("on --baseline {baseline}")), "bad_baseline", "saved again");
    }
    assert_doubts(&check(&scratch, "off --baseline on.baseline"), "bad_baseline", "Python's objects");
    assert!(scratch.sh("memline diff off on").stdout.contains("only the new profile counts"));
}
