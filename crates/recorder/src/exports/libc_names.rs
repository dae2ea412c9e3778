//! The second names of glibc's allocation functions, which libraries call to get past a replacement.

use memline_layout::HeapAllocator;

use crate::elf::Real;
use crate::os::arch::{Caller, export_with_caller};
use crate::sources::allocators::{self, Resized};
use crate::tracker::process;

export_with_caller!(__libc_malloc(1) => malloc);
export_with_caller!(__libc_valloc(1) => valloc);
export_with_caller!(__libc_pvalloc(1) => pvalloc);
export_with_caller!(__libc_calloc(2) => calloc);
export_with_caller!(__libc_memalign(2) => memalign);
export_with_caller!(__libc_realloc(2) => realloc);
export_with_caller!(__libc_free(1) => free);

/// The allocator that has these names. tcmalloc and mimalloc take them over with `malloc`.
fn allocator() -> HeapAllocator {
    let replacement = process::current().filter(|_| Real::LibcMalloc.address() == Real::Malloc.address());
    replacement.and_then(|process| process.heap.info.heap).unwrap_or(HeapAllocator::Glibc)
}

/// # Safety
/// The arguments must be the program's own for `function`. One that it does not take is ignored.
unsafe fn forward(function: Real, first: usize, second: usize) -> usize {
    // SAFETY: each of these functions takes up to two words, and returns up to one.
    unsafe { function.get::<unsafe extern "C" fn(usize, usize) -> usize>()(first, second) }
}

fn allocate(function: Real, [first, second]: [usize; 2], size: usize, caller: Caller) -> usize {
    // SAFETY: the functions that only allocate take any sizes.
    allocators::allocate(allocator(), size, caller, || unsafe { forward(function, first, second) })
}

extern "C" fn malloc(size: usize, caller: Caller) -> usize {
    allocate(Real::LibcMalloc, [size, 0], size, caller)
}

extern "C" fn valloc(size: usize, caller: Caller) -> usize {
    allocate(Real::LibcValloc, [size, 0], size, caller)
}

extern "C" fn pvalloc(size: usize, caller: Caller) -> usize {
    allocate(Real::LibcPvalloc, [size, 0], size, caller)
}

extern "C" fn calloc(count: usize, size: usize, caller: Caller) -> usize {
    allocate(Real::LibcCalloc, [count, size], count.saturating_mul(size), caller)
}

extern "C" fn memalign(alignment: usize, size: usize, caller: Caller) -> usize {
    allocate(Real::LibcMemalign, [alignment, size], size, caller)
}

unsafe extern "C" fn realloc(old: usize, size: usize, caller: Caller) -> usize {
    // SAFETY: the program's own call.
    let call = || unsafe { forward(Real::LibcRealloc, old, size) };
    allocators::resize(allocator(), old, caller, call, |new| Resized::by_realloc(new, size))
}

unsafe extern "C" fn free(block: usize, _: Caller) {
    // SAFETY: the program's own call.
    allocators::free(block, || unsafe { forward(Real::LibcFree, block, 0) });
}
