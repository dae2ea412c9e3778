//! Programs that are still running: attaching, snapshots, moments, and the owners of RSS.

#[cfg(target_arch = "x86_64")]
mod attach;
mod moments;
mod resident;
mod snapshots;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::{Report, Scratch};

const MIB: u64 = 1 << 20;

/// A program that answers each letter with a line, as `programs/running/served.c` does.
struct Server {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    /// Starts `command`, which takes the shell's place, and waits until it answers.
    fn start(scratch: &Scratch, command: &str) -> Self {
        let mut shell = scratch.command("bash");
        shell
            .args(["-c", &format!("exec {command}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = shell.spawn().unwrap();
        let mut server = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        server.ask(".");
        server
    }

    #[track_caller]
    fn ask(&mut self, orders: &str) {
        for order in orders.chars() {
            write!(self.child.stdin.as_mut().unwrap(), "{order}").unwrap();
            let mut answer = String::new();
            self.answers.read_line(&mut answer).unwrap();
            assert_eq!(answer, "ok\n", "to {order}");
        }
    }

    /// Ends its input, and asserts that it exits with 0.
    #[track_caller]
    fn finish(mut self) {
        drop(self.child.stdin.take());
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

#[track_caller]
fn report_of(scratch: &Scratch, arguments: &str) -> Report {
    let json = scratch.sh(&format!("memline report --format json --top all {arguments}")).succeeded().stdout;
    Report(serde_json::from_str(&json).unwrap())
}

/// A folder with the profile of `programs/running/moments.c` in this `mode`, and the summary of that run.
fn moments_of(mode: &str) -> (Scratch, String) {
    let scratch = Scratch::with("running/moments.c");
    let summary = scratch.profile(&format!("./program {mode}")).succeeded().stderr;
    (scratch, summary)
}
