//! The system calls that `rustix` does not offer, or not in the form needed. None of them touches `errno`.

use core::ffi::CStr;

use rustix::fd::AsFd;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::os::arch::{page_bytes, system_call};

/// The size of the kernel's signal set.
const SIGNAL_SET_BYTES: usize = 8;

/// The calling process.
pub fn process_id() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

/// The calling thread.
pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// Whether the thread has certainly ended.
pub fn thread_is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 only asks whether the thread exists.
    unsafe { system_call(libc::SYS_tgkill, [pid as usize, tid as usize, 0, 0]) == -libc::ESRCH as isize }
}

/// The monotonic clock, read from the kernel since a program may fake the C library's.
pub fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one `timespec`.
    unsafe {
        system_call(libc::SYS_clock_gettime, [libc::CLOCK_MONOTONIC as usize, &raw mut time as usize, 0, 0])
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Whether the eight bytes at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel copies the set in, and only then rejects the invalid operation.
    let result = unsafe { system_call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, SIGNAL_SET_BYTES]) };
    result == -libc::EINVAL as isize
}

/// Has the kernel write to `word`, so that a page that cannot be backed is an error and no SIGBUS.
///
/// # Safety
/// `word` must be in a writable mapping that nothing else uses. It is left zero.
pub unsafe fn try_touch(word: *mut u64) -> bool {
    // SAFETY: with no new set, the call only stores the current signal mask in the caller's word.
    unsafe {
        let written = system_call(libc::SYS_rt_sigprocmask, [0, 0, word as usize, SIGNAL_SET_BYTES]) == 0;
        if written {
            word.write(0);
        }
        written
    }
}

/// Sleeps for `nanoseconds`, which are less than a second. Unlike `nanosleep`, this leaves the kernel's note of how to restart
/// a wait alone, which a thread that `memline` has diverted still needs.
pub fn pause(nanoseconds: i64) {
    use rustix::thread::futex::{Flags, Timespec, wait};
    let _ = wait(
        &core::sync::atomic::AtomicU32::new(0),
        Flags::PRIVATE,
        0,
        Some(&Timespec { tv_sec: 0, tv_nsec: nanoseconds }),
    );
}

/// Runs `work` with signals held back. Faults stay deliverable: blocked, they would kill the process.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    const FAULTS: u64 = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1) | 1 << (libc::SIGSYS - 1);
    let change = |how: libc::c_int, set: u64| {
        let mut old = 0u64;
        let arguments = [how as usize, &raw const set as usize, &raw mut old as usize, SIGNAL_SET_BYTES];
        // SAFETY: both sets are words of this frame.
        unsafe { system_call(libc::SYS_rt_sigprocmask, arguments) };
        old
    };
    let old = change(libc::SIG_BLOCK, !FAULTS);
    let result = work();
    change(libc::SIG_SETMASK, old);
    result
}

/// As much of the start of a file as fits in `buffer`. A pipe with no writer is empty.
pub fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    read_all(open_to_read(path)?, buffer)
}

/// Opens the file at `path` without blocking, and so that no exec inherits it.
pub fn open_to_read(path: &CStr) -> Option<rustix::fd::OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()).ok()
}

/// As much of the rest of `file` as fits in `buffer`.
pub fn read_all(file: impl AsFd, buffer: &mut [u8]) -> Option<&[u8]> {
    let mut length = 0;
    while length < buffer.len() {
        match rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut buffer[length..])).ok()? {
            0 => break,
            more => length += more,
        }
    }
    Some(&buffer[..length])
}

/// Writes all of `bytes`.
pub fn write_all(file: impl AsFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(&file, bytes))?..];
    }
    Ok(())
}

/// Puts the current directory and a zero byte in `buffer`, and returns its length.
pub fn current_directory(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel writes no more than the buffer holds.
    let length = unsafe { system_call(libc::SYS_getcwd, [buffer.as_mut_ptr() as usize, buffer.len(), 0, 0]) };
    usize::try_from(length).ok()?.checked_sub(1)
}

/// Runs `work`, and then gives `errno` its old value again.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the thread's own `errno`.
    unsafe {
        let (before, result) = (*libc::__errno_location(), work());
        *libc::__errno_location() = before;
        result
    }
}

