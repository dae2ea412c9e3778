//! Samples how deep each running thread's stack has been written, since a kill would destroy the stacks.

use std::collections::BTreeMap;
use std::fs::File;

use memline_layout::{STACK_FLOOR_BYTES, THREAD_RUNNING, ThreadEntry};
use memline_profile::Mark;

use crate::process::{Process, page_bytes};

/// The most of one stack that is looked at.
const MAX_STACK_BYTES: u64 = 16 << 30;

/// The marks of the running threads among `entries`, by thread.
///
/// In another pid namespace, which `is_foreign` says, threads have other numbers than in `/proc` and keep their first names.
pub(crate) fn marks(process: &Process, entries: &[ThreadEntry], is_foreign: bool) -> BTreeMap<u32, Mark> {
    let memory = process.memory();
    let mark = |entry: &ThreadEntry| {
        let peak_bytes = memory.as_ref().and_then(|memory| depth(process, memory, entry)).unwrap_or(0);
        (
            entry.tid as u32,
            Mark { peak_bytes, name: (!is_foreign).then(|| process.thread_name(entry.tid as u32)).flatten() },
        )
    };
    entries.iter().filter(|entry| entry.state == THREAD_RUNNING).map(mark).collect()
}

/// Replaces the `known` marks with `new` ones. A thread that was being killed showed no stack or no name, and keeps
/// what was known of it.
pub(crate) fn update(known: &mut BTreeMap<u32, Mark>, mut new: BTreeMap<u32, Mark>) {
    for (tid, mark) in &mut new {
        let Some(earlier) = known.remove(tid) else { continue };
        mark.name = mark.name.take().or(earlier.name);
        if mark.peak_bytes == 0 {
            mark.peak_bytes = earlier.peak_bytes;
        }
    }
    *known = new;
}

fn depth(process: &Process, memory: &File, entry: &ThreadEntry) -> Option<u64> {
    // Only the process itself can tell what has changed in a stack that was not blank.
    (entry.surveyed_high == 0).then_some(())?;
    let reach = if entry.grows != 0 {
        process.sizes.main_stack_bytes
    } else {
        entry.size_bytes.saturating_sub(STACK_FLOOR_BYTES)
    };
    let (low, high) = (entry.stack_high.checked_sub(reach.min(MAX_STACK_BYTES))?, entry.stack_high);
    process.pages(low..high).filter(|(_, page)| page.is_present()).find_map(|(start, _)| {
        let bytes = crate::process::read_at(memory, start, page_bytes())?;
        let words = (start..).step_by(8).zip(bytes.as_chunks().0);
        let mut written = words.filter(|&(_, &word)| u64::from_ne_bytes(word) != entry.blank_word);
        written.find(|(address, _)| (low..high).contains(address)).map(|(address, _)| high - address)
    })
}
