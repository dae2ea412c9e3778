//! Counts what the C library still has in use, which tells what it keeps once from what the program has lost.
//!
//! A thread that is never joined, a value that `setenv` has replaced, and the buffer of a stream that is never closed
//! all have the same call stacks as their harmless counterparts.

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU64};

use libc::pthread_attr_t;
use memline_layout::Record;

use crate::elf::Real;
use crate::observers;
use crate::os::pages::Pages;
use crate::os::sys;
use crate::tracker::process::{self, Process};
use crate::tracker::{environment, thread_state};

/// The start of glibc's `struct _IO_FILE`, which its public headers fix.
#[repr(C)]
struct Stream {
    flags: c_int,
    read_and_write_pointers: [u64; 6],
    buffer: AtomicU64,
    buffer_end: AtomicU64,
}

unsafe extern "C" {
    // The program can assign to `stdout`, and free what it points to. These objects last.
    safe static _IO_2_1_stdin_: Stream;
    safe static _IO_2_1_stdout_: Stream;
    safe static _IO_2_1_stderr_: Stream;
}

/// The joinable threads that were started, less those that were joined or detached. It errs low while calls are under way.
static JOINABLE: AtomicI64 = AtomicI64::new(0);
/// The [generation](process::generation) of the process that `JOINABLE` is about. A forked child has none of its parent's threads.
static COUNTED_FOR: AtomicU64 = AtomicU64::new(0);

fn joinable() -> &'static AtomicI64 {
    if COUNTED_FOR.swap(process::generation(), Relaxed) != process::generation() {
        JOINABLE.store(0, Relaxed);
    }
    &JOINABLE
}

fn count_joinable(change: i64) {
    if let Some(process) = process::current() {
        joinable().fetch_add(change, Relaxed);
        observers::assertions::count_joinable(process, change);
    }
}

/// Counts a thread that was started with `attributes`, unless that failed with `error`, which it returns.
pub fn count_start(attributes: Option<&pthread_attr_t>, error: c_int) -> c_int {
    type GetState = unsafe extern "C" fn(&pthread_attr_t, &mut c_int) -> c_int;
    let mut state = libc::PTHREAD_CREATE_JOINABLE;
    // SAFETY: that is its type, and it only reads the attributes.
    attributes.map(|attributes| unsafe {
        Real::PthreadAttrGetdetachstate.get::<GetState>()(attributes, &mut state)
    });
    if error == 0 && state == libc::PTHREAD_CREATE_JOINABLE {
        count_joinable(1);
    }
    error
}

/// Counts a call of `release`, which joins or detaches a thread, unless that fails with the error that it returns.
pub fn count_release(release: impl FnOnce() -> c_int) -> c_int {
    count_joinable(-1);
    let error = release();
    if error != 0 {
        count_joinable(1);
    }
    error
}

/// How many threads have certainly ended, and have been neither joined nor detached.
pub fn unjoined_threads() -> u64 {
    let count = || u64::try_from(joinable().load(Relaxed)).ok().filter(|&count| count != 0);
    let unjoined = || {
        let (before, others) = (count()?, running_threads()?.saturating_sub(1));
        before.min(count()?).checked_sub(others)
    };
    unjoined().unwrap_or(0)
}

fn running_threads() -> Option<u64> {
    // The list of groups, which comes first, can be long.
    let mut buffer = Pages::<u8>::new(64 << 10)?;
    let mut lines = sys::read_file(c"/proc/thread-self/status", &mut buffer)?.split(|&byte| byte == b'\n');
    str::from_utf8(lines.find_map(|line| line.strip_prefix(b"Threads:"))?).ok()?.trim().parse().ok()
}

/// How many strings of the environment are heap blocks.
pub fn environment_strings(process: &Process) -> u64 {
    let strings = environment::current();
    let string = |index| {
        // SAFETY: unless it is null, `environ` is an array that ends with a null pointer. The strings are not read.
        (!strings.is_null())
            .then(|| unsafe { strings.add(index).read_volatile() })
            .filter(|string| !string.is_null())
    };
    (0..).map_while(string).filter(|&string| process.block_size(string as u64).is_some()).count() as u64
}

/// The buffers of the standard streams.
pub fn standard_buffers() -> [Range<u64>; 3] {
    let streams = [&_IO_2_1_stdin_, &_IO_2_1_stdout_, &_IO_2_1_stderr_];
    streams.map(|stream| stream.buffer.load(Relaxed)..stream.buffer_end.load(Relaxed))
}

/// The heap bytes in the buffers of the standard streams.
pub fn standard_buffer_bytes(process: &Process) -> u64 {
    standard_buffers().iter().filter_map(|buffer| process.block_size(buffer.start)).sum()
}

/// Logs the counts, as the image ends.
pub fn log(process: &Process) {
    thread_state::log(&Record::Census {
        unjoined_threads: unjoined_threads(),
        environment_strings: environment_strings(process),
        standard_buffer_bytes: standard_buffer_bytes(process),
    });
}
