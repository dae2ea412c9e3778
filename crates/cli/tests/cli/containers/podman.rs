//! memline inside Podman: an overlay root, the default seccomp profile and capabilities, and 64 MiB of `/dev/shm`.

use std::fmt::Write;

use crate::cases::{self, Case};
use crate::support::{MEMLINE, Ran, Report, Scratch, source};

const ROOT: &str = "";
const OTHER_USER: &str = "--user 4321:4321";
/// Docker's `--read-only`: only the volume and `/dev/shm`, which is `noexec`, can be written.
const READ_ONLY: &str = "--read-only --read-only-tmpfs=false";
/// The hostile cases that run in every kind of container. `MEMLINE_ALL_CASES=1` runs them all.
const SOME_CASES: [&str; 8] = [
    "clearenv_then_exec.c",
    "close_all_descriptors.c",
    "crash_after_allocating.c",
    "every_way_to_start_a_program.c",
    "forks_without_handlers.c",
    "killed_mid_run.c",
    "main_thread_exits_first.c",
    "vfork_spawn_system.c",
];

/// Runs `command` as the first process of a container that has the folder as its own.
fn contain(scratch: &Scratch, options: &str, command: &str) -> Ran {
    let helper = source("programs/contain.sh");
    scratch.sh_as_root(&format!(
        "chmod a+rwx .; chmod -R a+rwX *; bash {} {MEMLINE} {options} -- {command}",
        helper.display()
    ))
}

fn report_in(scratch: &Scratch, file: &str) -> Report {
    Report(serde_json::from_slice(&std::fs::read(scratch.path(file)).unwrap()).unwrap())
}

fn check_cases(options: &str) {
    let files = if std::env::var_os("MEMLINE_ALL_CASES").is_some() { cases::FILES } else { &SOME_CASES };
    for files in files.chunks(SOME_CASES.len()) {
        let (scratch, mut script) = (Scratch::new(), String::new());
        let cases: Vec<_> = files.iter().map(|file| (file, Case::new(file))).collect();
        for (file, case) in &cases {
            let built = Scratch::new();
            case.build(&built);
            scratch.sh(&format!("cp -r {} {file}", built.path("").display())).succeeded();
            let steps = "./program > plain; echo $? >> plain; memline run -o profile -- ./program > seen; echo $? >> seen";
            writeln!(script, "(cd {file}; {steps}; memline report profile --format json --top all > report)")
                .unwrap();
        }
        std::fs::write(scratch.path("cases"), script).unwrap();
        contain(&scratch, options, "bash cases").succeeded();
        for (file, case) in &cases {
            println!("{file}");
            scratch.sh(&format!("diff {file}/plain {file}/seen")).succeeded();
            case.judge(&report_in(&scratch, &format!("{file}/report")));
        }
    }
}

#[test]
fn the_cases_hold_as_root() {
    check_cases(ROOT);
}

#[test]
fn the_cases_hold_as_another_user() {
    check_cases(OTHER_USER);
}

#[test]
fn the_cases_hold_on_a_read_only_root() {
    check_cases(&format!("{READ_ONLY} {OTHER_USER}"));
}

#[test]
fn as_the_first_process_memline_profiles_and_gates_in_every_kind_of_container() {
    for options in [ROOT, OTHER_USER, READ_ONLY] {
        let scratch = Scratch::with("late.c");
        let run = |limit| {
            let command = format!("memline run --overwrite -o profile --max heap.peak={limit} -- ./program");
            contain(&scratch, options, &command)
        };
        run("201MiB").succeeded();
        run("199MiB").said(121, "late");
        let report = scratch.report();
        assert_eq!(report.assert_complete().sum("late", "at_peak_bytes"), 200 << 20, "{options}");
        assert_eq!(report.processes()[0]["parent_pid"], 1);
    }
}

#[test]
fn as_the_first_process_memline_passes_signals_on_and_reaps_orphans() {
    let scratch = Scratch::with("late.c");
    let run =
        |command| contain(&scratch, ROOT, &format!("memline run --overwrite -o profile -- {command}")).status;
    assert_eq!(run("./program killed"), 128 + 9);
    assert_eq!(scratch.report().assert_complete().sum("late", "live_bytes"), 200 << 20);
    assert_eq!(run("sh -c 'kill -TERM 1; exec sleep 100'"), 128 + 15);

    // The orphan's entry goes only once it is reaped.
    let orphan = r#"sh -c 'pid=$(sh -c "exit 3" & echo $!); while [ -e /proc/$pid ]; do :; done'"#;
    assert_eq!(run(orphan), 0);
    assert!(scratch.report().assert_complete().endings().contains(&"exit 3".to_owned()));
}

#[test]
fn a_process_that_dies_with_the_container_is_reported_as_unfinished() {
    let scratch = Scratch::new();
    contain(&scratch, ROOT, "memline run -o profile -- sh -c 'sleep 100 &'").succeeded();
    scratch.report().assert_misses("unfinished_run");
}

#[test]
fn the_leak_scan_holds_threads_without_any_capability() {
    let scratch = crate::lost::keepers("");
    let command = "sh -c 'memline run -o inside -- ./program; memline report inside --format json > report'";
    contain(&scratch, &format!("{OTHER_USER} --cap-drop all"), command).succeeded();
    let report = report_in(&scratch, "report");
    let process = &report.processes()[0];
    assert_eq!(
        [&process["leak_scan"]["unheld_threads"], &process["memory"]["heap"]["lost_bytes"]],
        [0, 4024]
    );
}
