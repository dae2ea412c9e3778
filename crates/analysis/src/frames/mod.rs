//! The merged call stacks, with their names.

mod finishing;
mod frameworks;
mod info;
mod merging;
mod presence;
mod provenance;
mod restoring;
mod splicing;

use memline_profile::{
    Detail, Frame, FrameId, IdVec, Module, ModuleId, ModuleNames, Names, Node, NodeId, StackEnd, Stacks,
    Unwinding,
};
use memline_symbols::spelling;
use rustc_hash::FxHashMap;

pub(crate) use self::finishing::StackFinisher;
use self::info::FrameInfo;
pub(crate) use self::merging::{StackMerger, Translator};
pub use self::presence::{Finder, Presence, Presences, Sought};
pub use self::provenance::Provenance;
use self::restoring::Restoration;
use crate::text::{file_name, text};

memline_ids::index_types! {
    /// A call stack in a [`CallTree`]. A caller's stack has a lower id than its callees'.
    pub StackId;
    /// A native and an interpreted stack that have yet to be spliced.
    pub(crate) PairId;
}

impl StackId {
    /// Set in the id of a pair. No finished tree has those.
    const PAIR_BIT: u32 = 1 << 31;

    fn of_pair(pair: PairId) -> Self {
        Self(pair.0 | Self::PAIR_BIT)
    }

    /// The pair that it stands for while stacks are being merged, if it is no single stack.
    pub(crate) fn pair(self) -> Option<PairId> {
        (self.0 & Self::PAIR_BIT != 0).then_some(PairId(self.0 & !Self::PAIR_BIT))
    }

    fn of(node: NodeId) -> Self {
        Self(node.0)
    }

    fn node(self) -> NodeId {
        NodeId(self.0)
    }
}

/// What stands for the path of the module of generated code.
const GENERATED_MODULE: &str = "[generated]";

/// The sort of code that a frame is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// Machine code in an ELF file.
    #[default]
    Native,
    /// A function that Python's interpreter runs. Its source file stands for its module, and it has no offset.
    Python,
    /// Machine code that the program generated. It has no ELF file, and its offset is its address in the process.
    Generated,
}

/// One call in a stack, with its names. A recorded [`Frame`] has one for its function, and one for each inlined call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamedFrame<'a> {
    /// The demangled name.
    pub function: Option<&'a str>,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line.
    pub line: Option<u32>,
    /// The sort of code.
    pub language: Language,
    /// What its place says of whose it is.
    pub provenance: Provenance,
    /// What led here from the frame before. Only [`CallTree::frames`] knows of any but the usual way.
    pub found_by: Unwinding,
    /// The path of the ELF file, or of a Python function's source file.
    pub module_path: &'a str,
    /// An address inside the call instruction, as the ELF file states it.
    pub offset: u64,
    /// Whether the function was inlined into the next frame's.
    pub inlined: bool,
    /// Whether it had left the stack by a tail call, and was restored. Its offset is then inside that jump.
    pub tail_call: bool,
    /// Other names of the same function.
    pub aliases: &'a [String],
    /// The return type, where it is part of the mangled name.
    pub return_type: Option<&'a str>,
}

impl<'a> NamedFrame<'a> {
    /// The name of the ELF file.
    pub fn module(&self) -> &'a str {
        file_name(self.module_path)
    }

    /// The function's name without its parameters.
    pub fn bare_function(&self) -> Option<&'a str> {
        self.function.map(spelling::without_parameters)
    }
}

/// What a module's files told.
pub(crate) struct NamedModule {
    pub(crate) path: String,
    pub(crate) detail: Detail,
    pub(crate) notes: Vec<String>,
    lacks_code: bool,
    has_rust: bool,
    has_local_sources: bool,
    has_frames: bool,
}

