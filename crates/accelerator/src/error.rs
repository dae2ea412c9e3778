//! The crate's error. It uses no derive macro, which the test kit's library would have to build a second time.

use std::fmt;

/// Why an accelerator could not be used.
#[derive(Debug)]
pub enum Error {
    /// The API's library could not be loaded.
    NoLibrary(String),
    /// The library lacks a function.
    NoFunction(&'static str),
    /// The API has no device with the index that was asked for.
    NoDevice(usize),
    /// The device has no such memory.
    NotOffered,
    /// The memory is OpenCL's, on a device that does not share the host's.
    NoAddress,
    /// The size is 0, or too large.
    BadSize,
    /// A function returned an error.
    Failed {
        /// The name of the driver's function.
        function: &'static str,
        /// What it returned.
        status: i32,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary(reason) => out.write_str(reason),
            Self::NoFunction(name) => write!(out, "its library has no {name}"),
            Self::NoDevice(count) => write!(out, "it has {count} devices"),
            Self::NotOffered => out.write_str("the device does not offer it"),
            Self::NoAddress => {
                out.write_str("OpenCL gives no address for memory that the host does not share")
            }
            Self::BadSize => out.write_str("the size is too large, or 0"),
            // Level Zero's documentation has its codes in hexadecimal.
            Self::Failed { function, status: status @ 0x10000.. } => {
                write!(out, "{function} failed with {status:#x}")
            }
            Self::Failed { function, status } => write!(out, "{function} failed with {status}"),
        }
    }
}

impl std::error::Error for Error {}
