//! What a frame is running: its code object's names, and its place in that code.

use super::{Layout, LineFormat, RawFrame, Words};

/// Bytes in the interpreter's memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Their address.
    pub start: u64,
    /// Their number.
    pub length: u64,
}

/// The characters of a string.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// The bytes in each character: 1, 2 or 4.
    pub width: u8,
    /// All of them.
    pub data: Span,
}

/// A frame that tracebacks show.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The function's name.
    pub function: Text,
    /// The path of its source file.
    pub file: Text,
    /// Its first line.
    pub first_line: u32,
    /// Its table of lines.
    pub lines: Span,
    /// Where the running instruction is in its bytecode, in bytes, if it has begun.
    pub offset: Option<u64>,
}

impl Layout {
    /// Whether `frame` stands for one call of the evaluation loop: it is a shim, or the first frame which that call ran.
    pub fn is_entry(&self, frame: &RawFrame) -> bool {
        match self.frame_is_entry {
            Some(offset) => frame.flag(offset) != 0,
            None => self.frame_owner.is_none() || self.is_shim(frame),
        }
    }

    fn is_shim(&self, frame: &RawFrame) -> bool {
        self.frame_owner.zip(self.first_shim_owner).is_some_and(|(offset, first)| frame.flag(offset) >= first)
    }

    /// What `frame` runs, unless tracebacks leave it out: it is a shim, or is still being set up. `code_type` is the address
    /// of the type of code objects.
    pub fn call(&self, frame: &RawFrame, code_type: u64, memory: &impl Words) -> Option<Call> {
        let code = frame.code();
        (!self.is_shim(frame) && code != 0 && memory(code + self.object_type()) == code_type).then_some(())?;
        let offset = match self.line_format {
            LineFormat::Increments => i64::from(frame.instruction as i32),
            LineFormat::Ranges => 2 * i64::from(frame.instruction as i32),
            LineFormat::Locations => frame.instruction.wrapping_sub(self.bytecode(frame, memory)) as i64,
        };
        if let Some((owner, first)) = self.frame_owner.zip(self.code_first_traceable)
            && frame.flag(owner) != Self::OWNED_BY_GENERATOR
            && offset < 2 * i64::from(memory.at(code + first) as i32)
        {
            return None;
        }
        let lines = memory(code + self.code_lines);
        Some(Call {
            function: self.text(memory(code + self.code_name), memory),
            file: self.text(memory(code + self.code_file), memory),
            first_line: memory.at(code + self.code_first_line) as u32,
            lines: Span { start: lines + self.bytes_data(), length: memory(lines + self.object_length()) },
            offset: offset.try_into().ok(),
        })
    }

    /// The address of the bytecode that `frame` runs.
    fn bytecode(&self, frame: &RawFrame, memory: &impl Words) -> u64 {
        match self.copies.map(|copies| (u64::from(frame.flags as u32), copies.code_copies)) {
            Some((number @ 1.., copies)) => {
                memory(memory(frame.code() + copies) + Self::COPIES_ENTRIES + 8 * number)
            }
            _ => frame.code() + self.code_bytes,
        }
    }

    fn text(&self, string: u64, memory: &impl Words) -> Text {
        let state = memory(string + self.string_state());
        let width = state >> self.kind_bit & 7;
        let start = match state >> self.compact_bit() & 3 {
            3 => string + self.ascii_data,
            1 => string + self.compact_data,
            // An instance of a subclass has its characters elsewhere.
            _ => memory(string + self.compact_data),
        };
        Text {
            width: width as u8,
            data: Span { start, length: width * memory(string + self.object_length()) },
        }
    }
}
