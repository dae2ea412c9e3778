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
        bytes.iter().any(|&bytes| bytes >= MIN_RISE_BYTES).then_some(())?;
        let steady = steady_rise(bytes).or_else(|| doubling(bytes));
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

/// For each moment, the least that is held from then on. Spikes and batches do not raise it.
fn floor_of(bytes: &[u64]) -> Vec<u64> {
    let mut floor = bytes.to_vec();
    (1..floor.len()).rev().for_each(|index| floor[index - 1] = floor[index - 1].min(floor[index]));
    floor
}

/// Where a steady rise begins and ends.
///
/// Its floor must rise in each quarter. The rise must last half the run and into its last third, after which the program may
/// tidy up, or a third of the run and to its end. One that has stayed at its top for a fifth of the run is over.
fn steady_rise(bytes: &[u64]) -> Option<(usize, usize)> {
    let (count, late) = (bytes.len(), bytes.len() * 2 / 3);
    let highest = *bytes[late..].iter().max()?;
    let last = bytes.iter().rposition(|&bytes| bytes == highest)?;
    let floor = floor_of(&bytes[..=last]);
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

/// Where the rise of a buffer begins and ends that is filled steadily, and so is enlarged by a factor ever more rarely.
///
/// Its last three steps each multiply it by about 1.5 to 2, and lie ever further apart. The last is in the second half of the
/// run and leads to a new high, and the next is not overdue. The program may free the buffer in the last tenth of the run.
fn doubling(bytes: &[u64]) -> Option<(usize, usize)> {
    let count = bytes.len();
    let last = bytes.iter().rposition(|&bytes| bytes != 0).filter(|&last| last + 1 >= count - count / 10)?;
    let floor = floor_of(&bytes[..=last]);
    let mut steps = (1..=last).rev().filter(|&index| floor[index] - floor[index - 1] > floor[index] / 100);
    let steps @ [third, second, first] = [steps.next()?, steps.next()?, steps.next()?];
    let is_by_a_factor =
        |&index: &usize| (1.4..=2.2).contains(&(floor[index] as f64 / floor[index - 1] as f64));
    let (gap, start) = (third - second, floor.iter().position(|&bytes| bytes != 0)?);
    let is_on_time = gap > second - first && third >= count / 2 && last - third <= gap * 5 / 2;
    let is_large = count >= MIN_MOMENTS && floor[third] - floor[start] >= MIN_RISE_BYTES;
    let is_new_high = bytes[..first].iter().all(|&earlier| earlier < floor[third]);
    (is_on_time && is_large && is_new_high && steps.iter().all(is_by_a_factor)).then_some((start, last))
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
    use super::{doubling, steady_rise, surge};

    #[test]
    fn a_vector_that_is_always_appended_to_grows_and_one_that_was_filled_early_does_not() {
        let capacity = |length: fn(u64) -> u64| {
            doubling(&Vec::from_iter((0..100).map(|moment| length(moment).next_power_of_two() << 10)))
        };
        // The last step comes at the moments 52, 51 and 85.
        assert_eq!(capacity(|moment| 100 + moment * 8), Some((0, 99)));
        assert_eq!(capacity(|moment| 10 + moment * 10), Some((0, 99)));
        assert_eq!(capacity(|moment| 10 + moment * 12), Some((0, 99)));
        assert_eq!(capacity(|moment| 10 + moment.min(45) * 12), None);
        assert_eq!(capacity(|moment| 10 + moment.clamp(60, 70).saturating_sub(60) * 100), None);
        assert_eq!(capacity(|moment| 10 + moment % 60 * 100), None);
        assert_eq!(capacity(|_| 500), None);
    }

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
