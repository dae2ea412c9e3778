//! jemalloc, mimalloc, tcmalloc and oneTBB: as shared libraries, inside the executable, and hidden in a plugin.

use serde_json::json;

use super::{allocators_of, program, record};
use crate::gate::{assert_doubts, check, write};
use crate::support::{Report, Scratch, number, source};

const MIMALLOC_SOURCE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/mimalloc");
const HIDDEN: &str = "-Wl,--exclude-libs,ALL";
/// jemalloc's thread-local storage does not fit in what glibc keeps for plugins.
const ROOM_FOR_PLUGINS: &str = "env GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384";

fn compile(scratch: &Scratch, allocator: &str, flags: &str) {
    let (name, source) = (allocator.to_uppercase(), program("apis.cpp"));
    scratch.sh(&format!("g++ -O1 -g -fno-builtin -D{name} {source} {flags} -pthread")).succeeded();
}

fn in_executable(allocator: &str, libraries: &str) -> Scratch {
    let scratch = Scratch::new();
    compile(&scratch, allocator, &format!("{libraries} -o program"));
    scratch
}

fn run_plugins(scratch: &Scratch, plugins: &str) -> Report {
    scratch.sh(&format!("gcc {} -o host", program("host.c"))).succeeded();
    record(scratch, &format!("{ROOM_FOR_PLUGINS} ./host {plugins}"));
    scratch.report()
}

fn in_plugin(allocator: &str, libraries: &str) -> Report {
    let scratch = Scratch::new();
    compile(&scratch, allocator, &format!("-DLIBRARY -shared -fPIC {libraries} -o plugin.so"));
    run_plugins(&scratch, "./plugin.so")
}

fn run(scratch: &Scratch) -> Report {
    assert_eq!(record(scratch, "./program").stdout, "done\n");
    scratch.report()
}

/// Holds `report` to the figures in the header of `apis.cpp`.
#[track_caller]
fn assert_counts(report: &Report, allocator: &str) {
    let special = match allocator {
        "jemalloc" => [2, 2300, 1200],
        "mimalloc" => [2001, 150_006, 6],
        "tcmalloc" => [2, 70, 40],
        _ => [1, 90, 90],
    };
    for (function, expected) in [
        ("plain", [3, 600, 300]),
        ("aligned", [2, 3000, 2000]),
        ("resized", [3, 110_500, 100_000]),
        ("tiny", [100_000, 800_000, 0]),
        ("lose", [1, 777, 777]),
        ("on_threads", [40_000, 1_920_000, 0]),
        ("special", special),
    ] {
        let figures =
            ["allocations", "allocated_bytes", "live_bytes"].map(|field| report.sum(function, field));
        assert_eq!(figures, expected, "{function}");
        assert_eq!(allocators_of(report, function), [allocator], "{function}");
    }
}

/// The same, and to what is lost and mapped.
#[track_caller]
fn assert_exact(report: &Report, allocator: &str) {
    assert_counts(report, allocator);
    assert_eq!(report.sites("mapped").len(), 0);
    let process = report.processes().last().unwrap();
    assert_eq!(process["leak_scan"]["state"], "done");
    assert_eq!(["lose", "resized"].map(|function| report.sum(function, "lost_bytes")), [777, 0]);
    assert!(process["allocators"].as_array().unwrap().contains(&json!(allocator)));
}

#[test]
fn each_shared_library_is_exact_when_linked_and_when_loaded_late() {
    for (allocator, library) in [
        ("jemalloc", "-ljemalloc"),
        ("mimalloc", "-lmimalloc"),
        ("tcmalloc", "-ltcmalloc_minimal"),
        ("tbb", "-ltbbmalloc"),
    ] {
        println!("{allocator}");
        assert_exact(run(&in_executable(allocator, library)).assert_complete(), allocator);
        assert_exact(in_plugin(allocator, library).assert_complete(), allocator);
    }
}

#[test]
fn jemalloc_is_exact_in_the_executable_and_hidden_in_a_plugin() {
    assert_exact(run(&in_executable("jemalloc", "-ljemalloc_pic")).assert_complete(), "jemalloc");
    assert_exact(in_plugin("jemalloc", &format!("-ljemalloc_pic {HIDDEN}")).assert_complete(), "jemalloc");
}

#[test]
fn tcmalloc_is_exact_in_the_executable() {
    let report = run(&in_executable("tcmalloc", "-l:libtcmalloc_minimal.a"));
    // It brings an `mmap` and an `sbrk` of its own, and so has served the C++ runtime before any hook is called.
    assert_counts(report.assert_misses("hook_overwritten"), "tcmalloc");
    assert_eq!(report.processes()[0]["leak_scan"]["state"], "unknown_allocator");
}

