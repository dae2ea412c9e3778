//! Frame sizes against the compiler's own, and the names that they go by.

use memline_frames::{Pattern, Verdict};

use crate::builds::{CLANG_AARCH64, function, path};
use crate::workshop::Workshop;

#[test]
fn frames_equal_gccs_stack_usage() {
    for flags in [
        "-O0",
        "-O2",
        "-O2 -fno-omit-frame-pointer -fstack-clash-protection",
        "-O2 -fno-asynchronous-unwind-tables",
    ] {
        let workshop = Workshop::with_library(&format!("gcc -fPIC {flags}"), "shapes.c");
        let (analysis, mut expected) = (workshop.analyse(&["lib.so"]), workshop.stack_usage());
        // GCC does not see into assembly, and does not count the most that aligning can cost.
        expected.retain(|name, _| !["inline_assembly", "realigned", "choose"].contains(&name.as_str()));
        assert!(expected.len() > 20);
        for (name, bytes) in expected {
            let found = function(&analysis, &name);
            assert_eq!((found.frame_bytes, found.is_dynamic), (bytes, false), "{name} at {flags}");
        }
    }
}

#[test]
fn a_cold_part_is_no_function_of_its_own_even_when_stripped() {
    let workshop = Workshop::with_library("gcc -fPIC -O2", "shapes.c");
    assert!(workshop.sh("nm lib.so; strip lib.so -o stripped.so").contains("cold_part.cold"));
    let figures = |file| {
        let analysis = workshop.analyse(&[file]);
        let described = analysis.functions().iter().filter(|function| function.has_unwind_info);
        described
            .map(|function| (function.address, function.frame_bytes, function.worst_case_bytes))
            .collect::<Vec<_>>()
    };
    assert_eq!(figures("stripped.so"), figures("lib.so"));
    assert_eq!(figures("lib.so").len(), workshop.stack_usage().len());
}

#[test]
fn a_stripped_file_takes_names_from_its_debug_file() {
    let workshop = Workshop::with_library("gcc -fPIC -O2 -g", "library.c");
    let address = function(&workshop.analyse(&["lib.so"]), "deep").address;
    workshop.sh("objcopy --only-keep-debug lib.so elsewhere; strip lib.so");
    let analysis = workshop.analyse(&["lib.so"]);
    assert_eq!(path(&analysis, "in_library"), ["in_library", &format!("lib.so+{address:#x}")]);
    let error = analysis.entries(&[Pattern::new("deep", None)]).unwrap_err().to_string();
    assert!(error.contains("lib.so is stripped"), "{error}");

    workshop.put("elsewhere", "lib.so.debug");
    assert_eq!(path(&workshop.analyse(&["lib.so"]), "in_library"), ["in_library", "deep"]);
}

#[test]
fn a_frame_with_neither_symbol_nor_unwind_information_is_still_over_the_limit() {
    let workshop = Workshop::with_library("gcc -fPIC -O2 -s -fno-asynchronous-unwind-tables", "library.c");
    let (analysis, bytes) = (workshop.analyse(&["lib.so"]), workshop.stack_usage()["deep"]);
    let gate = analysis.limit_frames(bytes - 1);
    assert_eq!(
        gate.over.iter().map(|over| (over.frame_bytes, over.has_unwind_info)).collect::<Vec<_>>(),
        [(bytes, false)]
    );
    assert_eq!(analysis.limit_frames(bytes).verdict(), Verdict::Within);
}

#[test]
fn a_path_goes_through_an_exception_handler() {
    for compiler in
        ["g++ -O0", "g++ -O2 -fno-omit-frame-pointer", "clang++ -O2", &format!("{CLANG_AARCH64} -O2")]
    {
        let workshop = Workshop::with_library(&format!("{compiler} -fPIC"), "handler.cpp");
        let analysis = workshop.analyse(&["lib.so"]);
        assert_eq!(path(&analysis, "app::guarded(long)"), ["app::guarded(long)", "app::report(long)"]);
        let guarded = function(&analysis, "app::guarded(long)");
        assert_eq!(analysis.path(guarded)[0].bytes, guarded.frame_bytes, "{compiler}");
        assert!((300..400).contains(&guarded.frame_bytes), "{compiler}");
    }
}
