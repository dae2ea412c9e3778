//! The malloc family.

use core::ffi::{c_int, c_void};
use core::ptr;

use memline_unwind::Caller;

use super::libraries;
use crate::accounts::draw;
use crate::accounts::heap::{self, Resizing};
use crate::arch::export_with_caller;
use crate::arch::return_address;
use crate::loader::{self, Real, bootstrap};
use crate::thread::{self, Forwarding};

pub(super) type Block = *mut c_void;
type BySize = unsafe extern "C" fn(usize) -> Block;
type ByTwoSizes = unsafe extern "C" fn(usize, usize) -> Block;
type Realloc = unsafe extern "C" fn(Block, usize) -> Block;
type Free = unsafe extern "C" fn(Block);

export_with_caller!(malloc(1) => malloc_hook);
export_with_caller!(calloc(2) => calloc_hook);
export_with_caller!(realloc(2) => realloc_hook);
export_with_caller!(reallocarray(3) => reallocarray_hook);
export_with_caller!(posix_memalign(3) => posix_memalign_hook);
export_with_caller!(aligned_alloc(2) => aligned_alloc_hook);
export_with_caller!(memalign(2) => memalign_hook);
export_with_caller!(valloc(1) => valloc_hook);
export_with_caller!(pvalloc(1) => pvalloc_hook);
export_with_caller!(free(1) => free_hook);
export_with_caller!(cfree(1) => free_hook);
export_with_caller!(free_sized(1) => free_hook);
export_with_caller!(free_aligned_sized(1) => free_hook);

/// Whether the call comes from a replacement allocator that is serving a call which we already count.
#[inline(always)]
pub(super) fn is_inner(caller: Caller) -> bool {
    thread::current().forwarding.get().allocator.is_some_and(|allocator| {
        // After a tail call from the allocator, the return address is our own.
        let from = return_address(caller);
        allocator.contains(from) || loader::runtime().recorder.contains(from)
    })
}

/// Makes `call` to the real `function`. A replacement may call back into the hooks; glibc never does.
#[inline(always)]
pub(super) fn forward<T>(function: Real, call: impl FnOnce() -> T) -> T {
    let Some(allocator) = loader::runtime().replacement(function) else { return call() };
    let forwarding = &thread::current().forwarding;
    let outer = forwarding.replace(Forwarding { allocator: Some(allocator), ..forwarding.get() });
    let result = call();
    forwarding.set(outer);
    result
}

/// Counts the outcome of a request for `size` bytes.
#[inline(always)]
pub(super) fn count(block: Block, size: usize, caller: Caller) -> Block {
    if size != 0 && !is_inner(caller) {
        if block.is_null() {
            heap::failed(size as u64, caller);
        } else if !draw::passes(size) {
            heap::allocated(block as u64, size as u64, caller);
        }
    }
    block
}

/// # Safety
/// `function` must take one size.
#[inline(always)]
pub(super) unsafe fn by_size(function: Real, size: usize) -> Block {
    // SAFETY: the caller vouches for the type, and any size is allowed.
    forward(function, || unsafe { function.get::<BySize>()(size) })
}

/// # Safety
/// `function` must take two sizes.
#[inline(always)]
pub(super) unsafe fn by_two_sizes(function: Real, first: usize, second: usize) -> Block {
    // SAFETY: as above.
    forward(function, || unsafe { function.get::<ByTwoSizes>()(first, second) })
}

// Each of the four busiest hooks first tries the shortcut of sampled mode, which ends in a jump to the allocator.
// The long way is a function of its own, so that the shortcut saves no register.

extern "C" fn malloc_hook(size: usize, caller: Caller) -> Block {
    if draw::passes_unseen(size, return_address(caller)) {
        // SAFETY: `malloc` takes one size, and a countdown only runs once it has been found.
        return unsafe { Real::Malloc.get_resolved::<BySize>()(size) };
    }
    counted_malloc(size, caller)
}

#[inline(never)]
extern "C" fn counted_malloc(size: usize, caller: Caller) -> Block {
    // The loader allocates a list of a library's dependencies once it has mapped them all, before it binds any.
    if loader::runtime().loader.contains(return_address(caller)) && loader::is_adding() {
        libraries::notice_loads();
    }
    // SAFETY: `malloc` takes one size.
    count(unsafe { by_size(Real::Malloc, size) }, size, caller)
}

extern "C" fn valloc_hook(size: usize, caller: Caller) -> Block {
    // SAFETY: `valloc` takes one size.
    count(unsafe { by_size(Real::Valloc, size) }, size, caller)
}

extern "C" fn pvalloc_hook(size: usize, caller: Caller) -> Block {
    // SAFETY: `pvalloc` takes one size.
    count(unsafe { by_size(Real::Pvalloc, size) }, size, caller)
}

extern "C" fn calloc_hook(elements: usize, size: usize, caller: Caller) -> Block {
    if draw::passes_unseen(elements.saturating_mul(size), return_address(caller)) {
        // SAFETY: as in `malloc_hook`, with two sizes.
        return unsafe { Real::Calloc.get_resolved::<ByTwoSizes>()(elements, size) };
    }
    counted_calloc(elements, size, caller)
}

