//! Tells whether some function or module was active in a stack, where the frames alone do not settle it.

use memline_profile::{Detail, Node, Stacks};
use rustc_hash::FxHashMap;

use super::code::{Code, Identity};
use super::restoring::ALLOCATOR;
use super::{CallTree, Frame, StackId};

/// How the names of files end whose functions are compiled into one unit only.
const UNIT_ENDINGS: [&str; 13] =
    ["c", "cc", "cpp", "cxx", "c++", "cu", "hip", "f", "for", "f90", "f95", "f08", "rs"];

/// The functions that are linked into every file from the C library's and the compiler's own objects.
const START_FILES: [&str; 5] =
    ["_start", "__libc_csu_init", "__do_global_dtors_aux", "frame_dummy", "atexit"];

/// Whether what is sought was active in a stack, from the least likely to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// It was not.
    Absent,
    /// It may have been inlined into code that has no debug information, or be a frame that has no name.
    MaybeInlined,
    /// It may have made a tail call in a file whose machine code could not be read.
    MaybeInUnreadCode,
    /// It shares its machine code with another function, and the stack may be either's.
    MaybeFolded,
    /// It may have left the stack by a tail call.
    MaybeTailCalled,
    /// It was.
    Present,
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    /// A module, which every frame knows.
    Module,
    /// One function, by its whole name.
    Function,
    /// Any number of functions or source files.
    Pattern,
}

/// Looks for frames in the stacks of a [`CallTree`].
pub struct Finder<'a> {
    tree: &'a CallTree,
    /// For each module, whether what is sought may be in its code that has no debug information.
    may_hold: Vec<bool>,
    /// Whether it is anything but a module, and so can be inlined.
    seeks_functions: bool,
}

/// The presence of something in every stack.
pub struct Presences {
    by_stack: Vec<Presence>,
}

impl Presences {
    /// That in `stack`, as the whole stack of a site.
    pub fn of(&self, stack: StackId) -> Presence {
        self.by_stack[stack.index()]
    }
}

impl<'a> Finder<'a> {
    /// A finder that has yet to be told what to [`expect`](Finder::expect).
    pub fn new(tree: &'a CallTree) -> Self {
        Self { tree, may_hold: vec![false; tree.modules.len()], seeks_functions: false }
    }

