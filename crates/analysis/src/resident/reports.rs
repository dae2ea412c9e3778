//! Bounds the peak of a process that did not measure itself at its end, by what the kernel told its parent.
//!
//! That figure, `ru_maxrss`, is the highest mark of every image that the process has had, of the memory that its first
//! image was started from, and of each child that it waited for. So it is always an upper bound. It is the last image's
//! own peak only if none of those others can have reached it.

use std::collections::BTreeMap;

use memline_profile::{PeakReport, PeakSource, Run};

use super::PidHistory;
use crate::process_tree::Member;
use crate::{Backing, Ending, Kind, Process, Rss};

/// Two of the kernel's figures for one peak differ by less than this, and this part of it.
const WAVER_BYTES: u64 = 2 << 20;
const WAVER_DIVISOR: u64 = 16;
/// A process that had had no child this shortly before it was reaped is taken to have had none.
const RECENT_NS: u64 = 100_000_000;

/// The mark of each `memline run`, by its host and its program's process.
type Launchers<'a> = BTreeMap<(&'a str, u32), u64>;

/// How the members are related, by their places.
struct Relations {
    /// The report of each one's parent, if it was its process's last image.
    reports: Vec<Option<(PeakSource, PeakReport)>>,
    /// The highest mark that was read before another process opened each one's `clear_refs`.
    cleared_marks: Vec<Option<u64>>,
    /// The image that each one replaced.
    predecessors: Vec<Option<usize>>,
    successors: Vec<Option<usize>>,
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
}

impl Relations {
    fn new(members: &[Member], runs: &[Run]) -> Self {
        let (history, count) = (PidHistory::new(members), members.len());
        let mut this = Self {
            reports: vec![None; count],
            cleared_marks: vec![None; count],
            predecessors: vec![None; count],
            successors: vec![None; count],
            parents: members.iter().map(|member| history.parent_of(member)).collect(),
            children: vec![Vec::new(); count],
        };
        for pair in history.0.values().flat_map(|line| line.windows(2)) {
            let (earlier, later) = (pair[0].1, pair[1].1);
            if members[earlier].process.ending == Ending::Exec {
                (this.successors[earlier], this.predecessors[later]) = (Some(later), Some(earlier));
            }
        }
        for (child, parent) in this.parents.iter_mut().enumerate() {
            // Only an earlier member can be a parent, whatever a damaged profile says.
            *parent = parent.filter(|&parent| parent < child);
            parent.inspect(|&parent| this.children[parent].push(child));
        }

        let by_runs = runs.iter().map(|run| (&run.host, run.pid_namespace, &run.machine.peak_reports));
        let by_members = members
            .iter()
            .map(|member| (&member.process.host, member.namespace, &member.process.peak_evidence.reports));
        for (host, namespace, reports) in by_runs.chain(by_members) {
            for &report in reports {
                let index = history.at(host, namespace, report.pid, report.at_ns);
                match index.zip(PeakSource::from_number(report.source)) {
                    Some((index, PeakSource::BeforeClearing)) => {
                        this.cleared_marks[index] = this.cleared_marks[index].max(Some(report.bytes))
                    }
                    Some((index, source)) => _ = this.reports[index].get_or_insert((source, report)),
                    None => {}
                }
            }
        }
        // A shell's number is not known. If its ending is, then its parent's last report of a shell covers it.
        for (parent, member) in members.iter().enumerate() {
            let shells = member.process.peak_evidence.reports.iter().filter(|report| report.pid == 0);
            let Some(&last) = shells.max_by_key(|report| report.at_ns) else { continue };
            for &child in &this.children[parent] {
                let process = &members[child].process;
                if process.started_ns <= last.at_ns
                    && !matches!(process.ending, Ending::Exec | Ending::Running | Ending::Unknown)
                {
                    this.reports[child].get_or_insert((PeakSource::AllChildren, last));
                }
            }
        }
        this
    }

    /// The member at `index`, and the images that it replaced.
    fn back_from(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.predecessors[index])
    }

    /// The report on the process of the member at `index`, whichever image it ended as.
    fn report_on(&self, index: usize) -> Option<(PeakSource, PeakReport)> {
        self.reports[std::iter::successors(Some(index), |&index| self.successors[index]).last()?]
    }

    /// The most that the kernel's mark can have been in the member at `index`.
    fn mark_of(&self, members: &[Member], index: usize) -> Option<u64> {
        let rss = members[index].process.peak_evidence.rss;
        if rss.is_final { Some(rss.high_water_bytes) } else { Some(self.report_on(index)?.1.bytes) }
    }

    /// The most that others can have put in the report on the member at `index`, apart from unknown children.
    fn others_mark(&self, members: &[Member], index: usize, launchers: &Launchers) -> Option<u64> {
        let first = self.back_from(index).last()?;
        let origin = match self.parents[first] {
            _ if members[first].process.forked => 0,
            Some(parent) => self.mark_of(members, parent)?,
            None => *launchers.get(&(&*members[first].process.host, members[first].process.pid))?,
        };
        let mut marks = self.back_from(index).skip(1).map(|earlier| self.mark_of(members, earlier));
        let earlier = marks.try_fold(origin, |most, mark| Some(most.max(mark?)))?;
        let reports = self.back_from(index).flat_map(|image| &members[image].process.peak_evidence.reports);
        Some(reports.map(|report| report.bytes).fold(earlier, u64::max))
    }

    /// For a process that only the sampler knows of: the report on the nearest ancestor, if that seems to cover it.
    fn ancestors_report(&self, members: &[Member], index: usize) -> Option<PeakReport> {
        let process = &members[index].process;
        let mut ancestors = std::iter::successors(self.parents[index], |&index| self.parents[index]);
        let (_, report) = ancestors.find_map(|ancestor| self.report_on(ancestor))?;
        let (evidence, is_known) = (&process.peak_evidence, process.seen || members[index].loss.is_some());
        let covers = evidence.last_sample_ns? <= report.at_ns
            && process.ending != Ending::Running
            && !is_above(evidence.rss.high_water_bytes, report.bytes);
        (covers && !is_known).then_some(report)
    }
}

