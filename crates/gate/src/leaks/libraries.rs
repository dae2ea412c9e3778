//! Recognises what MPI, the GPU drivers and allocators keep until exit.
//!
//! A stack is read from its outer end. A library is entered by a call of the program's, by a thread of its own or by its
//! constructor, and is left again where it calls back into the program. What is allocated inside is the library's,
//! unless it is part of an object that the program should have freed.

use memline_analysis::{CallTree, FrameId, IdVec, ModuleId, Process, StackId};
use memline_runtimes::libraries::{self, Call, Family, Frees, Library};
use rustc_hash::FxHashMap;

/// Whose code a frame is in.
#[derive(Clone, Copy)]
enum FrameRole {
    /// A language's runtime, which works for its caller.
    Runtime,
    /// The dynamic loader, which runs constructors and destructors.
    Loader,
    /// The executable, or an interpreter's script.
    Program,
    /// A shared library that no rule names.
    Unknown,
    Library {
        library: Library,
        /// What the function does, if it is one of the library's interface.
        call: Option<Call>,
        /// Whether the function makes lasting state.
        makes_state: bool,
    },
}

/// Where the frames that have been read so far have led.
#[derive(Clone, Copy)]
enum Position {
    /// To the start of a thread, a constructor or a destructor.
    Start,
    Program,
    Inside(Visit),
}

/// The frames between an entry into a library and the allocator.
#[derive(Clone, Copy)]
struct Visit {
    family: Family,
    /// The outermost function of an interface.
    call: Option<Call>,
    /// Whether the frames so far show that this is no part of an object.
    is_own_state: bool,
    /// Whether the innermost library so far calls the program's callbacks.
    may_call_back: bool,
    /// What the innermost library so far frees.
    frees: Frees,
}

impl Visit {
    /// A visit that has reached no frame yet.
    fn new(family: Family, is_own_state: bool) -> Self {
        Self { family, call: None, is_own_state, may_call_back: false, frees: Frees::Unknown }
    }

    /// Whether what it allocates is the library's.
    fn keeps(self) -> bool {
        // A call through a pointer loses its name to a tail call. MPI's start-up has other names to go by, and PoCL's has none.
        let unnamed = if self.family == Family::Mpi { Call::Creation } else { Call::Operation };
        match self.frees {
            Frees::All => false,
            Frees::Objects => self.is_own_state || self.call.unwrap_or(unnamed) != Call::Creation,
            Frees::Unknown => true,
        }
    }
}

/// The built-in suppressions for these libraries, for the stacks of one profile.
pub(super) struct LibraryRules<'a> {
    stacks: &'a CallTree,
    roles: IdVec<FrameId, FrameRole>,
    /// For each process, in their order.
    uses: Vec<Use>,
}

/// What one process has to do with the libraries.
struct Use {
    /// The families that it has loaded. A dependency does not show that its family is there, but an allocator does.
    loaded: Vec<Family>,
    /// The family that the whole process works for.
    helper_of: Option<Family>,
}

impl<'a> LibraryRules<'a> {
    pub(super) fn new(stacks: &'a CallTree, processes: &[Process]) -> Self {
        let by_pid: FxHashMap<_, _> =
            processes.iter().map(|process| ((&process.host, process.pid), process)).collect();
        let mut libraries = FxHashMap::default();
        let mut library_of = |module| *libraries.entry(module).or_insert_with(|| library_in(stacks, module));
        let mut use_of = |process: &Process| {
            let parent = by_pid.get(&(&process.host, process.parent_pid));
            let parent_files =
                parent.iter().flat_map(|parent| &parent.modules).map(|&id| stacks.module_name(id));
            let executable = process.executable.as_deref().and_then(|path| path.rsplit('/').next());
            let known = process.modules.iter().filter_map(|&id| library_of(id));
            Use {
                loaded: known
                    .filter(|one| one.is_interface || one.family == Family::Allocator)
                    .map(|one| one.family)
                    .collect(),
                helper_of: executable.and_then(|name| libraries::helper_process(name, parent_files)),
            }
        };
        let uses: Vec<_> = processes.iter().map(&mut use_of).collect();
        let is_used = uses.iter().any(|one| !one.loaded.is_empty());
        let role_of = |frame| role(stacks, frame, stacks.module_of(frame).and_then(&mut library_of));
        Self { stacks, roles: if is_used { stacks.map_frames(role_of) } else { IdVec::default() }, uses }
    }

