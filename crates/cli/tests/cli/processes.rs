//! The process tree, and profiles that outlive a kill.

mod dismissal;
mod identity;
#[cfg(target_arch = "x86_64")]
mod newer_glibc;

use crate::support::{Scratch, Session, eventually, kill};

#[test]
fn the_report_says_how_each_process_ended() {
    let scratch = Scratch::with("family.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    let wanted = ["exit 0", "exit 11", "signal 6", "exec", "exit 12", "exit 13", "signal 9", "signal 15"];
    assert_eq!(report.assert_complete().endings(), wanted);
    let processes = report.processes();
    assert!(processes[1..].iter().all(|child| child["parent_pid"] == processes[0]["pid"]));
    assert_eq!(processes[4]["command"], serde_json::json!(["sh", "-c", "exit 12"]));
    assert!(
        processes[3]["id"].as_str().unwrap().ends_with("-0")
            && processes[4]["id"].as_str().unwrap().ends_with("-1")
    );
    let text = scratch.sh("memline report profile").stdout;
    assert!(["SIGABRT", "SIGKILL", "SIGTERM"].iter().all(|name| text.contains(name)), "{text}");
}

#[test]
fn a_daemon_does_not_hold_run_up_and_a_later_report_has_all_of_it() {
    let scratch = Scratch::with("obedient.c");
    let mut session = Session::start(&scratch, &[]);
    session.program_pid = session.ask('d');
    assert_eq!(session.memline.wait().unwrap().code(), Some(0));
    session.ask('a');
    let meanwhile = scratch.report();
    assert_eq!(meanwhile.assert_misses("still_running").endings(), ["exit 0", "running"]);
    assert_eq!(
        (&meanwhile.processes()[1]["approximate"], meanwhile.sum("site_later", "allocations")),
        (&true.into(), 1)
    );

    session.ask('a');
    session.finish();
    let report = scratch.report();
    assert_eq!(report.assert_complete().endings(), ["exit 0", "exit 7"]);
    assert_eq!(report.sum("site_later", "allocations"), 2);
    assert_eq!([scratch.find("*.live"), scratch.find("memline-live-*")], [[""; 0]; 2]);
}

#[test]
fn a_running_program_can_be_reported_and_not_overwritten() {
    let scratch = Scratch::with("obedient.c");
    let mut session = Session::start(&scratch, &[]);
    session.ask('a');
    assert_eq!(scratch.report().assert_misses("still_running").sum("site_later", "live_bytes"), 2000);
    scratch.sh("memline run -o profile --overwrite true").said(125, "has not ended");
    assert_eq!(session.finish(), Some(7));
    scratch.report().assert_complete();
}

#[test]
fn the_program_goes_on_when_memline_is_killed_and_report_finishes_the_profile() {
    let scratch = Scratch::with("obedient.c");
    let mut session = Session::start(&scratch, &[]);
    kill("KILL", session.memline.id());
    session.ask('a');
    session.finish();
    let report = scratch.report();
    assert_eq!(report.assert_complete().endings(), ["exit 7"]);
    assert_eq!(
        [report.sum("site_first", "live_bytes"), report.sum("site_later", "live_bytes")],
        [1000, 2000]
    );
    assert_eq!(scratch.find("memline-live-*"), [""; 0]);
    assert_eq!(scratch.report().0, report.0);
}

#[test]
fn killing_the_whole_group_loses_no_call() {
    let scratch = Scratch::with("obedient.c");
    let mut session = Session::start(&scratch, &[]);
    session.ask('a');
    kill("KILL", format!("-{}", session.memline.id()));
    session.finish();
    let report = scratch.report();
    assert_eq!(report.assert_complete().endings(), ["unknown"]);
    assert_eq!(report.sum("site_later", "live_bytes"), 2000);
}

#[test]
fn a_checkpoint_stands_in_for_live_files_that_were_wiped() {
    let scratch = Scratch::with("obedient.c");
    let session = Session::start(&scratch, &["--checkpoint", "20ms", "--live-dir", "local"]);
    eventually(|| !scratch.find("*.names").is_empty() && !scratch.find("*.image").is_empty());
    std::thread::sleep(std::time::Duration::from_millis(200));
    kill("KILL", format!("-{}", session.memline.id()));
    session.finish();
    scratch.sh("rm -r local").succeeded();
    let report = scratch.report();
    assert_eq!(report.assert_misses("unfinished_run").sum("site_first", "live_bytes"), 1000);
    assert_eq!(report.processes()[0]["approximate"], true);
}

#[test]
fn a_busy_program_killed_at_any_moment_leaves_consistent_figures() {
    let scratch = Scratch::with("contending.c");
    for milliseconds in (10..90).step_by(8) {
        scratch.sh(&format!(
            "memline run -o profile --overwrite -- timeout --foreground -s KILL 0.0{milliseconds} ./program"
        ));
        let report = scratch.report();
        report.assert_consistent();
        // Four threads hold at most ten blocks each.
        assert!(
            report.sum("site_churned", "live_bytes") <= 4000
                && report.sum("site_churned", "at_peak_bytes") <= 4000
        );
    }
}

#[test]
fn a_run_inside_a_run_gets_its_own_program() {
    let scratch = Scratch::with("many_sites.c");
    scratch.sh("memline run -o outer -- memline run -o profile -- ./program 2 1").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
}

#[test]
fn a_child_that_the_shell_gave_memline_is_no_descendant_of_the_program() {
    let scratch = Scratch::new();
    scratch.sh("exec memline run -o profile -- true 2> >(cat > log)").succeeded();
    assert_eq!([scratch.find("*.live"), scratch.find("memline-live-*")], [[""; 0]; 2]);
}

#[test]
fn processes_with_the_same_number_in_two_namespaces_are_kept_apart() {
    let scratch = Scratch::new();
    let inner = |code| format!("unshare -rpf sh -c \"sleep 0.2; exit {code}\"");
    scratch.profile(&format!("sh -c '{} & {}; wait'", inner(3), inner(4))).succeeded();
    let mut endings = scratch.report_with("--pid 1").assert_complete().endings();
    endings.sort();
    assert_eq!(endings, ["exec", "exec", "exit 3", "exit 4"]);
}

#[test]
fn a_program_that_removes_the_profile_does_not_lose_its_figures() {
    let scratch = Scratch::new();
    // memline may add a file meanwhile, which would make `rm` fail.
    scratch.profile(r#"perl -MFile::Path -e 'rmtree("profile") while -e "profile"'"#).succeeded();
    assert_eq!(scratch.report().assert_complete().endings(), ["exit 0"]);
}
