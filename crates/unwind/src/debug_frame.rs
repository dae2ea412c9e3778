//! Looks addresses up in `.debug_frame`, where a compiler puts call-frame information that exceptions do not need.
//!
//! That section is not loaded and has no index. So the caller reads it from the file, and lends the room for one.

use core::marker::PhantomData;

use gimli::{BaseAddresses, CieOrFde, DebugFrameOffset, NativeEndian, UnwindSection};

use crate::row::{self, Bytes};
use crate::{FrameRule, RegisterSet};

/// The `.debug_frame` of one ELF file.
pub struct DebugFrame<'a, R> {
    entries: gimli::DebugFrame<Bytes<'a>>,
    /// Each function's first address and the offset of its entry, in order.
    index: &'a [[u64; 2]],
    machine: PhantomData<R>,
}

impl<'a, R: FrameRule> DebugFrame<'a, R> {
    /// Indexes `section`, in the room that `reserve` gives for so many functions.
    pub fn new(section: &'a [u8], reserve: impl FnOnce(usize) -> Option<&'a mut [[u64; 2]]>) -> Option<Self> {
        let mut entries = gimli::DebugFrame::new(section, NativeEndian);
        entries.set_address_size(8);
        entries.set_vendor(R::Registers::VENDOR);
        let bases = BaseAddresses::default();
        let functions = || {
            let mut all = entries.entries(&bases);
            let parsed = core::iter::from_fn(move || all.next().ok()?).filter_map(|entry| match entry {
                CieOrFde::Fde(partial) => partial.parse(gimli::DebugFrame::cie_from_offset).ok(),
                CieOrFde::Cie(_) => None,
            });
            // A linker leaves the functions that it has discarded at address 0.
            parsed
                .map(|entry| [entry.initial_address(), entry.offset() as u64])
                .filter(|&[start, _]| start != 0)
        };
        let index = reserve(functions().count())?;
        index.iter_mut().zip(functions()).for_each(|(place, function)| *place = function);
        index.sort_unstable_by_key(|&[start, _]| start);
        Some(Self { entries, index, machine: PhantomData })
    }

    /// The rule for a frame whose instruction has the address `svma` in the file, if a rule can say what the section does.
    pub fn rule(&self, svma: u64) -> Option<R> {
        let &[_, offset] =
            self.index.get(self.index.partition_point(|&[start, _]| start <= svma).checked_sub(1)?)?;
        let (bases, offset) = (BaseAddresses::default(), DebugFrameOffset(offset as usize));
        let entry = self.entries.fde_from_offset(&bases, offset, gimli::DebugFrame::cie_from_offset).ok()?;
        row::with_row(&self.entries, &bases, &entry, svma, R::reduce)?
    }
}
