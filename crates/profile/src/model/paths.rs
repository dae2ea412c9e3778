//! Gives equal call paths one number. The recorder may have logged a path more than once.

use rustc_hash::FxHashMap;

use super::{FrameId, IdVec, Node, NodeId, Stacks};

memline_ids::index_types! {
    /// A call path in [`Paths`]. A caller's path has a lower id than its callees'.
    pub PathId;
}

/// The paths of those nodes of one image that have been asked about.
#[derive(Clone, Default)]
pub struct Paths {
    /// For each path: one of its nodes, and its caller's path, which for a root is its own.
    paths: IdVec<PathId, (NodeId, PathId)>,
    callees: FxHashMap<(PathId, FrameId), PathId>,
    by_node: FxHashMap<NodeId, PathId>,
}

impl Paths {
    /// The path of `node`, which is one of `stacks`.
    pub fn of(&mut self, stacks: &Stacks, mut node: NodeId) -> PathId {
        let mut missing = Vec::new();
        let mut path = loop {
            match (self.by_node.get(&node), stacks.node(node)) {
                (Some(&known), _) => break known,
                (None, Node::Call { frame, caller }) => {
                    missing.push((std::mem::replace(&mut node, caller), frame))
                }
                (None, Node::Root(_)) => {
                    let root = self.paths.push((node, PathId(self.paths.len() as u32)));
                    self.by_node.insert(node, root);
                    break root;
                }
            }
        };
        for (node, frame) in missing.into_iter().rev() {
            path = *self.callees.entry((path, frame)).or_insert_with(|| self.paths.push((node, path)));
            self.by_node.insert(node, path);
        }
        path
    }

    /// How many nodes have been given a path.
    pub fn count(&self) -> usize {
        self.by_node.len()
    }

    /// A node that has `path`.
    pub fn node(&self, path: PathId) -> NodeId {
        self.paths[path].0
    }

    /// The path without its innermost call, unless it has none.
    pub fn caller(&self, path: PathId) -> Option<PathId> {
        Some(self.paths[path].1).filter(|&caller| caller != path)
    }
}
