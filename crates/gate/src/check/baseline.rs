//! Turns a baseline into limits, one for each program and metric, and blames what grew.

use std::collections::BTreeMap;

use memline_analysis::{Cost, HeapAllocator, Kind, Process, ScanOutcome, Unscanned};

use super::culprits::MAX_CULPRITS;
use super::{Check, Culprit, Keeper, Verdict, notes};
use crate::diff::{self, Comparison};
use crate::measure::Concern;
use crate::processes::{is_too_early, never_exits};
use crate::snapshot::{Program, hooked_allocators};
use crate::{Aspect, Budget, Doubt, Limit, MachineCode, Metric, Reason, Scope, Snapshot, Subject, Tolerance};

const REMEDY: &str = "`memline baseline PROFILE` saves a new one";

/// A program's name in the baseline and in the profile, where they have it.
pub(super) type Names<'n> = (Option<&'n str>, Option<&'n str>);

/// What came of checking a profile against a baseline.
#[derive(Default)]
pub(super) struct BaselineOutcome {
    pub(super) checks: Vec<Check>,
    /// Why the baseline may not be fit to compare with.
    pub(super) doubts: Vec<Doubt>,
    pub(super) notes: Vec<String>,
}

fn unfit(problem: String) -> Doubt {
    Doubt::new(Reason::BadBaseline, format!("{problem}; {REMEDY}"))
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

/// One program of the profile, beside its figures in the baseline.
struct ProgramPair<'p> {
    subject: &'p Subject<'p>,
    baseline: &'p Snapshot<'p>,
    name: &'p str,
    processes: &'p [&'p Process],
    old: &'p Program<'p>,
    scope: Scope,
    /// Whether the user named the metrics that are held to the baseline.
    are_metrics_named: bool,
}

/// What came of one metric of one program.
enum MetricOutcome {
    Checked(Box<Check>),
    /// The program has no such figure, as when it uses no memory of that kind.
    Inapplicable,
    /// The baseline has no figure.
    Absent,
    /// memline sees only a part of the figure, and the limit on RSS answers for the whole.
    CoveredByRss,
    /// `heap.lost` cannot be told in this run for this reason, and `heap.leaked` answers for it.
    CoveredByLeaked(Doubt),
}

/// Checks each program against its figures in `baseline`.
///
/// One of the `limits` of the budget that the baseline was within is blamed on what grew too.
pub(super) fn check_programs(
    subject: &Subject,
    code: &mut MachineCode,
    baseline: &Snapshot,
    budget: &Budget,
    limits: &mut [Check],
) -> BaselineOutcome {
    let tolerances = budget.tolerances.clone().unwrap_or_default();
    let flawed =
        |doubt: &Doubt| Doubt::new(Reason::BadBaseline, format!("in the baseline, {}", doubt.message));
    let mut outcome =
        BaselineOutcome { doubts: baseline.flaw.iter().map(flawed).collect(), ..BaselineOutcome::default() };
    let mut programs = subject.programs();
    if let Some(ranks) = &budget.ranks {
        programs.values_mut().for_each(|processes| processes.retain(|process| ranks.has(process)));
        programs.retain(|_, processes| !processes.is_empty());
    }
    let are_separate = budget.has_separate_runs || budget.ranks.is_some();
    for names in pair(programs.keys().copied(), baseline, are_separate) {
        let (Some(old_name), Some(name)) = names else {
            outcome.doubts.push(unfit(match names {
                (Some(name), _) => format!("`{name}` is in the baseline and did not run"),
                (_, name) => format!("`{}` ran and is not in the baseline", name.unwrap_or_default()),
            }));
            continue;
        };
        outcome.notes.extend(notes::on_renaming(&names));
        let program = ProgramPair {
            subject,
            baseline,
            name,
            processes: &programs[name],
            old: &baseline.programs[old_name],
            scope: Scope { ranks: budget.ranks.clone(), ..Scope::of_program(name) },
            are_metrics_named: tolerances.are_named,
        };
        if let Some(doubt) = program.other_view() {
            outcome.doubts.push(doubt);
            continue;
        }
        let first = outcome.checks.len();
        program.check_metrics(code, &tolerances.metrics, &mut outcome);
        program.blame_growth(limits, &mut outcome.checks[first..]);
    }
    if outcome.checks.is_empty() && outcome.doubts.is_empty() {
        let message = "neither the profile nor the baseline has a metric that is held to it";
        outcome.doubts.push(Doubt::new(Reason::NoMatch, message.into()));
    }
    outcome
}

