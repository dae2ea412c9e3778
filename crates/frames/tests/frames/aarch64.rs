//! aarch64 code, read on whatever the host is.

use memline_frames::Unknown::{self, Dynamic, External, Indirect};

use crate::builds::{CLANG_AARCH64, function, path};
use crate::workshop::Workshop;

const FLAGS: [&str; 5] = [
    "-O0",
    "-O2",
    "-O2 -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables",
    "-O2 -mbranch-protection=standard -Wl,-z,pac-plt",
    "-O2 -march=armv8.3-a -mbranch-protection=pac-ret+leaf+b-key",
];

#[test]
fn frames_equal_clangs_stack_usage_and_paths_cross_libraries() {
    for flags in FLAGS {
        let workshop = Workshop::with_library(&format!("{CLANG_AARCH64} {flags}"), "shapes.c");
        workshop.sh(&format!(r#"{CLANG_AARCH64} {flags} -shared "$S/library.c" -o other.so"#));
        let (analysis, mut expected) = (workshop.analyse(&["lib.so", "other.so"]), workshop.stack_usage());
        assert_eq!(function(&analysis, "chain").has_unwind_info, !flags.contains("-fno-unwind-tables"));
        // Clang does not see into assembly, and does not count the most that aligning can cost.
        *expected.get_mut("inline_assembly").unwrap() += 1008;
        let aligned = expected.remove("realigned").unwrap();
        assert!((aligned..=aligned + 48).contains(&function(&analysis, "realigned").frame_bytes));
        // The resolver is listed by the name of its ifunc.
        expected.remove("choose");
        assert!(expected.len() > 20);
        for (name, &bytes) in &expected {
            let found = function(&analysis, name);
            assert_eq!((found.frame_bytes, found.is_dynamic), (bytes, false), "{name} at {flags}");
            // Unoptimised, its label passes through memory.
            let is_unknowable = (name.as_str(), flags) == ("computed_goto", "-O0");
            assert_eq!(found.unknown.is_empty(), !is_unknowable, "{name} at {flags}");
        }
        for entry in ["jump_table", "cold_case", "never_returns", "ifunc"] {
            assert_eq!(path(&analysis, entry).last().unwrap(), "large", "{entry} at {flags}");
        }
        assert_eq!(path(&analysis, "library_call"), ["library_call", "in_library", "deep"]);
        assert_eq!(path(&analysis, "library_ifunc"), ["library_ifunc", "deep"]);
        let held = if flags == "-O0" { expected["tail_call"] } else { 0 };
        assert_eq!(function(&analysis, "tail_call").worst_case_bytes, held + expected["large"]);
    }
}

#[test]
fn stripping_changes_no_figure() {
    let workshop = Workshop::with_library(&format!("{CLANG_AARCH64} -O2"), "shapes.c");
    workshop.sh("llvm-strip lib.so -o stripped.so");
    let figures = |file| {
        let analysis = workshop.analyse(&[file]);
        (analysis.functions().iter())
            .map(|found| (found.address, found.frame_bytes, found.worst_case_bytes, found.unknown.clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(figures("stripped.so"), figures("lib.so"));
}

#[test]
fn a_thread_local_variable_leads_into_the_loader() {
    let workshop = Workshop::new();
    workshop.sh(&format!(
        "echo '__thread int count; int next(void) {{ return ++count; }}' | {CLANG_AARCH64} -O2 -shared -xc - -o lib.so"
    ));
    let analysis = workshop.analyse(&["lib.so"]);
    assert_eq!(function(&analysis, "next").unknown, [External]);
    assert_eq!(analysis.causes(function(&analysis, "next"), External), ["_dl_tlsdesc_dynamic"]);
}

/// Links `aarch64.s` with one section out of a call's reach, so that the linker must add a veneer.
fn assembled(flags: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.sh(&format!(
        r#"{CLANG_AARCH64} {flags} -Wl,-e,calls_far,-Ttext=0x400000,--section-start=.far=0x20000000 "$S/aarch64.s" -o app"#
    ));
    workshop
}

#[test]
fn each_idiom_has_the_figures_that_its_instructions_add_up_to() {
    let expected: [(&str, u64, u64, &[Unknown]); 21] = [
        ("falls_through", 0, 1008, &[]),
        ("reserves_1008", 1008, 1008, &[]),
        ("through_register", 1_000_000, 1_000_000, &[]),
        ("through_bit_pattern", 0x3fff0, 0x3fff0, &[]),
        ("through_literal", 48_000, 48_000, &[]),
        ("every_push", 496, 1008, &[]),
        ("probes_as_gcc", 0x50020, 0x50020, &[]),
        ("probes_as_llvm", 0x5000 + 48, 0x5000 + 48, &[]),
        ("probes_for_alloca", 16, 16, &[Dynamic]),
        ("vectors", 4 * 256, 4 * 256, &[]),
        ("probes_for_vectors", 320 * 256, 320 * 256, &[]),
        ("switch_as_gcc", 16, 16 + 1008, &[]),
        ("switch_from_stack", 16, 16 + 1008, &[]),
        ("gives_up", 96, 1008, &[]),
        ("patched", 16, 1008, &[]),
        ("holds_data", 0, 0, &[]),
        ("calls_absent", 16, 16, &[]),
        ("authenticates", 16, 16, &[Indirect]),
        ("switches_stack", 0, 0, &[Dynamic]),
        ("undecodable", 0, 0, &[Dynamic]),
        ("calls_far", 16, 2016, &[]),
    ];
    let analysis = assembled("-static").analyse(&["app"]);
    for (name, frame, worst_case, unknown) in expected {
        let found = function(&analysis, name);
        assert_eq!(
            (found.frame_bytes, found.worst_case_bytes, &*found.unknown),
            (frame, worst_case, unknown),
            "{name}"
        );
    }
    let mut others: Vec<_> = analysis.functions().iter().map(|found| found.name.as_str()).collect();
    others.retain(|name| expected.iter().all(|row| row.0 != *name) && !name.contains("Thunk"));
    assert_eq!(others, ["falls_nowhere", "far_away"]);
}

#[test]
fn a_veneer_is_followed_without_its_symbol() {
    for flags in ["-static", "-pie"] {
        let workshop = assembled(flags);
        let address = function(&workshop.analyse(&["app"]), "calls_far").address;
        workshop.sh("llvm-strip app");
        let analysis = workshop.analyse(&["app"]);
        let found = function(&analysis, &format!("app+{address:#x}"));
        assert_eq!((found.worst_case_bytes, &*found.unknown), (2016, &[][..]), "{flags}");
    }
}
