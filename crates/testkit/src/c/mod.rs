//! What the shared library exports. The headers under `crates/cli/sdk/include` state each function's contract, and
//! every `unsafe` function here relies on its caller to keep that.

mod arguments;
mod blocks;
mod buffers;
mod contents;
mod datatypes;
mod memory_types;
mod mpi;
mod pools;
mod settings;

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::Write;

/// Writes a line to standard error in one piece, since ranks share it.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// For the functions that have no way to return an error.
fn die(status: i32, message: impl Display) -> ! {
    say(message);
    std::process::exit(status)
}

/// The bytes of a C string, of which null has none.
///
/// # Safety
/// It must be null or a string that outlives the result.
unsafe fn bytes<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if string.is_null() { &[] } else { unsafe { CStr::from_ptr(string) }.to_bytes() }
}

/// # Safety
/// As for [`bytes`].
unsafe fn text<'a>(string: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for it.
    String::from_utf8_lossy(unsafe { bytes(string) })
}

/// A block for the program to `free`.
fn allocate(bytes: usize, is_zeroed: bool) -> *mut u8 {
    // SAFETY: they take any size.
    let block = unsafe { if is_zeroed { libc::calloc(bytes.max(1), 1) } else { libc::malloc(bytes.max(1)) } };
    if block.is_null() {
        die(1, format_args!("ERROR: cannot allocate {bytes} bytes of host memory"));
    }
    block.cast()
}
