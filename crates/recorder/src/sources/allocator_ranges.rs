//! The mappings that a replacement allocator has made for itself. They are the heap's, so they are not counted.

use core::ops::Range;

use memline_layout::BlindSpot;

use crate::os::lock::Lock;
use crate::tracker::keyed::Keyed;
use crate::tracker::memory::Memory;

/// The end of each range, by its start. No two overlap.
pub struct AllocatorRanges(Lock<Keyed<u64>>);

impl AllocatorRanges {
    /// No ranges.
    pub fn new(memory: &'static Memory) -> Self {
        Self(Lock::new(Keyed::new(memory)))
    }

    /// Notes that `range` has been mapped or unmapped, and whether it now `is_allocators`.
    pub fn set(&self, range: Range<u64>, is_allocators: bool) -> Result<(), BlindSpot> {
        self.0.with(|ranges| {
            while let Some((key @ (start, _), end)) =
                ranges.at_or_below((range.end - 1, 0)).filter(|&(_, end)| end > range.start)
            {
                ranges.remove(key);
                let mut rest =
                    [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty());
                rest.try_for_each(|rest| ranges.insert((rest.start, 0), rest.end))?;
            }
            if is_allocators { ranges.insert((range.start, 0), range.end) } else { Ok(()) }
        })
    }

    /// Gives `visit` each range.
    pub fn for_each(&self, visit: impl FnMut(Range<u64>)) {
        self.0.with(|ranges| visit_all(ranges, visit));
    }

    /// Gives `visit` each range as of the fork that made the calling process, or none if they were being changed then.
    ///
    /// # Safety
    /// These must be the ranges of a forked ancestor.
    pub unsafe fn for_each_inherited(&self, visit: impl FnMut(Range<u64>)) {
        // SAFETY: passed on to the caller.
        if let Some(ranges) = unsafe { self.0.as_inherited() } {
            visit_all(ranges, visit);
        }
    }
}

fn visit_all(ranges: &Keyed<u64>, visit: impl FnMut(Range<u64>)) {
    let all = core::iter::successors(ranges.at_or_above((0, 0)), |&(_, end)| ranges.at_or_above((end, 0)));
    all.map(|((start, _), end)| start..end).for_each(visit);
}
