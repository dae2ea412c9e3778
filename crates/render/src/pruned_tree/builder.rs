//! Puts the sites of an analysis in a [`PrunedCallTree`].

use std::cmp::Reverse;

use memline_analysis::{
    Analysis, Cost, FrameId, IdVec, Kind, OwnerFinder, RegionPath, Site, StackEnd, StackId, Totals,
};
use rustc_hash::FxHashMap;

use super::{Call, CallId, Leaf, LeafId, PrunedCallTree, PrunedNodeId, ROOT, RegionLabelsId, Tag, weights};

/// A folded site keeps up to this many frames from its owner inward, and otherwise only those two ends.
const MAX_TAIL: usize = 4;

/// The frames that a folded site keeps, from the innermost outward.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tail {
    Whole([Option<FrameId>; MAX_TAIL]),
    Ends { innermost: FrameId, owner: FrameId },
}

impl Tail {
    fn new(frames: &[FrameId]) -> Self {
        match *frames {
            [innermost, .., owner] if frames.len() > MAX_TAIL => Self::Ends { innermost, owner },
            _ => Self::Whole(std::array::from_fn(|place| frames.get(place).copied())),
        }
    }
}

/// Adds the stacks of one analysis to a [`PrunedCallTree`].
pub(crate) struct Builder<'a> {
    analysis: &'a Analysis,
    tree: &'a mut PrunedCallTree,
    owners: OwnerFinder<'a>,
    /// For each frame that has been needed, its calls, innermost first.
    calls: IdVec<FrameId, Vec<CallId>>,
    nodes: FxHashMap<StackId, PrunedNodeId>,
    regions: FxHashMap<RegionPath, RegionLabelsId>,
    /// For each leaf with a chain, its site that has the most reachable bytes.
    kept: FxHashMap<LeafId, Site>,
    placed: Placed,
    /// Room for the frames of a site up to its owner's.
    tail: Vec<FrameId>,
}

/// What keeps the leaves at one node apart.
type Class = (CallId, Kind, Tag, RegionPath);

/// The leaves of the sites that were added last.
#[derive(Default)]
struct Placed {
    leaves: FxHashMap<(PrunedNodeId, Class), LeafId>,
    /// Those of folded sites, by their heavy parts.
    folds: FxHashMap<(StackId, Tail, Class), LeafId>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(analysis: &'a Analysis, tree: &'a mut PrunedCallTree) -> Self {
        Self {
            analysis,
            tree,
            owners: OwnerFinder::new(&analysis.stacks),
            calls: analysis.stacks.map_frames(|_| Vec::new()),
            nodes: FxHashMap::default(),
            regions: FxHashMap::default(),
            kept: FxHashMap::default(),
            placed: Placed::default(),
            tail: Vec::new(),
        }
    }

    /// Adds every site and branch that has some of `costs`, folding those that leave the `budget` heaviest calls.
    ///
    /// Returns the heavy parts, for [`Builder::leaf_of`].
    pub(crate) fn add_all_sites(&mut self, costs: &[Cost], budget: usize) -> IdVec<StackId, StackId> {
        let sites = self.analysis.sites.iter().chain(self.analysis.branches.iter());
        let heavy_parts = self.heavy_parts(sites.clone(), costs, budget);
        self.add_sites(sites, costs, &heavy_parts);
        heavy_parts
    }

    /// For each stack, its longest outer part that is among the `budget` heaviest of `sites`.
    pub(crate) fn heavy_parts(
        &self,
        sites: impl Iterator<Item = Site> + Clone,
        costs: &[Cost],
        budget: usize,
    ) -> IdVec<StackId, StackId> {
        weights::heavy_parts(&self.analysis.stacks, sites, costs, budget)
    }

    /// Adds those of `sites` that have some of `costs`, folding those that leave their `heavy_parts`.
    pub(crate) fn add_sites(
        &mut self,
        sites: impl IntoIterator<Item = Site>,
        costs: &[Cost],
        heavy_parts: &IdVec<StackId, StackId>,
    ) {
        self.placed = Placed::default();
        for site in sites.into_iter().filter(|site| costs.iter().any(|cost| cost.of(&site.totals) != 0)) {
            let (leaf, is_folded) = self.leaf_of(&site, heavy_parts);
            self.tree.folded_sites += u64::from(is_folded);
            if site.chain.is_some() {
                let largest = self.kept.entry(leaf).or_insert(site);
                if site.totals.reachable_bytes > largest.totals.reachable_bytes {
                    *largest = site;
                }
            }
            let leaf = &mut self.tree.leaves[leaf];
            leaf.totals += site.totals;
            leaf.site_count += u64::from(!site.is_branch);
        }
    }

