//! The kinds of memory, and the figures of their sites.

pub use memline_layout::{AllocatorInfo, Backing, Framework, HeapAllocator, MemoryKind as Kind, Outcome};

use super::{Holders, NodeId, RegionPathId, SiteId};

memline_ids::index_types! {
    /// A place in [`Image::labels`](super::Image::labels), counted from 1. The default, 0, is no label.
    pub LabelId;
}

/// The figures of a site, or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Blocks allocated.
    pub allocations: u64,
    /// Bytes allocated.
    pub allocated_bytes: u64,
    /// Blocks that were live when the image ended or was last seen.
    pub live_blocks: u64,
    /// Bytes that were live when the image ended or was last seen.
    pub live_bytes: u64,
    /// Bytes that were live when the process peaked.
    pub at_peak_bytes: u64,
    /// Blocks that their thread freed before its next allocation.
    pub temporaries: u64,
    /// The part of `allocations` that are calls of `realloc` with a block.
    pub resizes: u64,
    /// The part of `allocated_bytes` that those blocks had already.
    pub kept_bytes: u64,
    /// Bytes that were live at the moment that a query asks about. This is not stored.
    pub at_moment_bytes: u64,
    /// The least by which the live bytes rose in the stretch that a query asks about. This is not stored.
    pub grown_bytes: u64,
    /// Live bytes on resident pages. This comes from the ledger that a query asks about.
    pub resident_bytes: u64,
    /// The allocator's slack on the pages of those, shared among the blocks of each page.
    pub pinned_bytes: u64,
    /// Live bytes that no pointer led to at the exit. This comes from the [`LeakScan`](super::LeakScan).
    pub lost_bytes: u64,
    /// The blocks of `lost_bytes`.
    pub lost_blocks: u64,
    /// The part of `lost_bytes` that no other lost block leads to.
    pub directly_lost_bytes: u64,
    /// Live bytes that a leak scan reached from a root.
    pub reachable_bytes: u64,
}

impl Totals {
    /// The figures of some lost blocks.
    #[inline]
    pub fn of_lost(blocks: u64, bytes: u64, is_direct: bool) -> Self {
        let directly_lost_bytes = if is_direct { bytes } else { 0 };
        Self { lost_blocks: blocks, lost_bytes: bytes, directly_lost_bytes, ..Self::default() }
    }

    /// Whether most of the allocated bytes are bytes that `realloc` kept, so that their sum misleads.
    pub fn is_mostly_resized(&self) -> bool {
        self.kept_bytes > self.allocated_bytes / 2
    }

    /// Lowers its lost figures and those of `other` by as much as both have.
    pub fn take_lost(&mut self, other: &mut Self) {
        for (own, other) in [
            (&mut self.lost_bytes, &mut other.lost_bytes),
            (&mut self.lost_blocks, &mut other.lost_blocks),
            (&mut self.directly_lost_bytes, &mut other.directly_lost_bytes),
        ] {
            let common = (*own).min(*other);
            (*own, *other) = (*own - common, *other - common);
        }
    }

    /// The figures that a table of sites stores, in the order of the fields.
    #[inline]
    pub(crate) fn stored(&self) -> [u64; 6] {
        let &Self {
            allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries, ..
        } = self;
        [allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries]
    }

    /// The inverse of [`Totals::stored`].
    #[inline]
    pub(crate) fn from_stored(figures: [u64; 6]) -> Self {
        let [allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries] = figures;
        Self {
            allocations,
            allocated_bytes,
            live_blocks,
            live_bytes,
            at_peak_bytes,
            temporaries,
            ..Self::default()
        }
    }
}

impl std::ops::AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.allocations = self.allocations.saturating_add(other.allocations);
        self.allocated_bytes = self.allocated_bytes.saturating_add(other.allocated_bytes);
        self.live_blocks = self.live_blocks.saturating_add(other.live_blocks);
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.at_peak_bytes = self.at_peak_bytes.saturating_add(other.at_peak_bytes);
        self.resizes = self.resizes.saturating_add(other.resizes);
        self.kept_bytes = self.kept_bytes.saturating_add(other.kept_bytes);
        self.at_moment_bytes = self.at_moment_bytes.saturating_add(other.at_moment_bytes);
        self.grown_bytes = self.grown_bytes.saturating_add(other.grown_bytes);
        self.resident_bytes = self.resident_bytes.saturating_add(other.resident_bytes);
        self.pinned_bytes = self.pinned_bytes.saturating_add(other.pinned_bytes);
        self.temporaries = self.temporaries.saturating_add(other.temporaries);
        self.lost_bytes = self.lost_bytes.saturating_add(other.lost_bytes);
        self.lost_blocks = self.lost_blocks.saturating_add(other.lost_blocks);
        self.directly_lost_bytes = self.directly_lost_bytes.saturating_add(other.directly_lost_bytes);
        self.reachable_bytes = self.reachable_bytes.saturating_add(other.reachable_bytes);
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// The key that the recorder gave a site, with its allocator, its regions and its label looked up.
pub type SiteKey = memline_layout::SiteKey<AllocatorInfo, RegionPathId, LabelId>;

/// The stacks of one call, which reports splice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackPair {
    /// The native stack.
    pub native: NodeId,
    /// The stack of the interpreter that was running the call, if any was.
    pub interpreted: Option<NodeId>,
}

impl StackPair {
    /// The stacks of the site with `key`.
    pub fn of(key: &SiteKey) -> Self {
        Self { native: key.native_stack, interpreted: key.interpreted_stack }
    }

    pub(super) fn nodes(self) -> impl Iterator<Item = NodeId> {
        self.interpreted.into_iter().chain([self.native])
    }
}

/// A site of one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The id that the recorder gave it.
    pub id: SiteId,
    /// What tells it from the other sites.
    pub key: SiteKey,
    /// Its figures.
    pub totals: Totals,
}

/// The refused requests of one call stack.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Failure {
    /// The kind of memory that was asked for.
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// The [`NodeId`] of the native stack.
    #[prost(uint32, tag = "2")]
    pub(crate) node: u32,
    /// How many requests were refused.
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// The size of the largest refused request.
    #[prost(uint64, tag = "4")]
    pub largest_bytes: u64,
    /// The [`RegionPathId`] of the open regions.
    #[prost(uint32, tag = "5")]
    pub(crate) region_path: u32,
    /// The [`DeviceNumber`](super::DeviceNumber).
    #[prost(uint32, tag = "6")]
    pub(crate) device: u32,
    /// For an accelerator, who held its memory when the largest was refused.
    #[prost(message, optional, tag = "7")]
    pub holders: Option<Holders>,
    /// The [`NodeId`] of the interpreted stack, if there is one.
    #[prost(uint32, optional, tag = "8")]
    pub(crate) interpreted_node: Option<u32>,
}

impl Failure {
    /// The key of the site whose requests were refused.
    pub fn key(&self) -> SiteKey {
        SiteKey {
            allocator: AllocatorInfo { device: self.device, ..AllocatorInfo::of_kind(self.kind()) },
            outcome: Outcome::Refused,
            native_stack: NodeId(self.node),
            interpreted_stack: self.interpreted_node.map(NodeId),
            regions: RegionPathId(self.region_path),
            label: LabelId::default(),
        }
    }

    /// Every stack that it refers to.
    pub(super) fn stacks(&self) -> impl Iterator<Item = NodeId> {
        let holders = self.holders.iter().flat_map(Holders::largest).map(|(stacks, _)| stacks);
        holders.chain([StackPair::of(&self.key())]).flat_map(StackPair::nodes)
    }
}
