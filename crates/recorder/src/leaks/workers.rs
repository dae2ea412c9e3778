//! Lets a driver's threads finish their work before a process is measured at its exit.
//!
//! PoCL's workers drop their references to a command's buffers just after `clFinish` has returned. A program that releases
//! everything and exits at once would otherwise seem to leak, now and then.

use core::sync::atomic::Ordering::Relaxed;

use memline_layout::MemoryKind;
use rustix::thread::Timespec;

use super::tasks::{self, Task};
use crate::os::pages::Pages;
use crate::os::{seccomp, sys};
use crate::tracker::process::Process;

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// A thread that spins for good delays the exit by this many pauses.
const MAX_PAUSES: u32 = 100;

/// Waits a little for the other threads of `process` to fall asleep, if it has had accelerator memory.
pub fn wait_for_drivers(process: &Process) {
    if process.file.gauge(MemoryKind::Gpu).peak_bytes.load(Relaxed) == 0 || seccomp::has_filter() {
        return;
    }
    let (Some(mut buffer), me) = (Pages::new(tasks::BUFFER_BYTES), sys::thread_id()) else { return };
    let mut is_any_running = || {
        let mut found = false;
        let _ = tasks::for_each(&mut buffer, |name, buffer| {
            found = found || Task::read(name, buffer).is_some_and(|task| task.is_running && task.tid != me)
        });
        found
    };
    for _ in (0..MAX_PAUSES).take_while(|_| process.own_stacks.run(&mut is_any_running) == Ok(true)) {
        let _ = rustix::thread::nanosleep(&PAUSE);
    }
}
