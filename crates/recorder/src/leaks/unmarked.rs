//! A filter that rules out, in a few instructions, the words that cannot point into an unmarked block.
//!
//! Most words are no pointers, and most pointers lead to a block that has been reached already.

use core::ops::Range;

use memline_layout::leaks::ScanOutcome;

use super::blocks::{Block, Blocks};
use super::scratch::Scratch;

/// A stretch of addresses has at least this many bits.
const MIN_STRETCH_BITS: u32 = 12;
/// With no more counters than this, they stay in the cache.
const MAX_COUNTERS: u64 = 1 << 17;

/// Counts the unmarked blocks that each stretch of addresses has a part of. Distant stretches share a counter.
pub struct Unmarked<'s> {
    counters: &'s mut [u32],
    stretch_bits: u32,
    /// From the start of the first block to the end of the last.
    extent: Range<u64>,
}

impl<'s> Unmarked<'s> {
    /// A filter that passes all of `blocks`.
    pub fn new(scratch: &'s Scratch, blocks: &Blocks) -> Result<Self, ScanOutcome> {
        let bytes = 2 * blocks.covered_bytes();
        let stretch_bits = (bytes / MAX_COUNTERS).next_power_of_two().ilog2().max(MIN_STRETCH_BITS);
        let counters = scratch.array((bytes >> stretch_bits).next_power_of_two().max(1024) as usize)?;
        let mut filter = Self { counters, stretch_bits, extent: blocks.extent() };
        blocks.all.iter().for_each(|&block| filter.add(block));
        Ok(filter)
    }

    /// Whether `address` may be in an unmarked block, or at the end of one. This has no branch to mispredict.
    #[inline(always)]
    pub fn may_have(&self, address: u64) -> bool {
        let counter = self.counters[(address >> self.stretch_bits) as usize & (self.counters.len() - 1)];
        (address.wrapping_sub(self.extent.start) <= self.extent.end - self.extent.start) & (counter != 0)
    }

    /// Notes that `block` has no mark.
    #[inline(always)]
    pub fn add(&mut self, block: Block) {
        self.change(block, 1);
    }

    /// Notes that `block` has been given a mark.
    #[inline(always)]
    pub fn remove(&mut self, block: Block) {
        self.change(block, -1);
    }

    #[inline(always)]
    fn change(&mut self, block: Block, change: i32) {
        let mask = self.counters.len() - 1;
        for stretch in block.start() >> self.stretch_bits..(block.range().end >> self.stretch_bits) + 1 {
            let counter = &mut self.counters[stretch as usize & mask];
            *counter = counter.wrapping_add_signed(change);
        }
    }
}
