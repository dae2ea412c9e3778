//! Measures the kinds of memory: in processes, in their regions, and in the sites that a scope selects.

use std::collections::BTreeMap;

use memline_analysis::{Kind, Process, Region, StoredRegionMemory};

use super::{Concern, Holder, Reading, SiteFilter};
use crate::processes::{can_leak, title};
use crate::{Aspect, Doubt, Metric, Reason, Scope, Subject};

/// The regions of `process` that were entered. A label that was only given times or work has measured no memory.
fn entered(process: &Process) -> impl Iterator<Item = (String, &Region)> {
    let was_entered = |region: &&Region| {
        region.passes != 0 || region.memory.iter().any(|memory| memory.allocations | memory.peak_bytes != 0)
    };
    process
        .regions
        .iter()
        .filter(was_entered)
        .map(|region| (String::from_utf8_lossy(&region.label).into_owned(), region))
}

pub(super) fn measure<'a>(
    subject: &Subject<'a>,
    processes: &[&'a Process],
    kind: Kind,
    aspect: Aspect,
    scope: &Scope,
) -> Result<Vec<Reading<'a>>, Doubt> {
    let mut filter = SiteFilter::new(subject.analysis, scope);
    filter.require_match(subject, processes, scope)?;
    if let Some(name) = &scope.region {
        let labels: Vec<_> =
            processes.iter().flat_map(|process| entered(process)).map(|(label, _)| label).collect();
        if !labels.iter().any(|label| name.matches(label)) {
            return Err(Doubt::no_match(
                name,
                "region that was passed through",
                labels.iter().map(String::as_str),
            ));
        }
    }
    let has_own_figures =
        !scope.selects_by_stack() && !scope.per_node && !aspect.is_leak() && aspect != Aspect::AtPeak;
    let mut readings = Vec::new();
    let concern = Concern::new(Metric::Memory(kind, aspect), scope);
    for &process in processes.iter().filter(|process| !aspect.is_leak() || can_leak(process)) {
        let mut found: Vec<_> = match scope.region.as_ref().filter(|_| has_own_figures) {
            Some(name) => (entered(process).filter(|(label, _)| name.matches(label)))
                .map(|(label, region)| of_region(Holder::Region(process, label), region, kind, aspect))
                .collect(),
            None => vec![of_process(subject, process, kind, aspect, &mut filter)],
        };
        // It may have been about to enter the region, or have entered it unseen.
        if found.is_empty() {
            let missed =
                concern.caveats(process).find(|caveat| !caveat.warning.is_inherent() || !process.seen);
            let doubt = missed.map(Doubt::from).or_else(|| Doubt::about_ending(process));
            found.extend(doubt.map(|doubt| Reading::unknown(Holder::Process(process), doubt)));
        }
        readings.extend(found.into_iter().map(|reading| concern.widen(reading, process)));
    }
    Ok(if scope.per_node { sum_by_node(readings) } else { readings })
}

fn of_region<'a>(holder: Holder<'a>, region: &Region, kind: Kind, aspect: Aspect) -> Reading<'a> {
    let memory = region.memory.iter().find(|memory| memory.kind() == kind).copied().unwrap_or_default();
    match aspect {
        Aspect::Allocations => Reading::exact(holder, memory.allocations),
        Aspect::Allocated => Reading::exact(holder, memory.allocated_bytes),
        Aspect::Growth => growth(holder, region, memory),
        _ => Reading {
            // However wide its margin, an estimate above 0 proves that there was something.
            least: memory.peak_bytes.saturating_sub(memory.peak_error_bytes).max(memory.peak_bytes.min(1)),
            ..Reading::exact(holder, memory.peak_bytes).with_error(Some(memory.peak_error_bytes))
        },
    }
}

/// The most that one pass through `region` left behind of its `memory`.
fn growth<'a>(holder: Holder<'a>, region: &Region, memory: StoredRegionMemory) -> Reading<'a> {
    let mean = memory.growth_bytes.max(0).unsigned_abs().div_ceil(region.passes.max(1));
    // A profile of version 0.1.0 has only the sum over the passes. No pass left more than its peak.
    let (least, most) = match memory.most_growth_bytes.or((region.passes <= 1).then_some(mean)) {
        Some(bytes) => (bytes, bytes),
        None => (mean, memory.peak_bytes.max(mean)),
    };
    let error = memory.peak_error_bytes;
    Reading {
        least: least.saturating_sub(error),
        most: Some(most.saturating_add(error)),
        ..Reading::exact(holder, least)
    }
}

fn of_process<'a>(
    subject: &Subject,
    process: &'a Process,
    kind: Kind,
    aspect: Aspect,
    filter: &mut SiteFilter,
) -> Reading<'a> {
    let holder = Holder::Process(process);
    let is_whole = filter.is_whole();
    let reading = match is_whole && !aspect.is_leak() {
        true => whole(subject, process, kind, aspect),
        false => filter.sum(subject, process, kind, aspect),
    };
    let parts = process.memory.keys().filter(|&&part| part != kind && kind.includes(part));
    match aspect {
        Aspect::AtPeak if !is_whole && parts.count() > 1 => {
            let message = format!(
                "{} has several kinds of accelerator memory, whose sites are known at each kind's own peak; \
                 limit `device.at_peak` and the like",
                title(process)
            );
            Reading::unknown(holder, Doubt::new(Reason::SeveralKinds, message))
        }
        Aspect::Peak | Aspect::AtPeak => {
            reading.with_error(Some(process.memory.get(&kind).map_or(0, |memory| memory.peak_error_bytes)))
        }
        _ => reading,
    }
}

/// The figure of all sites of `process`, but for those that print a panic's backtrace.
fn whole<'a>(subject: &Subject, process: &'a Process, kind: Kind, aspect: Aspect) -> Reading<'a> {
    let (holder, all) = (Holder::Process(process), aspect.cost().of(&process.totals(kind)));
    let part = subject.backtrace_share(process, kind, aspect.cost()).min(all);
    if part == 0 || matches!(aspect, Aspect::Allocations | Aspect::Allocated) {
        return Reading::exact(holder, all - part);
    }
    // Without the backtrace, the peak may have been at another moment.
    let message = format!(
        "printing a panic's backtrace took {part} bytes of the peak of {}; run with RUST_BACKTRACE=0",
        title(process)
    );
    Reading {
        least: all - part,
        doubt: Some(Doubt::new(Reason::Backtrace, message)),
        ..Reading::exact(holder, all)
    }
}

fn sum_by_node(readings: Vec<Reading>) -> Vec<Reading> {
    let mut nodes = BTreeMap::new();
    for reading in readings {
        let Holder::Process(process) = reading.holder else { continue };
        let sum =
            nodes.entry(&process.host).or_insert(Reading::exact(Holder::Node(&process.host, Vec::new()), 0));
        if let Holder::Node(_, members) = &mut sum.holder {
            members.push(process);
        }
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        (sum.figure, sum.most) = (add(sum.figure, reading.figure), add(sum.most, reading.most));
        sum.least = sum.least.saturating_add(reading.least);
        sum.doubt = sum.doubt.take().or(reading.doubt);
    }
    nodes.into_values().collect()
}
