//! The `memline_region_` functions.

use core::ffi::c_char;

use memline_layout::Misuse;

use crate::observers::labels::Label;
use crate::observers::regions::Opener;
use crate::observers::{self, regions};
use crate::tracker::process::{self, Process};

/// Has `work` act on the label at `pointer`.
///
/// # Safety
/// `pointer` must be null or a C string.
#[inline(always)]
unsafe fn with_label(pointer: *const c_char, work: impl FnOnce(&'static Process, Label)) {
    let Some(process) = process::current() else { return };
    // SAFETY: passed on to the caller.
    match unsafe { Label::given(process, pointer) } {
        Some(label) => work(process, label),
        None => observers::warn(process, Misuse::NoLabel, b""),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_region_begin(label: *const c_char) {
    // SAFETY: the program vouches for its label.
    unsafe { with_label(label, |process, label| regions::begin(process, label, Opener::PROGRAM)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_region_end(label: *const c_char) {
    // SAFETY: the program vouches for its label.
    unsafe { with_label(label, regions::end) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_region_record(label: *const c_char, seconds: f64) {
    // SAFETY: the program vouches for its label.
    unsafe { with_label(label, |process, label| regions::record(process, label, seconds)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_region_add_work(label: *const c_char, units: u64) {
    // SAFETY: the program vouches for its label.
    unsafe { with_label(label, |process, label| regions::add_work(process, label, units)) }
}

#[unsafe(no_mangle)]
extern "C" fn memline_regions_reset() {
    process::current().map(regions::reset);
}
