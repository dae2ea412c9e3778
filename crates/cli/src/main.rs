//! The `memline` command.
//!
//! It has a C `main`, because Rust's start-up code ignores SIGPIPE and opens closed standard streams, and
//! `memline run` must hand both to the program as it found them.

#![no_main]
#![deny(unsafe_code)]

mod commands;
mod console;
mod launch;
#[allow(unsafe_code)]
mod os;
mod output;
mod running;
mod shield;
mod values;

use std::ffi::{c_char, c_int};

use clap::Parser;

use crate::commands::CommandLine;

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main(_count: c_int, _arguments: *const *const c_char) -> c_int {
    start().into()
}

fn start() -> u8 {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| name == launch::witness::NAME) {
        return launch::witness::serve();
    }
    let failure =
        if words.next().is_some_and(|word| word == "run") { commands::run::FAILED } else { commands::FAILED };
    os::reserve_standard_streams();
    match CommandLine::try_parse() {
        Ok(line) => line.command.execute().unwrap_or_else(|error| {
            console::error(&error);
            failure
        }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { failure } else { 0 }
        }
    }
}
