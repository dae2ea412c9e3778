//! What the [records](crate::Record::LeakScan) of a leak scan say.

/// The most blocks that a logged chain from a root names. They are those nearest to the root.
pub const MAX_CHAIN_BLOCKS: usize = 8;

/// `--leak-scan auto` scans no process that has more live blocks than this.
pub const AUTO_MAX_BLOCKS: u64 = 500_000;
/// `--leak-scan auto` scans no process that has more bytes to read than this.
pub const AUTO_MAX_BYTES: u64 = 512 << 20;

macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $number,)*
        }

        impl $name {
            /// The value with this `number`.
            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&value| value as u64 == number)
            }
        }
    )*};
}

numbered! {
    /// `--leak-scan`: whether a process that exits normally looks for its lost blocks.
    #[derive(Default)]
    ScanMode {
        /// It does if there is little to read, and if it has installed no seccomp filter.
        #[default]
        Auto = 0,
        /// It does whatever that costs.
        Always = 1,
        /// It does not.
        Never = 2,
    }

    /// How a scan has ended, or why there was none.
    ScanOutcome {
        /// Every live block has been found to be lost or reachable.
        Done = 0,
        /// The mode is [`ScanMode::Never`].
        TurnedOff = 1,
        /// Under [`ScanMode::Auto`], there were over [`AUTO_MAX_BLOCKS`] or [`AUTO_MAX_BYTES`].
        TooLarge = 2,
        /// Under [`ScanMode::Auto`], the program had installed a seccomp filter.
        Seccomp = 3,
        /// The heap is only sampled.
        Sampled = 4,
        /// Some of the heap's blocks were not seen, or the heap was abandoned near a limit.
        IncompleteHeap = 5,
        /// The process could not read its own `/proc` files: there is no `/proc`, no descriptor is left, or it is undumpable.
        NoProc = 6,
        /// A limit on memory left no room for the scan's tables.
        NoMemory = 7,
        /// The process exited from a signal handler that had interrupted `realloc`, or while a thread was stuck in it.
        InsideAllocator = 8,
        /// The scan has begun. If no record follows, the process was ended meanwhile.
        Unfinished = 9,
        /// Blocks lie in memory that the allocator was not seen to map, so its freed blocks cannot be told from roots.
        UnknownAllocator = 10,
    }

    /// What holds the first pointer of a chain.
    RootKind {
        /// A loaded file's static data. The chain's `owner` is the [`ModuleId`](crate::ModuleId), and its `address` is
        /// the pointer's place as that ELF file states it.
        Static = 0,
        /// A thread's thread-local storage or control block. The chain's `owner` is the thread's number.
        ThreadLocal = 1,
        /// A thread's stack. The chain's `owner` is the thread's number.
        Stack = 2,
        /// A thread's registers. The chain's `owner` is the thread's number.
        Registers = 3,
        /// A mapping that the program made. The chain's `owner` is its [`SiteId`](crate::SiteId).
        Mapping = 4,
        /// The records of the loader or the C library, or a mapping that was made without passing a hook.
        Runtime = 5,
        /// Memory that a forked child has from its parent.
        Inherited = 6,
        /// Nothing: the program has excused the first block with `__lsan_ignore_object` or `__lsan_disable`.
        Ignored = 7,
    }
}
