//! Groups sites by the line of the program's own code that is answerable for them.
//!
//! A stack usually starts in a container, a runtime or a wrapper such as `xmalloc`, which every other
//! stack passes through too. Its *owner* is the innermost frame that is none of those, and that is as
//! close to the user's own build as the stack gets.

mod grouping;
mod origin;
mod via;

use std::hash::BuildHasher;

use memline_runtimes::frameworks::Operator;
pub(crate) use memline_runtimes::is_runtime_module;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::grouping::{GroupBy, Groups};
use self::origin::{Origin, is_wrapper};
pub use self::via::Via;
use crate::text::file_name;
use crate::{
    Analysis, Api, CallTree, Cost, FrameId, Holders, IdVec, Kind, Language, NamedFrame, Site, StackId, Totals,
};

/// A wrapper is only taken for one if at most this many of the program's frames lie inside it.
const MAX_FRAMES_INSIDE_WRAPPER: usize = 2;
/// No report shows more callers under an owner.
const MAX_PATH_CALLERS: usize = 3;

/// The sites that one line of code is answerable for.
pub struct Owner<'a> {
    /// The line that is answerable. It is `None` for stacks with no frames at all.
    pub frame: Option<NamedFrame<'a>>,
    /// What its sites have in common, if that is not a line or a function. `frame` is then the owner of `main_site`.
    pub title: Option<String>,
    /// The sum of its sites.
    pub totals: Totals,
    /// How many sites it has.
    pub site_count: usize,
    /// The costliest site of its costliest part. The parts of a line are the paths that lead to it, and those of a coarser group
    /// are its lines.
    pub main_site: Site,
    /// The cost of that part, if there are others.
    pub main_cost: Option<u64>,
    /// The API whose driver took the memory of `main_site` for itself.
    pub driver: Option<Api>,
    /// In the stack of `main_site`, the frame that the owner calls, if it does not call the allocator itself.
    pub callee: Option<NamedFrame<'a>>,
    /// Whether `callee` is a runtime's or an interpreter's.
    pub callee_is_runtime: bool,
    /// In the stack of `main_site`, the Python library or the operator that the owner calls, if it calls one.
    pub via: Option<Via<'a>>,
    /// In the stack of `main_site`, the frames outside the owner, without a runtime's or an interpreter's.
    pub callers: Vec<NamedFrame<'a>>,
}

/// What grouping needs to know of a frame, worked out once for each.
#[derive(Clone, Copy)]
struct FrameClass {
    origin: Origin,
    is_wrapper: bool,
    is_interpreted: bool,
    /// Equal for frames on the same line of the same function.
    line: u32,
}

/// Finds the owners of the stacks of one tree.
pub struct OwnerFinder<'a> {
    stacks: &'a CallTree,
    by_frame: IdVec<FrameId, Vec<FrameClass>>,
    /// A frame on each [line](FrameClass::line), with the operator that it dispatches.
    lines: Vec<(NamedFrame<'a>, Option<Operator<'a>>)>,
    /// The origin that is closest to the user, of any frame.
    best: Origin,
}

impl<'a> OwnerFinder<'a> {
    /// For the sites whose stacks are in `stacks`.
    pub fn new(stacks: &'a CallTree) -> Self {
        let (mut lines, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut class_of = |frame: NamedFrame<'a>| {
            let offset = if frame.function.is_none() { frame.offset } else { 0 };
            let key = (frame.function, frame.file, frame.line, file_name(frame.module_path), offset);
            let line = *numbers.entry(key).or_insert_with(|| {
                lines.push((frame, frame.operator()));
                lines.len() as u32 - 1
            });
            let is_interpreted = frame.language == Language::Python;
            FrameClass { origin: Origin::of(&frame), is_wrapper: is_wrapper(&frame), is_interpreted, line }
        };
        let by_frame = stacks.map_frames(|frame| Vec::from_iter(stacks.frames_at(frame).map(&mut class_of)));
        let best = by_frame.iter().flatten().map(|frame| frame.origin).max().unwrap_or(Origin::Runtime);
        Self { stacks, by_frame, lines, best }
    }

    fn classes(&self, stack: StackId) -> impl Iterator<Item = &FrameClass> {
        self.stacks.frame_ids(stack).flat_map(|frame| &self.by_frame[frame])
    }

