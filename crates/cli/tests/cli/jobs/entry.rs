//! How ranks find their profile, with launchers' variables set by hand.

use serde_json::json;

use super::{by_rank, summaries};
use crate::support::{Ran, Scratch};

/// Starts `command` as each of `ranks` at once, in a job of `size`. The status is the highest of theirs.
fn at_once(scratch: &Scratch, ranks: &str, size: u32, command: &str) -> Ran {
    scratch.sh(&format!(
        "for rank in {ranks}; do PMI_RANK=$rank PMI_SIZE={size} memline run {command} & pids+=($!); done
         worst=0; for pid in ${{pids[@]}}; do wait $pid; status=$?; ((status > worst)) && worst=$status; done; exit $worst"
    ))
}

#[test]
fn many_ranks_that_all_overwrite_keep_each_others_files_and_print_one_summary() {
    let scratch = Scratch::new();
    scratch.profile("true").succeeded();
    for round in 0..4 {
        let ran =
            at_once(&scratch, "{0..23}", 24, &format!("-o profile --overwrite --no-symbols true {round}"));
        assert_eq!(summaries(&ran.succeeded()), 1);
        let commands = by_rank(scratch.report().assert_complete(), "command");
        assert_eq!(commands, vec![json!(["true", round.to_string()]); 24]);
        assert_eq!(scratch.find("*.image").len(), 24);
    }
    scratch.sh("memline run -o profile --overwrite true").succeeded();
    assert_eq!(scratch.report().0["job"], json!(null));
}

#[test]
fn with_no_job_id_a_taken_slot_or_another_size_means_a_second_run() {
    let scratch = Scratch::new();
    at_once(&scratch, "0 2", 4, "-o profile true").succeeded();
    for (rank, size) in [("2", 4), ("1", 3), ("5", 6)] {
        assert_eq!(
            at_once(&scratch, rank, size, "-o profile echo started").said(125, "--overwrite").stdout,
            ""
        );
    }
    scratch.profile("true").said(125, "--overwrite");
    assert_eq!(scratch.report().assert_misses("missing_ranks").0["missing_ranks"], json!([1, 3]));
    assert_eq!(scratch.find("memline-live-*"), [""; 0]);
}

#[test]
fn a_rank_stays_out_of_what_is_no_jobs_profile() {
    let scratch = Scratch::new();
    scratch.sh("memline run -o profile true; mkdir work; touch work/thesis.tex notes").succeeded();
    for path in ["profile", "work", "notes"] {
        at_once(&scratch, "0 1", 2, &format!("-o {path} true")).said(125, "already exists");
    }
    for path in ["work", "notes"] {
        at_once(&scratch, "0 1", 2, &format!("-o {path} --overwrite true")).said(125, "not overwritten");
    }
    assert_eq!(scratch.sh("ls -A work").stdout, "thesis.tex\n");
}

#[test]
fn a_job_that_is_running_is_not_overwritten_or_joined_by_another() {
    let scratch = Scratch::new();
    let script = "export OMPI_COMM_WORLD_SIZE=2; mkfifo started done
        OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=1 memline run -o profile sh -c ': > started; : < done' &
        : < started; export OMPI_COMM_WORLD_RANK=1
        PMIX_NAMESPACE=2 memline run -o profile true; echo $?
        PMIX_NAMESPACE=2 memline run -o profile --overwrite true; echo $?
        PMIX_NAMESPACE=1 memline run -o profile --overwrite true; : > done; wait";
    assert_eq!(scratch.sh(script).said(0, "has not ended").stdout, "125\n125\n");
    assert_eq!(by_rank(scratch.report().assert_complete(), "rank"), [0, 1]);
}

