//! The `memline_events_` functions.

use core::ffi::{c_int, c_uint};

use rustix::io::Errno;

use super::call;
use crate::exports::inner_mappings;
use crate::observers::events::{self, Callback};

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_events_subscribe(
    changes: c_uint,
    priority: c_int,
    callback: Option<Callback>,
    argument: usize,
) -> c_int {
    inner_mappings::replace();
    // SAFETY: the program vouches for its callback.
    call(|process| unsafe {
        events::subscribe(process, changes, priority, callback.ok_or(Errno::INVAL)?, argument)
    })
}

#[unsafe(no_mangle)]
extern "C" fn memline_events_unsubscribe(changes: c_uint, callback: usize, argument: usize) -> c_int {
    call(|process| events::unsubscribe(process, changes, callback, argument))
}
