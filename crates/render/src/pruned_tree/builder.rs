//! Puts the sites of an analysis in a [`PrunedCallTree`].

use std::cmp::Reverse;

use memline_analysis::{
    Analysis, Cost, FrameId, IdVec, OwnerFinder, RegionPath, Site, StackEnd, StackId, Totals,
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
        }
    }

    /// Adds every site that has some of `costs`, folding those that leave the `budget` heaviest calls.
    pub(crate) fn add_all_sites(&mut self, costs: &[Cost], budget: usize) {
        let sites = self.analysis.sites.iter();
        self.add_sites(sites.clone(), costs, &self.heavy_parts(sites, costs, budget));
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
        let analysis = self.analysis;
        let mark = self.tree.call(Call::mark("(folded calls)"));
        let (mut leaves, mut folds, mut tail) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for site in sites.into_iter().filter(|site| costs.iter().any(|cost| cost.of(&site.totals) != 0)) {
            let heavy = heavy_parts[site.stack];
            let (owner, rest) = self.owner(site.stack, &mut tail);
            let class = (owner, site.kind, Tag::of(&site, &analysis.stacks), site.regions);
            let mut leaf_at = |builder: &mut Self, node| {
                *leaves.entry((node, class)).or_insert_with(|| builder.leaf(&site, node, owner))
            };
            let outward =
                std::iter::successors(Some(site.stack), |&stack| Some(analysis.stacks.split(stack)?.1));
            let leaf = if rest <= heavy && outward.take(MAX_TAIL + 1).any(|stack| stack == heavy) {
                let node = self.node(site.stack);
                leaf_at(self, node)
            } else {
                self.tree.folded_sites += 1;
                // An owner among the heavy calls is there already.
                tail.truncate(if rest < heavy { 1 } else { usize::MAX });
                let tail = Tail::new(&tail);
                // Most sites fold as an earlier one did, and so take one look-up.
                *folds.entry((heavy, tail, class)).or_insert_with(|| {
                    let node = self.folded_node(heavy, mark, tail);
                    leaf_at(self, node)
                })
            };
            if site.chain.is_some() {
                let largest = self.kept.entry(leaf).or_insert(site);
                if site.totals.reachable_bytes > largest.totals.reachable_bytes {
                    *largest = site;
                }
            }
            let leaf = &mut self.tree.leaves[leaf];
            leaf.totals += site.totals;
            leaf.site_count += 1;
        }
    }

    /// Adds the whole stack of `site` as a leaf with no figures.
    pub(crate) fn add_stack(&mut self, site: &Site) -> LeafId {
        let (node, (owner, _)) = (self.node(site.stack), self.owner(site.stack, &mut Vec::new()));
        self.leaf(site, node, owner)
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
        self.tree.leaves.push(Leaf { node, owner, kind, tag, regions, site_count: 0, totals })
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

    fn folded_node(&mut self, heavy: StackId, mark: CallId, tail: Tail) -> PrunedNodeId {
        let heavy = self.node(heavy);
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
