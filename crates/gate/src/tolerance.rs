//! How far a profile may stray from a baseline.

use std::collections::BTreeMap;

use memline_analysis::Kind;
use memline_input::NumberError;

use crate::{Aspect, Metric};

/// A tolerance is kept in millionths, so that a limit is the same whole number everywhere.
const MILLION: u64 = 1_000_000;

/// RSS varies with the machine and its libraries, and with where pages fall. It may rise by this share of itself
/// and by this much, unless it is given a tolerance of its own.
const RSS_MILLIONTHS: u64 = MILLION / 5;
const RSS_LEAST_BYTES: u64 = 8 << 20;

/// How far a figure may rise above a baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// This many millionths of the baseline's figure.
    Millionths(u64),
    /// This many bytes or blocks.
    Amount(u64),
    /// The larger of a share in millionths and an amount.
    Either(u64, u64),
}

/// Why some text is not a tolerance.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ToleranceError {
    #[error("expected a share such as \"5%\" or \"0.5%\", or a size such as \"64 KiB\"")]
    Malformed,
    #[error(transparent)]
    Amount(#[from] NumberError),
}

impl Tolerance {
    /// The tolerance where none is set.
    pub const DEFAULT: Self = Self::Millionths(MILLION / 20);
    /// The tolerance of `heap.lost` while no more is left at exit. Which blocks stale pointers keep varies between runs.
    pub(crate) const STALE_POINTERS: Self = Self::Millionths(MILLION / 4);

    /// Reads `5%`, or a size with its unit. A bare number could be either, unless it is 0 or `metric` is a count.
    pub(crate) fn parse(text: &str, metric: Option<Metric>) -> Result<Self, ToleranceError> {
        let text = text.trim();
        if let Some(number) = text.strip_suffix('%') {
            let percent = number.trim().parse().ok().filter(|percent: &f64| (0.0..1e9).contains(percent));
            return Ok(Self::Millionths(
                (percent.ok_or(ToleranceError::Malformed)? * (MILLION / 100) as f64).round() as u64,
            ));
        }
        match metric.filter(|metric| metric.is_count()) {
            Some(metric) => Ok(Self::Amount(metric.value(text)?)),
            None if text == "0" || text.ends_with(char::is_alphabetic) => {
                Ok(Self::Amount(memline_input::size(text)?))
            }
            None => Err(ToleranceError::Malformed),
        }
    }

    pub(crate) fn limit(self, baseline: u64) -> u64 {
        baseline.saturating_add(match self {
            Self::Millionths(share) => (u128::from(baseline) * u128::from(share) / u128::from(MILLION))
                .try_into()
                .unwrap_or(u64::MAX),
            Self::Amount(amount) => amount,
            Self::Either(share, amount) => (Self::Millionths(share).limit(baseline) - baseline).max(amount),
        })
    }

    /// The tolerance of RSS, where this is that of the other figures.
    fn for_rss(self) -> Self {
        match self {
            Self::Millionths(share) => Self::Either(share.max(RSS_MILLIONTHS), RSS_LEAST_BYTES),
            Self::Amount(amount) => Self::Either(RSS_MILLIONTHS, amount.max(RSS_LEAST_BYTES)),
            either => either,
        }
    }
}

/// The metrics that are held to a baseline.
#[derive(Clone, Debug)]
pub struct Tolerances {
    pub(crate) metrics: BTreeMap<Metric, Tolerance>,
    /// Whether the user named the metrics. A baseline that lacks one of those cannot pass.
    pub(crate) are_named: bool,
}

impl Tolerances {
    /// What is lost, each kind's peak and leaks, and the peak of RSS.
    pub(crate) fn usual(tolerance: Tolerance) -> Self {
        let of_kind =
            |kind| [Aspect::Peak, Aspect::Leaked].map(|aspect| (Metric::Memory(kind, aspect), tolerance));
        let metrics = Kind::ALL
            .into_iter()
            .flat_map(of_kind)
            .chain([(Metric::LOST, tolerance), (Metric::RssPeak, tolerance.for_rss())]);
        Self { metrics: metrics.collect(), are_named: false }
    }

    /// The metrics that have a tolerance.
    pub fn metrics(&self) -> Vec<Metric> {
        self.metrics.keys().copied().collect()
    }
}

impl Default for Tolerances {
    fn default() -> Self {
        Self::usual(Tolerance::DEFAULT)
    }
}
