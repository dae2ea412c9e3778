//! A call stack in the JSON report.

use memline_analysis::{CallTree, Language, StackEnd, StackId, Unwinding};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub(super) struct Stack<'a> {
    stack_end: &'static str,
    frames: Frames<'a>,
}

impl<'a> Stack<'a> {
    pub(super) fn new(stacks: &'a CallTree, id: StackId) -> Self {
        Self { stack_end: end_name(stacks.end(id)), frames: Frames(stacks, id) }
    }
}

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
    found_by: Option<&'static str>,
}

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.frames(self.1).map(|frame| FrameEntry {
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
            found_by: match frame.found_by {
                Unwinding::EhFrame => None,
                Unwinding::DebugFrame => Some("debug_frame"),
                Unwinding::FramePointer => Some("frame_pointer"),
                Unwinding::Epilogue => Some("epilogue"),
            },
        }))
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
