//! A process image, as reports show it.

use std::collections::BTreeMap;

use memline_compat::heap_trace::TraceLog;

use crate::text::file_name;
use crate::{
    Arena, Caveat, Census, Device, HeapBreakdown, ImageKey, Kind, LeakScan, Level, LostBlocks, Memory,
    ModuleId, PeakEvidence, Region, RegionPath, Rss, Series, ShownLedger, Site, StackId, Totals,
};

/// Less memory than this outside the heap is what any runtime keeps.
pub(crate) const NOTABLE_OUTSIDE_HEAP_BYTES: u64 = 16 << 20;

/// How a process image ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// It exited with this code.
    Exit(u32),
    /// It became another program.
    Exec,
    /// This signal killed it.
    Signal(u32),
    /// The kernel killed it for want of memory.
    OutOfMemory,
    /// A stack overflowed, and this signal followed.
    StackOverflow(u32),
    /// It had not ended when it was last seen.
    Running,
    /// It was running when a snapshot froze its figures.
    Snapshot,
    /// `memline attach` left it running.
    Detached,
    /// It is gone, and nobody saw how.
    #[default]
    Unknown,
}

impl Ending {
    /// Whether it is anything but an exit, an exec, or an end that memline was asked to make of its figures.
    pub fn is_abnormal(self) -> bool {
        !matches!(self, Self::Exit(_) | Self::Exec | Self::Snapshot | Self::Detached)
    }

    /// Decodes a status from `waitpid` that says the process ended.
    pub(crate) fn from_status(status: i32) -> Self {
        match status as u32 & 0x7f {
            0 => Self::Exit(status as u32 >> 8 & 0xff),
            signal => Self::Signal(signal),
        }
    }
}

/// A thread, and how much stack it used.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The thread.
    pub tid: u32,
    /// Its last known name.
    pub name: String,
    /// From the top of its stack to the deepest point written.
    pub peak_bytes: u64,
    /// Whether `peak_bytes` was measured before the thread's end, and so may be too low.
    pub lower_bound: bool,
    /// The size of its stack, unless that has no limit.
    pub size_bytes: Option<u64>,
    /// The deepest call that was seen, or the overflow, and how deep it was.
    pub deepest_call: Option<(StackId, u64)>,
    /// Whether its stack overflowed.
    pub overflowed: bool,
}

/// The most that a process is known to have held since the point before.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// When, since the run began.
    pub at_ns: u64,
    /// The most live bytes of each kind.
    pub bytes: [u64; Kind::ALL.len()],
    /// The highest RSS.
    pub rss_bytes: Option<u64>,
}

/// One process image.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The machine.
    pub host: String,
    /// Its rank in a job, which its descendants share.
    pub rank: Option<u32>,
    /// The rank of the `memline run` that started it. With a launcher inside each rank it differs from `rank`.
    pub run_rank: Option<u32>,
    /// The process.
    pub pid: u32,
    /// Its parent.
    pub parent_pid: u32,
    /// How many images with this number came before it on the machine.
    pub ordinal: u32,
    /// When it began, on the machine's monotonic clock.
    pub started_ns: u64,
    /// Its arguments. For a program that was not seen, only its path may be known.
    pub command: Vec<String>,
    /// The path of the file that it runs, if that is known.
    pub executable: Option<String>,
    /// The [bit](crate::HeapAllocator::bit) of each allocator that its heap's blocks came from.
    pub allocators: u64,
    /// The bits of those that it called by another way than the exported `malloc`.
    pub hooked_allocators: u64,
    /// Every file that it had loaded, in the order of its image, for [`CallTree::module`](crate::CallTree::module).
    pub modules: Vec<ModuleId>,
    /// How it ended.
    pub ending: Ending,
    /// Whether its own program ended it with a signal, as a pool does with idle workers, and then exited with 0.
    pub is_dismissed: bool,
    /// Whether the recorder ran in it.
    pub seen: bool,
    /// Whether calls of its own are known to be missing from `memory`.
    pub partial: bool,
    /// The warnings that are about it.
    pub caveats: Vec<Caveat>,
    /// Whether its figures were read while it ran.
    pub approximate: bool,
    /// If `memline attach` came to it while it ran: the anonymous memory that it had resident then.
    pub before_attach_bytes: Option<u64>,
    /// Its figures, for each kind that it was seen to use.
    pub memory: BTreeMap<Kind, Memory>,
    /// Its heap by sizes and by threads, unless its profile is of version 0.1.0.
    pub breakdown: Option<HeapBreakdown>,
    /// The accelerators that it used.
    pub devices: Vec<Device>,
    /// Whether it began as a fork's copy of its parent.
    pub forked: bool,
    /// Its resident memory, if that was sampled.
    pub rss: Option<Rss>,
    /// What it tells of its own and other processes' peaks.
    pub peak_evidence: PeakEvidence,
    /// What the C library had in use at its end, if that was recorded.
    pub census: Option<Census>,
    /// How its leak scan went, unless it was not seen or its profile is older than the scan.
    pub leak_scan: Option<LeakScan>,
    /// Its heap's lost blocks. A stack may have several entries.
    pub lost: Vec<LostBlocks>,
    /// The lost blocks that a suppression covers. They are in none of its totals.
    pub suppressed_lost: Vec<LostBlocks>,
    /// Its shared pool, if that was sampled.
    pub pool: Option<Series>,
    /// Its threads, in the order in which they began.
    pub threads: Vec<Thread>,
    /// How many ended threads, with small stacks, are left out of `threads`.
    pub dropped_threads: u64,
    /// When its timeline starts, since the run began.
    pub timeline_start_ns: u64,
    /// Its memory over time.
    pub timeline: Vec<Point>,
    /// The moment that [`Query::when`](crate::Query::when) picks, if the process was running then.
    pub moment: Option<Level>,
    /// The first and the last moment of the stretch that the query asks about.
    pub stretch: Option<[Level; 2]>,
    /// The ledger that the query asks about.
    pub ledger: Option<ShownLedger>,
    /// Whether it is among those that are [detailed](crate::Query::detailed).
    pub is_detailed: bool,
    /// Who held its memory over time.
    pub history: crate::History,
    /// The figures of each of its labels.
    pub regions: Vec<Region>,
    /// For each thread that was in a region at the end, the regions. The main thread's are first.
    pub open_regions: Vec<RegionPath>,
    /// Its arenas, by name.
    pub arenas: Vec<Arena>,
    /// The last trace that it ended.
    pub last_trace: Option<TraceLog>,
    /// Unless it exited with 0: the few sites that held most at its end, the largest first.
    pub largest_sites: Vec<Site>,
    /// With [`Query::sites_by_process`](crate::Query::sites_by_process): its sites. A stack may have several.
    pub sites: Vec<Site>,
}

