//! Workers that their own program ends with a signal, and the deaths that only look like that.

use crate::support::{Scratch, source};

/// Whether each process that a signal killed in a run of `command` was dismissed.
fn dismissals(scratch: &Scratch, command: &str) -> Vec<bool> {
    scratch.sh(&format!("memline run --overwrite --no-symbols -o profile -- {command}"));
    let report = scratch.report_with("--top 1");
    let killed = report.assert_complete().processes().iter().filter(|process| process["ended"] == "signal");
    killed.map(|process| process["dismissed"] == true).collect()
}

#[test]
fn a_worker_that_its_master_ends_is_dismissed_by_whichever_call() {
    let scratch = Scratch::with("master.c");
    for way in ["kill", "sigkill", "killpg", "sigqueue", "pidfd", "exec"] {
        assert_eq!(dismissals(&scratch, &format!("./program {way} 0")), [true], "{way}");
    }
}

#[test]
fn no_other_death_by_a_signal_is_a_dismissal() {
    let scratch = Scratch::with("master.c");
    for arguments in ["kill 1", "other 0", "raise 0", "outside 0", "sigusr1 0"] {
        assert_eq!(dismissals(&scratch, &format!("./program {arguments}")), [false], "{arguments}");
    }
    assert_eq!(dismissals(&scratch, "sh -c 'timeout 1 sleep 100; exit 0'"), [false]);
}

#[test]
fn pythons_pools_dismiss_their_workers_and_another_script_is_cut_short() {
    let scratch = Scratch::new();
    let python = |way| {
        dismissals(&scratch, &format!("/usr/bin/python3 {} {way}", source("programs/pool.py").display()))
    };
    for way in ["fork", "spawn", "forkserver"] {
        // An idle worker may leave by itself first.
        let found = python(way);
        assert!(!found.is_empty() && !found.contains(&false), "{way}: {found:?}");
    }
    assert_eq!(python("script"), [false]);
}
