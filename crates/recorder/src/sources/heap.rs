//! The heap: keeps its live blocks in the index, and samples them under `--sample-bytes`.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use memline_layout::BlindSpot;
use memline_layout::control::Detail;
use memline_layout::index::{HeapValue, weight};
use rustix::thread::futex;

use super::labelling::Labelling;
use crate::elf::{self, watched_frees};
use crate::observers::tags;
use crate::os::arch::Caller;
use crate::os::sys;
use crate::tracker::allocator::Allocator;
use crate::tracker::give_way::{self, LARGE_REQUEST_BYTES};
use crate::tracker::index::{DirectSlot, Inserted};
use crate::tracker::live::RowId;
use crate::tracker::process::{self, Process};
use crate::tracker::record::{self, Allocation, Amount, Track};
use crate::tracker::thread_state::{self, ThreadGuard, ThreadState};
use crate::tracker::{ObserverTags, sampler, stacks, thread};

/// glibc may unmap a freed block of this size, or trim it off its heap, without passing a hook.
const UNMAPPED_FROM_BYTES: u64 = 64 << 10;

/// The most that glibc leaves between the end of one small block and the start of the next.
const MAX_GAP_BYTES: u64 = 32;

/// Whether the program has asked for a block's usable size, and so may keep pointers beyond the size that it requested.
static IS_SLACK_USED: AtomicBool = AtomicBool::new(false);
/// The process in which no thread may enter `realloc`, or 0.
static PAUSED_PROCESS: AtomicU32 = AtomicU32::new(0);

/// A block that has been taken out of the index.
#[derive(Clone, Copy)]
struct Block {
    address: u64,
    size: u64,
    row: RowId,
    tags: ObserverTags,
}

/// Whether the call comes from an allocator that is serving a call which we already count.
#[inline(always)]
pub fn is_inner(caller: Caller) -> bool {
    sampler::is_inside()
        || thread::current().inside_allocator.get().is_some_and(|allocator| {
            // After a tail call from the allocator, the return address is our own.
            let from = caller.return_address();
            allocator.contains(from) || elf::runtime().recorder.contains(from)
        })
}

/// Counts a block of `size` bytes, which is not 0, at `address`.
#[inline(always)]
pub fn allocated(address: u64, size: u64, caller: Caller) {
    match thread_state::enter() {
        Some(mut state) if state.process.sample_bytes == 0 => {
            let (heap, slot) = (&state.process.heap, state.hot_spans.slot(address));
            count_allocation(&mut state, heap, NewBlock { address, size, slot }, 1, caller)
        }
        Some(mut state) => {
            let heap = &state.process.heap;
            sample(&mut state, heap, address, size, caller)
        }
        None => {}
    }
}

/// As [`allocated`], for an `allocator` whose blocks may lie closer together than those that the index was made for.
#[inline(always)]
pub fn allocated_by(
    state: &mut ThreadState,
    allocator: &'static Allocator,
    address: u64,
    size: u64,
    caller: Caller,
) {
    if state.process.sample_bytes != 0 {
        return sample(state, allocator, address, size, caller);
    }
    let slot = state.hot_spans.slot(address).filter(|slot| !slot.is_crowded());
    count_allocation(state, allocator, NewBlock { address, size, slot }, 1, caller)
}

#[inline(never)]
fn sample(state: &mut ThreadState, allocator: &'static Allocator, address: u64, size: u64, caller: Caller) {
    state.latest_address = 0;
    if let Some(weight) = sampler::decide(size, state.process.sample_bytes) {
        watched_frees::watch(address);
        count_allocation(state, allocator, NewBlock { address, size, slot: None }, weight, caller);
        state.latest_countdown_bytes = thread::current().countdown_bytes.get();
    }
}

/// Counts a request for `size` bytes that the allocator refused.
#[cold]
#[inline(never)]
pub fn refused(size: u64, caller: Caller) {
    if let Some(mut state) = thread_state::enter() {
        let process = state.process;
        record::record_refusal(&mut state, &process.heap, size, caller);
    }
}

/// Counts the end of the block at `address`, if there is one. This must precede the real free, after
/// which another thread may be given the address.
#[inline(always)]
pub fn freeing(address: u64) {
    if let Some(mut state) = thread_state::enter()
        && let Some(block) = take(&mut state, address)
    {
        count_free(&mut state, block);
    }
}

