//! Has a running process serve a [request](memline_layout::requests) of memline.
//!
//! One thread is stopped by `ptrace` at a point where it holds no lock of the allocator or the loader. A single change of its
//! registers sends it into a stub, and it is let go at once. The stub loads the recorder, calls it, and puts the thread back by
//! itself. So the thread never depends on the tracer, which may be killed at any moment.
//!
//! Only x86-64 has a stub.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "there is no stub to use the rest"))]

mod answer;
mod error;
mod modules;
mod permission;
mod request;
mod seccomp;
mod target;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::time::Duration;

pub use error::Error;
pub use request::{Request, SharedPath};
pub use target::Target;

impl Target {
    /// Has the process serve `request`, and returns how long that held one of its threads.
    pub fn serve(&self, request: Request) -> Result<Duration, Error> {
        // The end of a thread releases whatever it traces, even a tracee that never stopped.
        #[cfg(target_arch = "x86_64")]
        return std::thread::scope(|scope| {
            let tracer = scope.spawn(|| x86_64::serve(self, request));
            tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        #[cfg(not(target_arch = "x86_64"))]
        Err((request, Error::Architecture).1)
    }
}
