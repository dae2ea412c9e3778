//! Gives each process its rank, and finds the ranks that the profile lacks.

use std::collections::{BTreeMap, BTreeSet};

use memline_profile::{Rank, Run};
use rustc_hash::FxHashMap;

use crate::Ending;
use crate::process_tree::Member;

/// The ranks of a whole profile.
#[derive(Clone, Debug, Default)]
pub struct Roll {
    /// How many ranks the job has, if its launcher says.
    pub count: Option<u32>,
    /// The ranks of which the profile has no process. Without a count, only the gaps are known.
    pub missing: Vec<u32>,
}

/// Sets the rank of each of `members`, which are in order. `None` if the profile is of no job.
pub(crate) fn assign(members: &mut [Member], runs: &[Run]) -> Option<Roll> {
    let origins = origins(members, runs);
    drop_inherited_claims(members, runs, &origins);
    let outer_launcher = runs.iter().find_map(|run| Some(run.rank?.launcher));
    for (member, origin) in members.iter_mut().zip(origins) {
        let by_claim = || member.claim.filter(|claim| Some(claim.launcher) == outer_launcher);
        member.process.run_rank =
            origin.and_then(|run| runs[run].rank).or_else(by_claim).map(|rank| rank.number);
    }
    let claims = members.iter().flat_map(|member| member.claim).chain(runs.iter().flat_map(|run| run.rank));
    let mut by_launcher = BTreeMap::<_, (BTreeSet<u32>, Option<u32>)>::new();
    for claim in claims {
        let (numbers, count) = by_launcher.entry(claim.launcher()).or_default();
        numbers.insert(claim.number);
        *count = claim.count.max(*count);
    }
    // Where one launcher starts another, as srun does torchrun, the job is that with the more ranks.
    let (launcher, (_, count)) =
        by_launcher.into_iter().rev().max_by_key(|(_, (numbers, _))| numbers.len())?;
    let number = |claim: Rank| (claim.launcher() == launcher).then_some(claim.number);

    // A process whose environment was cleared has the rank of the image that it replaced, or of its parent.
    let mut known: FxHashMap<_, _> = runs
        .iter()
        .map(|run| ((run.host.as_str(), run.pid_namespace, run.pid), (run.rank.and_then(number), false)))
        .collect();
    let mut ranks = Vec::with_capacity(members.len());
    for Member { process, namespace, claim, .. } in &*members {
        let key = |pid| (process.host.as_str(), *namespace, pid);
        let inherited = || {
            let replaced = known.get(&key(process.pid)).filter(|&&(_, has_successor)| has_successor);
            replaced.or_else(|| known.get(&key(process.parent_pid)))?.0
        };
        let rank = claim.map_or_else(inherited, number);
        known.insert(key(process.pid), (rank, process.ending == Ending::Exec));
        ranks.push(rank);
    }
    members.iter_mut().zip(&ranks).for_each(|(member, &rank)| member.process.rank = rank);

    let present: BTreeSet<_> = ranks.into_iter().flatten().collect();
    let end = count.or(present.last().copied()).unwrap_or(0);
    Some(Roll { count, missing: (0..end).filter(|rank| !present.contains(rank)).collect() })
}

/// For each of `members`, the index of the run that it descends from, if its ancestors are known.
fn origins(members: &[Member], runs: &[Run]) -> Vec<Option<usize>> {
    let mut known: FxHashMap<_, _> = runs
        .iter()
        .enumerate()
        .map(|(index, run)| ((run.host.as_str(), run.pid_namespace, run.pid), Some(index)))
        .collect();
    let origins = members.iter().map(|Member { process, namespace, .. }| {
        let key = |pid| (process.host.as_str(), *namespace, pid);
        let origin = known.get(&key(process.parent_pid)).copied().flatten();
        known.insert(key(process.pid), origin);
        origin
    });
    origins.collect()
}

/// A run that is no rank may still have had a rank's variables, as in an interactive shell of Slurm's. They then
/// mean nothing in its descendants either, unless a launcher among those has given out ranks of the same sort.
fn drop_inherited_claims(members: &mut [Member], runs: &[Run], origins: &[Option<usize>]) {
    for (index, run) in runs.iter().enumerate().filter(|(_, run)| run.rank.is_none()) {
        let descendants = members.iter_mut().zip(origins).filter(|(_, origin)| **origin == Some(index));
        let mut descendants: Vec<_> = descendants.map(|(member, _)| member).collect();
        let program = descendants.first().filter(|first| first.process.parent_pid == run.pid);
        let Some(inherited) = program.and_then(|program| program.claim) else { continue };
        let mut claims = descendants.iter().filter_map(|member| member.claim);
        if claims.all(|claim| claim.launcher != inherited.launcher || claim == inherited) {
            descendants.iter_mut().for_each(|member| _ = member.claim.take_if(|claim| *claim == inherited));
        }
    }
}

/// Ascending `ranks` as `0-3, 7`, with at most `most` stretches.
pub fn rank_list(ranks: &[u32], most: usize) -> String {
    let mut stretches = ranks.chunk_by(|&earlier, &later| earlier + 1 == later);
    let stretch = |stretch: &[u32]| match stretch {
        [first, .., last] => format!("{first}-{last}"),
        _ => stretch[0].to_string(),
    };
    let shown = stretches.by_ref().take(most).map(stretch).collect::<Vec<_>>().join(", ");
    match stretches.map(<[u32]>::len).sum() {
        0usize => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::rank_list;

    #[test]
    fn neighbours_are_joined_and_the_rest_are_counted() {
        let ranks = [0, 1, 2, 3, 7, 9, 10, 20];
        assert_eq!([4, 2].map(|most| rank_list(&ranks, most)), ["0-3, 7, 9-10, 20", "0-3, 7 and 3 more"]);
    }
}
