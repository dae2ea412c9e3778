//! Puts an interpreter's frames among the native frames that ran them.
//!
//! Each call of the interpreter's evaluation loop runs one entry frame, and the frames that this calls without
//! returning to native code. The two stacks are matched from the innermost outward, since a stack that was cut short
//! lacks its outer frames.

use memline_profile::{Frame, FrameId, IdVec, NodeId, Stacks};
use rustc_hash::FxHashMap;

use super::CallTree;

/// The native functions that run interpreted frames.
const EVALUATION_LOOPS: [&str; 1] = ["_PyEval_EvalFrameDefault"];

/// What a frame is to a splice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Native,
    EvaluationLoop,
    Interpreted { is_entry: bool },
}

/// Splices the stacks of one tree.
pub(super) struct Splicer {
    roles: IdVec<FrameId, Role>,
    /// The nodes that it has added, by their callers and frames.
    callees: FxHashMap<(NodeId, FrameId), NodeId>,
}

impl Splicer {
    /// A splicer for `tree`, unless that has no interpreted frames.
    pub(super) fn new(tree: &CallTree) -> Option<Self> {
        let roles = tree.map_frames(|id| match tree.stacks.frame(id) {
            Frame::Interpreted(frame) => Role::Interpreted { is_entry: frame.is_entry },
            _ if tree.infos[id].function().is_some_and(|name| EVALUATION_LOOPS.contains(&name)) => {
                Role::EvaluationLoop
            }
            _ => Role::Native,
        });
        roles.iter().any(|role| role.is_interpreted()).then(|| Self { roles, callees: FxHashMap::default() })
    }

    /// `stack`, whose interpreted frames are its outermost, with each of them inside the loop that ran it. Those that
    /// have no loop stay the outermost.
    pub(super) fn splice(&mut self, stacks: &mut Stacks, stack: NodeId) -> NodeId {
        let (interpreted, native): (Vec<_>, Vec<_>) =
            stacks.frame_ids(stack).partition(|&frame| self.roles[frame].is_interpreted());
        if interpreted.is_empty() {
            return stack;
        }
        let mut runs =
            interpreted.split_inclusive(|&frame| self.roles[frame] == Role::Interpreted { is_entry: true });
        let mut frames = Vec::new();
        for frame in native {
            if self.roles[frame] == Role::EvaluationLoop {
                frames.extend(runs.next().unwrap_or_default());
            }
            frames.push(frame);
        }
        frames.extend(runs.flatten());
        frames.into_iter().rfold(Stacks::root(stacks.end(stack)), |caller, frame| {
            *self.callees.entry((caller, frame)).or_insert_with(|| stacks.push(frame, caller))
        })
    }
}

impl Role {
    fn is_interpreted(self) -> bool {
        matches!(self, Self::Interpreted { .. })
    }
}
