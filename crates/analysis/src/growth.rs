//! Tells steady growth, as of a leak or an unbounded cache, and a surge before a kill.

use std::collections::BTreeMap;

use crate::sites::fills_memory;
use crate::{CallTree, Kind, Site, Sites, StackId};

/// Fewer moments than this show no trend.
pub(crate) const MIN_MOMENTS: usize = 8;
const MIN_RISE_BYTES: u64 = 64 << 10;
/// A surge adds at least this much,
const MIN_SURGE_BYTES: u64 = 16 << 20;
/// and this part of what the process held in the end.
const SURGE_DIVISOR: u64 = 10;

/// A site, a branch or an owner's sites that grew in one process.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// The site. Of several, it is the one that rose or held most.
    pub site: Site,
    /// How many sites of its owner it stands for.
    pub site_count: usize,
    /// The place of the process in [`Analysis::processes`](crate::Analysis::processes).
    pub process: usize,
    /// By how many bytes it grew.
    pub bytes: u64,
    /// How long it grew for.
    pub duration_ns: u64,
    /// Whether it grew for most of the process's life. If not, it surged before the [`Kill`](crate::Kill).
    pub is_steady: bool,
}

/// The moments by which one image's growth is judged.
#[derive(Default)]
pub(crate) struct Trend {
    pub(crate) times_ns: Vec<u64>,
    /// The live bytes of each kind at the last moment, if the image may have been killed.
    pub(crate) last_live_bytes: Option<[u64; Kind::ALL.len()]>,
}

/// A site that held more late in the run than at first, with its bytes at each moment of a [`Trend`].
pub(crate) struct Rise {
    pub(crate) site: Site,
    pub(crate) bytes: Vec<u64>,
}

/// The sites of one image that rose, but that show no growth alone.
#[derive(Default)]
pub(crate) struct Rises {
    /// First those that rose most.
    pub(crate) sites: Vec<Rise>,
    pub(crate) trend: Trend,
}

impl Trend {
    /// How these `bytes` of `kind` grew, if they did so steadily or surged before a kill. `site` says whose they are.
    ///
    /// Its process has no place yet. A surge that fills no memory is none.
    pub(crate) fn growth(&self, bytes: &[u64], kind: Kind, site: impl FnOnce() -> Site) -> Option<Growth> {
        let steady = steady_rise(bytes);
        let (first, last) = steady.or_else(|| surge(bytes, self.last_live_bytes?[kind as usize]))?;
        let (site, is_steady) = (site(), steady.is_some());
        let duration_ns = self.times_ns[last].saturating_sub(self.times_ns[first]);
        let growth = Growth {
            site,
            site_count: 1,
            process: 0,
            bytes: bytes[last] - bytes[first..=last].iter().min()?,
            duration_ns,
            is_steady,
        };
        (is_steady || fills_memory(site)).then_some(growth)
    }
}

impl Rises {
    /// The owners whose sites grew together. Their process has no place yet.
    ///
    /// `owner_of` gives a number that is equal for stacks with the same owner.
    pub(crate) fn growth(&self, owner_of: impl Fn(StackId) -> Option<u32>) -> Vec<Growth> {
        let mut groups = BTreeMap::<_, Vec<&Rise>>::new();
        for rise in self.sites.iter().filter(|_| self.sites.len() > 1) {
            groups
                .entry((rise.site.kind, rise.site.backing, owner_of(rise.site.stack)))
                .or_default()
                .push(rise);
        }
        let of_group = |rises: Vec<&Rise>| {
            let sum = |index: usize| rises.iter().map(|rise| rise.bytes[index]).fold(0, u64::saturating_add);
            let (bytes, site) = (Vec::from_iter((0..self.trend.times_ns.len()).map(sum)), rises[0].site);
            Some(Growth { site_count: rises.len(), ..self.trend.growth(&bytes, site.kind, || site)? })
        };
        groups.into_values().filter_map(of_group).collect()
    }
}