#[test]
fn the_default_name_has_the_jobs_id_and_a_named_job_is_not_repeated() {
    let scratch = Scratch::new();
    let step = "export SLURM_JOB_ID=900 SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=2";
    let twice = "for SLURM_PROCID in 0 1; do export SLURM_PROCID; memline run true; memline run --job-id a/b true; done";
    assert_eq!(summaries(&scratch.sh(&format!("{step}; {twice}")).succeeded()), 2);
    scratch.sh(&format!("{step}; {twice}")).said(125, "memline.true.a_b already exists");
    let names = ["./memline.true.900.2", "./memline.true.900.2-2", "./memline.true.a_b"];
    assert_eq!(scratch.find("memline.*"), names);
}

#[test]
fn a_batch_script_and_a_rank_that_opts_out_are_plain_runs() {
    for variables in
        ["SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=8", "PMI_RANK=3 PMI_SIZE=8 MEMLINE_RANK=none"]
    {
        let scratch = Scratch::new();
        assert_eq!(
            summaries(&scratch.sh(&format!("{variables} memline run -o profile true")).succeeded()),
            1
        );
        assert_eq!(scratch.report().assert_complete().processes()[0]["rank"], json!(null));
    }
    Scratch::new().sh("MEMLINE_RANK=2 MEMLINE_RANKS=2 memline run true").said(125, "MEMLINE_RANK must be");
}

#[test]
fn a_child_with_no_environment_keeps_its_rank_and_an_inner_launcher_wins() {
    let scratch = Scratch::with("many_sites.c");
    at_once(&scratch, "0 1", 2, "-o profile sh -c 'env -i ./program 2 1; true'").succeeded();
    assert_eq!(scratch.report_with("--rank 1").sum("site_leaf", "allocations"), 4);

    let workers = "for worker in 0 1; do RANK=$((2 * PMI_RANK + worker)) ./program 2 1; done; true";
    let torchrun = format!("-o profile --overwrite env TORCHELASTIC_RUN_ID=x WORLD_SIZE=4 sh -c '{workers}'");
    at_once(&scratch, "0 1", 2, &torchrun).succeeded();
    assert_eq!(by_rank(scratch.report_with("--command program").assert_complete(), "rank"), [0, 1, 2, 3]);
    assert_eq!(scratch.report_with("--rank 1").sum("site_leaf", "allocations"), 4);
}

#[test]
fn a_launcher_whose_ranks_were_all_elsewhere_is_said_to_be() {
    let scratch = Scratch::new();
    scratch.sh("cp /bin/true srun").succeeded();
    scratch.profile("./srun -n 4 solver").said(0, "out of reach");
    scratch.report().assert_misses("missing_ranks");
}

#[test]
fn ranks_in_containers_with_the_same_process_numbers_are_kept_apart() {
    let scratch = Scratch::new();
    let rank = "MEMLINE_RANK=$rank unshare -rpf --mount-proc memline run -o profile sh -c \"read line < gate; exit $rank\"";
    // A namespace's number is used again once it is gone, so both must exist at once, as ranks do.
    let both = "until [ \"$(ls -d profile/*.live | wc -l)\" = 2 ]; do sleep 0.01; done; exec 3<> gate; echo >&3; echo >&3";
    scratch.sh(&format!("mkfifo gate; for rank in 0 1; do {rank} & done; {both}; wait")).succeeded();
    assert_eq!(by_rank(scratch.report().assert_complete(), "exit_code"), [0, 1]);
}

#[test]
fn torchruns_ranks_meet_whatever_their_nodes_restart_counts_and_a_restart_is_another_run() {
    let scratch = Scratch::new();
    let rank = "TORCHELASTIC_RESTART_COUNT=$((MASTER_PORT + RANK)) memline run true";
    let script = format!(
        "export TORCHELASTIC_RUN_ID=train WORLD_SIZE=2 RANK=0 MASTER_PORT=1; {rank}
        MASTER_PORT=2; for RANK in 1 0; do {rank}; done; mv memline.true.train-2 profile"
    );
    assert_eq!(summaries(&scratch.sh(&script).succeeded()), 1);
    assert_eq!(scratch.find("memline.*"), ["./memline.true.train"]);
    assert_eq!(by_rank(scratch.report().assert_complete(), "rank"), [0, 1]);
}
