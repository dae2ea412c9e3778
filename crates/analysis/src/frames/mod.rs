//! The merged call stacks, with their names.

mod code;
mod presence;
mod restoring;

use memline_profile::{Detail, Module, ModuleNames, Names, Node, StackEnd, Stacks};
use memline_symbols::spelling;
use rustc_hash::FxHashMap;

use self::code::Code;
pub use self::presence::{Finder, Presence, Presences, Sought};
use self::restoring::Restoration;
use crate::Query;
use crate::process::text;

/// A call stack in a [`CallTree`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub(crate) u32);

impl StackId {
    /// Its place in what [`CallTree::fold`] returns.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One call in a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The demangled name.
    pub function: Option<&'a str>,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line.
    pub line: Option<u32>,
    /// The path of the ELF file.
    pub module_path: &'a str,
    /// An address inside the call instruction, as that file states it.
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

impl<'a> Frame<'a> {
    /// The name of the ELF file.
    pub fn module(&self) -> &'a str {
        file_name(self.module_path)
    }

    /// The function's name without its parameters.
    pub fn bare_function(&self) -> Option<&'a str> {
        self.function.map(spelling::without_parameters)
    }
}

/// The last part of `path`.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What a module's files told.
pub(crate) struct NamedModule {
    pub(crate) path: String,
    pub(crate) detail: Detail,
    pub(crate) notes: Vec<String>,
    lacks_code: bool,
}

impl NamedModule {
    fn new(module: &Module, names: Option<&ModuleNames>) -> Self {
        Self {
            path: text(&module.path),
            detail: names.map_or(Detail::NotLookedUp, ModuleNames::detail),
            notes: names.map(|names| names.notes.clone()).unwrap_or_default(),
            lacks_code: names.is_some_and(|names| names.lacks_code),
        }
    }

    /// Whether it is a runtime's library, or the kernel's own module, which has no path.
    fn is_runtime(&self) -> bool {
        memline_runtimes::is_runtime_module(file_name(&self.path)) || !self.path.contains('/')
    }
}

/// Call stacks in which equal paths are one.
pub struct CallTree {
    pub(crate) stacks: Stacks,
    pub(crate) modules: Vec<NamedModule>,
    /// Whether any of them is an accelerator's.
    pub(crate) has_drivers: bool,
    codes: Vec<Code>,
    restoration: Restoration,
}

impl CallTree {
    pub(crate) fn new(stacks: Stacks, names: &Names) -> Self {
        let by_module: FxHashMap<&Module, &ModuleNames> =
            names.modules.iter().map(|names| (&names.module, names)).collect();
        let known: Vec<_> = stacks.modules.iter().map(|module| by_module.get(module).copied()).collect();
        let code = |(&module, svma): (&u32, &u64)| {
            Code::new(known[module as usize].and_then(|names| names.places.get(svma)))
        };
        let codes = stacks.code_modules.iter().zip(&stacks.code_svmas).map(code).collect();
        let modules = stacks
            .modules
            .iter()
            .zip(&known)
            .map(|(module, &names)| NamedModule::new(module, names))
            .collect();
        let has_drivers = stacks.modules.iter().any(|module| module.driver_api != 0);
        let mut tree = Self { stacks, modules, has_drivers, codes, restoration: Restoration::default() };
        tree.restore(names);
        tree
    }

    /// Adds a code address, and returns its number.
    fn add_code(&mut self, module: u32, svma: u64, code: Code) -> u32 {
        self.stacks.code_modules.push(module);
        self.stacks.code_svmas.push(svma);
        self.codes.push(code);
        self.code_count() - 1
    }

