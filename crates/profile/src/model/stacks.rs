//! Call stacks, and the modules that their code is in.

use std::collections::BTreeMap;

use memline_layout::{FIRST_NODE, Unwinding};
use memline_unwind::StackEnd;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::nodes::{NodeBatch, Nodes};
use super::{FrameId, IdVec, ModuleId, NodeId};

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
    /// A call in machine code that the program generated, which carries its own name.
    Generated(&'a GeneratedFrame),
}

/// A call in machine code that is in no ELF file.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct GeneratedFrame {
    /// An address inside the call instruction, in the process.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// The name that perf's map file gives the code.
    #[prost(string, optional, tag = "2")]
    pub function: Option<String>,
}

/// A line of a function that an interpreter runs.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct InterpretedFrame {
    /// The function's qualified name. It is empty for a frame that tracebacks leave out, which may still be an entry.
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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    table: FrameTable,
    nodes: Nodes,
}

/// The fields of a [`Stacks`] message, apart from those of a [`NodeBatch`].
#[derive(Clone, PartialEq, Message)]
struct FrameTable {
    /// By [`ModuleId`]. Those of an image are all that it had loaded, whether or not a stack passes through them.
    #[prost(message, repeated, tag = "1")]
    modules: Vec<Module>,
    /// For each frame, its module. An interpreted or generated frame has 0.
    #[prost(uint32, repeated, tag = "2")]
    frame_modules: Vec<u32>,
    /// For each frame, its address in that module. An interpreted or generated frame has 0.
    #[prost(uint64, repeated, tag = "3")]
    frame_svmas: Vec<u64>,
    /// The frames that are interpreted, by [`FrameId`].
    #[prost(btree_map = "uint32, message", tag = "6")]
    interpreted_frames: BTreeMap<u32, InterpretedFrame>,
    /// The frames in generated code, by [`FrameId`].
    #[prost(btree_map = "uint32, message", tag = "30")]
    generated_frames: BTreeMap<u32, GeneratedFrame>,
    /// The number of the [`Unwinding`] of each frame that has no `.eh_frame`, by [`FrameId`].
    #[prost(btree_map = "uint32, uint32", tag = "31")]
    unwindings: BTreeMap<u32, u32>,
}

impl Message for Stacks {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.table.encode_raw(buffer);
        self.batch(Self::FIRST_NODE..self.next_node()).encode_raw(buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if !NodeBatch::TAGS.contains(&tag) {
            return self.table.merge_field(tag, wire_type, buffer, context);
        }
        let mut batch = NodeBatch::default();
        batch.merge_field(tag, wire_type, buffer, context).map(|()| self.nodes.extend(&batch))
    }

    fn encoded_len(&self) -> usize {
        self.table.encoded_len() + self.batch(Self::FIRST_NODE..self.next_node()).encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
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
        &self.table.modules
    }

