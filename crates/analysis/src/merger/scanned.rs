//! Joins the leak scan of one image with its sites.

use std::iter::Peekable;

use memline_profile::{Column, IdVec, Image, LeakScan, ModuleId, RegionPathId, RootKind, SiteId, Totals};
use rustc_hash::FxHashMap;

use crate::chains::Link;
use crate::frames::Translator;
use crate::scan::finished_scan;
use crate::text::text;
use crate::{ChainRef, Chains, LostBlocks, RegionPath, RootThread, StackId};

/// A finished scan, with the merged stacks of the sites that it refers to.
pub(super) struct Scanned<'a> {
    scan: &'a LeakScan,
    modules: &'a IdVec<ModuleId, ModuleId>,
    threads: FxHashMap<u32, RootThread>,
    /// For each site that the scan refers to, its merged stack plus one.
    stacks: Column,
    /// For each site that the scan refers to, its regions in the image.
    regions: Column,
    /// For each site, the position of its chain plus one, or 0.
    chain_positions: Column,
    /// The lost blocks of the sites that have not been asked about.
    later_lost: Peekable<Box<dyn Iterator<Item = memline_profile::LostBlocks> + 'a>>,
}

impl<'a> Scanned<'a> {
    /// `modules` has the merged id of each module of `image`. Chains are left out unless it `wants_chains`.
    pub(super) fn new(
        image: &'a Image,
        modules: &'a IdVec<ModuleId, ModuleId>,
        translator: &mut Translator,
        wants_chains: bool,
    ) -> Option<Self> {
        let scan = finished_scan(image)?;
        let (mut is_named, mut chain_positions) = (Column::default(), Column::default());
        // An id from a damaged file must not size a column.
        let end = std::cell::LazyCell::new(|| image.site_id_end());
        let mut name = |site: SiteId| {
            if site < *end {
                is_named.set(site.index(), 1);
            }
        };
        scan.lost().flat_map(|lost| lost.held_by.into_iter().chain([lost.site])).for_each(&mut name);
        for (position, chain) in
            scan.chains().take_while(|_| wants_chains).filter(|(_, chain)| chain.site < *end)
        {
            chain_positions.set(chain.site.index(), position as u64 + 1);
            let mapping = (chain.root == Some(RootKind::Mapping)).then_some(SiteId(chain.owner));
            chain.through().chain(mapping).for_each(&mut name);
        }
        let (mut stacks, mut regions) = (Column::default(), Column::default());
        let names_any = is_named.nonzero().next().is_some();
        for table in image.memory.iter().filter(|_| names_any) {
            for site in table.sites_where(|id, _| is_named.get(id.index()) != 0) {
                stacks.set(site.id.index(), u64::from(translator.translate_site(&site.key).0) + 1);
                regions.set(site.id.index(), site.key.regions.0.into());
            }
        }
        let named = image.threads.iter().map(|thread| (thread.tid, RootThread::Named(text(&thread.name))));
        let threads = named.chain([(image.pid, RootThread::Main)]).collect();
        let later_lost = (Box::new(scan.lost()) as Box<dyn Iterator<Item = _>>).peekable();
        Some(Self { scan, modules, threads, stacks, regions, chain_positions, later_lost })
    }

    fn stack(&self, site: SiteId) -> Option<StackId> {
        self.stacks.get(site.index()).checked_sub(1).map(|stack| StackId(stack as u32))
    }

    /// All lost blocks. `paths` has the merged id of each of the image's region paths.
    pub(super) fn lost(&self, paths: &IdVec<RegionPathId, RegionPath>) -> Vec<LostBlocks> {
        let merged = |lost: memline_profile::LostBlocks| {
            Some(LostBlocks {
                stack: self.stack(lost.site)?,
                regions: paths[RegionPathId(self.regions.get(lost.site.index()) as u32)],
                held_by: lost.held_by.map(|holder| self.stack(holder).unwrap_or(StackId(0))),
                blocks: lost.blocks,
                bytes: lost.bytes,
                is_suppressed: false,
                is_selected: true,
            })
        };
        self.scan.lost().filter_map(merged).collect()
    }

    /// Divides the live bytes in the `totals` of the heap's `site` into lost and reachable. Sites come in rising order.
    #[inline]
    pub(super) fn divide(&mut self, site: SiteId, totals: &mut Totals) {
        while let Some(lost) = self.later_lost.next_if(|lost| lost.site <= site) {
            if lost.site == site {
                *totals += Totals::of_lost(lost.blocks, lost.bytes, lost.held_by.is_none());
            }
        }
        totals.reachable_bytes = totals.live_bytes.saturating_sub(totals.lost_bytes);
    }

    /// Adds the chain of `site` to `chains`, if it has one.
    pub(super) fn add_chain(&self, site: SiteId, chains: &mut Chains) -> Option<ChainRef> {
        let chain = self.scan.chain_at(self.chain_positions.get(site.index()).checked_sub(1)? as usize);
        let root = match chain.root? {
            RootKind::Static => Link::Static(*self.modules.get(ModuleId(chain.owner))?),
            kind @ (RootKind::ThreadLocal | RootKind::Stack | RootKind::Registers) => {
                let thread = self.threads.get(&chain.owner).cloned();
                Link::Thread(kind, Box::new(thread.unwrap_or(RootThread::Unknown(chain.owner))))
            }
            RootKind::Mapping => {
                self.stack(SiteId(chain.owner)).map_or(Link::Other(RootKind::Runtime), Link::Mapping)
            }
            kind => Link::Other(kind),
        };
        let (root, through) = (chains.add(root), chain.through().map_while(|site| self.stack(site)));
        let last_link = through.fold(root, |previous, stack| chains.add(Link::Block { previous, stack }));
        Some(ChainRef { last_link, length: chain.length, address: chain.address })
    }
}
