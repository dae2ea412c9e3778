//! Gives each limit its verdict.

mod baseline;
mod culprits;
mod keepers;
mod notes;
mod unbudgeted;

use memline_analysis::{Kind, Notice};
pub use memline_frames::Verdict;

pub use self::keepers::{IndirectlyLost, Keeper};
use crate::measure::{self, Concern, Holder, Reading};
use crate::processes::{command_of, program_name};
use crate::{
    Aspect, Budget, Doubt, Limit, Location, MachineCode, Metric, Reason, Snapshot, Subject, Suppressed,
};

/// Code that has a part in a figure.
#[derive(Clone, Debug, Default)]
pub struct Culprit {
    /// Its share of the figure, in the unit of the metric.
    pub amount: u64,
    /// Its share in the baseline, if it is blamed for its growth.
    pub baseline: Option<u64>,
    /// The line that is answerable, and then its callers.
    pub locations: Vec<Location>,
    /// The part of `amount` that came by the callers in `locations`, if some came by others.
    pub path_amount: Option<u64>,
    /// What the line called, unless that is the allocator itself.
    pub via: Option<String>,
    /// The test that was running, if the stack shows one.
    pub test: Option<String>,
    /// The regions that were open, outermost first.
    pub regions: Vec<String>,
    /// Under `heap.lost`, the largest parts of `amount` that hang from its directly lost blocks.
    pub indirect: Vec<IndirectlyLost>,
    /// Under `heap.leaked`, how much of `amount` is lost, if that is known.
    pub lost_bytes: Option<u64>,
    /// Under `heap.leaked`, who keeps its blocks that are still reachable.
    pub keeper: Option<Keeper>,
}

/// One limit, and what was found.
#[derive(Clone, Debug)]
pub struct Check {
    /// The limit that was checked.
    pub limit: Limit,
    /// The baseline's figure, if the limit comes from one.
    pub baseline: Option<u64>,
    /// Whether the figure is within the limit.
    pub verdict: Verdict,
    /// The worst figure in the scope, if one is known.
    pub figure: Option<u64>,
    /// What has the worst figure: a process, region, thread, machine or function.
    pub holder: Option<String>,
    /// How many holders are over the limit.
    pub over_count: usize,
    /// The cause of [`Verdict::Unknown`].
    pub doubt: Option<Doubt>,
    /// For [`Verdict::Over`], the largest parts of the figure, or of its growth.
    pub culprits: Vec<Culprit>,
    /// How many further culprits are left out.
    pub omitted_culprits: usize,
    /// The holder's program, if the figure is of a whole process, as a baseline's are.
    program: Option<String>,
}

impl Check {
    /// How far the figure is above the limit, if it is.
    pub fn excess(&self) -> Option<u64> {
        self.figure.filter(|_| self.verdict == Verdict::Over).map(|figure| figure - self.limit.most)
    }
}

/// The answer of the gate.
pub struct Outcome {
    /// The name of the program that was run, without its arguments.
    pub program: String,
    /// The budget's checks in its order, and then the baseline's.
    pub checks: Vec<Check>,
    /// What keeps every limit from passing.
    pub doubts: Vec<Doubt>,
    /// What did not count as leaked, in the kinds whose leaks are limited.
    pub suppressed: Vec<Suppressed>,
    /// What is worth knowing and changes no verdict.
    pub notes: Vec<String>,
}

impl Outcome {
    /// Adds the answer for another budget of the same profile.
    pub fn absorb(&mut self, other: Self) {
        fn add<T: PartialEq>(known: &mut Vec<T>, more: Vec<T>) {
            more.into_iter().for_each(|item| known.extend((!known.contains(&item)).then_some(item)));
        }
        self.checks.extend(other.checks);
        self.suppressed.extend(other.suppressed);
        add(&mut self.doubts, other.doubts);
        add(&mut self.notes, other.notes);
    }

    /// Being over outranks a doubt, because no better profile could cure it.
    pub fn verdict(&self) -> Verdict {
        let worst = self.checks.iter().map(|check| check.verdict).max().unwrap_or(Verdict::Unknown);
        if self.doubts.is_empty() { worst } else { worst.max(Verdict::Unknown) }
    }
}

