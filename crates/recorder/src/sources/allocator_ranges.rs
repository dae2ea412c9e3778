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
    pub fn for_each(&self, mut visit: impl FnMut(Range<u64>)) {
        self.0.with(|ranges| {
            let mut next = ranges.at_or_above((0, 0));
            while let Some(((start, _), end)) = next {
                visit(start..end);
                next = ranges.at_or_above((end, 0));
            }
        });
    }
}
