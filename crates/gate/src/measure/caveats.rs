//! Widens a reading for what could not be seen. A warning touches only the figures that it concerns.

use memline_analysis::{Caveat, Ending, Figures, Kind, Notice, Process, Reach};

use super::Reading;
use crate::processes::title;
use crate::{Aspect, Doubt, Metric, Reason, Scope, Subject};

/// A metric in a scope, as far as warnings bear on it.
#[derive(Clone, Copy)]
pub(crate) struct Concern<'s> {
    metric: Metric,
    scope: &'s Scope,
    figures: Figures,
}

impl<'s> Concern<'s> {
    pub(crate) fn new(metric: Metric, scope: &'s Scope) -> Self {
        let mut figures = match metric {
            Metric::Memory(Kind::Heap, _) => Figures::HEAP,
            Metric::Memory(Kind::Mapped, _) => Figures::MAPPED,
            Metric::Memory(kind, _) if kind.is_of_accelerator() => Figures::ACCELERATOR,
            Metric::Memory(..) => Figures::ARENA,
            Metric::RssPeak => Figures::RSS,
            Metric::StackPeak => Figures::STACK_USE,
            Metric::StackFrame | Metric::StackWorstCase => Figures::CODE,
        };
        figures.set(Figures::REGIONS, scope.region.is_some());
        figures.set(Figures::FUNCTIONS, scope.function.is_some() && !metric.is_static());
        Self { metric, scope, figures }
    }

    /// Whether `notice` puts the figure in doubt, whichever processes it is of.
    pub(crate) fn is_touched_by(self, notice: &Notice) -> bool {
        notice.warning.touches(self.figures, Reach::Profile)
    }

    /// Why the figure may be too low by any amount, whichever processes it is of.
    pub(super) fn doubt_in(self, subject: &Subject) -> Option<Doubt> {
        let notice = subject.analysis.blind_spots().find(|notice| self.is_touched_by(notice));
        notice.map(Doubt::from).or_else(|| subject.cut_short())
    }

    /// The caveats of `process` that bear on the figure.
    pub(crate) fn caveats(self, process: &Process) -> impl Iterator<Item = &Caveat> {
        process.caveats.iter().filter(move |caveat| {
            caveat.warning.doubts().is_some_and(|(figures, _)| figures.intersects(self.figures))
                && !(caveat.warning.is_managed_heap() && self.is_native_code(caveat))
        })
    }

    /// Whether the scope is code other than the runtime of `caveat`, whose objects are then not its own.
    fn is_native_code(self, caveat: &Caveat) -> bool {
        match (&self.scope.module, &caveat.file) {
            (Some(module), Some(runtime)) => !module.matches_module(runtime),
            _ => self.scope.function.is_some(),
        }
    }

    /// Why the figure of `process` may be too low by any amount.
    pub(super) fn shortfall(self, process: &Process) -> Option<Doubt> {
        self.caveats(process).next().map(Doubt::from).or_else(|| self.ending(process))
    }

    fn ending(self, process: &Process) -> Option<Doubt> {
        let is_unseen = !process.seen && self.metric != Metric::RssPeak;
        let unseen = || Doubt::new(Reason::NotSeen, format!("{} was not seen", title(process)));
        match self.caveats(process).next() {
            None if is_unseen => Some(unseen()),
            _ if is_unseen || self.metric.is_static() => None,
            _ if process.ending == Ending::Snapshot
                && self.metric.is_leak()
                && self.metric != Metric::LOST =>
            {
                let message = format!(
                    "{} was still running, so what it holds is no leak; limit heap.lost",
                    title(process)
                );
                Some(Doubt::new(Reason::CutShort, message))
            }
            _ => Doubt::about_ending(process),
        }
    }

    /// `reading`, which is of `process` or of a part of it, with room for what was not seen there.
    pub(super) fn widen<'a>(self, mut reading: Reading<'a>, process: &Process) -> Reading<'a> {
        let is_leak = self.metric.is_leak();
        let is_level = is_leak || matches!(self.metric, Metric::Memory(_, Aspect::Peak | Aspect::AtPeak));
        // What a process holds when it is cut short is no leak, and a block whose free was missed looks like one.
        let unknown = |doubt| Reading::unknown(reading.holder.clone(), doubt);
        let ending = self.ending(process);
        let missed = self.caveats(process).find(|caveat| !caveat.warning.is_separate_heap()).map(Doubt::from);
        if let Some(doubt) = missed.or_else(|| ending.clone())
            && (is_leak || (!process.seen && self.metric != Metric::RssPeak))
        {
            return unknown(doubt);
        }
        if self.metric == Metric::LOST {
            if let Some(doubt) = Doubt::about_scan(process) {
                return unknown(doubt);
            }
            let unheld = || Doubt::about_unheld_threads(process);
            reading = reading.or_lower(unheld()).or_higher(unheld());
        }
        // With blocks missing, the true peak may have come at another moment, when the scope held less.
        let is_part_of_peak = matches!(self.metric, Metric::Memory(_, Aspect::AtPeak))
            && (self.scope.selects_by_stack() || self.scope.region.is_some());
        // Frees that were not seen may have made up for the growth.
        let is_growth = matches!(self.metric, Metric::Memory(_, Aspect::Growth));
        reading = reading.or_higher(ending);
        for caveat in self.caveats(process) {
            let doubt = || Doubt::from(caveat);
            reading = match caveat.hidden_bytes.filter(|_| is_level && !is_part_of_peak) {
                Some(bytes) => reading.or_higher_by(bytes, doubt),
                None => reading.or_higher(Some(doubt())),
            }
            .or_lower(
                (is_part_of_peak || ((is_level || is_growth) && caveat.warning.inflates())).then(doubt),
            );
        }
        reading
    }

    /// `reading`, which is of `processes` together, with room for what was not seen in any of them.
    pub(super) fn widen_joint<'a>(self, reading: Reading<'a>, processes: &[&Process]) -> Reading<'a> {
        processes.iter().fold(reading, |reading, process| match process.seen {
            true => self.widen(reading, process),
            // The others' part is still a lower bound.
            false => reading.or_higher(self.shortfall(process)),
        })
    }
}
