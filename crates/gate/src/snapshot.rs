//! What is left of a profile without all that changes from one run or build to the next.

use std::collections::{BTreeMap, BTreeSet};

use memline_analysis::{Cost, Kind, Ledger, Process, Rss, Site, Totals};
use rustc_hash::FxHashMap;

use crate::location::stable_name;
use crate::measure::{Concern, Holder, Reading, is_narrow, measure};
use crate::processes::{is_too_early, left_by_dismissed, never_exits};
use crate::{Aspect, Doubt, MachineCode, Metric, Reason, Scope, Subject, Tolerances};

/// An owner is minor if it has less than one in so many of each of its kind's figures.
const MINOR_SHARE: u64 = 1000;
/// How many of a line's largest sites are looked at, if they are equal.
const MAX_TIES: usize = 32;

/// The figures of a profile by program, and their owners by function.
pub struct Snapshot<'a> {
    /// The profile, unless this is a saved baseline.
    pub subject: Option<&'a Subject<'a>>,
    /// Why its figures are not the whole truth.
    pub doubts: Vec<Doubt>,
    /// Why it cannot serve as a baseline: the run was sampled, or was not a whole one.
    pub flaw: Option<Doubt>,
    pub(crate) programs: BTreeMap<String, Program<'a>>,
}

/// A figure of a program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A metric of its processes.
    Process(Metric),
    /// A metric of the region with this label.
    Region(String, Metric),
    /// The stack mark of the threads with this name.
    Thread(String),
    /// This row of the RSS ledger.
    Ledger(&'static str),
}

impl Part {
    /// Whether it counts blocks. All others are bytes.
    pub fn is_count(&self) -> bool {
        matches!(self, Self::Process(metric) | Self::Region(_, metric) if metric.is_count())
    }
}

/// All processes of one program.
#[derive(Default)]
pub(crate) struct Program<'a> {
    /// Each metric in the process where it is highest, if that is known. A kind that was not used has none.
    pub(crate) figures: BTreeMap<Metric, Option<u64>>,
    /// The metrics of which memline could see only a part, or nothing.
    pub(crate) incomplete: BTreeSet<Metric>,
    /// The highest figure of each region, thread and row of the ledger. A saved baseline has none.
    pub(crate) parts: Option<BTreeMap<Part, u64>>,
    /// The lines of each function that owns sites, in the order of the source.
    pub(crate) owners: BTreeMap<(Kind, String), Vec<Line<'a>>>,
    /// Whether the minor owners are left out.
    pub(crate) is_abridged: bool,
    /// Whether it is not known what its owners have lost.
    pub(crate) is_unscanned: bool,
    /// The bits of the allocators that it called by another way than the exported `malloc`.
    pub(crate) hooked_allocators: u64,
}

/// One line that owns sites.
#[derive(Default)]
pub(crate) struct Line<'a> {
    /// The totals of its sites, over all processes.
    pub(crate) totals: Totals,
    /// The function that calls it in its largest site.
    pub(crate) caller: String,
    /// The name of its source file, if that is known. A saved baseline has it only where several functions have one name.
    pub(crate) file: Option<String>,
    /// Its sites. A saved baseline has none.
    pub(crate) sites: Vec<&'a Site>,
}

impl<'a> Snapshot<'a> {
    /// The figures of each kind in `subject`, its owners, and `others` of its metrics.
    pub fn new(subject: &'a Subject<'a>, code: &mut MachineCode, others: &[Metric]) -> Self {
        let estimates = || {
            Doubt::new(
                Reason::Sampled,
                "the figures are estimates, since calls were sampled; `memline report` has their margins"
                    .into(),
            )
        };
        let estimates = subject.analysis.sampling.is_some().then(estimates);
        let flaw = subject.why_atypical().or(estimates.clone());
        let mut doubts: Vec<_> = subject.analysis.blind_spots().map(Doubt::from).chain(estimates).collect();
        doubts.extend(flaw.clone().filter(|flaw| !doubts.contains(flaw)));
        let mut snapshot = Self { subject: Some(subject), doubts, flaw, programs: BTreeMap::new() };
        for (name, processes) in subject.programs() {
            let mut program =
                Program { parts: Some(parts(&processes)), ..Program::with_owners(subject, &processes) };
            let is_used = |kind: &Kind| {
                *kind == Kind::Heap || processes.iter().any(|process| process.memory.contains_key(kind))
            };
            let kinds = Kind::ALL.into_iter().filter(is_used);
            let of_kinds = kinds
                .flat_map(|kind| Aspect::of_process(kind).map(move |aspect| Metric::Memory(kind, aspect)));
            for metric in
                of_kinds.chain(others.iter().copied().filter(|metric| !matches!(metric, Metric::Memory(..))))
            {
                if !(metric.is_leak() && never_exits(&processes) || is_too_early(metric, &processes)) {
                    let scope = Scope::of_program(name);
                    let (readings, concern) =
                        (measure(subject, code, metric, &scope), Concern::new(metric, &scope));
                    if processes.iter().any(|process| concern.caveats(process).next().is_some()) {
                        program.incomplete.insert(metric);
                    }
                    program.figures.insert(
                        metric,
                        readings.ok().and_then(|readings| highest(subject, &processes, &readings, metric)),
                    );
                }
            }
            snapshot.programs.insert(name.to_owned(), program);
        }
        snapshot
    }

