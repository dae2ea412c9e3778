//! Notices that the program has put itself under a seccomp filter, which may kill it for a system call that it
//! never makes itself. From then on the recorder makes none that only sharpens a figure.
//!
//! A filter that was there before the exec has let the dynamic loader open files.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// A forked child inherits this, as it does the filter.
static HAS_FILTER: AtomicBool = AtomicBool::new(false);

/// Notes that the program is about to install a filter.
pub fn note_filter() {
    HAS_FILTER.store(true, Relaxed);
}

/// Whether the program has installed a filter.
pub fn has_filter() -> bool {
    HAS_FILTER.load(Relaxed)
}
