//! Compares the ranks of a job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Kind, Process, Roll};

/// To stand out, a rank must be above the median by this part of it,
const OUTLIER_DIVISOR: u64 = 4;
/// by this much,
const OUTLIER_BYTES: u64 = 1 << 20;
/// and by this many times the ranks' median distance from it.
const OUTLIER_DEVIATIONS: u64 = 5;

/// One figure over the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// The lowest.
    pub least: u64,
    /// The mean, rounded down.
    pub mean: u64,
    /// The highest of the ranks' values.
    pub most: u64,
    /// The first rank that has `most`.
    pub worst_rank: u32,
}

impl Spread {
    /// The spread of some ranks' `values`, among `count` ranks of which the others have 0.
    pub(crate) fn of(values: &[(u32, u64)], count: usize) -> Option<Self> {
        let &(worst_rank, most) = values.iter().max_by_key(|&&(rank, value)| (value, Reverse(rank)))?;
        let sum: u128 = values.iter().map(|&(_, value)| u128::from(value)).sum();
        let least = values.iter().map(|&(_, value)| value).min().filter(|_| values.len() >= count);
        Some(Self {
            least: least.unwrap_or(0),
            mean: (sum / count.max(values.len()) as u128) as u64,
            most,
            worst_rank,
        })
    }
}

/// What a process has a peak of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    /// A kind of memory.
    Kind(Kind),
    /// Resident memory.
    Rss,
}

impl Figure {
    /// Every figure.
    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL.into_iter().map(Self::Kind).chain([Self::Rss])
    }

    /// The peak of `process`, if that is known.
    pub fn peak_bytes(self, process: &Process) -> Option<u64> {
        match self {
            Self::Kind(kind) => process.seen.then(|| process.totals(kind).at_peak_bytes),
            Self::Rss => process.rss.map(|rss| rss.series.peak_bytes),
        }
    }
}

/// A rank whose peak is far above the others'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlier {
    /// The rank.
    pub rank: u32,
    /// The figure in which the rank stands out.
    pub figure: Figure,
    /// The rank's peak of that figure.
    pub peak_bytes: u64,
    /// The median of all ranks' peaks.
    pub median_bytes: u64,
}

/// The ranks of a job. Of a rank's processes, the one with the highest peak stands for the rank.
#[derive(Clone, Debug)]
pub struct Job {
    /// The ranks that the job has, whatever the query selects.
    pub roll: Roll,
    /// For each selected rank, the place in [`Analysis::processes`](crate::Analysis::processes) of its largest process.
    pub ranks: BTreeMap<u32, usize>,
    /// The selected ranks' peaks, for each figure that any of them has.
    pub peaks: BTreeMap<Figure, Spread>,
    /// The ranks that stand out, the furthest first.
    pub outliers: Vec<Outlier>,
}

impl Job {
    pub(crate) fn new(roll: Roll, processes: &[Process]) -> Self {
        let ranked = || {
            processes.iter().enumerate().filter_map(|(index, process)| Some((process.rank?, index, process)))
        };
        let mut ranks = BTreeMap::new();
        for (rank, index, _) in ranked() {
            let main = ranks.entry(rank).or_insert(index);
            *main = std::cmp::max_by_key(*main, index, |&index| processes[index].importance());
        }
        let (mut peaks, mut outliers) = (BTreeMap::new(), Vec::new());
        for figure in Figure::all() {
            let mut by_rank = BTreeMap::<u32, u64>::new();
            for (rank, peak) in
                ranked().filter_map(|(rank, _, process)| Some((rank, figure.peak_bytes(process)?)))
            {
                by_rank.entry(rank).and_modify(|highest| *highest = peak.max(*highest)).or_insert(peak);
            }
            let values: Vec<_> = by_rank.into_iter().collect();
            if let Some(spread) = Spread::of(&values, values.len()).filter(|spread| spread.most != 0) {
                peaks.insert(figure, spread);
                outliers.extend(standing_out(figure, &values));
            }
        }
        outliers.sort_by_key(|outlier| Reverse(outlier.peak_bytes - outlier.median_bytes));
        Self { roll, ranks, peaks, outliers }
    }
}

/// The median is the lower of two middle values, so that one of two ranks can stand out.
fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    let middle = (values.len() - 1) / 2;
    *values.select_nth_unstable(middle).1
}

fn standing_out(figure: Figure, peaks: &[(u32, u64)]) -> impl Iterator<Item = Outlier> {
    let median_bytes = median(peaks.iter().map(|&(_, peak)| peak));
    let deviation = median(peaks.iter().map(|&(_, peak)| peak.abs_diff(median_bytes)));
    let margin =
        (median_bytes / OUTLIER_DIVISOR).max(OUTLIER_BYTES).max(deviation.saturating_mul(OUTLIER_DEVIATIONS));
    let far = peaks.iter().filter(move |&&(_, peak)| peak.saturating_sub(median_bytes) >= margin);
    far.map(move |&(rank, peak_bytes)| Outlier { rank, figure, peak_bytes, median_bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outliers(kibibytes: &[u64]) -> Vec<u32> {
        let peaks: Vec<_> = (0..).zip(kibibytes.iter().map(|size| size << 10)).collect();
        standing_out(Figure::Rss, &peaks).map(|outlier| outlier.rank).collect()
    }

    #[test]
    fn a_rank_stands_out_only_far_above_a_crowd() {
        assert_eq!(outliers(&[8000, 8100, 10_200, 7900]), [2]);
        assert_eq!(outliers(&[16_000, 8000]), [0]);
        for even in
            [&[8000, 8100, 9900, 7900][..], &[10, 10, 900], &[4000, 8000, 12_000, 16_000, 20_000], &[5]]
        {
            assert_eq!(outliers(even), [0; 0], "{even:?}");
        }
    }

    #[test]
    fn a_rank_that_lacks_a_figure_counts_as_zero() {
        let values = [(1, 30), (2, 10), (5, 30)];
        assert_eq!(Spread::of(&values, 3), Some(Spread { least: 10, mean: 23, most: 30, worst_rank: 1 }));
        assert_eq!(Spread::of(&values, 7), Some(Spread { least: 0, mean: 10, most: 30, worst_rank: 1 }));
    }
}
