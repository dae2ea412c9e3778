//! Which of the blocks that a process left are lost, or why that is not known.

use memline_profile::{Image, ScanOutcome};
use rustc_hash::FxHashMap;

use crate::text::text;
use crate::{Analysis, Caveat, Ending, Figures, Kind, Process, RegionPath, Site, Sites, StackId, Totals};

/// How the leak scan of a process went.
#[derive(Clone, Debug, Default)]
pub struct LeakScan {
    /// How it ended. A process that did not exit through the C library has no outcome.
    pub outcome: Option<ScanOutcome>,
    /// The live blocks, or 0 if they were not counted.
    pub blocks: u64,
    /// The bytes of blocks and roots that were to be read, or 0 if they were not counted.
    pub bytes: u64,
    /// The other threads that could not be held still. If there were any, what is lost is only an upper bound.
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
                "the process could not read /proc/self: it had no /proc or no free descriptor, or was undumpable"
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
            Self::NotSeen => "the process was not seen",
            Self::OlderProfile => "the profile is from a memline that did not scan; run the program again",
            Self::Exec => "the process became another program",
        }
    }
}

impl Process {
    /// Why it is not known what it has lost, if it is not. Otherwise the lost figures of its heap are right, and one
    /// that left no block needs no scan for that.
    pub fn why_unscanned(&self) -> Option<Unscanned> {
        let misses_calls = |caveat: &Caveat| {
            caveat.warning.doubts().is_some_and(|(figures, _)| figures.contains(Figures::HEAP))
                && !caveat.warning.is_separate_heap()
        };
        let has_exited = matches!(self.ending, Ending::Exit(_));
        Some(match self.leak_scan.as_ref().map(|scan| scan.outcome) {
            _ if self.ending == Ending::Exec => Unscanned::Exec,
            _ if !self.seen => Unscanned::NotSeen,
            None => Unscanned::OlderProfile,
            Some(Some(outcome @ (ScanOutcome::Sampled | ScanOutcome::Unfinished))) => {
                Unscanned::Because(outcome)
            }
            Some(None) => Unscanned::NoNormalExit,
            _ if !has_exited => Unscanned::NoNormalExit,
            _ if self.caveats.iter().any(misses_calls) => Unscanned::Because(ScanOutcome::IncompleteHeap),
            Some(Some(ScanOutcome::Done)) => return None,
            Some(Some(outcome @ ScanOutcome::IncompleteHeap)) => Unscanned::Because(outcome),
            _ if self.totals(Kind::Heap).live_blocks == 0 => return None,
            Some(Some(outcome)) => Unscanned::Because(outcome),
        })
    }

    /// As [`Process::why_unscanned`], unless nothing is missed by that: it became another program, its own program
    /// dismissed it, or only a sample happened to find it.
    pub fn scan_gap(&self) -> Option<Unscanned> {
        let counts =
            self.ending != Ending::Exec && !self.is_dismissed && (self.seen || !self.caveats.is_empty());
        self.why_unscanned().filter(|_| counts)
    }

    /// How many threads ran on during its scan. If any did, what it has lost is only an upper bound.
    pub fn unheld_threads(&self) -> u32 {
        self.leak_scan.as_ref().map_or(0, |scan| scan.unheld_threads)
    }

    /// What the program's `__lsan_default_suppressions` returned, in the form of LeakSanitizer's suppression files.
    pub fn default_suppressions(&self) -> &str {
        self.leak_scan.as_ref().map_or("", |scan| &scan.default_suppressions)
    }

    /// The bytes of [`Process::suppressed_lost`].
    pub fn suppressed_lost_bytes(&self) -> u64 {
        self.suppressed_lost.iter().map(|lost| lost.bytes).fold(0, u64::saturating_add)
    }

    /// Takes `lost` off its own totals and sites.
    fn discount(&mut self, lost: &[LostBlocks]) {
        if let Some(heap) = self.memory.get_mut(&Kind::Heap).filter(|_| !lost.is_empty()) {
            heap.totals.take_lost(&mut lost.iter().map(LostBlocks::totals).sum());
            let mut sums = Sums::new(lost);
            self.sites.iter_mut().for_each(|site| sums.take_off(site));
        }
    }
}

