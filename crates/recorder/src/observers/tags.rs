//! Keeps the [`ObserverTags`] of heap blocks, which say what trace and what assertions saw each begin, and
//! whether the program has excused it from the leak scan.
//!
//! Traces and assertions ignore the frees of earlier blocks. Each tag has an index of its own, which only a process that uses it pays for. A
//! number is never used again, so one that is left behind does no harm.

use core::sync::atomic::Ordering::Relaxed;

use memline_layout::BlindSpot;

use crate::elf;
use crate::os::once::OnceRef;
use crate::tracker::ObserverTags;
use crate::tracker::index::{BlockIndex, Spacing};
use crate::tracker::process::Process;

/// One observer's number for each heap block that it has seen begin.
#[derive(Default)]
pub(super) struct TagIndex(OnceRef<BlockIndex>);

impl TagIndex {
    /// Makes the index, and has `process` tell observers of its blocks from now on.
    pub(super) fn prepare(&self, process: &Process) -> Result<&'static BlockIndex, BlindSpot> {
        let new = || {
            process.memory.keep(BlockIndex::new(
                process.memory,
                elf::runtime().single_threaded,
                Spacing::Any,
            )?)
        };
        let index = self.0.get_or_make(new).ok_or(BlindSpot::OutOfMemory)?;
        process.is_observed.store(true, Relaxed);
        Ok(index)
    }

    /// The index, once it has been made.
    pub(super) fn get(&self) -> Option<&'static BlockIndex> {
        self.0.get()
    }
}

/// The indices, in the order of the tags.
fn indices(process: &Process) -> [Option<&'static BlockIndex>; 3] {
    [&process.observers.trace.tags, &process.observers.assertions.tags, &process.observers.ignored]
        .map(TagIndex::get)
}

/// Keeps the `tags` of the heap block at `address`.
#[inline(never)]
pub fn keep(process: &Process, address: u64, tags: ObserverTags) {
    for (index, number) in indices(process).into_iter().zip(tags.numbers()) {
        if let Some(index) = index.filter(|_| number != 0)
            && let Err(cause) = index.insert(address, number.into())
        {
            process.file.mark(cause);
        }
    }
}

/// Takes the tags of the heap block at `address`. This must precede the real free.
#[inline(never)]
pub fn take(process: &Process, address: u64) -> ObserverTags {
    ObserverTags::new(
        indices(process).map(|index| index.and_then(|index| index.remove(address)).unwrap_or(0) as u32),
    )
}
