//! Finds a live block's value from its address, at a cost that follows the number of live blocks.
//!
//! [`memline_layout::index`] describes the shape. The program's blocks are left exactly as they are, and nothing large
//! is reserved for `ulimit -v` to refuse or `mlockall` to fill.
//!
//! No operation waits for another, since a signal handler may allocate in the middle of one or never return to it. A
//! thread [visits](span) a span to change one slot. A table is replaced by a larger or smaller copy only if nobody
//! else visits the span meanwhile. When a full table cannot be replaced, a block goes to a tree of its own.
//!
//! Programs fill and empty the same few spans all the time. So a table grows generously, and one that is too large for
//! its blocks waits in a short queue before it is trimmed.

mod pool;
mod span;
mod table;
#[cfg(test)]
mod tests;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use memline_layout::BlindSpot;
use memline_layout::index::{
    BLOCK_ALIGNMENT, CAPACITIES, DIRECTORY_BITS, DIRECTORY_ENTRIES, LEAF_BITS, LEAF_ENTRIES, MAX_REGIONS,
    SPAN_BITS, Slot, SpanState, TOP_ENTRIES,
};

use self::pool::Pool;
use self::span::Visit;
use super::keyed::Keyed;
use super::memory::Memory;
use crate::os::arch;
use crate::os::lock::Lock;
use crate::os::once::OnceRef;
use crate::os::pages::Zeroable;

/// How many oversized tables wait to be trimmed. With glibc each has at most 3 KiB.
const TRIM_QUEUE_ENTRIES: usize = 128;
/// How often an insertion tries to replace a table before its block goes to the overflow tree.
const MAX_ATTEMPTS: u32 = 8;
/// The class of a table that has room for all the blocks that glibc can start in a span.
const FULL_SPAN_CLASS: usize = 13;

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
    overflow_count: AtomicUsize,
    memory: &'static Memory,
    pool: Lock<Pool>,
    /// The size of the pool's regions, which can be read without its lock.
    mapped_bytes: AtomicU64,
    /// An address in each span whose table is too large, or 0.
    trim_queue: &'static [AtomicU64; TRIM_QUEUE_ENTRIES],
    trim_turn: AtomicUsize,
    overflow: Lock<Keyed<u64>>,
}

/// What an insertion has found and done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inserted {
    /// The value of a live block that had the same address.
    pub displaced: Option<u64>,
    /// Whether the index has taken more pages from the kernel.
    pub has_grown: bool,
}

/// The place for one address in an index.
pub struct IndexEntry<'a> {
    index: &'a BlockIndex,
    span: &'static AtomicU64,
    address: u64,
}

impl BlockIndex {
    /// An empty index.
    pub fn new(memory: &'static Memory, single_threaded: &'static AtomicU8) -> Option<Self> {
        let root = memory.wiped::<Root>()?;
        let (overflow_count, mapped_bytes, trim_turn) = Default::default();
        Some(Self {
            root,
            single_threaded,
            overflow_count,
            memory,
            pool: Lock::new(Pool::new(memory, &root.regions)?),
            mapped_bytes,
            trim_queue: memory.wiped()?,
            trim_turn,
            overflow: Lock::new(Keyed::new(memory)),
        })
    }

    /// Where the index's root is.
    pub fn address(&self) -> u64 {
        core::ptr::from_ref(self.root) as u64
    }

