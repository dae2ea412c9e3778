//! Frames and worst cases of programs built by real toolchains.

mod aarch64;
mod assumptions;
mod bad_files;
mod builds;
mod calls;
mod painted;
mod sizes;
mod unknowns;
#[allow(dead_code)]
#[path = "../../../symbols/tests/symbols/workshop.rs"]
mod workshop;
