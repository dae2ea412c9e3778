//! A process's resident memory, with the range in which its peak lies.

use memline_profile::{Observed, PeakReport};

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
    pub(crate) outside_heap_bytes: u64,
}

impl Rss {
    /// What was `observed` of it, if anything was.
    pub(crate) fn of(observed: &Observed) -> Option<Self> {
        (observed.rss.series.samples != 0).then(|| Self::even_if_unsampled(&observed.rss, observed.ledger))
    }

    pub(crate) fn even_if_unsampled(rss: &memline_profile::Rss, ledger: Option<Ledger>) -> Self {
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
    pub(crate) fn bound(&mut self, least: u64, most: Option<u64>) {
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
    pub(crate) reports: Vec<PeakReport>,
    /// When its run began, from which its timeline counts.
    pub(crate) origin_ns: u64,
    /// A time by which it had ended.
    pub(crate) ended_ns: Option<u64>,
    /// Its page faults by then.
    pub(crate) faults: Option<u64>,
    /// When it was last sampled with no recorder in it.
    pub(crate) last_sample_ns: Option<u64>,
    /// Whether it is known to have had a child that it told nothing of.
    pub(crate) has_children: bool,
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
