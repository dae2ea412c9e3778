//! The functions of `memline.h`, which has their contract.

mod arenas;
mod assertions;
mod events;
mod regions;
mod sampling;
mod tables;
mod traces;
mod wrapped;

use core::ffi::c_int;

use rustix::io::Errno;

use crate::tracker::process::{self, Process};

/// Does `work` for this process, and returns 0 or the number of its error.
fn call(work: impl FnOnce(&'static Process) -> Result<(), Errno>) -> c_int {
    process::current().ok_or(Errno::NOTSUP).and_then(work).map_or_else(Errno::raw_os_error, |()| 0)
}

/// Copies as much of `figures` as the caller's version of the structure has room for, and zeroes the rest.
///
/// # Safety
/// `out` must be null, or have room for `out_bytes`. `T` must have no padding.
unsafe fn hand_over<T>(figures: &T, out: *mut u8, out_bytes: usize) -> Result<(), Errno> {
    let out = core::ptr::NonNull::new(out).ok_or(Errno::INVAL)?.as_ptr();
    // SAFETY: passed on to the caller.
    unsafe {
        out.write_bytes(0, out_bytes);
        out.copy_from_nonoverlapping(core::ptr::from_ref(figures).cast(), out_bytes.min(size_of::<T>()));
    }
    Ok(())
}
