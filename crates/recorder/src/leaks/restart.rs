//! Keeps a held thread from seeing that its system call was interrupted.
//!
//! The kernel restarts most calls after a handler, but not `poll`, `epoll_wait`, `nanosleep` and other waits. A handler is
//! not told which call that was, so the call is read from `/proc` before the signal is sent.

use rustix::thread::Timespec;

use super::tasks;
use crate::os::{arch, sys};

/// How long an exiting process's thread is kept from a result that it should not see. The process ends far sooner, unless
/// it needs that thread to.
const EXIT_DELAY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// The calls that must not be made twice, or that cannot be.
const UNREPEATABLE: [libc::c_long; 3] = [libc::SYS_close, libc::SYS_connect, libc::SYS_restart_syscall];

/// The calls that a signal can end when they have moved only some of their bytes.
const TRANSFERS: [libc::c_long; 8] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];

/// The system call that a thread was asleep in. It is all zeros if that is not known.
#[derive(Clone, Copy, Default)]
pub struct SleepingCall {
    number: u64,
    arguments: [u64; 6],
    /// The thread's stack pointer.
    pub sp: u64,
    pc: u64,
}

impl SleepingCall {
    /// The call of the thread called `name`.
    pub fn of(name: u32, buffer: &mut [u8]) -> Self {
        let mut read = || {
            let mut fields =
                str::from_utf8(tasks::read_file(name, "syscall", buffer)?).ok()?.split_ascii_whitespace();
            let (number, mut words) = (fields.next()?.parse().ok()?, [0; 8]);
            for word in &mut words {
                *word = u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?;
            }
            let [arguments @ .., sp, pc] = words;
            Some(Self { number, arguments, sp, pc })
        };
        let known = read();
        // A thread that is awake may be on its way to sleep.
        let again = || {
            rustix::thread::sched_yield();
            read()
        };
        known.or_else(again).unwrap_or_default()
    }
}

/// Has the thread with `context` make its `call` again, if the scan's signal has made that fail.
pub fn resume(context: &mut libc::ucontext_t, call: SleepingCall, is_exiting: bool) {
    let found = arch::SystemCall::in_context(context);
    // On aarch64 the result has taken the first argument's place.
    let is_same = (found.sp, found.pc) == (call.sp, call.pc) && found.arguments[1..] == call.arguments[1..];
    let has_failed = found.result == -libc::EINTR as u64;
    let may_be_short = is_same && TRANSFERS.contains(&(call.number as _));
    if !(has_failed || may_be_short) || has_other_signal(context) {
        return;
    }
    if has_failed && is_same && !UNREPEATABLE.contains(&(call.number as _)) {
        arch::SystemCall::repeat(context, call.number, call.arguments[0]);
    } else if is_exiting {
        // The scan may have to hold the thread once more.
        sys::unblock(tasks::SIGNAL);
        let _ = rustix::thread::nanosleep(&EXIT_DELAY);
    }
}

/// Whether a signal with a handler has come meanwhile, which would have interrupted the call in any case.
fn has_other_signal(context: &libc::ucontext_t) -> bool {
    let is_caught = |signal| {
        signal != tasks::SIGNAL && ![libc::SIG_DFL, libc::SIG_IGN].contains(&sys::signal_action(signal)[0])
    };
    let mut pending = 0u64;
    // SAFETY: the kernel writes one word, and the mask in a signal's frame begins with one.
    unsafe {
        arch::system_call(libc::SYS_rt_sigpending, [&raw mut pending as usize, 8, 0, 0]);
        pending &= !(&raw const context.uc_sigmask).cast::<u64>().read();
    }
    (1..=64).any(|signal| pending >> (signal - 1) & 1 != 0 && is_caught(signal))
}
