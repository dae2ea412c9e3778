//! Shows memline the blocks of a Rust program's global allocator, and marks the program's phases.
//!
//! memline finds jemalloc and mimalloc by their symbols, which stripping and inlining take away. [`Tracked`] needs none, and
//! works for any allocator. Without memline it costs a load and a branch for each call, and nothing is linked in.
//!
//! ```
//! use memline_alloc::{Tracked, region};
//! # use std::alloc::System as Jemalloc;
//!
//! #[global_allocator]
//! static ALLOCATOR: Tracked<Jemalloc> = Tracked::new(Jemalloc);
//!
//! let _parsing = region(c"parse");
//! ```

#![no_std]

mod recorder;

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::CStr;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

/// The state of a [`Tracked`] before its first call. Any other but the next is the number of an allocator.
const UNDECIDED: u8 = u8::MAX;
/// memline is not there, or sees the allocator anyway.
const DIRECT: u8 = 0;

/// An allocator whose blocks memline counts as the heap's.
pub struct Tracked<A> {
    inner: A,
    state: AtomicU8,
}

impl<A> Tracked<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self { inner, state: AtomicU8::new(UNDECIDED) }
    }

    /// Makes the `call` that gives the block `old`, or none, the `size` in bytes, which is 0 to free it.
    #[inline(always)]
    fn serve(&self, old: *mut u8, size: usize, call: impl Fn() -> *mut u8) -> *mut u8 {
        if self.state.load(Relaxed) == DIRECT { call() } else { self.report(old, size, &call) }
    }

    #[cold]
    #[inline(never)]
    fn report(&self, old: *mut u8, size: usize, call: &dyn Fn() -> *mut u8) -> *mut u8 {
        let state = match self.state.load(Relaxed) {
            UNDECIDED => {
                let state = recorder::number_of(core::any::type_name::<A>()).unwrap_or(DIRECT);
                self.state.store(state, Relaxed);
                state
            }
            state => state,
        };
        if state == DIRECT { call() } else { recorder::through(state, old, size, call) }
    }
}

// SAFETY: each method calls that of the inner allocator once, with its own arguments, and returns the result.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracked<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        self.serve(ptr::null_mut(), layout.size(), move || unsafe { self.inner.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        self.serve(ptr::null_mut(), layout.size(), move || unsafe { self.inner.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        self.serve(block, size, move || unsafe { self.inner.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.serve(block, 0, move || {
            // SAFETY: passed on to the caller.
            unsafe { self.inner.dealloc(block, layout) };
            ptr::null_mut()
        });
    }
}

/// A region that is open on this thread until the value is dropped.
#[must_use = "the region ends when this is dropped"]
pub struct Region<'a> {
    label: &'a CStr,
    /// A region ends on the thread that began it.
    _stays: PhantomData<*const ()>,
}

/// Begins the region `label`, to which reports and budgets attribute what is allocated in it. Without memline this does nothing.
pub fn region(label: &CStr) -> Region<'_> {
    recorder::begin_region(label);
    Region { label, _stays: PhantomData }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        recorder::end_region(self.label);
    }
}