/// Holds `subject` to `budget`, and to `baseline` if there is one.
pub fn check(
    subject: &Subject,
    code: &mut MachineCode,
    budget: &Budget,
    baseline: Option<&Snapshot>,
) -> Outcome {
    let mut doubts = Vec::new();
    let ran_apart =
        |limit: &&Limit| budget.has_separate_runs && measure::select(subject, &limit.scope).is_err();
    let (absent, limits): (Vec<_>, Vec<_>) = budget.limits.iter().partition(ran_apart);
    let mut checks: Vec<_> =
        limits.into_iter().map(|limit| check_limit(subject, code, limit.clone())).collect();
    let mut notes =
        Vec::from_iter(notes::on_absent(&absent).into_iter().chain(notes::on_scope(subject, &checks)));
    match (baseline, &budget.tolerances) {
        (Some(baseline), _) => {
            let outcome = baseline::check_programs(subject, code, baseline, budget, &mut checks);
            notes.extend(outcome.notes);
            checks.extend(outcome.checks);
            doubts.extend(outcome.doubts);
        }
        (None, _) if checks.is_empty() => doubts.push(Doubt::new(
            Reason::NoBudget,
            "there is neither a budget nor a baseline; write a memline.toml with `memline init PROFILE`, \
             or give --max or --baseline"
                .into(),
        )),
        (None, Some(_)) => {
            notes.push("[baseline] was not used: it has no `file`, and --baseline was not given".into())
        }
        (None, None) => {}
    }
    for check in checks.iter_mut().filter(|check| check.verdict == Verdict::Within && !doubts.is_empty()) {
        (check.verdict, check.doubt) = (Verdict::Unknown, doubts.first().cloned());
    }
    unbudgeted::apply(subject, &mut checks);
    doubts.splice(..0, common_doubts(subject, &checks));

    let limits_leaks = |kind| {
        let is_leaked =
            |metric| matches!(metric, Metric::Memory(whole, Aspect::Leaked) if whole.includes(kind));
        checks.iter().any(|check| is_leaked(check.limit.metric))
    };
    let limits_lost = checks.iter().any(|check| check.limit.metric == Metric::LOST);
    // What is left at exit includes what is lost, so one list is enough.
    let lost = subject.leaks.suppressed_lost.iter().filter(|_| limits_lost && !limits_leaks(Kind::Heap));
    let left = subject.leaks.suppressed.iter().filter(|entry| limits_leaks(entry.kind));
    let suppressed = lost.chain(left).cloned().collect();
    notes.extend(notes::on_unused(match Kind::ALL.into_iter().any(limits_leaks) {
        true => &subject.leaks.unused,
        false if limits_lost && subject.analysis.has_leak_scan() => &subject.leaks.unused_for_lost,
        false => &[],
    }));
    notes.extend(notes::on_dismissed(subject, &checks));
    notes.extend(notes::on_exit(subject));
    Outcome { program: subject.program().to_owned(), checks, doubts, suppressed, notes }
}

/// What the profile lacks, as far as that touches every one of `checks`.
fn common_doubts(subject: &Subject, checks: &[Check]) -> Vec<Doubt> {
    let touches = |notice: &Notice, Limit { metric, scope, .. }: &Limit| {
        let concern = Concern::new(*metric, scope);
        let processes = measure::select(subject, scope).unwrap_or_default();
        let mut caveats = processes.into_iter().flat_map(|process| concern.caveats(process));
        concern.is_touched_by(notice) || caveats.any(|caveat| *caveat.message == notice.message)
    };
    let is_common = |notice: &&Notice| {
        checks.iter().all(|check| check.verdict != Verdict::Within && touches(notice, &check.limit))
    };
    subject.analysis.blind_spots().filter(is_common).map(Doubt::from).chain(subject.cut_short()).collect()
}

fn check_limit(subject: &Subject, code: &mut MachineCode, limit: Limit) -> Check {
    let readings = measure::measure(subject, code, limit.metric, &limit.scope);
    let mut check = Check {
        limit,
        baseline: None,
        verdict: Verdict::Unknown,
        figure: None,
        holder: None,
        over_count: 0,
        doubt: readings.as_ref().err().cloned(),
        culprits: Vec::new(),
        omitted_culprits: 0,
        program: None,
    };
    let (limit, mut readings) = (&check.limit, readings.unwrap_or_default());
    let is_sampled = subject.sampling_of(limit.metric).is_some();
    let verdict = |reading: &Reading| judge(reading.least, reading.most, limit, is_sampled);
    readings.sort_by_key(|reading| std::cmp::Reverse((verdict(reading), reading.figure)));
    let Some(worst) = readings.first() else { return check };
    check.over_count = readings.partition_point(|reading| verdict(reading) == Verdict::Over);
    check.verdict = verdict(worst);
    // The holder that is in doubt, such as a child that was killed, need not be the one that is nearest the limit.
    let is_higher = |other: &&Reading| worst.figure.is_some() && other.figure > worst.figure;
    let higher = readings.iter().filter(is_higher).max_by_key(|other| other.figure);
    let shown = higher.filter(|_| check.verdict == Verdict::Unknown).unwrap_or(worst);
    check.figure = shown.figure.or((shown.least != 0).then_some(shown.least));
    check.holder = Some(culprits::name(&shown.holder));
    if let (Holder::Process(process), false, None) =
        (&worst.holder, limit.scope.selects_by_stack(), &limit.scope.region)
    {
        check.program = Some(program_name(command_of(process)).to_owned());
    }
    match check.verdict {
        Verdict::Over => {
            (check.culprits, check.omitted_culprits) =
                culprits::find(subject, code, limit, &readings[..check.over_count]);
        }
        Verdict::Unknown => {
            check.doubt = Some(worst.doubt.clone().unwrap_or_else(|| why_unsure(worst, is_sampled)))
        }
        Verdict::Within => {
            if let Some(doubt) = unseen_accelerator(subject, limit) {
                (check.verdict, check.figure, check.doubt) = (Verdict::Unknown, None, Some(doubt));
            }
        }
    }
    check
}

