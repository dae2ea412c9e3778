//! The few words of thread-local storage that every allocation may need.

use core::cell::Cell;

use super::thread_state::SharedThreadState;
use crate::elf::AddressRange;
use crate::os::arch::Caller;
use crate::os::pages::Zeroable;
use crate::os::zeroed_thread_local;

/// What a thread keeps in its own storage.
pub struct ThreadLocals {
    /// The [generation](super::process::generation) of the process that [`ThreadLocals::state`] belongs to.
    pub generation: Cell<u64>,
    /// The state that the thread used last.
    pub state: Cell<Option<&'static SharedThreadState>>,
    /// When [sampling](super::sampler), blocks go uncounted until they add up to this.
    pub countdown_bytes: Cell<u64>,
    /// The part of the gap to the next sample that is beyond the countdown.
    pub beyond_countdown_bytes: Cell<u64>,
    /// The code of the replacement allocator that the thread is inside. What that code allocates through the hooks is
    /// part of a call that is counted already.
    pub inside_allocator: Cell<Option<&'static AddressRange>>,
    /// The size and the caller of the `operator new` that the thread is inside, to report if that throws.
    pub pending_new: Cell<(usize, Caller)>,
    /// The size of the block that the thread has given to `realloc`, or 1, until the new block has been counted. Otherwise 0.
    pub resizing_bytes: Cell<u64>,
    /// Whether the thread is inside an accelerator's function that a wrapper has called.
    pub is_in_driver: Cell<bool>,
}

// SAFETY: integers, a `bool`, and options of references.
unsafe impl Zeroable for ThreadLocals {}

zeroed_thread_local! {
    /// The calling thread's words.
    pub fn current() -> ThreadLocals = "memline_thread";
}
