//! What is found in one image, and is kept apart until it is known whose that is.

use std::cmp::Reverse;

use crate::growth::Rises;
use crate::sites::fills_memory;
use crate::{DeviceId, Growth, Holders, Kind, RegionPath, Site, Sites, StackId};

/// How many of its sites a process keeps, in case it was killed.
const LARGEST_SITES: usize = 4;

/// The requests from one call stack that were refused.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// The kind of memory that was asked for.
    pub kind: Kind,
    /// The call stack that made the requests.
    pub stack: StackId,
    /// The regions that were open.
    pub regions: RegionPath,
    /// How many requests were refused.
    pub count: u64,
    /// The size of the largest refused request.
    pub largest_bytes: u64,
    /// For accelerator memory, the device.
    pub device: Option<DeviceId>,
    /// For accelerator memory, who held it when the largest request was refused.
    pub holders: Option<Holders>,
}

/// One image's part in an analysis.
#[derive(Default)]
pub(crate) struct Findings {
    /// Its sites, if the query asks for ranks or keeps processes apart. A process's rank may depend on the others.
    pub(crate) sites: Sites,
    pub(crate) branches: Vec<Site>,
    pub(crate) rises: Rises,
    pub(crate) failures: Vec<Failure>,
    pub(crate) growth: Vec<Growth>,
    /// If it did not exit with 0: the sites that held most at its end, the largest first.
    pub(crate) largest: Vec<Site>,
}

impl Findings {
    /// Keeps `site` if it is among the largest.
    pub(crate) fn weigh(&mut self, site: Site) {
        let least = self.largest.get(LARGEST_SITES - 1).map_or(0, |last| last.totals.live_bytes);
        if site.totals.live_bytes > least && fills_memory(site) {
            self.largest.push(site);
            self.largest.sort_by_key(|site| Reverse(site.totals.live_bytes));
            self.largest.truncate(LARGEST_SITES);
        }
    }

    /// Every stack in them, apart from those of `sites`.
    pub(crate) fn stacks(&mut self) -> impl Iterator<Item = &mut StackId> {
        let sites = self.largest.iter_mut().chain(self.growth.iter_mut().map(|growth| &mut growth.site));
        let sites =
            sites.chain(&mut self.branches).chain(self.rises.sites.iter_mut().map(|rise| &mut rise.site));
        let failures = self.failures.iter_mut().flat_map(|Failure { stack, holders, .. }| {
            holders.iter_mut().flat_map(Holders::stacks_mut).chain([stack])
        });
        sites.map(|site| &mut site.stack).chain(failures)
    }
}