#[test]
fn mimalloc_is_exact_in_the_executable_and_beside_jemalloc_and_unseen_once_inlined() {
    let scratch = Scratch::new();
    let source = format!("{MIMALLOC_SOURCE}/static.c -I{MIMALLOC_SOURCE}-headers -DNDEBUG");
    scratch.sh(&format!("gcc -O2 -fPIC -fcf-protection -fvisibility=hidden -c {source}")).succeeded();
    compile(&scratch, "mimalloc", "static.o -no-pie -o program");
    assert_exact(run(&scratch).assert_complete(), "mimalloc");

    compile(&scratch, "mimalloc", "-DLIBRARY -shared -fPIC static.o -o first.so");
    compile(&scratch, "jemalloc", &format!("-DLIBRARY -shared -fPIC -ljemalloc_pic {HIDDEN} -o second.so"));
    let both = run_plugins(&scratch, "./first.so ./second.so");
    assert_eq!(both.assert_complete().sum("tiny", "allocations"), 200_000);
    assert_eq!(allocators_of(&both, "tiny"), ["jemalloc", "mimalloc"]);

    // A second copy in the same file, under another prefix.
    let rename = "nm -g --defined-only static.o | awk '{print $3, \"other_\" $3}' > names && objcopy --redefine-syms names static.o other.o";
    let calls = "void *mi_malloc(long), *other_mi_malloc(long); int main(void) { return !mi_malloc(1000) + !other_mi_malloc(20000); }";
    write(&scratch, "two.c", calls);
    scratch.sh(&format!("{rename} && gcc two.c static.o other.o -o program")).succeeded();
    record(&scratch, "./program");
    assert_eq!(scratch.report().assert_complete().sum("main", "live_bytes"), 21_000);

    let user = "extern inline __attribute__((always_inline)) void *mi_malloc(size_t);\n__attribute__((noipa)) void *semi_join(void) { return mi_malloc(8); }\nint main(void) { return !semi_join(); }";
    write(&scratch, "whole.c", &format!("#include \"{MIMALLOC_SOURCE}/static.c\"\n{user}"));
    scratch.sh(&format!("gcc -O2 -DNDEBUG -I{MIMALLOC_SOURCE}-headers whole.c -o program")).succeeded();
    record(&scratch, "./program");
    scratch.report().assert_misses("own_allocator");
}

#[test]
fn an_optimised_whole_program_computes_the_same_and_is_exact_or_unseen() {
    let scratch = Scratch::new();
    // GCC keeps `sums` in registers that it knows `mi_good_size` to leave alone. Clang drops the constant arguments.
    let user = r#"#include <stdio.h>
        int main(int count, char **words) {
            size_t sums[8] = {0};
            for (size_t size = 1; size < 999 * count; size++) {
                size_t good = mi_good_size(size);
                for (int i = 0; i < 8; i++) sums[i] = sums[i] * (i + 3) + good;
            }
            for (int i = 0; i < 8; i++) printf("%zu %d\n", sums[i], !mi_calloc(10, 100));
        }"#;
    write(&scratch, "whole.c", &format!("#include \"{MIMALLOC_SOURCE}/static.c\"\n{user}"));
    for (compiler, is_seen) in [("gcc -O2 -fno-inline", true), ("clang -Oz -flto -fuse-ld=lld", false)] {
        let build =
            format!("{compiler} -w -DNDEBUG -I{MIMALLOC_SOURCE}-headers whole.c -o program && ./program");
        assert_eq!(scratch.sh(&build).succeeded().stdout, record(&scratch, "./program").stdout, "{compiler}");
        let report = scratch.report();
        assert_eq!(
            json!([report.0["complete"], report.sum("main", "live_bytes")]),
            json!([is_seen, 8000 * u64::from(is_seen)])
        );
    }
}

#[test]
fn pyarrows_blocks_at_the_peak_are_what_its_pool_counts() {
    let (scratch, script) = (Scratch::new(), source("../../../bench/workloads/arrow_pools.py"));
    let python = concat!(env!("CARGO_TARGET_TMPDIR"), "/wheels/bin/python");
    for pool in ["mimalloc", "jemalloc"] {
        let run = format!(
            "memline run --overwrite --python-objects off -o profile -- {python} -B {} {pool}",
            script.display()
        );
        let own: u64 = scratch.sh(&run).succeeded().stdout.lines().last().unwrap().parse().unwrap();
        let report = scratch.report_with("--top 50");
        let sites =
            report.assert_complete().sites("heap").into_iter().filter(|site| site["allocator"] == pool);
        assert_eq!(sites.map(|site| number(&site["at_peak_bytes"])).sum::<u64>(), own, "{pool}");
    }
}

