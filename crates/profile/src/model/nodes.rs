//! The nodes of a call tree, in two or three bytes each.
//!
//! Stacks are added a branch at a time, so most nodes are called by the node before them. Only the first node of a branch
//! has its caller written down, and a bitmap with running counts finds that entry.

use std::ops::Range;

use memline_layout::FIRST_NODE;
use prost::bytes::Bytes;

use super::{FrameId, NodeId, varints};
use crate::column::Column;

const GROUP_NODES: usize = u32::BITS as usize;

/// The frame and the caller of each node that is no root.
#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    frames: Column,
    /// While a message is being read, this may differ from `count`.
    frame_count: usize,
    count: usize,
    groups: Vec<Group>,
    /// The caller of each node that starts a branch.
    branch_callers: Vec<NodeId>,
}

/// [`GROUP_NODES`] consecutive nodes.
#[derive(Clone, Copy, Debug)]
struct Group {
    /// A bit for each node that starts a branch.
    starts: u32,
    /// How many branches start before the group.
    earlier_branches: u32,
}

/// Some consecutive nodes, as a [`Stacks`](super::Stacks) message. A reader appends them to the nodes that came before.
#[derive(prost::Message)]
pub(crate) struct NodeBatch {
    /// The [`FrameId`] of each node, as a packed repeated field.
    #[prost(bytes = "bytes", tag = "4")]
    frames: Bytes,
    /// Each node's id less its caller's, as a packed repeated field.
    #[prost(bytes = "bytes", tag = "5")]
    distances: Bytes,
}

impl NodeBatch {
    /// The numbers of its fields.
    pub(super) const TAGS: [u32; 2] = [4, 5];
}

#[inline]
fn index_of(node: NodeId) -> usize {
    node.index() - FIRST_NODE as usize
}

impl Nodes {
    /// The id that the next node will get.
    #[inline]
    pub(super) fn next_id(&self) -> NodeId {
        NodeId(FIRST_NODE.wrapping_add(self.count as u32))
    }

    #[inline]
    pub(super) fn frame(&self, node: NodeId) -> FrameId {
        FrameId(self.frames.get(index_of(node)) as u32)
    }

    #[inline]
    pub(super) fn caller(&self, node: NodeId) -> NodeId {
        self.branch_of(node).map_or(NodeId(node.0 - 1), |branch| self.branch_callers[branch])
    }

    /// The index of the branch that `node` starts, if it starts one.
    #[inline]
    fn branch_of(&self, node: NodeId) -> Option<usize> {
        let (group, bit) = (self.groups[index_of(node) / GROUP_NODES], 1 << (index_of(node) % GROUP_NODES));
        (group.starts & bit != 0)
            .then(|| (group.earlier_branches + (group.starts & (bit - 1)).count_ones()) as usize)
    }

    /// Each node from `first` on, with its frame and its caller.
    pub(super) fn iter_from(&self, first: NodeId) -> impl Iterator<Item = (NodeId, FrameId, NodeId)> {
        let ids = first.0..self.next_id().0;
        let mut branch = ids.clone().find_map(|id| self.branch_of(NodeId(id))).unwrap_or(0);
        ids.map(NodeId).map(move |node| {
            // Branches start unpredictably, so this does without a jump.
            let is_start =
                self.groups[index_of(node) / GROUP_NODES].starts >> (index_of(node) % GROUP_NODES) & 1;
            let written = self.branch_callers.get(branch).copied().unwrap_or_default();
            branch += is_start as usize;
            (
                node,
                self.frame(node),
                std::hint::select_unpredictable(is_start != 0, written, NodeId(node.0 - 1)),
            )
        })
    }

    /// The root of each node that a root calls.
    pub(super) fn roots_in_use(&self) -> impl Iterator<Item = NodeId> {
        let first = (self.count != 0).then(|| self.caller(NodeId(FIRST_NODE)));
        self.branch_callers.iter().copied().filter(|caller| caller.0 < FIRST_NODE).chain(first)
    }

    #[inline]
    pub(super) fn push(&mut self, frame: FrameId, caller: NodeId) {
        self.push_frame(frame);
        self.push_caller(caller);
    }

