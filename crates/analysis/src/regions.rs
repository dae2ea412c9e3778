//! The regions that a program has marked: their figures over the processes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use memline_profile::{Image, Region, Regions};

use crate::sampling::sampling_of;
use crate::text::text;
use crate::{Kind, Process, Spread};

/// One label's figures over the ranks, or outside a job over the processes that have regions.
#[derive(Clone, Debug, Default)]
pub struct MergedRegion {
    /// The label.
    pub label: String,
    /// The fewest and the most samples of a rank or process. One that lacks the label has 0.
    pub samples: [u64; 2],
    /// The fewest and the most work units of a rank or process.
    pub work_units: [u64; 2],
    /// The shortest and the longest single sample, if there are any.
    pub sample_seconds: Option<[f64; 2]>,
    /// The most time that one rank or process spent in it.
    pub most_total_seconds: f64,
    /// The time that each rank spent in it, in nanoseconds.
    pub rank_ns: Option<Spread>,
    /// The passes of all processes that ended.
    pub passes: u64,
    /// For the heap, and each other kind that changed in it.
    pub memory: BTreeMap<Kind, RegionMemory>,
}

/// A region's figures for one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegionMemory {
    /// Blocks allocated, by all processes.
    pub allocations: u64,
    /// Bytes allocated, by all processes.
    pub allocated_bytes: u64,
    /// The greatest rise in a process's live bytes during one pass.
    pub peak_bytes: u64,
    /// How far the truth may lie from `peak_bytes`.
    pub peak_error_bytes: u64,
    /// The change in live bytes, summed over the passes.
    pub growth_bytes: i64,
    /// Each rank's peak.
    pub rank_peak_bytes: Option<Spread>,
    /// The rank with the highest mean change over a pass, and that change. A mean over all would hide its leak.
    pub most_growth_per_pass: Option<(u32, i64)>,
}

/// Who has figures of its own: a rank with all its processes, or a process that is in none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Rank(u32),
    Process(usize),
}

/// One process's figures for a label, and whose they are.
type Share<'a> = (Party, &'a Region);

/// The figures that the processes of a party have for `kind`.
fn parts<'a>(party: &'a [Share], kind: Kind) -> impl Iterator<Item = &'a memline_profile::RegionMemory> {
    party.iter().flat_map(|share| &share.1.memory).filter(move |part| part.kind() == kind)
}

impl MergedRegion {
    /// The mean change in the live bytes of `kind` over one pass, if any has ended.
    pub fn growth_per_pass(&self, kind: Kind) -> Option<i64> {
        self.memory.get(&kind)?.growth_bytes.checked_div(self.passes.try_into().ok()?)
    }

    /// Merges the `shares`, which are in the order of their parties, of some of `party_count` parties.
    fn new(label: String, shares: &[Share], party_count: usize, rank_count: usize) -> Self {
        let regions: Vec<_> = shares.iter().map(|&(_, region)| region).collect();
        let parties = || shares.chunk_by(|a, b| a.0 == b.0);
        let range = |figure: fn(&Region) -> u64| {
            let sum =
                |party: &[Share]| party.iter().map(|share| figure(share.1)).fold(0, u64::saturating_add);
            let least = parties().map(sum).min().filter(|_| parties().count() >= party_count);
            [least.unwrap_or(0), parties().map(sum).max().unwrap_or(0)]
        };
        let total_seconds = |party: &[Share]| party.iter().map(|share| share.1.total_seconds).sum::<f64>();
        let over_ranks = |figure: &dyn Fn(&[Share]) -> u64| {
            let value = |party: &[Share]| match party[0].0 {
                Party::Rank(rank) => Some((rank, figure(party))),
                Party::Process(_) => None,
            };
            Spread::of(&parties().filter_map(value).collect::<Vec<_>>(), rank_count)
        };
        let timed = regions.iter().filter(|region| region.samples != 0);
        let mut memory = BTreeMap::<_, RegionMemory>::new();
        for part in regions.iter().flat_map(|region| &region.memory) {
            let sum = memory.entry(part.kind()).or_default();
            sum.allocations = sum.allocations.saturating_add(part.allocations);
            sum.allocated_bytes = sum.allocated_bytes.saturating_add(part.allocated_bytes);
            sum.peak_bytes = sum.peak_bytes.max(part.peak_bytes);
            sum.peak_error_bytes = sum.peak_error_bytes.max(part.peak_error_bytes);
            sum.growth_bytes = sum.growth_bytes.saturating_add(part.growth_bytes);
        }
        for (&kind, sum) in &mut memory {
            sum.rank_peak_bytes =
                over_ranks(&|party| parts(party, kind).map(|part| part.peak_bytes).max().unwrap_or(0));
            let growth = |party: &[Share]| {
                let Party::Rank(rank) = party[0].0 else { return None };
                let passes = party.iter().map(|share| share.1.passes).fold(0, u64::saturating_add);
                let bytes = parts(party, kind).map(|part| part.growth_bytes).fold(0, i64::saturating_add);
                Some((rank, bytes.checked_div(passes.try_into().ok()?)?))
            };
            sum.most_growth_per_pass =
                parties().filter_map(growth).max_by_key(|&(rank, bytes)| (bytes, Reverse(rank)));
        }
        Self {
            label,
            samples: range(|region| region.samples),
            work_units: range(|region| region.work_units),
            sample_seconds: timed.map(|region| [region.least_seconds, region.most_seconds]).reduce(
                |[least, most], [other_least, other_most]| [least.min(other_least), most.max(other_most)],
            ),
            most_total_seconds: parties().map(total_seconds).fold(0.0, f64::max),
            rank_ns: over_ranks(&|party| (total_seconds(party) * 1e9).round() as u64),
            passes: regions.iter().map(|region| region.passes).fold(0, u64::saturating_add),
            memory,
        }
    }
}

