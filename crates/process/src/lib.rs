//! What the recorder and `memline` both read of a Linux process: its executable, environment, command line and
//! files in `/proc`. The callers do the I/O.

#![no_std]
#![forbid(unsafe_code)]

pub mod environment;
pub mod mounts;
pub mod pagemap;
pub mod preload;
pub mod secrets;
pub mod status;
