//! The malloc family.

use core::ffi::{c_int, c_void};
use core::ptr;

use super::libraries;
use crate::elf::{self, Real, bootstrap, watched_frees};
use crate::os::arch::{Caller, export_with_caller};
use crate::sources::heap::{self, Resizing};
use crate::tracker::{give_way, sampler, thread};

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

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: Block) -> usize {
    heap::note_slack_use();
    // SAFETY: that is its type, and the program's own argument.
    unsafe { Real::UsableSize.get::<unsafe extern "C" fn(Block) -> usize>()(block) }
}

/// Makes `call` to the real `function`. A replacement may call back into the hooks; glibc never does.
#[inline(always)]
pub(super) fn forward<T>(function: Real, call: impl FnOnce() -> T) -> T {
    let Some(allocator) = elf::runtime().replacement(function) else { return call() };
    let inside = &thread::current().inside_allocator;
    let (outer, result) = (inside.replace(Some(allocator)), call());
    inside.set(outer);
    result
}

/// Counts the outcome of a request for `size` bytes.
#[inline(always)]
pub(super) fn count(block: Block, size: usize, caller: Caller) -> Block {
    if size == 0 || heap::is_inner(caller) {
        block
    } else if block.is_null() {
        heap::refused(size as u64, caller);
        block
    } else if sampler::should_skip(size) {
        block
    } else {
        count_block(block, size, caller)
    }
}

#[inline(never)]
fn count_block(block: Block, size: usize, caller: Caller) -> Block {
    heap::allocated(block as u64, size as u64, caller);
    block
}

/// Makes a `request` for `size` bytes, and makes it again if it fails and the recorder can make room.
#[inline(always)]
pub(super) fn with_retry(size: usize, request: impl Fn() -> Block) -> Block {
    let block = request();
    if block.is_null() && size != 0 && give_way::make_room(size as u64) { request() } else { block }
}

/// # Safety
/// `function` must take one size.
#[inline(always)]
pub(super) unsafe fn by_size(function: Real, size: usize) -> Block {
    // SAFETY: the caller vouches for the type, and any size is allowed.
    with_retry(size, || forward(function, || unsafe { function.get::<BySize>()(size) }))
}

/// Asks `function` for `size` bytes, by these two `arguments`.
///
/// # Safety
/// `function` must take two sizes.
#[inline(always)]
pub(super) unsafe fn by_two_sizes(function: Real, [first, second]: [usize; 2], size: usize) -> Block {
    // SAFETY: the caller vouches for the type, and any sizes are allowed.
    with_retry(size, || forward(function, || unsafe { function.get::<ByTwoSizes>()(first, second) }))
}

// Each of the four busiest hooks first asks whether the call is plain. If it is also one that sampling skips, the hook
// ends in a jump to the allocator. The other ways are functions of their own, so that this one saves no register.

extern "C" fn malloc_hook(size: usize, caller: Caller) -> Block {
    if !elf::is_plain_call(caller.return_address()) {
        special_malloc(size, caller)
    } else if sampler::should_skip(size) {
        // SAFETY: `malloc` takes one size, and the call is plain.
        unsafe { Real::Malloc.get_resolved::<BySize>()(size) }
    } else {
        plain_malloc(size, caller)
    }
}

#[inline(never)]
extern "C" fn plain_malloc(size: usize, caller: Caller) -> Block {
    // SAFETY: `malloc` takes one size, and the call is plain.
    let block = unsafe { Real::Malloc.get_resolved::<BySize>()(size) };
    if block.is_null() || size == 0 {
        return finish_plain_malloc(block, size, caller);
    }
    heap::allocated(block as u64, size as u64, caller);
    block
}

#[cold]
#[inline(never)]
fn finish_plain_malloc(block: Block, size: usize, caller: Caller) -> Block {
    let has_room = size != 0 && give_way::make_room(size as u64);
    // SAFETY: `malloc` takes one size.
    count(if has_room { unsafe { by_size(Real::Malloc, size) } } else { block }, size, caller)
}