impl NamedModule {
    fn new(module: &Module, names: Option<&ModuleNames>) -> Self {
        Self {
            path: text(&module.path),
            detail: names.map_or(Detail::NotLookedUp, ModuleNames::detail),
            notes: names.map(|names| names.notes.clone()).unwrap_or_default(),
            lacks_code: names.is_some_and(|names| names.lacks_code),
            has_rust: names.is_some_and(|names| names.has_rust),
            has_local_sources: names.is_some_and(|names| names.has_local_sources),
            has_frames: false,
        }
    }

    /// Whether it is a runtime's library, or the kernel's own module, which has no path.
    fn is_runtime(&self) -> bool {
        memline_runtimes::is_runtime_module(file_name(&self.path)) || !self.path.contains('/')
    }
}

/// Call stacks in which equal paths are one, and every module that a process had loaded.
pub struct CallTree {
    stacks: Stacks,
    modules: IdVec<ModuleId, NamedModule>,
    /// In the order of their first frames.
    modules_with_frames: Vec<ModuleId>,
    /// Whether an accelerator's driver has frames.
    pub(crate) has_drivers: bool,
    infos: IdVec<FrameId, FrameInfo>,
    restoration: Restoration,
}

impl CallTree {
    fn new(stacks: Stacks, names: &Names) -> Self {
        let by_module: FxHashMap<&Module, &ModuleNames> =
            names.modules.iter().map(|names| (&names.module, names)).collect();
        let known = stacks.map_modules(|module| by_module.get(module).copied());
        let infos = stacks.map_frames(|id| {
            let info = match stacks.frame(id) {
                Frame::Native { module, svma } => {
                    FrameInfo::native(known[module].and_then(|names| names.addresses.get(&svma)))
                }
                Frame::Interpreted(frame) => FrameInfo::interpreted(frame),
                Frame::Generated(frame) => FrameInfo::generated(frame),
            };
            info.left_by(stacks.unwinding(id))
        });
        let modules =
            known.enumerated().map(|(id, &names)| NamedModule::new(stacks.module(id), names)).collect();
        let (modules_with_frames, has_drivers, restoration) = Default::default();
        let mut tree = Self { stacks, modules, modules_with_frames, has_drivers, infos, restoration };
        tree.infos.ids().for_each(|frame| tree.note_module_of(frame));
        tree
    }

    /// Adds a native frame.
    fn add_frame(&mut self, module: ModuleId, svma: u64, info: FrameInfo) -> FrameId {
        self.infos.push(info);
        let frame = self.stacks.add_frame(Frame::Native { module, svma });
        self.note_module_of(frame);
        frame
    }

    fn note_module_of(&mut self, frame: FrameId) {
        if let Some(module) = self.module_of(frame)
            && !std::mem::replace(&mut self.modules[module].has_frames, true)
        {
            self.modules_with_frames.push(module);
            self.has_drivers |= self.module(module).driver_api != 0;
        }
    }