impl ProgramPair<'_> {
    /// The doubt that the two sides differ in which blocks memline saw, and not in what the program did.
    fn other_view(&self) -> Option<Doubt> {
        let (name, old, new) = (self.name, self.old.hooked_allocators, hooked_allocators(self.processes));
        match HeapAllocator::among(new & !old).next() {
            Some(allocator) => Some(unfit(format!(
                "the baseline does not count the blocks of the allocator {} in `{name}`, so it must be saved again",
                allocator.name()
            ))),
            None => (old & !new & HeapAllocator::Python.bit() != 0).then(|| {
                unfit(format!("the baseline counts Python's objects in `{name}`, and this run does not"))
            }),
        }
    }

    /// Adds a check, a doubt or a note to `outcome` for each of `metrics` that the program has.
    fn check_metrics(
        &self,
        code: &mut MachineCode,
        metrics: &BTreeMap<Metric, Tolerance>,
        outcome: &mut BaselineOutcome,
    ) {
        let (name, mut absent, mut covered) = (self.name, Vec::new(), Vec::new());
        for (&metric, &tolerance) in metrics {
            match self.check_metric(code, metric, tolerance, outcome.doubts.first()) {
                MetricOutcome::Checked(check) => outcome.checks.push(*check),
                MetricOutcome::Inapplicable => {}
                MetricOutcome::Absent if self.are_metrics_named => {
                    outcome.doubts.push(unfit(format!("the baseline has no {metric} for `{name}`")));
                }
                // Not every run is scanned, and older baselines have no such figure.
                MetricOutcome::Absent if metric == Metric::LOST => {}
                MetricOutcome::CoveredByLeaked(doubt) => outcome.notes.push(format!(
                    "heap.lost of `{name}` is held only through heap.leaked: {}",
                    doubt.message
                )),
                MetricOutcome::Absent => absent.push(metric.to_string()),
                MetricOutcome::CoveredByRss => covered.push(metric.to_string()),
            }
        }
        if !absent.is_empty() {
            let list = absent.join(", ");
            outcome
                .notes
                .push(format!("not held, since the baseline has no figure: {list} of `{name}`; {REMEDY}"));
        }
        if !covered.is_empty() {
            let list = covered.join(", ");
            outcome.notes.push(format!(
                "held through rss.peak, since memline cannot see all of it: {list} of `{name}`"
            ));
        }
    }

    fn check_at_most(&self, code: &mut MachineCode, metric: Metric, most: u64) -> Check {
        let limit = Limit { metric, scope: self.scope.clone(), most, origin: "baseline".into() };
        super::check_limit(self.subject, code, limit)
    }

    /// Whether the heap that is left at exit has risen by at most `bytes`.
    fn leaves_no_more(&self, code: &mut MachineCode, bytes: u64) -> bool {
        let leaked = Metric::Memory(Kind::Heap, Aspect::Leaked);
        let before = self.old.figures.get(&leaked).copied().flatten();
        before.is_some_and(|before| {
            self.check_at_most(code, leaked, before.saturating_add(bytes)).verdict == Verdict::Within
        })
    }

    /// `first_doubt` is what is already known to be wrong with the baseline.
    fn check_metric(
        &self,
        code: &mut MachineCode,
        metric: Metric,
        tolerance: Tolerance,
        first_doubt: Option<&Doubt>,
    ) -> MetricOutcome {
        let Self { name, processes, old, scope, .. } = self;
        let is_partial = old.incomplete.contains(&metric);
        let figure = match (old.figures.get(&metric), metric) {
            _ if metric.is_leak() && never_exits(processes) => {
                return MetricOutcome::Inapplicable;
            }
            (None, _) if is_too_early(metric, processes) => return MetricOutcome::Inapplicable,
            (Some(&Some(figure)), _) => figure,
            (None, Metric::Memory(kind, _)) if !old.uses(kind) && !is_partial && kind != Kind::Heap => {
                if !processes.iter().any(|process| process.memory.contains_key(&kind)) {
                    return MetricOutcome::Inapplicable;
                }
                // The baseline may be from before tensors were seen. Their cache is held as `device` memory.
                if kind == Kind::Tensor {
                    return MetricOutcome::Absent;
                }
                0
            }
            _ if is_partial && !self.are_metrics_named => return MetricOutcome::CoveredByRss,
            _ => return MetricOutcome::Absent,
        };
        let mut most = tolerance.limit(figure);
        if metric == Metric::LOST && !self.are_metrics_named && self.leaves_no_more(code, most - figure) {
            most = most.max(Tolerance::STALE_POINTERS.limit(figure));
        }
        let mut check = Check { baseline: Some(figure), ..self.check_at_most(code, metric, most) };
        // Where both runs hide the same part, growth in the rest still fails, and RSS answers for the whole.
        let concern = Concern::new(metric, scope);
        let mut caveats = processes.iter().flat_map(|process| concern.caveats(process));
        let hides = caveats.any(|caveat| caveat.warning.is_inherent());
        let is_rss_held =
            matches!(old.figures.get(&Metric::RssPeak), Some(Some(_))) && !self.are_metrics_named;
        if is_partial && hides && is_rss_held && check.verdict == Verdict::Unknown {
            return MetricOutcome::CoveredByRss;
        }
        // A run that was only too large to scan unasked must not turn the usual metrics into a doubt.
        let is_turned_off =
            |process: &&Process| process.scan_gap() == Some(Unscanned::Because(ScanOutcome::TurnedOff));
        if metric == Metric::LOST
            && !self.are_metrics_named
            && !processes.iter().any(is_turned_off)
            && let Some(doubt) = check.doubt.take()
        {
            return MetricOutcome::CoveredByLeaked(doubt);
        }
        // The figure of a flawed baseline may be too low.
        if self.baseline.flaw.is_some() || (is_partial && !hides && check.verdict == Verdict::Over) {
            let doubt = || unfit(format!("the baseline has only a part of the {metric} of `{name}`"));
            check.doubt = Some(first_doubt.cloned().unwrap_or_else(doubt));
            (check.verdict, check.over_count, check.omitted_culprits) = (Verdict::Unknown, 0, 0);
            check.culprits.clear();
        }
        MetricOutcome::Checked(Box::new(check))
    }

    /// Blames what grew for each failure among the program's `own` checks, and among those of the budget's `limits`
    /// that the baseline was within.
    fn blame_growth(&self, limits: &mut [Check], own: &mut [Check]) {
        let was_within = |check: &&mut Check| {
            let figure = self.old.figures.get(&check.limit.metric).copied().flatten();
            check.program.as_deref() == Some(self.name)
                && figure.is_some_and(|figure| figure <= check.limit.most)
        };
        let candidates = limits.iter_mut().filter(was_within).chain(own);
        let over: Vec<_> = candidates.filter(|check| check.verdict == Verdict::Over).collect();
        if !over.is_empty() && self.baseline.flaw.is_none() {
            let new = Program::with_owners(self.subject, self.processes);
            let comparison = Comparison::new((self.baseline.subject, self.old), (Some(self.subject), &new));
            over.into_iter().for_each(|check| blame(check, self.subject, &comparison));
        }
    }
}