#[inline(never)]
extern "C" fn special_malloc(size: usize, caller: Caller) -> Block {
    // The loader allocates a list of a library's dependencies once it has mapped them all, before it binds any.
    if elf::runtime().loader.contains(caller.return_address()) && elf::is_adding() {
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
    if elf::is_plain_call(caller.return_address()) && sampler::should_skip(elements.saturating_mul(size)) {
        // SAFETY: `calloc` takes two sizes, and the call is plain.
        return unsafe { Real::Calloc.get_resolved::<ByTwoSizes>()(elements, size) };
    }
    counted_calloc(elements, size, caller)
}

#[inline(never)]
extern "C" fn counted_calloc(elements: usize, size: usize, caller: Caller) -> Block {
    let bytes = elements.saturating_mul(size);
    // SAFETY: `calloc` takes two sizes.
    count(unsafe { by_two_sizes(Real::Calloc, [elements, size], bytes) }, bytes, caller)
}

extern "C" fn aligned_alloc_hook(alignment: usize, size: usize, caller: Caller) -> Block {
    // SAFETY: `aligned_alloc` takes two sizes.
    count_aligned(
        unsafe { by_two_sizes(Real::AlignedAlloc, [alignment, size], size) },
        alignment,
        size,
        caller,
    )
}

extern "C" fn memalign_hook(alignment: usize, size: usize, caller: Caller) -> Block {
    // SAFETY: `memalign` takes two sizes.
    count_aligned(unsafe { by_two_sizes(Real::Memalign, [alignment, size], size) }, alignment, size, caller)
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
        let request = || {
            forward(Real::PosixMemalign, || Real::PosixMemalign.get::<PosixMemalign>()(out, alignment, size))
        };
        let error = match request() {
            libc::ENOMEM if give_way::make_room(size as u64) => request(),
            error => error,
        };
        match error {
            0 => count(*out, size, caller),
            libc::ENOMEM => count(ptr::null_mut(), size, caller),
            _ => ptr::null_mut(),
        };
        error
    }
}

unsafe extern "C" fn realloc_hook(old: Block, size: usize, caller: Caller) -> Block {
    if old.is_null() && elf::refuses_heap() {
        return ptr::null_mut();
    }
    // SAFETY: the program's own arguments go on, and in a plain call the real function is known.
    unsafe {
        if watched_frees::is_unwatched(old as u64)
            && elf::is_plain_call(caller.return_address())
            && sampler::should_skip(size)
        {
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
    let is_counted = !old.is_null() && !watched_frees::is_unwatched(old as u64);
    let outer_size = heap::enter_resizing();
    let resizing = if is_counted { Resizing::begin(old as u64) } else { None };
    let old_size = resizing.as_ref().map_or(0, Resizing::size);
    thread::current().resizing_bytes.set(old_size.max(1));
    // SAFETY: the program's own arguments go to the real function. It leaves the block as it was if it fails.
    let request = || forward(Real::Realloc, || unsafe { Real::Realloc.get::<Realloc>()(old, size) });
    // A block that has a mapping of its own needs room only for its growth, and any other may have to be copied.
    let mut new = with_retry(size.saturating_sub(old_size as usize), request);
    if new.is_null() && size != 0 && old_size != 0 && give_way::make_room(size as u64) {
        new = request();
    }
    if let Some(resizing) = resizing {
        // A size of 0 frees the block, and may return null without having failed.
        resizing.finish(!new.is_null() || size == 0);
    }
    count(new, size, caller);
    heap::note_resize(new as u64, old_size.min(size as u64));
    heap::leave_resizing(outer_size);
    new
}

unsafe extern "C" fn reallocarray_hook(old: Block, elements: usize, size: usize, caller: Caller) -> Block {
    type Reallocarray = unsafe extern "C" fn(Block, usize, usize) -> Block;
    // SAFETY: the program's own arguments go to the real function, or to what it would call.
    unsafe {
        match elements.checked_mul(size) {
            Some(total) if !elf::runtime().executable_has_malloc => realloc_hook(old, total, caller),
            // glibc's own goes on to the executable's `realloc`.
            Some(_) => Real::Reallocarray.get::<Reallocarray>()(old, elements, size),
            None => count(Real::Reallocarray.get::<Reallocarray>()(old, elements, size), usize::MAX, caller),
        }
    }
}

pub(super) unsafe extern "C" fn free_hook(block: Block, caller: Caller) {
    // SAFETY: the program's own argument goes on. The filter only opens once the real function has been found.
    unsafe {
        if watched_frees::is_unwatched(block as u64) {
            Real::Free.get_resolved::<Free>()(block)
        } else if !block.is_null()
            && !bootstrap::holds(block.cast())
            && elf::is_plain_call(caller.return_address())
        {
            counted_free(block)
        } else {
            special_free(block, caller)
        }
    }
}

/// # Safety
/// `block` must be the program's to free, and the real function must have been found.
#[inline(never)]
unsafe extern "C" fn counted_free(block: Block) {
    heap::freeing(block as u64);
    // SAFETY: passed on to the caller.
    unsafe { Real::Free.get_resolved::<Free>()(block) }
}

#[inline(never)]
unsafe extern "C" fn special_free(block: Block, caller: Caller) {
    if bootstrap::holds(block.cast()) {
        // SAFETY: a block of the pool.
        return unsafe { bootstrap::free(block.cast()) };
    }
    if !block.is_null() {
        if elf::runtime().loader.contains(caller.return_address()) {
            elf::notice_free(block as u64);
        }
        count_free(block);
    }
    // SAFETY: the program's own argument goes to the real function.
    unsafe { Real::Free.get::<Free>()(block) }
}

/// Counts the end of `block`, before the real function frees it.
#[inline(never)]
pub(super) fn count_free(block: Block) {
    heap::freeing(block as u64);
}
