//! The core's unit tests. Each has a [process](super::testing::process) of its own, which takes no stacks.

mod memory;
mod record;
mod rows;
mod sites;

use super::process::Process;
use super::thread_state::ThreadGuard;

/// A thread state that no other guard has, as a further thread or a signal handler would get.
fn new_state(process: &'static Process) -> ThreadGuard {
    process.thread_states.take(process).unwrap()
}
