//! Proposes a first budget from a profile.

use std::collections::BTreeSet;

use memline_analysis::Kind;

use crate::measure::{is_narrow, measure, select};
use crate::processes::{left_by_dismissed, never_exits};
use crate::{Aspect, Doubt, MachineCode, Metric, Name, Scope, Subject};

const KIB: u64 = 1 << 10;
/// A profile with more regions that allocate nothing gets budgets for only this many.
const MAX_REGIONS: usize = 8;

/// A limit, and the figure that it leaves room above.
pub struct ProposedLimit {
    /// What is limited.
    pub metric: Metric,
    /// The highest figure in the profile.
    pub figure: u64,
    /// The proposed limit, which is the figure with room to grow.
    pub most: u64,
    /// Whether it should hold from the start. Others are only suggested.
    pub is_active: bool,
    /// Whether the figure is all there was, and no lower bound.
    pub is_whole: bool,
}

/// One `[[budget]]`.
pub struct Proposal {
    /// What the limits apply to.
    pub scope: Scope,
    /// A limit for each metric that has a figure in the scope.
    pub limits: Vec<ProposedLimit>,
}

/// Budgets that `subject` is within: one for each program, one for any program that a later run may add, and
/// one for each region that allocates nothing.
pub fn propose(subject: &Subject, code: &mut MachineCode) -> Result<Vec<Proposal>, Doubt> {
    if let Some(doubt) = subject.why_atypical() {
        return Err(doubt);
    }
    let (programs, mut proposals) = (subject.programs(), Vec::new());
    for (name, processes) in programs.iter().filter(|(_, processes)| !never_exits(processes)) {
        let scope =
            Scope { command: Name::new(name).ok().filter(|_| programs.len() > 1), ..Scope::default() };
        let used: BTreeSet<_> =
            processes.iter().flat_map(|process| process.memory.keys().copied()).chain([Kind::Heap]).collect();
        let kinds = used.into_iter().filter(|&kind| kind == Kind::Gpu || !Kind::Gpu.includes(kind));
        let of_kinds =
            kinds.flat_map(|kind| [Aspect::Peak, Aspect::Leaked].map(|aspect| Metric::Memory(kind, aspect)));
        let others = [
            Metric::Memory(Kind::Heap, Aspect::Allocations),
            Metric::RssPeak,
            Metric::StackPeak,
            Metric::StackFrame,
        ];
        let metrics = [Metric::LOST].into_iter().chain(of_kinds).chain(others);
        let limits = metrics.filter_map(|metric| limit(subject, code, metric, &scope)).collect();
        proposals.push(Proposal { scope, limits });
    }
    if programs.len() > 1 {
        let peaks = [Metric::Memory(Kind::Heap, Aspect::Peak), Metric::RssPeak];
        let limits = peaks.into_iter().filter_map(|metric| limit(subject, code, metric, &Scope::default()));
        proposals.push(Proposal { scope: Scope::default(), limits: limits.collect() });
    }
    // A budget with no limit in force would not be read.
    proposals.retain(|proposal| proposal.limits.iter().any(|limit| limit.is_active));
    let allocations = Metric::Memory(Kind::Heap, Aspect::Allocations);
    let idle = subject.analysis.regions.iter().filter_map(|region| {
        let scope = Scope { region: Some(Name::new(&region.label).ok()?), ..Scope::default() };
        let limit =
            limit(subject, code, allocations, &scope).filter(|limit| limit.figure == 0 && limit.is_whole)?;
        Some(Proposal {
            scope,
            limits: vec![ProposedLimit { most: 0, is_active: subject.analysis.sampling.is_none(), ..limit }],
        })
    });
    proposals.extend(idle.take(MAX_REGIONS));
    Ok(proposals)
}

fn limit(subject: &Subject, code: &mut MachineCode, metric: Metric, scope: &Scope) -> Option<ProposedLimit> {
    let readings = measure(subject, code, metric, scope).ok()?;
    let mut figure = readings.iter().filter_map(|reading| reading.figure).max()?;
    if let Metric::Memory(kind, Aspect::Leaked) = metric {
        figure = figure.max(left_by_dismissed(&select(subject, scope).ok()?, kind));
    }
    // A worker that its program ended may exit first in the next run, and lose what it had.
    if metric == Metric::LOST && select(subject, scope).ok()?.iter().any(|process| process.is_dismissed) {
        return None;
    }
    let bound = readings.iter().filter_map(|reading| reading.most).max().unwrap_or(0).max(figure);
    let is_estimate =
        subject.analysis.sampling.is_some() && matches!(metric, Metric::Memory(Kind::Heap, Aspect::Leaked));
    let is_known = !is_estimate
        && (metric != Metric::RssPeak || is_narrow(figure, bound))
        && readings.iter().all(|reading| reading.doubt.is_none() && reading.most.is_some());
    // The room is a share in percent, and at least an amount. RSS and stacks differ between machines.
    let (percent, least_room) = match metric {
        Metric::Memory(_, Aspect::Lost | Aspect::Leaked) => (10, 0),
        Metric::Memory(_, Aspect::Allocations) => (20, 10),
        Metric::Memory(..) => (20, 8 * KIB),
        Metric::RssPeak => (30, 8 * KIB * KIB),
        Metric::StackPeak => (50, 32 * KIB),
        Metric::StackFrame | Metric::StackWorstCase => (50, 4 * KIB),
    };
    let most = round_up(bound.saturating_add((bound / 100 * percent).max(least_room)), metric.is_count());
    Some(ProposedLimit {
        metric,
        figure,
        most,
        is_whole: is_known,
        is_active: is_known && !metric.is_count(),
    })
}

/// The next number with two significant digits, in the largest binary unit that leaves it two, or plainly for a count.
fn round_up(number: u64, is_count: bool) -> u64 {
    let unit = if is_count {
        1
    } else {
        [1 << 30, 1 << 20, KIB].into_iter().find(|unit| number >= 10 * unit).unwrap_or(1)
    };
    let units = number.div_ceil(unit);
    let step =
        if unit == 1 && !is_count && number >= KIB { KIB } else { 10_u64.pow(units.max(10).ilog10() - 1) };
    units.div_ceil(step).saturating_mul(step).saturating_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::round_up;

    #[test]
    fn a_limit_is_rounded_up_to_a_number_that_people_would_write() {
        let sizes = [0, 7, 123, 4100, 20 << 10, (123 << 20) + 1, 3 << 30].map(|bytes| round_up(bytes, false));
        assert_eq!(sizes, [0, 7, 130, 5 << 10, 20 << 10, 130 << 20, 3100 << 20]);
        assert_eq!(round_up(12_345, true), 13_000);
    }
}
