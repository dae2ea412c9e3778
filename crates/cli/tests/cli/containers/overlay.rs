//! Live files on overlayfs, where a mapping does not keep its file's lock.

use crate::support::{Ran, Scratch};

const LATE_BYTES: u64 = 200 << 20;

/// Runs `script` with `$TMPDIR` on overlayfs.
fn on_overlay(scratch: &Scratch, script: &str) -> Ran {
    std::fs::write(scratch.path("inner"), script).unwrap();
    scratch.sh(
        "mkdir -p layers merged && unshare -rm sh -ec 'mount -t tmpfs layers layers; cd layers; mkdir l u w
         mount -t overlay overlay -o lowerdir=l,upperdir=u,workdir=w ../merged; cd ..
         TMPDIR=$PWD/merged exec bash -e inner'",
    )
}

#[test]
fn recording_lasts_as_long_as_the_process() {
    let scratch = Scratch::with("late.c");
    let commands = [
        "./program",
        "./program killed",
        "./program thread",
        "setpriv --bounding-set=-all ./program undumpable",
        "unshare --pid --fork ./program",
        "unshare --pid --fork --mount-proc ./program",
        "unshare -m sh -c 'mount -t tmpfs none /proc; exec ./program'",
    ];
    for command in commands {
        on_overlay(&scratch, &format!("memline run --overwrite -o profile -- {command}"));
        let report = scratch.report();
        assert_eq!(report.sum("late", "at_peak_bytes"), LATE_BYTES, "{command}");
        report.assert_complete();
    }
}

#[test]
fn recording_lasts_where_proc_is_that_of_another_namespace() {
    let scratch = Scratch::with("late.c");
    on_overlay(&scratch, "unshare --pid --fork memline run -o profile -- ./program").succeeded();
    assert_eq!(scratch.report().sum("late", "at_peak_bytes"), LATE_BYTES);
}

#[test]
fn a_report_leaves_the_live_file_of_an_orphan_until_it_ends() {
    let scratch = Scratch::with("late.c");
    let script = "memline run -o profile -- ./program orphan
                  until memline report profile --format json | grep -q '\"complete\": *true'; do :; done";
    on_overlay(&scratch, script).succeeded();
    assert_eq!(scratch.report().assert_complete().sum("late", "at_peak_bytes"), LATE_BYTES);
}

#[test]
fn an_orphan_that_has_no_live_file_yet_keeps_the_profile_incomplete() {
    let scratch = Scratch::with("silent_orphan.c");
    let script = "mkfifo go
                  memline run -o profile --max heap.peak=1000 -- ./program > /dev/null || echo $?
                  memline check profile --max heap.peak=1000 > /dev/null || echo $?
                  echo > go
                  until memline report profile --format json | grep -q '\"complete\": *true'; do :; done";
    assert_eq!(
        on_overlay(&scratch, script).said(0, "a descendant of the program was still running").stdout,
        "122\n2\n"
    );
    assert_eq!(scratch.report().assert_complete().sum("site_later", "allocated_bytes"), 2000);
}

#[test]
fn images_that_have_ended_are_stored_while_the_run_goes_on() {
    let scratch = Scratch::new();
    // Only builtins wait, so the live file that remains is the shell's own.
    let script = r#"memline run -o profile -- bash -c '/bin/true; env /bin/true; unshare --pid --fork /bin/true
                    until set -- $TMPDIR/memline-live-*/*/[0-9]*-[0-9]*; [ $# = 1 ]; do :; done'"#;
    on_overlay(&scratch, script).succeeded();
    scratch.report().assert_complete();
}