    /// The address space that [`BlockIndex::close`] would give back.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_bytes.load(Relaxed)
    }

    /// The place for a block at `address`, which starts coming into the cache.
    #[inline(always)]
    pub fn entry(&self, address: u64) -> Result<IndexEntry<'_>, BlindSpot> {
        let leaf = self.directory(address).ok_or(BlindSpot::OddAddress)?.get_or_make(|| self.memory.wiped());
        let leaf = leaf.and_then(|directory| leaf_in(directory, address).get_or_make(|| self.memory.wiped()));
        let span = span_in(leaf.ok_or(BlindSpot::OutOfMemory)?, address);
        let state = SpanState(span.load(Relaxed));
        let home = table::home(Slot::new(address, 0), state.capacity());
        arch::prefetch(self.table_address(state).wrapping_add(home));
        Ok(IndexEntry { index: self, span, address })
    }

    /// Removes the block at `address`, and returns its value if there was one.
    #[inline(always)]
    pub fn remove(&self, address: u64) -> Option<u64> {
        let visit = self.visit(address)?;
        let Some((slot, found)) = table::find(self.slots(&visit), Slot::new(address, 0)) else {
            visit.leave(0, false);
            return self.remove_overflowed(address);
        };
        slot.store(found.key(), Relaxed);
        self.leave(visit, address, -1);
        Some(found.value())
    }

    /// The value of the block at `address`, if there is one.
    pub fn get(&self, address: u64) -> Option<u64> {
        let visit = self.visit(address)?;
        let found = table::find(self.slots(&visit), Slot::new(address, 0)).map(|(_, found)| found.value());
        visit.leave(0, false);
        found.or_else(|| {
            let look = |overflow: &mut Keyed<u64>| overflow.get((address, 0)).map(|value| value.get());
            (self.overflow_count.load(Acquire) != 0).then(|| self.overflow.with(look))?
        })
    }

    /// Gives the tables back to the kernel, and refuses every block from then on.
    pub fn close(&self) {
        if self.pool.try_with_signals(Pool::close).is_err() {
            return;
        }
        let directories = self.root.top.iter().filter_map(OnceRef::get);
        let spans = directories.flat_map(|directory| directory.iter().filter_map(OnceRef::get)).flatten();
        // A visitor may be reading its table. That is safe from zeros, but not from an unmapping.
        let visited = spans.filter(|word| !span::close(word)).count();
        let _ = self.with_pool(|pool| pool.release_all(visited == 0));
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
    fn visit(&self, address: u64) -> Option<Visit> {
        Visit::begin(self.span(address)?, self.is_shared())
    }

    #[inline(always)]
    fn is_shared(&self) -> bool {
        self.single_threaded.load(Relaxed) == 0
    }

    #[inline(always)]
    fn table_address(&self, state: SpanState) -> *const AtomicU64 {
        self.root.regions[state.table().region()].load(Relaxed).wrapping_add(state.table().offset()).cast()
    }

    /// The slots of the table that the span had when `visit` began or last replaced it.
    #[inline(always)]
    fn slots<'a>(&self, visit: &'a Visit) -> &'a [AtomicU64] {
        let (state, region) =
            (visit.state(), self.root.regions[visit.state().table().region()].load(Relaxed));
        if region.is_null() {
            return &[];
        }
        // SAFETY: the pool gave out this table with this capacity, and it stays mapped while its span is visited. With
        // no table the slice is empty.
        unsafe { core::slice::from_raw_parts(region.add(state.table().offset()).cast(), state.capacity()) }
    }

    /// Ends a `visit` that has changed the number of live slots, and queues the table if it is now too large.
    #[inline(always)]
    fn leave(&self, visit: Visit, address: u64, change: isize) {
        let (capacity, live) = (visit.state().capacity(), visit.state().live().wrapping_add_signed(change));
        if visit.leave(change, table::is_oversized(capacity, live)) {
            self.queue_for_trimming(address);
        }
    }

    /// Puts the span of `address` in the queue, and trims the table that has waited longest.
    #[inline(never)]
    fn queue_for_trimming(&self, address: u64) {
        let place = &self.trim_queue[self.trim_turn.fetch_add(1, Relaxed) % TRIM_QUEUE_ENTRIES];
        let oldest = Some(place.swap(address, Relaxed)).filter(|&oldest| oldest != 0);
        let Some(mut visit) = oldest.and_then(|oldest| self.visit(oldest)) else { return };
        let live = visit.state().live();
        if table::is_oversized(visit.state().capacity(), live) {
            // A table that cannot be trimmed now is queued again when a block leaves it.
            let _ = self.replace_table(&mut visit, table::class_for(live), None);
        }
        visit.leave_queue();
    }

    /// Replaces the span's table by one of `class` with the same live slots, and `added`. Returns whether the pool has grown.
    fn replace_table(
        &self,
        visit: &mut Visit,
        class: usize,
        added: Option<Slot>,
    ) -> Result<bool, NotReplaced> {
        let old = visit.watch().ok_or(NotReplaced::Contended)?;
        if old.live() + usize::from(added.is_some()) > CAPACITIES[class].into() {
            return Err(NotReplaced::Contended);
        }
        let (new, has_grown) = match class {
            0 => Default::default(),
            _ => self.with_pool(|pool| pool.take(class))?.map_err(NotReplaced::Pool)?,
        };
        let state = old.with_table(new, class);
        if class != 0 && !self.root.regions[new.region()].load(Relaxed).is_null() {
            // SAFETY: the pool has just given out this table with this capacity, and it stays mapped during the visit.
            let slots = unsafe { core::slice::from_raw_parts(self.table_address(state), state.capacity()) };
            table::fill(slots, self.slots(visit), added);
        }
        let is_replaced = visit.replace(state);
        let unused = if is_replaced { old } else { state };
        if unused.class() != 0 {
            // If the pool is stuck, the table is lost.
            let _ = self.with_pool(|pool| pool.give(unused.table()));
        }
        is_replaced.then_some(has_grown).ok_or(NotReplaced::Contended)
    }

    fn with_pool<T>(&self, work: impl FnOnce(&mut Pool) -> T) -> Result<T, NotReplaced> {
        let work = |pool: &mut Pool| {
            let result = work(pool);
            self.mapped_bytes.store(pool.mapped_bytes(), Relaxed);
            result
        };
        self.pool.try_with_signals(work).map_err(|_| NotReplaced::PoolIsStuck)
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

/// Why a table was not replaced.
enum NotReplaced {
    /// Another thread, or a call that a signal has interrupted, is visiting the span.
    Contended,
    /// The pool's lock has been held for too long.
    PoolIsStuck,
    /// The pool has no table to give.
    Pool(BlindSpot),
}

#[inline(always)]
fn leaf_in(directory: &'static Directory, address: u64) -> &'static OnceRef<Leaf> {
    &directory[(address >> LEAF_BITS) as usize % DIRECTORY_ENTRIES]
}

#[inline(always)]
fn span_in(leaf: &'static Leaf, address: u64) -> &'static AtomicU64 {
    &leaf[(address >> SPAN_BITS) as usize % LEAF_ENTRIES]
}

impl IndexEntry<'_> {
    /// Stores `value`, which is not 0 and has at most [`Slot::VALUE_BITS`].
    #[inline(always)]
    pub fn insert(self, value: u64) -> Result<Inserted, BlindSpot> {
        debug_assert!(value != 0);
        let (index, new) = (self.index, Slot::new(self.address, value));
        let visit = Visit::begin(self.span, index.is_shared()).ok_or(BlindSpot::HeapAbandoned)?;
        let slots = index.slots(&visit);
        if visit.state().live() < table::max_live(slots.len())
            && let Some(old) = table::put(slots, new, table::MAX_PROBES, index.is_shared())
        {
            visit.leave((old == 0).into(), false);
            return Ok(Inserted { displaced: (old != 0).then_some(old), has_grown: false });
        }
        visit.leave(0, false);
        self.insert_with_new_table(new)
    }

    #[inline(never)]
    fn insert_with_new_table(self, new: Slot) -> Result<Inserted, BlindSpot> {
        let Self { index, span, address } = self;
        for attempt in 0..MAX_ATTEMPTS {
            let mut visit = Visit::begin(span, index.is_shared()).ok_or(BlindSpot::HeapAbandoned)?;
            let is_there = table::find(index.slots(&visit), new).is_some();
            let class = self.next_class(visit.state());
            let failure = match (!is_there).then(|| index.replace_table(&mut visit, class, Some(new))) {
                Some(Ok(has_grown)) => {
                    index.leave(visit, address, 1);
                    return Ok(Inserted { displaced: None, has_grown });
                }
                Some(Err(failure)) => failure,
                None => NotReplaced::Contended,
            };
            // The last few slots are kept for this.
            let old = table::put(index.slots(&visit), new, usize::MAX, index.is_shared());
            visit.leave((old == Some(0)).into(), false);
            match (old, failure) {
                (Some(old), _) => {
                    return Ok(Inserted { displaced: (old != 0).then_some(old), has_grown: false });
                }
                (_, NotReplaced::Pool(cause)) => return Err(cause),
                (_, NotReplaced::PoolIsStuck) => break,
                (_, NotReplaced::Contended) if attempt != 0 => rustix::thread::sched_yield(),
                (_, NotReplaced::Contended) => {}
            }
        }
        let displaced = index.remove_overflowed(address);
        index
            .overflow
            .with(|overflow| overflow.insert((address, 0), new.value()))
            .ok_or(BlindSpot::OutOfMemory)?;
        index.overflow_count.fetch_add(1, Release);
        Ok(Inserted { displaced, has_grown: false })
    }

    /// The class for a table that has to take one more block.
    fn next_class(&self, state: SpanState) -> usize {
        let needed = table::class_for(state.live() + 1);
        let generous = match state.class() {
            // A heap grows upward, and neighbouring spans have blocks of like sizes.
            0 => self
                .index
                .span(self.address.wrapping_sub(1 << SPAN_BITS))
                .map_or(0, |before| SpanState(before.load(Relaxed)).class()),
            // Dead slots had made searches long.
            class if state.live() < state.capacity() * 5 / 8 => class,
            class => (class + 3).min(FULL_SPAN_CLASS).max(class + 1),
        };
        generous.max(needed).min(CAPACITIES.len() - 1)
    }
}
