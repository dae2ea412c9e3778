//! Stack unwinding from DWARF call-frame information (CFI), fast enough to run at every allocation.
//!
//! [`CallFrameInfo`] reduces a return address's information to a [`Rule`] of one word, which the caller
//! caches. A [`Walker`] follows those rules only until the stack joins the thread's previous one, and a
//! [`Predictor`](predictor::Predictor) recognises a hot stack without unwinding it at all.
//! The few frames that no rule describes, such as a signal's, are stepped with every register by
//! [`CallFrameInfo::step`]. Nothing here allocates, and all memory is read through [`Memory`].
//!
//! Code without `.eh_frame` gets its rule from a [`DebugFrame`], from its [`ReturnSite`], or else is left
//! [by its frame pointer](FrameRule::by_frame_pointer).
//!
//! [`python`] reads the stacks of CPython's interpreter.
//!
//! Both architectures compile on any host. [`Rule`] and [`Registers`] are the host's.

#![no_std]

pub mod aarch64;
mod cfi;
mod debug_frame;
mod frame_pointer;
mod machine;
mod origin;
pub mod predictor;
pub mod python;
mod registers;
mod return_site;
mod row;
mod unwind_regs;
mod walker;
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{Registers, Rule};
pub use cfi::{CallFrameInfo, Step};
pub use debug_frame::DebugFrame;
pub use machine::{FrameRule, Unwound};
pub use origin::Origin;
pub use registers::RegisterSet;
pub use return_site::{ReturnSite, SiteReader};
pub use row::Row;
pub use unwind_regs::UnwindRegs;
pub use walker::{
    Frame, Fresh, NeedsAllRegisters, Read, UnwindEntry, UnwindTable, Walker, extend_fingerprint,
};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{Registers, Rule};

/// The stack being unwound.
pub trait Memory {
    /// The word at `address`, or `None` if it cannot be read.
    fn read(&mut self, address: u64) -> Option<u64>;

    /// The word at `address`, without a check.
    ///
    /// # Safety
    /// [`Memory::read`] must have accepted the address before, and it must still be readable.
    unsafe fn reread(&self, address: u64) -> u64;

    /// The two words that the frame pointer of `frame` points to, if they are on its stack. They are aligned, and not
    /// below its stack pointer. They count as accepted by [`Memory::read`].
    fn read_frame_record(&mut self, frame: UnwindRegs) -> Option<[u64; 2]> {
        Some([self.read(frame.fp)?, self.read(frame.fp + 8)?])
    }

    /// The address in a saved link register, whose upper bits an aarch64 processor may have used to sign it.
    fn without_signature(&self, link: u64) -> u64 {
        link
    }
}

/// Why a stack has no more frames. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum StackEnd {
    /// The stack reached the entry point of the thread or coroutine.
    Complete = 0,
    /// The outermost frame's code has no call-frame information, and its frame pointer leads to no caller.
    NoUnwindInfo = 1,
    /// The stack could not be followed through code that is in no ELF file.
    GeneratedCode = 2,
    /// The limit on depth was reached.
    TooDeep = 3,
    /// The call-frame information led to a frame that cannot exist.
    BadFrame = 4,
    /// The stack was not recorded, to save memory.
    NotTaken = 5,
}

impl StackEnd {
    /// Every ending, in the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::Complete,
        Self::NoUnwindInfo,
        Self::GeneratedCode,
        Self::TooDeep,
        Self::BadFrame,
        Self::NotTaken,
    ];
}