/// Gives the `growth` of each branch to one owner, if that has nearly all of the `sites` under the branch. Growth that comes
/// to have one owner in one process becomes one.
pub(crate) fn name_owners(
    growth: &mut Vec<Growth>,
    sites: &Sites,
    stacks: &CallTree,
    owner_of: impl Fn(StackId) -> Option<u32>,
) {
    let mut named = BTreeMap::<_, Growth>::new();
    let (mut answers, held) =
        (BTreeMap::new(), |site: &Site| site.totals.at_peak_bytes.max(site.totals.live_bytes));
    growth.retain(|&branch @ Growth { site: Site { kind, stack, is_branch, .. }, .. }| {
        let main_owner = || {
            let is_under = |site: &Site| {
                std::iter::successors(Some(site.stack), |&inner| Some(stacks.split(inner)?.1))
                    .take_while(|&outer| outer >= stack)
                    .last()
                    == Some(stack)
            };
            let (mut all_bytes, mut owners) = (0u64, BTreeMap::<_, (u64, usize, Site)>::new());
            for site in sites.of_kinds(|other| other == kind).filter(|site| held(site) != 0 && is_under(site))
            {
                let (bytes, count, largest) = owners.entry(owner_of(site.stack)).or_insert((0, 0, site));
                (*bytes, *count, *largest) = (
                    bytes.saturating_add(held(&site)),
                    *count + 1,
                    std::cmp::max_by_key(*largest, site, held),
                );
                all_bytes = all_bytes.saturating_add(held(&site));
            }
            owners
                .into_iter()
                .max_by_key(|(_, (bytes, ..))| *bytes)
                .filter(|(_, (bytes, ..))| *bytes >= all_bytes / 10 * 9)
        };
        let found = is_branch.then(|| *answers.entry((kind, stack)).or_insert_with(main_owner)).flatten();
        let Some((owner, (_, site_count, site))) =
            found.filter(|(_, (bytes, ..))| *bytes >= branch.bytes / 2)
        else {
            return true;
        };
        let sum = named.entry((branch.process, kind, owner)).or_insert(Growth {
            site,
            site_count: 0,
            bytes: 0,
            ..branch
        });
        (sum.site_count, sum.bytes) = (sum.site_count + site_count, sum.bytes.saturating_add(branch.bytes));
        sum.duration_ns = sum.duration_ns.max(branch.duration_ns);
        false
    });
    growth.extend(named.into_values());
}

/// Makes one entry of all the steady `growth` that one owner has in one process and region, and drops any that has no frames.
pub(crate) fn sum_by_owner(growth: &mut Vec<Growth>, owner_of: impl Fn(StackId) -> Option<u32>) {
    let mut sums = BTreeMap::<_, Growth>::new();
    growth.sort_by_key(|growth| std::cmp::Reverse(growth.bytes));
    for part in std::mem::take(growth) {
        let (Site { kind, backing, regions, stack, is_branch, .. }, owner) =
            (part.site, owner_of(part.site.stack));
        if owner.is_some() || !is_branch {
            let key = (part.process, kind, backing, regions, owner, (!part.is_steady).then_some(stack));
            let sum = sums.entry(key).or_insert(Growth { bytes: 0, site_count: 0, ..part });
            (sum.bytes, sum.site_count) =
                (sum.bytes.saturating_add(part.bytes), sum.site_count + part.site_count);
            sum.duration_ns = sum.duration_ns.max(part.duration_ns);
        }
    }
    growth.extend(sums.into_values());
}

impl Growth {
    /// How fast it grew.
    pub fn bytes_per_second(&self) -> u64 {
        (self.bytes as f64 * 1e9 / self.duration_ns.max(1) as f64) as u64
    }
}

/// Where a steady rise begins and ends.
///
/// It is judged by its floor, the least that is held from each moment to its end, so that spikes and batches do not count.
/// The floor must rise in each quarter. The rise must last half the run and into its last third, after which the program may
/// tidy up, or a third of the run and to its end. One that has stayed at its top for a fifth of the run is over.
fn steady_rise(bytes: &[u64]) -> Option<(usize, usize)> {
    let (count, late) = (bytes.len(), bytes.len() * 2 / 3);
    let highest = *bytes[late..].iter().max()?;
    let last = bytes.iter().rposition(|&bytes| bytes == highest)?;
    let mut floor = Vec::from_iter(bytes[..=last].iter().rev().scan(u64::MAX, |least, &bytes| {
        *least = bytes.min(*least);
        Some(*least)
    }));
    floor.reverse();
    let (first, top) =
        (floor.iter().position(|&bytes| bytes != 0)?, floor.iter().position(|&bytes| bytes == highest)?);
    let (span, rise) = (&floor[first..=top], highest - floor[first]);
    let is_long =
        span.len() >= MIN_MOMENTS.max(if last >= count - count / 10 { count / 3 } else { count / 2 });
    let quarter = |index: usize| span[(span.len() - 1) * index / 4];
    let always_rises =
        (0..4).all(|index| quarter(index + 1) - quarter(index) >= (rise / 100).max(MIN_RISE_BYTES / 16));
    (is_long && last - top < count / 5 && rise >= MIN_RISE_BYTES && always_rises).then_some((first, top))
}

