//! The functions of `memline.h`, which has their contract. Those that can fail return an `errno` value.

mod arenas;
pub mod assertions;
mod births;
mod console;
pub mod events;
mod labels;
pub mod regions;
mod sampling;
mod table;
mod trace;

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{Misuse, Record};
use rustix::io::Errno;

pub use self::births::Birth;
use crate::live::LiveFile;
use crate::memory::Memory;
use crate::process::{self, Process};
use crate::{slot, sys};

/// What a process has said through `memline.h`. A forked child starts afresh.
pub struct Sdk {
    trace: trace::Trace,
    assertions: assertions::Assertions,
    /// What its threads' regions share.
    pub regions: regions::Regions,
    arenas: arenas::Arenas,
    sampling: sampling::Sampling,
    /// The lock on the subscribers to events.
    events_lock: AtomicU32,
    /// A bit for each [`Misuse`] that has been told.
    misuses: AtomicU32,
}

impl Sdk {
    /// Nothing yet.
    pub fn new(file: &'static LiveFile, memory: &'static Memory) -> Self {
        let (regions, events_lock, misuses) = Default::default();
        let (trace, arenas, sampling) =
            (trace::Trace::new(), arenas::Arenas::new(file, memory), sampling::Sampling::new());
        Self {
            trace,
            assertions: assertions::Assertions::new(memory),
            regions,
            arenas,
            sampling,
            events_lock,
            misuses,
        }
    }
}

/// For the thread that attaches `process` to call.
pub fn attach(process: &'static Process) {
    match process.ancestor {
        Some(parent) => regions::reopen_after_fork(parent),
        None => trace::start_if_logged(process),
    }
}

/// Ends what the program has left running, as it exits normally.
pub fn at_exit() {
    if let Some(process) = process::current().filter(|process| process.pid == sys::process_id()) {
        sampling::stop(process);
        trace::stop_at_exit(process);
        regions::warn_of_open(process);
    }
}

/// Tells of the first mistake of each sort: in the profile if there is one, and otherwise on standard error.
#[cold]
fn warn(process: &Process, misuse: Misuse, subject: &[u8]) {
    if process.sdk.misuses.fetch_or(1 << misuse as u32, Relaxed) & 1 << misuse as u32 != 0 {
        return;
    }
    let subject = labels::cut(subject, Misuse::SUBJECT_BYTES);
    if process.file.is_shared {
        slot::log(&Record::Misused { sort: misuse as u8, subject });
    } else {
        console::print(format_args!("memline: {}\n", misuse.message(subject)));
    }
}

/// Does `work` for this process, and returns 0 or the number of its error.
fn call(work: impl FnOnce(&'static Process) -> Result<(), Errno>) -> c_int {
    process::current().ok_or(Errno::NOTSUP).and_then(work).map_or_else(Errno::raw_os_error, |()| 0)
}

/// Copies as much of `figures` as the caller's version of the structure has room for, and zeroes the rest.
///
/// # Safety
/// `out` must be null, or have room for `out_bytes`. `T` must have no padding.
unsafe fn hand_over<T>(figures: &T, out: *mut u8, out_bytes: usize) -> Result<(), Errno> {
    let out = core::ptr::NonNull::new(out).ok_or(Errno::INVAL)?.as_ptr();
    // SAFETY: passed on to the caller.
    unsafe {
        out.write_bytes(0, out_bytes);
        out.copy_from_nonoverlapping(core::ptr::from_ref(figures).cast(), out_bytes.min(size_of::<T>()));
    }
    Ok(())
}
