//! The allocators that a heap's blocks can come from.

/// An allocator of heap blocks. Profiles store these numbers, and `memline-alloc` has them too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum HeapAllocator {
    /// glibc's `malloc`.
    Glibc = 1,
    /// jemalloc.
    Jemalloc = 2,
    /// mimalloc.
    Mimalloc = 3,
    /// gperftools' tcmalloc.
    Tcmalloc = 4,
    /// oneTBB's scalable allocator.
    Tbb = 5,
    /// CPython's allocator of objects.
    Python = 6,
    /// Any other global allocator of a Rust program's, through the crate `memline-alloc`.
    Rust = 7,
}

impl HeapAllocator {
    /// Every allocator, in the order of their numbers.
    pub const ALL: [Self; 7] =
        [Self::Glibc, Self::Jemalloc, Self::Mimalloc, Self::Tcmalloc, Self::Tbb, Self::Python, Self::Rust];

    /// The allocator with this `number`.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }

    /// The allocator whose own shared library has this file name.
    pub fn of_library(name: &[u8]) -> Option<Self> {
        let starts = [
            ("libjemalloc", Self::Jemalloc),
            ("libmimalloc", Self::Mimalloc),
            ("libtcmalloc", Self::Tcmalloc),
            ("libtbbmalloc", Self::Tbb),
        ];
        starts
            .into_iter()
            .find(|(start, _)| name.starts_with(start.as_bytes()))
            .map(|(_, allocator)| allocator)
    }

    /// Its bit in a set of allocators.
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }

    /// The allocators whose bits `set` has.
    pub fn among(set: u64) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().filter(move |allocator| set & allocator.bit() != 0)
    }

    /// Its name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Tbb => "tbb",
            Self::Python => "python",
            Self::Rust => "rust",
        }
    }
}
