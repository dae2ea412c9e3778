//! Finds the stacks that weigh most.

use memline_analysis::{CallTree, Cost, IdVec, Kind, Site, StackId, Totals};

/// For each stack, its longest outer part that is among the `budget` heaviest.
///
/// A site weighs its shares of its kind in each of `costs`, so no kind or cost crowds out another.
pub(super) fn heavy_parts(
    stacks: &CallTree,
    sites: impl Iterator<Item = Site> + Clone,
    costs: &[Cost],
    budget: usize,
) -> IdVec<StackId, StackId> {
    let mut parts: IdVec<StackId, _> = stacks.all().collect();
    if budget >= parts.len() {
        return parts;
    }
    let mut wholes = [Totals::default(); Kind::ALL.len()];
    sites.clone().for_each(|site| wholes[site.kind as usize] += site.totals);
    let mut weights = IdVec::from(vec![0f32; parts.len()]);
    for site in sites {
        let share =
            |cost: &Cost| cost.of(&site.totals) as f32 / cost.of(&wholes[site.kind as usize]).max(1) as f32;
        weights[site.stack] += costs.iter().map(share).sum::<f32>();
    }
    for stack in stacks.all().rev() {
        if let Some((_, caller)) = stacks.split(stack) {
            weights[caller] += weights[stack];
        }
    }
    let too_light = *weights.to_vec().select_nth_unstable_by(budget, |a, b| b.total_cmp(a)).1;
    for stack in stacks.all().filter(|&stack| weights[stack] <= too_light) {
        if let Some((_, caller)) = stacks.split(stack) {
            parts[stack] = parts[caller];
        }
    }
    parts
}
