//! Turns a baseline into limits, one for each program and metric, and blames what grew.

use memline_analysis::{Cost, Kind};

use super::culprits::MAX_CULPRITS;
use super::{Check, Culprit, Verdict, notes};
use crate::diff::{self, Comparison};
use crate::measure::Concern;
use crate::snapshot::{Program, never_exits};
use crate::{Aspect, Budget, Code, Doubt, Limit, Metric, Scope, Snapshot, Subject};

const REMEDY: &str = "`memline baseline PROFILE` saves a new one";

/// A program's name in the baseline and in the profile, where they have it.
pub(super) type Names<'n> = (Option<&'n str>, Option<&'n str>);

/// What came of holding a profile to a baseline.
pub(super) struct Held {
    pub(super) checks: Vec<Check>,
    /// Why the baseline may not be fit to compare with.
    pub(super) doubts: Vec<Doubt>,
    pub(super) notes: Vec<String>,
}

fn unfit(problem: String) -> Doubt {
    Doubt::new("bad_baseline", format!("{problem}; {REMEDY}"))
}

/// Matches the programs. Among separate runs, another name is another program, and one that is absent ran apart.
fn pair<'n>(
    ran: impl Iterator<Item = &'n str>,
    baseline: &'n Snapshot,
    are_separate: bool,
) -> Vec<Names<'n>> {
    match are_separate {
        true => ran.map(|name| (baseline.programs.contains_key(name).then_some(name), Some(name))).collect(),
        false => diff::pair_programs(baseline.programs.keys().map(String::as_str), ran),
    }
}

