//! Serves the allocations that are made while the real allocator is still being looked up.
//!
//! The look-up allocates nothing itself, but it runs the resolvers of indirect functions, which are the
//! program's code. Only the thread that is looking up allocates here; the others wait for it. The blocks are
//! not counted, and only the latest is ever reused.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::Real;
use crate::os::arch::page_bytes;

const POOL_BYTES: usize = 64 << 10;
/// `malloc`'s alignment, and the room for a block's size before it.
const HEADER_BYTES: usize = 16;

#[repr(align(16))]
struct Pool(UnsafeCell<[u8; POOL_BYTES]>);

// SAFETY: each block has one owner, and one thread hands them out.
unsafe impl Sync for Pool {}

static POOL: Pool = Pool(UnsafeCell::new([0; _]));
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn offset_of(block: *mut u8) -> usize {
    (block as usize).wrapping_sub(POOL.0.get() as usize)
}

/// Whether `block` came from here.
#[inline(always)]
pub fn holds(block: *mut u8) -> bool {
    offset_of(block) < POOL_BYTES
}

/// The addresses that its blocks can have, once the look-up is over.
pub fn used_addresses() -> core::ops::Range<u64> {
    let start = POOL.0.get() as u64;
    start..start + USED_BYTES.load(Relaxed) as u64 + 1
}

/// What takes the place of the allocator's `function` during the look-up.
pub(super) fn stand_in(function: Real) -> Option<*const ()> {
    Some(match function {
        Real::Malloc => by_size as _,
        Real::Calloc => zeroed as _,
        Real::Realloc => resized as _,
        Real::Free => free as _,
        Real::PosixMemalign => aligned_into as _,
        Real::AlignedAlloc | Real::Memalign => aligned as _,
        Real::Valloc | Real::Pvalloc => by_pages as _,
        _ => return None,
    })
}

extern "C" fn aligned(alignment: usize, size: usize) -> *mut u8 {
    let (pool, alignment) = (POOL.0.get().cast::<u8>(), alignment.max(HEADER_BYTES));
    let place = || {
        let address =
            (pool as usize + USED_BYTES.load(Relaxed) + HEADER_BYTES).checked_next_multiple_of(alignment)?;
        let start = address - pool as usize;
        Some((start, start.checked_add(size).filter(|&end| end < POOL_BYTES && alignment.is_power_of_two())?))
    };
    let Some((start, end)) = place() else { return ptr::null_mut() };
    USED_BYTES.store(end, Relaxed);
    // SAFETY: the block and its header lie in the pool, past every other block.
    unsafe {
        pool.add(start - HEADER_BYTES).cast::<usize>().write(size);
        pool.add(start)
    }
}

extern "C" fn by_size(size: usize) -> *mut u8 {
    aligned(1, size)
}

extern "C" fn by_pages(size: usize) -> *mut u8 {
    aligned(page_bytes(), size.checked_next_multiple_of(page_bytes()).unwrap_or(size))
}

extern "C" fn zeroed(elements: usize, size: usize) -> *mut u8 {
    let block = by_size(elements.saturating_mul(size));
    if !block.is_null() {
        // SAFETY: the block is new, and that long.
        unsafe { block.write_bytes(0, elements * size) };
    }
    block
}

extern "C" fn aligned_into(out: &mut *mut u8, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return libc::EINVAL;
    }
    ptr::NonNull::new(aligned(alignment, size)).map_or(libc::ENOMEM, |block| {
        *out = block.as_ptr();
        0
    })
}

unsafe extern "C" fn resized(old: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: before the look-up has ended, every block is the pool's.
    unsafe { moved(old, by_size(size), size) }
}

/// Copies the block `old`, if there is one, to `new`, if there is one. That is returned.
///
/// # Safety
/// `old` must be null or a block of the pool, and `new` null or a new block of `size` bytes.
pub unsafe fn moved(old: *mut u8, new: *mut u8, size: usize) -> *mut u8 {
    if !old.is_null() && !new.is_null() {
        // SAFETY: passed on to the caller.
        unsafe { new.copy_from_nonoverlapping(old, size.min(size_of_block(old))) };
    }
    new
}

/// # Safety
/// `block` must be a block of the pool.
unsafe fn size_of_block(block: *mut u8) -> usize {
    // SAFETY: its size was stored before it.
    unsafe { block.sub(HEADER_BYTES).cast::<usize>().read() }
}

/// Frees `block`.
///
/// # Safety
/// It must be null or a block of the pool.
#[cold]
pub unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: passed on to the caller.
    let is_latest = || offset_of(block) + unsafe { size_of_block(block) } == USED_BYTES.load(Relaxed);
    if super::is_looking_up() && holds(block) && is_latest() {
        USED_BYTES.store(offset_of(block) - HEADER_BYTES, Relaxed);
    }
}
