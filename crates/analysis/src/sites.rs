//! The sites of an analysis, merged over its processes.

use std::cmp::Ordering;
use std::num::NonZeroU32;

use memline_profile::{Column, IdVec};
use rustc_hash::FxHashMap;

use crate::{
    Backing, ChainRef, Cost, CostSet, DeviceId, Framework, HeapAllocator, Kind, Label, RegionPath, StackId,
    Totals,
};

/// A kind of memory, a whole call stack and the open regions, with its figures summed over the processes.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The kind of memory.
    pub kind: Kind,
    /// For a mapping, what backs it.
    pub backing: Option<Backing>,
    /// For the heap, the allocator that was called, if that is known.
    pub allocator: Option<HeapAllocator>,
    /// For tensors, whose cache gave them.
    pub framework: Option<Framework>,
    /// For accelerator memory, its device.
    pub device: Option<DeviceId>,
    /// The stack, from the allocator's caller outward.
    pub stack: StackId,
    /// The regions that were open.
    pub regions: RegionPath,
    /// What an annotation has called its blocks.
    pub label: Label,
    /// The figures.
    pub totals: Totals,
    /// Who keeps its reachable blocks, for [`Analysis::chain_of`](crate::Analysis::chain_of).
    pub chain: Option<ChainRef>,
    /// The costs of which some bytes may be in a branch, and not in `totals`.
    pub folded: CostSet,
    /// Whether it is a branch: the light sites under one call. Its stack is that call's.
    pub is_branch: bool,
}

impl Site {
    /// A site of `kind` at `stack`, outside every region and with no figures.
    pub fn bare(kind: Kind, stack: StackId) -> Self {
        let (backing, allocator, framework, device, regions, label, totals, chain) = Default::default();
        let (folded, is_branch) = Default::default();
        Self {
            kind,
            backing,
            allocator,
            framework,
            device,
            stack,
            regions,
            label,
            totals,
            chain,
            folded,
            is_branch,
        }
    }

    /// Its figure for `cost`, unless all of that may have been folded into a caller.
    pub fn known(&self, cost: Cost) -> Option<u64> {
        Some(cost.of(&self.totals)).filter(|&figure| figure != 0 || !self.folded.has(cost))
    }

    /// The name of the allocator or of the framework that was called, if that is known.
    pub fn allocator_name(&self) -> Option<&'static str> {
        self.allocator.map(HeapAllocator::name).or(self.framework.map(Framework::name))
    }
}

memline_ids::index_types! {
    /// A site in [`Sites`].
    MergedSiteId;
    /// A [`Class`] in [`Sites`].
    ClassId;
}

/// What tells sites with the same stack apart. A profile has only a few.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Class {
    kind: Kind,
    backing: Option<Backing>,
    allocator: Option<HeapAllocator>,
    framework: Option<Framework>,
    device: Option<DeviceId>,
    regions: RegionPath,
    label: Label,
    is_branch: bool,
}

impl Class {
    fn of(
        &Site { kind, backing, allocator, framework, device, regions, label, is_branch, .. }: &Site,
    ) -> Self {
        Self { kind, backing, allocator, framework, device, regions, label, is_branch }
    }
}

/// The class of glibc's blocks outside every region, of which there may be millions of sites.
const PLAIN_HEAP: ClassId = ClassId(0);

/// A list of sites. It has them in narrow columns, since there may be millions.
pub struct Sites {
    classes: IdVec<ClassId, Class>,
    class_ids: FxHashMap<Class, ClassId>,
    site_classes: Column,
    stacks: IdVec<MergedSiteId, StackId>,
    /// A column for each [`Cost`], by its number.
    costs: [Column; Cost::ALL.len()],
    live_blocks: Column,
    lost_blocks: Column,
    directly_lost_bytes: Column,
    /// The fields of each [`ChainRef`], or zeros.
    chains: [Column; 3],
    /// The bits of each [`Site::folded`].
    folded: Column,
    /// Each [`Totals::resizes`] and [`Totals::kept_bytes`].
    resizes: [Column; 2],
}

