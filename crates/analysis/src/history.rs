//! Who held a process's memory at each moment that its timeline kept.

use memline_profile::{IdVec, RegionPathId, SiteId, Timeline};
use rustc_hash::FxHashMap;

use crate::{Kind, RegionPath, Site};

/// A process's moments. It is empty unless [`Query::history`](crate::Query::history) asks for it.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The sites that were among the largest at any moment.
    pub sites: Vec<Site>,
    /// The moments, in order.
    pub moments: Vec<Snapshot>,
}

/// One moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// When, since the run began.
    pub at_ns: u64,
    /// The live bytes of each kind.
    pub live_bytes: [u64; Kind::ALL.len()],
    /// The regions that the main thread was in.
    pub regions: RegionPath,
    /// The largest sites, by their places in [`History::sites`], and what each held.
    pub held: Vec<(usize, u64)>,
}

impl History {
    /// The history of `timeline`, whose moments refer to `sites` and to `regions`.
    pub(crate) fn new(
        timeline: &Timeline,
        sites: Vec<(SiteId, Site)>,
        regions: &IdVec<RegionPathId, RegionPath>,
    ) -> Self {
        let places: FxHashMap<_, _> = sites.iter().enumerate().map(|(place, &(id, _))| (id, place)).collect();
        let moments = timeline.moments().map(|moment| Snapshot {
            at_ns: moment.at_ns,
            live_bytes: moment.live_bytes_by_kind(),
            regions: regions.get(moment.regions()).copied().unwrap_or_default(),
            held: moment.sites().filter_map(|(id, bytes)| Some((*places.get(&id)?, bytes))).collect(),
        });
        Self { moments: moments.collect(), sites: sites.into_iter().map(|(_, site)| site).collect() }
    }

    /// Leaves in the moments only the sites that are `wanted`.
    pub(crate) fn retain(&mut self, wanted: impl Fn(&Site) -> bool) {
        let sites = &self.sites;
        self.moments.iter_mut().for_each(|moment| moment.held.retain(|&(place, _)| wanted(&sites[place])));
    }
}
