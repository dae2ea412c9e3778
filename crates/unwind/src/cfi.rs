//! Looks addresses up in a loaded module's `.eh_frame`.
//!
//! A lookup takes some 20 KiB of stack, so the recorder makes it on a stack of its own.

use core::marker::PhantomData;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, FrameDescriptionEntry, NativeEndian, ParsedEhFrameHdr, RegisterRule,
    UnwindSection,
};

use crate::row::{self, Bytes, Row};
use crate::{FrameRule, Memory, RegisterSet, StackEnd};

/// The call-frame information of one module.
pub struct CallFrameInfo<'a, R> {
    index: ParsedEhFrameHdr<Bytes<'a>>,
    entries: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    machine: PhantomData<R>,
}

/// The result of [`CallFrameInfo::step`].
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's.
    Returned,
    /// The registers are now those of code that a signal interrupted, so `pc` is no return address.
    Interrupted,
    /// There is no further frame.
    Ended(StackEnd),
}

impl<'a, R: FrameRule> CallFrameInfo<'a, R> {
    /// Opens the information that `.eh_frame_hdr` at `index_address` leads to.
    ///
    /// `bytes_from` gives the module's bytes from an address to the end of the segment that holds it.
    pub fn new(index_address: u64, bytes_from: impl Fn(u64) -> Option<&'a [u8]>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        let index = EhFrameHdr::new(bytes_from(index_address)?, NativeEndian).parse(&bases, 8).ok()?;
        let entries_address = index.eh_frame_ptr().direct().ok()?;
        let mut entries = EhFrame::new(bytes_from(entries_address)?, NativeEndian);
        entries.set_vendor(R::Registers::VENDOR);
        Some(Self { index, entries, bases: bases.set_eh_frame(entries_address), machine: PhantomData })
    }

    /// The rule for a frame that a call will return to at `pc`.
    pub fn rule(&self, pc: u64) -> R {
        match self.with_row(pc, |row| R::reduce(row).filter(|_| !row.is_signal_frame)) {
            Ok(rule) => rule.unwrap_or(R::GENERAL),
            Err(end) => R::last(end),
        }
    }

    /// Replaces `registers` with the caller's. `pc` is one past an address in the frame's instruction.
    pub fn step(&self, pc: u64, registers: &mut R::Registers, memory: &mut impl Memory) -> Step {
        let step = self.with_row(pc, |row| {
            if row.return_address() == Some(RegisterRule::Undefined) {
                return Step::Ended(StackEnd::Complete);
            }
            match row.caller_of(registers, memory) {
                Some(caller) if caller != *registers => *registers = caller,
                _ => return Step::Ended(StackEnd::BadFrame),
            }
            if row.is_signal_frame { Step::Interrupted } else { Step::Returned }
        });
        step.unwrap_or_else(Step::Ended)
    }

    /// Whether a function begins at `address`.
    pub fn starts_function(&self, address: u64) -> bool {
        self.entry(address).is_some_and(|entry| entry.initial_address() == address)
    }

    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        self.index
            .table()?
            .fde_for_address(&self.entries, &self.bases, address, EhFrame::cie_from_offset)
            .ok()
    }

    /// Uses the row for `pc - 1`: after a call that never returns, `pc` is in the next function.
    fn with_row<T>(&self, pc: u64, use_row: impl FnOnce(&Row) -> T) -> Result<T, StackEnd> {
        let address = pc.wrapping_sub(1);
        let with_entry = |entry| row::with_row(&self.entries, &self.bases, &entry, address, use_row);
        self.entry(address).and_then(with_entry).ok_or(StackEnd::NoUnwindInfo)
    }
}
