//! Notices when code that has been on a call stack is unloaded, since other code may take its addresses.
//!
//! The loader frees an object's name just after unmapping it, with its lock still held. Watching for
//! that also catches the modules that glibc unloads by itself, which a hook on `dlclose` would miss.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_unwind::extend_fingerprint;

use super::{Object, directory};

/// A bit for each name being watched. A shared bit only costs some cached rules.
static WATCHED: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

#[repr(align(64))]
struct OwnCacheLine(AtomicU64);
static UNLOADS: OwnCacheLine = OwnCacheLine(AtomicU64::new(0));

fn bit_of(address: u64) -> (&'static AtomicU64, u64) {
    let hash = extend_fingerprint(0, address);
    (&WATCHED[(hash >> 56) as usize], 1 << (hash >> 50 & 63))
}

/// Has [`unload_count`] rise when `object` is unloaded.
pub fn watch(object: &Object) {
    super::watched_frees::watch_for_good(object.name.as_ptr() as u64);
    let (word, bit) = bit_of(object.name.as_ptr() as u64);
    if word.load(Relaxed) & bit == 0 {
        word.fetch_or(bit, Relaxed);
    }
}

/// To be called when the dynamic loader frees `address`.
#[cold]
pub fn notice_free(address: u64) {
    directory::forget(address);
    let (word, bit) = bit_of(address);
    if word.load(Relaxed) & bit != 0 {
        note_unload();
    }
}

/// Has [`unload_count`] rise, because code that may have been on a call stack is gone.
pub fn note_unload() {
    UNLOADS.0.fetch_add(1, Release);
}

/// A number that changes whenever a watched object is unloaded.
#[inline(always)]
pub fn unload_count() -> u64 {
    UNLOADS.0.load(Acquire)
}
