//! Finds the distinct pairs of neighbouring frames in an image's stacks, as they grow.

use rustc_hash::FxHashSet;

use crate::{FrameId, IdVec, NodeId, Stacks};

/// Neighbouring native frames, as reports have them: without the recorder's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallEdge {
    /// A frame that called `caller`.
    pub(crate) outer: Option<FrameId>,
    pub(crate) caller: FrameId,
    /// `None` stands for the allocator. Every frame has one such edge, since any may be a stack's innermost.
    pub(crate) callee: Option<FrameId>,
}

/// How far the stacks of one image have been searched for edges.
#[derive(Clone, Default)]
pub(crate) struct CallEdges {
    next_node: NodeId,
    is_shown: IdVec<FrameId, bool>,
    /// There may be millions of nodes, and most repeat the last edge that led to their frame.
    last_callers: IdVec<FrameId, Option<FrameId>>,
    seen: FxHashSet<(FrameId, FrameId)>,
}

impl CallEdges {
    /// The edges that `stacks` has gained since the last call, in its nodes before `end`.
    pub(crate) fn find_new(&mut self, stacks: &Stacks, end: NodeId) -> Vec<CallEdge> {
        let mut edges = Vec::new();
        for frame in (self.is_shown.len() as u32..stacks.next_frame().0).map(FrameId) {
            let is_shown =
                stacks.address(frame).is_some_and(|(module, _)| !stacks.module(module).is_recorder);
            self.is_shown.push(is_shown);
            self.last_callers.push(None);
            edges.extend(is_shown.then_some(CallEdge { outer: None, caller: frame, callee: None }));
        }
        for (_, callee, caller) in stacks.calls_from(self.next_node).take_while(|&(node, ..)| node < end) {
            // The callers of a recorder's frame vary, so an edge from one is never known.
            let is_known = |caller| {
                self.is_shown[caller]
                    && (self.last_callers[callee].replace(caller) == Some(caller)
                        || self.seen.contains(&(caller, callee)))
            };
            if stacks.innermost(caller).is_none_or(is_known) || !self.is_shown[callee] {
                continue;
            }
            // No call leads across generated code.
            let in_files = stacks.frame_ids(caller).take_while(|&frame| stacks.address(frame).is_some());
            let mut callers = in_files.filter(|&frame| self.is_shown[frame]);
            if let Some(caller) = callers.next().filter(|&caller| self.seen.insert((caller, callee))) {
                edges.push(CallEdge { outer: callers.next(), caller, callee: Some(callee) });
            }
        }
        self.next_node = end;
        edges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Frame, Module};

    #[test]
    fn each_edge_is_found_once_and_passes_over_the_recorders_frames() {
        let (mut stacks, mut edges) = (Stacks::default(), CallEdges::default());
        let [program, recorder] =
            [false, true].map(|is_recorder| stacks.add_module(Module { is_recorder, ..Module::default() }));
        let [main, hook, work] = [(program, 1), (recorder, 2), (program, 3)]
            .map(|(module, svma)| stacks.add_frame(Frame::Native { module, svma }));
        let mut found = |stacks: &Stacks| {
            Vec::from_iter(
                edges.find_new(stacks, stacks.next_node()).iter().map(|edge| (edge.caller, edge.callee)),
            )
        };

        let inner =
            [main, hook, work].into_iter().fold(Stacks::EMPTY, |caller, frame| stacks.push(frame, caller));
        assert_eq!(found(&stacks), [(main, None), (work, None), (main, Some(work))]);
        [work, main, work].into_iter().fold(inner, |caller, frame| stacks.push(frame, caller));
        assert_eq!(found(&stacks), [(work, Some(work)), (work, Some(main))]);
        assert_eq!(found(&stacks), []);
    }
}
