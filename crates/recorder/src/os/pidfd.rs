//! Descriptors that stand for processes.

use core::ffi::c_int;
use core::fmt::Write;

use libc::pid_t;

use crate::os::pages::{Pages, Text};
use crate::os::sys;

/// The number of the process that `descriptor` stands for, in the process's own pid namespace. `None` once it has
/// been reaped, or without `/proc`.
pub fn process_of(descriptor: c_int) -> Option<pid_t> {
    let (mut path, mut buffer) = (Text::for_path()?, Pages::<u8>::new(4096)?);
    write!(path, "/proc/thread-self/fdinfo/{descriptor}").ok()?;
    let text = core::str::from_utf8(sys::read_file(path.as_c_str(), &mut buffer)?).ok()?;
    // `NSpid` follows `Pid`, and lists the numbers from the namespace of `/proc` inward.
    let line = text.lines().rfind(|line| line.starts_with("Pid:") || line.starts_with("NSpid:"))?;
    line.rsplit('\t').next()?.parse().ok().filter(|&pid| pid > 0)
}
