//! What a leak scan found in one image.

pub use memline_layout::leaks::{MAX_CHAIN_BLOCKS, RootKind, ScanMode, ScanOutcome};
use prost::bytes::Bytes;

use super::{SiteId, varints};

/// The leak scan of one image. Its lists are packed repeated fields that stay in their wire form.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LeakScan {
    /// The number of a [`ScanOutcome`]. An image that did not exit through the C library has none.
    #[prost(uint32, optional, tag = "1")]
    pub outcome: Option<u32>,
    /// The live blocks, or 0 if they were not counted.
    #[prost(uint64, tag = "2")]
    pub blocks: u64,
    /// The bytes of blocks and roots that were to be read, or 0 if they were not counted.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// The other threads that could not be held still. A block that only they reach may have been taken for lost.
    #[prost(uint32, tag = "4")]
    pub unheld_threads: u32,
    /// How long the scan took.
    #[prost(uint64, tag = "5")]
    pub duration_ns: u64,
    /// Four numbers for each [`LostBlocks`], in the order of their sites: the site, `held_by` plus one or 0, the blocks
    /// and the bytes.
    #[prost(bytes = "bytes", tag = "6")]
    pub(crate) lost: Bytes,
    /// For each [`Chain`]: its site, root, owner, address and length, a count, and so many sites that it passes through.
    #[prost(bytes = "bytes", tag = "7")]
    pub(crate) chains: Bytes,
    /// What the program's `__lsan_default_suppressions` returned.
    #[prost(bytes = "vec", tag = "8")]
    pub default_suppressions: Vec<u8>,
}

/// Blocks of one site that no pointer leads to from a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LostBlocks {
    /// The site of the blocks.
    pub site: SiteId,
    /// The site of the directly lost blocks that they hang from. `None` if they are directly lost themselves.
    pub held_by: Option<SiteId>,
    /// How many blocks there are.
    pub blocks: u64,
    /// The bytes of all of them.
    pub bytes: u64,
}

/// A shortest chain of pointers from a root to a block of a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chain<'a> {
    /// The site of the last block.
    pub site: SiteId,
    /// What holds the first pointer, unless a later version wrote a kind that this one does not know.
    pub root: Option<RootKind>,
    /// The module, thread or site that has the root, as [`RootKind`] says.
    pub owner: u32,
    /// Where a static root is in its module.
    pub address: u64,
    /// How many blocks lie between the root and the last block.
    pub length: u32,
    through: &'a [u8],
}

impl LostBlocks {
    fn take(bytes: &mut &[u8]) -> Self {
        let [site, held_by, blocks, bytes] = [(); 4].map(|()| varints::take(bytes));
        let held_by = held_by.checked_sub(1).map(|id| SiteId(id as u32));
        Self { site: SiteId(site as u32), held_by, blocks, bytes }
    }
}

impl<'a> Chain<'a> {
    /// The sites of the blocks on the way, from the root onward. Of many, only the first [`MAX_CHAIN_BLOCKS`].
    pub fn through(&self) -> impl Iterator<Item = SiteId> + use<'a> {
        varints::unpack(self.through).map(|id| SiteId(id as u32))
    }

    /// Appends a chain to the wire form of [`LeakScan::chains`]. `head` is its site, root, owner, address and length.
    pub(crate) fn push(bytes: &mut Vec<u8>, head: [u64; 5], through: impl ExactSizeIterator<Item = SiteId>) {
        let count = through.len() as u64;
        let numbers = head.into_iter().chain([count]).chain(through.map(|site| site.0.into()));
        numbers.for_each(|number| varints::push(bytes, number));
    }

    fn take(bytes: &mut &'a [u8]) -> Self {
        let [site, root, owner, address, length, count] = [(); 6].map(|()| varints::take(bytes));
        let start = *bytes;
        varints::skip(bytes, count as usize);
        Self {
            site: SiteId(site as u32),
            root: RootKind::from_number(root),
            owner: owner as u32,
            address,
            length: length as u32,
            through: &start[..start.len() - bytes.len()],
        }
    }
}

impl LeakScan {
    /// The lost blocks, in the order of their sites.
    pub fn lost(&self) -> impl Iterator<Item = LostBlocks> {
        let mut rest = &self.lost[..];
        std::iter::from_fn(move || (!rest.is_empty()).then(|| LostBlocks::take(&mut rest)))
    }

    /// Replaces the lost blocks with `lost`, which are in the order of their sites.
    pub fn set_lost(&mut self, lost: impl IntoIterator<Item = LostBlocks>) {
        let mut packed = Vec::new();
        for LostBlocks { site, held_by, blocks, bytes } in lost {
            let numbers = [site.0.into(), held_by.map_or(0, |site| u64::from(site.0) + 1), blocks, bytes];
            numbers.into_iter().for_each(|number| varints::push(&mut packed, number));
        }
        self.lost = packed.into();
    }

    /// The chains, each with a position for [`LeakScan::chain_at`].
    pub fn chains(&self) -> impl Iterator<Item = (usize, Chain<'_>)> {
        let mut rest = &self.chains[..];
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| (self.chains.len() - rest.len(), Chain::take(&mut rest)))
        })
    }

    /// The chain at a `position` that [`LeakScan::chains`] gave.
    pub fn chain_at(&self, position: usize) -> Chain<'_> {
        Chain::take(&mut &self.chains[position..])
    }
}
