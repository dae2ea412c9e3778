//! Small programs with known answers. Each must print and exit as it does without memline, also when sampled.
//!
//! A program's header says what its profile must hold:
//!
//! | Line | Meaning |
//! |---|---|
//! | `build: FLAGS` | more flags for the compiler |
//! | `plugin: NAME.so FLAGS` | a library built from the same source |
//! | `exit: N`, `exit: signal N` | how it ends |
//! | `expect: FUNCTION allocations=N allocated_bytes=N leaked_bytes=N` | its own heap figures, over all processes |
//! | `expect-mapped: ...` | the same for its mappings; `3p` is the bytes of three pages |
//! | `expect-under: ...` | the same for the heap blocks of all that it calls |
//! | `caller: SITE FUNCTION` | a function that is in every stack of the site |
//! | `fails: FUNCTION BYTES` | a refused request |
//! | `threads: N` | how many threads the first process lists |
//! | `notes: CODE` | a warning that leaves the profile complete |
//! | `misses: CODE` | a warning that makes it incomplete; without this line it must be complete |

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Report, Scratch, functions, list, number, owner, source};

/// The fields of a site that an `expect` line gives, in its order.
const FIGURES: [&str; 3] = ["allocations", "allocated_bytes", "live_bytes"];

fn amount(text: &str) -> u64 {
    let (number, unit) =
        text.strip_suffix('p').map_or((text, 1), |pages| (pages, rustix::param::page_size()));
    number.parse::<u64>().unwrap() * unit as u64
}

fn figures(line: &[&str]) -> Vec<u64> {
    line[1..].iter().map(|figure| amount(figure.split_once('=').unwrap().1)).collect()
}

/// A program of the folder `cases`, with its header.
pub struct Case {
    path: PathBuf,
    text: String,
}

impl Case {
    pub fn new(file: &str) -> Self {
        let path = source("cases").join(file);
        Self { text: std::fs::read_to_string(&path).unwrap(), path }
    }

    /// The words of each line of the header that has `key`.
    fn lines(&self, key: &str) -> Vec<Vec<&str>> {
        let values = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(':'));
        values.map(|value| value.split_whitespace().collect()).collect()
    }

    /// Makes `./program` and its plugins.
    pub fn build(&self, scratch: &Scratch) {
        for plugin in self.lines("plugin") {
            scratch.compile(&self.path, &[&["-shared", "-fPIC", "-o"], &plugin[..]].concat());
        }
        scratch.compile(&self.path, &[&["-o", "program"], &self.lines("build")[0][..]].concat());
    }

    /// Its status as a shell shows it, and its ending as a report does.
    fn exit(&self) -> (i32, String) {
        match self.lines("exit")[0][..] {
            ["signal", number] => (128 + number.parse::<i32>().unwrap(), format!("signal {number}")),
            [code] => (code.parse().unwrap(), format!("exit {code}")),
            _ => panic!("bad exit line"),
        }
    }

    /// Asserts that `report` has what the header says.
    pub fn judge(&self, report: &Report) {
        let (lines, (_, ending)) = (|key| self.lines(key), self.exit());
        report.assert_consistent();
        let last_image =
            report.processes().iter().rposition(|process| process["pid"] == report.processes()[0]["pid"]);
        assert_eq!(report.endings()[last_image.unwrap()], ending);
        match lines("misses").first() {
            Some(code) => report.assert_misses(code[0]),
            None => report.assert_complete(),
        };
        for line in lines("threads") {
            assert_eq!(list(&report.processes()[0]["threads"]).len().to_string(), line[0]);
        }
        for code in lines("notes") {
            assert!(report.warns(code[0]), "{}", report.0["warnings"]);
        }
        for line in lines("expect-under") {
            let is_under = |site: &&Value| functions(site).iter().any(|function| *function == line[0]);
            let sites: Vec<_> = report.sites("heap").into_iter().filter(is_under).collect();
            let found = FIGURES.map(|field| sites.iter().map(|site| number(&site[field])).sum::<u64>());
            assert_eq!(found[..], figures(&line), "{}", line[0]);
        }
        let heap = lines("expect").into_iter().map(|line| ("heap", line));
        for (kind, line) in heap.chain(lines("expect-mapped").into_iter().map(|line| ("mapped", line))) {
            let found = FIGURES.map(|field| report.sum_of(kind, line[0], field));
            assert_eq!(found[..], figures(&line), "{}", line[0]);
        }
        for line in lines("caller") {
            let stacks: Vec<_> = report
                .sites("heap")
                .into_iter()
                .filter(|site| owner(site) == line[0])
                .map(functions)
                .collect();
            assert!(!stacks.is_empty());
            for stack in stacks {
                assert!(
                    stack.iter().any(|function| function.contains(line[1])),
                    "{} is not in {stack:?}",
                    line[1]
                );
            }
        }
        for line in lines("fails") {
            let failures =
                list(&report.0["failed_allocations"]).iter().filter(|failure| owner(failure) == line[0]);
            let sizes: Vec<_> = failures.map(|failure| failure["largest_bytes"].to_string()).collect();
            assert!(
                !sizes.is_empty() && sizes.iter().all(|size| size == line[1]),
                "{}",
                report.0["failed_allocations"]
            );
        }
    }
}

