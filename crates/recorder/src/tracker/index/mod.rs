//! Finds a live block's value from its address, at a cost that follows the number of live blocks.
//!
//! [`memline_layout::index`] describes the shape. The program's blocks are left exactly as they are, and nothing large
//! is reserved for `ulimit -v` to refuse or `mlockall` to fill.
//!
//! Most spans have a [hash table](table) that fits their blocks. The few that a thread is busy in have a
//! [direct table](direct) with a slot for every address, which the thread [pins](hot) and then reaches in a few instructions.
//!
//! No operation waits for another, since a signal handler may allocate in the middle of one or never return to it. A
//! thread [visits](span) a span to change one slot. A table is replaced by a copy only if nobody else visits the span
//! meanwhile. When a full table cannot be replaced, a block goes to an overflow tree.

mod direct;
mod hot;
mod pool;
mod replace;
mod span;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use memline_layout::BlindSpot;
use memline_layout::index::{
    BLOCK_ALIGNMENT, DIRECTORY_BITS, DIRECTORY_ENTRIES, LEAF_BITS, LEAF_ENTRIES, MAX_REGIONS, SPAN_BITS,
    Slot, SpanState, TOP_ENTRIES,
};

use self::direct::DirectTables;
pub use self::direct::{DirectSlot, Spacing, expect_objects};
pub use self::hot::HotSpans;
use self::pool::Pool;
use self::replace::NotReplaced;
use self::span::Visit;
use super::keyed::Keyed;
use super::memory::Memory;
use crate::os::arch;
use crate::os::lock::Lock;
use crate::os::once::OnceRef;
use crate::os::pages::Zeroable;

/// How often an insertion tries to replace a table before its block goes to the overflow tree.
const MAX_ATTEMPTS: u32 = 8;

type Leaf = [AtomicU64; LEAF_ENTRIES];
type Directory = [OnceRef<Leaf>; DIRECTORY_ENTRIES];

#[repr(C)]
struct Root {
    regions: [AtomicPtr<u8>; MAX_REGIONS],
    top: [OnceRef<Directory>; TOP_ENTRIES],
}

// SAFETY: null pointers.
unsafe impl Zeroable for Root {}

/// A map from the addresses of live blocks to values. Only the thread that holds a block may insert or remove it.
///
/// The tree and the tables are in memory that a forked child finds zeroed. An operation that a signal handler's `fork`
/// has interrupted goes on there without harm, and the child then makes an index of its own.
pub struct BlockIndex {
    root: &'static Root,
    /// Non-zero while the process has only one thread.
    single_threaded: &'static AtomicU8,
    memory: &'static Memory,
    overflow_count: AtomicUsize,
    direct: DirectTables,
    pool: Lock<Pool>,
    /// The size of the pool's regions, which can be read without its lock.
    mapped_bytes: AtomicU64,
    /// How many tables are being replaced.
    replacements: AtomicUsize,
    overflow: Lock<Keyed<u64>>,
}

/// What an insertion has found and done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inserted {
    /// The value of a live block that had the same address, or one closer than the index's [`Spacing`].
    pub displaced: Option<u64>,
    /// Whether the index has taken more pages from the kernel.
    pub has_grown: bool,
}

impl Inserted {
    /// An insertion that found `old_value`, or 0, and took no pages.
    #[inline(always)]
    pub fn over(old_value: u64) -> Self {
        Self { displaced: Some(old_value).filter(|&value| value != 0), has_grown: false }
    }
}

impl BlockIndex {
    /// An empty index, for blocks that lie at least this far apart.
    pub fn new(
        memory: &'static Memory,
        single_threaded: &'static AtomicU8,
        spacing: Spacing,
    ) -> Option<Self> {
        let root = memory.wiped::<Root>()?;
        let (overflow_count, mapped_bytes, replacements) = Default::default();
        Some(Self {
            root,
            single_threaded,
            memory,
            overflow_count,
            direct: DirectTables::new(spacing),
            pool: Lock::new(Pool::new(memory, &root.regions)?),
            mapped_bytes,
            replacements,
            overflow: Lock::new(Keyed::new(memory)),
        })
    }

    /// Lets blocks lie as close as [`Spacing::Any`] from now on. A [`DirectSlot`] must then be asked whether it is crowded.
    pub fn allow_any_spacing(&self) {
        self.direct.allows_any.store(true, SeqCst);
    }

    /// Where the index's root is.
    pub fn address(&self) -> u64 {
        core::ptr::from_ref(self.root) as u64
    }

