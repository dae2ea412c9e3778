//! Live directories are kept for the processes that `memline run` does not wait for.

use crate::support::{Scratch, source};

const UNTIL_REMOVED: &str = "while [ -L profile/*.live ]; do memline report profile > /dev/null; done";

#[test]
fn a_report_leaves_the_live_directory_to_an_orphan_that_has_no_file_yet() {
    let scratch = Scratch::with("sandboxed.c");
    scratch.compile(&source("programs/go_between.c"), &["-static", "-o", "between"]);
    let script = format!(
        "mkfifo gate; memline run -o profile -- sh -c './between ./program &'
         memline report profile > /dev/null; echo > gate; {UNTIL_REMOVED}"
    );
    scratch.sh(&script).succeeded();
    assert_eq!(scratch.report().sum("inside", "live_bytes"), 5000);
}

#[test]
fn a_process_that_is_no_descendant_keeps_its_live_file() {
    let scratch = Scratch::with("obedient.c");
    let script = format!(
        r#"mkfifo variables orders answers
        env $(cat variables) ./program < orders > answers &
        exec 3<> orders 4<> answers
        memline run -o profile -- sh -c 'echo LD_PRELOAD=$LD_PRELOAD MEMLINE_LIVE=$MEMLINE_LIVE > variables; read pid <&4'
        printf aq >&3; wait $!; {UNTIL_REMOVED}"#
    );
    scratch.sh(&script).succeeded();
    assert_eq!(scratch.report().sum("site_later", "live_bytes"), 2000);
}
