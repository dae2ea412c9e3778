//! The recorder's lasting memory: a few regions, handed out without a lock and listed in the live file, so
//! that their pages can be left out of the program's RSS.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use memline_layout::{Header, MAX_OWN_RANGES};
use rustix::mm::{self, Advice};

use super::Sources;
use crate::AllSources;
use crate::elf::AddressRange;
use crate::os::arch::MIN_PAGE_BYTES;
use crate::os::once::{Linked, List};
use crate::os::page_map::{PageCounts, PageMap};
use crate::os::pages::{self, Zeroable};

/// Regions grow by a quarter of the total, so that there are few and little is mapped ahead of need.
const MIN_REGION_BYTES: usize = 1 << 20;

/// Less than this in discarded pages makes no notable difference to what is known of the peak of RSS.
pub const NOTABLE_DISCARD_BYTES: u64 = 1 << 20;

/// The address of an entry in the list that has been taken out, and may be used again.
const UNLISTED: u64 = 1;

type Ranges = [[AtomicU64; 2]; MAX_OWN_RANGES];

/// The start of a region. In a wiped one there is no room.
#[repr(C, align(64))]
struct Region {
    next_address: AtomicUsize,
    end_address: usize,
}

/// A region of wiped memory, in a list that lies in kept memory.
struct WipedRegion {
    range: AddressRange,
    older: List<Self>,
}

impl Linked for WipedRegion {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

#[derive(Default)]
struct Arena {
    current: AtomicPtr<Region>,
    mapped_bytes: AtomicUsize,
}

/// A mapping that is listed as the recorder's until it is given to [`Memory::unmap`].
pub struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: this is only an address. Its user says who may touch the memory.
unsafe impl Send for Mapping {}

impl Mapping {
    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The addresses.
    pub fn range(&self) -> Range<u64> {
        self.start.as_ptr() as u64..self.start.as_ptr() as u64 + self.bytes as u64
    }
}

/// The source of all of the recorder's lasting memory, which comes zeroed.
pub struct Memory {
    kept: Arena,
    wiped: Arena,
    wiped_regions: List<WipedRegion>,
    /// Whether a static variable refers to this memory for good.
    is_pinned: AtomicBool,
    header: &'static Header<AtomicU64>,
    ranges: &'static Ranges,
}

impl Memory {
    /// No memory yet. It will be listed in `ranges`.
    pub fn new(header: &'static Header<AtomicU64>, ranges: &'static Ranges) -> Self {
        Self {
            kept: Arena::default(),
            wiped: Arena::default(),
            wiped_regions: List::new(),
            is_pinned: AtomicBool::new(false),
            header,
            ranges,
        }
    }

    /// Zeroed room for a `T`, which a forked child inherits.
    pub fn kept<T>(&self) -> Option<NonNull<T>> {
        self.take(&self.kept, size_of::<T>(), align_of::<T>().max(64)).map(NonNull::cast)
    }

    /// `length` zeroed values, which a forked child inherits.
    pub fn kept_slice<T: Zeroable>(&self, length: usize) -> Option<&'static mut [T]> {
        let place = self.take(&self.kept, length * size_of::<T>(), align_of::<T>())?;
        // SAFETY: the place is new, aligned, zeroed, that long, and never unmapped.
        Some(unsafe { NonNull::slice_from_raw_parts(place.cast(), length).as_mut() })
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

    /// A zeroed `T` that a forked child finds zeroed again, which spares `fork` from copying its page tables. Its user
    /// must cope with that in the middle of a call, since a signal handler may fork.
    pub fn wiped<T: Zeroable + Sync>(&self) -> Option<&'static T> {
        let alignment =
            if size_of::<T>() == MIN_PAGE_BYTES { MIN_PAGE_BYTES } else { align_of::<T>().max(64) };
        // SAFETY: the place is new, aligned, zeroed and never unmapped.
        self.take(&self.wiped, size_of::<T>(), alignment).map(|place| unsafe { place.cast().as_ref() })
    }

    /// A mapping of its own, which a forked child finds zeroed as it does [`Memory::wiped`] memory.
    pub fn map_wiped(&self, bytes: usize) -> Option<Mapping> {
        let start = pages::map(bytes)?;
        // SAFETY: the mapping is new, and the caller copes with the zeros.
        unsafe { pages::wipe_on_fork(start, bytes) };
        self.list(AddressRange { start: start.as_ptr() as u64, end: start.as_ptr() as u64 + bytes as u64 });
        Some(Mapping { start, bytes })
    }

    /// Unmaps `mapping`, whose pages must have been [discarded](Memory::discard) for the program's RSS to be right.
    ///
    /// # Safety
    /// Nothing may touch the mapping again.
    pub unsafe fn unmap(&self, mapping: Mapping) {
        if let Some([start, length]) =
            self.claimed().find(|[start, _]| start.load(Relaxed) == mapping.start.as_ptr() as u64)
        {
            length.store(0, Relaxed);
            start.store(UNLISTED, Release);
        }
        // SAFETY: passed on to the caller.
        let _ = unsafe { mm::munmap(mapping.start.as_ptr().cast(), mapping.bytes) };
    }

