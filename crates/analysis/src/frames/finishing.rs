//! Turns recorded stacks into those that reports show.

use memline_profile::{FrameId, IdVec, Names, Node, NodeId};

use super::merging::{Pairs, StackMerger};
use super::splicing::Splicer;
use super::{CallTree, FrameInfo, NamedFrame, StackId};

/// Makes the [`CallTree`] of some merged stacks. Each of those must go through [`StackFinisher::finish`] exactly once.
pub(crate) struct StackFinisher {
    tree: CallTree,
    /// For each merged node, the same stack with its tail calls restored. Empty if none were.
    restored: IdVec<NodeId, NodeId>,
    is_allocator: IdVec<FrameId, bool>,
    pairs: Pairs,
    splicer: Option<Splicer>,
}

impl StackFinisher {
    /// Of an interpreter's own frames, stacks with interpreted ones only keep those that `keeps` accepts.
    pub(crate) fn new(merger: StackMerger, names: &Names, keeps: impl Fn(&NamedFrame) -> bool) -> Self {
        let (stacks, pairs) = merger.into_stacks();
        let mut tree = CallTree::new(stacks, names);
        let restored = tree.restore(names);
        tree.drop_inlined_allocators();
        tree.find_provenances();
        // A frame that puts its callers in doubt stays, to say so.
        let is_allocator = (tree.infos).map(|info| {
            info.function().is_some_and(is_allocator)
                && !info.has_uncertain_caller()
                && !info.is_interpreted()
        });
        Self { splicer: Splicer::new(&tree, keeps), tree, restored, is_allocator, pairs }
    }

    /// `stack` with its tail calls restored, its interpreted frames in their places, and without the allocator's frames,
    /// such as `operator new`.
    pub(crate) fn finish(&mut self, stack: StackId) -> StackId {
        let (pair, restored) = (stack.pair().map(|pair| self.pairs.nodes[pair]), |node| {
            self.restored.get(node).copied().unwrap_or(node)
        });
        let (mut node, interpreted) =
            (restored(pair.map_or(stack.node(), |pair| pair[0])), pair.map(|pair| restored(pair[1])));
        while let Node::Call { frame, caller } = self.tree.stacks.node(node)
            && self.is_allocator[frame]
        {
            node = caller;
        }
        let Some((splicer, interpreted)) = self.splicer.as_mut().zip(interpreted) else {
            return StackId::of(node);
        };
        let spliced = splicer.splice(&mut self.tree.stacks, node, interpreted);
        StackId::of(match stack.pair().and_then(|pair| self.pairs.ends.get(&pair)) {
            Some(&end) => splicer.cut(&self.tree.stacks, [node, spliced], restored(end)),
            None => spliced,
        })
    }

    pub(crate) fn into_tree(self) -> CallTree {
        self.tree
    }
}

impl CallTree {
    /// Removes the frames of `operator new` that were inlined into their callers, and notes who calls which.
    fn drop_inlined_allocators(&mut self) {
        let allocators =
            self.infos.map(|info| info.function().filter(|name| is_allocator(name)).map(str::to_owned));
        for (_, frame, caller) in self.stacks.calls() {
            if let Some(name) = &allocators[frame]
                && let Some(caller) = self.stacks.frame_ids(caller).next()
            {
                self.infos[caller].allocator.get_or_insert_with(|| name.clone());
            }
        }
        for FrameInfo { frames, allocator, .. } in self.infos.iter_mut() {
            let inlined = frames[..frames.len() - 1].iter();
            let count =
                inlined.take_while(|frame| frame.function.as_deref().is_some_and(is_allocator)).count();
            *allocator =
                frames.drain(..count).next_back().and_then(|frame| frame.function).or(allocator.take());
        }
    }
}

fn is_allocator(function: &str) -> bool {
    let is_operator = function
        .strip_prefix("operator new")
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '[', ' ']));
    is_operator || function == "reallocarray"
}
