//! Regions: the phases that a program marks.
//!
//! Each thread state has a [`Tree`] of the nestings that it has met, and is the one writer of their figures. A
//! thread's open regions are the chain from one node to the root.
//!
//! A pass's peak is a watermark over the whole process's live bytes, which any thread's allocation may raise.
//! Each kind has a *floor* that no open watermark is below. Only an allocation that takes the live bytes above
//! the floor visits the open passes.

mod passes;
mod starters;
mod tree;

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use memline_layout::{GAUGE_COUNT, MemoryKind, Misuse};

pub use self::passes::{Opener, RegionStack, begin, end, end_opened};
pub use self::starters::{Link, start_thread};
pub use self::tree::{Region, Tree};
use super::labels::Label;
use crate::os::pages::Zeroable;
use crate::os::zeroed_thread_local;
use crate::tracker::add;
use crate::tracker::process::{self, Process};
use crate::tracker::thread_state::ThreadState;

/// What the threads of a process share.
#[derive(Default)]
#[repr(align(64))]
pub struct Regions {
    floors: [AtomicU64; GAUGE_COUNT],
    /// A bit for each kind beside the heap that has been used.
    kinds: AtomicU32,
    main_region_stack: AtomicPtr<RegionStack>,
    newest_region_stack: AtomicPtr<RegionStack>,
    newest_region: AtomicPtr<Region>,
    /// Which thread started which.
    pub(super) starters: starters::Starters,
}

/// What a thread keeps in its own storage.
struct OwnRegions {
    /// The thread's open regions, once it has used any.
    region_stack: Cell<Option<&'static RegionStack>>,
    /// The thread's place among those that have started one another.
    link: Cell<Option<&'static Link>>,
}

// SAFETY: options of references.
unsafe impl Zeroable for OwnRegions {}

zeroed_thread_local! {
    fn own() -> OwnRegions = "memline_own_regions";
}

/// What `link` points to. An allocation must not read a region stack's link before it has raised the floor.
#[inline(always)]
fn follow<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: the links of this module only get complete values, in memory that is never unmapped.
    unsafe { link.load(SeqCst).as_ref() }
}

/// Puts `item`, whose link to the next is `previous`, at the head of a list.
fn prepend<T>(head: &AtomicPtr<T>, item: &'static T, previous: &AtomicPtr<T>) {
    let _ = head.fetch_update(SeqCst, Acquire, |newest| {
        previous.store(newest, Relaxed);
        Some(ptr::from_ref(item).cast_mut())
    });
}

impl Regions {
    /// To be called before the live bytes of `kind` first rise. Until then passes leave its figures at 0.
    pub fn note_use(&self, kind: MemoryKind) {
        if self.kinds.load(SeqCst) & 1 << kind as u32 == 0 {
            self.kinds.fetch_or(1 << kind as u32, SeqCst);
        }
    }

    #[inline(always)]
    fn used_kinds(&self) -> impl Iterator<Item = MemoryKind> {
        let rest = |&bits: &u32| Some(bits & (bits - 1)).filter(|&bits| bits != 0);
        core::iter::successors(Some(self.kinds.load(SeqCst) | 1 << MemoryKind::Heap as u32), rest)
            .map(|bits| MemoryKind::ALL[bits.trailing_zeros() as usize % GAUGE_COUNT])
    }

    fn region_stacks(&self) -> impl Iterator<Item = &'static RegionStack> {
        core::iter::successors(follow(&self.newest_region_stack), |region_stack| {
            follow(&region_stack.previous)
        })
    }

    /// The nodes of every thread state's tree, as of now.
    pub(super) fn all(&self) -> impl Iterator<Item = &'static Region> + Clone + use<> {
        core::iter::successors(follow(&self.newest_region), |region| follow(&region.previous))
    }
}