/// Gives its label to the block that `labelling` is about, if that is one of the heap's.
pub fn label(labelling: Labelling) -> Option<()> {
    let mut state =
        thread_state::enter().filter(|state| give_way::detail(state.process) != Detail::NoHeap)?;
    let (process, address) = (state.process, labelling.address);
    let value_at = |address| process.blocks.get(address).map(HeapValue);
    let last = process.blocks.last_in(address.saturating_sub(Labelling::MAX_PADDING_BYTES)..=address)?;
    // That may be the second slot of a huge block.
    let huge = last
        .checked_sub(HeapValue::SIZE_SLOT_OFFSET)
        .filter(|&it| value_at(it).is_some_and(|it| it.size().is_none()));
    let (start, value) = (huge.unwrap_or(last), value_at(huge.unwrap_or(last))?);
    let size = value.size().or_else(|| process.blocks.get(start + HeapValue::SIZE_SLOT_OFFSET))?;
    let allocation =
        Allocation { allocator: &process.heap, row: RowId::new(value.row())?, tags: ObserverTags::NONE };
    let weight = if process.sample_bytes == 0 { 1 } else { weight(size, process.sample_bytes) };
    let row = labelling.apply(&mut state, allocation, [start, size], weight)?;
    process
        .blocks
        .insert(start, HeapValue::new(row.get(), size).0)
        .map(drop)
        .map_err(|cause| process.file.mark(cause))
        .ok()
}

/// Notes that the program may use the slack of its blocks.
#[inline(always)]
pub fn note_slack_use() {
    if !is_slack_used() {
        IS_SLACK_USED.store(true, Relaxed);
    }
}

/// Whether the program may have used the slack of its blocks.
#[inline(always)]
pub fn is_slack_used() -> bool {
    IS_SLACK_USED.load(Relaxed)
}

/// Keeps threads out of `realloc` until it is dropped.
pub struct PausedResizing(());

/// Keeps threads out of `realloc`, so that a leak scan can find a moment at which every block is in the index.
pub fn pause_resizing() -> PausedResizing {
    PAUSED_PROCESS.store(sys::process_id(), Relaxed);
    PausedResizing(())
}

