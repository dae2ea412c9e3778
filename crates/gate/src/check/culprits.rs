//! Finds the code that is answerable for a figure.

use std::cmp::Reverse;

use memline_analysis::{Backing, Cost, Kind, LostOwner, Process, Site};
use rustc_hash::FxHashMap;

use super::{Culprit, IndirectlyLost, Keeper};
use crate::measure::{Holder, Reading, SiteFilter};
use crate::processes::title;
use crate::{Aspect, Limit, Location, MachineCode, Metric, Name, Scope, Subject};

/// How many culprits a check keeps.
pub(super) const MAX_CULPRITS: usize = 10;

/// Paths to a culprit are told apart by so many callers, which a report shows.
const PATH_CALLERS: usize = 2;

impl Culprit {
    /// The code that is answerable for `site`, with no figures.
    pub(super) fn at(subject: &Subject, site: &Site) -> Self {
        let analysis = subject.analysis;
        Self {
            locations: subject.locations(site),
            via: subject.owners.describe(*site).via_text(),
            test: analysis.stacks.test_in(site.stack),
            regions: analysis.region_paths.labels(site.regions).into_iter().map(str::to_owned).collect(),
            ..Self::default()
        }
    }
}

pub(super) fn name(holder: &Holder) -> String {
    match holder {
        Holder::Process(process) => title(process),
        Holder::Region(process, label) => format!("region {label} of {}", title(process)),
        Holder::Thread(process, thread) => format!("thread {} of {}", thread.name, title(process)),
        Holder::Node(host, _) => format!("node {host}"),
        Holder::Function(files, id) => files.analysis.functions()[*id].name.clone(),
    }
}

/// The culprits of the readings that are `over`, of which the first is the worst; and how many more there are.
pub(super) fn find(
    subject: &Subject,
    code: &MachineCode,
    limit: &Limit,
    over: &[Reading],
) -> (Vec<Culprit>, usize) {
    let culprit = |amount, locations| Culprit { amount, locations, ..Culprit::default() };
    match (&over[0].holder, limit.metric) {
        (Holder::Function(..), Metric::StackFrame) => {
            let frames = over.iter().take(MAX_CULPRITS).filter_map(|reading| {
                let Holder::Function(files, id) = &reading.holder else { return None };
                Some(culprit(reading.least, vec![code.location(files, &files.analysis.functions()[*id])]))
            });
            (frames.collect(), over.len().saturating_sub(MAX_CULPRITS))
        }
        (Holder::Function(files, id), _) => {
            let mut steps = files.analysis.path(&files.analysis.functions()[*id]);
            steps.sort_by_key(|step| Reverse(step.bytes));
            let largest = steps.iter().take(MAX_CULPRITS).map(|step| {
                let location = step
                    .function
                    .map_or_else(|| Location::named(step.name), |function| code.location(files, function));
                culprit(step.bytes, vec![location])
            });
            (largest.collect(), steps.len().saturating_sub(MAX_CULPRITS))
        }
        (Holder::Thread(_, thread), _) => {
            // A call that was seen far above the mark is not what made it.
            let call = thread.deepest_call.filter(|&(_, depth)| depth > thread.peak_bytes / 2).map(
                |(stack, depth)| {
                    let site = subject.analysis.owners_of([stack])[0].main_site;
                    culprit(depth, subject.locations(&site))
                },
            );
            (Vec::from_iter(call), 0)
        }
        (Holder::Region(process, label), Metric::Memory(kind, aspect)) => {
            // Sites know their bytes at the process's peak, which may lie outside the region.
            let cost = if aspect.cost() == Cost::AtPeak { Cost::Bytes } else { aspect.cost() };
            let scope = Scope { region: Name::new(label).ok(), ..Scope::default() };
            let by = |cost| {
                owners(subject, &[process], &Limit { scope: scope.clone(), ..limit.clone() }, &[kind], cost)
            };
            // Growth that a clean exit has freed is still among what the process held at its peak.
            let explains = |(culprits, _): &(Vec<Culprit>, usize)| {
                culprits.iter().map(|culprit| culprit.amount).sum::<u64>() >= over[0].least
            };
            let held = [Cost::Live, Cost::AtPeak].into_iter().filter(|_| aspect == Aspect::Growth);
            held.map(by).find(explains).unwrap_or_else(|| by(cost))
        }
        (Holder::Process(process) | Holder::Region(process, _), _) => {
            of_processes(subject, &[process], limit)
        }
        (Holder::Node(_, processes), _) => of_processes(subject, processes, limit),
    }
}

