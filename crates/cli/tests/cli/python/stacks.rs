//! Python's stacks, against each version's own headers and tracebacks.

use std::collections::BTreeMap;

use memline_unwind::python::Layout;

use super::{DEBIAN, program, python_lines};
use crate::accelerators::lab::TOOLS;
use crate::gate::write;
use crate::support::{Report, Scratch, number};

/// The names of `offsets.c`, with what `layout` has for each.
fn offsets(layout: &Layout) -> BTreeMap<&'static str, u64> {
    let has_owner = layout.frame_owner.is_some();
    let all = [
        ("thread_frame", Some(layout.thread_frame)),
        ("cframe_frame", layout.cframe_frame),
        ("frame_previous", Some(layout.frame_previous)),
        ("frame_code", Some(layout.frame_code)),
        ("frame_instruction", Some(layout.frame_instruction)),
        ("frame_owner", layout.frame_owner),
        ("frame_is_entry", layout.frame_is_entry),
        ("first_shim_owner", layout.first_shim_owner.map(u64::from)),
        ("owned_by_generator", has_owner.then_some(Layout::OWNED_BY_GENERATOR.into())),
        ("frame_copy", layout.copies.map(|copies| copies.frame_copy)),
        ("code_copies", layout.copies.map(|copies| copies.code_copies)),
        ("copies_entries", layout.copies.map(|_| Layout::COPIES_ENTRIES)),
        ("code_name", Some(layout.code_name)),
        ("code_file", Some(layout.code_file)),
        ("code_first_line", Some(layout.code_first_line)),
        ("code_lines", Some(layout.code_lines)),
        ("code_first_traceable", layout.code_first_traceable),
        ("code_bytes", Some(layout.code_bytes)),
        ("object_type", Some(layout.object_type())),
        ("object_length", Some(layout.object_length())),
        ("type_basic_size", Some(layout.type_basic_size())),
        ("type_dealloc", Some(layout.type_dealloc())),
        ("bytes_data", Some(layout.bytes_data())),
        ("string_length", Some(layout.object_length())),
        ("string_state", Some(layout.string_state())),
        ("ascii_data", Some(layout.ascii_data)),
        ("compact_data", Some(layout.compact_data)),
        ("separate_data", Some(layout.compact_data)),
        ("kind_bit", Some(layout.kind_bit.into())),
        ("compact_bit", Some(layout.compact_bit().into())),
        ("ascii_bit", Some((layout.compact_bit() + 1).into())),
    ];
    all.into_iter().filter_map(|(name, offset)| Some((name, offset?))).collect()
}

/// Holds the layout of a version to its headers, and the stacks of 10,000 seeded points to its tracebacks.
fn assert_reads(python: &str, minor: u8, is_free_threaded: bool) {
    let scratch = Scratch::new();
    let includes = format!("$({python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')");
    let printed =
        scratch.sh(&format!("gcc -I{includes} {} && ./a.out", program("offsets.c"))).succeeded().stdout;
    let in_headers =
        printed.lines().filter_map(|line| line.split_once(' ')).map(|(name, at)| (name, at.parse().unwrap()));
    assert_eq!(offsets(&Layout::of(minor, is_free_threaded).unwrap()), in_headers.collect());

    let (seeded, compare) = (program("seeded.py"), program("compare.py"));
    let run = format!(
        "memline run -o profile --python-objects off --leak-scan never -- {python} {seeded} 10000 {minor}"
    );
    let report = "memline report profile --format json --kind heap --function point --top all";
    let compared = scratch.sh(&format!("{run} && {report} | {DEBIAN} {compare}")).succeeded().stdout;
    assert!(compared.trim().parse::<u32>().unwrap() >= 10_000);
}

#[test]
fn the_stacks_of_debians_interpreter_are_its_tracebacks() {
    let minor = Scratch::new().sh(&format!("{DEBIAN} -c 'import sys; print(sys.version_info.minor)'")).stdout;
    assert_reads(DEBIAN, minor.trim().parse().unwrap(), false);
}

/// The Python stack of the site that held the most at the peak.
fn largest(report: &Report) -> Vec<String> {
    python_lines(report.sites("heap").into_iter().max_by_key(|site| number(&site["at_peak_bytes"])).unwrap())
}

const HOARD: &str =
    "class Store:\n  def fill(self):\n    self.bytes = bytearray(30 << 20)\nstore = Store()\nstore.fill()\n";

#[test]
fn names_survive_a_kill() {
    let scratch = Scratch::new();
    write(&scratch, "job.py", &format!("{HOARD}import os\nos.kill(os.getpid(), 9)"));
    assert_eq!(scratch.profile(&format!("{DEBIAN} job.py")).status, 137);
    assert_eq!(largest(&scratch.report_with("--top 1")), ["Store.fill:3", "<module>:5"]);
}

