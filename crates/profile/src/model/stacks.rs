//! Call stacks, and the modules that their code is in.

use std::collections::BTreeMap;

use memline_layout::FIRST_NODE;
use memline_unwind::StackEnd;
use prost::bytes::Bytes;

use super::{FrameId, IdVec, ModuleId, NodeId, varints};

/// A loaded ELF file, with what identifies its build.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Module {
    /// The path that the process loaded it from.
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    /// The GNU build-id, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// The file's size if it has no build-id and could be examined; otherwise 0.
    #[prost(uint64, tag = "3")]
    pub size_bytes: u64,
    /// When the file was last modified, if it has a `size_bytes`; otherwise 0.
    #[prost(int64, tag = "4")]
    pub modified_ns: i64,
    /// Whether it is memline's own library.
    #[prost(bool, tag = "5")]
    pub is_recorder: bool,
    /// Whether it is the main program.
    #[prost(bool, tag = "6")]
    pub is_executable: bool,
    /// The number of the [`Api`](crate::Api) whose loader or driver it is, or 0.
    #[prost(uint32, tag = "7")]
    pub driver_api: u32,
    /// Where `memline run` found it, if the process had other mounts and that was not `path`; otherwise nothing.
    #[prost(bytes = "vec", tag = "8")]
    pub outer_path: Vec<u8>,
}

/// One frame of a recorded stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame<'a> {
    /// A call in machine code, whose names are in [`Names`](super::Names).
    Native {
        /// The file that holds the call.
        module: ModuleId,
        /// An address inside the call instruction, as the ELF file states it.
        svma: u64,
    },
    /// A call in an interpreter's code, which carries its own names.
    Interpreted(&'a InterpretedFrame),
}

/// A line of a function that an interpreter runs.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct InterpretedFrame {
    /// The function's qualified name.
    #[prost(string, tag = "1")]
    pub function: String,
    /// The path of the source file.
    #[prost(string, tag = "2")]
    pub file: String,
    /// The line that is running, if it is known.
    #[prost(uint32, optional, tag = "3")]
    pub line: Option<u32>,
    /// Whether native code called the function, so that it is the outermost frame of one call of the evaluation loop.
    #[prost(bool, tag = "4")]
    pub is_entry: bool,
}

/// Call stacks, as trees of nodes in columns. Equal paths may appear more than once.
///
/// A stack is known by its innermost node. The nodes below [`Stacks::FIRST_NODE`] are roots: a root is no frame, and
/// says why the stacks that grow from it end there. A caller always has a lower id than its callees.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Stacks {
    /// By [`ModuleId`]. Those of an image are all that it had loaded, whether or not a stack passes through them.
    #[prost(message, repeated, tag = "1")]
    modules: Vec<Module>,
    /// For each frame, its module. An interpreted frame has 0.
    #[prost(uint32, repeated, tag = "2")]
    frame_modules: Vec<u32>,
    /// For each frame, its address in that module. An interpreted frame has 0.
    #[prost(uint64, repeated, tag = "3")]
    frame_svmas: Vec<u64>,
    /// For each node that is no root, its frame.
    #[prost(uint32, repeated, tag = "4")]
    node_frames: Vec<u32>,
    /// For each node that is no root, its own id less its caller's.
    #[prost(uint32, repeated, tag = "5")]
    node_distances: Vec<u32>,
    /// The frames that are interpreted, by [`FrameId`].
    #[prost(btree_map = "uint32, message", tag = "6")]
    interpreted_frames: BTreeMap<u32, InterpretedFrame>,
}

/// Some consecutive nodes, as a [`Stacks`] message. A reader appends them to the nodes that came before.
#[derive(prost::Message)]
pub(crate) struct NodeBatch {
    #[prost(bytes = "bytes", tag = "4")]
    node_frames: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    node_distances: Bytes,
}

/// What a [`NodeId`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A frame, with all of its callers.
    Call {
        /// The stack's innermost frame.
        frame: FrameId,
        /// The stack without that frame.
        caller: NodeId,
    },
    /// A stack with no frames, and the reason why the stacks that grow from it have no more.
    Root(StackEnd),
}

impl Stacks {
    /// The first node that is no root.
    pub const FIRST_NODE: NodeId = NodeId(FIRST_NODE);
    /// The stack that is complete and has no frames.
    pub const EMPTY: NodeId = Self::root(StackEnd::Complete);

    /// The root of the stacks that end for this reason.
    pub const fn root(end: StackEnd) -> NodeId {
        NodeId(end as u32)
    }

    /// The modules, in the order of their ids.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The module with `id`, which must exist.
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    /// A table of what `map` makes of each module.
    pub fn map_modules<'a, T>(&'a self, map: impl FnMut(&'a Module) -> T) -> IdVec<ModuleId, T> {
        self.modules.iter().map(map).collect()
    }

    /// Adds a module.
    pub fn add_module(&mut self, module: Module) -> ModuleId {
        self.modules.push(module);
        ModuleId(self.modules.len() as u32 - 1)
    }

    /// The id that the next frame will get.
    pub fn next_frame(&self) -> FrameId {
        FrameId(self.frame_svmas.len() as u32)
    }

