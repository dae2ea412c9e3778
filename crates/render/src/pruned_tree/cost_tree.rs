//! One figure, summed along paths of calls.

use std::cmp::Reverse;

use memline_analysis::{Analysis, Cost, IdVec, Kind, StackEnd, StackId};
use rustc_hash::FxHashMap;

use super::{Builder, Call, CallId, OUTER_FRAMES_MISSING, PrunedCallTree, SMALLER_CALLEES};

memline_ids::index_types! {
    /// A branch of a [`CostTree`]. It is higher than its parent's.
    pub(crate) BranchId;
}

const ROOT: BranchId = BranchId(0);

/// A call in a [`CostTree`].
#[derive(Default)]
pub(crate) struct Branch {
    pub(crate) call: CallId,
    /// The sum of the paths through it.
    pub(crate) total: u64,
    /// The sum of the paths that end in it.
    pub(crate) own: u64,
    /// The largest comes first.
    children: Vec<BranchId>,
}

/// A tree of calls, each with the sum of some figure.
pub(crate) struct CostTree(IdVec<BranchId, Branch>);

/// A [`CostTree`] that has no totals yet.
struct Paths {
    branches: IdVec<BranchId, Branch>,
    children: FxHashMap<(BranchId, CallId), BranchId>,
}

impl Paths {
    fn new() -> Self {
        Self { branches: vec![Branch::default()].into(), children: FxHashMap::default() }
    }

    fn child(&mut self, parent: BranchId, call: CallId) -> BranchId {
        *self.children.entry((parent, call)).or_insert_with(|| {
            let child = self.branches.push(Branch { call, ..Branch::default() });
            self.branches[parent].children.push(child);
            child
        })
    }

    fn add(&mut self, end: BranchId, amount: u64) {
        self.branches[end].own = self.branches[end].own.saturating_add(amount);
    }

    fn finish(self) -> CostTree {
        let mut branches = self.branches;
        for id in branches.ids().rev() {
            let mut children = std::mem::take(&mut branches[id].children);
            children.sort_by_key(|&child| Reverse(branches[child].total));
            let total = children
                .iter()
                .map(|&child| branches[child].total)
                .fold(branches[id].own, u64::saturating_add);
            (branches[id].total, branches[id].children) = (total, children);
        }
        CostTree(branches)
    }
}

impl CostTree {
    /// The tree of `paths`, each of which goes from the root and has an amount.
    pub(crate) fn new(paths: impl Iterator<Item = (impl IntoIterator<Item = CallId>, u64)>) -> Self {
        let mut tree = Paths::new();
        for (path, amount) in paths.filter(|&(_, amount)| amount != 0) {
            let end = path.into_iter().fold(ROOT, |parent, call| tree.child(parent, call));
            tree.add(end, amount);
        }
        tree.finish()
    }

    /// The flame graph of `kind` and `cost`, and its calls: from the outermost inward, with the lines of a function as one.
    pub(crate) fn of_functions(
        analysis: &Analysis,
        kind: Kind,
        cost: Cost,
        budget: usize,
    ) -> (IdVec<CallId, Call>, Self) {
        if budget >= analysis.stacks.all().len() {
            return Self::of_whole_stacks(analysis, kind, cost);
        }
        let mut pruned = PrunedCallTree::new();
        Builder::new(analysis, &mut pruned).add_all_sites(&[cost], budget);
        let mut firsts = FxHashMap::default();
        let same: IdVec<CallId, _> = pruned
            .calls
            .enumerated()
            .map(|(id, call)| *firsts.entry(call.identity()).or_insert(id))
            .collect();
        let tree = Self::new(pruned.leaves.iter().filter(|leaf| kind.includes(leaf.kind)).map(|leaf| {
            let path: Vec<_> = pruned.path(leaf.node).map(|call| same[call]).collect();
            (path.into_iter().rev(), cost.of(&leaf.totals))
        }));
        (pruned.calls, tree)
    }

    /// The flame graph where nothing is folded. There may be millions of stacks, so no [`PrunedCallTree`] is made of them.
    fn of_whole_stacks(analysis: &Analysis, kind: Kind, cost: Cost) -> (IdVec<CallId, Call>, Self) {
        let (stacks, mut tree) = (&analysis.stacks, Paths::new());
        let (mut calls, mut by_function) = (IdVec::from(vec![Call::mark("all")]), FxHashMap::default());
        let mut call_id =
            |call: Call| *by_function.entry(call.identity()).or_insert_with(|| calls.push(call));
        let cut = call_id(Call::mark(OUTER_FRAMES_MISSING));
        let mut frame_calls = stacks.map_frames(|_| Vec::new());
        // A stack that has frames never ends in the root, so that stands for one which has no branch yet.
        let (mut branches, mut missing) =
            (IdVec::<StackId, _>::from(vec![ROOT; stacks.all().len()]), Vec::new());
        for site in analysis.holders(kind, cost) {
            let mut stack = site.stack;
            let mut branch = loop {
                match stacks.split(stack) {
                    Some(_) if branches[stack] != ROOT => break branches[stack],
                    Some((frame, caller)) => missing.push((std::mem::replace(&mut stack, caller), frame)),
                    None if stacks.end(stack) == StackEnd::Complete => break ROOT,
                    None => break tree.child(ROOT, cut),
                }
            };
            while let Some((stack, frame)) = missing.pop() {
                if frame_calls[frame].is_empty() {
                    frame_calls[frame]
                        .extend(stacks.frames_at(frame).map(|frame| call_id(Call::new(&frame))));
                }
                branch = frame_calls[frame].iter().rfold(branch, |parent, &call| tree.child(parent, call));
                branches[stack] = branch;
            }
            if site.is_branch {
                branch = tree.child(branch, call_id(Call::mark(SMALLER_CALLEES)));
            }
            tree.add(branch, cost.of(&site.totals));
        }
        (calls, tree.finish())
    }

    /// The branch outside every path.
    pub(crate) fn root(&self) -> &Branch {
        &self.0[ROOT]
    }

    /// The children of `branch`, the largest first.
    pub(crate) fn children(&self, branch: &Branch) -> impl DoubleEndedIterator<Item = &Branch> {
        branch.children.iter().map(|&child| &self.0[child])
    }

    /// Each branch and its depth, before its children.
    pub(crate) fn walk(&self) -> impl Iterator<Item = (usize, &Branch)> {
        let mut pending = vec![(0, self.root())];
        std::iter::from_fn(move || {
            let (depth, branch) = pending.pop()?;
            pending.extend(self.children(branch).rev().map(|child| (depth + 1, child)));
            Some((depth, branch))
        })
    }
}