#[inline(never)]
extern "C" fn counted_calloc(elements: usize, size: usize, caller: Caller) -> Block {
    // SAFETY: `calloc` takes two sizes.
    count(unsafe { by_two_sizes(Real::Calloc, elements, size) }, elements.saturating_mul(size), caller)
}

extern "C" fn aligned_alloc_hook(alignment: usize, size: usize, caller: Caller) -> Block {
    // SAFETY: `aligned_alloc` takes two sizes.
    count_aligned(unsafe { by_two_sizes(Real::AlignedAlloc, alignment, size) }, alignment, size, caller)
}

extern "C" fn memalign_hook(alignment: usize, size: usize, caller: Caller) -> Block {
    // SAFETY: `memalign` takes two sizes.
    count_aligned(unsafe { by_two_sizes(Real::Memalign, alignment, size) }, alignment, size, caller)
}

/// A refused alignment is no want of memory.
fn count_aligned(block: Block, alignment: usize, size: usize, caller: Caller) -> Block {
    if block.is_null() && !alignment.is_power_of_two() { block } else { count(block, size, caller) }
}

unsafe extern "C" fn posix_memalign_hook(
    out: *mut Block,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    type PosixMemalign = unsafe extern "C" fn(*mut Block, usize, usize) -> c_int;
    // SAFETY: the program's own arguments go to the real function, which fills `out` on success.
    unsafe {
        let error =
            forward(Real::PosixMemalign, || Real::PosixMemalign.get::<PosixMemalign>()(out, alignment, size));
        match error {
            0 => count(*out, size, caller),
            libc::ENOMEM => count(ptr::null_mut(), size, caller),
            _ => ptr::null_mut(),
        };
        error
    }
}

unsafe extern "C" fn realloc_hook(old: Block, size: usize, caller: Caller) -> Block {
    if old.is_null() && thread::current().refuses_heap.get() {
        return ptr::null_mut();
    }
    // SAFETY: the program's own arguments go on, and the real function is known as in `malloc_hook`.
    unsafe {
        if draw::is_unwatched(old as u64) && draw::passes_unseen(size, return_address(caller)) {
            return Real::Realloc.get_resolved::<Realloc>()(old, size);
        }
        counted_realloc(old, size, caller)
    }
}

#[inline(never)]
unsafe extern "C" fn counted_realloc(old: Block, size: usize, caller: Caller) -> Block {
    if bootstrap::holds(old.cast()) {
        let new = if size == 0 { ptr::null_mut() } else { malloc_hook(size, caller) };
        // SAFETY: a block of the pool, and a new one of that size.
        return unsafe { bootstrap::moved(old.cast(), new.cast(), size).cast() };
    }
    let resizing = if old.is_null() { None } else { Resizing::begin(old as u64) };
    // SAFETY: the program's own arguments go to the real function.
    let new = forward(Real::Realloc, || unsafe { Real::Realloc.get::<Realloc>()(old, size) });
    if let Some(resizing) = resizing {
        // A size of 0 frees the block, and may return null without having failed.
        resizing.finish(!new.is_null() || size == 0);
    }
    count(new, size, caller)
}

unsafe extern "C" fn reallocarray_hook(old: Block, elements: usize, size: usize, caller: Caller) -> Block {
    type Reallocarray = unsafe extern "C" fn(Block, usize, usize) -> Block;
    // SAFETY: the program's own arguments go to the real function, or to what it would call.
    unsafe {
        match elements.checked_mul(size) {
            Some(total) if !loader::runtime().executable_has_malloc => realloc_hook(old, total, caller),
            // glibc's own goes on to the executable's `realloc`.
            Some(_) => Real::Reallocarray.get::<Reallocarray>()(old, elements, size),
            None => count(Real::Reallocarray.get::<Reallocarray>()(old, elements, size), usize::MAX, caller),
        }
    }
}

pub(super) unsafe extern "C" fn free_hook(block: Block, caller: Caller) {
    // SAFETY: the program's own argument goes on. The shortcut only opens once the real function has been found.
    unsafe {
        if draw::is_unwatched(block as u64) {
            return Real::Free.get_resolved::<Free>()(block);
        }
        counted_free(block, caller)
    }
}

#[inline(never)]
unsafe extern "C" fn counted_free(block: Block, caller: Caller) {
    if bootstrap::holds(block.cast()) {
        // SAFETY: a block of the pool.
        return unsafe { bootstrap::free(block.cast()) };
    }
    if !block.is_null() {
        if loader::runtime().loader.contains(return_address(caller)) {
            loader::notice_free(block as u64);
        }
        heap::freeing(block as u64);
    }
    // SAFETY: the program's own argument goes to the real function.
    unsafe { Real::Free.get::<Free>()(block) }
}

/// Whether a call to the hooks reaches them. Valgrind takes their place.
pub fn is_malloc_ours() -> bool {
    let refuses_heap = &thread::current().refuses_heap;
    refuses_heap.set(true);
    // SAFETY: the stub is `realloc`. The block that another one gives is left allocated.
    let block = unsafe { core::mem::transmute::<*const (), Realloc>(realloc as _)(ptr::null_mut(), 1) };
    refuses_heap.set(false);
    block.is_null()
}
