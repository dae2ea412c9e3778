//! What a program has said of itself through `memline.h`.

use super::Kind;

memline_ids::index_types! {
    /// A place in [`Regions::paths`], counted from 1. The default, 0, is outside every region.
    pub RegionPathId;
}

/// An image's regions.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Regions {
    /// The nestings of labels, by [`RegionPathId`].
    #[prost(message, repeated, tag = "1")]
    pub paths: Vec<RegionPath>,
    /// The figures of each label, since the last reset.
    #[prost(message, repeated, tag = "2")]
    pub figures: Vec<Region>,
    /// For each thread that was in a region at the end, its path. The main thread's is first.
    #[prost(uint32, repeated, tag = "3")]
    pub(crate) open_paths: Vec<u32>,
    /// If the program reset the figures: each label's passes and memory in the whole run, with no samples or work.
    #[prost(message, repeated, tag = "4")]
    pub whole_run_figures: Vec<Region>,
}

/// A label inside the regions that were open around it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RegionPath {
    /// The [`RegionPathId`] of the path around it, which is lower than its own.
    #[prost(uint32, tag = "1")]
    pub(crate) parent: u32,
    /// The label.
    #[prost(bytes = "vec", tag = "2")]
    pub label: Vec<u8>,
}

impl RegionPath {
    /// The regions that were open around the label.
    pub fn parent(&self) -> RegionPathId {
        RegionPathId(self.parent)
    }
}

/// One label's figures, over all threads and nestings.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Region {
    /// The label.
    #[prost(bytes = "vec", tag = "1")]
    pub label: Vec<u8>,
    /// Passes that ended, and times that the program recorded.
    #[prost(uint64, tag = "2")]
    pub samples: u64,
    /// The sum of the samples, without passes inside another of the same label.
    #[prost(double, tag = "3")]
    pub total_seconds: f64,
    /// The shortest sample, if there are any.
    #[prost(double, tag = "4")]
    pub least_seconds: f64,
    /// The longest sample, if there are any.
    #[prost(double, tag = "5")]
    pub most_seconds: f64,
    /// Work that the program added.
    #[prost(uint64, tag = "6")]
    pub work_units: u64,
    /// Passes that ended, without those inside another of the same label.
    #[prost(uint64, tag = "7")]
    pub passes: u64,
    /// For the heap, and each other kind that changed in it.
    #[prost(message, repeated, tag = "8")]
    pub memory: Vec<RegionMemory>,
}

/// A region's figures for one kind, with those of the regions inside it.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct RegionMemory {
    /// The kind.
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// Blocks allocated.
    #[prost(uint64, tag = "2")]
    pub allocations: u64,
    /// Bytes allocated.
    #[prost(uint64, tag = "3")]
    pub allocated_bytes: u64,
    /// The greatest rise in the process's live bytes during one pass.
    #[prost(uint64, tag = "4")]
    pub peak_bytes: u64,
    /// How far the truth may lie from `peak_bytes`, either way.
    #[prost(uint64, tag = "5")]
    pub peak_error_bytes: u64,
    /// The change in the process's live bytes, summed over the passes that ended.
    #[prost(sint64, tag = "6")]
    pub growth_bytes: i64,
    /// The most that one pass left behind, whatever the program has reset. Profiles of version 0.1.0 have none.
    #[prost(uint64, optional, tag = "7")]
    pub most_growth_bytes: Option<u64>,
}

impl Regions {
    /// For each thread that was in a region at the end, its path. The main thread's is first.
    pub fn open_paths(&self) -> impl Iterator<Item = RegionPathId> {
        self.open_paths.iter().copied().map(RegionPathId)
    }

    /// Whether `path` is one of these, or is outside every region.
    pub(super) fn has(&self, path: RegionPathId) -> bool {
        path.index() <= self.paths.len()
    }

    pub(super) fn is_sound(&self) -> bool {
        self.paths.iter().zip(1..).all(|(path, number)| path.parent < number)
            && self.open_paths().all(|path| self.has(path))
    }
}

/// The program's arenas of one name, together.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Arena {
    /// The name.
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    /// How many arenas of that name were created.
    #[prost(uint64, tag = "2")]
    pub count: u64,
    /// The bytes of their live blocks at the end.
    #[prost(uint64, tag = "3")]
    pub used_bytes: u64,
    /// The most bytes that their live blocks ever had.
    #[prost(uint64, tag = "4")]
    pub used_peak_bytes: u64,
    /// What they held at the end to make blocks from.
    #[prost(uint64, tag = "5")]
    pub reserved_bytes: u64,
    /// The most that they ever held to make blocks from.
    #[prost(uint64, tag = "6")]
    pub reserved_peak_bytes: u64,
}

/// One kind's figures in a trace.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct TracedMemory {
    /// The kind.
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// The most that was live.
    #[prost(uint64, tag = "2")]
    pub peak_bytes: u64,
    /// All that was allocated.
    #[prost(uint64, tag = "3")]
    pub allocated_bytes: u64,
    /// How much of `allocated_bytes` was freed.
    #[prost(uint64, tag = "4")]
    pub freed_bytes: u64,
}

/// The program's first mistake of one type.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mistake {
    /// The number of a [`Misuse`](crate::Misuse).
    #[prost(uint32, tag = "1")]
    pub misuse: u32,
    /// The start of the label or name.
    #[prost(bytes = "vec", tag = "2")]
    pub subject: Vec<u8>,
}
