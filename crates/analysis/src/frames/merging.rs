//! Merges the call trees of many images into one.

use memline_profile::{
    Frame, FrameId, GeneratedFrame, IdVec, InterpretedFrame, Module, ModuleId, Node, NodeId, SiteKey,
    StackPair, Stacks, Unwinding,
};
use rustc_hash::FxHashMap;

use super::{PairId, StackId};

/// A root is no node's callee, so its id can stand for none.
const NO_CALLEE: NodeId = NodeId(0);
/// A node's further callees are found by a hash.
const MAX_LISTED_CALLEES: usize = 8;

/// Stacks in which each module, frame and path appears once.
#[derive(Default)]
pub(crate) struct StackMerger {
    stacks: Stacks,
    modules: FxHashMap<Module, ModuleId>,
    native_frames: FxHashMap<(ModuleId, u64, Unwinding), FrameId>,
    generated_frames: FxHashMap<(GeneratedFrame, Unwinding), FrameId>,
    interpreted_frames: FxHashMap<InterpretedFrame, FrameId>,
    /// Most nodes have a few callees, which were added close together. A hash of millions would miss the cache each time.
    callee_lists: IdVec<NodeId, CalleeList>,
    unlisted_callees: FxHashMap<(NodeId, FrameId), NodeId>,
    pairs: Pairs,
    pair_ids: FxHashMap<[NodeId; 2], PairId>,
}

/// Stacks that have yet to be spliced.
#[derive(Default)]
pub(super) struct Pairs {
    /// The native and the interpreted stack of each pair.
    pub(super) nodes: IdVec<PairId, [NodeId; 2]>,
    /// For a pair that stands for a branch, the outer part of its interpreted stack at which the spliced stack ends.
    pub(super) ends: FxHashMap<PairId, NodeId>,
}

/// One node's links in the lists of callees.
#[derive(Clone, Copy, Default)]
struct CalleeList {
    first_callee: NodeId,
    /// The next callee of this node's caller.
    next_sibling: NodeId,
}

impl StackMerger {
    /// The merged id of each module of `stacks`.
    pub(crate) fn add_modules(&mut self, stacks: &Stacks) -> IdVec<ModuleId, ModuleId> {
        stacks.map_modules(|module| match self.modules.get(module) {
            Some(&id) => id,
            None => *self.modules.entry(module.clone()).or_insert(self.stacks.add_module(module.clone())),
        })
    }

    pub(super) fn into_stacks(self) -> (Stacks, Pairs) {
        (self.stacks, self.pairs)
    }

    /// The id of `frame`, whose module has its merged id, unless it is one of memline's own.
    fn frame(&mut self, frame: Frame, unwinding: Unwinding) -> Option<FrameId> {
        let add = |stacks: &mut Stacks| stacks.add_frame_with(frame, unwinding);
        Some(match frame {
            Frame::Native { module, .. } if self.stacks.module(module).is_recorder => return None,
            Frame::Native { module, svma } => {
                *self.native_frames.entry((module, svma, unwinding)).or_insert_with(|| add(&mut self.stacks))
            }
            Frame::Generated(frame) => *self
                .generated_frames
                .entry((frame.clone(), unwinding))
                .or_insert_with(|| add(&mut self.stacks)),
            Frame::Interpreted(frame) => {
                *self.interpreted_frames.entry(frame.clone()).or_insert_with(|| add(&mut self.stacks))
            }
        })
    }

    /// The node that has `frame` inside `caller`.
    fn callee(&mut self, caller: NodeId, frame: FrameId) -> NodeId {
        let first_callee = self.callee_lists.entry(caller).first_callee;
        let (mut listed, mut count) = (first_callee, 0);
        while listed != NO_CALLEE {
            if self.stacks.innermost(listed) == Some(frame) {
                return listed;
            }
            (listed, count) = (self.callee_lists[listed].next_sibling, count + 1);
        }
        if count == MAX_LISTED_CALLEES {
            return *self
                .unlisted_callees
                .entry((caller, frame))
                .or_insert_with(|| self.stacks.push(frame, caller));
        }
        let callee = self.stacks.push(frame, caller);
        self.callee_lists.entry(callee).next_sibling = first_callee;
        self.callee_lists[caller].first_callee = callee;
        callee
    }
}

