//! A process in the JSON report.

use std::collections::{BTreeMap, BTreeSet};

use memline_analysis::{
    Analysis, Ending, HeapAllocator, Kind, Memory, Process, Rss, Series, ShownLedger, SizeRange,
    StaticVariable, Thread, ThreadShare, Totals, sizes,
};
use serde::Serialize;

use super::devices::DeviceEntry;
use super::leaks::{LostFigures, ScanEntry};
use super::regions::ArenaEntry;
use super::stack::{Stack, Stacks};
use super::{SiteFigures, seconds};

const SIGKILL: u32 = 9;

#[derive(Serialize)]
pub(super) struct ProcessEntry<'a> {
    id: String,
    pid: u32,
    parent_pid: Option<u32>,
    host: &'a str,
    rank: Option<u32>,
    command: &'a [String],
    executable: Option<&'a str>,
    allocators: Vec<&'static str>,
    ended: &'static str,
    dismissed: bool,
    exit_code: Option<u32>,
    signal: Option<u32>,
    seen: bool,
    approximate: bool,
    before_attach_bytes: Option<u64>,
    memory: BTreeMap<&'static str, MemoryEntry>,
    heap_sizes: Option<Vec<SizeEntry>>,
    heap_by_thread: Option<Vec<ThreadHeapEntry<'a>>>,
    leak_scan: ScanEntry,
    devices: Vec<DeviceEntry<'a>>,
    rss: Option<RssEntry<'a>>,
    shared_pool: Option<SeriesEntry>,
    threads: Vec<ThreadEntry<'a>>,
    omitted_threads: u64,
    arenas: Vec<ArenaEntry<'a>>,
    open_regions: Vec<Vec<&'a str>>,
    timeline: Timeline,
    #[serde(skip_serializing_if = "Option::is_none")]
    moment_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stretch_seconds: Option<[f64; 2]>,
}

impl<'a> ProcessEntry<'a> {
    pub(super) fn new(process: &'a Process, analysis: &'a Analysis, stacks: &'a Stacks<'a>) -> Self {
        let (ended, exit_code, signal) = match process.ending {
            Ending::Exit(code) => ("exit", Some(code), None),
            Ending::Exec => ("exec", None, None),
            Ending::Signal(signal) => ("signal", None, Some(signal)),
            Ending::OutOfMemory => ("oom", None, Some(SIGKILL)),
            Ending::StackOverflow(signal) => ("stack_overflow", None, Some(signal)),
            Ending::Running => ("running", None, None),
            Ending::Snapshot => ("snapshot", None, None),
            Ending::Detached => ("detached", None, None),
            Ending::Unknown => ("unknown", None, None),
        };
        let memory = |(&kind, memory): (&Kind, &Memory)| {
            let lost = (kind == Kind::Heap).then(|| LostFigures::of_process(process));
            (kind.name(), MemoryEntry { lost, ..memory.into() })
        };
        Self {
            id: process.id(),
            pid: process.pid,
            parent_pid: Some(process.parent_pid).filter(|&pid| pid != 0),
            host: &process.host,
            rank: process.rank,
            command: &process.command,
            executable: process.executable.as_deref(),
            allocators: HeapAllocator::among(process.allocators).map(HeapAllocator::name).collect(),
            ended,
            dismissed: process.is_dismissed,
            exit_code,
            signal,
            seen: process.seen,
            approximate: process.approximate,
            before_attach_bytes: process.before_attach_bytes,
            memory: process.memory.iter().map(memory).collect(),
            heap_sizes: process
                .breakdown
                .as_ref()
                .map(|_| sizes([process]).into_iter().map(Into::into).collect()),
            heap_by_thread: process
                .breakdown
                .as_ref()
                .map(|_| process.thread_shares().into_iter().map(Into::into).collect()),
            leak_scan: ScanEntry::new(process),
            devices: process.devices.iter().map(DeviceEntry::new).collect(),
            rss: process.rss.map(|rss| RssEntry::new(rss, process)),
            shared_pool: process.pool.map(Into::into),
            threads: process.threads.iter().map(|thread| ThreadEntry::new(thread, stacks)).collect(),
            omitted_threads: process.dropped_threads,
            arenas: process.arenas.iter().map(ArenaEntry::new).collect(),
            open_regions: process
                .open_regions
                .iter()
                .map(|&path| analysis.region_paths.labels(path))
                .collect(),
            timeline: Timeline::new(process),
            moment_seconds: process.moment.map(|level| seconds(level.at_ns)),
            stretch_seconds: process.stretch.map(|ends| ends.map(|level| seconds(level.at_ns))),
        }
    }
}

