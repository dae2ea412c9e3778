//! The `memline_assertion_` functions.

use core::ffi::{c_char, c_int};
use core::ptr::NonNull;

use crate::leaks;
use crate::observers::assertions::{self, Assertion, GivenLimit, Verdict};
use crate::os::arch::{Caller, export_with_caller};

export_with_caller!(memline_assertion_begin(2) => begin);

extern "C" fn begin(
    limit: Option<&GivenLimit>,
    stack_top: u64,
    caller: Caller,
) -> Option<&'static Assertion> {
    assertions::begin(limit?, stack_top, caller)
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_end(assertion: Option<&'static Assertion>) -> Verdict {
    assertion.map_or(Verdict::Unknown, |assertion| assertions::end(assertion, leaks::for_each_lost))
}

export_with_caller!(memline_assertions_begin(3) => begin_all);

unsafe extern "C" fn begin_all(
    limits: *const GivenLimit,
    assertions: *mut Option<&'static Assertion>,
    count: c_int,
    caller: Caller,
) {
    for index in 0..count.max(0) as usize {
        // SAFETY: the program vouches that both arrays have `count` elements.
        unsafe { assertions.add(index).write(begin(limits.add(index).as_ref(), 0, caller)) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_assertions_end(assertions: *const Option<&'static Assertion>, count: c_int) {
    for index in 0..count.max(0) as usize {
        // SAFETY: the program vouches that the array has `count` elements.
        memline_assertion_end(unsafe { assertions.add(index).read() });
    }
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_figure(assertion: Option<&Assertion>) -> u64 {
    assertion.and_then(Assertion::figure).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_message(assertion: Option<&Assertion>) -> *const c_char {
    let message = assertion.and_then(Assertion::message);
    message.unwrap_or(c"could not tell: the limit is not valid, or memline could not run").as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_assertion_free(assertion: Option<NonNull<Assertion>>) {
    if let Some(assertion) = assertion {
        // SAFETY: the program gives up an assertion that `memline_assertion_begin` made.
        unsafe { assertions::free(assertion) };
    }
}
