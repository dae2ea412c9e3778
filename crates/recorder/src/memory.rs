//! The recorder's lasting memory: a few regions, handed out without a lock and listed in the live file, so
//! that their pages can be left out of the program's RSS.

use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use memline_layout::{Header, MAX_OWN_RANGES};
use rustix::mm::{self, Advice};

use crate::arch::{huge_page_bytes, page_bytes};
use crate::loader::AddressRange;
use crate::pages::{self, Zeroable};
use crate::resident::{Census, PageMap};

/// Regions grow by a quarter of the total, so that there are few and little is mapped ahead of need.
const MIN_REGION_BYTES: usize = 1 << 20;

type Ranges = [[AtomicU64; 2]; MAX_OWN_RANGES];

/// The start of a region. In a wiped one there is no room.
#[repr(C, align(64))]
struct Region {
    next_address: AtomicUsize,
    end_address: usize,
}

#[derive(Default)]
struct Arena {
    current: AtomicPtr<Region>,
    mapped_bytes: AtomicUsize,
}

/// Zeroed memory that is never unmapped.
pub struct Memory {
    kept: Arena,
    wiped: Arena,
    header: &'static Header<AtomicU64>,
    ranges: &'static Ranges,
}

impl Memory {
    /// No memory yet. It will be listed in `ranges`.
    pub fn new(header: &'static Header<AtomicU64>, ranges: &'static Ranges) -> Self {
        Self { kept: Arena::default(), wiped: Arena::default(), header, ranges }
    }

    /// Zeroed room for a `T`, which a forked child inherits.
    pub fn kept<T>(&self) -> Option<NonNull<T>> {
        self.take(&self.kept, size_of::<T>(), align_of::<T>().max(64)).map(NonNull::cast)
    }

    /// Moves `value` into memory that lasts.
    pub fn keep<T>(&self, value: T) -> Option<&'static T> {
        let place = self.kept::<T>()?;
        // SAFETY: the place is new, aligned, and never unmapped.
        unsafe {
            place.write(value);
            Some(place.as_ref())
        }
    }

    /// Copies `bytes` into memory that lasts.
    pub fn keep_bytes(&self, bytes: &[u8]) -> Option<&'static [u8]> {
        let place = self.take(&self.kept, bytes.len(), 1)?;
        // SAFETY: the place is new, that long, and never unmapped.
        unsafe {
            place.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
            Some(NonNull::slice_from_raw_parts(place, bytes.len()).as_ref())
        }
    }

    /// Moves this value into its own memory.
    pub fn keep_itself(self) -> Option<&'static Self> {
        let place = self.kept::<Self>()?;
        // SAFETY: as in `keep`.
        unsafe {
            place.write(self);
            Some(place.as_ref())
        }
    }

    /// `bytes` that a forked child finds zeroed, which spares `fork` from copying their page tables.
    /// Their user must cope with that in the middle of a call, since a signal handler may fork.
    pub fn wiped(&self, bytes: usize) -> Option<NonNull<u8>> {
        self.take(&self.wiped, bytes, bytes.next_power_of_two().min(page_bytes()))
    }

    fn take(&self, arena: &Arena, bytes: usize, alignment: usize) -> Option<NonNull<u8>> {
        loop {
            let current = arena.current.load(Acquire);
            // SAFETY: regions are never unmapped.
            if let Some(region) = unsafe { current.as_ref() } {
                let after = |next: usize| {
                    Some(next.next_multiple_of(alignment) + bytes).filter(|&end| end <= region.end_address)
                };
                if let Ok(next) = region.next_address.fetch_update(Relaxed, Relaxed, after) {
                    return NonNull::new(next.next_multiple_of(alignment) as *mut u8);
                }
            }
            let least = size_of::<Region>() + alignment + bytes;
            let length = least.max(arena.mapped_bytes.load(Relaxed) / 4).next_multiple_of(MIN_REGION_BYTES);
            let start = pages::map(length)?;
            let (region, address) = (start.cast::<Region>(), start.as_ptr() as usize);
            // SAFETY: the mapping is new, and is only unmapped if no other thread has seen it.
            unsafe {
                if core::ptr::eq(arena, &self.wiped) {
                    pages::wipe_on_fork(start, length);
                }
                region.write(Region {
                    next_address: (address + size_of::<Region>()).into(),
                    end_address: address + length,
                });
                if arena.current.compare_exchange(current, region.as_ptr(), AcqRel, Acquire).is_err() {
                    let _ = mm::munmap(start.as_ptr().cast(), length);
                    continue;
                }
            }
            arena.mapped_bytes.fetch_add(length, Relaxed);
            self.list(AddressRange { start: address as u64, end: (address + length) as u64 });
        }
    }

    /// Lists `range` as the recorder's.
    pub fn list(&self, range: AddressRange) {
        if let Some([start, length]) =
            self.ranges.get(self.header.own_range_count.fetch_add(1, Relaxed) as usize)
        {
            start.store(range.start, Relaxed);
            length.store(range.end - range.start, Release);
        }
    }

    fn listed(&self) -> impl Iterator<Item = AddressRange> {
        let claimed = self.ranges.iter().take(self.header.own_range_count.load(Relaxed) as usize);
        claimed.map(|[start, length]| {
            let (length, start) = (length.load(Acquire), start.load(Relaxed));
            AddressRange { start, end: start + length }
        })
    }

    /// Lists what a forked child has inherited from the recorder of `ancestor`, as far as there is room.
    pub fn inherit(&self, ancestor: &Self) {
        let is_new = |range: &AddressRange| self.listed().all(|own| own.start != range.start);
        ancestor.listed().filter(is_new).take(MAX_OWN_RANGES / 2).for_each(|range| self.list(range));
    }

    /// How much of the listed memory is resident.
    pub fn resident_bytes(&self) -> u64 {
        self.resident(&mut PageMap::open()).present_bytes
    }

    /// The listed memory's pages in `map`.
    pub fn resident(&self, map: &mut PageMap) -> Census {
        self.listed().map(|range| map.census(range.start..range.end)).sum()
    }

    /// Whether any of `range` is listed.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.listed().any(|own| own.start < range.end && range.start < own.end)
    }
}

