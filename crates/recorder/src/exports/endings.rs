//! Records how this process and its children end. `memline run` can only wait for its own children.

use core::ffi::c_int;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, Release};

use libc::{pid_t, rusage};
use memline_layout::PeakSource;
use memline_layout::{BlindSpot, EXITED, Record};

use crate::elf::{self, Object, Real};
use crate::leaks;
use crate::observers::census;
use crate::os::sys;
use crate::sources::resident;
use crate::tracker::process::{self, Process};
use crate::tracker::{stacks, thread_state, threads};

/// This process, unless the caller is a `vfork` child that has only borrowed it.
fn own_process() -> Option<&'static Process> {
    process::profiled().filter(|process| process.pid == sys::process_id())
}

/// Notes that the process has begun to exit with `code`.
fn note_exit(code: c_int) {
    match own_process() {
        Some(process) => process.file.header.exit.store(EXITED | u64::from(code as u8), Relaxed),
        None => _ = thread_state::log(&Record::BorrowerExited { pid: sys::process_id() }),
    }
}

/// Notes that the process exits with `code` now, and looks for the blocks that it has lost.
pub(super) fn leave(code: c_int) {
    note_exit(code);
    own_process().into_iter().for_each(leaks::wait_for_drivers);
    measure(true);
    own_process().into_iter().for_each(leaks::at_exit);
}

/// Measures what an exec is about to destroy.
pub(super) fn settle() {
    measure(false);
}

/// Measures what is about to be destroyed: the stacks, and the kernel's figures for resident memory.
fn measure(is_exit: bool) {
    let Some(process) = own_process() else { return };
    threads::measure_all(process);
    census::log(process);
    stacks::hand_over_perf_map(process);
    if elf::is_mmap_overwritten() {
        process.file.mark(BlindSpot::HookOverwritten);
    }
    let header = process.file.header;
    resident::measure_at_end(process, is_exit);
    header.last_ns.store(sys::now_ns(), Relaxed);
    header.settled.store(1, Release);
}

/// Takes [`settle`] back, after an exec that failed.
pub(super) fn carry_on() {
    if let Some(process) = own_process() {
        process.file.header.settled.store(0, Release);
    }
}

/// Notes the wait `status` of child `pid`, or of the shell if that is 0, if it says that the child ended.
pub(super) fn note_reaped(pid: pid_t, status: c_int) {
    if note_ending(pid, status)
        && let Some(usage) = resident::usage(libc::RUSAGE_CHILDREN)
    {
        note_peak(pid, &usage, PeakSource::AllChildren);
    }
}

/// Notes the wait `status` of child `pid` if it says that the child ended, and returns whether it was noted.
fn note_ending(pid: pid_t, status: c_int) -> bool {
    (libc::WIFEXITED(status) || libc::WIFSIGNALED(status))
        && thread_state::log(&Record::Reaped { pid: pid as u32, at_ns: sys::now_ns(), status })
}

/// Notes the peak RSS of a child, which may have had no chance to measure itself.
fn note_peak(pid: pid_t, usage: &rusage, source: PeakSource) {
    let (bytes, faults) = (usage.ru_maxrss as u64 * 1024, resident::faults(usage));
    thread_state::log(&Record::PeakReport {
        pid: pid as u32,
        at_ns: sys::now_ns(),
        bytes,
        faults,
        source: source as u8,
    });
}

macro_rules! export_exit {
    ($($name:ident => $real:ident, $note:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(code: c_int) {
            $note(code);
            // SAFETY: that is its type. It is called as if it returned so that this can be a jump, which
            // keeps our frame out of the stacks of exit handlers.
            unsafe { Real::$real.get::<unsafe extern "C" fn(c_int)>()(code) }
        }
    )*};
}

// A return from `main` reaches glibc's `exit` directly, and is seen by the constructor's exit handler.
export_exit! {
    exit => Exit, note_exit;
    _exit => ExitNow, leave;
    _Exit => ExitNowStandard, leave;
    quick_exit => QuickExit, leave;
}

/// The process that calls `daemon` exits inside it, without passing any hook.
#[unsafe(no_mangle)]
unsafe extern "C" fn daemon(keep_directory: c_int, keep_streams: c_int) -> c_int {
    leave(0);
    // SAFETY: that is its type.
    let result = unsafe {
        Real::Daemon.get::<unsafe extern "C" fn(c_int, c_int) -> c_int>()(keep_directory, keep_streams)
    };
    if let Some(process) = process::current() {
        process.file.header.exit.store(0, Relaxed);
    }
    carry_on();
    result
}