/// Whether `bytes` is too high to be another figure for the same peak as `other`.
fn is_above(bytes: u64, other: u64) -> bool {
    bytes > other.saturating_add(WAVER_BYTES + other / WAVER_DIVISOR)
}

/// Bounds the peak of each member that did not see its own end, and notes when each had ended.
pub(super) fn apply<'a>(members: &mut [Member], runs: &'a [Run]) {
    let relations = Relations::new(members, runs);
    let launcher =
        |run: &'a Run| Some(((&*run.host, run.launch.as_ref()?.pid), run.machine.launcher_high_water_bytes));
    let launchers: Launchers = runs.iter().filter_map(launcher).collect();
    for index in 0..members.len() {
        let own_report = relations.reports[index];
        let report = (relations.report_on(index).map(|(_, report)| report))
            .or_else(|| relations.ancestors_report(members, index));
        let others_mark = relations.others_mark(members, index, &launchers);
        let replaced_ns = relations.successors[index].map(|next| members[next].process.started_ns);
        let Member { process, loss, .. } = &mut members[index];
        let (is_blind, evidence) = (!process.seen || loss.is_some(), &mut process.peak_evidence);

        let is_childless = match own_report {
            Some((PeakSource::OnlyChild, _)) => relations.children[index].is_empty(),
            _ => {
                let last_step_ns =
                    process.timeline.last().map(|point| evidence.origin_ns.saturating_add(point.at_ns));
                let last_ns = last_step_ns.unwrap_or(process.started_ns);
                let end_ns = replaced_ns.or(report.map(|report| report.at_ns));
                let is_recent = end_ns.is_some_and(|end_ns| end_ns.saturating_sub(last_ns) <= RECENT_NS);
                is_recent && !evidence.has_children && relations.children[index].is_empty()
            }
        };
        evidence.may_hide_children = is_blind && !is_childless;
        evidence.ended_ns =
            [evidence.ended_ns, replaced_ns, report.map(|report| report.at_ns)].into_iter().flatten().min();
        let exact = own_report.filter(|&(source, _)| source != PeakSource::AllChildren);
        evidence.faults = evidence.faults.or(exact.map(|(_, report)| report.faults));

        if let Some(mark) = relations.cleared_marks[index] {
            evidence.rss.evades_high_water = true;
            let (least, stored) = (mark.saturating_sub(evidence.rss.own_limit_bytes), evidence.rss);
            process
                .rss
                .iter_mut()
                .for_each(|rss| rss.bound(least, stored.is_final.then_some(stored.address_peak_bytes)));
        }
        if let Some(report) = report.filter(|_| !evidence.rss.is_final) {
            let is_own = exact
                .is_some_and(|(source, _)| source == PeakSource::OnlyChild || !evidence.may_hide_children)
                && others_mark.is_some_and(|others| is_above(report.bytes, others));
            bound_by(process, report.bytes, is_own);
        }
    }
}

/// Bounds the peak of `process` by the kernel's `mark`, which `is_own` or may be another's.
fn bound_by(process: &mut Process, mark: u64, is_own: bool) {
    let (stored, heap_bytes) = (process.peak_evidence.rss, process.totals(Kind::Heap).at_peak_bytes);
    let least = if is_own { mark.saturating_sub(stored.own_limit_bytes) } else { 0 };
    let most = stored.peak_limit_bytes.max(mark.saturating_sub(stored.own_bytes));
    let is_complete = !stored.evades_high_water && stored.hugetlb_peak_bytes.is_none();
    let rss = process.rss.get_or_insert_with(|| Rss::even_if_unsampled(&stored, None));
    rss.bound(least, is_complete.then_some(most));

    // It took no last look at its mappings. They are the likeliest place for what its heap and ledger do not explain.
    let backings = process.memory.get(&Kind::Mapped).into_iter().flat_map(|mapped| &mapped.by_backing);
    let anonymous = backings.filter(|(backing, _)| matches!(backing, Backing::Anonymous | Backing::Reserved));
    let mapped_bytes = anonymous.map(|(_, totals)| totals.at_peak_bytes).fold(0, u64::saturating_add);
    let others = rss.ledger.map_or(stored.inheritance.map_or(0, |found| found.shared_bytes), |ledger| {
        let elsewhere = [ledger.own_bytes, ledger.anonymous_bytes, ledger.live_heap_bytes];
        elsewhere.into_iter().fold(ledger.total_bytes, u64::saturating_sub)
    });
    let backed_bytes = stored.split.map_or(0, |split| split.backed_peak_bytes);
    let unexplained =
        rss.series.peak_bytes.saturating_sub(heap_bytes).saturating_sub(others.max(backed_bytes));
    rss.outside_heap_bytes = rss.outside_heap_bytes.max(unexplained.min(mapped_bytes));
}