#[derive(Serialize)]
pub(super) struct MemoryEntry {
    allocations: u64,
    frees: u64,
    allocated_bytes: u64,
    freed_bytes: u64,
    live_bytes: u64,
    peak_bytes: u64,
    peak_error_bytes: u64,
    temporaries: u64,
    #[serde(flatten)]
    lost: Option<LostFigures>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    by_backing: BTreeMap<&'static str, SiteFigures>,
}

impl From<&Memory> for MemoryEntry {
    fn from(&Memory { totals, peak_error_bytes, ref by_backing }: &Memory) -> Self {
        Self {
            allocations: totals.allocations,
            frees: totals.allocations.saturating_sub(totals.live_blocks),
            allocated_bytes: totals.allocated_bytes,
            freed_bytes: totals.allocated_bytes.saturating_sub(totals.live_bytes),
            live_bytes: totals.live_bytes,
            peak_bytes: totals.at_peak_bytes,
            peak_error_bytes,
            temporaries: totals.temporaries,
            lost: None,
            by_backing: by_backing.iter().map(|(backing, &totals)| (backing.name(), totals.into())).collect(),
        }
    }
}

#[derive(Serialize)]
struct SizeEntry {
    up_to_bytes: u64,
    allocations: u64,
    allocated_bytes: u64,
}

impl From<SizeRange> for SizeEntry {
    fn from(SizeRange { most_bytes, blocks, bytes }: SizeRange) -> Self {
        Self { up_to_bytes: most_bytes, allocations: blocks, allocated_bytes: bytes }
    }
}

#[derive(Serialize)]
struct ThreadHeapEntry<'a> {
    tids: &'a [u32],
    names: BTreeSet<&'a str>,
    threads: u64,
    allocations: u64,
    allocated_bytes: u64,
    live_bytes: u64,
    at_peak_bytes: u64,
}

impl<'a> From<ThreadShare<'a>> for ThreadHeapEntry<'a> {
    fn from(ThreadShare { tids, names, count, totals }: ThreadShare<'a>) -> Self {
        let Totals { allocations, allocated_bytes, live_bytes, at_peak_bytes, .. } = totals;
        Self { tids, names, threads: count, allocations, allocated_bytes, live_bytes, at_peak_bytes }
    }
}

#[derive(Serialize)]
struct SeriesEntry {
    samples: u32,
    mean_bytes: Option<u64>,
    peak_bytes: u64,
}

impl From<Series> for SeriesEntry {
    fn from(Series { samples, mean_bytes, peak_bytes, .. }: Series) -> Self {
        Self { samples, mean_bytes: (samples != 0).then_some(mean_bytes), peak_bytes }
    }
}

#[derive(Serialize)]
struct RssEntry<'a> {
    #[serde(flatten)]
    series: SeriesEntry,
    peak_error_bytes: Option<u64>,
    memline_bytes: u64,
    pss_peak_bytes: Option<u64>,
    outside_heap_bytes: Option<u64>,
    ledger: Option<LedgerEntry<'a>>,
}

impl<'a> RssEntry<'a> {
    fn new(
        rss @ Rss { series, peak_error_bytes, own_bytes, pss_peak_bytes, .. }: Rss,
        process: &'a Process,
    ) -> Self {
        Self {
            series: series.into(),
            peak_error_bytes,
            memline_bytes: own_bytes,
            pss_peak_bytes,
            outside_heap_bytes: process.seen.then(|| rss.outside_heap_bytes()),
            ledger: process.ledger.as_ref().map(Into::into),
        }
    }
}