/// An array in wiped memory, for a table in which zero marks an empty place. Its size is a power of two.
pub struct Table<T: 'static> {
    entries: &'static mut [T],
    memory: &'static Memory,
}

impl<T: Zeroable> Table<T> {
    /// `length` zeroed entries.
    pub fn new(memory: &'static Memory, length: usize) -> Option<Self> {
        let bytes = length * size_of::<T>();
        let is_huge = bytes >= huge_page_bytes();
        let alignment = if is_huge { huge_page_bytes() } else { bytes.min(page_bytes()) };
        let start = memory.take(&memory.wiped, bytes, alignment)?;
        // SAFETY: the memory is new and zeroed, and neither the advice nor a zero changes what it holds.
        let entries = unsafe {
            if is_huge {
                // A hash table is used all over.
                let _ = mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxHugepage);
                // A first read would map the huge zero page, which looks resident and is not.
                (0..bytes).step_by(huge_page_bytes()).for_each(|offset| start.add(offset).write_volatile(0));
            }
            core::slice::from_raw_parts_mut(start.as_ptr().cast(), length)
        };
        Some(Self { entries, memory })
    }

    /// An empty table to take this one's place.
    pub fn twice_as_large(&self) -> Option<Self> {
        Self::new(self.memory, self.len() * 2)
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.entries
    }
}

impl<T> DerefMut for Table<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.entries
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        let bytes = size_of_val(self.entries);
        // The kernel would zero the rest of a page that the table shares.
        if bytes < page_bytes() {
            return;
        }
        self.memory.header.released_bytes.fetch_add(bytes as u64, Relaxed);
        // SAFETY: these whole pages are this table's alone, and are never used again.
        let _ = unsafe { mm::madvise(self.entries.as_mut_ptr().cast(), bytes, Advice::LinuxDontNeed) };
    }
}