impl Default for Sites {
    fn default() -> Self {
        let (class_ids, site_classes, stacks, costs, live_blocks) = Default::default();
        let (classes, (lost_blocks, directly_lost_bytes, chains, folded, resizes)) = (
            vec![Class { allocator: Some(HeapAllocator::Glibc), ..Class::default() }].into(),
            Default::default(),
        );
        Self {
            classes,
            class_ids,
            site_classes,
            stacks,
            costs,
            live_blocks,
            lost_blocks,
            directly_lost_bytes,
            chains,
            folded,
            resizes,
        }
    }
}

impl Sites {
    /// How many sites there are.
    pub fn len(&self) -> usize {
        self.stacks.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// The sites, in the order in which they were first met.
    pub fn iter(&self) -> impl Iterator<Item = Site> + Clone {
        self.stacks.ids().map(|id| self.get(id))
    }

    /// The sites whose kind `is_wanted` and that have some of `cost`, in the order in which they were first met.
    pub fn with_cost(
        &self,
        is_wanted: impl Fn(Kind) -> bool + Clone,
        cost: Cost,
    ) -> impl Iterator<Item = Site> + Clone {
        self.ids_with_cost(is_wanted, cost).map(|id| self.get(id))
    }

    /// The sites whose kind `is_wanted`, in the order in which they were first met.
    pub fn of_kinds(&self, is_wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = Site> {
        self.ids_of_kinds(is_wanted).map(|id| self.get(id))
    }

    /// Of the sites whose kind `is_wanted`, the `count` that rank highest by `cost`, in order.
    pub fn top(
        &self,
        is_wanted: impl Fn(Kind) -> bool,
        cost: Cost,
        count: usize,
    ) -> impl ExactSizeIterator<Item = Site> + Clone {
        let mut ids: Vec<_> = self.ids_of_kinds(is_wanted).collect();
        self.rank(&mut ids, cost, count);
        ids.truncate(count);
        ids.into_iter().map(|id| self.get(id))
    }

    /// Of the sites of `kind` that have some of `cost`: the `count` that rank highest, in order; then how many more there
    /// are, and their sum.
    pub(crate) fn top_and_rest(
        &self,
        kind: Kind,
        cost: Cost,
        count: usize,
    ) -> (impl ExactSizeIterator<Item = Site>, usize, Totals) {
        let mut ids: Vec<_> = self.ids_with_cost(|other| other == kind, cost).collect();
        self.rank(&mut ids, cost, count);
        let rest = ids.drain(count.min(ids.len())..);
        let (more, sum) = (rest.len(), rest.map(|id| self.get(id).totals).sum());
        (ids.into_iter().map(|id| self.get(id)), more, sum)
    }

    /// Moves the `count` of `ids` that rank highest by `cost` to the front, in order.
    fn rank(&self, ids: &mut [MergedSiteId], cost: Cost, count: usize) {
        let columns = cost.with_tie_breakers().map(|cost| &self.costs[cost as usize]);
        let key = |id| {
            let Class { kind, backing, allocator, framework, device, regions, label, .. } = self.class(id);
            (kind, self.stacks[id], backing, regions, device, allocator, framework, label)
        };
        let order = |&a: &MergedSiteId, &b: &MergedSiteId| {
            let mut figures = columns.iter().map(|column| column.get(b.index()).cmp(&column.get(a.index())));
            figures.find(|&order| order != Ordering::Equal).unwrap_or_else(|| key(a).cmp(&key(b)))
        };
        let count = count.min(ids.len());
        if (1..ids.len()).contains(&count) {
            ids.select_nth_unstable_by(count, order);
        }
        ids[..count].sort_unstable_by(order);
    }

    fn ids_of_kinds(&self, is_wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = MergedSiteId> {
        self.stacks.ids().filter(move |&id| is_wanted(self.class(id).kind))
    }

    fn ids_with_cost(
        &self,
        is_wanted: impl Fn(Kind) -> bool + Clone,
        cost: Cost,
    ) -> impl Iterator<Item = MergedSiteId> + Clone {
        let ids = self.costs[cost as usize].nonzero().map(|(index, _)| MergedSiteId(index as u32));
        ids.filter(move |&id| is_wanted(self.class(id).kind))
    }

    #[inline]
    fn class(&self, id: MergedSiteId) -> Class {
        self.classes[ClassId(self.site_classes.get(id.index()) as u32)]
    }

    #[inline]
    fn get(&self, id: MergedSiteId) -> Site {
        let Class { kind, backing, allocator, framework, device, regions, label, is_branch } = self.class(id);
        let figure = |cost: Cost| self.costs[cost as usize].get(id.index());
        let totals = Totals {
            allocations: figure(Cost::Allocations),
            allocated_bytes: figure(Cost::Bytes),
            live_blocks: self.live_blocks.get(id.index()),
            live_bytes: figure(Cost::Live),
            at_peak_bytes: figure(Cost::AtPeak),
            temporaries: figure(Cost::Temporaries),
            at_moment_bytes: figure(Cost::AtMoment),
            resizes: self.resizes[0].get(id.index()),
            kept_bytes: self.resizes[1].get(id.index()),
            grown_bytes: figure(Cost::Grown),
            resident_bytes: figure(Cost::Resident),
            pinned_bytes: figure(Cost::Pinned),
            lost_bytes: figure(Cost::Lost),
            lost_blocks: self.lost_blocks.get(id.index()),
            directly_lost_bytes: self.directly_lost_bytes.get(id.index()),
            reachable_bytes: figure(Cost::Reachable),
        };
        let [last_link, length, address] = &self.chains;
        let chain = NonZeroU32::new(last_link.get(id.index()) as u32).map(|last_link| ChainRef {
            last_link,
            length: length.get(id.index()) as u32,
            address: address.get(id.index()),
        });
        Site {
            kind,
            backing,
            allocator,
            framework,
            device,
            stack: self.stacks[id],
            regions,
            label,
            totals,
            chain,
            folded: CostSet(self.folded.get(id.index()) as u16),
            is_branch,
        }
    }

    /// Gives each site that has lost blocks the lost figures that `change` leaves it.
    pub(crate) fn change_lost(&mut self, mut change: impl FnMut(&mut Site)) {
        for index in Vec::from_iter(self.lost_blocks.nonzero().map(|(index, _)| index)) {
            let mut site = self.get(MergedSiteId(index as u32));
            change(&mut site);
            self.costs[Cost::Lost as usize].set(index, site.totals.lost_bytes);
            self.lost_blocks.set(index, site.totals.lost_blocks);
            self.directly_lost_bytes.set(index, site.totals.directly_lost_bytes);
        }
    }

    /// Appends `site`, whether or not it has an equal.
    pub(crate) fn push(&mut self, site: Site) {
        let class = self.class_id(&site);
        let id = self.push_key(class, site.stack);
        self.add_figures(id, &site);
    }

    fn class_id(&mut self, site: &Site) -> ClassId {
        match Class::of(site) {
            class if class == self.classes[PLAIN_HEAP] => PLAIN_HEAP,
            class => *self.class_ids.entry(class).or_insert_with(|| self.classes.push(class)),
        }
    }

    fn push_key(&mut self, class: ClassId, stack: StackId) -> MergedSiteId {
        let id = self.stacks.push(stack);
        self.site_classes.set(id.index(), class.0.into());
        id
    }

    /// Adds the totals of `site`. Its chain is taken if it stands for more bytes than all before it.
    fn add_figures(&mut self, id: MergedSiteId, Site { totals, chain, folded, .. }: &Site) {
        if folded.0 != 0 {
            self.folded.update(id.index(), |bits| bits | u64::from(folded.0));
        }
        if let &Some(ChainRef { last_link, length, address }) = chain
            && (self.chains[0].get(id.index()) == 0
                || totals.reachable_bytes > self.costs[Cost::Reachable as usize].get(id.index()))
        {
            let fields = [last_link.get().into(), length.into(), address];
            self.chains.iter_mut().zip(fields).for_each(|(column, field)| column.set(id.index(), field));
        }
        let add = |column: &mut Column, amount: u64| {
            if amount != 0 {
                column.update(id.index(), |sum| sum.saturating_add(amount));
            }
        };
        Cost::ALL.into_iter().for_each(|cost| add(&mut self.costs[cost as usize], cost.of(totals)));
        add(&mut self.resizes[0], totals.resizes);
        add(&mut self.resizes[1], totals.kept_bytes);
        add(&mut self.live_blocks, totals.live_blocks);
        add(&mut self.lost_blocks, totals.lost_blocks);
        add(&mut self.directly_lost_bytes, totals.directly_lost_bytes);
    }
}

impl FromIterator<Site> for Sites {
    fn from_iter<Each: IntoIterator<Item = Site>>(each: Each) -> Self {
        let mut sites = Self::default();
        each.into_iter().for_each(|site| sites.push(site));
        sites
    }
}

/// Makes [`Sites`] in which those that differ only in their figures are one.
#[derive(Default)]
pub(crate) struct SiteMerger {
    sites: Sites,
    /// For each stack, the id plus one of its site of the class [`PLAIN_HEAP`], or 0.
    plain_heap_ids: IdVec<StackId, u32>,
    other_ids: FxHashMap<(ClassId, StackId), u32>,
}

impl SiteMerger {
    pub(crate) fn add(&mut self, site: Site) {
        let class = self.sites.class_id(&site);
        let id_plus_one = match class {
            PLAIN_HEAP if site.stack.pair().is_none() => self.plain_heap_ids.entry(site.stack),
            _ => self.other_ids.entry((class, site.stack)).or_default(),
        };
        if *id_plus_one == 0 {
            *id_plus_one = self.sites.push_key(class, site.stack).0 + 1;
        }
        self.sites.add_figures(MergedSiteId(*id_plus_one - 1), &site);
    }

    /// Gives each site the stack that `change` makes of its own. Those that become equal are merged.
    pub(crate) fn change_stacks(self, mut change: impl FnMut(StackId) -> StackId) -> Self {
        let (sites, mut changed) = (self.finish(), Self::default());
        sites.iter().for_each(|site| changed.add(Site { stack: change(site.stack), ..site }));
        changed
    }

    pub(crate) fn finish(self) -> Sites {
        self.sites
    }
}

/// Whether the bytes of `site` count against a cgroup's limit. A file's pages and reserved addresses do not.
pub(crate) fn fills_memory(site: Site) -> bool {
    !matches!(site.backing, Some(Backing::File | Backing::Reserved))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(kind: Kind, stack: u32, live_bytes: u64, allocations: u64) -> Site {
        let totals = Totals { live_bytes, allocations, ..Totals::default() };
        Site { totals, ..Site::bare(kind, StackId(stack)) }
    }

    fn merged() -> Sites {
        let mut merger = SiteMerger::default();
        let heap = [(9, 100, 1), (10, 0, 7), (9, 1 << 40, 1), (11, 100, 1), (12, 100, 2)];
        heap.into_iter().for_each(|(stack, bytes, count)| merger.add(site(Kind::Heap, stack, bytes, count)));
        merger.add(site(Kind::Mapped, 9, 4096, 1));
        merger.finish()
    }

    fn stacks(sites: impl Iterator<Item = Site>) -> Vec<u32> {
        sites.map(|site| site.stack.0).collect()
    }

    #[test]
    fn sites_merge_only_if_their_stack_and_kind_are_the_same() {
        let figures = |site: Site| (site.kind, site.totals.live_bytes, site.totals.allocations);
        assert_eq!(
            Vec::from_iter(merged().iter().filter(|site| site.stack == StackId(9)).map(figures)),
            [(Kind::Heap, (1 << 40) + 100, 2), (Kind::Mapped, 4096, 1)]
        );
    }

    #[test]
    fn sites_rank_by_the_cost_and_then_by_the_other_figures() {
        let sites = merged();
        assert_eq!(stacks(sites.top(|_| true, Cost::Live, usize::MAX)), [9, 9, 12, 11, 10]);
        let (top, more, rest) = sites.top_and_rest(Kind::Heap, Cost::Live, 1);
        assert_eq!((stacks(top), more, rest.live_bytes), (vec![9], 2, 200));
    }
}
