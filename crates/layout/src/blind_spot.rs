//! What keeps the recorder from seeing every call of a process.

/// Something that keeps the recorder from seeing every call. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlindSpot {
    /// The file system had no room for more of the live file.
    DiskFull = 0,
    /// The live file reached the limit on file size.
    FileLimit = 1,
    /// The recorder could not map memory for itself.
    OutOfMemory = 2,
    /// The executable defines `malloc`, which comes before any preloaded library.
    OwnAllocator = 3,
    /// A library was opened with `RTLD_DEEPBIND`, so it calls the allocator directly.
    DeepBinding = 4,
    /// A library was opened by `dlmopen`, with a C library of its own.
    OtherNamespace = 5,
    /// A live block's address was handed out again, so it was freed in some unhooked way.
    MissedFree = 6,
    /// A forked child could not make its live file.
    LostChild = 7,
    /// The allocator returned an address that the block index cannot hold.
    OddAddress = 8,
    /// A library has written over the code of a mapping hook.
    HookOverwritten = 9,
    /// Some of an accelerator library's functions are called without a wrapper.
    UnwrappedDriver = 10,
    /// Accelerator memory was allocated or freed by a call that cannot be counted.
    UnfollowedCall = 11,
    /// A CUDA or HIP graph allocates, which it does at its launches and with no call.
    GraphMemory = 12,
    /// A forked child could not reach the live directory.
    SandboxedChild = 13,
    /// Near a limit on memory, the recorder stopped taking new stacks. Totals stay exact, but later blocks from
    /// stacks that it did not know are counted under one site without frames.
    FewerStacks = 14,
    /// Near a limit on memory, the recorder gave its block index back and stopped counting the heap. The heap's
    /// figures are those of that moment, and its leaks are unknown.
    HeapAbandoned = 15,
    /// The [control block](crate::control) was gone or damaged, so the image was recorded with default settings.
    NoControlBlock = 16,
    /// An allocator was used in a way that is not followed, such as to reset one of jemalloc's arenas.
    UnfollowedAllocatorCall = 17,
    /// A library's constructor may have had blocks from an allocator before that was patched.
    EarlyAllocation = 18,
    /// The recorder came when the process was already running, so earlier blocks, mappings and threads are unknown.
    Attached = 19,
}

impl BlindSpot {
    /// Every blind spot.
    pub const ALL: [Self; 20] = [
        Self::DiskFull,
        Self::FileLimit,
        Self::OutOfMemory,
        Self::OwnAllocator,
        Self::DeepBinding,
        Self::OtherNamespace,
        Self::MissedFree,
        Self::LostChild,
        Self::OddAddress,
        Self::HookOverwritten,
        Self::UnwrappedDriver,
        Self::UnfollowedCall,
        Self::GraphMemory,
        Self::SandboxedChild,
        Self::FewerStacks,
        Self::HeapAbandoned,
        Self::NoControlBlock,
        Self::UnfollowedAllocatorCall,
        Self::EarlyAllocation,
        Self::Attached,
    ];

    /// Its bit in [`Header::blind_spots`](crate::Header::blind_spots).
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }
}
