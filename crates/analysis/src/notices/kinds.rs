//! Every warning, with the figures that it puts in doubt.

bitflags::bitflags! {
    /// Groups of figures that are measured in the same way, and so fail together.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Figures: u16 {
        /// The kind `heap`.
        const HEAP = 1;
        /// The kind `mapped`.
        const MAPPED = 1 << 1;
        /// The kind `gpu`, and its parts.
        const ACCELERATOR = 1 << 2;
        /// The kind `arena`.
        const ARENA = 1 << 3;
        /// Threads' use of their stacks.
        const STACK_USE = 1 << 4;
        /// What comes from the list of loaded files: frame sizes and worst cases.
        const CODE = 1 << 5;
        /// A region's part of any kind.
        const REGIONS = 1 << 6;
        /// A function's part of any kind.
        const FUNCTIONS = 1 << 7;
        /// Resident memory, which the kernel counts.
        const RSS = 1 << 8;
        /// The shared pool.
        const POOL = 1 << 9;
        /// All that needs the recorder to be inside the process.
        const RECORDED = Self::RSS.bits() - 1;
    }
}

/// Whose figures a warning puts in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Those of the processes that have it among their [`Caveat`](super::Caveat)s.
    Process,
    /// Those of any scope, because whole processes may be missing or the process is not known.
    Profile,
}

