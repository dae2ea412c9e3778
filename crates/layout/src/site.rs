//! What tells one site from another.

use crate::{AllocatorId, Backing, Framework, HeapAllocator, MemoryKind, NodeId};

/// What a reader needs to know of an allocator: a source of blocks that are all of one kind, on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AllocatorInfo {
    /// The kind of its blocks. This is never the total [`MemoryKind::Gpu`].
    pub kind: MemoryKind,
    /// What backs the blocks, if they are mappings.
    pub mapping: Option<Backing>,
    /// The number of the [device](crate::DeviceEntry) that has the blocks, or 0.
    pub device: u32,
    /// For the heap, which allocator it is, if that is known.
    pub heap: Option<HeapAllocator>,
    /// For tensors, whose cache it is.
    pub framework: Option<Framework>,
}

impl AllocatorInfo {
    /// An allocator of `kind` of which nothing more is known.
    pub const fn of_kind(kind: MemoryKind) -> Self {
        Self { kind, mapping: None, device: 0, heap: None, framework: None }
    }
}

/// What the calls of a site came to, and so what its rows count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// They were given blocks.
    Allocated,
    /// They were refused. A row has their number, and the largest request.
    Refused,
    /// They overflowed the thread's stack. The site only names that call stack.
    Overflowed,
}

impl Outcome {
    /// Every outcome, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Allocated, Self::Refused, Self::Overflowed];
}

/// Everything that calls must have in common to be counted as one site.
///
/// A profile has the same key, with the allocator, the regions and the label looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteKey<Allocator = AllocatorId, Regions = u64, Label = u64> {
    /// The allocator that was called.
    pub allocator: Allocator,
    /// What the calls came to.
    pub outcome: Outcome,
    /// The innermost native frame. Below [`FIRST_NODE`](crate::FIRST_NODE), the stack has no frames.
    pub native_stack: NodeId,
    /// The innermost frame of an interpreter that was running the call. Reports splice the two stacks.
    pub interpreted_stack: Option<NodeId>,
    /// The open regions. In a live file this is their [path](crate::RegionHead::fingerprint), or 0.
    pub regions: Regions,
    /// What an annotation has called the blocks. In a live file this is the fingerprint of a [name](crate::Record::Name), or 0.
    pub label: Label,
}
