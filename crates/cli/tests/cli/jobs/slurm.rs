//! Debian's Slurm, on a cluster of one node: what is a rank there, and what only has a rank's variables.

use serde_json::{Value, json};

use super::summaries;
use crate::support::{Scratch, list, source};

/// `./try NAME` profiles into a folder called NAME, from a script as many ranks do, and leaves what it said and its
/// status in `NAME.said`.
const TRY: &str = r#"#!/bin/bash
name=$1; shift
memline run -o $name --no-symbols --max heap.peak=100MiB -- "${@:-true}" 2>> $name.said; echo "status $?" >> $name.said"#;

const SESSION: &str = r#"
# All is typed as one line, since an `srun` would read the next.
on_a_terminal() { echo "${2//$'\n'/;}; exit" | script --quiet --return --command "$1" /dev/null; }
until_done() { until [ -z "$(squeue --noheader)" ]; do sleep 0.05; done; }
export SHELL=/bin/bash
srun -n 2 ./try step &
on_a_terminal 'srun -n 2 --pty ./try terminal_step' &
on_a_terminal 'srun -n 2 --pty bash --norc' './try shell; echo $(./try substitution); sh -c "./try shell_script; :"
    srun --overlap -n 2 ./try shell_step; ./try launcher srun --overlap -n 2 true
    sbatch -n 2 --wrap "./try shell_batch; srun ./try shell_batch_step"' &
on_a_terminal 'srun -n 2 --mpi=pmi2 --pty bash --norc' \
    './try pmi_shell; mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 2 ./try pmi_shell_hydra' &
on_a_terminal 'salloc -n 2' './try salloc; srun ./try salloc_step' &
submit='[ $SLURM_PROCID = 0 ] || sbatch -n 2 --wrap "$0"'
srun -n 2 sh -c "$submit" './try batch; srun ./try batch_step' &
srun -n 2 --mpi=pmi2 sh -c "$submit" './try pmi_batch; srun --mpi=pmi2 ./try pmi_batch_step' &
srun -n 2 --mpi=pmix sh -c "$submit" 'exec ./try pmix_batch' &
wait; until_done"#;

#[test]
fn shells_and_batch_scripts_are_no_ranks_and_the_steps_that_they_start_are() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("try"), TRY).unwrap();
    std::fs::write(scratch.path("session"), SESSION).unwrap();
    let cluster = source("programs/slurm.sh");
    let session =
        scratch.sh_as_root(&format!("chmod +x try; bash {} session", cluster.display())).succeeded();

    let assert_ran = |name: &str, runs: usize, ranks: Value| {
        let said = scratch.sh(&format!("cat {name}.said >&2"));
        assert!(
            summaries(&said) == 1 && said.stderr.contains("within budget"),
            "{name}: {said:#?} {session:#?}"
        );
        assert_eq!(said.stderr.matches("status 0").count(), runs, "{name}: {said:#?}");
        let report = scratch.sh(&format!("memline report {name} --format json --command true")).succeeded();
        let report: Value = serde_json::from_str(&report.stdout).unwrap();
        let mut found: Vec<_> =
            list(&report["processes"]).iter().map(|process| process["rank"].as_u64()).collect();
        found.sort();
        assert_eq!((json!(found), report["job"].is_null()), (ranks.clone(), ranks[0].is_null()), "{name}");
    };
    for name in [
        "shell",
        "substitution",
        "shell_script",
        "shell_batch",
        "pmi_shell",
        "salloc",
        "batch",
        "pmi_batch",
        "pmix_batch",
    ] {
        assert_ran(name, 1, json!([null]));
    }
    for name in [
        "step",
        "terminal_step",
        "shell_step",
        "shell_batch_step",
        "pmi_shell_hydra",
        "salloc_step",
        "batch_step",
        "pmi_batch_step",
    ] {
        assert_ran(name, 2, json!([0, 1]));
    }
    assert_ran("launcher", 1, json!([0, 1]));
}

#[test]
fn the_variables_of_an_interactive_shell_alone_make_a_plain_run() {
    let step = "SLURM_JOB_ID=2 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 SLURM_TASK_PID=$$";
    let submitted =
        "ENVIRONMENT=BATCH SLURM_NODEID=0 SLURM_GTIDS=0 SLURM_STEP_TASKS_PER_NODE='2(x2)' SLURM_STEP_ID=0";
    for variables in ["SLURM_STEP_ID=0 SLURM_PTY_PORT=42851", "SLURM_STEP_ID=-6", submitted] {
        let scratch = Scratch::new();
        let run =
            format!("export {step} {variables}; memline run -o profile --max heap.peak=1MiB true; exit $?");
        assert_eq!(summaries(&scratch.sh(&run).said(0, "within budget")), 1);
        assert_eq!(scratch.report().assert_complete().0["job"], json!(null), "{variables}");
    }
}