    /// The module with `id`, which must exist.
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.table.modules[id.index()]
    }

    /// A table of what `map` makes of each module.
    pub fn map_modules<'a, T>(&'a self, map: impl FnMut(&'a Module) -> T) -> IdVec<ModuleId, T> {
        self.table.modules.iter().map(map).collect()
    }

    /// Adds a module.
    pub fn add_module(&mut self, module: Module) -> ModuleId {
        self.table.modules.push(module);
        ModuleId(self.table.modules.len() as u32 - 1)
    }

    /// The id that the next frame will get.
    pub fn next_frame(&self) -> FrameId {
        FrameId(self.table.frame_svmas.len() as u32)
    }

    /// The frame with `id`, which must exist.
    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        let native = || Frame::Native {
            module: ModuleId(self.table.frame_modules[id.index()]),
            svma: self.table.frame_svmas[id.index()],
        };
        let generated = || self.table.generated_frames.get(&id.0).map(Frame::Generated);
        self.table
            .interpreted_frames
            .get(&id.0)
            .map(Frame::Interpreted)
            .or_else(generated)
            .unwrap_or_else(native)
    }

    /// What leads from the frame with `id` to its caller.
    pub fn unwinding(&self, id: FrameId) -> Unwinding {
        self.table.unwindings.get(&id.0).map_or(Unwinding::EhFrame, |&number| Unwinding::from_number(number))
    }

    /// The frames in generated code.
    pub(crate) fn generated_frames(&mut self) -> impl ExactSizeIterator<Item = &mut GeneratedFrame> {
        self.table.generated_frames.values_mut()
    }

    /// The module and address of the frame with `id`, if it is in an ELF file.
    pub fn address(&self, id: FrameId) -> Option<(ModuleId, u64)> {
        match self.frame(id) {
            Frame::Native { module, svma } => Some((module, svma)),
            Frame::Interpreted(_) | Frame::Generated(_) => None,
        }
    }

    /// A table of what `map` makes of each frame.
    pub fn map_frames<T>(&self, map: impl FnMut(FrameId) -> T) -> IdVec<FrameId, T> {
        (0..self.next_frame().0).map(FrameId).map(map).collect()
    }

    /// Adds a frame that is unwound in the usual way.
    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        self.add_frame_with(frame, Unwinding::EhFrame)
    }

    /// Adds a frame from which `unwinding` leads to its caller.
    pub fn add_frame_with(&mut self, frame: Frame, unwinding: Unwinding) -> FrameId {
        let id = self.next_frame();
        self.table.unwindings.extend((unwinding != Unwinding::EhFrame).then_some((id.0, unwinding as u32)));
        let (module, svma) = match frame {
            Frame::Native { module, svma } => (module.0, svma),
            Frame::Interpreted(frame) => {
                self.table.interpreted_frames.insert(id.0, frame.clone());
                (0, 0)
            }
            Frame::Generated(frame) => {
                self.table.generated_frames.insert(id.0, frame.clone());
                (0, 0)
            }
        };
        self.table.frame_modules.push(module);
        self.table.frame_svmas.push(svma);
        id
    }

    /// The id that the next node will get.
    #[inline]
    pub fn next_node(&self) -> NodeId {
        self.nodes.next_id()
    }

    /// Adds the stack that has `frame` inside `caller`.
    #[inline]
    pub fn push(&mut self, frame: FrameId, caller: NodeId) -> NodeId {
        let node = self.next_node();
        debug_assert!(caller < node && frame < self.next_frame());
        self.nodes.push(frame, caller);
        node
    }

    /// Makes `node`, whose caller has been [`Stacks::EMPTY`], the stack that has `frame` inside `caller`.
    pub(crate) fn replace(&mut self, node: NodeId, frame: FrameId, caller: NodeId) {
        debug_assert!(caller < node && frame < self.next_frame());
        self.nodes.replace(node, frame, caller);
    }

    /// The node with `id`, which must exist.
    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        match id < Self::FIRST_NODE {
            true => Node::Root(StackEnd::ALL.get(id.index()).copied().unwrap_or(StackEnd::BadFrame)),
            false => Node::Call { frame: self.nodes.frame(id), caller: self.nodes.caller(id) },
        }
    }

    /// The innermost frame of `stack`, unless it has none. This is quicker than [`Stacks::node`].
    #[inline]
    pub fn innermost(&self, stack: NodeId) -> Option<FrameId> {
        (stack >= Self::FIRST_NODE).then(|| self.nodes.frame(stack))
    }

    /// Each node from `first` on that is no root, with its frame and its caller. Callers come first.
    pub fn calls_from(&self, first: NodeId) -> impl Iterator<Item = (NodeId, FrameId, NodeId)> {
        self.nodes.iter_from(first.max(Self::FIRST_NODE))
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
        Self { nodes: std::mem::take(&mut self.nodes), ..Self::default() }
    }

    /// Undoes [`Stacks::take_nodes`].
    pub(crate) fn put_nodes(&mut self, taken: Self) {
        self.nodes = taken.nodes;
    }

    /// The `nodes`, none of which is a root, for storing.
    pub(crate) fn batch(&self, nodes: std::ops::Range<NodeId>) -> NodeBatch {
        self.nodes.batch(nodes)
    }

    /// Whether any stack that has frames was cut short.
    pub(super) fn has_cuts(&self) -> bool {
        self.nodes.roots_in_use().any(|root| root != Self::EMPTY)
    }

    pub(super) fn is_sound(&self) -> bool {
        let FrameTable { modules, frame_modules, frame_svmas, interpreted_frames, generated_frames, .. } =
            &self.table;
        let has_module = |(&module, id)| {
            (module as usize) < modules.len()
                || interpreted_frames.contains_key(&id)
                || generated_frames.contains_key(&id)
        };
        frame_modules.len() == frame_svmas.len()
            && frame_modules.iter().zip(0..).all(has_module)
            && self.nodes.is_sound(self.next_frame())
    }
}
