//! What the walker asks of an architecture.

use crate::row::Row;
use crate::{Memory, RegisterSet, StackEnd, UnwindRegs};

/// The result of applying a [`FrameRule`].
#[derive(Debug, PartialEq, Eq)]
pub enum Unwound {
    /// There is a further frame.
    Caller {
        /// The caller's registers.
        caller: UnwindRegs,
        /// The address that returns to the caller.
        pc: u64,
    },
    /// There is no further frame.
    Last(StackEnd),
    /// The rule leads to memory that cannot be read.
    Impossible,
    /// Only [`CallFrameInfo::step`](crate::CallFrameInfo::step) can leave the frame.
    NeedsAllRegisters,
}

/// How to get from a frame to its caller, in one word. All zero bytes must make a valid rule.
pub trait FrameRule: Copy {
    /// What the general unwinder carries on this architecture.
    type Registers: RegisterSet;

    /// The rule of a frame that only [`CallFrameInfo::step`](crate::CallFrameInfo::step) can leave.
    const GENERAL: Self;

    /// The rule of a frame that ends its stack.
    fn last(end: StackEnd) -> Self;

    /// Why this frame is the last of its stack, if it is.
    fn end(self) -> Option<StackEnd>;

    /// The rule of a frame whose caller only its frame pointer can lead to. Its return address gets an
    /// [`Origin`](crate::Origin) with this `end`.
    fn by_frame_pointer(end: StackEnd) -> Self;

    /// This rule, for a frame that was reached by a frame pointer, if that tells enough to go on.
    fn after_frame_pointer(self) -> Option<Self>;

    /// The rule that says the same as `row`, if there is one.
    fn reduce(row: &Row) -> Option<Self>;

    /// Finds the caller of `frame`.
    fn apply(self, frame: UnwindRegs, memory: &mut impl Memory) -> Unwound;

    /// Whether the way out from a frame with this rule depends on the frame's frame pointer.
    fn needs_fp(self, caller_needs_fp: bool) -> bool;

    /// Gives `read` each stack slot and value that has just led from `frame` to a caller, last read first.
    /// The caller comes with its `pc`, and whether it needs its frame pointer: if not, that is just a variable.
    /// The slot of a frame pointer that is needed is given first.
    fn replay(
        self,
        frame: UnwindRegs,
        caller: (UnwindRegs, u64, bool),
        memory: &mut impl Memory,
        read: impl FnMut(u64, u64),
    );
}
