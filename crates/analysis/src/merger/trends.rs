//! Follows the sites and the branches of one image from moment to moment, to find what grows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_profile::{Branch, Moment, Node, NodeId, SiteKey};
use rustc_hash::FxHashMap;

use super::Describer;
use super::listed::Listed;
use crate::growth::{MIN_MOMENTS, Rise, Rises, Trend};
use crate::{Growth, Kind};

/// A trend is judged from this many moments at most.
const MAX_MOMENTS: usize = 48;
/// So many of the sites that rose, but not steadily, are kept until their owners are known.
const MAX_RISES: usize = 128;

/// A call in the tree of one kind, which is the interpreted or the native one.
type Place = (NodeId, Kind, bool);

fn place_of(key: &SiteKey, node: Option<NodeId>) -> Place {
    (
        node.or(key.interpreted_stack).unwrap_or(key.native_stack),
        key.allocator.kind,
        key.interpreted_stack.is_some(),
    )
}

/// The sites and the branches that grew, and the other sites that rose. A surge counts if the image `may_be_killed`.
pub(super) fn find(listed: &Listed, describer: &mut Describer, may_be_killed: bool) -> (Vec<Growth>, Rises) {
    let all = Vec::from_iter(listed.image.observed.timeline.moments());
    let count = all.len().min(MAX_MOMENTS);
    if count < MIN_MOMENTS {
        return Default::default();
    }
    let moments = Vec::from_iter((0..count).map(|index| all[index * (all.len() - 1) / (count - 1)]));
    let trend = Trend {
        times_ns: moments.iter().map(|moment| moment.at_ns).collect(),
        last_live_bytes: may_be_killed.then(|| moments[count - 1].live_bytes_by_kind()),
    };
    let columns = Vec::from_iter(moments.iter().map(|moment| listed.by_track(&moment.held)));
    let (mut growth, mut rises, mut callers) = (Vec::new(), Vec::new(), Callers::new(listed, &moments));
    for (track, (key, _)) in listed.tracks.iter().enumerate() {
        // A site that was folded is taken to have changed as little as it can have.
        let bytes = Vec::from_iter((0..count).scan(0u64, |last, index| {
            *last = columns[index][track]
                .unwrap_or_else(|| listed.most_unlisted_bytes(&moments[index].held, track).min(*last));
            Some(*last)
        }));
        match trend.growth(&bytes, key.allocator.kind, || describer.site(key)) {
            Some(found) => growth.push(found),
            None => {
                callers.add(
                    place_of(key, None),
                    columns.iter().map(|column| column[track].unwrap_or(0)).enumerate(),
                    false,
                );
                let rise =
                    bytes[count * 2 / 3..].iter().max().map_or(0, |late| late.saturating_sub(bytes[0]));
                rises.extend((rise != 0).then_some((rise, key, bytes)));
            }
        }
    }
    growth.extend(callers.growth(&moments, &trend, describer));
    rises.sort_by_key(|&(rise, ..)| Reverse(rise));
    let rises =
        rises.into_iter().take(MAX_RISES).map(|(_, key, bytes)| Rise { site: describer.site(key), bytes });
    (growth, Rises { sites: rises.collect(), trend })
}

/// The calls that have a branch late in the run, with what lay under each over time.
///
/// A branch's own bytes rise when sites are folded into it, so only the whole of what lies under a call is followed.
struct Callers<'a> {
    listed: &'a Listed<'a>,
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
        let late = moments[moments.len() * 2 / 3..].iter().max_by_key(|moment| moment.total_bytes());
        let branches = late.into_iter().flat_map(|moment| listed.branches(&moment.held));
        let load = |branch: (Branch, &'a SiteKey)| {
            (place_of(branch.1, Some(branch.0.node)), Load { branch, bytes: vec![[0; 2]; moments.len()] })
        };
        Self { listed, loads: branches.map(load).collect(), enclosing: FxHashMap::default() }
    }

    fn caller(&self, (node, kind, is_interpreted): Place) -> Option<Place> {
        let Node::Call { caller, .. } = self.listed.image.stacks.node(node) else { return None };
        Some((caller, kind, is_interpreted))
    }

    fn load_over(&mut self, place: Place) -> Option<&mut Load<'a>> {
        if self.loads.is_empty() {
            return None;
        }
        let found = self.enclosing.get(&place).copied().unwrap_or_else(|| {
            std::iter::successors(Some(place), |&place| self.caller(place))
                .find(|place| self.loads.contains_key(place))
        });
        self.enclosing.insert(place, found);
        self.loads.get_mut(&found?)
    }

    /// Adds the `bytes` that lay at `place` at some moments.
    fn add(&mut self, place: Place, bytes: impl Iterator<Item = (usize, u64)>, is_branch: bool) {
        let Some(load) = self.load_over(place) else { return };
        for (index, bytes) in bytes {
            load.bytes[index][..=usize::from(is_branch)]
                .iter_mut()
                .for_each(|sum| *sum = sum.saturating_add(bytes));
        }
    }

    /// The innermost calls under which light sites grew together.
    fn growth(mut self, moments: &[&Moment], trend: &Trend, describer: &mut Describer) -> Vec<Growth> {
        let listed = self.listed;
        for (index, moment) in moments.iter().enumerate() {
            for (branch, example) in listed.branches(&moment.held) {
                self.add(place_of(example, Some(branch.node)), [(index, branch.bytes)].into_iter(), true);
            }
        }
        let mut growth = Vec::new();
        // A callee has a higher id than its caller.
        while let Some((place @ (_, kind, _), Load { branch: (branch, example), bytes })) =
            self.loads.pop_last()
        {
            let [all, folded] = [0, 1].map(|part| Vec::from_iter(bytes.iter().map(|parts| parts[part])));
            // While a call is light, its bytes are in its caller's branch.
            let bar_bytes = moments.iter().map(|moment| moment.held.fold_bytes(kind)).max().unwrap_or(0);
            let most_folded_bytes = folded.iter().max().map_or(0, |most| most - folded[0]);
            let is_true =
                |found: &Growth| found.bytes / 2 >= bar_bytes && most_folded_bytes >= found.bytes / 2;
            match trend.growth(&all, kind, || describer.branch(&branch, example)).filter(is_true) {
                Some(found) => growth.push(found),
                None => {
                    let outer = self.caller(place).and_then(|caller| self.load_over(caller));
                    let sums = outer.into_iter().flat_map(|load| load.bytes.as_flattened_mut());
                    sums.zip(bytes.as_flattened()).for_each(|(sum, &bytes)| *sum = sum.saturating_add(bytes));
                }
            }
        }
        growth
    }
}
