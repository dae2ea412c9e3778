//! The `memline_trace_` functions.

use core::ffi::c_int;

use memline_layout::MemoryKind;
use rustix::io::Errno;

use super::{call, hand_over};
use crate::elf;
use crate::observers::trace;

#[unsafe(no_mangle)]
extern "C" fn memline_trace_start() -> c_int {
    call(trace::start)
}

#[unsafe(no_mangle)]
extern "C" fn memline_trace_stop() -> c_int {
    call(trace::stop)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_trace_read(kind: c_int, out: *mut u8, out_bytes: usize) -> c_int {
    call(|process| {
        let kind = *MemoryKind::ALL.get(kind as usize).ok_or(Errno::INVAL)?;
        // SAFETY: the program vouches for its structure.
        unsafe { hand_over(&trace::figures(process, kind), out, out_bytes) }?;
        if elf::has_unseen_malloc() { Err(Errno::NOTSUP) } else { Ok(()) }
    })
}
