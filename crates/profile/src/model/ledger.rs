//! The division of resident memory among its uses.

use super::Holdings;

/// Where a process's resident memory lay at one moment.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Ledger {
    /// When, since the run began.
    #[prost(uint64, tag = "1")]
    pub at_ns: u64,
    /// All of it, by the kernel's count, the recorder's included.
    #[prost(uint64, tag = "2")]
    pub total_bytes: u64,
    /// Bytes of live heap blocks on resident pages.
    #[prost(uint64, tag = "3")]
    pub live_heap_bytes: u64,
    /// The rest of the allocator's resident pages.
    #[prost(uint64, tag = "4")]
    pub allocator_slack_bytes: u64,
    /// The program's own anonymous mappings.
    #[prost(uint64, tag = "5")]
    pub anonymous_bytes: u64,
    /// Mapped files that hold no code.
    #[prost(uint64, tag = "6")]
    pub file_bytes: u64,
    /// Shared memory.
    #[prost(uint64, tag = "7")]
    pub shared_bytes: u64,
    /// Threads' stacks.
    #[prost(uint64, tag = "8")]
    pub stack_bytes: u64,
    /// The executable and its libraries, with their static data.
    #[prost(uint64, tag = "9")]
    pub code_bytes: u64,
    /// The recorder.
    #[prost(uint64, tag = "10")]
    pub own_bytes: u64,
    /// In a forked child, anonymous pages that it still shares with its parent.
    #[prost(uint64, tag = "11")]
    pub inherited_bytes: u64,
    /// Pages of hugetlbfs and of `MAP_HUGETLB`.
    #[prost(uint64, tag = "12")]
    pub hugetlb_bytes: u64,
    /// Pages that were given back with `MADV_FREE`, and that the kernel has not taken yet.
    #[prost(uint64, tag = "13")]
    pub lazily_freed_bytes: u64,
    /// In a forked child, its own copies of pages that it inherited.
    #[prost(uint64, tag = "14")]
    pub copied_bytes: u64,
    /// After `memline attach`, the anonymous memory that no block or mapping from since then explains.
    #[prost(uint64, tag = "15")]
    pub before_attach_bytes: u64,
    /// How much of the rows is in transparent huge pages. Version 0.1.0 did not measure this, nor the three rows above.
    #[prost(uint64, optional, tag = "16")]
    pub transparent_huge_bytes: Option<u64>,
    /// The heap's live bytes then, resident or not.
    #[prost(uint64, tag = "17")]
    pub heap_bytes: u64,
}

impl Ledger {
    /// The name and the bytes of each use that the program has for its memory.
    pub fn rows(&self) -> [(&'static str, u64); 12] {
        [
            ("live heap", self.live_heap_bytes),
            ("allocator slack", self.allocator_slack_bytes),
            ("shared with the parent", self.inherited_bytes),
            ("anonymous mappings", self.anonymous_bytes),
            ("mapped files", self.file_bytes),
            ("shared memory", self.shared_bytes),
            ("hugetlb pages", self.hugetlb_bytes),
            ("stacks", self.stack_bytes),
            ("code and static data", self.code_bytes),
            ("lazily freed", self.lazily_freed_bytes),
            ("copied from the parent", self.copied_bytes),
            ("before attach, or slack", self.before_attach_bytes),
        ]
    }

    /// The RSS without the recorder's.
    pub fn program_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.own_bytes)
    }

    /// What no row explains. It is below zero if the process grew while it was being measured.
    pub fn remainder_bytes(&self) -> i64 {
        let rows = self.rows().into_iter().map(|(_, bytes)| bytes).chain([self.own_bytes]);
        rows.fold(self.total_bytes, u64::wrapping_sub) as i64
    }

    /// The sum of the differences between its rows and those of `other`.
    pub(crate) fn distance_bytes(&self, other: &Self) -> u64 {
        self.rows().into_iter().zip(other.rows()).map(|((_, own), (_, its))| own.abs_diff(its)).sum()
    }
}

/// A ledger, and who held its pages.
#[derive(Clone, PartialEq, prost::Message)]
pub struct OwnedLedger {
    /// The ledger.
    #[prost(message, required, tag = "1")]
    pub ledger: Ledger,
    /// The bytes of each site's heap blocks or mappings that lay on resident pages.
    #[prost(message, optional, tag = "2")]
    pub resident: Option<Holdings>,
    /// Each heap site's share of the slack on the pages of its blocks, unless some live blocks are unknown.
    #[prost(message, optional, tag = "3")]
    pub pinned: Option<Holdings>,
    /// The largest resident stretches of static data.
    #[prost(message, repeated, tag = "4")]
    pub static_data: Vec<StaticData>,
}

/// A stretch of a file's static data of which much was resident.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StaticData {
    /// The last part of the file's path, after symbolic links.
    #[prost(bytes = "vec", tag = "1")]
    pub file_name: Vec<u8>,
    /// The file's [`ModuleId`](super::ModuleId), once the image has been finished.
    #[prost(uint32, optional, tag = "2")]
    pub module: Option<u32>,
    /// Where the stretch starts, as the file states addresses.
    #[prost(uint64, tag = "3")]
    pub svma: u64,
    /// Its length.
    #[prost(uint64, tag = "4")]
    pub size_bytes: u64,
    /// How much of it was resident.
    #[prost(uint64, tag = "5")]
    pub resident_bytes: u64,
    /// The length of each of `resident_slices`.
    #[prost(uint64, tag = "6")]
    pub slice_bytes: u64,
    /// How much was resident of each slice from its start on.
    #[prost(uint64, repeated, tag = "7")]
    pub resident_slices: Vec<u64>,
}

impl StaticData {
    /// How much of it was resident from `start` to `end`. Within one slice, the resident pages are taken to be spread evenly.
    pub fn resident_between(&self, start: u64, end: u64) -> u64 {
        let part = |(place, &bytes): (u64, &u64)| {
            let first = self.svma.saturating_add(place.saturating_mul(self.slice_bytes));
            let last = first.saturating_add(self.slice_bytes).min(self.svma.saturating_add(self.size_bytes));
            let overlap = last.min(end).saturating_sub(first.max(start));
            (u128::from(bytes) * u128::from(overlap) / u128::from(last.saturating_sub(first).max(1))) as u64
        };
        (0..).zip(&self.resident_slices).map(part).fold(0, u64::saturating_add)
    }
}
