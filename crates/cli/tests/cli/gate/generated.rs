//! Random programs whose figures are known. `verdicts/check.py` runs any number of them.

use crate::support::{MEMLINE, Scratch, source};

#[test]
fn no_verdict_on_a_random_program_is_wrong() {
    let script = source("../../../verdicts/check.py");
    let ran =
        Scratch::new().sh(&format!("/usr/bin/python3 -B {} --memline {MEMLINE} --runs 24", script.display()));
    assert!(ran.succeeded().stdout.ends_with("\n0 wrong verdicts\n"));
}
