//! The heap by the sizes of its blocks, and by the threads that allocated them.

/// Two divisions of one image's heap. Version 0.1.0 has neither.
#[derive(Clone, PartialEq, prost::Message)]
pub struct HeapBreakdown {
    /// For each exponent from 0, the blocks that need that power of two.
    #[prost(message, repeated, tag = "1")]
    pub sizes: Vec<SizeClass>,
    /// The threads that allocated.
    #[prost(message, repeated, tag = "2")]
    pub threads: Vec<ThreadHeap>,
}

/// The blocks of one class of sizes that were ever allocated.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct SizeClass {
    /// How many there were.
    #[prost(uint64, tag = "1")]
    pub blocks: u64,
    /// The sum of their sizes.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
}

/// The blocks that one thread allocated, whichever thread freed them. In a process with many threads, several may share an entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ThreadHeap {
    /// The first of the threads.
    #[prost(uint32, repeated, tag = "1")]
    pub tids: Vec<u32>,
    /// How many threads there are in all.
    #[prost(uint64, tag = "2")]
    pub threads: u64,
    /// Blocks allocated.
    #[prost(uint64, tag = "3")]
    pub allocations: u64,
    /// Bytes allocated.
    #[prost(uint64, tag = "4")]
    pub allocated_bytes: u64,
    /// Bytes that were live at the end.
    #[prost(uint64, tag = "5")]
    pub live_bytes: u64,
    /// Bytes that were live when the process peaked.
    #[prost(uint64, tag = "6")]
    pub at_peak_bytes: u64,
    /// Blocks that were freed before the thread's next allocation.
    #[prost(uint64, tag = "7")]
    pub temporaries: u64,
}