    /// The address space that [`BlockIndex::close`] would give back.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_bytes.load(Relaxed)
    }

    /// Stores `value` for the block at `address`. The value is not 0, and has at most [`Slot::VALUE_BITS`].
    pub fn insert(&self, address: u64, value: u64) -> Result<Inserted, BlindSpot> {
        debug_assert!(value != 0);
        let (span, new) = (self.span_or_new(address)?, Slot::new(address, value));
        for attempt in 0..MAX_ATTEMPTS {
            let mut visit = Visit::begin(span, self.is_shared()).ok_or(BlindSpot::HeapAbandoned)?;
            let (slots, state) = (self.slots(&visit), visit.state());
            if direct::is_direct(state) {
                let fits = |slot: &DirectSlot| self.direct.spacing() == Spacing::Glibc || !slot.is_crowded();
                let old = self.direct.slot_in(slots, address).filter(fits).map(|slot| slot.replace(value));
                self.leave_direct(visit);
                let Some(old) = old else { break };
                return Ok(Inserted::over(old));
            }
            if state.live() < table::max_live(slots.len())
                && let Some(old) = table::put(slots, new, table::MAX_DEAD_PROBES, self.is_shared())
            {
                visit.leave((old == 0).into());
                return Ok(Inserted::over(old));
            }
            let is_there = table::find(slots, new).is_some();
            let failure = match (!is_there).then(|| self.grow(&mut visit, new)) {
                Some(Ok(has_grown)) => {
                    visit.leave(1);
                    return Ok(Inserted { displaced: None, has_grown });
                }
                Some(Err(failure)) => failure,
                None => NotReplaced::Contended,
            };
            // The last few slots are kept for this.
            let old = table::put(self.slots(&visit), new, usize::MAX, self.is_shared());
            visit.leave((old == Some(0)).into());
            match (old, failure) {
                (Some(old), _) => return Ok(Inserted::over(old)),
                (_, NotReplaced::NoTable(cause)) => return Err(cause),
                (_, NotReplaced::PoolIsStuck) => break,
                (_, NotReplaced::Contended) if attempt != 0 => rustix::thread::sched_yield(),
                (_, NotReplaced::Contended) => {}
            }
        }
        let displaced = self.remove_overflowed(address);
        self.overflow.with(|overflow| overflow.insert((address, 0), value))?;
        self.overflow_count.fetch_add(1, Release);
        Ok(Inserted { displaced, has_grown: false })
    }

    /// Starts bringing the slot for `address` into the cache.
    #[inline(never)]
    pub fn prefetch(&self, address: u64) {
        if let Some(state) = self.span(address).map(|state| SpanState(state.load(Relaxed))) {
            let table =
                self.root.regions[state.table().region()].load(Relaxed).wrapping_add(state.table().offset());
            let home =
                table.cast::<AtomicU64>().wrapping_add(table::home(Slot::new(address, 0), state.capacity()));
            // The search often goes on into the next line.
            [home, home.wrapping_add(7)].into_iter().for_each(|slot| arch::prefetch(slot));
        }
    }

    /// Removes the block at `address`, and returns its value if there was one.
    pub fn remove(&self, address: u64) -> Option<u64> {
        let mut visit = Visit::begin(self.span(address)?, self.is_shared())?;
        let (slots, state) = (self.slots(&visit), visit.state());
        if direct::is_direct(state) {
            let value = self.direct.slot_in(slots, address).and_then(DirectSlot::take);
            self.leave_direct(visit);
            return value.or_else(|| self.remove_overflowed(address));
        }
        let Some((slot, found)) = table::find(slots, Slot::new(address, 0)) else {
            visit.leave(0);
            return self.remove_overflowed(address);
        };
        slot.store(found.key(), Relaxed);
        // A table that cannot be shrunk now is tried again when the next block leaves it.
        let is_shrunk = table::is_oversized(slots.len(), state.live().saturating_sub(1))
            && self.shrink(&mut visit).is_ok();
        visit.leave(if is_shrunk { 0 } else { -1 });
        Some(found.value())
    }

    /// The value of the block at `address`, if there is one.
    pub fn get(&self, address: u64) -> Option<u64> {
        let visit = Visit::begin(self.span(address)?, self.is_shared())?;
        let slots = self.slots(&visit);
        let found;
        if direct::is_direct(visit.state()) {
            found = self.direct.slot_in(slots, address).and_then(DirectSlot::get);
            self.leave_direct(visit);
        } else {
            found = table::find(slots, Slot::new(address, 0)).map(|(_, found)| found.value());
            visit.leave(0);
        }
        found.or_else(|| {
            let look = |overflow: &mut Keyed<u64>| overflow.get((address, 0)).map(|value| value.get());
            (self.overflow_count.load(Acquire) != 0).then(|| self.overflow.with(look))?
        })
    }

    /// Gives the hash tables back to the kernel. From then on only a pinned span takes a block. Returns false if the
    /// pool was stuck.
    pub fn close(&self) -> bool {
        if self.pool.try_with_signals(Pool::close).is_err() {
            return false;
        }
        let is_replacing = self.replacements.load(SeqCst) != 0;
        let directories = self.root.top.iter().filter_map(OnceRef::get);
        let spans = directories.flat_map(|directory| directory.iter().filter_map(OnceRef::get)).flatten();
        // A visitor may be reading its table. That is safe from zeros, but not from an unmapping.
        let in_use =
            spans.filter(|word| span::close(word).is_err_and(|state| !direct::is_direct(state))).count();
        self.with_pool(|pool| pool.release_all(in_use == 0 && !is_replacing)).is_ok()
    }

    /// Unmaps the hash tables of a forked ancestor's index, which `heir` has listed, and returns their size.
    pub fn unmap_inherited(&self, heir: &'static Memory) -> u64 {
        let bytes = self.mapped_bytes();
        // A signal handler may have forked in the middle of a replacement, which the child then goes on with.
        if bytes != 0 && self.replacements.load(SeqCst) == 0 {
            let _ = self.with_pool(|pool| pool.unmap_inherited(heir));
        }
        bytes - self.mapped_bytes()
    }

    #[inline(always)]
    fn directory(&self, address: u64) -> Option<&'static OnceRef<Directory>> {
        let top = (arch::untagged(address) >> DIRECTORY_BITS) as usize;
        self.root.top.get(top).filter(|_| address.is_multiple_of(BLOCK_ALIGNMENT))
    }

    #[inline(always)]
    fn span(&self, address: u64) -> Option<&'static AtomicU64> {
        Some(span_in(leaf_in(self.directory(address)?.get()?, address).get()?, address))
    }

    #[inline(always)]
    fn span_or_new(&self, address: u64) -> Result<&'static AtomicU64, BlindSpot> {
        let directory =
            self.directory(address).ok_or(BlindSpot::OddAddress)?.get_or_make(|| self.memory.wiped());
        let leaf =
            directory.and_then(|directory| leaf_in(directory, address).get_or_make(|| self.memory.wiped()));
        Ok(span_in(leaf.ok_or(BlindSpot::OutOfMemory)?, address))
    }

    /// Whether the span of `address` has no table.
    fn is_empty_at(&self, address: u64) -> bool {
        self.span(address).is_none_or(|state| SpanState(state.load(Relaxed)).class() == 0)
    }

    #[inline(always)]
    fn is_shared(&self) -> bool {
        self.single_threaded.load(Relaxed) == 0
    }

    /// The slots of the table that the span had when `visit` began or last replaced it.
    #[inline(always)]
    fn slots<'a>(&self, visit: &'a Visit) -> &'a [AtomicU64] {
        // SAFETY: a span's table stays mapped while the span is visited.
        unsafe { self.table(visit.state()) }
    }

    /// The slots of the table in `state`, which are none in class 0 or in a forked child.
    ///
    /// # Safety
    /// The table must have been given out with that class, and stay mapped while the slice is used.
    #[inline(always)]
    unsafe fn table<'a>(&self, state: SpanState) -> &'a [AtomicU64] {
        let region = self.root.regions[state.table().region()].load(Relaxed);
        if region.is_null() {
            return &[];
        }
        // SAFETY: passed on to the caller.
        unsafe { core::slice::from_raw_parts(region.add(state.table().offset()).cast(), state.capacity()) }
    }

    #[cold]
    #[inline(never)]
    fn remove_overflowed(&self, address: u64) -> Option<u64> {
        (self.overflow_count.load(Acquire) != 0).then_some(())?;
        self.overflow.with(|overflow| {
            overflow.remove((address, 0)).inspect(|_| _ = self.overflow_count.fetch_sub(1, Release))
        })
    }
}

#[inline(always)]
fn leaf_in(directory: &'static Directory, address: u64) -> &'static OnceRef<Leaf> {
    &directory[(address >> LEAF_BITS) as usize % DIRECTORY_ENTRIES]
}

#[inline(always)]
fn span_in(leaf: &'static Leaf, address: u64) -> &'static AtomicU64 {
    &leaf[(address >> SPAN_BITS) as usize % LEAF_ENTRIES]
}
