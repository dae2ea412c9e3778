//! The leak scan: what it takes for a root, what it finds lost, and that the program does not notice.

mod harm;
mod roots;

use serde_json::Value;

use crate::support::{Report, Scratch, number, source};

fn compiled(program: &str, flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(
        &source(&format!("programs/scan/{program}")),
        &[flags, &["-o", "program", "-pthread"]].concat(),
    );
    scratch
}

/// The process that was the last to start.
fn last_process(report: &Report) -> &Value {
    report.processes().last().unwrap()
}

#[test]
fn lost_bytes_equal_those_of_a_model_on_random_graphs() {
    let allocators = [
        (None, 0..24),
        (Some("-ljemalloc"), 24..28),
        (Some("-ltcmalloc_minimal"), 28..32),
        (Some("-lmimalloc"), 32..36),
        (Some("-Wl,--no-as-needed,-ltbbmalloc_proxy"), 36..40),
    ];
    for (library, seeds) in allocators {
        let scratch = compiled("graph.c", &Vec::from_iter(["-O1"].into_iter().chain(library)));
        for seed in seeds {
            // Only glibc's free chunks can be told from the blocks that a child has inherited.
            let fork = if library.is_none() && seed % 3 == 0 { "fork" } else { "" };
            let ran = scratch.sh(&format!("memline run -o profile --overwrite -- ./program {seed} {fork}"));
            let truth = Vec::from_iter(
                ran.succeeded().stdout.split_whitespace().map(|it| it.parse::<u64>().unwrap()),
            );
            let report = scratch.report();
            assert_eq!(report.sum("allocate", "lost_bytes"), truth[0], "seed {seed}");
            let direct = report.sum("allocate", "directly_lost_bytes");
            assert!((truth[1]..=truth[2]).contains(&direct), "seed {seed}: {direct} and {truth:?}");
        }
    }
}

#[test]
fn what_the_program_excuses_through_leaksanitizers_interface_is_not_lost() {
    for flags in [&["-O1"][..], &["-O1", "-rdynamic", "-s"]] {
        let scratch = compiled("lsan.c", flags);
        scratch.profile("./program").succeeded();
        assert_eq!(last_process(&scratch.report())["memory"]["heap"]["lost_bytes"], 2000, "{flags:?}");
    }
    let scratch = compiled("lsan.c", &["-O1", "-fsanitize=leak"]);
    scratch.sh("./program").said(23, "2000 byte(s) leaked in 1 allocation(s)");
}

#[test]
fn auto_scans_up_to_a_number_of_blocks_and_always_beyond() {
    let scratch = compiled("harmless.c", &["-O1"]);
    let scan = |options: &str, blocks: u32| {
        scratch
            .sh(&format!("memline run -o profile --overwrite {options} -- ./program many {blocks}"))
            .succeeded();
        let report = scratch.report();
        let process = last_process(&report);
        (
            process["leak_scan"]["state"].as_str().unwrap().to_owned(),
            process["memory"]["heap"]["lost_bytes"].as_u64(),
        )
    };
    // The program has one more block, which it loses.
    assert_eq!(scan("", 499_999), ("done".into(), Some(100)));
    assert_eq!(scan("", 500_000), ("too_large".into(), None));
    assert_eq!(scan("--leak-scan always", 500_000), ("done".into(), Some(100)));
    assert_eq!(number(&last_process(&scratch.report())["leak_scan"]["blocks"]), 500_001);
}

#[test]
fn an_allocator_whose_memory_is_not_known_leaves_the_figure_unknown() {
    let scratch = compiled("graph.c", &["-fsanitize=address"]);
    scratch
        .sh("ASAN_OPTIONS=detect_leaks=0 memline run -o profile --leak-scan always -- ./program 1")
        .succeeded();
    assert_eq!(last_process(&scratch.report())["leak_scan"]["state"], "unknown_allocator");
    scratch.sh("memline check profile --max heap.lost=1GiB").said(2, "");
}
