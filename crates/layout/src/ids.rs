//! The index type of each table that a live file fills.

memline_ids::index_types! {
    /// A site of one process image. Sites are numbered from 0 as they are first met.
    pub SiteId;
    /// A frame: one return address in one module, or one line of a Python function.
    pub FrameId;
    /// A node of a call tree: a frame together with all of its callers.
    pub NodeId;
    /// A loaded ELF file.
    pub ModuleId;
    /// An allocator of one process image.
    pub AllocatorId;
    /// A string of the Python interpreter's.
    pub TextId;
}

impl TextId {
    /// Stands for no string.
    pub const NONE: Self = Self(u32::MAX);
}
