//! Direct tables, which have a slot for every address in their span that a block can have. An index has a fixed few.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use memline_layout::index::{CAPACITIES, MAX_REGIONS, SPAN_BITS, Slot, SpanState, TableId};

use crate::os::arch;
use crate::os::once::OnceRef;
use crate::tracker::memory::Memory;

/// The region that has the direct tables. The pool uses the others.
pub const REGION: usize = MAX_REGIONS - 1;
const REGION_BYTES: usize = 768 << 10;
/// An interpreter's tables are four times as large, and it fills and empties a few MiB of small objects over and over.
const INTERPRETER_REGION_BYTES: usize = 4 * REGION_BYTES;
const MAX_TABLES: usize = INTERPRETER_REGION_BYTES / Spacing::Glibc.table_bytes();

static HAS_INTERPRETER: AtomicBool = AtomicBool::new(false);

/// Gives more direct tables to each index that has yet to use any, because an interpreter's objects will be counted.
pub fn expect_objects() {
    HAS_INTERPRETER.store(true, Relaxed);
}

/// The least distance between the starts of two live blocks. Its number is that distance's logarithm.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Spacing {
    /// 8 bytes, which any allocator keeps.
    Any = 3,
    /// 32 bytes, the size of glibc's smallest chunk.
    Glibc = 5,
}

impl Spacing {
    /// The spacing that the direct table with these `slots` was made for.
    pub(super) fn of_table(slots: &[AtomicU64]) -> Self {
        if size_of_val(slots) == Self::Any.table_bytes() { Self::Any } else { Self::Glibc }
    }

    /// The bits that a table takes in [`DirectTables::occupied`], if it is the first.
    const fn units(self) -> u64 {
        (1 << (self.table_bytes() / Self::Glibc.table_bytes())) - 1
    }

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

    /// Whether the slot has a block at another address, which a table for a wider spacing has no room to tell apart.
    #[inline(always)]
    pub fn is_crowded(self) -> bool {
        self.word.load(Relaxed) != 0 && self.get().is_none()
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
    /// Whether new tables are for [`Spacing::Any`]. Older ones last while they are in use.
    pub(super) allows_any: AtomicBool,
    region: OnceRef<&'static [AtomicU64]>,
    /// A bit for each part of the region that is in use, and that the smaller sort of table would fill.
    occupied: [AtomicU64; MAX_TABLES / 64],
}

impl DirectTables {
    /// Tables for blocks that lie this far apart. They take no memory until they are used.
    pub fn new(spacing: Spacing) -> Self {
        Self {
            allows_any: (spacing == Spacing::Any).into(),
            region: OnceRef::new(),
            occupied: Default::default(),
        }
    }

    /// The spacing that new tables are made for.
    pub fn spacing(&self) -> Spacing {
        if self.allows_any.load(Relaxed) { Spacing::Any } else { Spacing::Glibc }
    }

    /// The lowest unused table, with any contents, and its class. The region's address is shown in `regions`.
    pub fn take(&self, memory: &Memory, regions: &[AtomicPtr<u8>; MAX_REGIONS]) -> Option<(TableId, usize)> {
        let spacing = self.spacing();
        let (bytes, units) = (spacing.table_bytes(), spacing.units());
        let class = CAPACITIES.iter().position(|&capacity| usize::from(capacity) * 8 == bytes)?;
        let region = self.region.get_or_make(|| match HAS_INTERPRETER.load(Relaxed) {
            true => memory.keep(&memory.wiped::<[AtomicU64; INTERPRETER_REGION_BYTES / 8]>()?[..]),
            false => memory.keep(&memory.wiped::<[AtomicU64; REGION_BYTES / 8]>()?[..]),
        })?;
        regions[REGION].store(region.as_ptr().cast_mut().cast(), Relaxed);
        let word_count = size_of_val(*region) / Spacing::Glibc.table_bytes() / 64;
        self.occupied.iter().take(word_count).enumerate().find_map(|(word, bits)| {
            let first_free = |old: u64| match spacing {
                Spacing::Glibc => Some(old.trailing_ones()).filter(|&first| first < 64),
                Spacing::Any => {
                    (0..64).step_by(units.count_ones() as usize).find(|first| old & units << first == 0)
                }
            };
            let old =
                bits.fetch_update(Acquire, Relaxed, |old| Some(old | units << first_free(old)?)).ok()?;
            Some((
                TableId::new(REGION, (word * 64 + first_free(old)? as usize) * Spacing::Glibc.table_bytes()),
                class,
            ))
        })
    }

    /// Takes back the table in `state`, which nobody will read again.
    pub fn give(&self, state: SpanState) {
        let number = state.table().offset() / Spacing::Glibc.table_bytes();
        let spacing =
            if state.capacity() * 8 == Spacing::Any.table_bytes() { Spacing::Any } else { Spacing::Glibc };
        let old = self.occupied[number / 64].fetch_and(!(spacing.units() << (number % 64)), Release);
        debug_assert!(old & 1 << (number % 64) != 0, "a table was given back twice");
    }

    /// The slot for `address` among the `slots` of its span's direct table.
    pub fn slot_in<'a>(&self, slots: &'a [AtomicU64], address: u64) -> Option<DirectSlot<'a>> {
        slots.get(Spacing::of_table(slots).index_of(address)).map(|word| DirectSlot { word, address })
    }

    /// Makes `new`, which no other thread has, a direct table of the live slots of the hash table `old`.
    pub fn fill(&self, new: &[AtomicU64], old: &[AtomicU64]) {
        super::table::clear(new);
        for slot in old.iter().map(|slot| Slot(slot.load(Relaxed))).filter(|slot| slot.value() != 0) {
            new.get(Spacing::of_table(new).index_of(slot.offset()))
                .inspect(|place| place.store(slot.0, Relaxed));
        }
    }
}
