//! A process's resident memory, and the bounds on its peak.

/// What one process learned from the kernel about the peak of another's RSS.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct PeakReport {
    /// The other process, or 0 for the shell of `system` or `popen`.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// When it was learned, on the machine's monotonic clock.
    #[prost(uint64, tag = "2")]
    pub at_ns: u64,
    /// The high-water mark, with the recorder's pages.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// The page faults of the process, and of the children that it waited for.
    #[prost(uint64, tag = "4")]
    pub faults: u64,
    /// The number of a `PeakSource`.
    #[prost(uint32, tag = "5")]
    pub source: u32,
}