impl Process {
    /// What tells its image from every other.
    pub fn key(&self) -> ImageKey {
        ImageKey { host: self.host.clone(), pid: self.pid, started_ns: self.started_ns }
    }

    /// Its figures for `kind`, which are zero if it was not seen to use any.
    pub fn totals(&self, kind: Kind) -> Totals {
        self.memory.get(&kind).map(|memory| memory.totals).unwrap_or_default()
    }

    /// Its resident anonymous memory that is not heap, if that is both large and more than the heap.
    pub fn outside_heap_bytes(&self) -> Option<u64> {
        let bytes = self.rss.filter(|_| self.seen)?.outside_heap_bytes();
        (bytes > NOTABLE_OUTSIDE_HEAP_BYTES.max(self.totals(Kind::Heap).at_peak_bytes)).then_some(bytes)
    }

    /// Its RSS when it was last sampled, or 0.
    pub fn last_rss_bytes(&self) -> u64 {
        self.timeline.iter().rev().find_map(|point| point.rss_bytes).unwrap_or(0)
    }

    /// Merges neighbouring points of its timeline until there are at most `count`.
    pub fn coarsen_timeline(&mut self, count: usize) {
        let merge = |earlier: Point, later: Point| Point {
            at_ns: later.at_ns,
            bytes: std::array::from_fn(|kind| earlier.bytes[kind].max(later.bytes[kind])),
            rss_bytes: earlier.rss_bytes.max(later.rss_bytes),
        };
        let runs = self.timeline.chunks(self.timeline.len().div_ceil(count).max(1));
        self.timeline = runs.filter_map(|run| run.iter().copied().reduce(merge)).collect();
    }

    /// Orders the processes of a rank, so that its program comes above wrappers and helpers.
    pub(crate) fn importance(&self) -> impl Ord {
        (
            self.ending != Ending::Exec,
            self.rss.map(|rss| rss.series.peak_bytes),
            self.totals(Kind::Heap).at_peak_bytes,
        )
    }

    /// A name for it that is unique in the profile.
    pub fn id(&self) -> String {
        format!("{}-{}-{}", self.host, self.pid, self.ordinal)
    }

    /// Its first argument, without the further words of a title that was given in its place.
    pub fn started_as(&self) -> Option<&str> {
        let first = self.command.first()?.as_str();
        let is_file = self.executable.as_deref().is_some_and(|path| file_name(path) == file_name(first));
        let is_path = first.starts_with(['/', '.']) && !first.contains(" -");
        Some(if is_file || is_path { first } else { first.split(char::is_whitespace).next()? })
    }

    /// The last part of its program's path.
    pub fn program(&self) -> &str {
        self.started_as().map_or("a process", file_name)
    }
}
