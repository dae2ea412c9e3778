//! What the page needs of each process beyond the JSON report: its moments, and its share of each leaf.

use std::collections::BTreeMap;

use memline_analysis::{Analysis, IdVec, PastMoment, Process, Sites, StackId, Totals};
use serde::Serialize;

use super::data::COSTS;
use crate::endings;
use crate::json::seconds;
use crate::pruned_tree::{Builder, LeafId, RegionLabelsId};

/// The processes of a page have this many moments together, but never fewer than so many each.
const MAX_MOMENTS: usize = 2048;
const MIN_OWN_MOMENTS: usize = 32;
/// Processes get their own figures until they have this many leaves together.
const MAX_OWN_LEAVES: usize = 400_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ProcessExtra {
    ending: String,
    is_abnormal: bool,
    start: f64,
    /// The leaves that its moments name, each with the time before which it held nothing.
    held_leaves: Vec<(LeafId, f64)>,
    moments: Vec<Moment>,
    /// Its share of the leaves, if the page has several processes and room for this one's.
    own: Option<OwnLeaves>,
}

#[derive(Serialize)]
struct Moment {
    seconds: f64,
    live: BTreeMap<&'static str, u64>,
    /// For each kind of which sites were folded, the most that one of those held.
    fold: BTreeMap<&'static str, u64>,
    regions: RegionLabelsId,
    /// Places in [`ProcessExtra::held_leaves`], and their bytes.
    held: Vec<(usize, u64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OwnLeaves {
    leaf: Vec<LeafId>,
    site_count: Vec<u64>,
    #[serde(flatten)]
    figures: BTreeMap<&'static str, Vec<u64>>,
}

/// An entry for each process. `builder` has all sites, and gave the `heavy_parts`.
pub(super) fn extras(
    analysis: &Analysis,
    builder: &mut Builder,
    heavy_parts: &IdVec<StackId, StackId>,
) -> Vec<ProcessExtra> {
    let detailed = analysis
        .processes
        .iter()
        .filter(|process| process.is_detailed && !process.history.moments.is_empty());
    let moment_count = (MAX_MOMENTS / detailed.count().max(1)).max(MIN_OWN_MOMENTS);
    let mut extras = Vec::from_iter(
        analysis.processes.iter().map(|process| ProcessExtra::new(process, moment_count, builder)),
    );
    let mut room = MAX_OWN_LEAVES;
    for place in analysis.notable_processes() {
        if let Some(sites) = analysis.own_sites.get(&place).filter(|_| room != 0) {
            let own = extras[place].own.insert(OwnLeaves::new(sites, builder, heavy_parts));
            room = room.saturating_sub(own.leaf.len());
        }
    }
    extras
}

impl ProcessExtra {
    /// With up to about `moment_count` moments, each the highest of some neighbours.
    fn new(process: &Process, moment_count: usize, builder: &mut Builder) -> Self {
        let all = if process.is_detailed { &process.history.moments[..] } else { &[] };
        let height = |moment: &&PastMoment| moment.level.live_bytes.into_iter().fold(0, u64::saturating_add);
        let kept = all
            .chunks(all.len().div_ceil(moment_count).max(1))
            .filter_map(|run| run.iter().max_by_key(height));
        let (mut held_leaves, mut places) = (Vec::new(), vec![None; process.history.sites.len()]);
        let by_kind =
            |bytes: &[u64]| process.memory.keys().map(|&kind| (kind.name(), bytes[kind as usize])).collect();
        let moments = kept.map(|PastMoment { level, regions, held }| {
            let mut place = |site: usize| {
                *places[site].get_or_insert_with(|| {
                    let (site, first) = &process.history.sites[site];
                    held_leaves.push((
                        builder.add_stack(site),
                        all.get(*first).map_or(0.0, |first| seconds(first.level.at_ns)),
                    ));
                    held_leaves.len() - 1
                })
            };
            let held = held.iter().map(|&(site, bytes)| (place(site), bytes)).collect();
            let (live, fold) = (by_kind(&level.live_bytes), by_kind(&level.fold_bytes));
            Moment { seconds: seconds(level.at_ns), live, fold, regions: builder.regions(*regions), held }
        });
        Self {
            moments: moments.collect(),
            held_leaves,
            ending: endings::ending(process.ending),
            is_abnormal: process.ending.is_abnormal(),
            start: seconds(process.timeline_start_ns),
            own: None,
        }
    }
}

impl OwnLeaves {
    fn new(sites: &Sites, builder: &mut Builder, heavy_parts: &IdVec<StackId, StackId>) -> Self {
        let mut sums = BTreeMap::<LeafId, (Totals, u64)>::new();
        for site in sites.iter().filter(|site| COSTS.iter().any(|(_, cost)| cost.of(&site.totals) != 0)) {
            let (totals, count) = sums.entry(builder.leaf_of(&site, heavy_parts).0).or_default();
            *totals += site.totals;
            *count += u64::from(!site.is_branch);
        }
        Self {
            leaf: sums.keys().copied().collect(),
            site_count: sums.values().map(|&(_, count)| count).collect(),
            figures: COSTS
                .into_iter()
                .map(|(name, cost)| (name, sums.values().map(|(totals, _)| cost.of(totals)).collect()))
                .collect(),
        }
    }
}
