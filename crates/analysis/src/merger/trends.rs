//! Follows the sites and the branches of one image from moment to moment, to find what grows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_profile::{Branch, Moment, NodeId, PathId, Paths, SiteKey};
use rustc_hash::FxHashMap;

use super::Describer;
use super::listed::Listed;
use crate::growth::{MIN_MOMENTS, Rise, Rises, Trend};
use crate::{Growth, Kind};

/// A trend is judged from this many moments at most.
const MAX_MOMENTS: usize = 48;
/// So many of the sites that rose, but not steadily, are kept until their owners are known.
const MAX_RISES: usize = 128;
/// From this image of a profile on, so many are kept instead. That bounds the memory that a large job's report takes.
const LATE_IMAGE: usize = 256;
const MAX_LATE_RISES: usize = 16;

/// A call is named as growing only if it has this part of all that rose in its kind, so that few are.
const CALL_DIVISOR: u64 = 8;

/// A call in the tree of one kind, which is the interpreted or the native one.
type Place = (PathId, Kind, bool);

/// The sites and the branches that grew, and the other sites that rose. A surge counts if the image `may_be_killed`.
/// It is number `image_number` of its profile.
pub(super) fn find(
    listed: &Listed,
    describer: &mut Describer,
    may_be_killed: bool,
    image_number: usize,
) -> (Vec<Growth>, Rises) {
    let all = Vec::from_iter(listed.image.observed.timeline.moments());
    let count = all.len().min(MAX_MOMENTS);
    if count < MIN_MOMENTS {
        return Default::default();
    }
    // Moments are dense where the process was lively, so they are picked by time.
    let (first_ns, span_ns) =
        (all[0].at_ns, u128::from(all[all.len() - 1].at_ns.saturating_sub(all[0].at_ns)));
    let moments = Vec::from_iter((0..count).map(|index| {
        let at_ns = first_ns + (span_ns * index as u128 / (count - 1) as u128) as u64;
        all[all.partition_point(|moment| moment.at_ns < at_ns).min(all.len() - 1)]
    }));
    let trend = Trend {
        times_ns: moments.iter().map(|moment| moment.at_ns).collect(),
        last_live_bytes: may_be_killed.then(|| moments[count - 1].live_bytes_by_kind()),
    };
    // Most sites are listed at few moments, and one that is only a branch's example is listed at none.
    let mut listings = Vec::new();
    for (index, moment) in moments.iter().enumerate() {
        listings.extend(listed.held(&moment.held).map(|(track, bytes)| (track, index, bytes)));
    }
    listings.sort_unstable_by_key(|&(track, ..)| track);
    let (mut growth, mut rises, mut callers) = (Vec::new(), Vec::new(), Callers::new(listed, &moments));
    for listings in listings.chunk_by(|one, other| one.0 == other.0) {
        let (track, mut all_bytes, mut is_listed) =
            (listings[0].0, [0u64; MAX_MOMENTS], [false; MAX_MOMENTS]);
        let (key, _) = &listed.tracks[track];
        for &(_, index, bytes) in listings {
            (all_bytes[index], is_listed[index]) = (all_bytes[index].saturating_add(bytes), true);
        }
        // A site that was folded is taken to have changed as little as it can have.
        for index in (1..count).filter(|&index| !is_listed[index]) {
            all_bytes[index] =
                listed.most_unlisted_bytes(&moments[index].held, track).min(all_bytes[index - 1]);
        }
        let bytes = &all_bytes[..count];
        match trend.growth(bytes, key.allocator.kind, || describer.site(key)) {
            Some(found) => growth.push(found),
            None => {
                callers.add(key, None, listings.iter().map(|&(_, index, bytes)| (index, bytes)));
                let rise =
                    bytes[count * 2 / 3..].iter().max().map_or(0, |late| late.saturating_sub(bytes[0]));
                rises.extend((rise != 0).then(|| (rise, key, bytes.to_vec())));
            }
        }
    }
    growth.extend(callers.growth(&moments, &trend, describer));
    rises.sort_by_key(|&(rise, ..)| Reverse(rise));
    let most = if image_number < LATE_IMAGE { MAX_RISES } else { MAX_LATE_RISES };
    let rises = rises.into_iter().take(most).map(|(_, key, bytes)| Rise { site: describer.site(key), bytes });
    (growth, Rises { sites: rises.collect(), trend })
}

/// The calls that have a branch under them late in the run, with what lay under each over time.
///
/// A branch's own bytes rise when sites are folded into it, so only the whole of what lies under a call is followed.
struct Callers<'a> {
    listed: &'a Listed<'a>,
    paths: Paths,
    loads: BTreeMap<Place, Load<'a>>,
    /// For each place that has been asked about, the innermost of `loads` that it lies under.
    enclosing: FxHashMap<Place, Option<Place>>,
}