/// The figures of each label in `image`: since the program's last reset, unless it `ignores_resets`.
pub(crate) fn of_image(image: &Image, ignores_resets: bool) -> Vec<Region> {
    let Regions { figures, whole_run_figures, .. } = &image.regions;
    let mut regions =
        if ignores_resets && !whole_run_figures.is_empty() { whole_run_figures } else { figures }.clone();
    if let Some(sampling) = sampling_of(image) {
        let parts = regions.iter_mut().flat_map(|region| &mut region.memory);
        for heap in parts.filter(|part| part.kind() == Kind::Heap) {
            heap.peak_error_bytes =
                heap.peak_error_bytes.saturating_add(sampling.widest_margin(heap.peak_bytes));
        }
    }
    regions
}

/// The regions of `processes`, in the order of their labels.
pub(crate) fn merge(processes: &[Process]) -> Vec<MergedRegion> {
    let (mut by_label, mut parties) = (BTreeMap::<&[u8], Vec<_>>::new(), BTreeSet::new());
    for (index, process) in processes.iter().enumerate().filter(|(_, process)| process.seen) {
        let party = process.rank.map_or(Party::Process(index), Party::Rank);
        parties.extend((process.rank.is_some() || !process.regions.is_empty()).then_some(party));
        process
            .regions
            .iter()
            .for_each(|region| by_label.entry(&region.label).or_default().push((party, region)));
    }
    let rank_count = parties.iter().filter(|party| matches!(party, Party::Rank(_))).count();
    let merge = |(label, mut shares): (&[u8], Vec<Share>)| {
        shares.sort_by_key(|&(party, _)| party);
        MergedRegion::new(text(label), &shares, parties.len(), rank_count)
    };
    by_label.into_iter().map(merge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_processes_add_up_and_a_rank_without_the_label_counts_as_nothing() {
        let process = |rank, pass: Option<(f64, u64)>| {
            let region = |(seconds, peak_bytes)| Region {
                label: b"solve".to_vec(),
                samples: 1,
                work_units: 5,
                total_seconds: seconds,
                least_seconds: seconds,
                most_seconds: seconds,
                memory: vec![memline_profile::RegionMemory { peak_bytes, ..Default::default() }],
                ..Region::default()
            };
            Process {
                rank,
                seen: true,
                regions: pass.into_iter().map(region).collect(),
                ..Process::default()
            }
        };
        let mut processes = vec![
            process(Some(0), Some((2.0, 10))),
            process(None, None),
            process(Some(1), Some((3.0, 50))),
            process(Some(0), Some((4.0, 40))),
            process(Some(1), None),
        ];
        assert_eq!((merge(&processes)[0].samples, merge(&processes)[0].work_units), ([1, 2], [5, 10]));

        processes.push(process(Some(2), None));
        let region = &merge(&processes)[0];
        assert_eq!(
            (region.samples, region.work_units, region.sample_seconds),
            ([0, 2], [0, 10], Some([2.0, 4.0]))
        );
        let time = Spread { least: 0, mean: 3_000_000_000, most: 6_000_000_000, worst_rank: 0 };
        let peak = Spread { least: 0, mean: 30, most: 50, worst_rank: 1 };
        assert_eq!((region.rank_ns, region.memory[&Kind::Heap].rank_peak_bytes), (Some(time), Some(peak)));
    }
}
