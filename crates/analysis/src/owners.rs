//! Groups sites by the line of the program's own code that is answerable for them.
//!
//! A stack usually starts in a container, a runtime or a wrapper such as `xmalloc`, which every other
//! stack passes through too. Its *owner* is the innermost frame that is none of those, and that is as
//! close to the user's own build as the stack gets.

pub(crate) use memline_runtimes::is_runtime_module;
use rustc_hash::FxHashMap;

use crate::text::file_name;
use crate::{
    Analysis, Api, CallTree, Cost, FrameId, IdVec, Kind, Language, NamedFrame, Site, StackId, Totals,
};

/// A wrapper is only taken for one if at most this many of the program's frames lie inside it.
const MAX_FRAMES_INSIDE_WRAPPER: usize = 2;

const DEPENDENCY_SOURCES: [&str; 2] = ["/.cargo/registry/", "/.cargo/git/"];
const WRAPPER_ENDINGS: [&str; 4] = ["alloc", "strdup", "strndup", "memdup"];
const WRAPPER_WORDS: [&str; 8] =
    ["allocate", "reallocate", "do", "aligned", "buffer", "heap", "memory", "slow"];

/// Whose code a frame is in, from the furthest from the user to the closest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// The C, C++, Fortran or Rust runtime.
    Runtime,
    /// Code that has no name.
    Nameless,
    /// A package or a dependency.
    Installed,
    /// The user's own build.
    Own,
}

fn origin(frame: &NamedFrame) -> Origin {
    let source_has =
        |parts: &[&str]| frame.file.is_some_and(|file| parts.iter().any(|part| file.contains(part)));
    let function = frame.function;
    if is_runtime_module(frame.module())
        || source_has(&memline_runtimes::SOURCES)
        || function.is_some_and(memline_runtimes::is_runtime_function)
        || frame.language == Language::Generated && function.is_none_or(memline_runtimes::is_generated_stub)
    {
        Origin::Runtime
    } else if function.is_none() {
        Origin::Nameless
    } else if memline_runtimes::is_installed(frame.module_path)
        || memline_runtimes::is_python(frame.module())
        || source_has(&DEPENDENCY_SOURCES)
    {
        Origin::Installed
    } else {
        Origin::Own
    }
}

/// Whether the function's name says that it only allocates for others, as `xmalloc` and `AllocateHeap` do.
fn is_wrapper(frame: &NamedFrame) -> bool {
    let Some(name) = frame.bare_function() else { return false };
    let name = name.rsplit("::").next().unwrap_or(name);
    let mut spaced = String::new();
    for character in name.chars().take_while(|&character| character != '<') {
        if character.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push('_');
        }
        spaced.push(character);
    }
    let spaced = spaced.to_ascii_lowercase();
    let words = || spaced.split('_').filter(|word| !word.is_empty());
    words().any(|word| {
        WRAPPER_ENDINGS.iter().any(|ending| word.trim_end_matches(char::is_numeric).ends_with(ending))
    }) || (spaced.contains("allocate") && words().all(|word| WRAPPER_WORDS.contains(&word)))
}

/// The sites that one line of code is answerable for.
pub struct Owner<'a> {
    /// The line that is answerable. It is `None` for stacks with no frames at all.
    pub frame: Option<NamedFrame<'a>>,
    /// The sum of its sites.
    pub totals: Totals,
    /// How many sites it has.
    pub site_count: usize,
    /// The costliest of its sites.
    pub main_site: Site,
    /// The API whose driver took the memory of `main_site` for itself.
    pub driver: Option<Api>,
    /// In the stack of `main_site`, the frame that the owner calls, if it does not call the allocator itself.
    pub callee: Option<NamedFrame<'a>>,
    /// Whether `callee` is the runtime's.
    pub callee_is_runtime: bool,
    /// In the stack of `main_site`, the frames outside the owner, without the runtime's.
    pub callers: Vec<NamedFrame<'a>>,
}

/// What grouping needs to know of a frame, worked out once for each.
#[derive(Clone, Copy)]
struct FrameClass {
    origin: Origin,
    is_wrapper: bool,
    /// Equal for frames on the same line of the same function.
    line: u32,
}

/// The classes of all frames in a tree.
struct FrameClasses<'a> {
    stacks: &'a CallTree,
    by_frame: IdVec<FrameId, Vec<FrameClass>>,
    /// The origin that is closest to the user, of any frame.
    best: Origin,
}

