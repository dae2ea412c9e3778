//! The JSON report. Its field names are a promise: `docs/json.md` describes them.

mod devices;
mod job;
mod leaks;
mod process;
mod regions;
mod stack;

use std::cell::LazyCell;
use std::io::{self, Write};

use memline_analysis::{Analysis, Api, Backing, Cost, Kind, OwnerFinder, Sampling, Totals};
use serde::{Serialize, Serializer};

use self::devices::{DeviceName, HoldersEntry};
use self::job::{JobEntry, KillEntry, NodeEntry};
use self::leaks::{Leaks, SiteLeaks};
use self::process::ProcessEntry;
use self::regions::RegionEntry;
use self::stack::{Stack, Stacks};

const SCHEMA: u32 = 1;

/// Writes `analysis` with the `top` sites that rank highest by `cost`. If it `is_compact`, each frame is written once.
pub fn write(
    analysis: &Analysis,
    cost: Cost,
    top: usize,
    is_compact: bool,
    mut out: impl Write,
) -> io::Result<()> {
    let stacks = &Stacks::new(&analysis.stacks, is_compact);
    let stack = |id| stacks.of(id);
    let (leaks, owners) =
        (Leaks::new(analysis, stacks), LazyCell::new(|| OwnerFinder::new(&analysis.stacks)));
    let mut frames = analysis.stacks.all_frames().flat_map(|frame| analysis.stacks.frames_at(frame));
    let has_operators = frames.any(|frame| frame.operator().is_some());
    let has_resizes =
        analysis.sampling.is_none() && analysis.processes.iter().any(|process| process.breakdown.is_some());
    let knows_resizes = |kind| has_resizes && kind == Kind::Heap;
    let measured = Kind::ALL.map(|kind| TIMED_COSTS.map(|cost| analysis.has_measured(kind, cost)));
    let branch = |branch: memline_analysis::Site| Branch {
        kind: branch.kind.name(),
        regions: analysis.region_paths.labels(branch.regions),
        bytes: cost.of(&branch.totals),
        stack: stack(branch.stack),
    };
    let site = |site: memline_analysis::Site| Site {
        kind: site.kind.name(),
        backing: site.backing.map(Backing::name),
        allocator: site.allocator_name(),
        label: analysis.labels.text(site.label),
        operator: has_operators.then(|| owners.operator(site.stack)).flatten().map(|it| it.to_string()),
        device: site.device.map(Into::into),
        driver: analysis.stacks.driver_of(&site).map(Api::name),
        regions: analysis.region_paths.labels(site.regions),
        figures: site.totals.into(),
        margins: analysis.sampling_of(site.kind).map(|sampling| Margins::new(sampling, &site.totals)),
        resizes: knows_resizes(site.kind).then_some(site.totals.resizes),
        kept_bytes: knows_resizes(site.kind).then_some(site.totals.kept_bytes),
        timed: TimedFigures::new(&site, &measured),
        leaks: leaks.of(&site),
        stack: stack(site.stack),
    };
    let failure = |failure: &memline_analysis::Failure| Failure {
        kind: failure.kind.name(),
        regions: analysis.region_paths.labels(failure.regions),
        count: failure.count,
        largest_bytes: failure.largest_bytes,
        device: failure.device.map(Into::into),
        holders: failure.holders.map(|holders| HoldersEntry::new(holders, stacks)),
        stack: stack(failure.stack),
    };
    let growth = |growth: &memline_analysis::Growth| Growth {
        kind: growth.site.kind.name(),
        regions: analysis.region_paths.labels(growth.site.regions),
        host: &analysis.processes[growth.process].host,
        rank: analysis.processes[growth.process].rank,
        pid: analysis.processes[growth.process].pid,
        grown_bytes: growth.bytes,
        sites: (!growth.site.is_branch).then_some(growth.site_count),
        seconds: seconds(growth.duration_ns),
        stack: stack(growth.site.stack),
    };
    let sites = analysis.sites.top(|_| true, cost, top).map(site);
    let report = Report {
        schema: SCHEMA,
        complete: analysis.is_complete(),
        sampled: analysis.sampling.is_some(),
        sample_bytes: analysis.sampling.map(|sampling| sampling.sample_bytes),
        warnings: analysis
            .warnings
            .iter()
            .map(|notice| Warning { code: notice.warning.code(), message: &notice.message })
            .collect(),
        processes: analysis
            .processes
            .iter()
            .map(|process| ProcessEntry::new(process, analysis, stacks))
            .collect(),
        omitted_sites: analysis.sites.len() - sites.len(),
        sites: Streamed(sites),
        folded_branches: matches!(cost, Cost::AtMoment | Cost::Resident | Cost::Pinned).then(|| {
            analysis
                .branches
                .top(|_| true, cost, top)
                .filter(|it| cost.of(&it.totals) != 0)
                .map(branch)
                .collect()
        }),
        failed_allocations: analysis.failures.iter().map(failure).collect(),
        growing_sites: analysis.growth.iter().map(growth).collect(),
        nodes: analysis.nodes.iter().map(NodeEntry::new).collect(),
        job: analysis.job.as_ref().map(|job| JobEntry::new(job, analysis)),
        killed: analysis.kill.map(|kill| KillEntry::new(kill, analysis)),
        missing_ranks: analysis.job.as_ref().map_or(&[], |job| &job.roll.missing),
        regions: analysis.regions.iter().map(RegionEntry::new).collect(),
        stacks,
    };
    serde_json::to_writer(&mut out, &report)?;
    writeln!(out)
}

