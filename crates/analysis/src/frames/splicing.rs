//! Puts an interpreter's frames among the native frames that ran them, and may fold the interpreter's own away.
//!
//! Each call of the interpreter's evaluation loop runs one *run* of frames: an entry frame, and the frames that this calls
//! without returning to native code. Loops and runs are matched from the innermost outward, since a stack that was cut short
//! lacks its outer frames.

use memline_profile::{Frame, FrameId, IdVec, Node, NodeId, StackEnd, Stacks};
use memline_runtimes::python::EVALUATION_LOOP;
use rustc_hash::FxHashMap;

use super::{CallTree, NamedFrame, Provenance};

/// What a frame is to a splice.
#[derive(Clone, Copy)]
struct Role {
    /// Whether it is an evaluation loop, or an entry frame.
    is_boundary: bool,
    showing: Showing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Showing {
    Always,
    /// It is a native frame that is no runtime's, and its callee is shown whatever that is.
    WithCallee,
    /// It is the interpreter's, which is folded away.
    AsCallee,
    Never,
}

/// Splices the stacks of one tree.
pub(super) struct Splicer {
    roles: IdVec<FrameId, Role>,
    /// For each native node, the interpreted stack that it was last spliced with, and what the two became. A root is none.
    latest: IdVec<NodeId, (NodeId, NodeId)>,
    /// What each loop has become with each interpreted stack.
    loops: FxHashMap<(NodeId, NodeId), NodeId>,
    /// The nodes that it has added, by their callers and frames. Most directly follow their callers, and need no entry.
    callees: FxHashMap<(NodeId, FrameId), NodeId>,
    /// The native nodes that are yet to be spliced, innermost first. Each has the interpreted frames that it and its callers ran.
    path: Vec<(NodeId, FrameId, NodeId)>,
    run: Vec<FrameId>,
}

impl Splicer {
    /// A splicer for `tree`, unless that has no interpreted frames. Of the interpreter's own frames it shows those that `keeps`
    /// accepts, and those that other native code has called.
    pub(super) fn new(tree: &CallTree, keeps: impl Fn(&NamedFrame) -> bool) -> Option<Self> {
        tree.infos.iter().any(|info| info.is_interpreted()).then_some(())?;
        let roles = tree.map_frames(|id| {
            let is_folded = tree.infos[id].provenance == Provenance::Interpreter
                && !tree.frames_at(id).any(|it| keeps(&it));
            let (is_boundary, showing) = match tree.stacks.frame(id) {
                // A frame with no name only marks where a run begins.
                Frame::Interpreted(frame) if is_folded || frame.function.is_empty() => {
                    (frame.is_entry, Showing::Never)
                }
                Frame::Interpreted(frame) => (frame.is_entry, Showing::Always),
                _ => (
                    tree.infos[id].function() == Some(EVALUATION_LOOP),
                    match tree.frames_at(id).all(|frame| frame.is_plumbing()) {
                        _ if is_folded => Showing::AsCallee,
                        true => Showing::Always,
                        false => Showing::WithCallee,
                    },
                ),
            };
            Role { is_boundary, showing }
        });
        let (loops, callees, path, run) = Default::default();
        Some(Self {
            roles,
            latest: vec![Default::default(); tree.all().len()].into(),
            loops,
            callees,
            path,
            run,
        })
    }