    #[inline]
    fn push_frame(&mut self, frame: FrameId) {
        self.frames.set(self.frame_count, frame.0.into());
        self.frame_count += 1;
    }

    #[inline]
    fn push_caller(&mut self, caller: NodeId) {
        if self.count.is_multiple_of(GROUP_NODES) {
            self.groups.push(Group { starts: 0, earlier_branches: self.branch_callers.len() as u32 });
        }
        if caller.0.wrapping_add(1) != self.next_id().0 {
            self.groups[self.count / GROUP_NODES].starts |= 1 << (self.count % GROUP_NODES);
            self.branch_callers.push(caller);
        }
        self.count += 1;
    }

    /// Changes `node`, whose caller has been a complete stack's root.
    pub(super) fn replace(&mut self, node: NodeId, frame: FrameId, caller: NodeId) {
        let branch = self.branch_of(node).expect("a node that a root calls starts a branch");
        self.branch_callers[branch] = caller;
        self.frames.set(index_of(node), frame.0.into());
    }

    /// The `nodes`, for storing.
    pub(super) fn batch(&self, nodes: Range<NodeId>) -> NodeBatch {
        let count = nodes.end.index() - nodes.start.index();
        let (mut frames, mut distances) = (Vec::with_capacity(count * 2), Vec::with_capacity(count * 2));
        for (node, frame, caller) in self.iter_from(nodes.start).take(count) {
            varints::push(&mut frames, frame.0.into());
            varints::push(&mut distances, (node.0 - caller.0).into());
        }
        NodeBatch { frames: frames.into(), distances: distances.into() }
    }

    /// Appends a stored `batch`, which may have only one of its fields.
    pub(super) fn extend(&mut self, batch: &NodeBatch) {
        varints::unpack(&batch.frames).for_each(|frame| self.push_frame(FrameId(frame as u32)));
        for distance in varints::unpack(&batch.distances) {
            self.push_caller(NodeId(self.next_id().0.wrapping_sub(distance as u32)));
        }
    }

    /// Whether each node has a frame before `next_frame`, and a caller before itself.
    pub(super) fn is_sound(&self, next_frame: FrameId) -> bool {
        self.frame_count == self.count
            && self.count < (u32::MAX - FIRST_NODE) as usize
            && self
                .iter_from(NodeId(FIRST_NODE))
                .all(|(node, frame, caller)| frame < next_frame && caller < node)
    }
}

impl PartialEq for Nodes {
    fn eq(&self, other: &Self) -> bool {
        self.iter_from(NodeId(FIRST_NODE)).eq(other.iter_from(NodeId(FIRST_NODE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 200 nodes in branches of uneven length, which cross the edges of the groups.
    fn sample() -> (Nodes, Vec<(NodeId, FrameId, NodeId)>) {
        let caller = |id: u32| if id % 7 == 1 || id % 32 == 8 { id / 3 } else { id - 1 };
        let plain: Vec<_> =
            (8..208).map(|id| (NodeId(id), FrameId(id * 300 % 1000), NodeId(caller(id)))).collect();
        let mut nodes = Nodes::default();
        plain.iter().for_each(|&(_, frame, caller)| nodes.push(frame, caller));
        (nodes, plain)
    }

    #[test]
    fn each_node_reads_back_alone_and_in_order_from_any_start() {
        let (nodes, plain) = sample();
        for (index, &(node, frame, caller)) in plain.iter().enumerate() {
            assert_eq!((nodes.frame(node), nodes.caller(node)), (frame, caller));
            assert_eq!(Vec::from_iter(nodes.iter_from(node)), plain[index..]);
        }
    }

    #[test]
    fn stored_nodes_are_unsound_if_a_frame_or_a_caller_is_not_there() {
        let is_sound = |frames: &'static [u8], distances: &'static [u8]| {
            let mut nodes = Nodes::default();
            nodes.extend(&NodeBatch { frames: frames.into(), distances: distances.into() });
            nodes.is_sound(FrameId(2))
        };
        assert!(is_sound(&[0, 1], &[8, 1]));
        assert!(!is_sound(&[0, 2], &[8, 1]) && !is_sound(&[0], &[8, 1]));
        assert!(!is_sound(&[0, 1], &[8, 0]) && !is_sound(&[0, 1], &[9, 1]));
    }
}
