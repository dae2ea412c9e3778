//! How far the estimates of a sampled heap may be from the truth.
//!
//! A block of `s` bytes is counted once in `w` times, as `w * s`, which has a variance of `s * s * (w - 1)`. That is
//! below `s` times the bytes for each sample, and 0 for a block that is at least as large. So the variance of a sum is
//! below the bytes for each sample times the bytes in smaller blocks.

use memline_profile::Image;

use crate::{Cost, Totals};

/// A figure is within this many standard deviations 19 times in 20.
const USUAL_DEVIATIONS: f64 = 2.0;
/// A peak is the highest of many estimates, so it picks out their luck.
const PEAK_DEVIATIONS: f64 = 4.0;

/// How a heap was sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sampling {
    /// The bytes that one sample stands for.
    pub sample_bytes: u64,
}

impl Sampling {
    /// The margin of the `cost` in `totals`, unless that is a count. It holds at least 19 times in 20.
    pub fn margin(self, cost: Cost, totals: &Totals) -> Option<u64> {
        let blocks = match cost {
            Cost::Allocations | Cost::Temporaries | Cost::Lost | Cost::Reachable | Cost::Pinned => {
                return None;
            }
            Cost::Live => totals.live_blocks,
            Cost::AtPeak | Cost::Bytes => totals.allocations,
            // A branch has no count of its blocks.
            Cost::AtMoment | Cost::Resident | Cost::Grown if totals.allocations == 0 => u64::MAX,
            Cost::AtMoment | Cost::Resident | Cost::Grown => totals.allocations,
        };
        Some(self.spread(self.in_small_blocks(cost.of(totals), blocks), USUAL_DEVIATIONS))
    }

    /// The margin of a process's peak, from its `sites`.
    pub(crate) fn peak_margin(self, sites: impl Iterator<Item = Totals>) -> u64 {
        let small = sites.map(|site| self.in_small_blocks(site.at_peak_bytes, site.allocations));
        self.spread(small.fold(0, u64::saturating_add), PEAK_DEVIATIONS)
    }

    /// The margin of a peak or a total of `bytes`, of which nothing more is known.
    pub fn widest_margin(self, bytes: u64) -> u64 {
        self.spread(bytes, PEAK_DEVIATIONS)
    }

    /// The most of `bytes` that can lie in sampled blocks, if there are at most `blocks`.
    fn in_small_blocks(self, bytes: u64, blocks: u64) -> u64 {
        bytes.min(blocks.saturating_mul(self.sample_bytes))
    }

    /// The distance up to the truth from which an `estimate` is `deviations` away. It is longer than that downward,
    /// and leaves room for what no sample hit.
    fn spread(self, estimate: u64, deviations: f64) -> u64 {
        let half = deviations * deviations * self.sample_bytes as f64 / 2.0;
        (half + (half * (half + 2.0 * estimate as f64)).sqrt()).ceil() as u64
    }
}

/// How the heap of `image` was sampled, if it was.
pub(crate) fn sampling_of(image: &Image) -> Option<Sampling> {
    (image.sample_bytes != 0).then_some(Sampling { sample_bytes: image.sample_bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLING: Sampling = Sampling { sample_bytes: 100 };

    fn margin(allocated_bytes: u64, allocations: u64) -> Option<u64> {
        SAMPLING.margin(Cost::Bytes, &Totals { allocated_bytes, allocations, ..Totals::default() })
    }

    #[test]
    fn the_truth_at_the_margin_is_two_deviations_from_the_estimate() {
        // A truth of 10,000 has a deviation of the root of 100 * 10,000.
        assert_eq!(margin(8_000, 8_000), Some(2_000));
        assert_eq!(margin(0, 0), Some(400));
    }

    #[test]
    fn large_blocks_widen_no_margin() {
        assert_eq!(margin(1 << 40, 80), Some(2_000));
    }
}
