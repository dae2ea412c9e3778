//! Leaves a frame that has no call-frame information by its frame record: the caller's frame pointer, and then the return address.
//!
//! The register may hold anything. So a step checks where it points, and gives the return address an [`Origin`] that has
//! the [`UnwindTable`](crate::UnwindTable) check that too. A step that fails yields a caller at address 0, which the table
//! refuses. The stack's ending then depends only on the register and the words that were read, so it can be predicted.

use crate::{Memory, Origin, StackEnd, UnwindRegs, Unwound};

const RECORD_BYTES: u64 = 16;

fn record(frame: UnwindRegs, memory: &mut impl Memory) -> Option<[u64; 2]> {
    let is_plausible = frame.fp >= frame.sp && frame.fp.is_multiple_of(8) && Origin::fits(frame.fp);
    is_plausible.then(|| memory.read_frame_record(frame))?
}

/// Finds the caller of `frame`. If that proves to be none, the stack has this `end`.
///
/// The caller's stack pointer is taken to follow the record. On aarch64 it may be further up.
#[inline(never)]
pub(crate) fn follow(frame: UnwindRegs, end: StackEnd, memory: &mut impl Memory) -> Unwound {
    let (caller, address) = match record(frame, memory) {
        Some([fp, link]) => (UnwindRegs { sp: frame.fp + RECORD_BYTES, fp }, memory.without_signature(link)),
        None => (UnwindRegs { sp: frame.sp.wrapping_add(8), fp: 0 }, 0),
    };
    let address = if Origin::fits(address) { address } else { 0 };
    Unwound::Caller { caller, pc: Origin::FramePointer { end }.tag(address) }
}

/// The words that [`follow`] read in `frame`, as [`FrameRule::replay`](crate::FrameRule::replay) gives them.
#[inline(never)]
pub(crate) fn words(
    frame: UnwindRegs,
    caller_needs_fp: bool,
    memory: &mut impl Memory,
) -> [Option<(u64, u64)>; 2] {
    let Some([fp, link]) = record(frame, memory) else { return [None; 2] };
    [caller_needs_fp.then_some((frame.fp, fp)), Some((frame.fp + 8, link))]
}
