//! A table of the loaded objects that is read without a lock, for a glibc that has no `_dl_find_object`.
//!
//! The lock of `dl_iterate_phdr` is not reset by `fork`. A child that took it could wait for ever, and so would
//! one that throws, had we held it in another thread. So we take it only inside `dlopen`, which does so itself.
//!
//! There is one writer at a time: the first hooked call, or a thread that holds the lock of `dlopen` and `dlclose`.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use core::{ptr, slice};

use libc::Elf64_Phdr;

use super::{Object, with_new_objects};

struct Entry {
    start: AtomicU64,
    /// 0 while the entry is free. It is stored last.
    end: AtomicU64,
    bias: AtomicU64,
    name: AtomicPtr<c_char>,
    segments: AtomicPtr<Elf64_Phdr>,
    segment_count: AtomicUsize,
}

static ENTRIES: [Entry; 2048] = [const {
    Entry {
        start: AtomicU64::new(0),
        end: AtomicU64::new(0),
        bias: AtomicU64::new(0),
        name: AtomicPtr::new(ptr::null_mut()),
        segments: AtomicPtr::new(ptr::null_mut()),
        segment_count: AtomicUsize::new(0),
    }
}; _];
/// How many entries have ever been filled.
static USED: AtomicUsize = AtomicUsize::new(0);
static IS_COMPLETE: AtomicBool = AtomicBool::new(false);
/// How many objects the loader had ever loaded when we last looked.
static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);

fn used() -> &'static [Entry] {
    &ENTRIES[..USED.load(Acquire)]
}

/// Starts the table. Only for the first hooked call or an attach, and only if the loader's own allocations come to us.
pub(super) fn open() {
    IS_COMPLETE.store(true, Relaxed);
    add_after(0);
}

/// Empties the table, once loads and unloads are no longer heard of.
pub(super) fn close() {
    IS_COMPLETE.store(false, Relaxed);
    used().iter().for_each(|entry| entry.end.store(0, Release));
}

/// Whether every loaded object is in the table.
pub(super) fn is_complete() -> bool {
    IS_COMPLETE.load(Relaxed)
}

/// Adds the objects that have been loaded since. To be called when the loader allocates while it is adding them.
#[cold]
#[inline(never)]
pub fn notice_loads() {
    if is_complete() {
        with_new_objects(&SEEN_LOADS, add_after);
    }
}

fn add_after(mut old_count: usize) {
    Object::find(|object| {
        if old_count != 0 {
            old_count -= 1;
        } else if add(object).is_err() {
            IS_COMPLETE.store(false, Relaxed);
        }
        false
    });
}

/// Every entry is in use.
struct DirectoryFull;

fn add(object: &Object) -> Result<(), DirectoryFull> {
    let range = object.range();
    if containing(range.start).is_some() {
        return Ok(());
    }
    let index = ENTRIES.iter().position(|entry| entry.end.load(Relaxed) == 0).ok_or(DirectoryFull)?;
    let entry = &ENTRIES[index];
    super::watched_frees::watch_for_good(object.name.as_ptr() as u64);
    // A reader that sees the new start must not find the last object's end after it.
    fence(Release);
    entry.start.store(range.start, Relaxed);
    entry.bias.store(object.bias, Relaxed);
    entry.name.store(object.name.as_ptr().cast_mut(), Relaxed);
    entry.segments.store(object.segments.as_ptr().cast_mut(), Relaxed);
    entry.segment_count.store(object.segments.len(), Relaxed);
    entry.end.store(range.end, Release);
    USED.fetch_max(index + 1, Release);
    Ok(())
}

/// Takes out the object, if any, whose name was at `address`.
pub(super) fn forget(address: u64) {
    // The name of a free entry may be at the same address.
    for entry in used().iter().filter(|entry| entry.name.load(Relaxed) as u64 == address) {
        entry.end.store(0, Release);
    }
}

/// The object that has a segment at `address`.
///
/// The kernel leaves the holes between the loader's segments unmapped, and a small library can land in one.
pub(super) fn containing(address: u64) -> Option<Object> {
    let around = used().iter().filter(|entry| {
        let end = entry.end.load(Acquire);
        address < end && entry.start.load(Relaxed) <= address && {
            fence(Acquire);
            entry.end.load(Relaxed) == end
        }
    });
    // SAFETY: the object is loaded: either the caller is using it, or the kernel mapped it for good. So its entry
    // stays, and points to what the loader keeps for it.
    let object = |entry: &Entry| unsafe {
        Object {
            bias: entry.bias.load(Relaxed),
            name: CStr::from_ptr(entry.name.load(Relaxed)),
            segments: slice::from_raw_parts(entry.segments.load(Relaxed), entry.segment_count.load(Relaxed)),
        }
    };
    around.map(object).find(|object| object.segment_with(address).is_some())
}
