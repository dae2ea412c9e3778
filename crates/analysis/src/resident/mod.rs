//! A process's resident memory, with the range in which its peak lies.

mod reports;
mod unrecorded;

use memline_profile::{Observed, PeakReport, Run};
use rustc_hash::FxHashMap;

use crate::process_tree::Member;
use crate::{Ledger, Series};

/// A process's resident memory, without memline's.
#[derive(Clone, Copy, Debug)]
pub struct Rss {
    /// The samples. Their peak is a lower bound.
    pub series: Series,
    /// How much higher the true peak may be, if that is known.
    pub peak_error_bytes: Option<u64>,
    /// memline's own resident pages, at the last sample.
    pub own_bytes: u64,
    /// The highest proportional share of resident memory that was sampled.
    pub pss_peak_bytes: Option<u64>,
    /// Where it lay, near the peak.
    pub ledger: Option<Ledger>,
    outside_heap_bytes: u64,
}

impl Rss {
    /// What was `observed` of it, if anything was.
    pub(crate) fn of(observed: &Observed) -> Option<Self> {
        (observed.rss.series.samples != 0).then(|| Self::even_if_unsampled(&observed.rss, observed.ledger))
    }

    fn even_if_unsampled(rss: &memline_profile::Rss, ledger: Option<Ledger>) -> Self {
        let by_mark = rss.peak_limit_bytes.saturating_add(rss.hugetlb_peak_bytes.unwrap_or(0));
        let most = if rss.evades_high_water { rss.address_peak_bytes } else { by_mark };
        // The released profiles have only their ledger.
        let in_ledger = ledger.filter(|_| rss.split.is_none()).map(|ledger| ledger.anonymous_bytes);
        Self {
            series: rss.series,
            peak_error_bytes: rss.is_final.then(|| most.saturating_sub(rss.series.peak_bytes)),
            own_bytes: rss.own_bytes,
            pss_peak_bytes: rss.pss_peak_bytes,
            ledger,
            outside_heap_bytes: in_ledger.unwrap_or(rss.outside_heap_bytes),
        }
    }

    /// The most private anonymous memory that is known to have been resident, and that was not heap, stacks, static
    /// data or shared with a parent: the program's own mappings, and the ledger's remainder.
    pub fn outside_heap_bytes(&self) -> u64 {
        self.outside_heap_bytes
    }

    /// The upper bound on the peak, if there is one.
    pub(crate) fn most_bytes(&self) -> Option<u64> {
        Some(self.series.peak_bytes.saturating_add(self.peak_error_bytes?))
    }

    /// Raises the lower bound to `least`, and sets the upper one.
    fn bound(&mut self, least: u64, most: Option<u64>) {
        self.series.peak_bytes = self.series.peak_bytes.max(least);
        self.peak_error_bytes = most.map(|most| most.saturating_sub(self.series.peak_bytes));
    }
}

/// What an image tells of its own and others' peaks, to be weighed once the process tree is known.
#[derive(Clone, Debug, Default)]
pub struct PeakEvidence {
    /// Its samples, as they are stored.
    pub(crate) rss: memline_profile::Rss,
    /// What it learned of others.
    reports: Vec<PeakReport>,
    /// When its run began, from which its timeline counts.
    pub(crate) origin_ns: u64,
    /// A time by which it had ended.
    pub(crate) ended_ns: Option<u64>,
    /// Its page faults by then.
    pub(crate) faults: Option<u64>,
    /// When it was last sampled with no recorder in it.
    last_sample_ns: Option<u64>,
    /// Whether it is known to have had a child that it told nothing of.
    has_children: bool,
    /// Whether it may have had children that are not in the profile.
    pub(crate) may_hide_children: bool,
}

impl PeakEvidence {
    pub(crate) fn of(observed: &Observed) -> Self {
        let rss = observed.rss;
        Self {
            rss,
            reports: observed.peak_reports.clone(),
            origin_ns: observed.timeline.origin_ns,
            ended_ns: observed.ended_ns,
            faults: rss.split.filter(|_| rss.is_final).and_then(|split| split.faults),
            ..Self::default()
        }
    }
}

/// Gives each process that did not measure itself at its end what was found out from outside. Programs that only
/// the sampler knows of join the `members`, which stay in order.
pub(crate) fn assemble(members: &mut Vec<Member>, runs: &[Run]) {
    unrecorded::attach(members, runs);
    reports::apply(members, runs);
}

/// A process's host, pid namespace and number.
type Number<'a> = (&'a str, u64, u32);

/// The members that have had each process number, oldest first.
pub(crate) struct Lines<'a>(FxHashMap<Number<'a>, Vec<(u64, usize)>>);

impl<'a> Lines<'a> {
    pub(crate) fn new(members: &'a [Member]) -> Self {
        let mut lines = FxHashMap::<_, Vec<_>>::default();
        for (index, Member { process, namespace, .. }) in members.iter().enumerate() {
            lines
                .entry((&*process.host, *namespace, process.pid))
                .or_default()
                .push((process.started_ns, index));
        }
        Self(lines)
    }

    /// The places of the members that had the number `pid`, with when each began.
    fn of(&self, host: &'a str, namespace: u64, pid: u32) -> &[(u64, usize)] {
        self.0.get(&(host, namespace, pid)).map_or(&[], Vec::as_slice)
    }

    /// The place of the last member with the number `pid` to begin by `at_ns`.
    fn at(&self, host: &'a str, namespace: u64, pid: u32, at_ns: u64) -> Option<usize> {
        let line = self.of(host, namespace, pid);
        Some(line[..line.partition_point(|&(started_ns, _)| started_ns <= at_ns)].last()?.1)
    }

    /// The place of the image that the parent of `member` had when `member` began.
    pub(crate) fn parent_of(&self, Member { process, namespace, .. }: &'a Member) -> Option<usize> {
        self.at(&process.host, *namespace, process.parent_pid, process.started_ns)
    }
}