macro_rules! warnings {
    ($($(#[$doc:meta])* $name:ident = $code:literal $(, $reach:ident: $($figures:ident)|+)?;)*) => {
        /// Something that the reader of a report should know.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Warning {
            $($(#[$doc])* $name,)*
        }

        impl Warning {
            /// Every warning.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its stable name in JSON. Warnings that a user mends in the same way share one.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$name => $code,)*
                }
            }

            /// The figures that may be too low, and whose they are. A mere note has none.
            pub fn doubts(self) -> Option<(Figures, Reach)> {
                match self {
                    $(Self::$name => None$(.or(Some(($(Figures::$figures)|+, Reach::$reach))))?,)*
                }
            }
        }
    };
}

warnings! {
    /// memline's own memory may be why a process was killed or refused memory. A report opens with this.
    MemlineShare = "memline_share", Process: RECORDED | RSS;
    /// The program has no dynamic loader. The programs that it starts are still seen.
    StaticProgram = "static_program", Process: RECORDED;
    /// The program is setuid or setgid. The loader keeps the recorder from its descendants too.
    PrivilegedProgram = "privileged_program", Profile: RECORDED;
    /// The program is built for musl, so neither it nor its descendants get the recorder.
    OtherLibc = "other_libc", Profile: RECORDED;
    /// The program is built for another architecture, so neither it nor its descendants get the recorder.
    OtherMachine = "other_machine", Profile: RECORDED;
    /// A program was started where the recorder or the live directory cannot be reached.
    SandboxedProgram = "sandboxed", Profile: RECORDED;
    /// A forked child could not reach the live directory, and may be in no list of processes.
    SandboxedChild = "sandboxed", Profile: RECORDED | RSS;
    /// `memline attach` came to a running process, so what it had from before is missing.
    Attached = "attached", Process: RECORDED;
    /// `memline attach` could not put the recorder into a process, and only watched it through `/proc`.
    NotAttached = "not_attached", Profile: RECORDED;
    /// A process made no live file.
    LostProcess = "lost_process", Profile: RECORDED | RSS;
    /// A process exited by a direct system call, and may first have become another program in the same way.
    UnhookedExit = "unhooked_exit", Process: RECORDED;
    /// The executable defines `malloc`. The recorder then starts late, perhaps after an accelerator's driver.
    OwnMalloc = "own_allocator", Process: HEAP | ACCELERATOR;
    /// The executable has an allocator under other names than `malloc`.
    AllocatorInExecutable = "own_allocator", Process: HEAP;
    /// A library has an allocator of its own.
    AllocatorInLibrary = "bundled_allocator", Process: HEAP;
    /// V8 or a JVM keeps objects in a garbage-collected heap.
    ManagedRuntime = "managed_runtime", Process: HEAP;
    /// Go's runtime keeps objects in a garbage-collected heap, which it maps by direct system calls.
    GoRuntime = "managed_runtime", Process: HEAP | MAPPED;
    /// A file calls an allocator's own functions, such as `mallocx`.
    AllocatorApi = "allocator_api", Process: HEAP;
    /// An allocator's `operator new` was loaded after the hooks were bound.
    LateAllocator = "late_allocator", Process: HEAP;
    /// A library was opened with `RTLD_DEEPBIND`, and passes no hook.
    DeepBinding = "deep_binding", Process: RECORDED;
    /// A library was opened by `dlmopen`, and passes no hook.
    OtherNamespace = "other_namespace", Process: RECORDED;
    /// The address of a live block was handed out again.
    MissedFree = "missed_free", Process: HEAP;
    /// The allocator returned an address that the block index cannot hold.
    OddAddress = "odd_address", Process: HEAP;
    /// Other code has taken the place of the recorder's `mmap`.
    HookOverwritten = "hook_overwritten", Process: MAPPED;
    /// Far more anonymous memory was resident than the heap and the mappings that were seen explain.
    UnseenMappings = "unseen_mappings", Process: MAPPED;
    /// A CUDA or HIP graph allocates.
    GraphMemory = "graph_memory", Process: ACCELERATOR;
    /// An accelerator's call could not be followed.
    AcceleratorCall = "accelerator_call", Process: ACCELERATOR;
    /// An accelerator's functions were called without a wrapper.
    AcceleratorBypassed = "accelerator_bypassed", Process: ACCELERATOR;
    /// The file system had no room for a live file to grow.
    DiskFull = "disk_full", Process: RECORDED;
    /// A live file reached the limit on file size.
    FileSizeLimit = "file_size_limit", Process: RECORDED;
    /// The recorder could not map memory for itself.
    OutOfMemory = "out_of_memory", Process: RECORDED;
    /// Near a limit on memory, the recorder stopped taking new stacks.
    FewerStacks = "fewer_stacks", Process: FUNCTIONS;
    /// Near a limit on memory, the recorder stopped counting the heap.
    HeapAbandoned = "heap_abandoned", Process: HEAP;
    /// The recorder could not read its settings, so `--thread-stack` had no effect.
    NoControlBlock = "lost_settings", Process: STACK_USE;
    /// The program wrote over its live file.
    Overwritten = "overwritten", Process: RECORDED | RSS;
    /// A process died of SIGSYS.
    Seccomp = "seccomp", Process: RECORDED | RSS;
    /// The program that `memline run` started had not ended, and may yet start others. Or a descendant had no live file yet.
    StillRunning = "still_running", Profile: RECORDED | RSS;
    /// A descendant outlived the program.
    DescendantRunning = "still_running", Process: RECORDED | RSS;
    /// Ranks of a job are not in the profile.
    MissingRanks = "missing_ranks", Profile: RECORDED | RSS;
    /// A run left live files that cannot be read from here.
    UnfinishedRun = "unfinished_run", Profile: RECORDED | RSS;
    /// A file of the profile is gone.
    MissingFile = "missing_file", Profile: RECORDED | RSS;
    /// An ELF file was deleted or rebuilt before its names were read.
    MissingModule = "missing_module", Profile: FUNCTIONS;
    /// Regions were ignored, for being too deep or too many.
    TooManyRegions = "too_many_regions", Profile: REGIONS;
    /// A call of the SDK from a signal handler was ignored.
    Reentered = "reentered", Profile: REGIONS | ARENA;
    /// Under `--since`, some runs had not been frozen by the snapshot, so their sites are left out.
    NotInSnapshot = "not_in_snapshot", Profile: RECORDED;
    /// The shared pool could never be read.
    PoolNeverSampled = "pool_sample", Profile: POOL;
    /// Some samples of the shared pool were dropped.
    PoolSampleDropped = "pool_sample";
    /// Most of a process's private memory is not in its heap.
    OutsideHeap = "outside_heap";
    /// The allocator refused a request. It sums up [`Analysis::failures`](crate::Analysis::failures).
    FailedAllocation = "failed_allocation";
    /// The sites of a framework are those of its cache.
    FrameworkCache = "framework_cache";
    /// The program has annotations, which `--annotations` would turn into regions and labels.
    UnusedAnnotations = "unused_annotations";
    /// A region's label is empty, too long or not UTF-8.
    OddLabel = "odd_label";
    /// A time that was given to a region is negative or not finite.
    OddTime = "odd_time";
    /// A region was ended and not begun, or begun and not ended.
    UnbalancedRegion = "unbalanced_region";
    /// An arena reported a block twice, or released more than it had.
    UnbalancedArena = "unbalanced_arena";
    /// The frames of a version or a build of Python cannot be read.
    UnknownPython = "unknown_python";
    /// Some stacks lack their outer frames. A scope allows for each such stack by itself.
    CutStacks = "cut_stacks";
    /// Some files have no symbols or no lines.
    MissingSymbols = "missing_symbols";
    /// Names were left to `memline symbolize`.
    NotSymbolized = "not_symbolized";
    /// Some debug information could not be read.
    DebugInfo = "debug_info";
}

impl Warning {
    /// Whether it means that something could not be seen.
    pub fn is_incomplete(self) -> bool {
        self.doubts().is_some()
    }

    /// Whether it puts any of `figures` in doubt, and has this `reach`.
    pub fn touches(self, figures: Figures, reach: Reach) -> bool {
        self.doubts().is_some_and(|doubted| doubted.0.intersects(figures) && doubted.1 == reach)
    }

    /// Whether frees were missed too, so that peaks may also be too high.
    pub fn inflates(self) -> bool {
        matches!(self, Self::MissedFree | Self::HookOverwritten | Self::AcceleratorCall | Self::Overwritten)
    }

    /// Whether it is about a heap of its own beside `malloc`'s, so that all which was seen is still right.
    pub fn is_separate_heap(self) -> bool {
        self.is_managed_heap() || matches!(self, Self::AllocatorInExecutable | Self::AllocatorInLibrary)
    }

    /// Whether it is about a garbage-collected heap, in which native libraries keep nothing.
    pub fn is_managed_heap(self) -> bool {
        matches!(self, Self::ManagedRuntime | Self::GoRuntime)
    }

    /// Whether it comes of what the program is, so that every run has it. The others are mishaps of one run.
    pub fn is_inherent(self) -> bool {
        use Warning::*;
        self.is_separate_heap()
            || matches!(self, StaticProgram | PrivilegedProgram | OtherLibc | OtherMachine | UnhookedExit)
            || matches!(self, OwnMalloc | AllocatorApi | LateAllocator | DeepBinding | OtherNamespace)
            || matches!(self, UnseenMappings | GraphMemory | AcceleratorBypassed | Attached)
    }
}
