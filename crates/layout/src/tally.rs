//! Rows that count something other than a site. They lie among the sites' rows, and have one writer as those do.

use crate::{Row, SiteId};

/// How many classes of sizes are told apart. The last has all larger blocks too.
pub const SIZE_CLASSES: usize = 42;

/// Writers from this number on count as one in the heap by thread, which bounds the rows of [`Tally::Foreign`].
pub const MAX_THREAD_WRITERS: u32 = 256;

/// The class of a heap block of `size` bytes, which is not 0: the exponent of the least power of two that holds the block.
#[inline(always)]
pub fn size_class(size: u64) -> usize {
    ((u64::BITS - (size - 1).leading_zeros()) as usize).min(SIZE_CLASSES - 1)
}

/// What such a row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    /// The heap blocks of this [class](size_class) and their bytes, as `allocations` and `allocated_bytes`.
    Size(u32),
    /// The calls of `realloc` at this site that were given a block, as `allocations`, and the bytes that those blocks kept, as
    /// `allocated_bytes`.
    Resize(SiteId),
    /// The frees of heap blocks that this other writer allocated, as in a site's row.
    Foreign(u32),
    /// This thread has used the writer's rows. `allocations` counts it, and any later threads that got no row.
    Thread(u32),
}

impl Tally {
    /// The lowest low half of a tally's first word. No site has such an id.
    const FIRST: u32 = u32::MAX - 3;

    /// The first word of its row.
    pub fn word(self) -> u64 {
        let (sort, index) = match self {
            Self::Size(class) => (0, class),
            Self::Resize(site) => (1, site.0),
            Self::Foreign(writer) => (2, writer),
            Self::Thread(tid) => (3, tid),
        };
        u64::from(index) << 32 | u64::from(Self::FIRST + sort)
    }

    /// The inverse of [`Tally::word`], or `None` for the first word of a site's row.
    #[inline(always)]
    pub fn of_word(word: u64) -> Option<Self> {
        let index = (word >> 32) as u32;
        Some(match (word as u32).checked_sub(Self::FIRST)? {
            0 => Self::Size(index),
            1 => Self::Resize(SiteId(index)),
            2 => Self::Foreign(index),
            _ => Self::Thread(index),
        })
    }
}

impl Row {
    /// What it counts, unless that is a site.
    #[inline]
    pub fn tally(&self) -> Option<Tally> {
        Tally::of_word(self.site)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_ends_with_its_power_of_two() {
        assert_eq!(
            [1, 2, 3, 4, 5, 4096, 4097, u64::MAX].map(size_class),
            [0, 1, 2, 2, 3, 12, 13, SIZE_CLASSES - 1]
        );
    }
}