    /// Gives the pages of `bytes` from `start` back to the kernel. At most `resident_bytes` of them were resident.
    ///
    /// # Safety
    /// They must be whole pages of this memory, and whatever reads them later must cope with zeros.
    pub unsafe fn discard(&self, start: NonNull<u8>, bytes: usize, resident_bytes: usize) {
        let unused_bytes = self.header.released_unused_bytes.load(Relaxed);
        if (unused_bytes + 1..=unused_bytes + resident_bytes as u64).contains(&NOTABLE_DISCARD_BYTES) {
            AllSources::will_shrink();
        }
        self.header.released_bytes.fetch_add(resident_bytes as u64, Relaxed);
        self.header.released_unused_bytes.fetch_add(resident_bytes as u64, Relaxed);
        // SAFETY: passed on to the caller.
        let _ = unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxDontNeed) };
    }

    /// Notes that something in this memory is used beyond the session of `memline attach` that it belongs to.
    pub fn pin(&self) {
        self.is_pinned.store(true, Relaxed);
    }

    /// Keeps the memory out of forked children, unless it is [pinned](Memory::pin). So a process forks as fast as before,
    /// however many sessions it has had. The `others` are listed too, and are left alone.
    pub(super) fn withhold_from_children(&self, others: [Option<AddressRange>; 2]) {
        let listed = self.listed().filter(|range| {
            others.iter().flatten().all(|other| other.start != range.start) && !self.is_pinned.load(Relaxed)
        });
        for AddressRange { start, end } in listed {
            // SAFETY: nothing that a child can reach refers to the range.
            let _ = unsafe { mm::madvise(start as _, (end - start) as usize, Advice::LinuxDontFork) };
        }
    }

    /// Leaves the [wiped](Memory::wiped) memory as a forked child finds it, in a plain mapping that can merge with its neighbours.
    pub(super) fn discard_wiped(&self) {
        for &WipedRegion { range: AddressRange { start, end }, .. } in self.wiped_regions.iter() {
            // SAFETY: the users of that memory cope with zeros at any moment.
            unsafe { pages::renew(start as _, (end - start) as usize) };
        }
    }

    /// Prepares `bytes` from `start` for use. If they `will_fill`, they get their pages in one call, and take the place of
    /// as many discarded ones.
    pub fn reuse(&self, start: NonNull<u8>, bytes: usize, will_fill: bool) {
        // SAFETY: populating changes no contents, and the kernel checks the range.
        let populate = || unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxPopulateWrite) };
        if will_fill && populate().is_ok() {
            let fewer = |unused: u64| Some(unused.saturating_sub(bytes as u64));
            let _ = self.header.released_unused_bytes.fetch_update(Relaxed, Relaxed, fewer);
        }
    }

    /// `bytes` of [wiped](Memory::wiped) memory, with this `alignment`.
    pub(super) fn wiped_bytes(&self, bytes: usize, alignment: usize) -> Option<NonNull<u8>> {
        self.take(&self.wiped, bytes, alignment)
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
            let range = AddressRange { start: address as u64, end: (address + length) as u64 };
            self.list(range);
            if core::ptr::eq(arena, &self.wiped) {
                self.keep(WipedRegion { range, older: List::new() })
                    .inspect(|it| self.wiped_regions.push(it));
            }
        }
    }

    /// Lists `range` as the recorder's.
    pub fn list(&self, range: AddressRange) {
        let is_taken = |[start, _]: &&[AtomicU64; 2]| {
            start.compare_exchange(UNLISTED, range.start, Acquire, Relaxed).is_ok()
        };
        let new = || self.ranges.get(self.header.own_range_count.fetch_add(1, Relaxed) as usize);
        if let Some([start, length]) = self.claimed().find(is_taken).or_else(new) {
            start.store(range.start, Relaxed);
            length.store(range.end - range.start, Release);
        }
    }

    fn claimed(&self) -> impl Iterator<Item = &[AtomicU64; 2]> {
        self.ranges.iter().take(self.header.own_range_count.load(Relaxed) as usize)
    }

    /// The address space that is listed.
    pub fn mapped_bytes(&self) -> u64 {
        self.listed().map(|range| range.end - range.start).sum()
    }

    /// The ranges that are listed.
    pub fn listed(&self) -> impl Iterator<Item = AddressRange> {
        self.claimed().map(|[start, length]| {
            let (length, start) = (length.load(Acquire), start.load(Relaxed));
            AddressRange { start, end: start + length }
        })
    }

    /// Lists what a forked child has inherited from the recorder of `ancestor`, as far as there is room.
    pub fn inherit(&self, ancestor: &Self) {
        self.pin();
        let is_new = |range: &AddressRange| self.listed().all(|own| own.start != range.start);
        ancestor
            .listed()
            .filter(|range| range.start < range.end)
            .filter(is_new)
            .take(MAX_OWN_RANGES / 2)
            .for_each(|range| self.list(range));
    }

    /// How much of the listed memory is resident.
    pub fn resident_bytes(&self) -> u64 {
        self.resident(&mut PageMap::open()).present_bytes
    }

    /// The listed memory's pages in `map`.
    pub fn resident(&self, map: &mut PageMap) -> PageCounts {
        self.listed().map(|range| map.count(range.start..range.end)).sum()
    }

    /// Whether any of `range` is listed.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.listed().any(|own| own.start < range.end && range.start < own.end)
    }
}
