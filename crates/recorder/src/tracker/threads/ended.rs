//! The stacks of threads that have ended. glibc keeps some for reuse, and the pointers that are left on them are dead.

use super::bounds;
use crate::elf::AddressRange;
use crate::os::lock::Lock;
use crate::os::{arch, sys};
use crate::tracker::keyed::Keyed;
use crate::tracker::memory::Memory;

/// A thread that has ended, or is about to.
#[derive(Clone, Copy)]
pub struct EndedThread {
    /// Its `pthread_t`.
    pub descriptor: u64,
    /// Its stack, with its thread-local storage and its descriptor.
    pub stack: AddressRange,
    /// A word of that storage, which holds `descriptor` until the stack is unmapped or reused.
    pub marker: u64,
    /// Where it kept the address of its table of thread-local storage, which glibc keeps with the stack.
    pub table_slot: u64,
    /// Whether it can still be joined.
    pub is_joinable: bool,
}

/// The latest thread to have ended with each descriptor.
pub struct EndedThreads(Lock<Keyed<EndedThread>>);

impl EndedThreads {
    /// An empty list.
    pub(super) fn new(memory: &'static Memory) -> Self {
        Self(Lock::new(Keyed::new(memory)))
    }

    /// Adds the calling thread, unless it is the main one or the program has supplied its stack.
    pub(super) fn add_own(&self) {
        let own = super::own();
        let is_glibcs = own.stack.get().supplied_blank.is_none() && sys::thread_id() != sys::process_id();
        let Some((stack, state)) = is_glibcs.then(bounds::own_attributes).flatten() else { return };
        // SAFETY: it only reads the thread pointer.
        let descriptor = unsafe { libc::pthread_self() };
        own.ended_as.set(descriptor);
        let thread = EndedThread {
            descriptor,
            stack: (stack.low..stack.high).into(),
            marker: own.ended_as.as_ptr() as u64,
            table_slot: arch::storage_table_slot(),
            is_joinable: state == libc::PTHREAD_CREATE_JOINABLE,
        };
        if thread.stack.contains(descriptor) {
            self.0.with(|threads| {
                // A stack that was unmapped has left an entry for addresses that this one has taken.
                threads.remove_where((stack.low, 0)..=(stack.high, 0), |_, _| true);
                // Without memory for the entry, the stack is only taken for more than it is.
                let _ = threads.insert((descriptor, 0), thread);
            });
        }
    }

    /// Notes that the thread with `descriptor` has been joined or detached.
    pub fn release(&self, descriptor: u64) {
        self.0.with(|threads| {
            threads.get((descriptor, 0)).inspect(|it| it.set(EndedThread { is_joinable: false, ..it.get() }));
        });
    }

    /// Gives `visit` each thread.
    pub fn for_each(&self, visit: impl FnMut(EndedThread)) {
        self.0.with(|threads| threads.values().for_each(visit));
    }
}
