//! Budgets, baselines and diffs.

mod accelerators;
mod baselines;
mod budgets;
mod diffs;
mod doubts;
mod generated;
mod growth;
mod hidden;
mod leaks;
mod libraries;
mod lost;
mod lost_suppressions;
mod outputs;
mod programs;
mod runners;
mod scopes;
mod unusual_stacks;

use serde_json::Value;

use crate::sdk::{FLAGS, with_sdk};
use crate::support::{Scratch, list, source};

fn program(name: &str) -> String {
    source("programs/gate").join(name).display().to_string()
}

/// A folder in which `./program` has been built from `name`, with the SDK.
fn built(compiler: &str, name: &str) -> Scratch {
    let scratch = with_sdk();
    let options = "-O1 -g -D_GNU_SOURCE -fno-builtin -pthread";
    scratch.sh(&format!("{compiler} {options} {} {FLAGS} -o program", program(name))).succeeded();
    scratch
}

/// A folder with the `./profile` of `figures.c`, run with `argument`.
fn figures(argument: &str) -> Scratch {
    let scratch = built("gcc", "figures.c");
    scratch.profile(&format!("./program {argument}"));
    scratch
}

/// A folder with builds of `builds.c`, as `NAME/program`, and their profiles, as `NAME.profile`.
pub fn builds(builds: &[(&str, &str)]) -> Scratch {
    let (scratch, path) = (Scratch::new(), program("builds.c"));
    for (name, flags) in builds {
        let build = format!("mkdir {name} && gcc -O1 {flags} {path} -o {name}/program");
        scratch.sh(&format!("{build} && memline run -o {name}.profile -- {name}/program")).succeeded();
    }
    scratch
}

pub fn write(scratch: &Scratch, name: &str, text: &str) {
    std::fs::write(scratch.path(name), text).unwrap();
}

/// The JSON of `memline check ARGUMENTS`, whose exit status must agree with its verdict.
#[track_caller]
pub fn check(scratch: &Scratch, arguments: &str) -> Value {
    let ran = scratch.sh(&format!("memline check {arguments} --format json"));
    let answer: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    assert_eq!(answer["verdict"], ["within", "over", "unknown"][ran.status as usize]);
    answer
}

/// The same, of `./profile` under one `[[budget]]` with these `lines`.
#[track_caller]
pub fn check_budget(scratch: &Scratch, lines: &str) -> Value {
    write(scratch, "memline.toml", &format!("[[budget]]\n{lines}\n"));
    check(scratch, "profile")
}

/// The function that is named first, in the first check that is over.
#[track_caller]
pub fn culprit(answer: &Value) -> &Value {
    let over = list(&answer["checks"]).iter().find(|check| check["verdict"] == "over");
    &over.unwrap_or_else(|| panic!("nothing is over: {answer:#}"))["owners"][0]["frames"][0]
}

/// Asserts that `answer` is "could not tell", for a cause with this `code` whose message has `words`.
#[track_caller]
pub fn assert_doubts(answer: &Value, code: &str, words: &str) {
    let mut causes =
        list(&answer["causes"]).iter().chain(list(&answer["checks"]).iter().map(|check| &check["cause"]));
    let has_cause =
        causes.any(|cause| cause["code"] == code && cause["message"].as_str().unwrap().contains(words));
    assert!(answer["verdict"] == "unknown" && has_cause, "wanted {code} and {words:?}: {answer:#}");
}
