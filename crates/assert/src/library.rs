//! The functions of `memline_assert.h`. All of this crate's `unsafe` is here.

use std::ffi::{CStr, c_char, c_int, c_void};

/// Whether code kept to its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The figure is within the limit.
    Within,
    /// The figure is over the limit.
    Over,
    /// The figure could not be measured.
    CouldNotTell,
}

/// `memline_limit`.
#[repr(C)]
pub(crate) struct RawLimit {
    pub(crate) metric: c_int,
    pub(crate) kind: c_int,
    pub(crate) all_threads: c_int,
    pub(crate) most: u64,
}

unsafe extern "C" {
    fn memline_assertion_begin(limit: &RawLimit, stack_top: *const c_void) -> *mut c_void;
    fn memline_assertion_end(assertion: *mut c_void) -> c_int;
    fn memline_assertion_figure(assertion: *const c_void) -> u64;
    fn memline_assertion_message(assertion: *const c_void) -> *const c_char;
    fn memline_assertion_free(assertion: *mut c_void);
}

/// One of the library's assertions, or null. It stays on its thread.
pub(crate) struct Assertion(*mut c_void);

impl Assertion {
    #[inline(always)]
    pub(crate) fn begin(limit: RawLimit) -> Self {
        // SAFETY: the limit is only read, and only the stack below this frame is changed.
        Self(unsafe { memline_assertion_begin(&limit, std::ptr::null()) })
    }

    #[inline(always)]
    pub(crate) fn end(&self) -> Verdict {
        // SAFETY: it is the library's own pointer, and has not been freed.
        match unsafe { memline_assertion_end(self.0) } {
            0 => Verdict::Within,
            1 => Verdict::Over,
            _ => Verdict::CouldNotTell,
        }
    }

    pub(crate) fn figure(&self) -> u64 {
        // SAFETY: as in `end`.
        unsafe { memline_assertion_figure(self.0) }
    }

    pub(crate) fn message(&self) -> String {
        // SAFETY: as in `end`. The message is a C string that lasts as long as the assertion.
        unsafe { CStr::from_ptr(memline_assertion_message(self.0)) }.to_string_lossy().into_owned()
    }
}

impl Drop for Assertion {
    fn drop(&mut self) {
        // SAFETY: as in `end`, and it is not used again.
        unsafe { memline_assertion_free(self.0) }
    }
}