/// Where a surge begins and ends: a rise in the last quarter of the run, far above all that came before.
///
/// A job that runs well all night and then fills its node in a minute has nothing steady to show.
fn surge(bytes: &[u64], held_bytes: u64) -> Option<(usize, usize)> {
    let (last, before) = (bytes.len().checked_sub(1)?, *bytes[..bytes.len() * 3 / 4].iter().max()?);
    let is_large = bytes[last].saturating_sub(before) >= MIN_SURGE_BYTES.max(held_bytes / SURGE_DIVISOR);
    // It may have been rising for longer.
    let first = bytes.iter().rposition(|&bytes| bytes <= before)?;
    let first = (1..=first).rfind(|&index| bytes[index - 1] >= bytes[index]).unwrap_or(0);
    (is_large && bytes.len() >= MIN_MOMENTS).then_some((first, last))
}

#[cfg(test)]
mod tests {
    use super::{steady_rise, surge};

    #[test]
    fn a_surge_is_late_new_and_a_fair_part_of_the_process() {
        let surge = |mebibytes: fn(u64) -> u64| {
            surge(&(0..40).map(|moment| mebibytes(moment) << 20).collect::<Vec<_>>(), 1000 << 20)
        };
        assert_eq!(surge(|moment| if moment < 39 { 1 } else { 900 }), Some((38, 39)));
        assert_eq!(surge(|moment| moment.saturating_sub(25) * 50), Some((25, 39)));
        assert_eq!(surge(|moment| if moment < 39 { 1 } else { 90 }), None);
        assert_eq!(surge(|moment| if moment < 20 { 1 } else { 900 }), None);
        assert_eq!(surge(|moment| moment % 10 * 100), None);
    }

    fn rise(mebibytes: impl Fn(u64) -> u64) -> Option<(usize, usize)> {
        steady_rise(&(0..40).map(|moment| mebibytes(moment) << 20).collect::<Vec<_>>())
    }

    #[test]
    fn a_leak_a_late_start_and_a_cache_that_is_freed_at_exit_all_grow() {
        assert_eq!(rise(|moment| moment + 1), Some((0, 39)));
        assert_eq!(rise(|moment| moment.saturating_sub(10)), Some((11, 39)));
        assert_eq!(
            rise(|moment| if moment < 37 { 50 + 2 * moment + moment % 2 * 3 } else { 0 }),
            Some((0, 35))
        );
    }

    #[test]
    fn a_constant_a_step_a_warm_up_and_a_sawtooth_do_not() {
        assert_eq!(rise(|_| 5), None);
        assert_eq!(rise(|moment| if moment < 35 { 1 } else { 100 }), None);
        assert_eq!(rise(|moment| moment.min(15) + 1), None);
        assert_eq!(rise(|moment| moment % 13 * 10 + 1), None);
        assert_eq!(rise(|moment| moment.min(27) + 1), None);
    }

    #[test]
    fn a_leak_is_found_after_a_preload_beside_a_burst_or_a_spike_and_under_batches() {
        assert_eq!(rise(|moment| 200 + moment), Some((0, 39)));
        assert_eq!(rise(|moment| 1 + moment + if moment < 20 { 0 } else { 200 }), Some((0, 39)));
        assert_eq!(rise(|moment| 1 + moment + if moment == 10 { 200 } else { 0 }), Some((0, 39)));
        assert_eq!(rise(|moment| 1 + moment / 4 * 2 + moment % 4 * 2), Some((0, 39)));
        assert_eq!(rise(|moment| moment.saturating_sub(22)), Some((23, 39)));
    }
}
