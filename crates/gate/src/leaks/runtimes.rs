//! Recognises what the C, C++, Fortran, OpenMP and Rust runtimes keep until exit.
//!
//! Only the runtime's frames between the allocator and the program's innermost one are looked at, so what a callback, a
//! constructor or a parallel loop allocates stays the program's. A block counts as kept only if a rule names it:
//! `strdup` and `fopen` allocate inside the C library too, and hand the block over.

use memline_analysis::{CallTree, FrameId, IdVec, Kind, NamedFrame, Site, StackId};
use memline_runtimes::builtin_suppressions::{
    self, C_STATE, Extent, LOCALES, OPENMP_MODULES, RUST, Rule, matches,
};
use rustc_hash::FxHashSet;

const LOADER: &str = "the dynamic loader and the runtimes' start-up";
const OPENMP: &str = "OpenMP's thread pool";

/// These hand over the block that they allocate themselves, and keep what their callees allocate.
const LOCALE_LOADERS: [&str; 2] = ["newlocale", "gconv_open"];

/// These hand over a block, inside functions that otherwise keep theirs. A string stream grows while a number is formatted.
const RETURN_THEIR_BLOCK: [&str; 4] =
    ["^std::*basic_stringbuf<", "^std::locale::name", "^IO_str_overflow$", "^IO_wstr_overflow$"];

/// What one frame says about the blocks that are allocated at it or below it.
#[derive(Clone, Copy)]
enum FrameRole {
    /// The frame is the program's, or hands blocks to the program.
    Program,
    /// The frame is the runtime's, and says nothing.
    Neutral,
    Keeps(Rule),
    /// The frame keeps what its callees allocate.
    KeepsBelow(&'static str),
    /// The frame is the dynamic loader's, which also runs the runtimes' constructors.
    Loader,
    /// The frame is the dynamic loader's or the C library's, and starts a thread.
    ThreadStart,
    /// The frame is OpenMP's, whose allocator for the program may lie further out.
    OpenMp,
    /// The frame is the C library's, and has no name for want of debug symbols.
    Nameless,
    /// The frame is in Rust's cache of debug information, whose own frames are those of other crates.
    Symbolizer,
}

fn role(frames: &[NamedFrame]) -> FrameRole {
    let names = || {
        frames.iter().filter_map(NamedFrame::bare_function).map(|name| name.trim_start_matches(['_', '<']))
    };
    let has = |patterns: &[&str]| names().any(|name| patterns.iter().any(|pattern| matches(pattern, name)));
    let module = frames[0].module();
    // A header under /usr/include can be any library's, and its functions can have any names.
    let may_keep = |name: &str| frames[0].is_in_runtime_module() || name.starts_with("std::");
    if has(&["^std::backtrace_rs::symbolize::"]) {
        FrameRole::Symbolizer
    } else if has(&["^GLOBAL__sub_I_eh_alloc"]) {
        // The C++ runtime's reserve for exceptions, where that runtime is linked statically.
        FrameRole::Keeps(Rule::all(LOADER))
    } else if OPENMP_MODULES.iter().any(|start| module.starts_with(start)) {
        if has(&builtin_suppressions::OPENMP_ALLOCATORS) { FrameRole::Program } else { FrameRole::OpenMp }
    } else if frames[0].is_in_runtime_module() && names().any(builtin_suppressions::starts_thread) {
        FrameRole::ThreadStart
    } else if module.starts_with("ld-linux") {
        FrameRole::Loader
    } else if !frames.iter().all(NamedFrame::is_runtime) || has(&["__rust_begin_short_backtrace"]) {
        // A runtime's function may be inlined into the program's.
        let inner = frames.iter().take_while(|frame| frame.is_runtime()).count();
        match (1..frames.len()).contains(&inner).then(|| role(&frames[..inner])) {
            Some(keeps @ FrameRole::Keeps(_)) => keeps,
            _ => FrameRole::Program,
        }
    } else if has(&RETURN_THEIR_BLOCK) {
        FrameRole::Program
    } else if let Some(rule) =
        names().filter(|name| may_keep(name)).find_map(builtin_suppressions::by_function)
    {
        FrameRole::Keeps(rule)
    } else if has(&["^std::thread::scoped::scope"]) && frames[0].file.is_some() {
        // A scope's threads may outlast `main`. Without debug information, this frame may be the program's closure.
        FrameRole::Keeps(Rule::all(RUST))
    } else if names().any(|name| LOCALE_LOADERS.contains(&name)) {
        FrameRole::KeepsBelow(LOCALES)
    } else if module.starts_with("libc.so") && names().next().is_none() {
        FrameRole::Nameless
    } else {
        FrameRole::Neutral
    }
}

/// Whether what is left at `site` may be kept by Rust's standard library, in a file that has no names to tell that by.
pub(super) fn may_be_rusts(stacks: &CallTree, site: &Site) -> bool {
    let modules = stacks.frame_ids(site.stack).filter_map(|frame| stacks.module_of(frame));
    let mut outside_runtimes =
        modules.filter(|&module| !memline_runtimes::is_runtime_module(stacks.module_name(module)));
    site.kind == Kind::Heap
        && site.totals.live_bytes <= builtin_suppressions::RUST_SITE_MAX_BYTES
        && outside_runtimes.next().is_some_and(|module| stacks.is_stripped_rust(module))
}

/// The built-in suppressions for the runtimes, for the stacks of one profile.
pub(super) struct RuntimeRules<'a> {
    stacks: &'a CallTree,
    roles: IdVec<FrameId, FrameRole>,
    has_symbolizer: bool,
    /// The program's calls into nameless code of the C library that left blocks in that code's callees.
    stateful_calls: FxHashSet<StackId>,
}