#[derive(Serialize)]
struct LedgerEntry<'a> {
    at_seconds: f64,
    rss_bytes: u64,
    live_heap_bytes: u64,
    allocator_slack_bytes: u64,
    anonymous_bytes: u64,
    file_bytes: u64,
    shared_bytes: u64,
    stack_bytes: u64,
    code_bytes: u64,
    inherited_bytes: u64,
    hugetlb_bytes: u64,
    lazily_freed_bytes: Option<u64>,
    copied_bytes: Option<u64>,
    before_attach_bytes: Option<u64>,
    remainder_bytes: i64,
    memline_bytes: u64,
    transparent_huge_bytes: Option<u64>,
    static_variables: Option<Vec<VariableEntry<'a>>>,
}

#[derive(Serialize)]
struct VariableEntry<'a> {
    name: Option<&'a str>,
    module: &'a str,
    size_bytes: Option<u64>,
    resident_bytes: u64,
}

impl<'a> From<&'a ShownLedger> for LedgerEntry<'a> {
    fn from(ShownLedger { rows: ledger, variables, .. }: &'a ShownLedger) -> Self {
        let variable =
            |&StaticVariable { ref name, ref module, size_bytes, resident_bytes }: &'a StaticVariable| {
                VariableEntry { name: name.as_deref(), module, size_bytes, resident_bytes }
            };
        // Version 0.1.0 measured none of these.
        let is_new = ledger.transparent_huge_bytes.is_some();
        Self {
            at_seconds: seconds(ledger.at_ns),
            rss_bytes: ledger.total_bytes.saturating_sub(ledger.own_bytes),
            live_heap_bytes: ledger.live_heap_bytes,
            allocator_slack_bytes: ledger.allocator_slack_bytes,
            anonymous_bytes: ledger.anonymous_bytes,
            file_bytes: ledger.file_bytes,
            shared_bytes: ledger.shared_bytes,
            stack_bytes: ledger.stack_bytes,
            code_bytes: ledger.code_bytes,
            inherited_bytes: ledger.inherited_bytes,
            hugetlb_bytes: ledger.hugetlb_bytes,
            lazily_freed_bytes: is_new.then_some(ledger.lazily_freed_bytes),
            copied_bytes: is_new.then_some(ledger.copied_bytes),
            before_attach_bytes: is_new.then_some(ledger.before_attach_bytes),
            remainder_bytes: ledger.remainder_bytes(),
            memline_bytes: ledger.own_bytes,
            transparent_huge_bytes: ledger.transparent_huge_bytes,
            static_variables: is_new.then(|| variables.iter().map(variable).collect()),
        }
    }
}

#[derive(Serialize)]
struct ThreadEntry<'a> {
    name: &'a str,
    tid: u32,
    stack_peak_bytes: u64,
    stack_size_bytes: Option<u64>,
    lower_bound: bool,
    overflowed: bool,
    deepest_call: Option<DeepestCall<'a>>,
}

#[derive(Serialize)]
struct DeepestCall<'a> {
    depth_bytes: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

impl<'a> ThreadEntry<'a> {
    fn new(thread: &'a Thread, stacks: &'a Stacks<'a>) -> Self {
        Self {
            name: &thread.name,
            tid: thread.tid,
            stack_peak_bytes: thread.peak_bytes,
            stack_size_bytes: thread.size_bytes,
            lower_bound: thread.lower_bound,
            overflowed: thread.overflowed,
            deepest_call: thread
                .deepest_call
                .map(|(id, depth_bytes)| DeepestCall { depth_bytes, stack: stacks.of(id) }),
        }
    }
}

/// Columns of equal length.
#[derive(Serialize)]
struct Timeline {
    seconds: Vec<f64>,
    memory: BTreeMap<&'static str, Vec<u64>>,
    rss: Vec<Option<u64>>,
}

impl Timeline {
    fn new(process: &Process) -> Self {
        let points = || process.timeline.iter();
        Self {
            seconds: points().map(|point| seconds(point.at_ns)).collect(),
            memory: process
                .memory
                .keys()
                .map(|&kind| (kind.name(), points().map(|point| point.bytes[kind as usize]).collect()))
                .collect(),
            rss: points().map(|point| point.rss_bytes).collect(),
        }
    }
}
