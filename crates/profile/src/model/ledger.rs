//! The division of resident memory among its uses.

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
}

impl Ledger {
    /// What no row explains. It is below zero if the process grew while it was being measured.
    pub fn remainder_bytes(&self) -> i64 {
        let heap = [self.live_heap_bytes, self.allocator_slack_bytes, self.inherited_bytes];
        let rows = [
            self.anonymous_bytes,
            self.file_bytes,
            self.shared_bytes,
            self.stack_bytes,
            self.code_bytes,
            self.own_bytes,
            self.hugetlb_bytes,
        ];
        rows.into_iter().chain(heap).fold(self.total_bytes, u64::wrapping_sub) as i64
    }
}
