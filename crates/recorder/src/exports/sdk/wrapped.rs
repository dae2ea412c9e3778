//! The function through which the crate `memline-alloc` has a Rust program's global allocator called.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{HeapAllocator, Record};

use crate::elf::Object;
use crate::os::arch::{Caller, export_with_caller};
use crate::sources::allocators::{self, Resized};
use crate::tracker::{process, stacks, thread_state};

/// One call of an allocator. Programs are built with this layout, so it never changes.
#[repr(C)]
struct Request {
    /// The block to resize or free, or null.
    old: usize,
    /// The size to give it, or 0 to free it.
    size: usize,
    /// Makes the call, and returns the new block or null. It does not unwind.
    call: unsafe extern "C" fn(context: usize) -> usize,
    context: usize,
    /// The number of a [`HeapAllocator`].
    allocator: u64,
}

/// The `call` that was last announced. Each file with a wrapper has its own, and announcing one again does no harm.
static ANNOUNCED: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];

export_with_caller!(memline_allocator_call(1) => serve);

unsafe extern "C" fn serve(
    &Request { old, size, call, context, allocator }: &Request,
    caller: Caller,
) -> usize {
    let allocator = HeapAllocator::from_number(allocator).unwrap_or(HeapAllocator::Rust);
    let address = call as usize as u64;
    if !ANNOUNCED.iter().any(|known| known.load(Relaxed) == address) {
        announce(address, allocator);
    }
    // SAFETY: the wrapper vouches for its own function.
    let call = || unsafe { call(context) };
    match (old, size) {
        (0, _) => allocators::allocate(allocator, size, caller, call),
        (_, 0) => allocators::free(old, call),
        _ => allocators::resize(allocator, old, caller, call, |new| Resized::by_realloc(new, size)),
    }
}

/// Logs that the `allocator` in the file with the code at `address` is seen.
#[cold]
fn announce(address: u64, allocator: HeapAllocator) {
    allocators::note_hook();
    let free = ANNOUNCED.iter().find(|known| known.load(Relaxed) == 0);
    free.unwrap_or(&ANNOUNCED[address as usize / 16 % ANNOUNCED.len()]).store(address, Relaxed);
    let Some(process) = process::profiled() else { return };
    if let Ok(Some(module)) =
        process.own_stacks.run(|| stacks::module_of(process, &Object::containing(address)?))
    {
        thread_state::log(&Record::Patched { module, allocators: allocator.bit() });
    }
}