impl<'a> RuntimeRules<'a> {
    pub(super) fn new(stacks: &'a CallTree) -> Self {
        let roles = stacks.map_frames(|frame_id| role(&stacks.frames_at(frame_id).collect::<Vec<_>>()));
        let has_symbolizer = roles.iter().any(|role| matches!(role, FrameRole::Symbolizer));
        Self { stacks, roles, has_symbolizer, stateful_calls: FxHashSet::default() }
    }

    /// Takes note of the stacks that hold blocks in one process, before any of them is asked about.
    pub(super) fn survey(&mut self, live: impl Iterator<Item = StackId>) {
        let stateful_call = |stack| {
            let (call, depth) = self.nameless_call(stack)?;
            let (innermost, _) = self.stacks.split(stack)?;
            builtin_suppressions::shows_state(depth, !matches!(self.roles[innermost], FrameRole::Nameless))
                .then_some(call)
        };
        self.stateful_calls = live.filter_map(stateful_call).collect();
    }

    /// If `stack` enters the runtime at nameless code: the stack of the caller, and the count of frames inside it.
    fn nameless_call(&self, mut stack: StackId) -> Option<(StackId, usize)> {
        let (mut depth, mut entry) = (0, FrameRole::Neutral);
        while let Some((frame_id, caller)) = self.stacks.split(stack) {
            match self.roles[frame_id] {
                FrameRole::Program => return matches!(entry, FrameRole::Nameless).then_some((stack, depth)),
                // The function that was called is known, but not by every name that keeps something.
                _ if self.stacks.frames_at(frame_id).all(|frame| frame.tail_call) => stack = caller,
                role => (depth, entry, stack) = (depth + 1, role, caller),
            }
        }
        None
    }

    /// What a runtime keeps in the blocks of `stack`, if they are a runtime's.
    pub(super) fn rule_for(&self, stack: StackId) -> Option<Rule> {
        let is_stateful =
            || self.nameless_call(stack).is_some_and(|(call, _)| self.stateful_calls.contains(&call));
        self.named_rule_for(stack).or_else(|| is_stateful().then_some(Rule::all(C_STATE)))
    }

    /// The rule for `stack` that the names of its functions and files give. It needs no survey.
    pub(super) fn named_rule_for(&self, stack: StackId) -> Option<Rule> {
        let roles = || self.stacks.certain_frame_ids(stack).map(|frame_id| (frame_id, self.roles[frame_id]));
        if self.has_symbolizer && roles().any(|(_, role)| matches!(role, FrameRole::Symbolizer)) {
            return Some(Rule::all(RUST));
        }
        let (mut found, mut is_in_runtime_files) = (None, true);
        for (depth, (frame_id, role)) in roles().enumerate() {
            match role {
                FrameRole::Keeps(rule) => return Some(rule),
                FrameRole::KeepsBelow(what) if depth > 0 => return Some(Rule::all(what)),
                FrameRole::Loader | FrameRole::ThreadStart if is_in_runtime_files => {
                    let mut outward = roles().skip(depth).map(|(_, role)| role);
                    match outward.find(|role| !matches!(role, FrameRole::Loader)) {
                        Some(FrameRole::ThreadStart) => {
                            return Some(Rule { what: LOADER, extent: Extent::ThreadTable });
                        }
                        _ => return Some(Rule::all(LOADER)),
                    }
                }
                FrameRole::OpenMp if is_in_runtime_files => found = Some(OPENMP),
                FrameRole::Program => {
                    let frame = self.stacks.frames_at(frame_id).next()?;
                    found = found
                        .filter(|_| !OPENMP_MODULES.iter().any(|start| frame.module().starts_with(start)));
                    break;
                }
                _ => {
                    is_in_runtime_files &=
                        self.stacks.frames_at(frame_id).all(|frame| frame.is_in_runtime_module())
                }
            }
        }
        found.map(Rule::all)
    }
}