/// Whether every page from `start`, which begins one, up to `end` is mapped.
pub fn is_mapped(start: u64, end: u64) -> bool {
    // SAFETY: an asynchronous `msync` does nothing but check the range.
    unsafe {
        system_call(libc::SYS_msync, [start as usize, (end - start) as usize, libc::MS_ASYNC as usize, 0])
            == 0
    }
}

/// Whether the page at `start` is locked in memory.
pub fn is_locked(start: u64) -> bool {
    // SAFETY: on Linux, invalidating does nothing but refuse a locked range.
    unsafe {
        system_call(libc::SYS_msync, [start as usize, page_bytes(), libc::MS_INVALIDATE as usize, 0])
            == -libc::EBUSY as isize
    }
}

/// The kernel's `struct sigaction` for `signal`: the handler, the flags, the code to return to, and the mask.
pub fn signal_action(signal: libc::c_int) -> [usize; 4] {
    let mut action = [0; 4];
    // SAFETY: the kernel writes one action.
    unsafe {
        system_call(libc::SYS_rt_sigaction, [signal as usize, 0, &raw mut action as usize, SIGNAL_SET_BYTES])
    };
    action
}

/// Lets `signal` reach the calling thread.
pub fn unblock(signal: libc::c_int) {
    let set = 1u64 << (signal - 1);
    // SAFETY: the set is a word of this frame.
    unsafe {
        system_call(
            libc::SYS_rt_sigprocmask,
            [libc::SIG_UNBLOCK as usize, &raw const set as usize, 0, SIGNAL_SET_BYTES],
        )
    };
}

/// Gives `visit` the start of each resident page that has addresses from `start` up to `end`, in order,
/// until it returns something.
pub fn find_resident<T>(start: u64, end: u64, mut visit: impl FnMut(u64) -> Option<T>) -> Option<T> {
    let (mut flags, page) = ([0u8; 256], page_bytes() as u64);
    (start / page * page..end).step_by(flags.len() * page_bytes()).find_map(|first| {
        let count = flags.len().min((end - first).div_ceil(page) as usize);
        // SAFETY: the kernel writes one byte for each page.
        let known = unsafe {
            system_call(
                libc::SYS_mincore,
                [first as usize, count * page_bytes(), flags.as_mut_ptr() as usize, 0],
            )
        };
        let resident = flags[..count].iter().zip(0..).filter(|&(flag, _)| known == 0 && flag & 1 != 0);
        resident.map(|(_, index)| first + index * page).find_map(&mut visit)
    })
}

/// The size of a System V shared-memory segment.
pub fn segment_bytes(id: libc::c_int) -> Option<u64> {
    // SAFETY: zeros are a valid `shmid_ds`, which has the kernel's layout and which the kernel fills in.
    unsafe {
        let mut status: libc::shmid_ds = core::mem::zeroed();
        let result = system_call(
            libc::SYS_shmctl,
            [id as usize, libc::IPC_STAT as usize, &raw mut status as usize, 0],
        );
        (result == 0).then_some(status.shm_segsz as u64)
    }
}

/// The end of the data segment.
pub fn program_break() -> usize {
    // SAFETY: a break of 0 is refused, and the current one returned.
    unsafe { system_call(libc::SYS_brk, [0; 4]) as usize }
}

/// The calling thread's name, padded with zeros.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { system_call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize, 0, 0]) };
    name
}

/// The calling thread's alternate signal stack.
pub fn signal_stack() -> libc::stack_t {
    // SAFETY: nothing is changed.
    unsafe { replace_signal_stack(None) }
}

/// Returns the calling thread's alternate signal stack, and then replaces it if there is a `new` one.
///
/// # Safety
/// The kernel must be free to write to the new stack, for as long as it is in place.
pub unsafe fn replace_signal_stack(new: Option<&libc::stack_t>) -> libc::stack_t {
    let mut old = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    let new = new.map_or(0, |new| core::ptr::from_ref(new) as usize);
    // SAFETY: the kernel reads one value and writes the other. The caller vouches for the stack.
    unsafe { system_call(libc::SYS_sigaltstack, [new, &raw mut old as usize, 0, 0]) };
    old
}
