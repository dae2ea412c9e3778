//! What the leak scan of one process found, or why there was none.

use memline_profile::{Image, ScanOutcome};

use crate::text::text;
use crate::{Kind, RegionPath, Site, StackId, Totals};

/// The scan of `image`, if it was done.
pub(crate) fn finished_scan(image: &Image) -> Option<&memline_profile::LeakScan> {
    let is_done = |scan: &&memline_profile::LeakScan| {
        scan.outcome == Some(ScanOutcome::Done as u32) && image.sample_bytes == 0
    };
    image.leak_scan.as_ref().filter(is_done)
}

/// How the leak scan of a process went.
#[derive(Clone, Debug, Default)]
pub struct LeakScan {
    /// How it ended. A process that did not exit through the C library has no outcome.
    pub outcome: Option<ScanOutcome>,
    /// The live blocks, or 0 if they were not counted.
    pub blocks: u64,
    /// The bytes of blocks and roots that were to be read, or 0 if they were not counted.
    pub bytes: u64,
    /// The other threads that could not be held still. If there were any, what is lost is uncertain.
    pub unheld_threads: u32,
    /// How long it took.
    pub duration_ns: u64,
    /// What the program's `__lsan_default_suppressions` returned.
    pub default_suppressions: String,
}

impl LeakScan {
    pub(crate) fn of(image: &Image) -> Option<Self> {
        let scan = image.leak_scan.as_ref()?;
        let known = |number: u32| ScanOutcome::from_number(number.into()).unwrap_or(ScanOutcome::Unfinished);
        Some(Self {
            outcome: if image.sample_bytes == 0 {
                scan.outcome.map(known)
            } else {
                Some(ScanOutcome::Sampled)
            },
            blocks: scan.blocks,
            bytes: scan.bytes,
            unheld_threads: scan.unheld_threads,
            duration_ns: scan.duration_ns,
            default_suppressions: text(&scan.default_suppressions),
        })
    }
}

/// Heap blocks of one site that no pointer leads to from a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LostBlocks {
    /// The stack of their site.
    pub stack: StackId,
    /// The regions of their site.
    pub regions: RegionPath,
    /// The stack of the directly lost blocks that they hang from. `None` if they are directly lost themselves.
    pub held_by: Option<StackId>,
    /// How many blocks there are.
    pub blocks: u64,
    /// The bytes of all of them.
    pub bytes: u64,
    /// Whether a suppression covers them. [`Analysis::discount_suppressed`] then takes them off the totals.
    pub is_suppressed: bool,
    /// Whether their site passes the filters of the query.
    pub is_selected: bool,
}

impl LostBlocks {
    /// What they add to the totals of their site.
    pub fn totals(&self) -> Totals {
        Totals::of_lost(self.blocks, self.bytes, self.held_by.is_none())
    }

    /// Their site, with only their figures.
    pub fn site(&self) -> Site {
        Site { regions: self.regions, totals: self.totals(), ..Site::bare(Kind::Heap, self.stack) }
    }
}

/// Why it is not known what a process has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unscanned {
    /// It exited, and its scan had this outcome, which is not [`ScanOutcome::Done`].
    Because(ScanOutcome),
    /// It was killed, is still running, or exited by a direct system call.
    NoNormalExit,
    /// A snapshot froze it without a scan.
    Snapshot,
    /// `memline attach` came to it while it ran.
    Attached,
    /// The recorder was not in it.
    NotSeen,
    /// Its profile is from a version that did not scan.
    OlderProfile,
    /// It became another program, which frees everything.
    Exec,
}

impl Unscanned {
    /// Its stable name in JSON.
    pub fn code(self) -> &'static str {
        match self {
            Self::Because(ScanOutcome::TurnedOff) => "turned_off",
            Self::Because(ScanOutcome::TooLarge) => "too_large",
            Self::Because(ScanOutcome::Seccomp) => "seccomp",
            Self::Because(ScanOutcome::Sampled) => "sampled",
            Self::Because(ScanOutcome::IncompleteHeap) => "incomplete_heap",
            Self::Because(ScanOutcome::NoProc) => "no_proc",
            Self::Because(ScanOutcome::NoMemory) => "no_memory",
            Self::Because(ScanOutcome::InsideAllocator) => "inside_allocator",
            Self::Because(ScanOutcome::UnknownAllocator) => "unknown_allocator",
            Self::Because(ScanOutcome::Unfinished | ScanOutcome::Done) => "unfinished",
            Self::NoNormalExit => "no_normal_exit",
            Self::Snapshot => "snapshot",
            Self::Attached => "attached",
            Self::NotSeen => "not_seen",
            Self::OlderProfile => "older_profile",
            Self::Exec => "exec",
        }
    }

    /// The cause as a clause, with the remedy if there is one.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Because(ScanOutcome::TurnedOff) => "the scan was turned off; run without --leak-scan never",
            Self::Because(ScanOutcome::TooLarge) => "there was much to read; run with --leak-scan always",
            Self::Because(ScanOutcome::Seccomp) => {
                "the program has a seccomp filter; --leak-scan always scans despite it"
            }
            Self::Because(ScanOutcome::Sampled) => "the heap was sampled; run without --sample-bytes",
            Self::Because(ScanOutcome::IncompleteHeap) => {
                "some heap calls were not seen, so pointers may have been missed"
            }
            Self::Because(ScanOutcome::NoProc) => {
                "the process could not read /proc/self: it had no /proc or no free descriptor, had changed its user, or was undumpable"
            }
            Self::Because(ScanOutcome::NoMemory) => "a limit on memory left no room for the scan",
            Self::Because(ScanOutcome::InsideAllocator) => {
                "the process exited while a thread was inside realloc"
            }
            Self::Because(ScanOutcome::UnknownAllocator) => {
                "the allocator's free memory cannot be told from the program's; run on glibc's malloc"
            }
            Self::Because(ScanOutcome::Unfinished | ScanOutcome::Done) => {
                "the process was ended during the scan"
            }
            Self::NoNormalExit => "the process did not exit normally",
            Self::Snapshot => "the snapshot was taken without --leak-scan",
            Self::Attached => "blocks from before the attach may point to later ones",
            Self::NotSeen => "the process was not seen",
            Self::OlderProfile => "the profile is from a memline that did not scan; run the program again",
            Self::Exec => "the process became another program",
        }
    }
}
