//! A process's resident memory, with the range in which its peak lies.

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
}

impl Rss {
    /// The most private anonymous memory that was resident and was not heap, stacks, static data or a parent's.
    pub fn outside_heap_bytes(&self) -> u64 {
        self.ledger.map_or(0, |ledger| ledger.anonymous_bytes.saturating_add_signed(ledger.remainder_bytes()))
    }
}

/// What an image tells of its own and others' peaks, to be weighed once the process tree is known.
#[derive(Clone, Debug, Default)]
pub struct PeakEvidence {}