/// Adds the stacks of one image to a [`StackMerger`], each node the first time that it is needed.
pub(crate) struct Translator<'a> {
    from: &'a Stacks,
    into: &'a mut StackMerger,
    modules: &'a IdVec<ModuleId, ModuleId>,
    /// For each frame that has been needed: the merged one, or `None` for one of memline's own.
    frames: IdVec<FrameId, Option<Option<FrameId>>>,
    /// For each node, the merged node's id plus one, or 0. Pages of zeros cost nothing until they are written.
    nodes: IdVec<NodeId, u32>,
    path: Vec<(NodeId, FrameId)>,
}

impl<'a> Translator<'a> {
    /// `modules` is what [`StackMerger::add_modules`] gave for `from`.
    pub(crate) fn new(
        from: &'a Stacks,
        modules: &'a IdVec<ModuleId, ModuleId>,
        into: &'a mut StackMerger,
    ) -> Self {
        let (frames, nodes) = (from.map_frames(|_| None), vec![0; from.next_node().index()].into());
        Self { from, into, modules, frames, nodes, path: Vec::new() }
    }

    /// The merged stack for `node`.
    fn translate(&mut self, mut node: NodeId) -> StackId {
        let mut merged = loop {
            match (self.nodes[node].checked_sub(1), self.from.node(node)) {
                (Some(merged), _) => break NodeId(merged),
                (None, Node::Root(end)) => break Stacks::root(end),
                (None, Node::Call { frame, caller }) => {
                    self.path.push((node, frame));
                    node = caller;
                }
            }
        };
        while let Some((node, frame)) = self.path.pop() {
            merged = self.extend(merged, frame);
            self.nodes[node] = merged.0 + 1;
        }
        StackId::of(merged)
    }

    /// One merged stack for the stacks of the site with `key`.
    pub(crate) fn translate_site(&mut self, key: &SiteKey) -> StackId {
        self.translate_pair(StackPair::of(key))
    }

    /// One id for a native and an interpreted stack. Only names tell where the interpreted frames belong, so until those are known
    /// it stands for the [pair](StackId::pair).
    pub(crate) fn translate_pair(&mut self, StackPair { native, interpreted }: StackPair) -> StackId {
        let native = self.translate(native);
        let Some(interpreted) = interpreted else { return native };
        let (pair, StackMerger { pairs, pair_ids, .. }) =
            ([native, self.translate(interpreted)].map(StackId::node), &mut *self.into);
        StackId::of_pair(*pair_ids.entry(pair).or_insert_with(|| pairs.nodes.push(pair)))
    }

    /// The merged stack of a branch at `node`, which is an outer part of the stacks of the site with `key`.
    pub(crate) fn translate_branch(&mut self, key: &SiteKey, node: NodeId) -> StackId {
        let (end, Some(interpreted)) = (self.translate(node), key.interpreted_stack) else {
            return self.translate(node);
        };
        let pair = [key.native_stack, interpreted].map(|node| self.translate(node).node());
        let id = self.into.pairs.nodes.push(pair);
        self.into.pairs.ends.insert(id, end.node());
        StackId::of_pair(id)
    }

    /// The merged node that has the image's `frame` inside the merged node `caller`.
    fn extend(&mut self, caller: NodeId, frame: FrameId) -> NodeId {
        let merged = *self.frames[frame].get_or_insert_with(|| {
            let translated = match self.from.frame(frame) {
                Frame::Native { module, svma } => Frame::Native { module: self.modules[module], svma },
                without_module => without_module,
            };
            self.into.frame(translated, self.from.unwinding(frame))
        });
        merged.map_or(caller, |frame| self.into.callee(caller, frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_paths_become_one_however_many_callees_a_node_has() {
        let mut stacks = Stacks::default();
        let module = stacks.add_module(Module::default());
        let frames: Vec<_> = (0..20).map(|svma| stacks.add_frame(Frame::Native { module, svma })).collect();
        // Twice over, the first frame calls each of the 20.
        let [earlier, later] = [(); 2].map(|()| {
            let outermost = stacks.push(frames[0], Stacks::EMPTY);
            Vec::from_iter(frames.iter().map(|&frame| stacks.push(frame, outermost)))
        });
        let mut merger = StackMerger::default();
        let modules = merger.add_modules(&stacks);
        let mut translator = Translator::new(&stacks, &modules, &mut merger);
        let [earlier, later] = [earlier, later]
            .map(|nodes| Vec::from_iter(nodes.iter().map(|&node| translator.translate(node))));
        assert_eq!(earlier, later);
        assert_eq!(merger.into_stacks().0.calls().count(), 21);
    }
}
