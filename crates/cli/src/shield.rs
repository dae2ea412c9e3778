//! Keeps the work of tracing a process out of reach of whatever kills the command.
//!
//! A tracer that dies while it holds a thread leaves that thread's system call interrupted, and its hooks in place. So a child does
//! the work, and the process that the user started only waits. If that process is killed, the child takes it as a request to finish.

use anyhow::{Context, bail};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use crate::os::{self, InheritedSignals};

/// The signals that ask a command to finish.
pub const ENDINGS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Does `work` in a child, in which all signals are blocked and each of the [`ENDINGS`] comes as SIGTERM. Returns its exit code
/// in both processes. No thread may have been started.
pub fn run(work: impl FnOnce() -> anyhow::Result<u8>) -> anyhow::Result<u8> {
    InheritedSignals::block_all();
    let Some(child) = os::fork_apart().context("cannot start a process")? else { return work() };
    os::unblock([libc::SIGTSTP]);
    loop {
        if os::take_signal(ENDINGS.into_iter().chain([libc::SIGCHLD]), true)
            .is_some_and(|signal| signal.number() != libc::SIGCHLD)
        {
            kill_process(child, Signal::TERM)?;
        } else if let Some((_, status)) = waitpid(Some(child), WaitOptions::NOHANG)? {
            let Some(code) = status.exit_status() else {
                bail!(
                    "memline's own process was killed by signal {}",
                    status.terminating_signal().unwrap_or(0)
                )
            };
            return Ok(code as u8);
        }
    }
}