impl Drop for PausedResizing {
    fn drop(&mut self) {
        PAUSED_PROCESS.store(0, Relaxed);
        let _ = futex::wake(&PAUSED_PROCESS, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

/// Notes that the calling thread is inside `realloc`, once it may be. The result is for [`leave_resizing`].
#[inline(always)]
pub fn enter_resizing() -> u64 {
    #[cold]
    fn wait() {
        // A forked child may have been left its parent's number.
        let pid = sys::process_id();
        while PAUSED_PROCESS.load(Relaxed) == pid && thread::current().resizing_bytes.get() == 0 {
            let _ = futex::wait(&PAUSED_PROCESS, futex::Flags::PRIVATE, pid, None);
        }
    }
    if PAUSED_PROCESS.load(Relaxed) != 0 {
        wait();
    }
    let outer = thread::current().resizing_bytes.replace(1);
    compiler_fence(SeqCst);
    outer
}

/// Undoes [`enter_resizing`], which returned `outer`.
#[inline(always)]
pub fn leave_resizing(outer: u64) {
    compiler_fence(SeqCst);
    thread::current().resizing_bytes.set(outer);
}

/// A block that is out of the index while `realloc` decides its fate.
pub struct Resizing {
    block: Block,
    /// Guards against a fork in between, which makes the block the parent's.
    generation: u64,
}

impl Resizing {
    /// Takes the block at `address` out of the index, if there is one.
    #[inline]
    pub fn begin(address: u64) -> Option<Self> {
        Some(Self { block: take(&mut *thread_state::enter()?, address)?, generation: process::generation() })
    }

    /// The block's size.
    pub fn size(&self) -> u64 {
        self.block.size
    }

    /// Counts the old block as freed if it was `released`, and otherwise puts it back.
    #[inline]
    pub fn finish(self, released: bool) {
        let Some(mut state) = thread_state::enter().filter(|_| process::is_current(self.generation)) else {
            return;
        };
        if released { count_free(&mut state, self.block) } else { put_back(state.process, self.block) }
    }
}

/// Notes that the block at `address`, which has just been counted, came from a `realloc` that kept `kept_bytes` of an old block.
pub fn note_resize(address: u64, kept_bytes: u64) {
    // Under sampling, the size of most old blocks is unknown.
    let is_known = |state: &ThreadGuard| state.process.sample_bytes == 0 && state.latest_address == address;
    if let Some(mut state) =
        (address != 0 && kept_bytes != 0).then(thread_state::enter).flatten().filter(is_known)
        && let Some(value) = state
            .hot_spans
            .slot(address)
            .and_then(DirectSlot::get)
            .or_else(|| state.process.blocks.get(address))
        && let Some(row) = RowId::new(HeapValue(value).row())
    {
        state.rows.count_resize(row, kept_bytes);
    }
}

#[cold]
fn put_back(process: &Process, Block { address, size, row, tags }: Block) {
    let inserted = process.blocks.insert(address, HeapValue::new(row.get(), size).0);
    match inserted.and_then(|_| keep_huge_size(process, address, size)) {
        Ok(()) => tags::keep(process, address, tags),
        Err(cause) => process.file.mark(cause),
    }
}

/// Counts a block that stands for `weight` of its size.
#[inline(always)]
fn count_allocation(
    state: &mut ThreadState,
    allocator: &'static Allocator,
    block: NewBlock,
    weight: u64,
    caller: Caller,
) {
    let (process, NewBlock { address, size, slot }) = (state.process, block);
    if give_way::detail(process) == Detail::NoHeap {
        return;
    }
    slot.map_or_else(|| process.blocks.prefetch(address), DirectSlot::prefetch);
    let amount = Amount { blocks: weight, bytes: size * weight };
    if let Ok(Allocation { tags, .. }) = record::record_alloc(state, allocator, amount, caller, block) {
        state.latest_address = address;
        state.rows.count_size(size, weight);
        if tags != ObserverTags::NONE {
            tags::keep(process, address, tags);
        }
    }
}

/// A block that is about to enter the index.
#[derive(Clone, Copy)]
struct NewBlock {
    address: u64,
    size: u64,
    /// Its slot, if its span is pinned.
    slot: Option<DirectSlot<'static>>,
}

impl Track for NewBlock {
    #[inline(always)]
    fn track(self, state: &mut ThreadState, row: RowId) -> Result<(), BlindSpot> {
        let (Self { address, size, slot }, value) = (self, HeapValue::new(row.get(), self.size).0);
        let inserted = match slot {
            Some(slot) => Inserted::over(slot.replace(value)),
            None => state.hot_spans.insert_cold(address, value)?,
        };
        // A heap that grows crosses each multiple of `LARGE_REQUEST_BYTES` in a block, or in the header and padding before one.
        let is_usual = inserted == Inserted::default()
            && (address.wrapping_sub(MAX_GAP_BYTES) ^ (address + size)) < LARGE_REQUEST_BYTES;
        if is_usual { Ok(()) } else { finish_insertion(state, address, size, inserted) }
    }
}

#[cold]
#[inline(never)]
fn finish_insertion(
    state: &mut ThreadState,
    address: u64,
    size: u64,
    inserted: Inserted,
) -> Result<(), BlindSpot> {
    let process = state.process;
    // The address of a live block has been handed out again, so that block was freed behind our back.
    if let Some(value) = inserted.displaced {
        process.file.mark(BlindSpot::MissedFree);
        state.latest_address = 0;
        block_of(process, address, HeapValue(value)).inspect(|&block| count_free(state, block));
    }
    give_way::poll_before(process, size.saturating_sub(thread::current().resizing_bytes.get()));
    keep_huge_size(process, address, size).inspect_err(|_| _ = process.blocks.remove(address))
}

/// Gives a block whose size does not fit beside its row a second slot.
fn keep_huge_size(process: &Process, address: u64, size: u64) -> Result<(), BlindSpot> {
    match HeapValue::new(0, size).size() {
        Some(_) => Ok(()),
        None => process.blocks.insert(address + HeapValue::SIZE_SLOT_OFFSET, size).map(drop),
    }
}

#[inline(always)]
fn take(state: &mut ThreadState, address: u64) -> Option<Block> {
    (give_way::detail(state.process) != Detail::NoHeap).then_some(())?;
    block_of(state.process, address, HeapValue(state.hot_spans.remove(address)?))
}

/// Takes all else that is kept of the block at `address`, whose `value` has left the index.
#[inline(always)]
fn block_of(process: &Process, address: u64, value: HeapValue) -> Option<Block> {
    let size = value
        .size()
        .filter(|&size| size < UNMAPPED_FROM_BYTES)
        .or_else(|| take_large_size(process, address, value))?;
    let tags =
        if process.is_observed.load(Relaxed) { tags::take(process, address) } else { ObserverTags::NONE };
    Some(Block { address, size, row: RowId::new(value.row())?, tags })
}

#[inline(never)]
fn take_large_size(process: &Process, address: u64, value: HeapValue) -> Option<u64> {
    let size = value.size().or_else(|| process.blocks.remove(address + HeapValue::SIZE_SLOT_OFFSET))?;
    // The block may have been a coroutine's stack.
    stacks::forget_pages(address..address + size);
    super::resident::before_large_release(process, size);
    Some(size)
}

#[inline(always)]
fn count_free(state: &mut ThreadState, Block { address, size, row, tags }: Block) {
    let (process, is_latest) = (state.process, state.latest_address == address);
    let allocation = Allocation { allocator: &process.heap, row, tags };
    match process.sample_bytes {
        0 => record::record_free(state, allocation, Amount::block(size), is_latest),
        _ => count_sampled_free(state, allocation, address, size),
    }
}

#[inline(never)]
fn count_sampled_free(state: &mut ThreadState, allocation: Allocation, address: u64, size: u64) {
    watched_frees::unwatch(address);
    let is_latest = state.latest_address == address
        && state.latest_countdown_bytes == thread::current().countdown_bytes.get();
    let blocks = weight(size, state.process.sample_bytes);
    record::record_free(state, allocation, Amount { blocks, bytes: size * blocks }, is_latest);
}
