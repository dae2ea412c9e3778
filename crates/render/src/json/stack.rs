//! A call stack in the JSON report: written out, or as a number in tables that all stacks share.

use std::cell::RefCell;

use memline_analysis::{CallTree, FrameId, IdVec, Language, NamedFrame, StackEnd, StackId, Unwinding};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// The stacks of one report.
pub(super) struct Stacks<'a> {
    tree: &'a CallTree,
    /// For the compact form, the tables of the stacks that have been written.
    shared: Option<RefCell<Shared<'a>>>,
}

struct Shared<'a> {
    frames: Vec<FrameEntry<'a>>,
    /// The frame of each call, and the place of its caller.
    calls: Vec<(u32, Option<u32>)>,
    /// For each recorded frame that is in `frames`, the places of its calls there.
    frame_places: IdVec<FrameId, Option<(u32, u32)>>,
    /// For each stack that is in `calls`, its place there plus one.
    stack_places: IdVec<StackId, u32>,
}

/// The fields of one stack.
pub(super) struct Stack<'a>(&'a Stacks<'a>, StackId);

/// Written as they are walked: all the frames of a large profile would not fit in memory.
struct Frames<'a>(&'a CallTree, StackId);

#[derive(Serialize)]
struct FrameEntry<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: &'a str,
    offset: u64,
    inlined: bool,
    tail_call: bool,
    language: &'static str,
    /// This depends on the callee, so a shared frame has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    found_by: Option<Option<&'static str>>,
}

impl<'a> Stacks<'a> {
    pub(super) fn new(tree: &'a CallTree, is_compact: bool) -> Self {
        let shared = || {
            let (frame_places, stack_places) = (tree.map_frames(|_| None), vec![0; tree.all().len()].into());
            RefCell::new(Shared { frames: Vec::new(), calls: Vec::new(), frame_places, stack_places })
        };
        Self { tree, shared: is_compact.then(shared) }
    }

    pub(super) fn of(&'a self, id: StackId) -> Stack<'a> {
        Stack(self, id)
    }
}

impl<'a> Shared<'a> {
    /// The place of the innermost call of `stack`, unless it has no frames.
    fn place(&mut self, tree: &'a CallTree, mut stack: StackId) -> Option<u32> {
        let mut missing = Vec::new();
        while let Some((frame, caller)) = tree.split(stack).filter(|_| self.stack_places[stack] == 0) {
            missing.push((std::mem::replace(&mut stack, caller), frame));
        }
        let mut place = self.stack_places[stack].checked_sub(1);
        for (stack, frame) in missing.into_iter().rev() {
            let (first, end) = *self.frame_places[frame].get_or_insert_with(|| {
                let first = self.frames.len() as u32;
                self.frames
                    .extend(tree.frames_at(frame).map(|frame| FrameEntry { found_by: None, ..frame.into() }));
                (first, self.frames.len() as u32)
            });
            for frame in (first..end).rev() {
                let caller = place.replace(self.calls.len() as u32);
                self.calls.push((frame, caller));
            }
            self.stack_places[stack] = self.calls.len() as u32;
        }
        place
    }
}

/// The tables of the compact form. They must be written after every stack.
impl Serialize for Stacks<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        if let Some(shared) = self.shared.as_ref().map(RefCell::borrow) {
            fields.serialize_entry("frames", &shared.frames)?;
            fields.serialize_entry("stacks", &shared.calls)?;
        }
        fields.end()
    }
}

impl Serialize for Stack<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (&Self(Stacks { tree, shared }, id), mut fields) = (self, serializer.serialize_map(None)?);
        fields.serialize_entry("stack_end", end_name(tree.end(id)))?;
        match shared {
            Some(shared) => fields.serialize_entry("stack", &shared.borrow_mut().place(tree, id))?,
            None => fields.serialize_entry("frames", &Frames(tree, id))?,
        }
        fields.end()
    }
}

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.frames(self.1).map(FrameEntry::from))
    }
}

impl<'a> From<NamedFrame<'a>> for FrameEntry<'a> {
    fn from(frame: NamedFrame<'a>) -> Self {
        Self {
            function: frame.function,
            file: frame.file,
            line: frame.line,
            module: frame.module(),
            offset: frame.offset,
            inlined: frame.inlined,
            tail_call: frame.tail_call,
            language: match frame.language {
                Language::Native => "native",
                Language::Python => "python",
                Language::Generated => "generated",
            },
            found_by: Some(match frame.found_by {
                Unwinding::EhFrame => None,
                Unwinding::DebugFrame => Some("debug_frame"),
                Unwinding::FramePointer => Some("frame_pointer"),
                Unwinding::Epilogue => Some("epilogue"),
            }),
        }
    }
}

fn end_name(end: StackEnd) -> &'static str {
    match end {
        StackEnd::Complete => "complete",
        StackEnd::NoUnwindInfo => "no_unwind_info",
        StackEnd::GeneratedCode => "generated_code",
        StackEnd::TooDeep => "too_deep",
        StackEnd::BadFrame => "bad_frame",
        StackEnd::NotTaken => "not_taken",
    }
}
