//! Direct tables, which have a slot for every address in their span that a block can have. An index has a fixed few.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use memline_layout::index::{CAPACITIES, MAX_REGIONS, SPAN_BITS, Slot, SpanState, TableId};

use crate::os::arch;
use crate::os::once::OnceRef;
use crate::tracker::memory::Memory;

/// The region that has the direct tables. The pool uses the others.
pub const REGION: usize = MAX_REGIONS - 1;
const REGION_BYTES: usize = 768 << 10;
const MAX_TABLES: usize = REGION_BYTES / Spacing::Glibc.table_bytes();

/// The least distance between the starts of two live blocks. Its number is that distance's logarithm.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Spacing {
    /// 8 bytes, which any allocator keeps.
    Any = 3,
    /// 32 bytes, the size of glibc's smallest chunk.
    Glibc = 5,
}

impl Spacing {
    const fn table_bytes(self) -> usize {
        8 << (SPAN_BITS - self as u32)
    }

    /// The place of `address` in the direct table of its span.
    #[inline(always)]
    pub(super) fn index_of(self, address: u64) -> usize {
        (address as usize % (1 << SPAN_BITS)) >> self as u8
    }
}

/// Whether the table in `state` is a direct one.
#[inline(always)]
pub fn is_direct(state: SpanState) -> bool {
    state.table().region() == REGION
}

/// The slot for one address in a direct table. It is 0 unless a block is live there.
#[derive(Clone, Copy)]
pub struct DirectSlot<'a> {
    pub(super) word: &'a AtomicU64,
    pub(super) address: u64,
}

impl DirectSlot<'_> {
    /// Starts bringing the slot into the cache.
    #[inline(always)]
    pub fn prefetch(self) {
        arch::prefetch(self.word);
    }

    /// Stores `value`, and returns the one that was there, or 0.
    #[inline(always)]
    pub fn replace(self, value: u64) -> u64 {
        let old = Slot(self.word.load(Relaxed));
        self.word.store(Slot::new(self.address, value).0, Relaxed);
        old.value()
    }

    /// The value of the block at the address, if there is one.
    #[inline(always)]
    pub fn get(self) -> Option<u64> {
        let found = Slot(self.word.load(Relaxed));
        (found.key() == Slot::new(self.address, 0).key()).then(|| found.value())
    }

    /// Removes the block at the address, and returns its value if there was one.
    #[inline(always)]
    pub fn take(self) -> Option<u64> {
        self.get().inspect(|_| self.word.store(0, Relaxed))
    }
}

/// Hands out direct tables, without a lock.
pub struct DirectTables {
    pub(super) spacing: Spacing,
    region: OnceRef<[AtomicU64; REGION_BYTES / 8]>,
    /// A bit for each table that is in use.
    occupied: [AtomicU64; MAX_TABLES / 64],
}

impl DirectTables {
    /// Tables for blocks that lie this far apart. They take no memory until they are used.
    pub fn new(spacing: Spacing) -> Self {
        Self { spacing, region: OnceRef::new(), occupied: Default::default() }
    }

    /// The lowest unused table, with any contents, and its class. The region's address is shown in `regions`.
    pub fn take(&self, memory: &Memory, regions: &[AtomicPtr<u8>; MAX_REGIONS]) -> Option<(TableId, usize)> {
        let bytes = self.spacing.table_bytes();
        let class = CAPACITIES.iter().position(|&capacity| usize::from(capacity) * 8 == bytes)?;
        regions[REGION]
            .store(self.region.get_or_make(|| memory.wiped())?.as_ptr().cast_mut().cast(), Relaxed);
        self.occupied.iter().enumerate().find_map(|(word, bits)| {
            let offset = |old: u64| (word * 64 + old.trailing_ones() as usize) * bytes;
            let claim = |old: u64| (old != u64::MAX && offset(old) < REGION_BYTES).then(|| old | (old + 1));
            Some((TableId::new(REGION, offset(bits.fetch_update(Acquire, Relaxed, claim).ok()?)), class))
        })
    }

    /// Takes back a table that nobody will read again.
    pub fn give(&self, table: TableId) {
        let number = table.offset() / self.spacing.table_bytes();
        let old = self.occupied[number / 64].fetch_and(!(1 << (number % 64)), Release);
        debug_assert!(old & 1 << (number % 64) != 0, "a table was given back twice");
    }

    /// The slot for `address` among the `slots` of its span's direct table.
    pub fn slot_in<'a>(&self, slots: &'a [AtomicU64], address: u64) -> Option<DirectSlot<'a>> {
        slots.get(self.spacing.index_of(address)).map(|word| DirectSlot { word, address })
    }

    /// Makes `new`, which no other thread has, a direct table of the live slots of the hash table `old`.
    pub fn fill(&self, new: &[AtomicU64], old: &[AtomicU64]) {
        super::table::clear(new);
        for slot in old.iter().map(|slot| Slot(slot.load(Relaxed))).filter(|slot| slot.value() != 0) {
            new.get(self.spacing.index_of(slot.offset())).inspect(|place| place.store(slot.0, Relaxed));
        }
    }
}
