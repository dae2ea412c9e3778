//! Names, from the run to the report. `memline-symbols` tests the many forms of debug information.

use crate::support::{Scratch, functions, list, owner, source};

fn first_frames(scratch: &Scratch, bytes: u64, count: usize) -> Vec<String> {
    let report = scratch.report();
    let sites = report.sites("heap");
    let site = sites.iter().find(|site| site["allocated_bytes"] == bytes).unwrap();
    let describe = |frame: &serde_json::Value| {
        let file = frame["file"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{} {file}:{} {}", frame["function"].as_str().unwrap(), frame["line"], frame["inlined"])
    };
    list(&site["frames"]).iter().take(count).map(describe).collect()
}

#[test]
fn cxx_frames_have_names_lines_and_inlined_calls() {
    let scratch = Scratch::with("shop.cpp");
    scratch.profile("./program").succeeded();
    let wanted = [
        "xmalloc(unsigned long) shop.cpp:9 false",
        "shop::label() shop.cpp:24 true",
        "main shop.cpp:35 false",
    ];
    assert_eq!(first_frames(&scratch, 3000, 3), wanted);
}

#[test]
fn fortran_frames_are_named_as_in_the_source() {
    let scratch = Scratch::new();
    scratch
        .sh(&format!(
            "gfortran -g {} -o program && memline run -o profile ./program",
            source("programs/mesh.f90").display()
        ))
        .succeeded();
    assert_eq!(
        first_frames(&scratch, 8000, 2),
        ["mesh::refine mesh.f90:8 false", "solver mesh.f90:14 false"]
    );
}

#[test]
fn rust_allocations_are_owned_by_the_programs_line_and_not_the_standard_librarys() {
    let scratch = Scratch::new();
    scratch.sh(&format!("rustc -O -g {} -o program", source("programs/store.rs").display())).succeeded();
    let summary = scratch.profile("./program").succeeded().stderr;
    let first_owner = summary.lines().skip_while(|line| !line.starts_with("Owners")).nth(1).unwrap();
    assert!(
        first_owner.contains("68.4 KiB") && first_owner.contains("store::store::fill  store.rs:6"),
        "{summary}"
    );
}

#[test]
fn names_can_be_added_later_from_a_debug_file_alone() {
    let scratch = Scratch::with("many_sites.c");
    scratch.sh("mkdir debug; objcopy --only-keep-debug program debug/any.debug; strip program").succeeded();
    scratch.sh("memline run -o profile --no-symbols -- ./program 2 1 && rm program").succeeded();
    let before = scratch.report();
    assert!(before.assert_complete().warns("not_symbolized"));
    assert!(before.sites("heap").iter().all(|site| functions(site).iter().all(|&name| name == "?")));
    assert!(scratch.sh("memline report profile").stdout.contains("program+0x"));

    scratch.sh("memline symbolize profile --debug-dir debug").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
    // Looking again, with less to find, loses nothing.
    scratch.sh("memline symbolize profile").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
}

#[test]
fn a_rebuilt_program_never_lends_its_names() {
    let scratch = Scratch::with("many_sites.c");
    scratch
        .sh("memline run -o profile --no-symbols -- ./program 2 1; mkdir -p old$PWD; mv program old$PWD")
        .succeeded();
    scratch.compile(&source("programs/many_sites.c"), &["-o", "program", "-Dsite_leaf=impostor"]);
    scratch.sh("memline symbolize profile").said(0, "not found");
    let report = scratch.report();
    assert!(
        report.assert_misses("missing_module").sites("heap").iter().all(|site| owner(site) != "impostor")
    );

    scratch.sh("memline symbolize profile --sysroot old").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
}

#[test]
fn a_program_started_through_the_loader_is_named_after_itself() {
    let scratch = Scratch::with("many_sites.c");
    scratch.profile("/lib64/ld-linux-x86-64.so.2 ./program 2 1").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
}