impl<'a> FrameClasses<'a> {
    fn new(stacks: &'a CallTree) -> Self {
        let mut lines = FxHashMap::default();
        let mut class_of = |frame: NamedFrame<'a>| {
            let offset = if frame.function.is_none() { frame.offset } else { 0 };
            let next = lines.len() as u32;
            let line = *lines
                .entry((frame.function, frame.file, frame.line, file_name(frame.module_path), offset))
                .or_insert(next);
            FrameClass { origin: origin(&frame), is_wrapper: is_wrapper(&frame), line }
        };
        let by_frame = stacks.map_frames(|frame| Vec::from_iter(stacks.frames_at(frame).map(&mut class_of)));
        let best = by_frame.iter().flatten().map(|frame| frame.origin).max().unwrap_or(Origin::Runtime);
        Self { stacks, by_frame, best }
    }

    /// The owner's place among the frames of `stack`, and its line.
    fn owner(&self, stack: StackId) -> Option<(usize, u32)> {
        let frames = || self.stacks.frame_ids(stack).flat_map(|frame| &self.by_frame[frame]).enumerate();
        let (mut first, mut since_wrapper) = (0, 0);
        for (index, frame) in frames().filter(|(_, frame)| frame.origin != Origin::Runtime) {
            (first, since_wrapper) =
                if frame.is_wrapper { (index + 1, 0) } else { (first, since_wrapper + 1) };
            if since_wrapper > MAX_FRAMES_INSIDE_WRAPPER {
                break;
            }
        }
        let innermost_best = |first: usize| {
            let mut best: Option<(usize, &FrameClass)> = None;
            for (index, frame) in frames().skip(first) {
                if best.is_none_or(|(_, best)| frame.origin > best.origin) {
                    best = Some((index, frame));
                    if frame.origin == self.best {
                        break;
                    }
                }
            }
            best
        };
        // A wrapper with only the runtime outside it, such as a thread's function, is the owner after all.
        let outside =
            innermost_best(first).filter(|(_, frame)| first == 0 || frame.origin != Origin::Runtime);
        outside.or_else(|| innermost_best(0)).map(|(index, frame)| (index, frame.line))
    }

    fn describe(&self, main_site: Site, totals: Totals, site_count: usize) -> Owner<'a> {
        let mut frames = self.stacks.frames(main_site.stack);
        let index = self.owner(main_site.stack).map_or(0, |(index, _)| index);
        let callee = frames.by_ref().take(index).filter(|frame| frame.function.is_some()).last();
        let frame = frames.next();
        let is_runtime = |frame: &NamedFrame| origin(frame) == Origin::Runtime;
        let all_runtime = frame.as_ref().is_some_and(is_runtime);
        let callers = frames.filter(|frame| all_runtime || !is_runtime(frame)).collect();
        let callee_is_runtime = callee.as_ref().is_some_and(is_runtime);
        let driver = self.stacks.driver_of(&main_site);
        Owner { frame, totals, site_count, main_site, driver, callee, callee_is_runtime, callers }
    }
}

/// Finds the owners of sites one at a time.
pub struct OwnerFinder<'a>(FrameClasses<'a>);

impl<'a> OwnerFinder<'a> {
    /// For the sites whose stacks are in `stacks`.
    pub fn new(stacks: &'a CallTree) -> Self {
        Self(FrameClasses::new(stacks))
    }

    /// A number that is equal for stacks with the same owner.
    pub fn line(&self, stack: StackId) -> Option<u32> {
        self.0.owner(stack).map(|(_, line)| line)
    }

    /// The owner's place among the frames of `stack`, from the innermost.
    pub fn place(&self, stack: StackId) -> Option<usize> {
        self.0.owner(stack).map(|(place, _)| place)
    }

    /// The owner of `site`.
    pub fn describe(&self, site: Site) -> Owner<'a> {
        self.0.describe(site, site.totals, 1)
    }
}

impl NamedFrame<'_> {
    /// Whether it is the code of a language's runtime, which may be compiled into the program.
    pub fn is_runtime(&self) -> bool {
        origin(self) == Origin::Runtime
    }

    /// Whether it is in one of the runtimes' own libraries.
    pub fn is_in_runtime_module(&self) -> bool {
        is_runtime_module(self.module())
    }
}

impl Analysis {
    /// The `count` owners of `kind` that rank highest by `cost`; then how many more have some of that
    /// cost, and their sum.
    pub fn owners(&self, kind: Kind, cost: Cost, count: usize) -> (Vec<Owner<'_>>, usize, Totals) {
        let classes = FrameClasses::new(&self.stacks);
        let mut groups = FxHashMap::<_, (Site, Totals, usize)>::default();
        for site in self.sites.with_cost(|other| kind.includes(other), cost) {
            let line = classes.owner(site.stack).map(|(_, line)| line);
            let (main_site, totals, site_count) = groups
                .entry((line, site.backing, self.stacks.driver_of(&site)))
                .or_insert((site, Totals::default(), 0));
            if cost.of(&site.totals) > cost.of(&main_site.totals) {
                *main_site = site;
            }
            *totals += site.totals;
            *site_count += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|(site, totals, _)| (std::cmp::Reverse(cost.rank(totals)), site.stack));
        let rest = groups.split_off(count.min(groups.len()));
        let owners =
            groups.into_iter().map(|(site, totals, site_count)| classes.describe(site, totals, site_count));
        (owners.collect(), rest.len(), rest.iter().map(|&(_, totals, _)| totals).sum())
    }

    /// The owner of each of `stacks`, taken as a site with no figures.
    pub fn owners_of(&self, stacks: impl IntoIterator<Item = StackId>) -> Vec<Owner<'_>> {
        let classes = FrameClasses::new(&self.stacks);
        let site = |stack| Site::bare(Kind::Heap, stack);
        stacks.into_iter().map(|stack| classes.describe(site(stack), Totals::default(), 1)).collect()
    }
}