    /// Whether it is known of each program that exits what it has lost.
    pub fn knows_all_lost(&self) -> bool {
        let knows = |program: &Program| {
            let has =
                |aspect| matches!(program.figures.get(&Metric::Memory(Kind::Heap, aspect)), Some(Some(_)));
            (has(Aspect::Lost), has(Aspect::Leaked))
        };
        let each = || self.programs.values().map(knows);
        each().any(|(lost, _)| lost) && each().all(|(lost, leaked)| lost || !leaked)
    }

    /// A metric that some program must have to be held to `tolerances` and lacks, and that program.
    ///
    /// What memline cannot see in a program at all is not required, unless it was named.
    pub fn unknown_among(&self, tolerances: &Tolerances) -> Option<(Metric, &str)> {
        self.programs.iter().find_map(|(name, program)| {
            let is_required = |metric: &&Metric| match metric {
                _ if tolerances.are_named => true,
                &&Metric::LOST => false,
                Metric::RssPeak => !program.incomplete.is_empty(),
                _ => !program.incomplete.contains(metric),
            };
            let mut required = tolerances.metrics.keys().filter(is_required);
            Some((*required.find(|metric| program.figures.get(metric) == Some(&None))?, name.as_str()))
        })
    }
}

fn highest(subject: &Subject, processes: &[&Process], readings: &[Reading], metric: Metric) -> Option<u64> {
    let mut figures = readings.iter().map(|reading| reading.figure);
    match metric {
        // Without names, no suppression has been applied.
        _ if metric.is_leak() && subject.lacks_names() => None,
        // A worker that its program ended may exit first in the next run, and lose what it had.
        Metric::LOST
            if processes.iter().any(|process| process.unheld_threads() != 0 || process.is_dismissed) =>
        {
            None
        }
        Metric::Memory(kind, Aspect::Leaked) => {
            figures.try_fold(left_by_dismissed(processes, kind), |most, figure| Some(figure?.max(most)))
        }
        Metric::Memory(..) => figures.try_fold(0, |most, figure| Some(figure?.max(most))),
        // The samples may have missed most of a short program that the recorder was not in.
        Metric::RssPeak => (readings.iter())
            .filter_map(|reading| match reading.holder {
                Holder::Process(process) if !process.seen => reading.most.or(reading.figure),
                _ => reading.figure,
            })
            .max()
            .filter(|&most| is_narrow(figures.flatten().max().unwrap_or(0), most)),
        _ => figures.flatten().max(),
    }
}