    /// The calls of `stack`, from the innermost outward.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = NamedFrame<'_>> {
        let mut next = Unwinding::EhFrame;
        self.frame_ids(stack).flat_map(move |frame| {
            let info = &self.infos[frame];
            let was_unwound = !info.is_tail_call && !info.is_interpreted();
            let found_by =
                if was_unwound { std::mem::replace(&mut next, info.unwinding) } else { Unwinding::EhFrame };
            self.frames_at(frame).map(move |frame| NamedFrame { found_by, ..frame })
        })
    }

    /// The recorded frames of `stack` from the innermost outward, as far as each is certain to have called the one before.
    /// An interpreter's frames are certain wherever they are.
    pub fn certain_frame_ids(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        let mut is_certain = true;
        self.frame_ids(stack).filter(move |&frame| {
            let (info, was_certain) = (&self.infos[frame], is_certain);
            is_certain &= !info.has_uncertain_caller();
            was_certain || info.is_interpreted()
        })
    }

    /// Whether `stack` is complete, and all of its frames are certain.
    pub fn is_certain(&self, stack: StackId) -> bool {
        self.end(stack) == StackEnd::Complete
            && !self.frame_ids(stack).any(|frame| self.infos[frame].has_uncertain_caller())
    }

    /// The recorded frames of `stack`, from the innermost outward.
    pub fn frame_ids(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        self.stacks.frame_ids(stack.node())
    }

    /// Every stack, callers first. Those with no frames are among them.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = StackId> + ExactSizeIterator {
        (0..self.stacks.next_node().0).map(StackId)
    }

    /// The innermost frame of `stack` and the stack of its caller, unless it has no frames.
    #[inline]
    pub fn split(&self, stack: StackId) -> Option<(FrameId, StackId)> {
        let Node::Call { frame, caller } = self.stacks.node(stack.node()) else { return None };
        Some((frame, StackId::of(caller)))
    }

    /// For every stack, what `step` makes of `empty` and its frames, from the outermost inward.
    pub fn fold<T: Copy>(&self, empty: T, step: impl Fn(T, FrameId) -> T) -> IdVec<StackId, T> {
        let mut by_stack = IdVec::from(vec![empty; self.all().len()]);
        for (node, frame, caller) in self.stacks.calls() {
            by_stack[StackId::of(node)] = step(by_stack[StackId::of(caller)], frame);
        }
        by_stack
    }

    /// Every recorded frame.
    pub fn all_frames(&self) -> impl Iterator<Item = FrameId> + Clone {
        self.infos.ids()
    }

    /// A table of what `map` makes of each recorded frame.
    pub fn map_frames<T>(&self, map: impl FnMut(FrameId) -> T) -> IdVec<FrameId, T> {
        self.stacks.map_frames(map)
    }

    /// The calls at one recorded frame, innermost first. All but the last are inlined.
    pub fn frames_at(&self, frame: FrameId) -> impl Iterator<Item = NamedFrame<'_>> + Clone {
        let (info, (module_path, svma)) = (&self.infos[frame], self.location(frame));
        info.frames.iter().map(move |source| info.named(source, module_path, svma))
    }

    /// The path of the module of `frame` and its address there.
    fn location(&self, frame: FrameId) -> (&str, u64) {
        match self.stacks.frame(frame) {
            Frame::Native { module, svma } => (&self.modules[module].path, svma),
            Frame::Interpreted(frame) => (&frame.file, 0),
            Frame::Generated(frame) => (GENERATED_MODULE, frame.address),
        }
    }

    /// The module with `id`, as in [`Process::modules`](crate::Process::modules).
    pub fn module(&self, id: ModuleId) -> &Module {
        self.stacks.module(id)
    }

    /// The name of the file of the module with `id`.
    pub fn module_name(&self, id: ModuleId) -> &str {
        file_name(&self.modules[id].path)
    }

    /// Whether the module with `id` has Rust's standard library, and no names for that library's functions.
    pub fn is_stripped_rust(&self, id: ModuleId) -> bool {
        self.modules[id].has_rust && self.modules[id].detail < Detail::Functions
    }

    /// The module of `frame`, if that is in an ELF file.
    pub fn module_of(&self, frame: FrameId) -> Option<ModuleId> {
        self.stacks.address(frame).map(|(module, _)| module)
    }

    /// The modules that have frames, in the order of their first ones.
    pub(crate) fn modules_with_frames(&self) -> impl Iterator<Item = &NamedModule> {
        self.modules_with_frames.iter().map(|&module| &self.modules[module])
    }

    /// The paths of the files that have frames.
    pub fn module_paths(&self) -> impl Iterator<Item = &str> {
        self.modules_with_frames().map(|module| module.path.as_str())
    }

    /// The allocator that `frame` calls, such as `malloc`, if it calls one by name.
    pub fn allocator_at(&self, frame: FrameId) -> Option<&str> {
        self.infos[frame].allocator.as_deref()
    }

    /// Why `stack` has no further frames.
    pub fn end(&self, stack: StackId) -> StackEnd {
        self.stacks.end(stack.node())
    }
}
