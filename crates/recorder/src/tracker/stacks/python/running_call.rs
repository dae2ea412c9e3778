//! Spells out a frame of the calling thread's Python stack, for a message that the recorder writes itself.

use core::fmt::{self, Write};

use memline_unwind::python::{Call, LineCursor, LineFormat, Span, Text};

/// A frame that is on the calling thread's stack.
pub struct RunningCall {
    /// Equal for frames on the same line of the same function.
    pub id: u32,
    call: Call,
    line_format: LineFormat,
}

/// # Safety
/// The bytes must stay as they are while the slice is used.
pub(super) unsafe fn bytes_of<'a>(Span { start, length }: Span) -> &'a [u8] {
    // A string that has not been made ready has no length.
    if length == 0 {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe { core::slice::from_raw_parts(start as *const u8, length as usize) }
}

/// The line of `call`, found with `cursor`. An instruction that has none gets the function's first.
///
/// # Safety
/// The call's code object must be alive.
pub(super) unsafe fn line_of(call: &Call, format: LineFormat, cursor: &mut LineCursor) -> u32 {
    // SAFETY: passed on to the caller.
    let table = unsafe { bytes_of(call.lines) };
    let lines_on = call.offset.and_then(|offset| cursor.seek(format, table, offset));
    u32::try_from(i64::from(call.first_line) + lines_on.unwrap_or(0)).unwrap_or(0)
}

impl RunningCall {
    /// # Safety
    /// The frame of `call` must stay on the calling thread's stack for as long as the value lives.
    pub(super) unsafe fn new(id: u32, call: Call, line_format: LineFormat) -> Self {
        Self { id, call, line_format }
    }

    fn spell(&self, Text { width, data }: Text, out: &mut impl Write) -> fmt::Result {
        // SAFETY: the frame keeps its code object alive, and that keeps its names.
        unsafe { bytes_of(data) }.chunks_exact(width.clamp(1, 4).into()).try_for_each(|bytes| {
            let point = bytes.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte));
            out.write_char(
                char::from_u32(point).filter(|it| !it.is_control()).unwrap_or(char::REPLACEMENT_CHARACTER),
            )
        })
    }

    /// Writes the function's name.
    pub fn write_function(&self, out: &mut impl Write) -> fmt::Result {
        self.spell(self.call.function, out)
    }

    /// Writes the path of the function's source file.
    pub fn write_file(&self, out: &mut impl Write) -> fmt::Result {
        self.spell(self.call.file, out)
    }

    /// The line that it is running.
    pub fn line(&self) -> u32 {
        // SAFETY: the frame keeps its code object alive.
        unsafe { line_of(&self.call, self.line_format, &mut LineCursor::default()) }
    }
}