#[test]
fn an_embedded_interpreters_frames_lie_inside_its_hosts() {
    let scratch = Scratch::new();
    let host = format!(
        "#include <Python.h>\nint main(void) {{ Py_Initialize(); PyRun_SimpleString({HOARD:?}); return Py_FinalizeEx(); }}"
    );
    write(&scratch, "host.c", &host);
    scratch
        .sh(&format!("gcc -g host.c $({DEBIAN}-config --includes --ldflags --embed) -o program"))
        .succeeded();
    scratch.profile("./program").succeeded();
    assert_eq!(largest(&scratch.report_with("--top 1")), ["Store.fill:3", "<module>:5"]);
    let folded =
        scratch.sh("memline report profile --format folded --function Store.fill").succeeded().stdout;
    assert!(
        folded.lines().any(|line| line.contains(";main;") && line.contains(";<module>;Store.fill")),
        "{folded}"
    );
}

#[test]
fn each_greenlet_has_its_own_stack() {
    let scratch = Scratch::new();
    let job = "import greenlet\ndef work():\n  first = bytearray(1 << 20)\n  main.switch()\n  second = bytearray(30 << 20)\n\
        main, worker = greenlet.getcurrent(), greenlet.greenlet(work)\nworker.switch()\nbytearray(2 << 20)\nworker.switch()";
    write(&scratch, "job.py", job);
    scratch.profile(&format!("{TOOLS}/bin/python job.py")).succeeded();
    assert_eq!(largest(&scratch.report_with("--top 1")), ["work:5"]);
}

/// `scripts/test` leaves these out if it cannot fetch their interpreters.
mod from_conda {
    use super::super::conda;
    use super::*;

    #[test]
    fn the_stacks_of_3_9_are_its_tracebacks() {
        assert_reads(&conda("3.9"), 9, false);
    }

    #[test]
    fn the_stacks_of_3_10_are_its_tracebacks() {
        assert_reads(&conda("3.10"), 10, false);
    }

    #[test]
    fn the_stacks_of_3_12_are_its_tracebacks() {
        assert_reads(&conda("3.12"), 12, false);
    }

    #[test]
    fn the_stacks_of_3_13_are_its_tracebacks() {
        assert_reads(&conda("3.13"), 13, false);
    }

    #[test]
    fn the_stacks_of_free_threaded_3_13_are_its_tracebacks() {
        assert_reads(&conda("3.13t"), 13, true);
    }

    #[test]
    fn the_stacks_of_3_14_are_its_tracebacks() {
        assert_reads(&conda("3.14"), 14, false);
    }

    #[test]
    fn the_stacks_of_free_threaded_3_14_are_its_tracebacks() {
        assert_reads(&conda("3.14t"), 14, true);
    }

    #[test]
    fn an_unknown_version_has_native_stacks_and_a_note() {
        let scratch = Scratch::new();
        write(&scratch, "job.py", HOARD);
        scratch.profile(&format!("{} job.py", conda("3.8"))).succeeded();
        let report = scratch.report_with("--top 1");
        assert!(report.warns("unknown_python") && largest(&report).is_empty());
        assert!(number(&report.sites("heap")[0]["at_peak_bytes"]) > 30 << 20);
    }

    #[test]
    fn threads_that_allocate_while_the_interpreter_shuts_down_do_no_harm() {
        let scratch = Scratch::new();
        let churn = "#include <stdlib.h>\nvoid churn(void) { for (;;) { void *volatile block = malloc(64); free(block); } }";
        write(&scratch, "churn.c", churn);
        let job = "import ctypes, threading, time\nchurn = ctypes.CDLL('./churn.so').churn\n\
        threading.Thread(target=lambda: churn(), daemon=True).start()\ntime.sleep(0.05)";
        write(&scratch, "job.py", job);
        scratch.sh("gcc -shared -fPIC churn.c -o churn.so").succeeded();
        for python in [conda("3.9"), DEBIAN.into(), conda("3.14"), conda("3.14t")] {
            // The debug hooks fill what is freed, so that a stale frame would lead nowhere.
            scratch.sh(&format!("memline run --overwrite -o profile -- {python} -X dev job.py")).succeeded();
            let report = scratch.report_with("--sort allocations --function churn --top 3");
            assert!(
                report
                    .sites("heap")
                    .iter()
                    .any(|site| python_lines(site).first().is_some_and(|it| it == "<lambda>:3"))
            );
        }
    }
}