/// The verdict on a figure that lies between `least` and `most`.
fn judge(least: u64, most: Option<u64>, limit: &Limit, is_sampled: bool) -> Verdict {
    // Samples can show that there was something, but neither that there was nothing nor just how much.
    let is_exact = match limit.metric {
        Metric::Memory(_, aspect) => limit.most == 0 || aspect.is_leak() || aspect == Aspect::Allocations,
        _ => false,
    };
    match (least > limit.most, most.is_some_and(|most| most <= limit.most)) {
        (true, _) if limit.most == 0 => Verdict::Over,
        _ if is_sampled && is_exact => Verdict::Unknown,
        (true, _) => Verdict::Over,
        (false, true) => Verdict::Within,
        (false, false) => Verdict::Unknown,
    }
}

fn why_unsure(reading: &Reading, is_sampled: bool) -> Doubt {
    match (reading.least, reading.most) {
        _ if is_sampled => Doubt::new(
            Reason::Sampled,
            "the heap was sampled, and its estimate cannot settle this limit; run without --sample-bytes"
                .into(),
        ),
        (least, None) => Doubt::new(
            Reason::PeakError,
            format!("the peak was at least {least} bytes, and has no upper bound"),
        ),
        (least, Some(most)) => Doubt::new(
            Reason::PeakError,
            format!("the limit lies inside the peak's error: the truth is between {least} and {most} bytes"),
        ),
    }
}

/// A limit above zero expects some of the memory. If there was none, the program probably found no accelerator.
fn unseen_accelerator(subject: &Subject, limit: &Limit) -> Option<Doubt> {
    let Metric::Memory(kind, _) = limit.metric else { return None };
    let was_seen =
        measure::select(subject, &limit.scope).ok()?.iter().any(|process| process.memory.contains_key(&kind));
    (kind.is_of_accelerator() && limit.most != 0 && !was_seen).then(|| {
        let message = format!(
            "no `{}` memory was seen, so the program may have run without its accelerator; a limit of 0 says that none is expected",
            kind.name()
        );
        Doubt::new(Reason::KindNotSeen, message)
    })
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn verdict(least: u64, most: Option<u64>, limit: &str, is_sampled: bool) -> Verdict {
        judge(least, most, &limit.parse().unwrap(), is_sampled)
    }

    #[test]
    fn a_verdict_needs_the_whole_range_on_one_side() {
        let limits = ["heap.peak=99", "heap.peak=100", "heap.peak=149", "heap.peak=150"];
        assert_eq!(
            limits.map(|limit| verdict(100, Some(150), limit, false)),
            [Over, Unknown, Unknown, Within]
        );
        assert_eq!(limits.map(|limit| verdict(100, None, limit, false)), [Over, Unknown, Unknown, Unknown]);
    }

    #[test]
    fn samples_cannot_pass_an_exact_limit_and_can_fail_a_limit_of_nothing() {
        let sampled = |figure, limit| verdict(figure, Some(figure), limit, true);
        for limit in ["heap.leaked=0", "heap.allocated=0", "heap.allocations=10", "heap.leaked=10"] {
            assert_eq!(sampled(0, limit), Unknown, "{limit}");
        }
        assert_eq!([sampled(11, "heap.allocations=10"), sampled(11, "heap.leaked=0")], [Unknown, Over]);
        assert_eq!(
            [sampled(10, "heap.peak=10"), sampled(11, "heap.peak=10"), sampled(9, "rss.peak=10")],
            [Within, Over, Within]
        );
    }
}