    /// The `native` stack with each run of the `interpreted` one inside the loop that ran it. Runs that have no loop are the
    /// outermost frames.
    pub(super) fn splice(
        &mut self,
        stacks: &mut Stacks,
        mut native: NodeId,
        mut interpreted: NodeId,
    ) -> NodeId {
        // While the interpreter starts, only its own frames say what it is doing.
        if stacks.frame_ids(interpreted).all(|frame| self.roles[frame].showing == Showing::Never) {
            return native;
        }
        let mut spliced = loop {
            let (frame, caller) = match (stacks.node(native), self.latest[native]) {
                (_, (known, spliced)) if known == interpreted && spliced >= Stacks::FIRST_NODE => {
                    break spliced;
                }
                (Node::Call { frame, caller }, _) => (frame, caller),
                (Node::Root(end), _) => {
                    let end = if end == StackEnd::Complete { stacks.end(interpreted) } else { end };
                    self.run.extend(stacks.frame_ids(interpreted));
                    break self.push_run(stacks, Stacks::root(end));
                }
            };
            let is_loop = self.roles[frame].is_boundary;
            if let Some(&spliced) = is_loop.then(|| self.loops.get(&(native, interpreted))).flatten() {
                break spliced;
            }
            self.path.push((std::mem::replace(&mut native, caller), frame, interpreted));
            if is_loop {
                interpreted = self.take_run(stacks, interpreted);
                self.run.clear();
            }
        };
        let mut caller = stacks.innermost(native).map_or(Showing::Always, |frame| self.roles[frame].showing);
        while let Some((node, frame, interpreted)) = self.path.pop() {
            let Role { is_boundary, showing } = self.roles[frame];
            if showing != Showing::AsCallee || caller == Showing::WithCallee {
                spliced = self.push(stacks, spliced, frame);
            }
            if is_boundary {
                self.take_run(stacks, interpreted);
                spliced = self.push_run(stacks, spliced);
                self.loops.insert((node, interpreted), spliced);
            }
            (self.latest[node], caller) = ((interpreted, spliced), showing);
        }
        spliced
    }

    /// The outer part of `spliced` that ends with the innermost shown frame of the interpreted stack `end`.
    ///
    /// While the interpreter starts, `end` shows no frame. The part then ends with the outermost loop of the `native` stack.
    pub(super) fn cut(&self, stacks: &Stacks, [native, spliced]: [NodeId; 2], end: NodeId) -> NodeId {
        let is_shown = |frame: FrameId| {
            self.roles[frame].showing != Showing::Never
                && matches!(stacks.frame(frame), Frame::Interpreted(_))
        };
        let depth = |node| stacks.frame_ids(node).filter(|&frame| is_shown(frame)).count();
        if depth(end) == 0 && stacks.innermost(end).is_some() {
            let outward = std::iter::successors(Some(native), |&node| match stacks.node(node) {
                Node::Call { caller, .. } => Some(caller),
                Node::Root(_) => None,
            });
            let is_loop =
                |&node: &NodeId| stacks.innermost(node).is_some_and(|frame| self.roles[frame].is_boundary);
            if let Some(outermost) = outward.filter(is_loop).last() {
                return outermost;
            }
        }
        let (mut node, mut surplus) = (spliced, depth(spliced).saturating_sub(depth(end)));
        while let Node::Call { frame, caller } = stacks.node(node) {
            if is_shown(frame) {
                let Some(rest) = surplus.checked_sub(1) else { break };
                surplus = rest;
            }
            node = caller;
        }
        node
    }

    /// Notes the frames of the innermost run of the `interpreted` stack, and returns the stack outside them.
    fn take_run(&mut self, stacks: &Stacks, mut interpreted: NodeId) -> NodeId {
        while let Node::Call { frame, caller } = stacks.node(interpreted) {
            self.run.push(frame);
            interpreted = caller;
            if self.roles[frame].is_boundary {
                break;
            }
        }
        interpreted
    }

    /// The stack that has the frames which were noted inside `caller`.
    fn push_run(&mut self, stacks: &mut Stacks, mut caller: NodeId) -> NodeId {
        while let Some(frame) = self.run.pop() {
            if self.roles[frame].showing != Showing::Never {
                caller = self.push(stacks, caller, frame);
            }
        }
        caller
    }

    fn push(&mut self, stacks: &mut Stacks, caller: NodeId, frame: FrameId) -> NodeId {
        let next = NodeId(caller.0 + 1);
        if next == stacks.next_node() {
            return stacks.push(frame, caller);
        }
        match stacks.node(next) == (Node::Call { frame, caller }) {
            true => next,
            false => *self.callees.entry((caller, frame)).or_insert_with(|| stacks.push(frame, caller)),
        }
    }
}
