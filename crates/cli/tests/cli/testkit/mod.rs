//! The test kit, as programs in C and C++ use it.

mod memory;
mod mpich_suite;
mod pools;
mod sweep;

use crate::sdk::with_sdk;
use crate::support::{Scratch, source};

/// The flags that build against the kit in `./sdk`.
const FLAGS: &str = "$(PKG_CONFIG_PATH=$PWD/sdk/lib/pkgconfig pkg-config --cflags --libs memline-testkit)";

/// A folder in which `compiler` has built `./program` from files of `tests/programs/testkit`.
fn built(compiler: &str, files: &[&str]) -> Scratch {
    let scratch = with_sdk();
    scratch.sh(&build_command(compiler, files)).succeeded();
    scratch
}

fn build_command(compiler: &str, files: &[&str]) -> String {
    let paths: Vec<_> =
        files.iter().map(|file| source("programs/testkit").join(file).display().to_string()).collect();
    format!("{compiler} -O1 -g {} {FLAGS} -o program", paths.join(" "))
}