    /// The operator of a framework that asked for the memory of `stack`: the outermost that has no Python frame inside it.
    pub fn operator(&self, stack: StackId) -> Option<Operator<'a>> {
        let native = self.classes(stack).take_while(|frame| !frame.is_interpreted);
        self.lines[native.filter(|frame| frame.origin == Origin::Operator).last()?.line as usize].1
    }

    /// The owner's place among the frames of `stack`, and its line.
    fn owner(&self, stack: StackId) -> Option<(usize, u32)> {
        let frames = || self.classes(stack).enumerate();
        let (mut first, mut since_wrapper) = (0, 0);
        let native = frames().take_while(|(_, frame)| !frame.is_interpreted);
        for (index, frame) in native.filter(|(_, frame)| frame.origin != Origin::Runtime) {
            (first, since_wrapper) =
                if frame.is_wrapper { (index + 1, 0) } else { (first, since_wrapper + 1) };
            if since_wrapper > MAX_FRAMES_INSIDE_WRAPPER {
                break;
            }
        }
        let innermost_best = |first: usize| {
            let mut best: Option<(usize, &FrameClass)> = None;
            for (index, frame) in frames().skip(first) {
                // One operator calls others, and the outermost is the one that was asked for.
                let is_operator = frame.origin == Origin::Operator;
                if best.is_none_or(|(_, best)| {
                    frame.origin > best.origin || is_operator && best.origin == frame.origin
                }) {
                    best = Some((index, frame));
                    if frame.origin == self.best && !is_operator {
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

    /// A number that is equal for stacks with the same owner.
    pub fn line(&self, stack: StackId) -> Option<u32> {
        self.owner(stack).map(|(_, line)| line)
    }

    /// The owner's place among the frames of `stack`, from the innermost.
    pub fn place(&self, stack: StackId) -> Option<usize> {
        self.owner(stack).map(|(place, _)| place)
    }

    /// The line of the owner of `stack`, and a hash of the first `callers` distinct lines above it that a report shows.
    pub fn path(&self, stack: StackId, callers: usize) -> (Option<u32>, u64) {
        let Some((place, line)) = self.owner(stack) else { return (None, 0) };
        let (mut lines, mut count) = ([line; MAX_PATH_CALLERS + 1], 1);
        let has_python = callers != 0 && self.classes(stack).any(|frame| frame.is_interpreted);
        let shown = self.classes(stack).skip(place + 1).filter(|frame| frame.origin.is_telling(has_python));
        for frame in shown {
            if count > callers.min(MAX_PATH_CALLERS) {
                break;
            } else if !lines[..count].contains(&frame.line) {
                (lines[count], count) = (frame.line, count + 1);
            }
        }
        (Some(line), FxBuildHasher.hash_one(lines))
    }

    /// The owner of `main_site`, taken as its only site.
    pub fn describe(&self, main_site: Site) -> Owner<'a> {
        let mut frames = self.stacks.frames(main_site.stack);
        let index = self.place(main_site.stack).unwrap_or(0);
        let inside: Vec<_> = frames.by_ref().take(index).collect();
        let frame = frames.next();
        let is_python = frame.is_some_and(|frame| frame.language == Language::Python);
        let is_callee =
            |callee: &&NamedFrame| callee.function.is_some() && !(is_python && callee.is_plumbing());
        let callee = inside.iter().rfind(is_callee).copied();
        let has_python = self.classes(main_site.stack).any(|frame| frame.is_interpreted);
        let is_telling = |frame: &NamedFrame| Origin::of(frame).is_telling(has_python);
        let all_plumbing = frame.as_ref().is_some_and(NamedFrame::is_plumbing);
        Owner {
            frame,
            title: None,
            totals: main_site.totals,
            site_count: 1,
            main_site,
            main_cost: None,
            driver: self.stacks.driver_of(&main_site),
            callee,
            callee_is_runtime: callee.as_ref().is_some_and(NamedFrame::is_plumbing),
            via: Via::of(
                &inside,
                is_python,
                self.operator(main_site.stack).filter(|_| frame.is_some_and(|it| it.operator().is_none())),
            ),
            callers: frames.filter(|frame| all_plumbing || is_telling(frame)).collect(),
        }
    }
}

impl Analysis {
    /// The `count` owners of `kind` that rank highest by `cost`; then how many more have some of that
    /// cost, and their sum.
    pub fn owners(&self, kind: Kind, cost: Cost, count: usize) -> (Vec<Owner<'_>>, usize, Totals) {
        let Groups { owners, more, rest, .. } = self.groups(kind, cost, GroupBy::Line, (count, 0));
        (owners, more, rest)
    }

    /// The owners of the sites among `holders`, the largest first, with what they held as their live bytes.
    pub fn holding_owners(&self, holders: &Holders) -> Vec<Owner<'_>> {
        let (finder, mut owners) = (OwnerFinder::new(&self.stacks), Vec::<(_, Owner)>::new());
        for (stack, live_bytes) in holders.largest() {
            let (line, totals) = (finder.line(stack), Totals { live_bytes, ..Totals::default() });
            match owners.iter_mut().find(|(known, _)| *known == line) {
                Some((_, owner)) => owner.totals += totals,
                None => {
                    owners.push((line, Owner { totals, ..finder.describe(Site::bare(Kind::Heap, stack)) }))
                }
            }
        }
        owners.sort_by_key(|(_, owner)| std::cmp::Reverse(owner.totals.live_bytes));
        owners.into_iter().map(|(_, owner)| owner).collect()
    }

    /// The owner of each of `stacks`, taken as a site with no figures.
    pub fn owners_of(&self, stacks: impl IntoIterator<Item = StackId>) -> Vec<Owner<'_>> {
        let finder = OwnerFinder::new(&self.stacks);
        stacks.into_iter().map(|stack| finder.describe(Site::bare(Kind::Heap, stack))).collect()
    }
}
