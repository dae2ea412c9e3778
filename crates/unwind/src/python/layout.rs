//! Where each version of CPython keeps what a stack needs, on 64-bit Linux. A test holds these to each version's headers.

use super::LineFormat;

/// Offsets in bytes, unless a field says otherwise. A field that a version lacks is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// In `PyThreadState`: the innermost frame, or the `_PyCFrame` that has it.
    pub thread_frame: u64,
    /// In `_PyCFrame`: the innermost frame.
    pub cframe_frame: Option<u64>,
    /// In a frame: the frame's caller.
    pub frame_previous: u64,
    /// In a frame: its code object.
    pub frame_code: u64,
    /// In a frame: the address of its instruction, or until version 3.10 that instruction's number.
    pub frame_instruction: u64,
    /// In a frame: the byte that says what owns it.
    pub frame_owner: Option<u64>,
    /// In a frame: the byte that says whether native code called it.
    pub frame_is_entry: Option<u64>,
    /// The lowest owner of a shim: a frame with no code, which stands for one call of the evaluation loop.
    pub first_shim_owner: Option<u8>,
    /// Where the threads of a free-threaded build have their own copies of the bytecode.
    pub copies: Option<Copies>,
    /// In `PyCodeObject`: the qualified name, or until version 3.10 the plain one.
    pub code_name: u64,
    /// In `PyCodeObject`: the source file.
    pub code_file: u64,
    /// In `PyCodeObject`: the first line.
    pub code_first_line: u64,
    /// In `PyCodeObject`: the table of lines.
    pub code_lines: u64,
    /// In `PyCodeObject`: the number of the first instruction at which a frame shows in tracebacks.
    pub code_first_traceable: Option<u64>,
    /// The basic size of `PyCodeObject`. From version 3.11 the bytecode follows.
    pub code_bytes: u64,
    /// The size of `PyObject`.
    pub object_bytes: u64,
    /// The size of `PyASCIIObject`.
    pub ascii_data: u64,
    /// The size of `PyCompactUnicodeObject`.
    pub compact_data: u64,
    /// The first bit of a string's `kind` in its state.
    pub kind_bit: u32,
    /// The encoding of the table of lines.
    pub line_format: LineFormat,
}

/// The offsets of thread-local bytecode.
#[derive(Clone, Copy, Debug)]
pub struct Copies {
    /// In a frame: the number of the copy that it runs.
    pub frame_copy: u64,
    /// In `PyCodeObject`: the `_PyCodeArray` of copies.
    pub code_copies: u64,
}

const PYTHON_3_9: Layout = Layout {
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_owner: None,
    frame_is_entry: None,
    first_shim_owner: None,
    copies: None,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_lines: 120,
    code_first_traceable: None,
    code_bytes: 176,
    object_bytes: 16,
    ascii_data: 48,
    compact_data: 72,
    kind_bit: 2,
    line_format: LineFormat::Increments,
};
const PYTHON_3_10: Layout = Layout { frame_instruction: 96, line_format: LineFormat::Ranges, ..PYTHON_3_9 };
const PYTHON_3_11: Layout = Layout {
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: Some(69),
    frame_is_entry: Some(68),
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_lines: 136,
    code_first_traceable: Some(168),
    code_bytes: 184,
    line_format: LineFormat::Locations,
    ..PYTHON_3_10
};
const PYTHON_3_12: Layout = Layout {
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    frame_is_entry: None,
    first_shim_owner: Some(3),
    code_first_line: 68,
    code_first_traceable: Some(176),
    code_bytes: 192,
    ascii_data: 40,
    compact_data: 56,
    ..PYTHON_3_11
};
const PYTHON_3_13: Layout = Layout {
    thread_frame: 72,
    cframe_frame: None,
    code_first_traceable: Some(184),
    code_bytes: 200,
    ..PYTHON_3_12
};
const PYTHON_3_14: Layout =
    Layout { frame_owner: Some(74), code_first_traceable: Some(192), code_bytes: 208, ..PYTHON_3_13 };

impl Layout {
    /// The owner of a frame that lies in a generator or a coroutine.
    pub const OWNED_BY_GENERATOR: u8 = 1;
    /// In `_PyCodeArray`: the first copy's address.
    pub const COPIES_ENTRIES: u64 = 8;

    /// The layout of version 3.`minor`, if that is known.
    pub fn of(minor: u8, is_free_threaded: bool) -> Option<Self> {
        Some(match (minor, is_free_threaded) {
            (9, false) => PYTHON_3_9,
            (10, false) => PYTHON_3_10,
            (11, false) => PYTHON_3_11,
            (12, false) => PYTHON_3_12,
            (13, false) => PYTHON_3_13,
            (14 | 15, false) => PYTHON_3_14,
            (13, true) => PYTHON_3_13.with_larger_objects(),
            (14, true) => Self {
                frame_owner: Some(78),
                copies: Some(Copies { frame_copy: 72, code_copies: 224 }),
                code_bytes: 232,
                kind_bit: 8,
                ..PYTHON_3_14.with_larger_objects()
            },
            _ => return None,
        })
    }

    /// This layout with the header that objects have in a free-threaded build.
    fn with_larger_objects(self) -> Self {
        const MORE: u64 = 16;
        Self {
            code_name: self.code_name + MORE,
            code_file: self.code_file + MORE,
            code_first_line: self.code_first_line + MORE,
            code_lines: self.code_lines + MORE,
            code_first_traceable: self.code_first_traceable.map(|offset| offset + MORE),
            code_bytes: self.code_bytes + MORE,
            object_bytes: self.object_bytes + MORE,
            ascii_data: self.ascii_data + MORE,
            compact_data: self.compact_data + MORE,
            ..self
        }
    }

    /// In any object: its type.
    pub fn object_type(&self) -> u64 {
        self.object_bytes - 8
    }

    /// In a string or a `bytes` object: its length.
    pub fn object_length(&self) -> u64 {
        self.object_bytes
    }

    /// In a `bytes` object: its contents.
    pub fn bytes_data(&self) -> u64 {
        self.object_bytes + 16
    }

    /// In a string: the bits that say how it is stored.
    pub fn string_state(&self) -> u64 {
        self.object_bytes + 16
    }

    /// The bit of a string's state that says that its characters follow it. The next says that they are ASCII.
    pub fn compact_bit(&self) -> u32 {
        self.kind_bit + 3
    }

    /// In a type: the basic size of its instances.
    pub fn type_basic_size(&self) -> u64 {
        self.object_bytes + 16
    }

    /// In a type: the function that frees an instance.
    pub fn type_dealloc(&self) -> u64 {
        self.object_bytes + 32
    }
}
