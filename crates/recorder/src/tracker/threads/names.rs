//! Copies threads' names into their entries.

use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;

use super::SharedEntry;
use crate::os::pages::Text;
use crate::os::sys;

fn store_name(entry: &SharedEntry, name: &[u8; 16]) {
    let name = u128::from_le_bytes(*name);
    entry.name_start.store(name as u64, Relaxed);
    entry.name_end.store((name >> 64) as u64, Relaxed);
}

/// Stores the calling thread's name in `entry`.
pub(super) fn store_own_name(entry: &SharedEntry) {
    store_name(entry, &sys::thread_name());
}

/// Stores the name of the thread of `entry`, which need not be the calling one.
pub(super) fn store_name_from_outside(entry: &SharedEntry) {
    match entry.tid.load(Relaxed) {
        tid if tid == sys::thread_id().into() => store_own_name(entry),
        tid => name_of(tid).iter().for_each(|name| store_name(entry, name)),
    }
}

/// The name of thread `tid`, padded with zeros, if `/proc` has it.
fn name_of(tid: u64) -> Option<[u8; 16]> {
    let (mut path, mut name) = (Text::with_capacity(64)?, [0; 16]);
    write!(path, "/proc/self/task/{tid}/comm").ok()?;
    let length = sys::read_file(path.as_c_str(), &mut name)?.len();
    // That is the newline.
    name[length.checked_sub(1)?] = 0;
    Some(name)
}