#[test]
fn a_stripped_executable_is_patched_by_its_debug_file() {
    let scratch = in_executable("jemalloc", "-ljemalloc_pic");
    scratch
        .sh("objcopy --only-keep-debug program debug && objcopy -S --add-gnu-debuglink=debug program")
        .succeeded();
    assert_exact(run(&scratch).assert_complete(), "jemalloc");
    scratch.sh("rm debug").succeeded();
    run(&scratch).assert_misses("own_allocator");
}

#[test]
fn a_block_that_a_constructor_took_before_the_patches_leaves_the_heap_in_doubt() {
    let scratch = Scratch::new();
    write(
        &scratch,
        "early.c",
        "#include <stdlib.h>\nvoid *table;\n__attribute__((constructor)) void start(void) { table = calloc(50, 1 << 20); }",
    );
    write(
        &scratch,
        "main.c",
        "#include <stdlib.h>\nextern void *table;\nint main(void) { return !table + !malloc(1); }",
    );
    scratch.sh("gcc -shared -fPIC early.c -o libearly.so").succeeded();
    for allocator in ["-ljemalloc_pic", "-l:libtcmalloc_minimal.a -lstdc++"] {
        scratch.sh(&format!("gcc main.c {allocator} -lm -L. -learly -Wl,-rpath,$PWD -o program")).succeeded();
        record(&scratch, "./program");
        assert_doubts(&check(&scratch, "profile --max heap.peak=1MiB"), "allocator_api", "constructor");
    }
}

#[test]
fn an_allocators_own_constructor_is_no_doubt() {
    let scratch = Scratch::new();
    write(
        &scratch,
        "hold.c",
        "void *mallocx(long, int), *volatile kept; void hold(void) { kept = mallocx(4321, 0); }",
    );
    write(&scratch, "main.c", "void hold(void); int main(void) { hold(); }");
    let library = format!("gcc -shared -fPIC hold.c -ljemalloc_pic -lm {HIDDEN} -o libhold.so");
    scratch.sh(&format!("{library} && gcc main.c -L. -lhold -Wl,-rpath,$PWD -o program")).succeeded();
    record(&scratch, "./program");
    assert_eq!(scratch.report().assert_complete().sum("hold", "live_bytes"), 4321);
}

#[test]
fn a_forked_child_and_a_reloaded_plugin_go_on_counting() {
    let scratch = Scratch::new();
    let plugin = "#include <stddef.h>\nvoid *mallocx(size_t, int); void dallocx(void *, int);
        static void *volatile block; void use(void) { block = mallocx(1234, 0); dallocx(block, 0); block = 0; }";
    let host = r#"#include <dlfcn.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            for (int round = 0; round < 3; round++) {
                void *plugin = dlopen("./plugin.so", RTLD_NOW);
                void (*use)(void) = dlsym(plugin, "use");
                use();
                if (!fork()) use(), _exit(0);
                wait(0);
                dlclose(plugin);
            }
        }"#;
    write(&scratch, "plugin.c", plugin);
    write(&scratch, "host.c", host);
    let build = format!(
        "gcc -g -shared -fPIC plugin.c -ljemalloc_pic -lm {HIDDEN} -o plugin.so && gcc host.c -o host"
    );
    scratch.sh(&build).succeeded();
    record(&scratch, &format!("{ROOM_FOR_PLUGINS} ./host"));
    assert_eq!(scratch.report().assert_complete().sum("use", "allocated_bytes"), 6 * 1234);
}

#[test]
fn sampling_estimates_a_patched_allocator() {
    let scratch = in_executable("jemalloc", "-ljemalloc_pic");
    scratch.sh("memline run -o profile --sample-bytes 1KiB -- ./program").succeeded();
    let report = scratch.report();
    // One in 22 of 40,000 blocks is counted, so the standard error is 2.3 %.
    assert!(report.sum("on_threads", "allocated_bytes").abs_diff(1_920_000) < 300_000);
    assert_eq!(["on_threads", "resized"].map(|function| report.sum(function, "live_bytes")), [0, 100_000]);
}

#[test]
fn resetting_an_arena_leaves_the_heap_in_doubt() {
    let scratch = Scratch::new();
    let source = r#"#include <jemalloc/jemalloc.h>
        #include <stdio.h>
        int main(void) {
            unsigned arena; size_t size = sizeof arena; char name[40];
            mallctl("arenas.create", &arena, &size, 0, 0);
            *(char *)mallocx(100, MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE) = 1;
            sprintf(name, "arena.%u.reset", arena);
            return mallctl(name, 0, 0, 0, 0);
        }"#;
    write(&scratch, "reset.c", source);
    scratch.sh("gcc reset.c -ljemalloc -o program").succeeded();
    record(&scratch, "./program");
    assert_doubts(&check(&scratch, "profile --max heap.leaked=0"), "allocator_api", "reset or destroy");
}