    /// The frame with `id`, which must exist.
    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        let native = || Frame::Native {
            module: ModuleId(self.frame_modules[id.index()]),
            svma: self.frame_svmas[id.index()],
        };
        self.interpreted_frames.get(&id.0).map_or_else(native, Frame::Interpreted)
    }

    /// The module and address of the frame with `id`, unless it is interpreted.
    pub fn address(&self, id: FrameId) -> Option<(ModuleId, u64)> {
        match self.frame(id) {
            Frame::Native { module, svma } => Some((module, svma)),
            Frame::Interpreted(_) => None,
        }
    }

    /// A table of what `map` makes of each frame.
    pub fn map_frames<T>(&self, map: impl FnMut(FrameId) -> T) -> IdVec<FrameId, T> {
        (0..self.next_frame().0).map(FrameId).map(map).collect()
    }

    /// Adds a frame.
    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        let id = self.next_frame();
        let (module, svma) = match frame {
            Frame::Native { module, svma } => (module.0, svma),
            Frame::Interpreted(frame) => {
                self.interpreted_frames.insert(id.0, frame.clone());
                (0, 0)
            }
        };
        self.frame_modules.push(module);
        self.frame_svmas.push(svma);
        id
    }

    /// The id that the next node will get.
    #[inline]
    pub fn next_node(&self) -> NodeId {
        NodeId(FIRST_NODE + self.node_frames.len() as u32)
    }

    /// Adds the stack that has `frame` inside `caller`.
    #[inline]
    pub fn push(&mut self, frame: FrameId, caller: NodeId) -> NodeId {
        let node = self.next_node();
        debug_assert!(caller < node && frame < self.next_frame());
        self.node_frames.push(frame.0);
        self.node_distances.push(node.0 - caller.0);
        node
    }

    /// Makes `node`, which is no root, the stack that has `frame` inside `caller`.
    pub(crate) fn replace(&mut self, node: NodeId, frame: FrameId, caller: NodeId) {
        debug_assert!(caller < node && frame < self.next_frame());
        let index = node.index() - Self::FIRST_NODE.index();
        (self.node_frames[index], self.node_distances[index]) = (frame.0, node.0 - caller.0);
    }

    /// The node with `id`, which must exist.
    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        match id.index().checked_sub(FIRST_NODE as usize) {
            Some(index) => Node::Call {
                frame: FrameId(self.node_frames[index]),
                caller: NodeId(id.0 - self.node_distances[index]),
            },
            None => Node::Root(StackEnd::ALL.get(id.index()).copied().unwrap_or(StackEnd::BadFrame)),
        }
    }

    /// Each node from `first` on that is no root, with its frame and its caller. Callers come first.
    pub fn calls_from(&self, first: NodeId) -> impl Iterator<Item = (NodeId, FrameId, NodeId)> {
        let first = first.max(Self::FIRST_NODE);
        let skipped = first.index() - Self::FIRST_NODE.index();
        let columns = self.node_frames[skipped..].iter().zip(&self.node_distances[skipped..]);
        columns
            .zip(first.0..)
            .map(|((&frame, &distance), id)| (NodeId(id), FrameId(frame), NodeId(id - distance)))
    }

    /// Each node that is no root, with its frame and its caller. Callers come first.
    pub fn calls(&self) -> impl Iterator<Item = (NodeId, FrameId, NodeId)> {
        self.calls_from(Self::FIRST_NODE)
    }

    /// The frames of `stack`, from the innermost outward.
    pub fn frame_ids(&self, mut stack: NodeId) -> impl Iterator<Item = FrameId> + Clone {
        std::iter::from_fn(move || match self.node(stack) {
            Node::Call { frame, caller } => {
                stack = caller;
                Some(frame)
            }
            Node::Root(_) => None,
        })
    }

    /// Why `stack` has no further frames.
    pub fn end(&self, mut stack: NodeId) -> StackEnd {
        loop {
            match self.node(stack) {
                Node::Call { caller, .. } => stack = caller,
                Node::Root(end) => return end,
            }
        }
    }

    /// Moves the nodes to stacks of their own, which have no modules or frames.
    pub fn take_nodes(&mut self) -> Self {
        let (node_frames, node_distances) =
            (std::mem::take(&mut self.node_frames), std::mem::take(&mut self.node_distances));
        Self { node_frames, node_distances, ..Self::default() }
    }

    /// Undoes [`Stacks::take_nodes`].
    pub(crate) fn put_nodes(&mut self, nodes: Self) {
        (self.node_frames, self.node_distances) = (nodes.node_frames, nodes.node_distances);
    }

    /// The `nodes`, none of which is a root, for storing.
    pub(crate) fn batch(&self, nodes: std::ops::Range<NodeId>) -> NodeBatch {
        let indices = nodes.start.index() - FIRST_NODE as usize..nodes.end.index() - FIRST_NODE as usize;
        NodeBatch {
            node_frames: varints::pack(&self.node_frames[indices.clone()]),
            node_distances: varints::pack(&self.node_distances[indices]),
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        let has_module = |(&module, id)| {
            (module as usize) < self.modules.len() || self.interpreted_frames.contains_key(&id)
        };
        self.frame_modules.len() == self.frame_svmas.len()
            && self.node_frames.len() == self.node_distances.len()
            && self.frame_modules.iter().zip(0..).all(has_module)
            && self.node_frames.iter().all(|&frame| (frame as usize) < self.frame_svmas.len())
            && self
                .node_distances
                .iter()
                .zip(FIRST_NODE..)
                .all(|(distance, node)| (1..=node).contains(distance))
    }
}
