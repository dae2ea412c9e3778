//! The heap's allocators that are not reached through the exported `malloc`: those that a file carries, CPython's, and Rust's.
//!
//! Their blocks go into the heap's index. A thread is marked as [inside](Inside) while it serves such a call, so that only the
//! outermost call counts, and so that what it maps meanwhile is known to be the allocator's.

mod early;
mod entries;
mod patching;
mod plans;
pub mod python;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use memline_layout::{AllocatorInfo, BlindSpot, HeapAllocator};

pub use self::patching::{CodeChange, code_changes, remove_jumps_alone};
use super::heap::{self, Resizing};
use crate::elf::{self, LinkMap, watched_frees};
use crate::os::arch::Caller;
use crate::os::once::OnceRef;
use crate::tracker::allocator::Allocator;
use crate::tracker::process::{self, Process};
use crate::tracker::sampler::{self, Inside};
use crate::tracker::{record, stacks, thread, thread_state};

/// Whether any such allocator has been hooked. A forked child inherits the hooks.
static IS_ANY_HOOKED: AtomicBool = AtomicBool::new(false);
/// How many objects the loader had ever loaded when we last looked.
static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);

/// The descriptors of those allocators that a process has used.
#[derive(Default)]
pub struct Allocators([OnceRef<Allocator>; HeapAllocator::ALL.len()]);

/// Whether the heap may have blocks that have not passed the exported hooks.
pub fn is_any_hooked() -> bool {
    IS_ANY_HOOKED.load(Relaxed)
}

/// Notes that such an allocator has been hooked.
pub fn note_hook() {
    IS_ANY_HOOKED.store(true, Relaxed);
}

/// Hooks the allocators in the objects that came with the program. Only for the first hooked call.
pub fn notice_first_libraries(process: &'static Process) {
    SEEN_LOADS.store(elf::first_load_count(), Relaxed);
    let is_attached = process.file.header.blind_spots.load(Relaxed) & BlindSpot::Attached.bit() != 0;
    elf::link_maps().for_each(|map| notice(process, map, is_attached));
    if is_any_hooked() && !is_attached {
        early::check(process);
    }
}

/// Hooks the allocators in the objects that the loader has mapped since, and has not yet run.
#[cold]
pub fn notice_loads() {
    let Some(process) = process::profiled() else { return };
    elf::with_new_objects(&SEEN_LOADS, |old_count| {
        elf::link_maps().skip(old_count).for_each(|map| notice(process, map, false));
    });
}

/// Hooks what the object of `map` has. If it `is_running`, its jumps are left to `memline attach`.
fn notice(process: &'static Process, map: &'static LinkMap, is_running: bool) {
    stacks::notice_interpreter(map, process.memory);
    python::notice(map);
    patching::notice(process, map, is_running);
}

/// Whether a mapping call from `caller` is an allocator's, which is mapping `bytes` if it maps any.
pub fn is_mapping(caller: Caller, bytes: u64) -> bool {
    sampler::is_inside()
        || patching::is_mapping_code(caller.return_address())
        || python::hook_at_arena(caller, bytes)
}

/// The descriptor of `allocator` in `process`.
#[inline(always)]
fn descriptor(process: &'static Process, allocator: HeapAllocator) -> Option<&'static Allocator> {
    process.sources.allocators.0[allocator as usize - 1].get_or_make(|| {
        process.blocks.allow_any_spacing();
        process.file.header.hooked_allocators.fetch_or(allocator.bit(), Relaxed);
        let info = AllocatorInfo { heap: Some(allocator), ..process.heap.info };
        process.memory.keep(if info == process.heap.info {
            process.heap
        } else {
            Allocator::new(process.resources, info)
        })
    })
}

/// Counts the outcome of a request to `allocator` for `size` bytes. The thread must no longer be [inside](Inside).
#[inline(always)]
fn count(allocator: HeapAllocator, block: usize, size: usize, caller: Caller) {
    if size != 0 && !heap::is_inner(caller) && (block == 0 || !sampler::should_skip(size)) {
        count_block(allocator, block as u64, size as u64, caller);
    }
}

#[inline(never)]
fn count_block(allocator: HeapAllocator, address: u64, size: u64, caller: Caller) {
    let Some(mut state) = thread_state::enter() else { return };
    match descriptor(state.process, allocator) {
        Some(allocator) if address == 0 => _ = record::record_refusal(&mut state, allocator, size, caller),
        Some(allocator) => heap::allocated_by(&mut state, allocator, address, size, caller),
        None => state.process.file.mark(BlindSpot::OutOfMemory),
    }
}

/// Counts the end of `block`, which may be null, before the allocator frees it.
#[inline(always)]
fn count_free(block: usize) {
    if block != 0 && !watched_frees::is_unwatched(block as u64) {
        heap::freeing(block as u64);
    }
}

/// Makes the `call` that asks `allocator` for a block of `size` bytes, and counts that block.
#[inline(always)]
pub fn allocate(
    allocator: HeapAllocator,
    size: usize,
    caller: Caller,
    call: impl FnOnce() -> usize,
) -> usize {
    let inside = Inside::enter();
    let block = call();
    drop(inside);
    count(allocator, block, size, caller);
    block
}

/// Makes the `call` that frees `block`.
#[inline(always)]
pub fn free(block: usize, call: impl FnOnce() -> usize) -> usize {
    count_free(block);
    let _inside = Inside::enter();
    call()
}

/// What became of a block that was to be resized.
pub enum Resized {
    /// It has been replaced by the block at this address, with this size.
    To(usize, usize),
    /// The allocator had no memory for this size. It may have freed the block all the same.
    Refused { size: usize, is_freed: bool },
    /// It is as it was.
    Unchanged,
}

impl Resized {
    /// The outcome of a `realloc` to `size` bytes that has returned `new`. A size of 0 frees the block.
    pub fn by_realloc(new: usize, size: usize) -> Self {
        if new != 0 || size == 0 { Self::To(new, size) } else { Self::Refused { size, is_freed: false } }
    }
}

/// Makes the `call` that resizes the block `old`, which may be null, and counts what `outcome` makes of its result.
#[inline(always)]
pub fn resize(
    allocator: HeapAllocator,
    old: usize,
    caller: Caller,
    call: impl FnOnce() -> usize,
    outcome: impl FnOnce(usize) -> Resized,
) -> usize {
    let outer_size = heap::enter_resizing();
    let is_counted = old != 0 && !watched_frees::is_unwatched(old as u64);
    let resizing = is_counted.then(|| Resizing::begin(old as u64)).flatten();
    let old_size = resizing.as_ref().map_or(0, Resizing::size);
    thread::current().resizing_bytes.set(old_size.max(1));
    let inside = Inside::enter();
    let result = call();
    drop(inside);
    let (is_released, new, size) = match outcome(result) {
        Resized::To(new, size) => (true, new, size),
        Resized::Refused { size, is_freed } => (is_freed, 0, size),
        Resized::Unchanged => (false, 0, 0),
    };
    resizing.into_iter().for_each(|resizing| resizing.finish(is_released));
    count(allocator, new, size, caller);
    heap::note_resize(new as u64, old_size.min(size as u64));
    heap::leave_resizing(outer_size);
    result
}
