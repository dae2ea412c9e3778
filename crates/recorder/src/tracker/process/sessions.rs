//! Starts and stops recording in a process that is already running, for `memline attach`.
//!
//! Each session has a [`Process`] of its own. An old one stays mapped, since a thread may be anywhere in a hook when it ends.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use memline_layout::control::Detail;

use super::{ATTEMPTS, LATEST, NOT_RECORDING, Process, ROOT, publish};
use crate::elf;
use crate::os::sys;
use crate::tracker::{environment, give_way, stacks};

/// How long a thread is waited for that is in the middle of recording a call.
const MAX_WAIT_NS: u64 = 10_000_000;
const PAUSE_NS: i64 = 50_000;

/// Whether the last session has ended. A forked child inherits this.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// Whether any session has sampled the heap.
static WAS_SAMPLED: AtomicBool = AtomicBool::new(false);

/// Why a session cannot begin.
pub enum Obstacle {
    /// The live directory or its control block cannot be read.
    NoDirectory,
    /// Threads still have their countdowns from a sampled session, and would let blocks go by.
    WasSampled,
    /// The live file cannot be made.
    NoLiveFile,
}

/// Whether a new image is not to record. A forked child has the process of its `ancestor`.
pub(super) fn forbids_recording(ancestor: Option<&Process>) -> bool {
    let is_leaving = environment::control().is_some_and(|control| control.leaving.load(Relaxed) != 0);
    // Its parent had only some of the hooks.
    let is_early = ancestor.is_some_and(|it| it.give_way.load(Relaxed) == PAUSED);
    let is_forbidden = HAS_ENDED.load(Relaxed)
        || is_leaving
        || is_early
        || (elf::runtime().is_injected && ancestor.is_none());
    if is_forbidden && !HAS_ENDED.swap(true, Relaxed) {
        ancestor.inspect(|ancestor| {
            WAS_SAMPLED.fetch_or(ancestor.sample_bytes != 0, Relaxed);
            ancestor.file.disown();
        });
        environment::forget_live_directory();
    }
    is_forbidden
}

/// A value of [`Process::give_way`] that keeps the heap from being counted until every hook is in.
const PAUSED: u64 = Detail::NoHeap as u64 | Detail::PASSING;

/// Starts to record into the live `directory`, but not yet the heap. No object may be loaded or unloaded meanwhile.
pub fn begin(directory: &[u8]) -> Result<&'static Process, Obstacle> {
    environment::use_live_directory(directory);
    let created = match environment::given_settings() {
        None => Err(Obstacle::NoDirectory),
        Some(settings) if settings.sample_bytes.is_none() && WAS_SAMPLED.load(Relaxed) => {
            Err(Obstacle::WasSampled)
        }
        Some(_) => {
            ATTEMPTS.fetch_add(1, Relaxed);
            Process::create(false, None).ok_or(Obstacle::NoLiveFile)
        }
    };
    let process = created.inspect_err(|_| environment::forget_live_directory())?;
    process.give_way.store(PAUSED, Relaxed);
    process.file.mark(memline_layout::BlindSpot::Attached);
    stacks::forget_loaded();
    HAS_ENDED.store(false, Relaxed);
    publish(process, false);
    Ok(process)
}

/// The word that keeps `process` from counting the heap until it is set to 0.
pub fn pause_word(process: &Process) -> &AtomicU64 {
    &process.give_way
}

/// Stops recording `process`. Once `unhook` has let go of all that refers to its memory, gives back what can be of that.
pub fn end(process: &Process, unhook: impl FnOnce()) {
    let control_page = environment::control_range();
    HAS_ENDED.store(true, Relaxed);
    WAS_SAMPLED.fetch_or(process.sample_bytes != 0, Relaxed);
    ROOT.0.state.store(NOT_RECORDING, SeqCst);
    environment::forget_live_directory();
    let deadline_ns = sys::now_ns() + MAX_WAIT_NS;
    while process.thread_states.is_any_busy() && sys::now_ns() < deadline_ns {
        sys::pause(PAUSE_NS);
    }
    unhook();
    give_way::close_index(process);
    process.file.header.detached.store(1, Release);
    // A thread that a preloaded recorder is starting finds its function in the live file.
    if elf::runtime().is_injected && !process.thread_states.is_any_busy() {
        LATEST.store(core::ptr::null_mut(), Release);
        process.memory.discard_wiped();
        process.memory.withhold_from_children([Some(elf::runtime().recorder), control_page]);
        process.file.disown();
        process.file.withhold_from_children();
        if let Some(page) = control_page {
            // SAFETY: whoever reads the control block checks that it is still mapped.
            let _ = unsafe { rustix::mm::munmap(page.start as _, (page.end - page.start) as usize) };
        }
    }
}