    /// Works out which modules may hold something that is `sought`, and whose frames `matches` accepts.
    ///
    /// A distribution's file is taken to hold it only if it shows there. The user's own may hold anything, except a
    /// function that debug information places in one compilation unit.
    pub fn expect(&mut self, sought: Sought, matches: impl Fn(&Frame) -> bool) {
        if sought == Sought::Module {
            return;
        }
        self.seeks_functions = true;
        let (tree, mut is_placed) = (self.tree, false);
        let mut shows = vec![false; tree.modules.len()];
        for code in 0..tree.code_count() {
            for frame in tree.frames_at(code).filter(&matches) {
                shows[tree.stacks.code_modules[code as usize] as usize] = true;
                is_placed |= frame.file.and_then(|file| file.rsplit_once('.')).is_some_and(|(_, ending)| {
                    UNIT_ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending))
                });
            }
        }
        for ((may_hold, module), shows) in self.may_hold.iter_mut().zip(&tree.modules).zip(shows) {
            *may_hold |= (shows || module.is_own()) && !(is_placed && sought == Sought::Function);
        }
    }

    /// Looks for the frames that `matches` accepts.
    pub fn search(&self, matches: impl Fn(&Frame) -> bool) -> Presences {
        let (tree, restoration) = (self.tree, &self.tree.restoration);
        let module_of = |code: u32| tree.stacks.code_modules[code as usize];
        let by_code: Vec<_> = (0..tree.code_count())
            .map(|number| {
                let (module, code) = (module_of(number) as usize, &tree.codes[number as usize]);
                let (named, svma) = (&tree.modules[module], tree.stacks.code_svmas[number as usize]);
                let may_hide = (self.seeks_functions && code.lacks_inlined_calls && !code.is_tail_call)
                    && !named.is_runtime()
                    || (self.may_hold[module] && is_undescribed(code, &named.path, named.detail));
                let presence = presence_in(code, &named.path, svma, &matches);
                presence.max(if may_hide { Presence::MaybeInlined } else { Presence::Absent })
            })
            .collect();
        let unread = self.unread_code(&by_code);

        let by_hidden: Vec<_> = (restoration.hidden.iter())
            .map(|hidden| {
                let module = tree.modules.iter().position(|module| module.path == hidden.module_path);
                let may_hold = module.map_or(self.may_hold.contains(&true), |module| self.may_hold[module]);
                match presence_in(&hidden.code, &hidden.module_path, hidden.svma, &matches) {
                    Presence::Absent
                        if may_hold && is_undescribed(&hidden.code, &hidden.module_path, hidden.detail) =>
                    {
                        Presence::MaybeInlined
                    }
                    Presence::Absent => Presence::Absent,
                    _ => Presence::MaybeTailCalled,
                }
            })
            .collect();
        let among = |hidden: &Vec<u32>| {
            hidden.iter().map(|&index| by_hidden[index as usize]).max().unwrap_or(Presence::Absent)
        };
        let mut by_edge: FxHashMap<_, _> =
            restoration.possible.iter().map(|(&edge, hidden)| (edge, among(hidden))).collect();
        let forwarders: Vec<_> = restoration.pointer_jumps.iter().map(among).collect();
        // A pointer may lead through any of the user's files, though neither of the two frames is in it.
        let own = tree.modules.iter().zip(&forwarders).filter(|(module, _)| module.is_own());
        let in_own_files = own.map(|(_, &presence)| presence).max().unwrap_or(Presence::Absent);
        for &(caller, callee) in &restoration.through_pointer {
            let ends = [caller, callee].into_iter().filter(|&code| code != ALLOCATOR);
            let presence = by_edge.entry((caller, callee)).or_insert(Presence::Absent);
            *presence = ends
                .map(|code| forwarders[module_of(code) as usize])
                .fold(in_own_files.max(*presence), Ord::max);
        }
        by_edge.retain(|_, presence| *presence != Presence::Absent);
        let between = |caller, callee| by_edge.get(&(caller, callee)).copied().unwrap_or(Presence::Absent);

        let mut by_stack = vec![Presence::Absent; tree.stacks.next_node() as usize];
        for node in Stacks::FIRST_NODE..tree.stacks.next_node() {
            let Node::Frame { code, caller } = tree.stacks.node(node) else { continue };
            let mut presence = by_stack[caller as usize].max(by_code[code as usize]);
            if let Node::Frame { code: outer, .. } = tree.stacks.node(caller) {
                presence = presence.max(between(outer, code));
            }
            by_stack[node as usize] = presence.max(unread[module_of(code) as usize]);
        }
        for (presence, &code) in
            by_stack[Stacks::FIRST_NODE as usize..].iter_mut().zip(&tree.stacks.node_codes)
        {
            *presence = between(code, ALLOCATOR).max(*presence);
        }
        Presences { by_stack }
    }

    /// For each module, the doubt that comes with its frames because its calls could not be followed.
    fn unread_code(&self, by_code: &[Presence]) -> Vec<Presence> {
        let shows = by_code.contains(&Presence::Present);
        let doubt = |module: &super::NamedModule| {
            let is_unread = module.lacks_code || module.detail == Detail::Unavailable;
            if shows && is_unread && !module.is_runtime() {
                Presence::MaybeInUnreadCode
            } else {
                Presence::Absent
            }
        };
        self.tree.modules.iter().map(doubt).collect()
    }
}

impl super::NamedModule {
    /// Whether it is of the user's own build.
    fn is_own(&self) -> bool {
        !memline_runtimes::is_installed(&self.path) && !self.is_runtime()
    }
}

/// Whether functions may have been inlined at `code`, with nothing to say so.
fn is_undescribed(code: &Code, module_path: &str, detail: Detail) -> bool {
    let outermost = code.frame(&code.frames[code.frames.len() - 1], module_path, 0);
    let name = outermost.function.unwrap_or_default();
    // Beside code with debug information, these are a compiler's thunks, and a runtime that is linked statically.
    let is_foreign = || detail == Detail::Lines && (outermost.is_runtime() || name.contains("thunk"));
    outermost.file.is_none()
        && code.identity != Identity::Renamed
        && !START_FILES.contains(&name)
        && !is_foreign()
}

fn presence_in(code: &Code, module_path: &str, svma: u64, matches: &impl Fn(&Frame) -> bool) -> Presence {
    let (mut is_certain, mut is_possible) = (false, false);
    for source in &code.frames {
        let frame = code.frame(source, module_path, svma);
        let twin = |name: &'_ String| matches(&Frame { function: Some(name), aliases: &[], ..frame });
        let is_match = matches(&frame);
        is_certain |= is_match && source.twins.iter().all(twin);
        is_possible |= is_match || source.twins.iter().any(twin);
    }
    let folded = || code.folded.iter().map(|source| matches(&code.frame(source, module_path, svma)));
    if is_certain && (code.identity != Identity::Unknown || folded().all(|is_match| is_match)) {
        Presence::Present
    } else if is_possible || folded().any(|is_match| is_match) {
        Presence::MaybeFolded
    } else {
        Presence::Absent
    }
}
