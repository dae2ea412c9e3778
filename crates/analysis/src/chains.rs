//! Who keeps a site's blocks: a shortest chain of pointers from a root to one of them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use memline_profile::{IdVec, ModuleId, Names, RootKind, Variable};
use rustc_hash::FxHashMap;

use crate::text::{file_name, text};
use crate::{CallTree, StackId};

/// A chain in [`Chains`]. Sites share its links, and differ in where their root is and how far away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainRef {
    /// The place of its last link, counted from 1.
    pub(crate) last_link: NonZeroU32,
    /// How many blocks lie between the root and the site's block.
    pub(crate) length: u32,
    /// Where a static root is in its module.
    pub(crate) address: u64,
}

/// What holds the first pointer of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root<'a> {
    /// The static data of a loaded file.
    Static {
        /// The name of the file.
        module: &'a str,
        /// The place of the pointer, as the file states it.
        address: u64,
        /// The demangled name of the variable there and the pointer's offset in it, unless the file is stripped.
        variable: Option<(&'a str, u64)>,
    },
    /// A thread's stack, registers or thread-local storage.
    Thread {
        /// Which of those it is.
        kind: RootKind,
        /// The thread.
        thread: &'a RootThread,
    },
    /// A mapping that the program made, with this stack.
    Mapping(StackId),
    /// One of the kinds that have no owner.
    Other(RootKind),
}

impl Root<'_> {
    /// The stable name of its kind in JSON.
    pub fn code(&self) -> &'static str {
        self.names().0
    }

    /// The names of its kind, in JSON and for people.
    fn names(&self) -> (&'static str, &'static str) {
        let kind = match *self {
            Self::Static { .. } => RootKind::Static,
            Self::Mapping(_) => RootKind::Mapping,
            Self::Thread { kind, .. } | Self::Other(kind) => kind,
        };
        match kind {
            RootKind::Static => ("static", "static data"),
            RootKind::ThreadLocal => ("thread_local", "the thread-local storage"),
            RootKind::Stack => ("stack", "the stack"),
            RootKind::Registers => ("registers", "a register"),
            RootKind::Mapping => ("mapping", "a mapping"),
            RootKind::Runtime => ("runtime", "the loader's or a runtime's own memory"),
            RootKind::Inherited => ("inherited", "memory from before the fork"),
            RootKind::Ignored => ("ignored", "the program's __lsan_ignore_object or __lsan_disable"),
        }
    }
}

/// The root in words, which follow "kept by".
impl fmt::Display for Root<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let noun = self.names().1;
        match *self {
            Self::Static { module, variable: Some((name, 0)), .. } => {
                write!(out, "the global {name} in {module}")
            }
            Self::Static { module, variable: Some((name, offset)), .. } => {
                write!(out, "the global {name}+{offset} in {module}")
            }
            Self::Static { module, address, variable: None } => {
                write!(out, "{noun} at {module}+{address:#x}")
            }
            Self::Thread { thread: RootThread::Main, .. } => write!(out, "{noun} of the main thread"),
            Self::Thread { thread: RootThread::Named(name), .. } => write!(out, "{noun} of thread {name}"),
            Self::Thread { thread: RootThread::Unknown(tid), .. } => write!(out, "{noun} of thread {tid}"),
            Self::Mapping(_) | Self::Other(_) => out.write_str(noun),
        }
    }
}

/// A thread that holds a root. Threads of the same name are one, so that the ranks of a job share their chains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RootThread {
    /// The thread that the process began with.
    Main,
    /// Another thread, with its last known name.
    Named(String),
    /// A thread that the recorder did not see start.
    Unknown(u32),
}

/// A shortest chain of pointers from a root to a block of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain<'a> {
    /// What holds the first pointer.
    pub root: Root<'a>,
    /// The stacks of the blocks on the way, from the root onward.
    pub through: Vec<StackId>,
    /// How many more blocks lie between those and the site's.
    pub omitted_blocks: u32,
}

/// A root, or a block that hangs from an earlier link.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Link {
    Static(ModuleId),
    Thread(RootKind, Box<RootThread>),
    Mapping(StackId),
    Other(RootKind),
    Block { previous: NonZeroU32, stack: StackId },
}

/// The chains of an analysis, as trees that grow from the roots.
#[derive(Default)]
pub struct Chains {
    links: Vec<Link>,
    places: FxHashMap<Link, NonZeroU32>,
    /// The path of each module that has a root, and its variables by their addresses.
    modules: IdVec<ModuleId, (String, BTreeMap<u64, Variable>)>,
}

impl Chains {
    /// The place of `link`, which is added if it is new.
    pub(crate) fn add(&mut self, link: Link) -> NonZeroU32 {
        *self.places.entry(link).or_insert_with_key(|link| {
            let place = NonZeroU32::MIN.saturating_add(self.links.len() as u32);
            self.links.push(link.clone());
            place
        })
    }

    /// Every stack in them. No link can be added after this.
    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.places = FxHashMap::default();
        self.links.iter_mut().filter_map(|link| match link {
            Link::Mapping(stack) | Link::Block { stack, .. } => Some(stack),
            _ => None,
        })
    }

    /// Takes the names of the static roots from `names`.
    pub(crate) fn name_variables(&mut self, stacks: &CallTree, names: &Names) {
        for link in &self.links {
            let &Link::Static(id) = link else { continue };
            let module = stacks.module(id);
            let known = names.modules.iter().find(|names| names.module == *module);
            *self.modules.entry(id) =
                (text(&module.path), known.map(|names| names.variables.clone()).unwrap_or_default());
        }
    }

    pub(crate) fn get(&self, ChainRef { last_link, length, address }: ChainRef) -> Chain<'_> {
        let (mut place, mut through) = (last_link, Vec::new());
        let root = loop {
            match &self.links[place.get() as usize - 1] {
                &Link::Block { previous, stack } => {
                    through.push(stack);
                    place = previous;
                }
                &Link::Static(module) => {
                    let (module_path, variables) = &self.modules[module];
                    let variable = Variable::around(variables, address);
                    break Root::Static { module: file_name(module_path), address, variable };
                }
                Link::Thread(kind, thread) => break Root::Thread { kind: *kind, thread },
                &Link::Mapping(stack) => break Root::Mapping(stack),
                &Link::Other(kind) => break Root::Other(kind),
            }
        };
        through.reverse();
        Chain { root, omitted_blocks: length.saturating_sub(through.len() as u32), through }
    }
}
