//! The few words that the recorder keeps for each thread.

use core::cell::Cell;

use memline_unwind::Caller;

use crate::arch;
use crate::loader::AddressRange;
use crate::pages::Pages;
use crate::sdk::regions::{Link, Opener};
use crate::slot::Seat;
use crate::threads::{SharedEntry, StackBounds};

/// The allocator call that a thread is inside.
#[derive(Clone, Copy)]
pub struct Forwarding {
    /// The allocator's code. What it allocates through our hooks is part of that call.
    pub allocator: Option<&'static AddressRange>,
    /// The size given to an `operator new`, to report if it throws.
    pub size: usize,
    /// That operator's caller.
    pub caller: Caller,
}

/// One thread's state. It starts as all zero bytes.
pub struct Thread {
    /// Says which process [`Thread::seat`] belongs to; see [`crate::process::is_current`].
    pub ticket: Cell<u64>,
    /// The slot that the thread used last.
    pub seat: Cell<Option<&'static Seat>>,
    /// When [sampling](crate::accounts::draw), blocks go uncounted until they add up to this.
    pub countdown_bytes: Cell<u64>,
    /// The rest of the gap to the next hit.
    pub beyond_countdown_bytes: Cell<u64>,
    /// The allocator call in progress.
    pub forwarding: Cell<Forwarding>,
    /// Whether `realloc` is to refuse new blocks, because the recorder is the one asking.
    pub refuses_heap: Cell<bool>,
    /// Whether it is looking up the real functions, and so cannot call them.
    pub is_looking_up: Cell<bool>,
    /// Whether it is inside a mapping function that a hook has called.
    pub is_in_mapping_call: Cell<bool>,
    /// Whether it is inside a call about an arena.
    pub is_in_arena_call: Cell<bool>,
    /// Whether it is inside an accelerator's function that a wrapper has called.
    pub in_driver: Cell<bool>,
    /// How many deliveries of events it is inside.
    pub deliveries: Cell<u32>,
    /// How many assertions are open for it alone.
    pub open_assertions: Cell<u32>,
    /// Whether it is writing the message of an assertion.
    pub is_explaining: Cell<bool>,
    /// Whether an assertion is measuring its stack.
    pub is_measuring_stack: Cell<bool>,
    /// Its open regions, once it has used any.
    pub opener: Cell<Option<&'static Opener>>,
    /// Its place among the threads that have started one another.
    pub link: Cell<Option<&'static Link>>,
    /// The thread's entry in the live file.
    pub entry: Cell<Option<&'static SharedEntry>>,
    /// Its stack. A forked child inherits it.
    pub stack: Cell<StackBounds>,
    /// How far above the stack's low end the deepest call so far was.
    pub headroom_bytes: Cell<u64>,
    /// The environment made for an exec. A `vfork` child leaves it behind for its parent to free.
    pub exec_environment: Cell<Option<Pages<*const libc::c_char>>>,
}

const _: () = assert!(size_of::<Thread>() <= arch::THREAD_STORAGE_BYTES);

/// The calling thread's state. `Thread` is not `Sync`, so the reference cannot leave the thread.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the storage is large enough, aligned and zeroed, and zero is `None` in every option here.
    unsafe { &*arch::thread_storage().cast() }
}
