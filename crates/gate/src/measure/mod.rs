//! Measures a metric in a scope. Each figure is a range that holds the truth.

mod caveats;
mod memory;
mod sites;
mod stacks;

use std::collections::BTreeSet;
use std::rc::Rc;

use memline_analysis::{Figure, Node, Process, Sampling, Thread};
use memline_frames::FunctionId;

pub(crate) use self::caveats::Concern;
pub(crate) use self::sites::SiteFilter;
use crate::code::Files;
use crate::processes::{command_of, program_name, title};
use crate::{Aspect, Doubt, MachineCode, Metric, Reason, Scope, Subject};

/// Whose figure a reading is.
#[derive(Clone)]
pub(crate) enum Holder<'a> {
    Process(&'a Process),
    /// One label in a process.
    Region(&'a Process, String),
    Thread(&'a Process, &'a Thread),
    /// A machine, with the processes on it that are in the scope.
    Node(&'a str, Vec<&'a Process>),
    /// One function of some files.
    Function(Rc<Files>, FunctionId),
}

/// One holder's figure.
#[derive(Clone)]
pub(crate) struct Reading<'a> {
    pub(crate) holder: Holder<'a>,
    /// What the profile says, if that means anything.
    pub(crate) figure: Option<u64>,
    /// The truth is at least this.
    pub(crate) least: u64,
    /// The truth is at most this, if there is a bound.
    pub(crate) most: Option<u64>,
    /// Why the bounds differ, unless that is only a peak's error.
    pub(crate) doubt: Option<Doubt>,
}

impl<'a> Reading<'a> {
    fn exact(holder: Holder<'a>, figure: u64) -> Self {
        Self { holder, figure: Some(figure), least: figure, most: Some(figure), doubt: None }
    }

    fn unknown(holder: Holder<'a>, doubt: Doubt) -> Self {
        Self { holder, figure: None, least: 0, most: None, doubt: Some(doubt) }
    }

    /// For this `doubt`, the truth may be up to `amount` higher.
    fn or_higher_by(self, amount: u64, doubt: impl FnOnce() -> Doubt) -> Self {
        if amount == 0 || self.doubt.is_some() {
            return self.with_error(Some(amount));
        }
        Self { doubt: Some(doubt()), ..self.with_error(Some(amount)) }
    }

    /// The truth may be `error` higher. An error that is not known has no bound.
    fn with_error(self, error: Option<u64>) -> Self {
        Self { most: self.most.zip(error).map(|(most, error)| most.saturating_add(error)), ..self }
    }

    /// The figure is an estimate. One above 0 still proves that there was something.
    fn allow_for(&mut self, sampling: Sampling) {
        let figure = self.figure.unwrap_or(0);
        let margin = sampling.widest_margin(figure);
        self.least = self.least.min(figure.saturating_sub(margin).max(1));
        self.most = self.most.map(|most| most.max(figure.saturating_add(margin)));
    }

    /// If there is a `doubt`, the truth may be any amount higher.
    fn or_higher(self, doubt: Option<Doubt>) -> Self {
        if doubt.is_some() { Self { most: None, doubt, ..self } } else { self }
    }

    /// If there is a `doubt`, the truth may be any amount lower.
    fn or_lower(self, doubt: Option<Doubt>) -> Self {
        if doubt.is_some() { Self { least: 0, doubt, ..self } } else { self }
    }
}

/// Whether a peak of RSS that lies between `least` and `most` is known well enough to make a limit from. A short static
/// program has only the bound of the process that started it.
pub(crate) fn is_narrow(least: u64, most: u64) -> bool {
    const ANY_PROGRAM_BYTES: u64 = 16 << 20;
    most.saturating_sub(least) <= (least / 2).max(ANY_PROGRAM_BYTES)
}