/// Sums of lost blocks, by their sites.
struct Sums(FxHashMap<(StackId, RegionPath), Totals>);

impl Sums {
    fn new<'a>(lost: impl IntoIterator<Item = &'a LostBlocks>) -> Self {
        let mut sums = FxHashMap::<_, Totals>::default();
        lost.into_iter()
            .for_each(|lost| *sums.entry((lost.stack, lost.regions)).or_default() += lost.totals());
        Self(sums)
    }

    /// Takes as much of its sum off `site` as that has. A list may have several sites with one stack.
    fn take_off(&mut self, site: &mut Site) {
        if site.totals.lost_blocks != 0
            && let Some(sum) = self.0.get_mut(&(site.stack, site.regions))
        {
            site.totals.take_lost(sum);
        }
    }
}

/// Tells of which merged sites it is known what they have lost.
pub struct LostBySite {
    has_leak_scan: bool,
    suppressed: Sums,
}

impl LostBySite {
    /// For the sites of `analysis`.
    pub fn new(analysis: &Analysis) -> Self {
        let suppressed = Sums::new(analysis.processes.iter().flat_map(|process| &process.suppressed_lost));
        Self { has_leak_scan: analysis.has_leak_scan(), suppressed }
    }

    /// The suppressed lost bytes of `site`, unless its lost figures mean nothing. They mean nothing if they are 0 and some
    /// of its live bytes were in a process that was not scanned.
    pub fn suppressed_bytes(&self, site: &Site) -> Option<u64> {
        let Totals { live_bytes, lost_blocks, reachable_bytes, .. } = site.totals;
        let suppressed = self.suppressed.0.get(&(site.stack, site.regions)).map_or(0, |sum| sum.lost_bytes);
        let is_known = lost_blocks != 0 || live_bytes <= reachable_bytes.saturating_add(suppressed);
        (self.has_leak_scan && site.kind == Kind::Heap && is_known).then_some(suppressed)
    }
}

impl Analysis {
    /// Moves the lost blocks that are marked as suppressed to [`Process::suppressed_lost`], and takes them off the totals.
    pub fn discount_suppressed(&mut self) {
        let mut all = Vec::new();
        for process in &mut self.processes {
            let suppressed: Vec<_> = process.lost.extract_if(.., |lost| lost.is_suppressed).collect();
            process.discount(&suppressed);
            process.suppressed_lost.extend(&suppressed);
            all.extend(suppressed);
        }
        take_off(&mut self.sites, &all);
    }

    /// Forgets what the scans took for lost in the processes that turn out to have had an incomplete heap, or no exit.
    pub(crate) fn discount_unreliable(&mut self) {
        let mut all = Vec::new();
        for process in self.processes.iter_mut().filter(|process| process.why_unscanned().is_some()) {
            let lost = std::mem::take(&mut process.lost);
            process.discount(&lost);
            all.extend(lost);
        }
        take_off(&mut self.sites, &all);
    }

    /// Whether it is known of any process what it has lost.
    pub fn has_leak_scan(&self) -> bool {
        self.processes.iter().any(|process| process.why_unscanned().is_none())
    }

    /// What its processes have lost together, if that is known of all that can lose any.
    pub fn all_lost_bytes(&self) -> Option<u64> {
        let is_known =
            self.has_leak_scan() && self.processes.iter().all(|process| process.scan_gap().is_none());
        is_known.then(|| {
            self.processes.iter().map(|process| process.totals(Kind::Heap)).sum::<Totals>().lost_bytes
        })
    }

    /// The most telling reason, if it is not known of any process what it has lost.
    pub fn why_no_leak_scan(&self) -> Option<Unscanned> {
        self.processes.iter().map(Process::why_unscanned).min()?
    }
}

fn take_off(sites: &mut Sites, lost: &[LostBlocks]) {
    if !lost.is_empty() {
        let mut sums = Sums::new(lost);
        sites.change_lost(|site| sums.take_off(site));
    }
}
