//! Stacks of the recorder's own, for work that a thread with 16 KiB of stack could not afford.
//!
//! Threads share them, so there are only as many as are ever in use at once.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use memline_layout::BlindSpot;

use crate::os::once::{Linked, List};
use crate::os::{arch, sys};
use crate::tracker::memory::Memory;

/// The fields follow the stack's top, and so share a page with the part that is used most.
#[repr(C, align(16))]
struct OwnStack {
    bytes: UnsafeCell<[u8; 96 << 10]>,
    is_busy: AtomicBool,
    older: List<Self>,
}

// SAFETY: only the thread that has set `is_busy` uses the bytes.
unsafe impl Sync for OwnStack {}

impl Linked for OwnStack {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

/// The recorder's stacks in a process.
pub struct OwnStacks {
    all: List<OwnStack>,
    memory: &'static Memory,
}

impl OwnStacks {
    /// One stack, which is then there even when no more memory can be mapped.
    pub fn new(memory: &'static Memory) -> Option<Self> {
        let stacks = Self { all: List::new(), memory };
        stacks.add()?.is_busy.store(false, Release);
        Some(stacks)
    }

    /// A new stack, which is busy.
    #[cold]
    #[inline(never)]
    fn add(&self) -> Option<&'static OwnStack> {
        // SAFETY: the memory is new and kept for good, and every field may be zero.
        let stack = unsafe { self.memory.kept::<OwnStack>()?.as_ref() };
        stack.is_busy.store(true, Release);
        self.all.push(stack);
        Some(stack)
    }

    /// Runs `work` on one of the stacks. Signals wait meanwhile: a garbage collector's handler would take the stack for
    /// its thread's own. So `work` may take a lock: it cannot overflow the thread's stack, or be interrupted.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> Result<T, BlindSpot> {
        let (mut work, mut result) = (Some(work), None);
        self.switch(&mut || result = work.take().map(|work| work()));
        result.ok_or(BlindSpot::OutOfMemory)
    }

    fn switch(&self, mut task: &mut dyn FnMut()) {
        unsafe extern "C" fn start(task: *mut u8) {
            // SAFETY: `switch` passes a pointer to its task, which outlives the call.
            unsafe { (*task.cast::<&mut dyn FnMut()>())() }
        }
        sys::without_signals(|| {
            if let Some(stack) =
                self.all.iter().find(|stack| !stack.is_busy.swap(true, Acquire)).or_else(|| self.add())
            {
                // SAFETY: the stack is aligned, this thread's for now, and several times larger than any task needs.
                unsafe {
                    arch::call_on_stack((&raw mut task).cast(), start, stack.bytes.get().add(1).cast())
                };
                stack.is_busy.store(false, Release);
            }
        });
    }
}
