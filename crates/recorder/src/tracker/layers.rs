//! What the tracker asks of the layers above it. The crate's root says which types answer.

use memline_layout::{Api, MemoryKind};

use super::live::LiveFile;
use super::memory::Memory;
use super::process::Process;
use super::record::Amount;
use super::registry::Registry;
use super::thread_state::ThreadState;
use crate::elf::Object;
use crate::os::arch::Caller;

/// What the parts of a process's state are made from.
#[derive(Clone, Copy)]
pub struct Resources {
    /// The process's live file.
    pub file: &'static LiveFile,
    /// The recorder's memory in the process.
    pub memory: &'static Memory,
    /// Where allocators get their ids.
    pub(super) registry: &'static Registry,
}

/// The state that a process has for its sources of memory. A forked child makes its own.
pub trait Sources: Sized + Sync {
    /// The state of a process that has allocated nothing. `None` if there is no memory for it.
    fn new(resources: Resources) -> Option<Self>;

    /// Called by the thread that has made `process`, once that is recording. `forked` is false in a new program.
    fn attached(process: &'static Process, forked: bool);

    /// Called by the same thread once a new program's profiled `process` has logged its files.
    fn first_logged(process: &'static Process);

    /// Called before the recorder's memory has fallen notably below its peak.
    fn will_shrink();

    /// The accelerator API whose loader or driver `object` is, if any.
    fn driver_in(object: &Object) -> Option<Api>;
}

/// What observers want to be given back when a block ends. The tracker gives the numbers no meaning.
///
/// Two integers travel in registers. An array would be copied through memory, which stalls the processor at every free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObserverTags(u64, u32);

impl ObserverTags {
    /// The tags of a block that no observer wants to hear of again.
    pub const NONE: Self = Self(0, 0);

    /// The tags with these numbers.
    #[inline(always)]
    pub fn new([first, second, third]: [u32; 3]) -> Self {
        Self(u64::from(first) | u64::from(second) << 32, third)
    }

    /// The numbers that the tags were made from.
    #[inline(always)]
    pub fn numbers(self) -> [u32; 3] {
        [self.0 as u32, (self.0 >> 32) as u32, self.1]
    }
}

/// A new block, as observers are told of it.
pub struct AllocationEvent {
    /// The block's kind.
    pub kind: MemoryKind,
    /// What was counted for the block.
    pub amount: Amount,
    /// The live bytes that it left, for each of [`MemoryKind::with_total`]. 0 means that they did not rise.
    pub levels: [u64; 2],
    /// The call that asked for the block.
    pub caller: Caller,
}

/// The state that a process has for what listens to its blocks. A forked child makes its own.
///
/// [`Observers::locate`] and [`Observers::allocated`] are only called once [`Process::is_observed`] is set.
pub trait Observers: Sync {
    /// The observers' part of a thread state.
    type PerThread;

    /// The state of a process in which nothing listens.
    fn new(resources: Resources) -> Self;

    /// The observers' part of a new thread state.
    fn new_thread(resources: Resources) -> Self::PerThread;

    /// Called by the thread that has made `process`, once that is recording.
    fn attached(process: &'static Process);

    /// Called before the live bytes of a `kind` other than the heap rise.
    fn will_use(&self, kind: MemoryKind);

    /// The fingerprint of the regions that the calling thread is in, or 0.
    fn locate(state: &mut ThreadState) -> u64;

    /// Tells of a block in the regions that were located last.
    fn allocated(state: &mut ThreadState, event: &AllocationEvent) -> ObserverTags;

    /// Tells of the end of a block that has tags, or of a part of it if `amount` has no block.
    fn freed(process: &Process, tags: ObserverTags, kind: MemoryKind, amount: Amount);

    /// Called as the calling thread ends.
    fn thread_ending();
}
