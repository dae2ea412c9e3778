//! Joins the moments and the ledger of one image with its sites.

use memline_profile::{Branch, Holdings, IdVec, Image, NodeId, RegionPathId, SiteId, SiteKey};
use rustc_hash::FxHashMap;

use super::Describer;
use crate::history::PastMoment;
use crate::{Cost, CostSet, History, Kind, Level, RegionPath, Site, Totals};

/// The sites that any of an image's holdings list, or take as an example.
///
/// After a snapshot one key has several sites, which make up one *track*.
pub(super) struct Listed<'a> {
    pub(super) image: &'a Image,
    /// The key of each track, and its first site.
    pub(super) tracks: Vec<(SiteKey, SiteId)>,
    by_site: FxHashMap<SiteId, usize>,
    by_key: FxHashMap<SiteKey, usize>,
    /// Whether some sites are left out by their age, so that no branch holds true.
    is_partial: bool,
}

/// What tells the branches of an image apart: a key whose stacks are only the branch's call, and whether it is mixed.
pub(super) type BranchKey = (SiteKey, bool);

/// The holdings that give one cost.
pub(super) struct Source<'a> {
    pub(super) cost: Cost,
    pub(super) now: &'a Holdings,
    /// What is taken from `now`.
    pub(super) before: Option<&'a Holdings>,
}

/// The figures of an image's sites that come from its holdings.
pub(super) struct Figures<'a> {
    listed: &'a Listed<'a>,
    sources: &'a [Source<'a>],
    by_track: Vec<(Totals, CostSet)>,
}

fn totals_of(cost: Cost, bytes: u64) -> Totals {
    let of = |wanted| if cost == wanted { bytes } else { 0 };
    Totals {
        at_moment_bytes: of(Cost::AtMoment),
        resident_bytes: of(Cost::Resident),
        pinned_bytes: of(Cost::Pinned),
        grown_bytes: of(Cost::Grown),
        ..Totals::default()
    }
}

impl<'a> Listed<'a> {
    /// The sites of `image` from `first_site` on whose kind it `selects`, and that are in its moments or in `others`.
    pub(super) fn new(
        image: &'a Image,
        others: &[Source],
        first_site: SiteId,
        selects: impl Fn(Kind) -> bool,
    ) -> Self {
        let all = image
            .observed
            .timeline
            .moments()
            .map(|moment| &moment.held)
            .chain(others.iter().map(|it| it.now));
        let mut ids = rustc_hash::FxHashSet::default();
        for holdings in all {
            ids.extend(
                holdings.sites().map(|(id, _)| id).chain(holdings.branches().map(|branch| branch.example)),
            );
        }
        let mut ids = Vec::from_iter(ids.into_iter().filter(|&id| id >= first_site));
        ids.sort_unstable();
        let (tracks, by_site, by_key) = Default::default();
        let mut listed = Self { image, tracks, by_site, by_key, is_partial: first_site != SiteId(0) };
        for table in image.memory.iter().filter(|table| selects(table.kind()) && !ids.is_empty()) {
            let mut later = ids.iter().peekable();
            let is_listed = |id, _| {
                while later.next_if(|&&next| next < id).is_some() {}
                later.peek() == Some(&&id)
            };
            for site in table.sites_where(is_listed) {
                let track = *listed.by_key.entry(site.key).or_insert_with(|| {
                    listed.tracks.push((site.key, site.id));
                    listed.tracks.len() - 1
                });
                listed.by_site.insert(site.id, track);
            }
        }
        listed
    }

    /// Whether `id` is the site that has the figures of a track.
    pub(super) fn leads(&self, id: SiteId) -> bool {
        self.by_site.get(&id).is_some_and(|&track| self.tracks[track].1 == id)
    }

    /// The track of each site in `holdings`, and the site's bytes.
    pub(super) fn held(&self, holdings: &Holdings) -> impl Iterator<Item = (usize, u64)> {
        holdings.sites().filter_map(|(id, bytes)| Some((*self.by_site.get(&id)?, bytes)))
    }

    /// For each track, its bytes in `holdings` if it is listed there.
    pub(super) fn by_track(&self, holdings: &Holdings) -> Vec<Option<u64>> {
        let mut all = vec![None::<u64>; self.tracks.len()];
        self.held(holdings)
            .for_each(|(track, bytes)| all[track] = Some(bytes.saturating_add(all[track].unwrap_or(0))));
        all
    }

    /// The most that `track` can have held if `holdings` do not list it.
    pub(super) fn most_unlisted_bytes(&self, holdings: &Holdings, track: usize) -> u64 {
        let (key, first) = self.tracks[track];
        holdings.most_unlisted_bytes(first, key.allocator.kind)
    }

