//! The `memline_sampling_` functions.

use core::ffi::{CStr, c_char, c_int};

use super::{call, hand_over};
use crate::observers::sampling;
use crate::tracker::process;

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_sampling_start(
    group: *const c_char,
    summary: *const c_char,
    seconds: f64,
) -> c_int {
    // SAFETY: the program vouches for its strings.
    let [group, summary] =
        [group, summary].map(|text| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }));
    call(|process| sampling::start(process, group, summary, seconds))
}

#[unsafe(no_mangle)]
extern "C" fn memline_sampling_stop() {
    process::current().map(sampling::stop);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_sampling_read(out: *mut u8, out_bytes: usize) -> c_int {
    // SAFETY: the program vouches for its structure.
    call(|process| unsafe { hand_over(&sampling::figures(process), out, out_bytes) })
}
