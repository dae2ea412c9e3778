//! Notices that a process's `clear_refs` is opened for writing, through which the kernel's high-water mark of its RSS
//! can be reset. The mark is read first. The write itself is not seen, so the mark bounds nothing from then on.

use core::ffi::{CStr, c_char, c_int};

use crate::elf::Real;
use crate::os::arch::{Call, Decision, MIN_PAGE_BYTES, Then, export_observer};
use crate::os::{seccomp, sys};
use crate::sources::resident;
use crate::tracker::process;

macro_rules! export_open {
    ($($name:ident, $hook:ident => $real:ident, $arguments:pat => $path:ident if $writes:expr;)*) => {$(
        export_observer!($name => $hook);

        unsafe extern "C" fn $hook(call: &Call) -> Decision {
            let $arguments = call.arguments;
            if $writes {
                // SAFETY: the program's own path.
                unsafe { before_opening($path) };
            }
            Decision(Real::$real.address(), Then::Jump)
        }
    )*};
}

export_open! {
    open, open_hook => Open, [path, flags, ..] => path if flags_write(flags);
    open64, open64_hook => Open64, [path, flags, ..] => path if flags_write(flags);
    __open_2, checked_hook => OpenChecked, [path, flags, ..] => path if flags_write(flags);
    __open64_2, checked64_hook => Open64Checked, [path, flags, ..] => path if flags_write(flags);
    openat, openat_hook => Openat, [_, path, flags, ..] => path if flags_write(flags);
    openat64, openat64_hook => Openat64, [_, path, flags, ..] => path if flags_write(flags);
    // SAFETY: the mode is the program's own argument to `fopen`.
    fopen, fopen_hook => Fopen, [path, mode, ..] => path if unsafe { mode_writes(mode) };
    // SAFETY: the mode is the program's own argument to `fopen64`.
    fopen64, fopen64_hook => Fopen64, [path, mode, ..] => path if unsafe { mode_writes(mode) };
}

fn flags_write(flags: usize) -> bool {
    flags as c_int & libc::O_ACCMODE != libc::O_RDONLY
}

/// # Safety
/// `mode` must be a C string, which `fopen` itself does not check either.
unsafe fn mode_writes(mode: usize) -> bool {
    // SAFETY: passed on to the caller.
    let mode = unsafe { CStr::from_ptr(mode as *const c_char) }.to_bytes();
    !mode.starts_with(b"r") || mode.contains(&b'+')
}

/// The path at `address`, unless the kernel would refuse it as unreadable or too long.
///
/// # Safety
/// No other thread may change or unmap it meanwhile. Under a seccomp filter it must be null or a C string.
unsafe fn path_at<'a>(address: usize) -> Option<&'a [u8]> {
    for length in 0..libc::PATH_MAX as usize {
        let next = address.checked_add(length)?;
        if length == 0 || next.is_multiple_of(MIN_PAGE_BYTES) {
            // The check takes a null pointer for no argument. Under a filter, a wild pointer is the smaller risk.
            let is_readable =
                || seccomp::has_filter() || sys::is_readable(next / MIN_PAGE_BYTES * MIN_PAGE_BYTES);
            (next >= MIN_PAGE_BYTES && is_readable()).then_some(())?;
        }
        // SAFETY: every page up to that of `next` can be read.
        unsafe {
            if (next as *const u8).read() == 0 {
                return Some(core::slice::from_raw_parts(address as *const u8, length));
            }
        }
    }
    None
}

/// # Safety
/// No other thread may change or unmap the path meanwhile. Under a seccomp filter it must be null or a C string.
unsafe fn before_opening(path: usize) {
    // SAFETY: passed on to the caller.
    let mut parts = unsafe { path_at(path) }.unwrap_or_default().rsplit(|&byte| byte == b'/');
    let Some(process) = (parts.next() == Some(b"clear_refs")).then(process::profiled).flatten() else {
        return;
    };
    // In `/proc/PID/task/TID` the process's number comes first.
    let named = parts.take(3).filter_map(|part| str::from_utf8(part).ok()?.parse().ok()).last();
    resident::before_clearing(process, named);
}