impl<'a> Program<'a> {
    /// The owners of `processes`, and nothing else.
    pub(crate) fn with_owners(subject: &Subject<'a>, processes: &[&'a Process]) -> Self {
        let mut lines = FxHashMap::<_, Line>::default();
        for site in processes.iter().flat_map(|process| &process.sites) {
            let line = lines.entry((site.kind, subject.owners.line(site.stack))).or_default();
            line.totals += site.totals;
            line.sites.push(site);
        }
        let mut named: Vec<_> = (lines.into_iter())
            .filter_map(|((kind, _), line)| {
                let describe = |site: &&Site| {
                    let owner = subject.owners.describe(**site);
                    let name = owner.frame.as_ref().map_or_else(|| "(no stack)".into(), stable_name);
                    let caller = owner.callers.iter().map(stable_name).find(|caller| *caller != name);
                    (
                        caller.unwrap_or_default(),
                        name,
                        owner.frame.map(|frame| (frame.file, frame.line, frame.offset)),
                    )
                };
                // The order of the sites is that of one run, so their callers' names break a tie.
                let most = line.sites.iter().map(|site| site.totals.allocated_bytes).max()?;
                let largest = line.sites.iter().filter(|site| site.totals.allocated_bytes == most);
                let (caller, name, order) = largest.take(MAX_TIES).map(describe).min()?;
                let file = order.and_then(|(file, ..)| Some(file?.rsplit('/').next()?.to_owned()));
                Some(((kind, name), order, Line { caller, file, ..line }))
            })
            .collect();
        named.sort_by(|(_, one, line), (_, other, its)| (&line.file, one).cmp(&(&its.file, other)));
        let lacks_scan = |process: &&Process| process.scan_gap().is_some() || process.unheld_threads() != 0;
        let mut program = Self {
            is_unscanned: processes.iter().any(lacks_scan),
            hooked_allocators: hooked_allocators(processes),
            ..Self::default()
        };
        named.into_iter().for_each(|(key, _, line)| program.owners.entry(key).or_default().push(line));
        program
    }

    pub(crate) fn uses(&self, kind: Kind) -> bool {
        self.figures.keys().any(|metric| matches!(metric, Metric::Memory(used, _) if *used == kind))
    }

    /// A function that tells whether an owner of some kind, with some figures, leaks nothing and hardly counts.
    pub(crate) fn is_minor(&self) -> impl Fn(Kind, Totals) -> bool + use<> {
        let mut wholes = BTreeMap::<_, Totals>::new();
        self.owners.iter().for_each(|((kind, _), lines)| *wholes.entry(*kind).or_default() += sum(lines));
        move |kind, totals| {
            let whole = wholes.get(&kind).copied().unwrap_or_default();
            let is_small = |cost: Cost| cost.of(&totals) <= cost.of(&whole) / MINOR_SHARE;
            totals.live_bytes | totals.lost_bytes == 0
                && [Cost::AtPeak, Cost::Allocations, Cost::Bytes].into_iter().all(is_small)
        }
    }
}

/// The bits of the allocators that any of `processes` called by another way than the exported `malloc`.
pub(crate) fn hooked_allocators(processes: &[&Process]) -> u64 {
    processes.iter().fold(0, |set, process| set | process.hooked_allocators)
}

/// Whether the `lines` of one name are those of several functions, as static functions in several files are.
pub(crate) fn are_namesakes(lines: &[Line]) -> bool {
    lines.iter().all(|line| line.file.is_some()) && lines.windows(2).any(|pair| pair[0].file != pair[1].file)
}

pub(crate) fn sum(lines: &[Line]) -> Totals {
    lines.iter().map(|line| line.totals).sum()
}

fn parts(processes: &[&Process]) -> BTreeMap<Part, u64> {
    let mut parts = BTreeMap::new();
    let mut raise = |part, figure: u64| {
        parts.entry(part).and_modify(|most| *most = figure.max(*most)).or_insert(figure);
    };
    for process in processes {
        for thread in &process.threads {
            // The main thread is named after the program, which may have been renamed.
            raise(
                Part::Thread(if thread.tid == process.pid { "main".into() } else { thread.name.clone() }),
                thread.peak_bytes,
            );
        }
        for (region, memory) in
            process.regions.iter().flat_map(|region| region.memory.iter().map(move |memory| (region, memory)))
        {
            let figures = [
                (Aspect::Peak, memory.peak_bytes),
                (Aspect::Allocations, memory.allocations),
                (Aspect::Allocated, memory.allocated_bytes),
            ];
            for (aspect, figure) in figures {
                let label = String::from_utf8_lossy(&region.label).into_owned();
                raise(Part::Region(label, Metric::Memory(memory.kind(), aspect)), figure);
            }
        }
    }
    // A ledger from well below the peak would be compared with another state of the program.
    let near_peak =
        |rss: Rss| rss.ledger.filter(|ledger| ledger.program_bytes() >= rss.series.peak_bytes / 10 * 9);
    let ledgers = processes.iter().filter_map(|process| near_peak(process.rss?));
    let largest = ledgers.max_by_key(|ledger| ledger.total_bytes);
    largest.iter().flat_map(Ledger::rows).for_each(|(row, bytes)| raise(Part::Ledger(row), bytes));
    parts
}