/// The innermost region that the calling thread is in, as a thread of `process`. One with none open takes those of
/// its nearest starter that has any, or else the main thread's.
#[inline(always)]
fn innermost(process: &Process) -> Option<&'static Region> {
    let region_stack = own().region_stack.get().filter(|region_stack| region_stack.is_of(process));
    region_stack
        .and_then(RegionStack::innermost)
        .or_else(|| starters::nearest_open(process))
        .or_else(|| follow(&process.observers.regions.main_region_stack)?.innermost())
}

/// Finds the regions that an allocation is in now, and returns their fingerprint or 0.
#[inline(never)]
pub fn locate(state: &mut ThreadState) -> u64 {
    let mut open = innermost(state.process);
    if open.is_some_and(Region::has_ended) {
        passes::catch_up(state);
        open = Region::chain(innermost(state.process)).find(|region| !region.has_ended());
    }
    let fingerprint = open.map_or(0, |region| region.fingerprint);
    if state.observers.located.map_or(0, |region| region.fingerprint) != fingerprint {
        state.observers.located = open.and_then(|region| tree::counterpart(state, region));
    }
    fingerprint
}

/// Counts `blocks` in the regions that were last located. They have taken the live bytes of `kind` to `level`.
pub fn allocated(state: &ThreadState, kind: MemoryKind, blocks: u64, bytes: u64, level: u64) {
    let (process, regions) = (state.process, &state.process.observers.regions);
    for region in Region::chain(state.observers.located).filter(|region| !region.repeats) {
        let memory = &region.figures(process).memory[kind as usize];
        add(&memory.allocations, blocks);
        add(&memory.allocated_bytes, bytes);
    }
    let floor = &regions.floors[kind as usize];
    if level > floor.load(SeqCst) {
        floor.fetch_max(level, SeqCst);
        for region in regions.region_stacks().flat_map(|region_stack| Region::chain(region_stack.innermost()))
        {
            let high = &region.entry.memory[kind as usize].high_bytes;
            if high.load(Relaxed) < level {
                high.fetch_max(level, Relaxed);
            }
        }
    }
}

/// To be called as a thread ends.
pub fn end_thread() {
    if let Some(process) = process::current() {
        passes::abandon_all(process);
        starters::leave(process);
    }
}

/// Opens in a forked child the regions that its thread was in, as a thread of the `parent`.
pub(super) fn reopen_after_fork(parent: &Process) {
    let inherited = innermost(parent);
    for depth in 1..=inherited.map_or(0, |region| region.depth) {
        if let Some((region, process)) =
            Region::chain(inherited).find(|region| region.depth == depth).zip(process::current())
        {
            passes::begin(process, region.label, Opener(region.opener.load(Relaxed)));
        }
    }
}

/// Warns of a region that is open as the process exits. A forked child need not end its parent's.
pub(super) fn warn_of_open(process: &Process) {
    if let Some(region) = process
        .observers
        .regions
        .region_stacks()
        .find_map(|stack| Region::chain(stack.innermost()).find(|region| !region.has_ended()))
        .filter(|_| process.ancestor.is_none())
    {
        super::warn(process, Misuse::NotEnded, region.label.text);
    }
}

/// Adds a time that the program has measured itself to the region with `label`.
pub fn record(process: &'static Process, label: Label, seconds: f64) {
    match seconds.is_finite() && seconds >= 0.0 {
        // A negative zero would print with its sign.
        true => passes::with_region(process, label, |region| region.add_sample(process, seconds.abs(), true)),
        false => super::warn(process, Misuse::OddTime, label.text),
    }
}

/// Adds `units` of work to the region with `label`.
pub fn add_work(process: &'static Process, label: Label, units: u64) {
    passes::with_region(process, label, |region| {
        let work = &region.figures(process).head.work_units;
        work.store(work.load(Relaxed).saturating_add(units), Relaxed);
    });
}

/// Sets the figures of every region aside, by beginning a new generation.
pub fn reset(process: &Process) {
    process.file.header.region_generation.fetch_add(1, Relaxed);
}
