//! The ways from a frame to its caller.

/// What leads from a frame to its caller. Profiles store these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Unwinding {
    /// The call-frame information that is loaded with the code.
    #[default]
    EhFrame = 0,
    /// The call-frame information in the file's debug information.
    DebugFrame = 1,
    /// The frame pointer. If the function keeps none, that skips callers or leads to a frame that has returned.
    FramePointer = 2,
    /// The instructions with which a generated trampoline returns.
    Epilogue = 3,
}

impl Unwinding {
    /// The way with this number. One from a later version counts as the least certain.
    pub fn from_number(number: u32) -> Self {
        let all = [Self::EhFrame, Self::DebugFrame, Self::FramePointer, Self::Epilogue];
        all.get(number as usize).copied().unwrap_or(Self::FramePointer)
    }
}
