//! Random programs whose figures are known. `verdicts/check.py` runs any number of them.

use crate::support::{MEMLINE, Scratch, source};

#[test]
fn no_verdict_on_a_random_program_is_wrong() {
    let script = source("../../../verdicts/check.py");
    // In seed 470, a module is on the way only by two jumps through pointers.
    for seeds in ["--runs 23", "--first 470 --runs 1"] {
        let ran = Scratch::new()
            .sh(&format!("/usr/bin/python3 -B {} --memline {MEMLINE} {seeds}", script.display()));
        assert!(ran.succeeded().stdout.ends_with("\n0 wrong verdicts\n"));
    }
}