fn of_processes(subject: &Subject, processes: &[&Process], limit: &Limit) -> (Vec<Culprit>, usize) {
    match limit.metric {
        Metric::LOST => lost_owners(subject, processes, &limit.scope),
        Metric::Memory(kind, aspect) => owners(subject, processes, limit, &[kind], aspect.cost()),
        _ => owners(subject, processes, limit, &[Kind::Heap, Kind::Mapped], Cost::AtPeak),
    }
}

/// The owners of directly lost blocks, each answerable for what hangs from those too.
fn lost_owners(subject: &Subject, processes: &[&Process], scope: &Scope) -> (Vec<Culprit>, usize) {
    let mut filter = SiteFilter::new(subject.analysis, scope);
    let lost = processes.iter().flat_map(|process| &process.lost).filter(|lost| filter.passes(&lost.site()));
    let owners = LostOwner::group(lost, |stack| subject.owners.path(stack, PATH_CALLERS));
    let part = |site: &Site| IndirectlyLost {
        bytes: site.totals.lost_bytes,
        blocks: site.totals.lost_blocks,
        locations: subject.locations(site),
    };
    let culprits = owners.iter().take(MAX_CULPRITS).map(|owner| Culprit {
        amount: owner.totals().lost_bytes,
        path_amount: Some(owner.main_bytes).filter(|&part| part != owner.totals().lost_bytes),
        indirect: owner.indirect.iter().take(MAX_CULPRITS).map(part).collect(),
        ..Culprit::at(subject, &owner.direct)
    });
    (culprits.collect(), owners.len().saturating_sub(MAX_CULPRITS))
}

fn owners(
    subject: &Subject,
    processes: &[&Process],
    Limit { scope, most, .. }: &Limit,
    kinds: &[Kind],
    cost: Cost,
) -> (Vec<Culprit>, usize) {
    let mut filter = SiteFilter::new(subject.analysis, scope);
    let mut paths = FxHashMap::<_, (u64, u64, &Site)>::default();
    for site in processes.iter().flat_map(|process| &process.sites) {
        let amount = cost.of(&site.totals);
        // Beside the heap, mappings stand for RSS, in which reserved addresses have no part.
        let is_idle = kinds.len() > 1 && site.backing == Some(Backing::Reserved)
            || kinds.len() == 1 && subject.is_of_backtrace(site);
        if amount != 0 && !is_idle && kinds.iter().any(|kind| kind.includes(site.kind)) && filter.passes(site)
        {
            let (sum, lost, largest) =
                paths.entry(subject.owners.path(site.stack, PATH_CALLERS)).or_insert((0, 0, site));
            *lost = lost.saturating_add(site.totals.lost_bytes.min(amount));
            *sum = sum.saturating_add(amount);
            if amount > cost.of(&largest.totals) {
                *largest = site;
            }
        }
    }
    let mut lines = FxHashMap::<_, (u64, u64, (u64, &Site))>::default();
    for ((line, _), (amount, lost_bytes, site)) in paths {
        let (sum, lost, main) = lines.entry(line).or_insert((0, 0, (amount, site)));
        (*sum, *lost) = (sum.saturating_add(amount), lost.saturating_add(lost_bytes));
        *main = std::cmp::max_by_key(*main, (amount, site), |&(amount, site)| (amount, Reverse(site.stack)));
    }
    let mut lines: Vec<_> = lines.into_values().collect();
    let is_left = cost == Cost::Live && kinds == [Kind::Heap];
    let knows_lost = is_left && processes.iter().all(|process| process.scan_gap().is_none());
    // What is lost comes first only if it crosses the limit by itself, so that it cannot hide a large cache.
    let is_lost_over = is_left && lines.iter().map(|&(_, lost, _)| lost).fold(0, u64::saturating_add) > *most;
    lines.sort_unstable_by_key(|&(sum, lost, (_, site))| {
        (Reverse((is_lost_over && lost != 0, sum)), site.stack)
    });
    let culprits = lines.iter().take(MAX_CULPRITS).map(|&(amount, lost, (path_amount, site))| Culprit {
        amount,
        path_amount: Some(path_amount).filter(|&part| part != amount),
        lost_bytes: knows_lost.then_some(lost),
        keeper: is_left.then(|| Keeper::of(subject, site)).flatten(),
        ..Culprit::at(subject, site)
    });
    (culprits.collect(), lines.len().saturating_sub(MAX_CULPRITS))
}
