//! The index type of each table that a live file fills.

/// Declares index types: 32-bit places in a table, each table with a type of its own.
#[macro_export]
macro_rules! index_types {
    ($($(#[$meta:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        $visibility struct $name(pub u32);

        impl $name {
            /// The place in the table, for indexing.
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

index_types! {
    /// A site of one process image. Sites are numbered from 0 as they are first met.
    pub SiteId;
    /// A native frame: one return address in one module.
    pub FrameId;
    /// A node of a call tree: a frame together with all of its callers.
    pub NodeId;
    /// A loaded ELF file.
    pub ModuleId;
    /// An allocator of one process image.
    pub AllocatorId;
}
