//! Gives a block that has been counted the name that an annotation has for it.

use crate::observers::labels::Label;
use crate::os::arch::Caller;
use crate::tracker::live::RowId;
use crate::tracker::record::{self, Allocation, Amount};
use crate::tracker::thread_state::ThreadState;

/// An annotation's word that the calling thread has just allocated some memory, and what that is called.
#[derive(Clone, Copy)]
pub struct Labelling<'a> {
    /// Where the memory starts.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// Its name.
    pub label: Label<'a>,
    /// The annotation's call.
    pub caller: Caller,
}

impl Labelling<'_> {
    /// The most that a block has beside the memory, for a header and for alignment.
    pub(super) const MAX_PADDING_BYTES: u64 = 4096;

    /// If the block of `bytes` at `start` is this memory, moves `weight` such blocks of `allocation` to a site with the label, and
    /// returns that site's row. A pool that the memory was carved from keeps its own site.
    pub(super) fn apply(
        self,
        state: &mut ThreadState,
        allocation: Allocation,
        [start, bytes]: [u64; 2],
        weight: u64,
    ) -> Option<RowId> {
        let padding = bytes.checked_sub(self.bytes).filter(|&padding| padding <= Self::MAX_PADDING_BYTES)?;
        (self.address.checked_sub(start)? <= padding).then_some(())?;
        let (amount, name) =
            (Amount { blocks: weight, bytes: bytes * weight }, (self.label.fingerprint, self.label.text));
        record::record_label(state, allocation, amount, name, self.caller)
    }
}
