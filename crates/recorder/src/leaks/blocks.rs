//! The live blocks in order of address, with a quick way from any address to the block that holds it.
//!
//! Blocks that lie close together form a cluster. A cluster's addresses are divided into equal buckets of a few blocks
//! each, so a look-up misses the cache about twice however large the heap is.

use core::ops::Range;

use memline_layout::leaks::ScanOutcome;

use super::scratch::{List, Scratch};
use crate::os::pages::Zeroable;

/// A gap of this size between two blocks ends a cluster.
const CLUSTER_GAP_BYTES: u64 = 1 << 20;
/// A bucket has about this many blocks.
const BLOCKS_PER_BUCKET: u64 = 4;
const ADDRESS_BITS: u32 = memline_layout::index::ADDRESS_BITS;
/// The top bit of a block's mark is left to its user.
pub const MAX_BLOCKS: usize = (1 << 31) - 2;
/// What a scan needs for each block: its entry, row and place in the queue, a root's address, and its part of a bucket.
pub const BYTES_PER_BLOCK: u64 = size_of::<Block>() as u64 + 4 + 4 + 8 + 2;

/// A live block.
#[derive(Clone, Copy)]
pub struct Block {
    /// Its address, and above that its two flags, and the upper bits of its size.
    packed: u64,
    lower_size: u32,
    /// What the scan has found out about it, or 0.
    pub mark: u32,
}

// SAFETY: integers.
unsafe impl Zeroable for Block {}

impl Block {
    const IS_IN_PLACE: u64 = 1 << ADDRESS_BITS;
    const IS_OPAQUE: u64 = 2 << ADDRESS_BITS;

    /// The block at `range`, with no mark. It `is_in_place` if all of it can be read in place.
    #[inline(always)]
    pub fn new(range: Range<u64>, is_in_place: bool) -> Self {
        let size = range.end - range.start;
        let packed =
            range.start | u64::from(is_in_place) << ADDRESS_BITS | (size >> 32) << (ADDRESS_BITS + 2);
        Self { packed, lower_size: size as u32, mark: 0 }
    }

    /// Its first address.
    #[inline(always)]
    pub fn start(self) -> u64 {
        self.packed % (1 << ADDRESS_BITS)
    }

    /// Its size.
    #[inline(always)]
    pub fn size(self) -> u64 {
        self.packed >> (ADDRESS_BITS + 2) << 32 | u64::from(self.lower_size)
    }

    /// Its addresses.
    #[inline(always)]
    pub fn range(self) -> Range<u64> {
        self.start()..self.start() + self.size()
    }

    /// Has its contents passed over.
    pub fn make_opaque(&mut self) {
        self.packed = self.packed & !Self::IS_IN_PLACE | Self::IS_OPAQUE;
    }

    /// Whether its contents are passed over.
    pub fn is_opaque(self) -> bool {
        self.packed & Self::IS_OPAQUE != 0
    }

    /// Whether all of it can be read in place.
    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.packed & Self::IS_IN_PLACE != 0
    }
}

#[derive(Clone, Copy)]
struct Cluster {
    start: u64,
    /// The distance from `start` to the end of its last block.
    bytes: u64,
    /// Where its buckets begin among those of all clusters.
    first_bucket: u64,
    /// The logarithm of a bucket's size.
    shift: u64,
}

// SAFETY: integers.
unsafe impl Zeroable for Cluster {}

/// Every live block.
pub struct Blocks<'s> {
    /// The blocks, in order of address.
    pub all: &'s mut [Block],
    clusters: &'s [Cluster],
    /// For each bucket, and for the end of each cluster: how many blocks start before it.
    buckets: &'s [u32],
    /// The cluster of the last look-up.
    latest: Cluster,
}

impl<'s> Blocks<'s> {
    /// A table of `all`, which are in order and do not overlap.
    pub fn new(scratch: &'s Scratch, all: &'s mut [Block]) -> Result<Self, ScanOutcome> {
        let mut clusters = List::new(scratch, 64)?;
        let mut buckets = List::new(scratch, all.len() / BLOCKS_PER_BUCKET as usize + 4096)?;
        let mut before = 0;
        for blocks in all.chunk_by(|lower, upper| upper.start() < lower.range().end + CLUSTER_GAP_BYTES) {
            let start = blocks[0].start();
            let bytes = blocks[blocks.len() - 1].range().end - start;
            let shift = (bytes * BLOCKS_PER_BUCKET / blocks.len() as u64).next_power_of_two().ilog2().into();
            let first_bucket = buckets.len() as u64;
            clusters.push(Cluster { start, bytes, first_bucket, shift })?;
            for offset in blocks.iter().map(|block| block.start() - start).chain([bytes + (1 << shift)]) {
                while buckets.len() as u64 <= first_bucket + (offset >> shift) {
                    buckets.push(before)?;
                }
                before += 1;
            }
            before -= 1;
        }
        let latest = Cluster { start: 0, bytes: 0, first_bucket: 0, shift: 0 };
        Ok(Self { all, clusters: clusters.finish(), buckets: buckets.finish(), latest })
    }

    /// From the start of the first block to the end of the last.
    pub fn extent(&self) -> Range<u64> {
        self.all.first().zip(self.all.last()).map_or(0..0, |(first, last)| first.start()..last.range().end)
    }

    /// The addresses that the clusters take up.
    pub fn covered_bytes(&self) -> u64 {
        self.clusters.iter().map(|cluster| cluster.bytes).sum()
    }

    /// The number of the last block that starts at or below `address`, if `address` is in a cluster or at its end.
    #[inline(always)]
    pub fn at_or_below(&mut self, address: u64) -> Option<usize> {
        if address.wrapping_sub(self.latest.start) >= self.latest.bytes {
            let cluster = self.clusters[..self.clusters.partition_point(|it| it.start <= address)].last()?;
            self.latest = *Some(cluster).filter(|it| address - it.start <= it.bytes)?;
        }
        let Cluster { start, first_bucket, shift, .. } = self.latest;
        let bucket = (first_bucket + ((address - start) >> shift)) as usize;
        let (first, end) = (self.buckets[bucket] as usize, self.buckets[bucket + 1] as usize);
        (first + self.all[first..end].partition_point(|block| block.start() <= address)).checked_sub(1)
    }

    /// Whether a block has a part in `range`.
    pub fn has_any_in(&self, range: &Range<u64>) -> bool {
        self.all.get(self.first_above(range.start)).is_some_and(|block| block.start() < range.end)
    }

    /// The number of the first block that ends above `address`, or the number of blocks.
    pub fn first_above(&self, address: u64) -> usize {
        self.all.partition_point(|block| block.range().end <= address)
    }
}