struct Load<'a> {
    branch: (Branch, &'a SiteKey),
    /// For each moment, the bytes under the call that no deeper growth explains, and the part of those that is in branches.
    bytes: Vec<[u64; 2]>,
}

impl<'a> Callers<'a> {
    fn new(listed: &'a Listed, moments: &[&'a Moment]) -> Self {
        let mut callers =
            Self { listed, paths: Paths::default(), loads: BTreeMap::new(), enclosing: FxHashMap::default() };
        let late = moments[moments.len() * 2 / 3..].iter().max_by_key(|moment| moment.total_bytes());
        for (branch, example) in late.into_iter().flat_map(|moment| listed.branches(&moment.held)) {
            let mut next = Some(callers.place(example, Some(branch.node)));
            while let Some(place) = next.filter(|place| !callers.loads.contains_key(place)) {
                let branch = Branch { node: callers.paths.node(place.0), is_mixed: true, ..branch };
                callers
                    .loads
                    .insert(place, Load { branch: (branch, example), bytes: vec![[0; 2]; moments.len()] });
                next = callers.caller(place);
            }
        }
        callers
    }

    /// The place of the site with `key`, or of a branch at `node` that has that site as its example.
    fn place(&mut self, key: &SiteKey, node: Option<NodeId>) -> Place {
        let node = node.or(key.interpreted_stack).unwrap_or(key.native_stack);
        (self.paths.of(&self.listed.image.stacks, node), key.allocator.kind, key.interpreted_stack.is_some())
    }

    fn caller(&self, (path, kind, is_interpreted): Place) -> Option<Place> {
        Some((self.paths.caller(path)?, kind, is_interpreted))
    }

    /// Adds the `bytes` that the site with `key`, or its branch at `node`, had at some moments.
    fn add(&mut self, key: &SiteKey, node: Option<NodeId>, bytes: impl Iterator<Item = (usize, u64)>) {
        if self.loads.is_empty() {
            return;
        }
        let place = self.place(key, node);
        let found = self.enclosing.get(&place).copied().unwrap_or_else(|| {
            std::iter::successors(Some(place), |&place| self.caller(place))
                .find(|place| self.loads.contains_key(place))
        });
        self.enclosing.insert(place, found);
        let Some(load) = found.and_then(|place| self.loads.get_mut(&place)) else { return };
        for (index, bytes) in bytes {
            load.bytes[index][..=usize::from(node.is_some())]
                .iter_mut()
                .for_each(|sum| *sum = sum.saturating_add(bytes));
        }
    }

    /// The innermost calls under which light sites grew together.
    fn growth(mut self, moments: &[&Moment], trend: &Trend, describer: &mut Describer) -> Vec<Growth> {
        let listed = self.listed;
        for (index, moment) in moments.iter().enumerate() {
            for (branch, example) in listed.branches(&moment.held) {
                self.add(example, Some(branch.node), [(index, branch.bytes)].into_iter());
            }
        }
        let least_bytes = Kind::ALL.map(|kind| {
            let most = |of: fn(&Moment, Kind) -> u64| {
                moments.iter().map(|moment| of(moment, kind)).max().unwrap_or(0)
            };
            let rise = most(|moment, kind| moment.live_bytes_by_kind()[kind as usize])
                - moments[0].live_bytes_by_kind()[kind as usize];
            // While a call is light, its bytes are in its caller's branch.
            (rise / CALL_DIVISOR).max(most(|moment, kind| moment.held.fold_bytes(kind)).saturating_mul(2))
        });
        let mut growth = Vec::new();
        // A callee has a higher id than its caller.
        while let Some((place @ (_, kind, _), Load { branch: (branch, example), bytes })) =
            self.loads.pop_last()
        {
            let [all, folded] = [0, 1].map(|part| Vec::from_iter(bytes.iter().map(|parts| parts[part])));
            let rise = |bytes: &[u64]| bytes.iter().max().map_or(0, |most| most - bytes[0]);
            let is_true = |found: &Growth| {
                found.bytes >= least_bytes[kind as usize] && rise(&folded) >= found.bytes / 2
            };
            let found = (rise(&all) >= least_bytes[kind as usize])
                .then(|| trend.growth(&all, kind, || describer.branch(&branch, example)));
            match found.flatten().filter(is_true) {
                Some(found) => growth.push(found),
                None => {
                    let outer = self.caller(place).and_then(|caller| self.loads.get_mut(&caller));
                    let sums = outer.into_iter().flat_map(|load| load.bytes.as_flattened_mut());
                    sums.zip(bytes.as_flattened()).for_each(|(sum, &bytes)| *sum = sum.saturating_add(bytes));
                }
            }
        }
        growth
    }
}
