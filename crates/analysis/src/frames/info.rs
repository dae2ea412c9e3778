//! The names at one recorded frame, and how far they can be trusted.

use memline_profile::{CalledAs, GeneratedFrame, InlineFrames, InterpretedFrame, SourceFrame, Unwinding};

use super::{Language, NamedFrame, Provenance};

/// What is known of one recorded frame.
#[derive(Clone)]
pub(super) struct FrameInfo {
    /// The calls at this frame, innermost first. There is always one.
    pub frames: Vec<SourceFrame>,
    /// Functions that share this machine code, and are not shown.
    pub folded: Vec<SourceFrame>,
    pub identity: Identity,
    pub lacks_inlined_calls: bool,
    pub allocator: Option<String>,
    pub is_tail_call: bool,
    pub language: Language,
    pub provenance: Provenance,
    /// What leads from it to its caller.
    pub unwinding: Unwinding,
    pub keeps_frame_pointer: bool,
}

/// Whether the frames that are shown are the ones that ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// The shown frames ran.
    Own,
    /// Either the shown frames ran, or one of the folded functions.
    Unknown,
    /// The shown frames ran, and the debug information at this address describes another function.
    Renamed,
}

impl FrameInfo {
    /// The info of a native frame at which `names` were found.
    pub fn native(names: Option<&InlineFrames>) -> Self {
        let InlineFrames { mut frames, folded, lacks_inlined_calls, allocator, keeps_frame_pointer } =
            names.cloned().unwrap_or_default();
        frames.resize(frames.len().max(1), SourceFrame::default());
        Self {
            frames,
            identity: if folded.is_empty() { Identity::Own } else { Identity::Unknown },
            folded: folded.into_iter().map(function_only).collect(),
            lacks_inlined_calls,
            allocator,
            is_tail_call: false,
            language: Language::Native,
            provenance: Provenance::Unknown,
            unwinding: Unwinding::EhFrame,
            keeps_frame_pointer,
        }
    }

    pub fn interpreted(InterpretedFrame { function, file, line, .. }: &InterpretedFrame) -> Self {
        let source = SourceFrame { file: Some(file.clone()), line: *line, ..function_only(function.clone()) };
        Self { frames: vec![source], language: Language::Python, ..Self::native(None) }
    }

    pub fn generated(frame: &GeneratedFrame) -> Self {
        let source = SourceFrame { function: frame.function.clone(), ..SourceFrame::default() };
        Self { frames: vec![source], language: Language::Generated, ..Self::native(None) }
    }

    /// This frame, as one from which `unwinding` leads to the caller.
    pub fn left_by(self, unwinding: Unwinding) -> Self {
        Self { unwinding, ..self }
    }

    pub fn is_interpreted(&self) -> bool {
        self.language == Language::Python
    }

    /// Whether the frames outside this one may lack some that were active, or have some that had returned.
    ///
    /// Generated code is gone before it can be examined, and a runtime may rewrite it at any time.
    pub fn has_uncertain_caller(&self) -> bool {
        self.language == Language::Generated
            || self.unwinding == Unwinding::FramePointer && !self.keeps_frame_pointer
    }

    /// The function that is not inlined.
    pub fn function(&self) -> Option<&str> {
        self.frames.last()?.function.as_deref()
    }

    pub fn is_own_source(&self) -> bool {
        self.identity == Identity::Own
    }

    /// This frame, as it is when it is entered by a call that names one of its functions.
    pub fn called_as(&self, called: &CalledAs) -> Self {
        let mut info = self.clone();
        let outermost = &self.frames[self.frames.len() - 1];
        let is_shown = outermost.function.as_ref() == Some(&called.function);
        // A name that is only known as a symbol may be an alias, and so the others may still be its function's.
        if called.is_defined || outermost.file.is_some() {
            info.folded.clear();
        }
        info.identity = if is_shown { Identity::Own } else { Identity::Renamed };
        if !is_shown {
            let mut described =
                std::mem::replace(&mut info.frames, vec![function_only(called.function.clone())]);
            // Identical code is likely to have inlined the same functions.
            described.truncate(described.len() - usize::from(called.is_defined));
            info.folded
                .extend(described.into_iter().chain(called.inlined.iter().cloned().map(function_only)));
        }
        info
    }

    /// `source`, which is one of this code's frames or folded functions, at `offset` in the file at `module_path`.
    pub fn named<'a>(&self, source: &'a SourceFrame, module_path: &'a str, offset: u64) -> NamedFrame<'a> {
        let inlined =
            self.frames[..self.frames.len() - 1].as_ptr_range().contains(&std::ptr::from_ref(source));
        NamedFrame {
            function: source.function.as_deref(),
            file: source.file.as_deref(),
            line: source.line,
            language: self.language,
            provenance: self.provenance,
            found_by: Unwinding::EhFrame,
            module_path,
            offset,
            inlined,
            tail_call: self.is_tail_call,
            aliases: &source.aliases,
            return_type: source.return_type.as_deref(),
        }
    }
}

fn function_only(function: String) -> SourceFrame {
    SourceFrame { function: Some(function), ..SourceFrame::default() }
}
