//! What `memline attach` and `memline snapshot` ask of the recorder in a running process.
//!
//! A thread of the process is made to call [`ENTRY`] with a C string: a [`Verb`]'s byte, and then its argument. The answer is
//! a C string too. If it starts with [`SERVED`], the address and the number of some [`CodeWrite`]s follow, in hexadecimal and
//! with a space between them. Any other answer says what went wrong.

use core::ffi::CStr;

/// The recorder's function that serves a request.
pub const ENTRY: &CStr = c"memline_serve_request";
/// How the name of the recorder's file begins when `memline` has written that file.
pub const FILE_PREFIX: &str = "libmemline-";
/// The first character of the answer to a request that was served.
pub const SERVED: char = '+';

/// What is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Verb {
    /// Put the hooks in, and record into the live directory that follows.
    Attach = b'A',
    /// Stop recording, and take the hooks out.
    Leave = b'L',
    /// Scan for lost blocks now.
    Scan = b'S',
}

impl Verb {
    /// The verb that `byte` stands for.
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Attach, Self::Leave, Self::Scan].into_iter().find(|&verb| verb as u8 == byte)
    }
}

words! {
    /// Bytes that may only change while every thread is stopped, and none is among them. They are written in order.
    CodeWrite {
        /// Where they go.
        address,
        /// How many there are, up to 8.
        length,
        /// The bytes, in the order of memory.
        bytes,
    }
}