    /// The frames of `stack`, from the innermost outward.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> {
        self.codes(stack).flat_map(|code| self.frames_at(code))
    }

    /// The code addresses of `stack`, from the innermost outward, as numbers below [`CallTree::code_count`].
    pub fn codes(&self, stack: StackId) -> impl Iterator<Item = u32> + Clone {
        self.stacks.codes(stack.0)
    }

    /// Every stack, callers first. Those with no frames are among them.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = StackId> + ExactSizeIterator {
        (0..self.stacks.next_node()).map(StackId)
    }

    /// The innermost code address of `stack` and the stack of its caller, unless it has no frames.
    #[inline]
    pub fn split(&self, stack: StackId) -> Option<(u32, StackId)> {
        let Node::Frame { code, caller } = self.stacks.node(stack.0) else { return None };
        Some((code, StackId(caller)))
    }

    /// For every stack, what `step` makes of `empty` and its code addresses, from the outermost inward.
    pub fn fold<T: Copy>(&self, empty: T, step: impl Fn(T, u32) -> T) -> Vec<T> {
        // A caller always has a lower number, so one pass sees whole stacks.
        let mut by_node = vec![empty; self.stacks.next_node() as usize];
        for node in Stacks::FIRST_NODE..self.stacks.next_node() {
            if let Node::Frame { code, caller } = self.stacks.node(node) {
                by_node[node as usize] = step(by_node[caller as usize], code);
            }
        }
        by_node
    }

    /// How many distinct code addresses there are.
    pub fn code_count(&self) -> u32 {
        self.codes.len() as u32
    }

    /// The frames at one code address, innermost first.
    pub fn frames_at(&self, code: u32) -> impl Iterator<Item = Frame<'_>> + Clone {
        let (known, svma) = (&self.codes[code as usize], self.stacks.code_svmas[code as usize]);
        let module = &self.modules[self.stacks.code_modules[code as usize] as usize];
        known.frames.iter().map(move |frame| known.frame(frame, &module.path, svma))
    }

    /// The paths of the files that have frames.
    pub fn module_paths(&self) -> impl Iterator<Item = &str> {
        self.modules.iter().map(|module| module.path.as_str())
    }

    /// The allocator that `code` calls, such as `malloc`, if it calls one by name.
    pub fn allocator_at(&self, code: u32) -> Option<&str> {
        self.codes[code as usize].allocator.as_deref()
    }

    /// Why `stack` has no further frames.
    pub fn end(&self, stack: StackId) -> StackEnd {
        let mut node = stack.0;
        loop {
            match self.stacks.node(node) {
                Node::Frame { caller, .. } => node = caller,
                Node::Root(end) => return end,
            }
        }
    }

    /// A function from a recorded stack to the one that reports show: with its tail calls restored, and without the
    /// allocator's frames, such as `operator new`. Every recorded stack must go through it once.
    pub(crate) fn without_allocator(&self) -> impl Fn(StackId) -> StackId {
        let outermost = |code| self.frames_at(code).last().and_then(|frame| frame.function);
        let is_allocator: Vec<_> =
            (0..self.code_count()).map(|code| outermost(code).is_some_and(is_allocator)).collect();
        move |StackId(node)| {
            let mut node = self.restoration.renumbered.get(node as usize).copied().unwrap_or(node);
            while let Node::Frame { code, caller } = self.stacks.node(node)
                && is_allocator[code as usize]
            {
                node = caller;
            }
            StackId(node)
        }
    }

    /// Removes the frames of `operator new` that were inlined into their callers, and notes who calls which.
    pub(crate) fn drop_inlined_allocators(&mut self) {
        let allocator = |code: &Code| code.frames.last()?.function.clone().filter(|name| is_allocator(name));
        let allocators: Vec<_> = self.codes.iter().map(allocator).collect();
        for (node, &code) in (Stacks::FIRST_NODE..).zip(&self.stacks.node_codes) {
            if let Some(name) = &allocators[code as usize]
                && let Some(caller) = self.stacks.codes(node).nth(1)
            {
                self.codes[caller as usize].allocator.get_or_insert_with(|| name.clone());
            }
        }
        for Code { frames: place, allocator, .. } in &mut self.codes {
            let inlined = place[..place.len() - 1].iter();
            let count =
                inlined.take_while(|frame| frame.function.as_deref().is_some_and(is_allocator)).count();
            *allocator =
                place.drain(..count).next_back().and_then(|frame| frame.function).or(allocator.take());
        }
    }

    /// A function that tells whether a stack passes the filters of `query`.
    pub(crate) fn filter(&self, query: &Query) -> impl Fn(StackId) -> bool {
        const FUNCTION: u8 = 1;
        const MODULE: u8 = 2;
        const EXCLUDED: u8 = 4;
        let flags_of = |frame: Frame| {
            let excluded =
                query.excluded.matches_function(&frame) || query.excluded.matches_module(frame.module_path);
            u8::from(query.functions.matches_function(&frame)) * FUNCTION
                + u8::from(query.modules.matches_module(frame.module_path)) * MODULE
                + u8::from(excluded) * EXCLUDED
        };
        let by_code: Vec<_> = (0..self.code_count())
            .map(|code| self.frames_at(code).map(flags_of).fold(0, |a, b| a | b))
            .collect();
        let by_node = self.fold(0, |outer, code| outer | by_code[code as usize]);
        let wanted =
            u8::from(!query.functions.is_empty()) * FUNCTION + u8::from(!query.modules.is_empty()) * MODULE;
        move |stack| by_node[stack.0 as usize] == wanted
    }
}

fn is_allocator(function: &str) -> bool {
    let is_operator = function
        .strip_prefix("operator new")
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '[', ' ']));
    is_operator || function == "reallocarray"
}
