//! Memory that does not pass through `malloc` cannot slip under a limit on the heap.

use super::{assert_doubts, check, check_budget, program, write};
use crate::support::{Scratch, list};

const STATIC_JEMALLOC: &str = "-DALLOCATE=jemalloc -ljemalloc_pic -lm -Wl,--exclude-libs,ALL";

/// A folder with `./program`, stripped, from `hidden.c`.
fn executable(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O1 -fno-builtin -s {} {flags} -o program", program("hidden.c"))).succeeded();
    scratch
}

/// The same, with the allocator in a stripped `libhold.so`.
fn library(flags: &str) -> Scratch {
    let (scratch, source) = (Scratch::new(), program("hidden.c"));
    let library = format!("gcc -O1 -fno-builtin -s -shared -fPIC -DLIBRARY {source} {flags} -o libhold.so");
    scratch.sh(&format!("{library} && gcc {source} -L. -lhold -Wl,-rpath,$PWD -o program")).succeeded();
    scratch
}

fn verdicts(scratch: &Scratch, arguments: &str) -> Vec<String> {
    let answer = check(scratch, &format!("profile {arguments}"));
    list(&answer["checks"]).iter().map(|check| check["verdict"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_allocator_in_any_stripped_file_leaves_the_heap_in_doubt_and_rss_not() {
    for (scratch, code, words) in [
        (executable(STATIC_JEMALLOC), "own_allocator", "jemalloc in the executable"),
        (library(STATIC_JEMALLOC), "bundled_allocator", "jemalloc in libhold.so"),
    ] {
        scratch.profile("./program 100").succeeded();
        assert_doubts(&check(&scratch, "profile --max heap.peak=90MB --max rss.peak=1G"), code, words);
        assert_eq!(verdicts(&scratch, "--max rss.peak=200MB --max stack.peak=1MB"), ["within"; 2], "{words}");
        assert_eq!(verdicts(&scratch, "--max rss.peak=99MB"), ["over"], "{words}");
    }
}

#[test]
fn an_allocators_own_names_are_followed_from_a_stripped_library() {
    for flags in ["scalable_malloc -ltbbmalloc", "mi_malloc -lmimalloc", "__libc_malloc"] {
        let scratch = library(&format!("-DALLOCATE={flags}"));
        scratch.profile("./program 100").succeeded();
        assert_eq!(verdicts(&scratch, "--max heap.peak=99MB"), ["over"], "{flags}");
        assert_eq!(verdicts(&scratch, "--max heap.peak=101MB"), ["within"], "{flags}");
    }
}

#[test]
fn renamed_copies_of_mimalloc_and_tcmalloc_are_known_by_their_contents() {
    for (allocate, name) in [("mi_malloc", "mimalloc"), ("tc_malloc", "tcmalloc_minimal")] {
        let scratch = Scratch::new();
        scratch.sh(&format!("cp $(gcc -print-file-name=lib{name}.so) libcopy.so")).succeeded();
        let call = format!("import ctypes; ctypes.CDLL('./libcopy.so').{allocate}(50000000)");
        scratch.profile(&format!("/usr/bin/python3 -c \"{call}\"")).succeeded();
        assert_eq!(verdicts(&scratch, "--max heap.peak=50MB"), ["over"], "{name}");
        assert_eq!(verdicts(&scratch, "--max heap.peak=55MB"), ["within"], "{name}");
    }
}

#[test]
fn a_deep_binding_changes_no_other_librarys_names() {
    let scratch = Scratch::new();
    write(&scratch, "own.c", "int mmap(void) { return 42; }");
    write(
        &scratch,
        "look.py",
        "import ctypes, os\nctypes.CDLL('libz.so.1', os.RTLD_DEEPBIND)\nprint(ctypes.CDLL('./own.so').mmap())",
    );
    scratch.sh("gcc -shared -fPIC own.c -o own.so").succeeded();
    assert_eq!(scratch.profile("/usr/bin/python3 look.py").stdout, "42\n");
}

#[test]
fn a_deeply_bound_library_still_goes_past_a_replacement_and_is_in_doubt() {
    let scratch = Scratch::new();
    let open = "import ctypes, os; ctypes.CDLL('libz.so.1', os.RTLD_DEEPBIND)";
    let preload = "LD_PRELOAD=$(gcc -print-file-name=libjemalloc.so)";
    scratch.profile(&format!("env {preload} /usr/bin/python3 -c \"{open}\"")).succeeded();
    scratch.report_with("--top 1").assert_misses("deep_binding");
}

#[test]
fn a_hidden_allocator_holds_no_more_than_it_mapped() {
    let scratch = library(STATIC_JEMALLOC);
    scratch.profile("./program 20").succeeded();
    assert_eq!(verdicts(&scratch, "--max heap.peak=200MB --max mapped.peak=200MB"), ["within"; 2]);
    assert_eq!(verdicts(&scratch, "--max heap.allocations=1000 --max heap.leaked=999"), ["unknown", "over"]);

    // The child's first block fits in what its parent had mapped.
    scratch.sh("memline run --overwrite -o profile -- ./program 1 fork").succeeded();
    assert!(scratch.report().0["warnings"].to_string().contains("2 processes"));
}

#[test]
fn an_allocator_that_supplies_malloc_is_no_doubt() {
    let scratch = executable("-DALLOCATE=malloc");
    for name in ["jemalloc", "mimalloc", "tcmalloc_minimal", "tbbmalloc_proxy"] {
        let preload = format!("LD_PRELOAD=$(gcc -print-file-name=lib{name}.so)");
        scratch.sh(&format!("memline run --overwrite -o profile -- env {preload} ./program 30")).succeeded();
        scratch.report().assert_complete();
        assert_eq!(verdicts(&scratch, "--max heap.peak=31MB --max rss.peak=1G"), ["within"; 2], "{name}");
    }
}

#[test]
fn a_garbage_collected_heap_is_held_by_rss() {
    let scratch = Scratch::new();
    let go = "package main\nvar kept []byte\nfunc main() { kept = make([]byte, 100e6); for i := range kept { kept[i] = 1 } }";
    write(&scratch, "main.go", go);
    let build = "GOCACHE=$PWD/cache GOFLAGS=-mod=mod go build -buildmode=pie -ldflags='-s -w -linkmode=external' -o program main.go";
    scratch.sh(build).succeeded();
    for (command, words) in [("./program", "Go"), ("node -e 'new Array(13e6).fill(0.5)'", "V8")] {
        scratch.sh(&format!("memline run --overwrite -o profile -- {command}")).succeeded();
        let warnings = scratch.report().assert_misses("managed_runtime").0["warnings"].to_string();
        assert!(warnings.contains(&format!("objects of {words}")), "{warnings}");
        assert_eq!(
            verdicts(&scratch, "--max heap.peak=90MB --max rss.peak=1G"),
            ["unknown", "within"],
            "{command}"
        );
        assert_eq!(verdicts(&scratch, "--max rss.peak=99MB"), ["over"], "{command}");
    }
    // A native library's part of the heap is still exact.
    let native = check_budget(&scratch, "module = 'libstdc++.so'\nheap.at_peak = '1G'");
    assert_eq!(native["verdict"], "within", "{native:#}");
}

#[test]
fn a_limit_on_the_heap_alone_does_not_pass_memory_that_lies_elsewhere() {
    let scratch = executable("-DALLOCATE=pool");
    let run = "memline run --overwrite -o profile --max heap.peak=10MB -- ./program";
    scratch.sh(&format!("{run} 15")).succeeded();
    scratch.sh(&format!("{run} 100")).said(122, "add a limit on rss.peak");
    assert_doubts(&check(&scratch, "profile --max heap.peak=90MB"), "unbudgeted_memory", "outside its heap");
    assert!(scratch.report().assert_complete().warns("outside_heap"));
    for limits in ["heap.peak=110MB", "heap.peak=1MB --max mapped.peak=1G", "heap.peak=1MB --max rss.peak=1G"]
    {
        assert_eq!(check(&scratch, &format!("profile --max {limits}"))["verdict"], "within", "{limits}");
    }
    scratch.sh("memline run --overwrite -o profile -- sh -c './program 60 & ./program 60; wait'").succeeded();
    assert_doubts(
        &check_budget(&scratch, "per = 'node'\nheap.peak = '100MB'"),
        "unbudgeted_memory",
        "program",
    );
    // Another program's limit covers nothing here.
    scratch.sh("memline run --overwrite -o profile -- sh -c './program 100; true'").succeeded();
    let answer = check_budget(&scratch, "heap.peak = '10MB'\n[[budget]]\ncommand = 'sh'\nrss.peak = '1G'");
    assert_doubts(&answer, "unbudgeted_memory", "program (pid");
}

#[test]
fn mappings_that_were_made_without_the_c_library_are_noticed_by_their_pages() {
    let scratch = executable("-DALLOCATE=raw");
    scratch.profile("./program 100").succeeded();
    assert_doubts(
        &check(&scratch, "profile --max heap.peak=1MB --max mapped.peak=90MB"),
        "unseen_mappings",
        "rss.peak",
    );
    assert_eq!(verdicts(&scratch, "--max heap.peak=1MB --max rss.peak=200MB"), ["within"; 2]);
}

#[test]
fn a_baseline_holds_rss_and_changes_only_with_the_program() {
    let scratch = executable(STATIC_JEMALLOC);
    let save = |megabytes: u32| {
        let run = format!("memline run --overwrite -o profile -- ./program {megabytes} 2> /dev/null");
        scratch
            .sh(&format!("{run} && memline baseline profile && grep ^rss memline.baseline"))
            .succeeded()
            .stdout
    };
    let first = save(100);
    assert_eq!(save(101), first);
    let answer = check(&scratch, "profile --baseline memline.baseline");
    assert_eq!(answer["verdict"], "within", "{answer:#}");
    assert!(answer["notes"].to_string().contains("held through rss.peak"), "{answer:#}");
    scratch.sh("memline run --overwrite -o profile -- ./program 150").succeeded();
    assert_eq!(verdicts(&scratch, "--baseline memline.baseline").last().unwrap(), "over");
    assert_ne!(save(150), first);
}

#[test]
fn no_limit_is_made_from_the_rss_of_a_static_programs_large_parent() {
    let scratch = executable("-DALLOCATE=malloc -static");
    write(
        &scratch,
        "parent.py",
        "import subprocess\nkept = b'x' * 200_000_000\nsubprocess.run(['./program', '0'])",
    );
    scratch.sh("memline run -o profile -- /usr/bin/python3 parent.py && memline init profile").succeeded();
    let budget = std::fs::read_to_string(scratch.path("memline.toml")).unwrap();
    assert!(!budget.contains("command = \"program\""), "{budget}");
    scratch.sh("memline baseline profile").said(2, "the rss.peak of program is unknown");
}

#[test]
fn init_limits_the_rss_of_a_program_that_memline_cannot_enter() {
    let scratch = executable("-DALLOCATE=malloc -static");
    scratch
        .sh("memline run -o profile -- ./program 30 && memline init profile && memline baseline profile")
        .succeeded();
    for (megabytes, verdict) in [(30, "within"), (100, "over")] {
        scratch.sh(&format!("memline run --overwrite -o profile -- ./program {megabytes}")).succeeded();
        assert_eq!(verdicts(&scratch, "--baseline memline.baseline"), [verdict; 2]);
    }
}
