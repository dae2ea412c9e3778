//! Measures the peaks of RSS that the kernel's high-water mark cannot show once the block index has shrunk.
//!
//! The mark includes the index at its largest, so the program can rise by as much as the index has given back without
//! moving the mark. Page faults bound such a rise, but not one by huge pages or by a file's. Those come in a large block or
//! a mapping, so the process reads its own RSS before it releases one.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Reading, faults, own_sizes, usage};
use crate::os::{seccomp, sys};
use crate::tracker::memory::NOTABLE_DISCARD_BYTES;
use crate::tracker::process::Process;

/// The process looks at its page faults each time that it is about to have released this much.
const RELEASE_STEP_BYTES: u64 = 1 << 20;

/// What spares a process the readings that could show nothing new.
#[derive(Default)]
pub(super) struct Schedule {
    /// What it has released since it last looked at its page faults.
    released_bytes: AtomicU64,
    /// Those faults.
    faults: AtomicU64,
    /// The highest sum of RSS and of what the index had given back, which changes only as the program's own RSS does.
    highest_bytes: AtomicU64,
}

/// Measures the process as its index begins to shrink, while the recorder's share in the mark is still known.
pub fn before_index_shrinks(process: &Process) {
    if process.file.is_shared && !seccomp::has_filter() {
        let _ = process.own_stacks.run(|| Reading::take(process).inspect(|reading| reading.keep(process)));
    }
}

/// Measures the process if that is due, before it frees a block or gives up a mapping of `bytes`.
pub fn before_large_release(process: &Process, bytes: u64) {
    let schedule = &process.sources.resident.masked_peak;
    let masked_bytes = process.file.header.released_unused_bytes.load(Relaxed);
    if masked_bytes < NOTABLE_DISCARD_BYTES
        || !process.file.is_shared
        || schedule.released_bytes.fetch_add(bytes, Relaxed).saturating_add(bytes) < RELEASE_STEP_BYTES
    {
        return;
    }
    schedule.released_bytes.store(0, Relaxed);
    if usage(libc::RUSAGE_SELF).is_none_or(|now| schedule.faults.swap(faults(&now), Relaxed) == faults(&now))
    {
        return;
    }
    sys::without_signals(|| {
        let sum = own_sizes().map_or(0, |sizes| sizes.rss_bytes + masked_bytes);
        if sum > schedule.highest_bytes.fetch_max(sum, Relaxed) {
            Reading::take(process).inspect(|reading| reading.keep(process));
        }
    });
}
