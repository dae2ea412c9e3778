//! A gate never passes by accident.

use super::{assert_doubts, built, check, check_budget, figures, write};
use crate::support::{Scratch, source};

#[test]
fn a_limit_that_measures_nothing_cannot_pass() {
    let scratch = figures("");
    assert_doubts(&check(&scratch, "profile"), "no_budget", "memline init");
    for (lines, code, words) in [
        ("command = 'porgram'\nheap.peak = '1G'", "no_match", "did you mean `program`?"),
        ("region = 'steps'\nheap.allocations = 0", "no_match", "did you mean `step`?"),
        ("function = 'laod'\nheap.at_peak = '1G'", "no_match", "did you mean `load`?"),
        ("function = 'laod'\nstack.frame = '1G'", "no_match", "did you mean `load`?"),
        ("module = 'libabsent.so'\nheap.leaked = 0", "no_match", "no module"),
        ("module = 'libabsent.so'\nstack.frame = '1G'", "no_match", "no file"),
        ("thread = 'worker'\nstack.peak = '1G'", "no_match", "no thread"),
        ("device.peak = '1G'", "kind_not_seen", "`device`"),
        ("function = 'descend'\nstack.worst_case = '1G'", "unknown_worst_case", "recursion"),
    ] {
        assert_doubts(&check_budget(&scratch, lines), code, words);
    }
    write(&scratch, "stack.toml", "[recursion]\ndescend = 10\n");
    let assumed = "function = 'descend'\nstack.worst_case = '1K'\n[frames]\nassume = 'stack.toml'";
    assert_eq!(check_budget(&scratch, assumed)["verdict"], "within");
}

#[test]
fn a_crashed_run_is_over_if_it_already_was_and_otherwise_unknown() {
    let scratch = figures("abort");
    assert_eq!(check(&scratch, "profile --max heap.peak=29999")["verdict"], "over");
    for limit in
        ["heap.peak=1G", "heap.leaked=0", "heap.leaked=1G", "rss.peak=1G", "stack.peak=1G", "stack.frame=1G"]
    {
        assert_doubts(&check(&scratch, &format!("profile --max {limit}")), "cut_short", "killed by signal 6");
    }
    scratch.sh("memline run -o child -- sh -c './program abort; true'").succeeded();
    assert_doubts(&check(&scratch, "child --max heap.peak=1G"), "cut_short", "program (pid");
}

#[test]
fn an_incomplete_profile_or_a_missing_rank_cannot_pass() {
    let scratch = built("gcc", "figures.c");
    scratch.compile(&source("cases/static_program.c"), &["-static", "-o", "static"]);
    scratch.profile("sh -c './static; ./program'").succeeded();
    assert_doubts(&check_budget(&scratch, "heap.peak = '1G'"), "static_program", "statically linked");
    assert_eq!(check_budget(&scratch, "command = 'program'\nheap.peak = '1G'")["verdict"], "within");

    let rank = |rank: u32, options: &str| {
        let place = format!(
            "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=2 SLURM_PROCID={rank}"
        );
        scratch.sh(&format!("{place} memline run -o job {options} -- ./program"))
    };
    rank(0, "").succeeded();
    assert_doubts(&check(&scratch, "job"), "missing_ranks", "rank 1");
    rank(1, "--max heap.leaked=6").said(121, "program (rank 1)");
    assert_eq!(check(&scratch, "job")["verdict"], "within");
}

#[test]
fn a_job_whose_other_rank_never_starts_is_not_left_unjudged() {
    let run = "MEMLINE_RANK=0 MEMLINE_RANKS=2 memline run -o job --max heap.peak=1G -- true";
    Scratch::new().sh(run).said(122, "rank 1");
}

#[test]
fn a_limit_inside_a_peaks_error_cannot_be_judged() {
    // The processes of a node never peak together here, but samples cannot show that.
    let scratch = Scratch::new();
    let text = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
                int main() { int ends[2]; pipe(ends); if (fork() == 0) read(ends[0], ends, 1);
                             free(malloc(30000)); write(ends[1], ends, 1); wait(NULL); }";
    write(&scratch, "main.c", text);
    scratch
        .sh("gcc -fno-builtin main.c -o program && memline run -o profile --interval 1h -- ./program")
        .succeeded();
    let verdicts = [29_999, 30_000, 59_999, 60_000]
        .map(|limit| check_budget(&scratch, &format!("per = 'node'\nheap.peak = {limit}")));
    assert_eq!([&verdicts[0]["verdict"], &verdicts[3]["verdict"]], ["over", "within"]);
    verdicts[1..3].iter().for_each(|answer| assert_doubts(answer, "peak_error", "between 30000 and 60000"));
}

#[test]
fn frames_are_only_read_from_the_build_that_was_profiled() {
    let scratch = figures("");
    scratch.sh("cp /bin/true program").succeeded();
    assert_doubts(
        &check(&scratch, "profile --max stack.frame=1G"),
        "no_code",
        "not the build that was profiled",
    );
}

#[test]
fn without_names_a_runtimes_blocks_cannot_be_told_from_leaks() {
    let scratch = Scratch::new();
    scratch.compile(&source("programs/gate/clean.c"), &["-o", "program"]);
    scratch.sh("memline run -o profile --no-symbols -- ./program </dev/null").succeeded();
    assert_doubts(&check(&scratch, "profile --max heap.leaked=0"), "not_symbolized", "memline symbolize");
    scratch.sh("memline symbolize profile && memline check profile --max heap.leaked=0").succeeded();
}