/// The figure of each holder of `metric` in `scope`. There is at least one.
pub(crate) fn measure<'a>(
    subject: &Subject<'a>,
    code: &mut MachineCode,
    metric: Metric,
    scope: &Scope,
) -> Result<Vec<Reading<'a>>, Doubt> {
    let (processes, concern) = (select(subject, scope)?, Concern::new(metric, scope));
    let readings = match metric {
        Metric::Memory(kind, Aspect::Peak) if scope.per_node => {
            Ok(joint_peaks(subject, &processes, Figure::Kind(kind), concern))
        }
        Metric::RssPeak if scope.per_node => Ok(joint_peaks(subject, &processes, Figure::Rss, concern)),
        Metric::Memory(kind, aspect) => memory::measure(subject, &processes, kind, aspect, scope),
        Metric::RssPeak => {
            Ok(processes.iter().map(|process| concern.widen(rss_peak(process), process)).collect())
        }
        Metric::StackPeak => stacks::marks(&processes, scope),
        Metric::StackFrame | Metric::StackWorstCase => code
            .files(&subject.analysis.stacks, &processes, scope)
            .and_then(|files| stacks::functions(&files, metric, scope)),
    };
    let shortfall = processes.iter().find_map(|process| concern.shortfall(process));
    // What was not seen may be the very thing that the scope names.
    let is_unseen = processes.iter().all(|process| !process.seen);
    let mut readings = readings.map_err(|doubt| shortfall.clone().filter(|_| is_unseen).unwrap_or(doubt))?;
    let doubt = concern.doubt_in(subject).or(shortfall.filter(|_| metric.is_static()));
    if let (Some(doubt), true) = (&doubt, readings.is_empty()) {
        return Err(doubt.clone());
    }
    readings = readings.into_iter().map(|reading| reading.or_higher(doubt.clone())).collect();
    if let Some(sampling) = subject.sampling_of(metric).filter(|_| metric != Metric::LOST) {
        readings.iter_mut().for_each(|reading| reading.allow_for(sampling));
    }
    match readings.is_empty() {
        true => Err(Doubt::new(Reason::NoMatch, format!("nothing in this scope has a `{metric}`"))),
        false => Ok(readings),
    }
}

/// The processes in `scope`.
pub(crate) fn select<'a>(subject: &Subject<'a>, scope: &Scope) -> Result<Vec<&'a Process>, Doubt> {
    let all = subject.analysis.processes.iter();
    // A node is held whole, whichever of its ranks have the limit.
    let hosts: BTreeSet<_> = all
        .clone()
        .filter(|process| scope.per_node && scope.has_rank_of(process))
        .map(|process| &process.host)
        .collect();
    let is_selected = |process: &&Process| {
        (scope.has_rank_of(process) || hosts.contains(&process.host)) && scope.selects_program(process)
    };
    let selected: Vec<_> = all.clone().filter(is_selected).collect();
    match &scope.command {
        Some(name) if selected.is_empty() => {
            let names = all.map(|process| program_name(command_of(process)));
            let mut doubt = Doubt::no_match(name, "program that ran", names);
            doubt.message += " (if it is profiled apart, start the budget file with `separate_runs = true`)";
            Err(doubt)
        }
        _ => Ok(selected),
    }
}

fn rss_peak(process: &Process) -> Reading<'_> {
    let holder = Holder::Process(process);
    let doubt = |what| Doubt::new(Reason::NoRss, format!("the RSS of {} {what}", title(process)));
    match process.rss {
        Some(rss) => Reading::exact(holder, rss.series.peak_bytes)
            .with_error(rss.peak_error_bytes)
            .or_higher(rss.peak_error_bytes.is_none().then(|| doubt("was not read at its end"))),
        None => Reading::unknown(holder, doubt("was never read")),
    }
}

fn joint_peaks<'a>(
    subject: &Subject<'a>,
    processes: &[&'a Process],
    figure: Figure,
    concern: Concern,
) -> Vec<Reading<'a>> {
    let reading = |node: &'a Node| {
        let members: Vec<_> = processes.iter().copied().filter(|process| process.host == node.host).collect();
        let holder = Holder::Node(&node.host, members.clone());
        let reading = match node.peaks.get(&figure) {
            Some(peak) => Reading::exact(holder, peak.bytes).with_error(peak.error_bytes),
            None => Reading::exact(holder, 0).with_error((figure != Figure::Rss).then_some(0)),
        };
        (!members.is_empty()).then(|| concern.widen_joint(reading, &members))
    };
    subject.analysis.nodes.iter().filter_map(reading).collect()
}
