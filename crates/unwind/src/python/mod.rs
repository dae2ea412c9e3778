//! Reads CPython's frames from the memory of the thread that runs them, with no call into the interpreter.
//!
//! A [`Layout`] has one version's offsets. A [`FrameWalker`] follows a thread's chain of frames until that joins the
//! previous one. [`Layout::call`] says what a frame is running, and a [`LineCursor`] finds the line.

mod code;
mod layout;
mod lines;
mod walker;

pub use code::{Call, Span, Text};
pub use layout::{Copies, Layout};
pub use lines::{LineCursor, LineFormat};
pub use walker::{FrameWalker, RawFrame, WalkedFrame};

/// The interpreter's memory. Every address that it is given is a multiple of 8.
pub trait Words: Fn(u64) -> u64 {
    /// The bytes from `address` to the end of its word, as a little-endian number.
    #[inline(always)]
    fn at(&self, address: u64) -> u64 {
        self(address & !7) >> (address % 8 * 8)
    }
}

impl<F: Fn(u64) -> u64> Words for F {}