/// Has `wait` wait for a child, given places for the status and the usage, and notes what it finds.
///
/// A thread can be cancelled in a wait. The unwinder passes through, since these frames have nothing to drop.
///
/// # Safety
/// `wait` must have stored both if it returns a child, and the pointers must be null or fit for that.
unsafe fn reap(
    status: *mut c_int,
    usage: *mut rusage,
    wait: impl FnOnce(*mut c_int, *mut rusage) -> pid_t,
) -> pid_t {
    // SAFETY: zeros are a valid `rusage`, and the caller vouches for the rest.
    unsafe {
        let (mut own_status, mut own_usage) = (0, core::mem::zeroed());
        let status = if status.is_null() { &raw mut own_status } else { status };
        let usage = if usage.is_null() { &raw mut own_usage } else { usage };
        let pid = wait(status, usage);
        if pid > 0 && note_ending(pid, *status) {
            note_peak(pid, &*usage, PeakSource::Child);
        }
        pid
    }
}

/// Whether `wait` and `waitpid` are only `wait4` with no usage. They are not where a library wraps one and not the
/// other, nor in a glibc before 2.32, whose `wait4` may not let a thread be cancelled.
fn is_wait4_enough() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        let is_recent = elf::is_glibc_at_least([2, 32]);
        let [wait, waitpid, wait4] = [Real::Wait, Real::Waitpid, Real::Wait4]
            .map(|real| is_recent.then(|| Some(Object::containing(real.address() as u64)?.bias())).flatten());
        ANSWER.store((wait4.is_some() && wait == wait4 && waitpid == wait4).into(), Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}

/// Waits as `plain` does, which is for child `which` with these `options`, but through `wait4` if that is the same.
///
/// # Safety
/// `plain` must have stored a status if it returns a child, and `status` must be null or fit for that.
unsafe fn reap_plainly(
    which: pid_t,
    status: *mut c_int,
    options: c_int,
    plain: impl FnOnce(*mut c_int) -> pid_t,
) -> pid_t {
    let mut own = 0;
    let status = if status.is_null() { &raw mut own } else { status };
    // SAFETY: passed on to the caller.
    unsafe {
        if is_wait4_enough() {
            return reap_one(which, status, options, core::ptr::null_mut());
        }
        let pid = plain(status);
        if pid > 0 {
            note_reaped(pid, *status);
        }
        pid
    }
}

/// # Safety
/// As for `wait4`.
unsafe fn reap_one(which: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t {
    type Wait4 = unsafe extern "C" fn(pid_t, *mut c_int, c_int, *mut rusage) -> pid_t;
    // SAFETY: that is its type, and the program's own arguments.
    unsafe { reap(status, usage, |status, usage| Real::Wait4.get::<Wait4>()(which, status, options, usage)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait(status: *mut c_int) -> pid_t {
    type Wait = unsafe extern "C" fn(*mut c_int) -> pid_t;
    // SAFETY: that is its type, and the program's own argument.
    unsafe { reap_plainly(-1, status, 0, |status| Real::Wait.get::<Wait>()(status)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn waitpid(which: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    type Waitpid = unsafe extern "C" fn(pid_t, *mut c_int, c_int) -> pid_t;
    // SAFETY: that is its type, and the program's own arguments.
    unsafe {
        reap_plainly(which, status, options, |status| Real::Waitpid.get::<Waitpid>()(which, status, options))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait3(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t {
    type Wait3 = unsafe extern "C" fn(*mut c_int, c_int, *mut rusage) -> pid_t;
    // SAFETY: that is its type, and the program's own arguments.
    unsafe { reap(status, usage, |status, usage| Real::Wait3.get::<Wait3>()(status, options, usage)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait4(which: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t {
    // SAFETY: the program's own arguments.
    unsafe { reap_one(which, status, options, usage) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn waitid(
    kind: libc::idtype_t,
    id: libc::id_t,
    info: *mut libc::siginfo_t,
    options: c_int,
) -> c_int {
    type Waitid = unsafe extern "C" fn(libc::idtype_t, libc::id_t, *mut libc::siginfo_t, c_int) -> c_int;
    // SAFETY: that is its type. On success Linux has filled `info` in, with a pid of 0 if no child was ready.
    unsafe {
        let mut own: libc::siginfo_t = core::mem::zeroed();
        let info = if info.is_null() { &raw mut own } else { info };
        let result = Real::Waitid.get::<Waitid>()(kind, id, info, options);
        if result == 0 && (*info).si_pid() > 0 {
            let status = match (*info).si_code {
                libc::CLD_EXITED => libc::W_EXITCODE((*info).si_status(), 0),
                libc::CLD_KILLED | libc::CLD_DUMPED => (*info).si_status(),
                _ => return result,
            };
            // A child that is left waitable is not yet part of its parent's usage.
            match options & libc::WNOWAIT {
                0 => note_reaped((*info).si_pid(), status),
                _ => _ = note_ending((*info).si_pid(), status),
            }
        }
        result
    }
}
