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
mod seccomp;
mod target;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::Error;
use memline_layout::requests::Verb;
pub use target::Target;

/// A file or directory, by the paths that lead to it here and in the target, which may have other mounts.
#[derive(Clone, Debug)]
pub struct SharedPath {
    /// The path for this process.
    pub outer: PathBuf,
    /// The path for the target.
    pub inner: PathBuf,
}

/// What a process is asked to do.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// What the recorder is to do.
    pub verb: Verb,
    /// The recorder's file, as the target sees it. Without one, the recorder must be loaded already.
    pub library: Option<&'a Path>,
    /// The live directory, in which the answer comes too.
    pub live: &'a SharedPath,
    /// Whether to go on if the target has a seccomp filter that is not known to allow the recorder's calls.
    pub ignores_seccomp: bool,
    /// How long to look for a thread at a safe point.
    pub patience: Duration,
}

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
