//! Python's frames, what reports make of them, and the package for pytest.

mod plugin;
mod reports;
mod stacks;

use serde_json::Value;

use crate::support::{list, source};

/// Debian's interpreter, which is stripped and has Python in its executable.
const DEBIAN: &str = "/usr/bin/python3";

/// The interpreter of `version` from conda-forge, which `scripts/test` installs.
fn conda(version: &str) -> String {
    format!("{}/python/{version}/bin/python", env!("CARGO_TARGET_TMPDIR"))
}

fn program(name: &str) -> String {
    source("programs/python").join(name).display().to_string()
}

/// Each Python frame of `site` as `function:line`, innermost first.
fn python_lines(site: &Value) -> Vec<String> {
    let frames = list(&site["frames"]).iter().filter(|frame| frame["language"] == "python");
    frames.map(|frame| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"])).collect()
}
