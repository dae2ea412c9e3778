//! The blocks that the program has excused from the leak scan, through LeakSanitizer's interface.

use core::cell::Cell;

use memline_layout::MemoryKind;

use crate::os::{arch, zeroed_thread_local};
use crate::tracker::process::Process;

zeroed_thread_local! {
    /// How many calls of `__lsan_disable` the calling thread has yet to take back.
    fn open_disables() -> Cell<u32> = "memline_open_disables";
}

/// The tag of a block that is excused.
const IGNORED: u32 = 1;

/// Excuses the heap block that `address` points into, if there is one.
pub fn ignore(process: &Process, address: u64) {
    let Some(start) = process.block_with(arch::untagged(address)) else { return };
    let ignored = &process.observers.ignored;
    let inserted = ignored.prepare(process).and_then(|index| index.insert(start, IGNORED.into()));
    inserted.err().into_iter().for_each(|cause| process.file.mark(cause));
}

/// Excuses what the calling thread allocates, until it has called [`enable`] as often as this.
pub fn disable(process: &Process) {
    open_disables().set(open_disables().get().saturating_add(1));
    attached(process);
}

/// Takes one [`disable`] back.
pub fn enable() {
    open_disables().set(open_disables().get().saturating_sub(1));
}

/// Makes the index in `process` if the calling thread, which may have forked, needs it.
pub(super) fn attached(process: &Process) {
    if open_disables().get() != 0
        && let Err(cause) = process.observers.ignored.prepare(process)
    {
        process.file.mark(cause);
    }
}

/// The tag for a new block of `kind`.
pub(super) fn allocated(kind: MemoryKind) -> u32 {
    if kind == MemoryKind::Heap && open_disables().get() != 0 { IGNORED } else { 0 }
}

/// Gives `visit` the address of each live block that is excused.
pub fn for_each(process: &Process, mut visit: impl FnMut(u64)) {
    if let Some(index) = process.observers.ignored.get() {
        let Ok(()) = index.try_for_each::<core::convert::Infallible>(|address, _| {
            visit(address);
            Ok(())
        });
    }
}
