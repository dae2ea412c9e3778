//! The library's few lines on standard error.

use core::fmt::{Arguments, Write};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::io::Errno;

use crate::os::pages::Text;
use crate::os::sys;

/// Enough for two paths and a sentence.
const MAX_TEXT_BYTES: usize = 12 << 10;

/// Writes `text` in one piece, so that the lines of several processes do not mix.
pub(super) fn write(file: impl AsFd, text: Arguments) -> Result<(), Errno> {
    let mut buffer = Text::with_capacity(MAX_TEXT_BYTES).ok_or(Errno::NOMEM)?;
    let _ = buffer.write_fmt(text);
    sys::write_all(file, buffer.as_c_str().to_bytes())
}

/// Writes `text` to standard error. There is nowhere to report a failure.
pub(super) fn print(text: Arguments) {
    // SAFETY: a write to a closed descriptor only fails.
    let _ = write(unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, text);
}