/// Holds each program to its figures in `baseline`.
///
/// One of the `limits` of the budget that the baseline was within is blamed on what grew too.
pub(super) fn hold(
    subject: &Subject,
    code: &mut Code,
    baseline: &Snapshot,
    budget: &Budget,
    limits: &mut [Check],
) -> Held {
    let tolerances = budget.tolerances.clone().unwrap_or_default();
    let flawed = |doubt: &Doubt| Doubt::new("bad_baseline", format!("in the baseline, {}", doubt.message));
    let mut doubts: Vec<_> = baseline.flaw.iter().map(flawed).collect();
    let (mut checks, mut notes) = (Vec::new(), Vec::new());
    let mut programs = subject.programs();
    if let Some(ranks) = &budget.ranks {
        programs.values_mut().for_each(|processes| processes.retain(|process| ranks.has(process)));
        programs.retain(|_, processes| !processes.is_empty());
    }
    for names in pair(programs.keys().copied(), baseline, budget.has_separate_runs || budget.ranks.is_some())
    {
        let (old, name) = match names {
            (Some(old), Some(name)) => (&baseline.programs[old], name),
            (Some(name), None) => {
                doubts.push(unfit(format!("`{name}` is in the baseline and did not run")));
                continue;
            }
            (None, name) => {
                doubts.push(unfit(format!("`{}` ran and is not in the baseline", name.unwrap_or_default())));
                continue;
            }
        };
        notes.extend(notes::on_renaming(&names));
        let (processes, first) = (&programs[name], checks.len());
        let scope = Scope { ranks: budget.ranks.clone(), ..Scope::of_program(name) };
        let (mut absent, mut partial) = (Vec::new(), Vec::new());
        for (&metric, tolerance) in &tolerances.metrics {
            let is_partial = old.incomplete.contains(&metric);
            let figure = match (old.figures.get(&metric), metric) {
                (_, Metric::Memory(_, Aspect::Leaked)) if never_exits(processes) => continue,
                (Some(&Some(figure)), _) => Some(figure),
                (None, Metric::Memory(kind, _)) if !old.uses(kind) && !is_partial && kind != Kind::Heap => {
                    if !processes.iter().any(|process| process.memory.contains_key(&kind)) {
                        continue;
                    }
                    Some(0)
                }
                _ => None,
            };
            if tolerances.are_named && figure.is_none() {
                doubts.push(unfit(format!("the baseline has no {metric} for `{name}`")));
                continue;
            }
            let Some(figure) = figure else {
                if is_partial { &mut partial } else { &mut absent }.push(metric);
                continue;
            };
            let limit = Limit {
                metric,
                scope: scope.clone(),
                most: tolerance.limit(figure),
                origin: "baseline".into(),
            };
            let mut check = Check { baseline: Some(figure), ..super::hold(subject, code, limit) };
            // Where both runs hide the same part, growth in the rest still fails, and RSS answers for the whole.
            let concern = Concern::new(metric, &scope);
            let hides = processes
                .iter()
                .flat_map(|process| concern.caveats(process))
                .any(|caveat| caveat.warning.is_inherent());
            let is_rss_held =
                matches!(old.figures.get(&Metric::RssPeak), Some(Some(_))) && !tolerances.are_named;
            if is_partial && hides && is_rss_held && check.verdict == Verdict::Unknown {
                partial.push(metric);
                continue;
            }
            // The figure of a flawed baseline may be too low.
            if baseline.flaw.is_some() || (is_partial && !hides && check.verdict == Verdict::Over) {
                let doubt = || unfit(format!("the baseline has only a part of the {metric} of `{name}`"));
                check.doubt = doubts.first().cloned().or_else(|| Some(doubt()));
                (check.verdict, check.over_count, check.omitted_culprits) = (Verdict::Unknown, 0, 0);
                check.culprits.clear();
            }
            checks.push(check);
        }
        let list = |metrics: Vec<Metric>| Vec::from_iter(metrics.iter().map(Metric::to_string)).join(", ");
        notes.extend((!absent.is_empty()).then(|| {
            format!("not held, since the baseline has no figure: {} of `{name}`; {REMEDY}", list(absent))
        }));
        notes.extend((!partial.is_empty()).then(|| {
            format!(
                "held through rss.peak, since memline cannot see all of it: {} of `{name}`",
                list(partial)
            )
        }));
        let was_within = |check: &&mut Check| {
            let figure = old.figures.get(&check.limit.metric).copied().flatten();
            check.program.as_deref() == Some(name) && figure.is_some_and(|figure| figure <= check.limit.most)
        };
        let candidates = limits.iter_mut().filter(was_within).chain(&mut checks[first..]);
        let over: Vec<_> = candidates.filter(|check| check.verdict == Verdict::Over).collect();
        if !over.is_empty() && baseline.flaw.is_none() {
            let new = Program::with_owners(subject, processes);
            let comparison = Comparison::new((baseline.subject, old), (Some(subject), &new));
            over.into_iter().for_each(|check| blame(check, &comparison));
        }
    }
    if checks.is_empty() && doubts.is_empty() {
        doubts.push(Doubt::new(
            "no_match",
            "neither the profile nor the baseline has a metric that is held to it".into(),
        ));
    }
    Held { checks, doubts, notes }
}

/// Replaces the owners of the figure with those of its growth, if any grew.
fn blame(check: &mut Check, comparison: &Comparison) {
    let (kinds, cost) = match check.limit.metric {
        Metric::Memory(kind, aspect) => (vec![kind], aspect.cost()),
        Metric::RssPeak => (vec![Kind::Heap, Kind::Mapped], Cost::AtPeak),
        _ => return,
    };
    let grown = comparison.grown(&kinds, cost);
    if !grown.is_empty() {
        check.omitted_culprits = grown.len().saturating_sub(MAX_CULPRITS);
        let culprit = |pair: &diff::Pair| Culprit {
            amount: cost.of(&pair.new_totals()),
            baseline: Some(cost.of(&pair.old_totals())),
            places: comparison.places(pair, cost),
        };
        check.culprits = grown.into_iter().take(MAX_CULPRITS).map(culprit).collect();
    }
}
