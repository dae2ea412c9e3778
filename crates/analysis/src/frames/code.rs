//! The frames at one code address, and how far their names can be trusted.

use memline_profile::{CalledAs, Place, SourceFrame};

use super::Frame;

/// What is known of one code address.
#[derive(Clone)]
pub(super) struct Code {
    /// Innermost first. There is always one.
    pub frames: Vec<SourceFrame>,
    /// Functions that share this machine code, and are not shown.
    pub folded: Vec<SourceFrame>,
    pub identity: Identity,
    pub lacks_inlined_calls: bool,
    pub allocator: Option<String>,
    pub is_tail_call: bool,
}

/// Whether the frames that are shown are the ones that ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// They are.
    Own,
    /// It is they, or one of the folded functions.
    Unknown,
    /// They are, and the debug information at this address describes another function.
    Renamed,
}

impl Code {
    pub fn new(place: Option<&Place>) -> Self {
        let Place { mut frames, folded, lacks_inlined_calls, allocator } = place.cloned().unwrap_or_default();
        frames.resize(frames.len().max(1), SourceFrame::default());
        Self {
            frames,
            identity: if folded.is_empty() { Identity::Own } else { Identity::Unknown },
            folded: folded.into_iter().map(named).collect(),
            lacks_inlined_calls,
            allocator,
            is_tail_call: false,
        }
    }

    pub fn is_own_source(&self) -> bool {
        self.identity == Identity::Own
    }

    /// The same code, entered by a call that names one of its functions.
    pub fn called_as(&self, called: &CalledAs) -> Self {
        let mut code = self.clone();
        let outermost = &self.frames[self.frames.len() - 1];
        let is_shown = outermost.function.as_ref() == Some(&called.function);
        // A name that is only known as a symbol may be an alias, and so the others may still be its function's.
        if called.is_defined || outermost.file.is_some() {
            code.folded.clear();
        }
        code.identity = if is_shown { Identity::Own } else { Identity::Renamed };
        if !is_shown {
            let mut described = std::mem::replace(&mut code.frames, vec![named(called.function.clone())]);
            // Identical code is likely to have inlined the same functions.
            described.truncate(described.len() - usize::from(called.is_defined));
            code.folded.extend(described.into_iter().chain(called.inlined.iter().cloned().map(named)));
        }
        code
    }

    /// `source`, which is one of this code's frames or folded functions, at `offset` in the file at `module_path`.
    pub fn frame<'a>(&self, source: &'a SourceFrame, module_path: &'a str, offset: u64) -> Frame<'a> {
        let inlined =
            self.frames[..self.frames.len() - 1].as_ptr_range().contains(&std::ptr::from_ref(source));
        Frame {
            function: source.function.as_deref(),
            file: source.file.as_deref(),
            line: source.line,
            module_path,
            offset,
            inlined,
            tail_call: self.is_tail_call,
            aliases: &source.aliases,
            return_type: source.return_type.as_deref(),
        }
    }
}

fn named(function: String) -> SourceFrame {
    SourceFrame { function: Some(function), ..SourceFrame::default() }
}
