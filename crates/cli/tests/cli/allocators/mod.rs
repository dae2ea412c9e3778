//! Allocators that are not reached through the exported `malloc`.

mod patched;
mod python;
mod rust;

use std::collections::BTreeSet;

use crate::support::{Ran, Report, Scratch, functions, source};

/// Runs `command` into `./profile`, which it may replace.
#[track_caller]
fn record(scratch: &Scratch, command: &str) -> Ran {
    scratch.sh(&format!("memline run --overwrite -o profile -- {command}")).succeeded()
}

fn program(name: &str) -> String {
    source(&format!("programs/allocators/{name}")).display().to_string()
}

/// The allocators of the heap's sites that have `function` in their stacks.
fn allocators_of<'a>(report: &'a Report, function: &str) -> Vec<&'a str> {
    let sites = report.sites("heap").into_iter().filter(|site| functions(site).contains(&function));
    BTreeSet::from_iter(sites.map(|site| site["allocator"].as_str().unwrap())).into_iter().collect()
}
