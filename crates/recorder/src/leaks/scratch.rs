//! The memory of one scan. None of it is unmapped or moved until the scan ends, so its addresses can never be taken for
//! the program's.

use core::cell::Cell;
use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::leaks::ScanOutcome;
use rustix::mm::{self, Advice};

use crate::os::arch::page_bytes;
use crate::os::pages::Zeroable;
use crate::tracker::memory::Mapping;
use crate::tracker::process::Process;

const MAX_MAPPINGS: usize = 64;
/// Small tables share mappings of this size.
const MIN_MAPPING_BYTES: usize = 512 << 10;
/// A table of this size is filled whole and read at random, so huge pages save both faults and misses.
const HUGE_FROM_BYTES: usize = 8 << 20;

/// Hands out zeroed arrays, which last as long as it does.
pub struct Scratch {
    process: &'static Process,
    mappings: [Cell<Option<Mapping>>; MAX_MAPPINGS],
    /// The first unused address of the mapping that small tables share, and that mapping's end.
    unused: Cell<(usize, usize)>,
}

impl Scratch {
    /// No memory yet. It will be listed as the recorder's in `process`.
    pub fn new(process: &'static Process) -> Self {
        Self { process, mappings: [const { Cell::new(None) }; _], unused: Cell::new((0, 0)) }
    }

    /// An array of `length` zeroed values.
    #[expect(clippy::mut_from_ref, reason = "each call gives out other memory")]
    pub fn array<T: Zeroable>(&self, length: usize) -> Result<&mut [T], ScanOutcome> {
        const { assert!(align_of::<T>() <= 64) };
        let (bytes, (next, end)) = ((length.max(1) * size_of::<T>()).next_multiple_of(64), self.unused.get());
        let start = if bytes <= end - next {
            self.unused.set((next + bytes, end));
            next
        } else {
            let mapped_bytes = bytes.max(MIN_MAPPING_BYTES).next_multiple_of(page_bytes());
            let start = self.map(mapped_bytes).ok_or(ScanOutcome::NoMemory)?;
            if mapped_bytes - bytes > end - next {
                self.unused.set((start + bytes, start + mapped_bytes));
            }
            start
        };
        // SAFETY: the place is new, aligned, zeroed and that long, and stays mapped until `self` is dropped.
        Ok(unsafe { core::slice::from_raw_parts_mut(start as *mut T, length) })
    }

    fn map(&self, bytes: usize) -> Option<usize> {
        let place = self.mappings.get(self.ranges().count())?;
        let mapping = self.process.memory.map_wiped(bytes)?;
        let start = mapping.start().as_ptr();
        if bytes >= HUGE_FROM_BYTES {
            // SAFETY: the mapping is new, and the advice does not change what it holds.
            let _ = unsafe { mm::madvise(start.cast(), bytes, Advice::LinuxHugepage) };
        }
        place.set(Some(mapping));
        Some(start as usize)
    }

    /// The addresses that it has mapped so far.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.mappings.iter().map_while(|place| {
            let mapping = place.take()?;
            let range = mapping.range();
            place.set(Some(mapping));
            Some(range)
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (memory, is_settled) = (self.process.memory, self.process.file.header.settled.load(Relaxed) != 0);
        for mapping in self.mappings.iter().map_while(Cell::take) {
            let bytes = mapping.range().count();
            // SAFETY: whole pages of the recorder's memory, and every array of them has borrowed `self`.
            unsafe {
                // A process that has settled has taken its last measurement of RSS.
                if !is_settled {
                    memory.discard(mapping.start(), bytes, bytes);
                }
                memory.unmap(mapping);
            }
        }
    }
}

/// A list that grows by copying itself to a larger array.
pub struct List<'s, T> {
    scratch: &'s Scratch,
    array: &'s mut [T],
    length: usize,
}

impl<'s, T: Zeroable + Copy> List<'s, T> {
    /// An empty list with room for `capacity` values.
    pub fn new(scratch: &'s Scratch, capacity: usize) -> Result<Self, ScanOutcome> {
        Ok(Self { scratch, array: scratch.array(capacity)?, length: 0 })
    }

    /// Appends `value`.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> Result<(), ScanOutcome> {
        if self.length == self.array.len() {
            self.grow()?;
        }
        self.array[self.length] = value;
        self.length += 1;
        Ok(())
    }

    #[cold]
    fn grow(&mut self) -> Result<(), ScanOutcome> {
        let larger = self.scratch.array(4 * self.length + 64)?;
        larger[..self.length].copy_from_slice(self.array);
        self.array = larger;
        Ok(())
    }

    /// The values, which can no longer be added to.
    pub fn finish(self) -> &'s mut [T] {
        &mut self.array[..self.length]
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.array[..self.length]
    }
}

impl<T> DerefMut for List<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.array[..self.length]
    }
}