    /// The family that keeps the blocks of `stack` for itself, in the process with this `number`.
    pub(super) fn keeper_of(&self, number: usize, stack: StackId) -> Option<Family> {
        let Use { loaded, helper_of } = &self.uses[number];
        if helper_of.is_some() || loaded.is_empty() {
            return *helper_of;
        }
        let frames: Vec<_> = self.stacks.certain_frame_ids(stack).collect();
        let roles = frames.into_iter().rev().map(|frame| self.roles[frame]);
        let start = if self.stacks.is_certain(stack) { Position::Start } else { Position::Program };
        match roles.fold(start, |position, role| step(position, role, loaded)) {
            Position::Inside(visit) if visit.keeps() => Some(visit.family),
            _ => None,
        }
    }
}

/// Where a frame with `role` leads from `position`, in a process that has `loaded` these families.
fn step(position: Position, role: FrameRole, loaded: &[Family]) -> Position {
    match (position, role) {
        (_, FrameRole::Runtime) => position,
        // An allocator works for its caller too.
        (Position::Inside(_), FrameRole::Library { library, .. }) if library.family == Family::Allocator => {
            position
        }
        (_, FrameRole::Program) => Position::Program,
        // The library loads a plugin.
        (Position::Inside(visit), FrameRole::Loader) => Position::Inside(Visit {
            is_own_state: true,
            may_call_back: false,
            frees: Frees::Unknown,
            ..visit
        }),
        (_, FrameRole::Loader) => Position::Start,
        (Position::Inside(visit), FrameRole::Unknown)
            if !visit.may_call_back || visit.call == Some(Call::StartUp) =>
        {
            Position::Inside(Visit { may_call_back: false, frees: Frees::Unknown, ..visit })
        }
        (_, FrameRole::Unknown) => Position::Program,
        (_, FrameRole::Library { library, call, makes_state }) => {
            let visit = match position {
                Position::Inside(visit) => visit,
                // A thread of the program's may have entered the interface by a tail call.
                Position::Start if loaded.contains(&library.family) => {
                    Visit::new(library.family, call.is_none())
                }
                Position::Program if library.is_interface => Visit::new(library.family, false),
                _ => return Position::Program,
            };
            Position::Inside(Visit {
                family: visit.family,
                call: visit.call.or(call),
                is_own_state: visit.is_own_state || makes_state,
                may_call_back: library.is_interface,
                frees: library.frees,
            })
        }
    }
}

fn role(stacks: &CallTree, frame: FrameId, library: Option<Library>) -> FrameRole {
    let frames = stacks.frames_at(frame);
    let names = || frames.clone().filter_map(|frame| frame.bare_function());
    let is_shared = stacks.module_of(frame).is_some_and(|module| !stacks.module(module).is_executable);
    if let Some(library) = library.filter(|_| is_shared).or_else(|| names().find_map(Library::by_function)) {
        let call = names().filter_map(|name| Call::by_function(library.family, name)).last();
        FrameRole::Library { library, call, makes_state: names().any(libraries::makes_state) }
    } else if frames.clone().any(|frame| frame.module().starts_with("ld-linux")) {
        FrameRole::Loader
    } else if frames.clone().all(|frame| frame.is_runtime()) {
        FrameRole::Runtime
    } else if is_shared {
        FrameRole::Unknown
    } else {
        FrameRole::Program
    }
}

fn library_in(stacks: &CallTree, module: ModuleId) -> Option<Library> {
    let named = Library::by_file(stacks.module_name(module));
    let is_driver = stacks.module(module).driver_api != 0;
    named.filter(|library| library.is_interface || !is_driver).or(is_driver.then_some(Library::DRIVER))
}
