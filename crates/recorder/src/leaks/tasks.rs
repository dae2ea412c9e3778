//! This process's threads, as `/proc` lists them.

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

use memline_layout::leaks::ScanOutcome;
use memline_process::status::field;
use rustix::fs::RawDir;

use crate::os::sys;

/// The signal that holds a thread: glibc's `SIGSETXID`.
pub const SIGNAL: core::ffi::c_int = 33;
/// Room for a thread's `status`, whose list of groups can be long.
pub const BUFFER_BYTES: usize = 64 << 10;
/// The flags of a task that is ending, or that the kernel runs for `io_uring` or the like. From `<linux/sched.h>`.
const NEVER_IN_USER_MODE: u64 = 0x4 | 0x10 | 0x4000;

/// One thread.
#[derive(Clone, Copy)]
pub struct Task {
    /// Its number in `/proc`, which may be another pid namespace's.
    pub name: u32,
    /// Its number in its own namespace.
    pub tid: u32,
    /// Whether it will never run the program's code again.
    pub is_gone: bool,
    /// Whether it is running, or waiting for a core.
    pub is_running: bool,
    /// Whether it cannot take the scan's signal now: it blocks that, is stopped, or waits in the kernel uninterruptibly.
    pub is_deaf: bool,
}

/// Reads the `file` of the thread called `name`.
pub fn read_file<'a>(name: u32, file: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    struct Path([u8; 64], usize);
    impl Write for Path {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.get_mut(self.1..self.1 + text.len()).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
            self.1 += text.len();
            Ok(())
        }
    }
    let mut path = Path([0; _], 0);
    write!(path, "/proc/self/task/{name}/{file}").ok()?;
    sys::read_file(CStr::from_bytes_until_nul(&path.0).ok()?, buffer)
}

impl Task {
    /// The thread called `name`, unless that has gone.
    pub fn read(name: u32, buffer: &mut [u8]) -> Option<Self> {
        let status = read_file(name, "status", buffer)?;
        let tid = field(status, "NSpid:").map_or(Some(name), |numbers| numbers.last()?.parse().ok())?;
        let state = field(status, "State:")?.next()?;
        let is_blocking =
            u64::from_str_radix(field(status, "SigBlk:")?.next()?, 16).ok()? >> (SIGNAL - 1) & 1 != 0;
        let (has_ended, is_deaf) = (matches!(state, "Z" | "X"), is_blocking || !matches!(state, "R" | "S"));
        let is_running = state == "R";
        let is_gone = has_ended || (is_deaf && flags(name, buffer)? & NEVER_IN_USER_MODE != 0);
        Some(Self { name, tid, is_gone, is_running, is_deaf })
    }
}

/// Field number `index` after the name in the `stat` of the thread called `name`. That name may hold anything.
fn stat_field(name: u32, index: usize, buffer: &mut [u8]) -> Option<&str> {
    let fields = read_file(name, "stat", buffer)?.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_ascii_whitespace().nth(index)
}

/// The kernel's flags for the thread called `name`.
fn flags(name: u32, buffer: &mut [u8]) -> Option<u64> {
    stat_field(name, 6, buffer)?.parse().ok()
}

/// Whether the thread called `name` is in a sleep that a signal could end.
pub fn is_asleep(name: u32) -> bool {
    stat_field(name, 0, &mut [0; 64]) == Some("S")
}

/// Gives `visit` the name of each thread, and `buffer`.
pub fn for_each(buffer: &mut [u8], mut visit: impl FnMut(u32, &mut [u8])) -> Result<(), ScanOutcome> {
    let directory = sys::open_to_read(c"/proc/self/task").ok_or(ScanOutcome::NoProc)?;
    // Without a descriptor to spare, every thread would seem to have gone.
    drop(sys::open_to_read(c"/proc/thread-self/status").ok_or(ScanOutcome::NoProc)?);
    let mut entries = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut entries);
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|_| ScanOutcome::NoProc)?;
        if let Some(name) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(name, buffer);
        }
    }
    Ok(())
}