fn check(file: &str) {
    let (case, scratch) = (Case::new(file), Scratch::new());
    case.build(&scratch);
    let (status, _) = case.exit();
    let (plain, profiled) = (scratch.sh("./program"), scratch.profile("./program"));
    assert_eq!(plain.status, status, "{plain:#?}");
    assert_eq!((profiled.status, &profiled.stdout), (status, &plain.stdout), "{}", profiled.stderr);

    let report = scratch.report();
    case.judge(&report);

    let sampled =
        scratch.sh("memline run -o profile --overwrite --no-symbols --sample-bytes 1KiB -- ./program");
    assert_eq!((sampled.status, &sampled.stdout), (status, &plain.stdout), "{}", sampled.stderr);
    if report.0["complete"] == true {
        scratch.report().assert_complete().assert_consistent();
    }
}

macro_rules! cases {
    ($($name:ident.$extension:ident)*) => {
        pub const FILES: &[&str] = &[$(concat!(stringify!($name), ".", stringify!($extension))),*];

        $(#[test]
        fn $name() {
            check(concat!(stringify!($name), ".", stringify!($extension)));
        })*
    };
}

#[test]
fn every_program_in_the_folder_is_listed() {
    for entry in std::fs::read_dir(source("cases")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name.ends_with(".h") || FILES.contains(&name.as_str()), "{name} is not listed");
    }
}

cases! {
    address_sanitizer.c
    address_taken_without_pie.c
    aligned_and_sized_new.cpp
    aligned_c_allocators.c
    allocate_inside_dl_iterate_phdr.c
    allocator_found_by_dlsym.c
    allocator_in_the_executable.c
    allocator_loaded_with_a_plugin.cpp
    allocator_names_in_a_library.c
    allocator_that_calls_itself.cpp
    allocator_under_its_own_names.c
    auxiliary_vector_after_environment.c
    bad_alloc_and_new_handler.cpp
    before_initialisers_and_after_destructors.c
    blocked_signals_and_sigwait.c
    cancelled_threads.c
    clearenv_then_exec.c
    close_all_descriptors.c
    coroutine_stack_replaced.c
    crash_after_allocating.c
    cross_thread_address_reuse.c
    cxx_plugin_in_c_program.cpp
    deep_recursion.c
    dlclose_address_reuse.c
    dlmopen_namespace.c
    dlopen_by_runpath.c
    dlopen_deepbind.c
    errno_preserved.c
    every_form_over_jemalloc.cpp
    every_form_over_tcmalloc.cpp
    every_way_to_map.c
    every_way_to_start_a_program.c
    exceptions_through_allocating_frames.cpp
    exec_behind_every_hook.c
    exec_chain.c
    exit_without_handlers.c
    fill_usable_size.c
    first_allocation_in_getattr.c
    fork_while_the_loader_is_locked.c
    fork_while_threads_allocate.c
    forks_without_handlers.c
    frames_of_every_size.c
    generated_code_without_unwind_info.c
    handlers_fork_inside_allocations.c
    handlers_interrupt_allocations.c
    handlers_jump_out_of_allocations.c
    killed_mid_run.c
    library_constructor_destructor.c
    library_loaded_below_its_link_address.c
    limits_set_while_running.c
    linked_replacement_allocator.cpp
    locked_memory.c
    main_thread_exits_first.c
    many_short_threads.c
    mmap_patched_by_a_stranger.c
    new_by_requested_size.cpp
    new_in_a_plugin_by_requested_size.cpp
    new_replaced_by_the_program.cpp
    no_descriptors_left.c
    other_wrappers_still_run.c
    partial_munmap.c
    plugin_at_an_odd_relative_path.c
    plugin_deleted_after_load.c
    plugin_without_build_id.c
    realloc_edge_cases.c
    same_depth_other_caller.c
    sizes_above_4_gib.c
    static_program.c
    tagged_addresses.c
    thread_exit_destructors.cpp
    threads_only_in_a_plugin.c
    threads_reuse_mapped_addresses.c
    tiny_thread_stack.c
    ucontext_coroutines.c
    ucx_memory_events.c
    unshare_needs_one_thread.c
    unusual_frames.c
    vfork_spawn_system.c
    wordexp_that_is_seen.c
    wordexp_with_no_environment.c
    wrong_unwind_tables.c
}
