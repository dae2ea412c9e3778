//! How a frame's address was found, which decides how far it is trusted.

use crate::StackEnd;

/// No address of a process has a bit from this one up.
const TAG_SHIFT: u32 = 56;

/// Where a frame's address came from. It is kept in the top byte of the address, so each origin has its own cached rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From a slot that is known to hold a return address.
    Exact,
    /// From where a frame pointer led.
    FramePointer {
        /// How the stack ends if this is no return address: [`StackEnd::GeneratedCode`] or [`StackEnd::NoUnwindInfo`].
        end: StackEnd,
    },
    /// From a signal's frame. It is one past the start of the interrupted instruction.
    Signal,
}

impl Origin {
    /// Whether `address` leaves room for an origin.
    pub fn fits(address: u64) -> bool {
        address >> TAG_SHIFT == 0
    }

    /// `address` with this origin.
    pub fn tag(self, address: u64) -> u64 {
        let tag: u64 = match self {
            Self::Exact => 0,
            Self::FramePointer { end: StackEnd::GeneratedCode } => 1,
            Self::FramePointer { .. } => 2,
            Self::Signal => 3,
        };
        address | tag << TAG_SHIFT
    }

    /// The origin and the address in `pc`.
    pub fn split(pc: u64) -> (Self, u64) {
        let origin = match pc >> TAG_SHIFT {
            1 => Self::FramePointer { end: StackEnd::GeneratedCode },
            2 => Self::FramePointer { end: StackEnd::NoUnwindInfo },
            3 => Self::Signal,
            _ => Self::Exact,
        };
        (origin, pc ^ origin.tag(0))
    }
}