/// To the microsecond.
pub(crate) fn seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}

/// A list whose entries are made as they are written: those of a large profile would not fit in memory.
struct Streamed<Entries>(Entries);

impl<Entries: Iterator<Item: Serialize> + Clone> Serialize for Streamed<Entries> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize)]
struct Report<'a, Sites> {
    schema: u32,
    complete: bool,
    sampled: bool,
    sample_bytes: Option<u64>,
    warnings: Vec<Warning<'a>>,
    processes: Vec<ProcessEntry<'a>>,
    sites: Sites,
    omitted_sites: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    folded_branches: Option<Vec<Branch<'a>>>,
    failed_allocations: Vec<Failure<'a>>,
    growing_sites: Vec<Growth<'a>>,
    nodes: Vec<NodeEntry<'a>>,
    job: Option<JobEntry>,
    killed: Option<KillEntry<'a>>,
    missing_ranks: &'a [u32],
    regions: Vec<RegionEntry<'a>>,
    #[serde(flatten)]
    stacks: &'a Stacks<'a>,
}

#[derive(Serialize)]
struct Warning<'a> {
    code: &'a str,
    message: &'a str,
}

#[derive(Serialize)]
struct Site<'a> {
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    backing: Option<&'static str>,
    allocator: Option<&'static str>,
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<DeviceName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    driver: Option<&'static str>,
    regions: Vec<&'a str>,
    #[serde(flatten)]
    figures: SiteFigures,
    #[serde(flatten)]
    margins: Option<Margins>,
    resizes: Option<u64>,
    kept_bytes: Option<u64>,
    #[serde(flatten)]
    timed: TimedFigures,
    #[serde(flatten)]
    leaks: SiteLeaks<'a>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct SiteFigures {
    allocations: u64,
    allocated_bytes: u64,
    live_blocks: u64,
    live_bytes: u64,
    at_peak_bytes: u64,
    temporaries: u64,
}

impl From<Totals> for SiteFigures {
    fn from(
        Totals { allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries, .. }: Totals,
    ) -> Self {
        Self { allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries }
    }
}

const TIMED_COSTS: [Cost; 4] = [Cost::AtMoment, Cost::Grown, Cost::Resident, Cost::Pinned];

/// A site's figures from a moment or a ledger. Those of a time are there only if the query has one.
#[derive(Serialize)]
struct TimedFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    at_moment_bytes: Option<Option<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grown_bytes: Option<Option<u64>>,
    resident_bytes: Option<u64>,
    pinned_bytes: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partly_folded: bool,
}

impl TimedFigures {
    /// `measured` says which of the [`TIMED_COSTS`] each kind has.
    fn new(site: &memline_analysis::Site, measured: &[[bool; 4]]) -> Self {
        let figures: [_; 4] = std::array::from_fn(|place| {
            measured[site.kind as usize][place].then(|| site.known(TIMED_COSTS[place]))
        });
        let [at_moment_bytes, grown_bytes, resident, pinned] = figures;
        let partly_folded = TIMED_COSTS
            .iter()
            .zip(figures)
            .any(|(&cost, figure)| site.folded.has(cost) && figure.flatten().is_some());
        Self {
            at_moment_bytes,
            grown_bytes,
            resident_bytes: resident.flatten(),
            pinned_bytes: pinned.flatten(),
            partly_folded,
        }
    }
}

/// The light sites under one call.
#[derive(Serialize)]
struct Branch<'a> {
    kind: &'static str,
    regions: Vec<&'a str>,
    bytes: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

/// How far a sampled site's bytes may be from the truth.
#[derive(Serialize)]
struct Margins {
    allocated_error_bytes: Option<u64>,
    live_error_bytes: Option<u64>,
    at_peak_error_bytes: Option<u64>,
}

impl Margins {
    fn new(sampling: Sampling, totals: &Totals) -> Self {
        let [allocated_error_bytes, live_error_bytes, at_peak_error_bytes] =
            [Cost::Bytes, Cost::Live, Cost::AtPeak].map(|cost| sampling.margin(cost, totals));
        Self { allocated_error_bytes, live_error_bytes, at_peak_error_bytes }
    }
}

#[derive(Serialize)]
struct Failure<'a> {
    kind: &'static str,
    regions: Vec<&'a str>,
    count: u64,
    largest_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<DeviceName>,
    #[serde(flatten)]
    holders: Option<HoldersEntry<'a>>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct Growth<'a> {
    kind: &'static str,
    regions: Vec<&'a str>,
    host: &'a str,
    rank: Option<u32>,
    pid: u32,
    grown_bytes: u64,
    sites: Option<usize>,
    seconds: f64,
    #[serde(flatten)]
    stack: Stack<'a>,
}