    /// The branches of `holdings`, each with the key of its example.
    pub(super) fn branches(&self, holdings: &Holdings) -> impl Iterator<Item = (Branch, &SiteKey)> {
        let is_sound = |branch: &Branch| !self.is_partial && branch.node < self.image.stacks.next_node();
        holdings
            .branches()
            .filter(is_sound)
            .filter_map(|branch| Some((branch, &self.tracks[*self.by_site.get(&branch.example)?].0)))
    }

    /// Every moment, with who held it if the process `is_detailed`. `paths` has the merged id of each of the image's region paths.
    pub(super) fn history(
        &self,
        describer: &mut Describer,
        paths: &IdVec<RegionPathId, RegionPath>,
        is_detailed: bool,
    ) -> History {
        let all = Vec::from_iter(self.image.observed.timeline.moments());
        let mut history = History::default();
        for (key, first) in self.tracks.iter().filter(|_| is_detailed) {
            history
                .sites
                .push((describer.site(key), all.partition_point(|moment| !moment.held.knows(*first))));
        }
        let mut places = FxHashMap::<BranchKey, usize>::default();
        for moment in all {
            let mut held = Vec::from_iter(self.held(&moment.held).take_while(|_| is_detailed));
            for (branch, example) in self.branches(&moment.held).take_while(|_| is_detailed) {
                let place = places.entry(branch_key(&branch, example)).or_insert_with(|| {
                    history.sites.push((describer.branch(&branch, example), 0));
                    history.sites.len() - 1
                });
                held.push((*place, branch.bytes));
            }
            let regions = paths.get(moment.regions()).copied().unwrap_or_default();
            history.moments.push(PastMoment { level: Level::of(moment), regions, held });
        }
        history
    }
}

pub(super) fn branch_key(branch: &Branch, example: &SiteKey) -> BranchKey {
    let mut key = SiteKey {
        native_stack: branch.node,
        interpreted_stack: example.interpreted_stack.map(|_| NodeId(0)),
        ..*example
    };
    if branch.is_mixed {
        let allocator = memline_profile::AllocatorInfo::of_kind(key.allocator.kind);
        key = SiteKey { allocator, regions: Default::default(), label: Default::default(), ..key };
    }
    (key, branch.is_mixed)
}

impl<'a> Figures<'a> {
    pub(super) fn new(listed: &'a Listed, sources: &'a [Source]) -> Self {
        let mut by_track = vec![<(Totals, CostSet)>::default(); listed.tracks.len()];
        for &Source { cost, now, before } in sources {
            let (later, earlier) =
                (listed.by_track(now), before.map(|before| (before, listed.by_track(before))));
            for (track, (totals, folded)) in by_track.iter_mut().enumerate() {
                let unlisted = |holdings, bytes: Option<u64>| {
                    bytes.map_or(listed.most_unlisted_bytes(holdings, track), |_| 0)
                };
                let (base, doubt) = earlier
                    .as_ref()
                    .map_or((0, 0), |(before, all)| (all[track].unwrap_or(0), unlisted(before, all[track])));
                *totals +=
                    totals_of(cost, later[track].unwrap_or(0).saturating_sub(base).saturating_sub(doubt));
                if doubt != 0 || unlisted(now, later[track]) != 0 {
                    folded.add(cost);
                }
            }
        }
        Self { listed, sources, by_track }
    }

    /// The figures of the site with `id` and `key`, and the costs of which it may have more.
    #[inline]
    pub(super) fn of(&self, id: SiteId, key: &SiteKey) -> (Totals, CostSet) {
        let Some(&track) = (!self.sources.is_empty()).then(|| self.listed.by_key.get(key)).flatten() else {
            let mut folded = CostSet::default();
            let sources =
                self.sources.iter().filter(|it| it.now.most_unlisted_bytes(id, key.allocator.kind) != 0);
            sources.for_each(|source| folded.add(source.cost));
            return (Totals::default(), folded);
        };
        if self.listed.tracks[track].1 == id { self.by_track[track] } else { Default::default() }
    }

    /// The branches, each with one of its figures. What a branch has gained is not known, since its sites change.
    pub(super) fn branches(&self, describer: &mut Describer) -> Vec<Site> {
        let sources = self.sources.iter().filter(|source| source.cost != Cost::Grown);
        let branches =
            sources.flat_map(|source| self.listed.branches(source.now).map(|found| (source.cost, found)));
        branches
            .map(|(cost, (branch, example))| Site {
                totals: totals_of(cost, branch.bytes),
                ..describer.branch(&branch, example)
            })
            .collect()
    }

    /// The kind and the figures of each track.
    pub(super) fn all(&self) -> impl Iterator<Item = (Kind, Totals)> {
        self.listed
            .tracks
            .iter()
            .zip(&self.by_track)
            .map(|((key, _), (totals, _))| (key.allocator.kind, *totals))
    }
}
