//! Tells whether some function or module was active in a stack, where the frames alone do not settle it.

use memline_profile::{Detail, IdVec, ModuleId, StackEnd};
use rustc_hash::FxHashMap;

use super::info::{FrameInfo, Identity};
use super::restoring::HiddenId;
use super::{CallTree, NamedFrame, StackId};

/// How the names of files end whose functions are compiled into one unit only.
const UNIT_ENDINGS: [&str; 13] =
    ["c", "cc", "cpp", "cxx", "c++", "cu", "hip", "f", "for", "f90", "f95", "f08", "rs"];

/// The functions that are linked into every file from the C library's and the compiler's own objects.
const START_FILES: [&str; 5] =
    ["_start", "__libc_csu_init", "__do_global_dtors_aux", "frame_dummy", "atexit"];

/// Whether what is sought was active in a stack, from the least likely to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// It was not active.
    Absent,
    /// It may have been inlined into code that has no debug information, or be a frame that has no name.
    MaybeInlined,
    /// It may have made a tail call in a file whose machine code could not be read.
    MaybeInUnreadCode,
    /// A frame pointer may have skipped it, or generated code may hide it.
    MaybeSkipped,
    /// It shares its machine code with another function, and the stack may be either's.
    MaybeFolded,
    /// It may have left the stack by a tail call.
    MaybeTailCalled,
    /// It is beyond a frame pointer that may have led to frames which had returned.
    MaybeStale,
    /// It was active.
    Present,
}

impl Presence {
    /// What is left of this presence in frames that are not certain to be the callers of the next.
    fn doubted(self) -> Self {
        self.clamp(Self::MaybeSkipped, Self::MaybeStale)
    }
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
    may_hold: IdVec<ModuleId, bool>,
    /// Whether it is anything but a module, and so can be inlined.
    seeks_functions: bool,
}

/// The presence of something in every stack.
pub struct Presences {
    by_stack: IdVec<StackId, Presence>,
    is_interpreted: bool,
}

impl Presences {
    /// Whether what is sought may be among the frames that a stack with this `end` has lost. An interpreter's frames are read
    /// whether or not the native stack can be followed.
    pub fn may_be_beyond(&self, end: StackEnd) -> bool {
        end != StackEnd::Complete
            && (!self.is_interpreted || matches!(end, StackEnd::TooDeep | StackEnd::NotTaken))
    }

    /// The presence in `stack`, as the whole stack of a site.
    pub fn of(&self, stack: StackId) -> Presence {
        self.by_stack[stack]
    }
}

impl<'a> Finder<'a> {
    /// A finder that has yet to be told what to [`expect`](Finder::expect).
    pub fn new(tree: &'a CallTree) -> Self {
        Self { tree, may_hold: tree.modules.map(|_| false), seeks_functions: false }
    }

