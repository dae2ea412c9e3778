//! The kinds of memory.

/// A kind of memory. Profiles and `memline.h` have the same numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MemoryKind {
    /// The malloc family and C++ `new`, by requested size.
    #[default]
    Heap = 0,
    /// What the program maps itself, in whole pages.
    Mapped = 1,
    /// Owned by an accelerator.
    Device = 2,
    /// Host memory from an accelerator's API.
    Pinned = 3,
    /// Shared between the host and an accelerator.
    Managed = 4,
    /// The program's own memory, registered with an accelerator.
    Registered = 5,
    /// Device, pinned, managed and registered memory together. This total has a peak of its own, and no sites.
    Gpu = 6,
    /// Blocks that the program reports from an allocator of its own.
    Arena = 7,
    /// Blocks that a framework's cache hands out. They lie inside device memory, so [`MemoryKind::Gpu`] does not add them.
    Tensor = 8,
}

impl MemoryKind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 9] = [
        Self::Heap,
        Self::Mapped,
        Self::Device,
        Self::Pinned,
        Self::Managed,
        Self::Registered,
        Self::Gpu,
        Self::Arena,
        Self::Tensor,
    ];

    /// The kind's name in reports and options.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Mapped => "mapped",
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Managed => "managed",
            Self::Registered => "registered",
            Self::Gpu => "gpu",
            Self::Arena => "arena",
            Self::Tensor => "tensor",
        }
    }

    /// This kind, and the total that includes it, if there is one.
    pub fn with_total(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.is_part_of_gpu().then_some(Self::Gpu))
    }

    /// Whether blocks of this kind also count as [`MemoryKind::Gpu`].
    pub const fn is_part_of_gpu(self) -> bool {
        matches!(self, Self::Device | Self::Pinned | Self::Managed | Self::Registered)
    }

    /// Whether this is an accelerator's memory, or the total of that.
    pub const fn is_of_accelerator(self) -> bool {
        self.is_part_of_gpu() || matches!(self, Self::Gpu | Self::Tensor)
    }

    /// Whether the sites of `other` count in this kind.
    pub fn includes(self, other: Self) -> bool {
        self == other || (self == Self::Gpu && other.is_part_of_gpu())
    }
}

impl From<MemoryKind> for i32 {
    fn from(kind: MemoryKind) -> Self {
        kind as Self
    }
}

impl TryFrom<i32> for MemoryKind {
    type Error = ();

    fn try_from(number: i32) -> Result<Self, ()> {
        Self::ALL.get(number as usize).copied().ok_or(())
    }
}

/// What backs a mapping, as it was made. Profiles have the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Backing {
    /// Private memory of no file.
    Anonymous,
    /// A file.
    File,
    /// Shared memory.
    Shared,
    /// Anonymous memory that was mapped with no access, and so only reserves addresses.
    Reserved,
}

impl Backing {
    /// Every backing, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Anonymous, Self::File, Self::Shared, Self::Reserved];

    /// The backing's name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Anonymous => "anonymous",
            Self::File => "file",
            Self::Shared => "shared",
            Self::Reserved => "reserved",
        }
    }
}