/// Replaces the owners of the figure with those of its growth, if any grew.
fn blame<'c>(check: &mut Check, subject: &Subject, comparison: &Comparison<'c>) {
    let (kinds, cost) = match check.limit.metric {
        Metric::Memory(kind, aspect) => (vec![kind], aspect.cost()),
        Metric::RssPeak => (vec![Kind::Heap, Kind::Mapped], Cost::AtPeak),
        _ => return,
    };
    let grown = comparison.grown(&kinds, cost);
    if !grown.is_empty() {
        check.omitted_culprits = grown.len().saturating_sub(MAX_CULPRITS);
        let culprit = |pair: &diff::Pair<'c>| Culprit {
            amount: cost.of(&pair.new_totals()),
            baseline: Some(cost.of(&pair.old_totals())),
            locations: comparison.locations(pair, cost),
            keeper: pair
                .most_reachable()
                .filter(|_| cost == Cost::Live)
                .and_then(|site| Keeper::of(subject, site)),
            ..comparison
                .changed_site(pair, cost)
                .filter(|&(.., knows_path)| knows_path)
                .map(|(subject, site, _)| Culprit::at(subject, site))
                .unwrap_or_default()
        };
        check.culprits = grown.into_iter().take(MAX_CULPRITS).map(culprit).collect();
    }
}