    /// Works out which modules may hold something that is `sought`, and whose frames `matches` accepts.
    ///
    /// A distribution's file is taken to hold it only if it shows there. The user's own may hold anything, except a
    /// function that debug information places in one compilation unit.
    pub fn expect(&mut self, sought: Sought, matches: impl Fn(&NamedFrame) -> bool) {
        if sought == Sought::Module || self.tree.has_only_interpreted(&matches) {
            return;
        }
        self.seeks_functions = true;
        let (tree, mut is_placed) = (self.tree, false);
        let mut shows = tree.modules.map(|_| false);
        for id in tree.all_frames() {
            for frame in tree.frames_at(id).filter(&matches) {
                tree.module_of(id).into_iter().for_each(|module| shows[module] = true);
                is_placed |= frame.file.and_then(|file| file.rsplit_once('.')).is_some_and(|(_, ending)| {
                    UNIT_ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending))
                });
            }
        }
        for &module in &tree.modules_with_frames {
            self.may_hold[module] |= (shows[module] || tree.modules[module].is_own())
                && !(is_placed && sought == Sought::Function);
        }
    }

    /// Looks for the frames that `matches` accepts.
    pub fn search(&self, matches: impl Fn(&NamedFrame) -> bool) -> Presences {
        let (tree, restoration) = (self.tree, &self.tree.restoration);
        if !self.seeks_functions && tree.has_only_interpreted(&matches) {
            let is_match = tree.map_frames(|frame| tree.frames_at(frame).any(|frame| matches(&frame)));
            let by_stack =
                tree.fold(
                    Presence::Absent,
                    |outer, frame| if is_match[frame] { Presence::Present } else { outer },
                );
            return Presences { by_stack, is_interpreted: true };
        }
        let by_frame = tree.map_frames(|frame| {
            let (info, (module_path, svma)) = (&tree.infos[frame], tree.location(frame));
            let may_hide = tree.module_of(frame).is_some_and(|module| {
                let named = &tree.modules[module];
                (self.seeks_functions
                    && info.lacks_inlined_calls
                    && !info.is_tail_call
                    && !named.is_runtime())
                    || (self.may_hold[module] && is_undescribed(info, module_path, named.detail))
            });
            let presence = presence_in(info, module_path, svma, &matches);
            presence.max(if may_hide { Presence::MaybeInlined } else { Presence::Absent })
        });
        let shows = by_frame.contains(&Presence::Present);
        let by_frame = tree.map_frames(|frame| match tree.module_of(frame) {
            Some(module) if shows && tree.modules[module].is_unread() => {
                by_frame[frame].max(Presence::MaybeInUnreadCode)
            }
            _ => by_frame[frame],
        });

        let by_hidden = restoration.hidden.map(|hidden| {
            let module = tree
                .modules_with_frames
                .iter()
                .find(|&&module| tree.modules[module].path == hidden.module_path);
            let may_hold = module.map_or(self.may_hold.contains(&true), |&module| self.may_hold[module]);
            match presence_in(&hidden.info, &hidden.module_path, hidden.svma, &matches) {
                Presence::Absent
                    if may_hold && is_undescribed(&hidden.info, &hidden.module_path, hidden.detail) =>
                {
                    Presence::MaybeInlined
                }
                Presence::Absent => Presence::Absent,
                _ => Presence::MaybeTailCalled,
            }
        });
        let among =
            |hidden: &Vec<HiddenId>| hidden.iter().map(|&id| by_hidden[id]).max().unwrap_or(Presence::Absent);
        let mut by_edge: FxHashMap<_, _> =
            restoration.possible.iter().map(|(&edge, hidden)| (edge, among(hidden))).collect();
        let forwarders: FxHashMap<_, _> =
            restoration.pointer_jumps.iter().map(|(&module, jumps)| (module, among(jumps))).collect();
        // A pointer may lead through any of the user's files, though neither of the two frames is in it.
        let own = forwarders.iter().filter(|&(&module, _)| tree.modules[module].is_own());
        let in_own_files = own.map(|(_, &presence)| presence).max().unwrap_or(Presence::Absent);
        for &(caller, callee) in &restoration.through_pointer {
            let ends = [caller].into_iter().chain(callee);
            let presence = by_edge.entry((caller, callee)).or_insert(Presence::Absent);
            *presence = ends
                .filter_map(|frame| forwarders.get(&tree.module_of(frame)?).copied())
                .fold(in_own_files.max(*presence), Ord::max);
        }
        by_edge.retain(|_, presence| *presence != Presence::Absent);
        // What may lie between `callee` and the innermost native frame of `stack`.
        let inside = |stack, callee| {
            let caller = tree.stacks.frame_ids(stack).find(|&frame| !tree.infos[frame].is_interpreted());
            caller.and_then(|caller| by_edge.get(&(caller, callee)).copied()).unwrap_or(Presence::Absent)
        };

        let mut by_stack = IdVec::from(vec![Presence::Absent; tree.all().len()]);
        for (node, frame, caller) in tree.stacks.calls() {
            let outside = by_stack[StackId::of(caller)].max(inside(caller, Some(frame)));
            let is_doubted =
                tree.infos[frame].has_uncertain_caller() && tree.stacks.innermost(caller).is_some();
            by_stack[StackId::of(node)] =
                by_frame[frame].max(if is_doubted { outside.doubted() } else { outside });
        }
        for (node, ..) in tree.stacks.calls() {
            by_stack[StackId::of(node)] = by_stack[StackId::of(node)].max(inside(node, None));
        }
        Presences { by_stack, is_interpreted: false }
    }
}

impl CallTree {
    /// Whether `matches` accepts interpreted frames, and no others. No compiler can have hidden those.
    fn has_only_interpreted(&self, matches: impl Fn(&NamedFrame) -> bool) -> bool {
        let has = |is_interpreted: bool| {
            let frames =
                self.all_frames().filter(|&frame| self.infos[frame].is_interpreted() == is_interpreted);
            frames.flat_map(|frame| self.frames_at(frame)).any(|frame| matches(&frame))
        };
        has(true) && !has(false)
    }
}

impl super::NamedModule {
    /// Whether its calls could not be followed, so that any of its frames may hide a tail call.
    fn is_unread(&self) -> bool {
        (self.lacks_code || self.detail == Detail::Unavailable) && !self.is_runtime()
    }

    /// Whether it is of the user's own build.
    fn is_own(&self) -> bool {
        !memline_runtimes::is_installed(&self.path) && !self.is_runtime()
    }
}

/// Whether functions may have been inlined at the frame of `info`, with nothing to say so.
fn is_undescribed(info: &FrameInfo, module_path: &str, detail: Detail) -> bool {
    let outermost = info.named(&info.frames[info.frames.len() - 1], module_path, 0);
    let name = outermost.function.unwrap_or_default();
    // Beside code with debug information, these are a compiler's thunks, and a runtime that is linked statically.
    let is_foreign = || detail == Detail::Lines && (outermost.is_runtime() || name.contains("thunk"));
    outermost.file.is_none()
        && info.identity != Identity::Renamed
        && !START_FILES.contains(&name)
        && !is_foreign()
}

fn presence_in(
    info: &FrameInfo,
    module_path: &str,
    svma: u64,
    matches: &impl Fn(&NamedFrame) -> bool,
) -> Presence {
    let (mut is_certain, mut is_possible) = (false, false);
    for source in &info.frames {
        let frame = info.named(source, module_path, svma);
        let is_named =
            |name: &'_ String| matches(&NamedFrame { function: Some(name), aliases: &[], ..frame });
        let is_match = matches(&frame);
        is_certain |= is_match && source.identical.iter().all(is_named);
        is_possible |= is_match || source.identical.iter().any(is_named);
    }
    let folded = || info.folded.iter().map(|source| matches(&info.named(source, module_path, svma)));
    if is_certain && (info.identity != Identity::Unknown || folded().all(|is_match| is_match)) {
        Presence::Present
    } else if is_possible || folded().any(|is_match| is_match) {
        Presence::MaybeFolded
    } else {
        Presence::Absent
    }
}