    /// The leaf that `site` counts in among the sites that were added last, and whether its middle frames are folded.
    #[inline]
    pub(crate) fn leaf_of(&mut self, site: &Site, heavy_parts: &IdVec<StackId, StackId>) -> (LeafId, bool) {
        let (stacks, heavy, mut tail) =
            (&self.analysis.stacks, heavy_parts[site.stack], std::mem::take(&mut self.tail));
        let (owner, rest) = self.owner(site.stack, &mut tail);
        let class = (owner, site.kind, Tag::of(site, stacks), site.regions);
        let outward = std::iter::successors(Some(site.stack), |&stack| Some(stacks.split(stack)?.1));
        let is_whole =
            site.is_branch || rest <= heavy && outward.take(MAX_TAIL + 1).any(|stack| stack == heavy);
        // An owner among the heavy calls is there already.
        let ends = Tail::new(if rest < heavy { &tail[..tail.len().min(1)] } else { &tail });
        self.tail = tail;
        // Most sites fold as an earlier one did, and so take one look-up.
        if let Some(&leaf) = (!is_whole).then(|| self.placed.folds.get(&(heavy, ends, class))).flatten() {
            return (leaf, true);
        }
        let node = if is_whole { self.node_of(site) } else { self.folded_node(heavy, ends) };
        let leaf =
            self.placed.leaves.get(&(node, class)).copied().unwrap_or_else(|| self.leaf(site, node, owner));
        self.placed.leaves.insert((node, class), leaf);
        self.placed.folds.extend((!is_whole).then_some(((heavy, ends, class), leaf)));
        (leaf, !is_whole)
    }

    /// Adds the whole stack of `site` as a leaf with no figures.
    pub(crate) fn add_stack(&mut self, site: &Site) -> LeafId {
        let (node, (owner, _)) = (self.node_of(site), self.owner(site.stack, &mut Vec::new()));
        self.leaf(site, node, owner)
    }

    fn node_of(&mut self, site: &Site) -> PrunedNodeId {
        let node = self.node(site.stack);
        let mark = site.is_branch.then(|| self.tree.call(Call::mark(super::SMALLER_CALLEES)));
        mark.map_or(node, |mark| self.tree.child(node, mark))
    }

    /// The `count` leaves that have a chain and the most reachable bytes, each with its largest site.
    pub(crate) fn most_reachable(&self, count: usize) -> Vec<(LeafId, Site)> {
        let mut leaves = Vec::from_iter(self.kept.keys().copied());
        leaves.sort_unstable_by_key(|&leaf| (Reverse(self.tree.leaves[leaf].totals.reachable_bytes), leaf));
        leaves.into_iter().take(count).map(|leaf| (leaf, self.kept[&leaf])).collect()
    }

    pub(crate) fn leaf_count(&self) -> usize {
        self.tree.leaves.len()
    }

    /// Adds the labels of `path`, unless they are there.
    pub(crate) fn regions(&mut self, path: RegionPath) -> RegionLabelsId {
        *self.regions.entry(path).or_insert_with(|| {
            let labels = self.analysis.region_paths.labels(path);
            self.tree.region_paths.push(labels.into_iter().map(str::to_owned).collect())
        })
    }

    fn leaf(&mut self, site: &Site, node: PrunedNodeId, owner: CallId) -> LeafId {
        let (regions, totals) = (self.regions(site.regions), Totals::default());
        let (kind, tag) = (site.kind, Tag::of(site, &self.analysis.stacks));
        self.tree.leaves.push(Leaf {
            node,
            owner,
            kind,
            tag,
            regions,
            site_count: 0,
            totals,
            is_branch: site.is_branch,
        })
    }

    /// The owner's call and the stack outside it. `tail` gets the frames up to the owner's.
    fn owner(&mut self, mut stack: StackId, tail: &mut Vec<FrameId>) -> (CallId, StackId) {
        let mut place = self.owners.place(stack).unwrap_or(0);
        tail.clear();
        while let Some((frame, caller)) = self.analysis.stacks.split(stack) {
            tail.push(frame);
            let calls = self.calls_at(frame);
            if let Some(&owner) = calls.get(place) {
                return (owner, caller);
            }
            (place, stack) = (place - calls.len(), caller);
        }
        (self.tree.call(Call::mark("(no stack)")), stack)
    }

    fn calls_at(&mut self, frame: FrameId) -> &[CallId] {
        let calls = &mut self.calls[frame];
        if calls.is_empty() {
            calls
                .extend(self.analysis.stacks.frames_at(frame).map(|frame| self.tree.call(Call::new(&frame))));
        }
        calls
    }

    fn extend(&mut self, node: PrunedNodeId, frame: FrameId) -> PrunedNodeId {
        self.calls_at(frame);
        self.calls[frame].iter().rfold(node, |node, &call| self.tree.child(node, call))
    }

    fn node(&mut self, mut stack: StackId) -> PrunedNodeId {
        let mut missing = Vec::new();
        let mut node = loop {
            match (self.nodes.get(&stack), self.analysis.stacks.split(stack)) {
                (Some(&node), _) => break node,
                (None, Some((frame, caller))) => missing.push((std::mem::replace(&mut stack, caller), frame)),
                (None, None) if self.analysis.stacks.end(stack) == StackEnd::Complete => break ROOT,
                (None, None) => {
                    let mark = self.tree.call(Call::mark(super::OUTER_FRAMES_MISSING));
                    break self.tree.child(ROOT, mark);
                }
            }
        };
        for (stack, frame) in missing.into_iter().rev() {
            node = self.extend(node, frame);
            self.nodes.insert(stack, node);
        }
        node
    }

    fn folded_node(&mut self, heavy: StackId, tail: Tail) -> PrunedNodeId {
        let (heavy, mark) = (self.node(heavy), self.tree.call(Call::mark("(folded calls)")));
        let node = self.tree.child(heavy, mark);
        match tail {
            Tail::Whole(frames) => {
                frames.into_iter().flatten().rfold(node, |node, frame| self.extend(node, frame))
            }
            Tail::Ends { innermost, owner } => {
                let node = self.extend(node, owner);
                let node = self.tree.child(node, mark);
                self.extend(node, innermost)
            }
        }
    }
}
