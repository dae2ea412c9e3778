//! Jobs whose ranks have different budgets.

use super::{MPICH, Mpi, OPEN_MPI, launch, summaries};
use crate::support::{Ran, Scratch};

/// Runs a job of `./program`, in which each of `ranks` has those options, allocates that many MiB, and ends after the
/// rank before it.
fn job(scratch: &Scratch, mpi: Mpi, ranks: &[(&str, u32)]) -> Ran {
    let rank = |(number, (options, mebibytes)): (usize, &(&str, u32))| {
        format!(
            "-n 1 sh -c 'memline run -o profile {options} -- ./program {mebibytes}; status=$?; touch ended-{number}; exit $status'"
        )
    };
    let ranks: Vec<_> = ranks.iter().enumerate().map(rank).collect();
    let ran = launch(scratch, &format!("rm -rf profile ended-*; {} {}", mpi.local, ranks.join(" : ")));
    // Open MPI and MPICH differ in whose output they put where.
    let ran = Ran { stderr: ran.stderr + &ran.stdout, stdout: String::new(), ..ran };
    assert_eq!(summaries(&ran), 1, "{ran:#?}");
    ran
}

fn each_rank_is_held_to_its_own(mpi: Mpi) {
    let scratch = mpi.build("ranks_in_turn.c");
    let (tight, roomy) = ("--max heap.peak=100MiB", "--max heap.peak=1GiB");
    job(&scratch, mpi, &[(tight, 200), (roomy, 1)]).said(121, "ranks 0");
    job(&scratch, mpi, &[(roomy, 200), (tight, 1)]).said(0, "within budget");
    job(&scratch, mpi, &[(tight, 200), ("", 1)]).said(121, "over budget");
    job(&scratch, mpi, &[("", 200), (tight, 1), ("", 200)]).said(0, "within budget");

    scratch
        .sh("for size in 100 900; do printf '[[budget]]\\nheap.peak = \"%s MiB\"' $size > $size.toml; done")
        .succeeded();
    job(&scratch, mpi, &[("--budget 100.toml", 200), ("--budget 900.toml", 1)]).said(121, "100.toml:2");
    job(&scratch, mpi, &[("--budget 900.toml", 200), ("--budget 100.toml", 1)]).said(0, "within budget");
}

#[test]
fn each_rank_is_held_to_its_own_limits_under_open_mpi() {
    each_rank_is_held_to_its_own(OPEN_MPI);
}

#[test]
fn each_rank_is_held_to_its_own_limits_under_mpich() {
    each_rank_is_held_to_its_own(MPICH);
}

/// Runs `script`, in which `rank N OPTIONS...` starts a rank of 2 that goes on once both have started. Rank 0 ends
/// first, and the status is the higher of theirs.
fn pair(scratch: &Scratch, script: &str) -> Ran {
    let ran = scratch.sh(&format!(
        r#"top=$PWD; rm -rf profile turn-*; export MEMLINE_RANKS=2
        rank() {{
            MEMLINE_RANK=$1 memline run -o $top/profile "${{@:3}}" -- sh -c "touch $top/turn-$1-began
                until [ -e $top/turn-$([ $1 = 0 ] && echo 1-began || echo 0-ended) ]; do sleep 0.02; done; $2"
            echo $? > $top/turn-$1-ended
        }}
        {script}; wait; exit $(sort -n $top/turn-*-ended | tail -n 1)"#
    ));
    assert_eq!(summaries(&ran), 1, "{ran:#?}");
    ran
}

/// A command whose heap peaks a little above this many MiB.
fn holding(mebibytes: u32) -> String {
    format!("'dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 status=none'")
}

#[test]
fn a_rank_keeps_the_files_that_it_started_with_and_max_replaces_only_its_own_limit() {
    let (scratch, large) = (Scratch::new(), holding(20));
    let budget = |size| format!("printf '[[budget]]\\nheap.peak = \"{size} MiB\"' > memline.toml");
    scratch.sh(&format!("mkdir a b; cd a; {}; cd ../b; {}", budget(10), budget(90))).succeeded();
    let options = "--budget memline.toml";
    pair(&scratch, &format!("cd a; rank 0 {large} {options} --max heap.peak=30MiB & rank 1 true {options}"))
        .succeeded();
    pair(&scratch, &format!("cd a; rank 0 {large} {options} & rank 1 true {options} --max heap.peak=30MiB"))
        .said(121, "ranks 0");
    pair(&scratch, &format!("cd b; rank 0 {large} {options} & cd ../a; rank 1 true {options}")).succeeded();
    pair(
        &scratch,
        &format!("cd a; rank 0 {large}'; rm memline.toml' {options} & cd ../b; rank 1 true {options}"),
    )
    .said(121, "a/memline.toml:2");
}

#[test]
fn a_ranks_limit_on_its_node_counts_the_other_ranks_there() {
    let (scratch, large) = (Scratch::new(), holding(20));
    for (size, status) in [(30, 121), (50, 0)] {
        let budget = format!("[[budget]]\nper = 'node'\nheap.allocated = '{size} MiB'");
        std::fs::write(scratch.path("node.toml"), budget).unwrap();
        // The number of `sleep`s varies, and their blocks are small.
        pair(&scratch, &format!("rank 0 {large} --budget node.toml & rank 1 {large}"))
            .said(status, "per node");
    }
}

#[test]
fn a_ranks_baseline_is_its_own() {
    let (scratch, [small, large]) = (Scratch::new(), [20, 40].map(holding));
    pair(&scratch, &format!("rank 0 {small} & rank 1 {small}")).succeeded();
    let budget = "[baseline]\nfile = 'saved.toml'\nheap.peak = '1 MiB'";
    std::fs::write(scratch.path("memline.toml"), budget).unwrap();
    scratch.sh("memline baseline profile -o saved.toml").succeeded();
    pair(&scratch, &format!("rank 0 {small} --budget memline.toml & rank 1 {large}"))
        .said(0, "within budget");
    pair(&scratch, &format!("rank 0 {large} --budget memline.toml & rank 1 {small}"))
        .said(121, "over budget");
}

#[test]
fn a_launcher_inside_each_rank_leaves_its_workers_under_that_ranks_limit() {
    let worker = |number, mebibytes| {
        format!(
            "'TORCHELASTIC_RUN_ID=x WORLD_SIZE=4 RANK={number} env -u MEMLINE_RANK '{}",
            holding(mebibytes)
        )
    };
    let workers = |first, mebibytes| format!("{}'; '{}", worker(first, 1), worker(first + 1, mebibytes));
    for (sizes, status) in [([20, 1], 121), ([1, 20], 0)] {
        let script = format!(
            "rank 0 {} --max heap.peak=10MiB & rank 1 {} --max heap.peak=30MiB",
            workers(0, sizes[0]),
            workers(2, sizes[1])
        );
        pair(&Scratch::new(), &script).said(status, " budget");
    }
}

#[test]
fn a_job_with_a_rank_that_never_comes_is_judged_though_the_ranks_beside_that_have_no_budget() {
    let script = "export MEMLINE_RANKS=4; MEMLINE_RANK=2 memline run -o profile true; MEMLINE_RANK=1 memline run -o profile true
        MEMLINE_RANK=0 memline run -o profile --max heap.peak=1GiB true";
    assert_eq!(summaries(&Scratch::new().sh(script).said(122, "rank 3")), 1);
}
