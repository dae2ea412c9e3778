//! Decides whether a thread may call `dlopen`, which takes the loader's locks and allocates.

use std::ffi::c_long;

use libc::*;
use memline_process::status;

use super::stack::Stack;
use super::tracee::{Tracee, Wait};
use crate::Error;
use crate::modules::{Modules, Role};
use crate::seccomp::{self, Verdict};

/// The calls in which a program waits for its next piece of work. No allocator blocks in one, but for some uses of `futex`.
#[rustfmt::skip]
const WAITS: [c_long; 28] = [
    SYS_accept, SYS_accept4, SYS_clock_nanosleep, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait, SYS_futex, SYS_io_getevents,
    SYS_io_uring_enter, SYS_msgrcv, SYS_nanosleep, SYS_pause, SYS_poll, SYS_ppoll, SYS_pselect6, SYS_read, SYS_readv, SYS_recvfrom,
    SYS_recvmmsg, SYS_recvmsg, SYS_restart_syscall, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_select, SYS_semop, SYS_semtimedop,
    SYS_wait4, SYS_waitid,
];

/// The calls that the stub, the loader and the recorder make in an attached process, or for a leak scan.
#[rustfmt::skip]
const NEEDED_CALLS: [c_long; 37] = [
    SYS_access, SYS_brk, SYS_close, SYS_fchmod, SYS_flock, SYS_fstat, SYS_fstatfs, SYS_ftruncate, SYS_futex, SYS_getdents64,
    SYS_getpid, SYS_getppid, SYS_getrusage, SYS_gettid, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_newfstatat,
    SYS_open, SYS_openat, SYS_ppoll, SYS_pread64, SYS_prlimit64, SYS_read, SYS_readlinkat, SYS_restart_syscall, SYS_rt_sigaction,
    SYS_rt_sigpending, SYS_rt_sigprocmask, SYS_rt_tgsigqueueinfo, SYS_sched_yield, SYS_sigaltstack, SYS_stat, SYS_tgkill, SYS_write,
];
/// From `<linux/audit.h>`.
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// A thread's stack begins with up to this many frames of glibc, which hold no lock.
const START_FRAMES: usize = 2;

/// Whether a thread may be at a safe point, given the text of its `syscall` in `/proc`. A stop could cut another call short.
pub(super) fn is_worth_stopping(doing: &[u8]) -> bool {
    let text = String::from_utf8_lossy(doing);
    let Some(number) = text.split(' ').next().and_then(|word| word.parse::<c_long>().ok()) else {
        return true;
    };
    let flags = match number {
        libc::SYS_recvmsg => text.split(' ').nth(3),
        libc::SYS_recvfrom | libc::SYS_recvmmsg => text.split(' ').nth(4),
        _ => None,
    };
    let flags = flags.and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).unwrap_or(0);
    (number < 0 || WAITS.contains(&number)) && flags & libc::MSG_WAITALL as u64 == 0
}

/// Whether a thread with `stack`, which was blocked in `wait` if any, is sure to hold no lock of the allocator or the loader.
pub(super) fn is_safe(stack: &Stack, wait: Option<Wait>) -> bool {
    let roles = Vec::from_iter(stack.frames.iter().map(|frame| frame.role));
    let has_own_allocator = roles.contains(&Some(Role::ProgramWithAllocator));
    let is_idle = |&Wait { number, arguments: [_, operation, value], .. }: &Wait| match number {
        // glibc's condition variables, semaphores and joins wait with a bitset, and its locks for the value 2.
        libc::SYS_futex if operation as i32 & FUTEX_CMD_MASK != FUTEX_WAIT_BITSET => {
            value as u32 != 2 && !has_own_allocator
        }
        _ => WAITS.contains(&number),
    };
    let is_placed = match wait {
        Some(wait) => is_idle(&wait) && roles[0].is_some(),
        None => stack.is_whole && !has_own_allocator && roles[0] == Some(Role::Other),
    };
    // The hooks of the wait family hold nothing while they wait.
    let may_be_hooked = wait.is_some_and(|wait| [SYS_wait4, SYS_waitid].contains(&wait.number));
    let is_wrapper = |role: &&Option<Role>| {
        **role == Some(Role::CLibrary) || (may_be_hooked && **role == Some(Role::Recorder))
    };
    let mut outer = &roles[roles.iter().take_while(is_wrapper).count()..];
    // Only `_start` comes before glibc's first frames.
    if let [rest @ .., Some(Role::Other | Role::ProgramWithAllocator)] = outer {
        outer = rest;
    }
    let start_count =
        outer.iter().rev().take(START_FRAMES).take_while(|&&role| role == Some(Role::CLibrary)).count();
    let is_programs =
        |role: &Option<Role>| matches!(role, None | Some(Role::Other | Role::ProgramWithAllocator));
    is_placed && !stack.has_signal_frame && outer[..outer.len() - start_count].iter().all(is_programs)
}

/// Whether one of `threads` holds a lock of the loader. It may be waiting for something that the stopped thread holds.
pub(super) fn is_loader_busy(modules: &Modules, threads: &[u32]) -> bool {
    let state =
        modules.with_role(Role::Loader).find_map(|loader| loader.symbol(&modules.memory, "_rtld_global"));
    let bytes = state
        .and_then(|state| modules.memory.bytes(state.start, (state.end - state.start).min(1 << 16) as usize));
    let words =
        Vec::from_iter(bytes.unwrap_or_default().as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)));
    // These are the fields of a recursive mutex that is held. In another pid namespace the owner has another number.
    let is_held = |mutex: &[u32]| matches!(*mutex, [1 | 2, 1..=8, 1..=u32::MAX, 1, kind] if kind == PTHREAD_MUTEX_RECURSIVE as u32);
    threads.len() > 1 && words.windows(5).step_by(2).any(is_held)
}

/// Checks that the seccomp filters of `tracee`, which has this `status`, let it live through the recorder's calls.
pub(super) fn check_seccomp(tracee: &Tracee, status: &[u8]) -> Result<(), Error> {
    let own_count = status::seccomp_filters(&std::fs::read("/proc/self/status").unwrap_or_default());
    let count = status::seccomp_filters(status);
    if count == 0 {
        return Ok(());
    }
    let filters = Vec::from_iter((0..).map_while(|index| tracee.seccomp_filter(index)));
    if filters.is_empty() {
        // In its own container, this process is under the same filters.
        return if count <= own_count { Ok(()) } else { Err(Error::SeccompUnknown) };
    }
    for (filter, number) in filters.iter().flat_map(|filter| NEEDED_CALLS.map(|number| (filter, number))) {
        if seccomp::verdict(filter, AUDIT_ARCH_X86_64, number as u32).ok_or(Error::SeccompUnknown)?
            == Verdict::Punished
        {
            return Err(Error::SeccompKills(number));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86_64::stack::Frame;

    #[test]
    fn a_receive_that_waits_for_all_its_bytes_is_not_stopped() {
        let calls: [&[u8]; 4] = [
            b"45 0x3 0x7f00 0x8 0x0 0x0",
            b"45 0x3 0x7f00 0x8 0x100 0x0",
            b"47 0x3 0x7f00 0x140 0x0",
            b"running",
        ];
        assert_eq!(calls.map(is_worth_stopping), [true, false, false, true]);
    }

    /// Whether a thread is safe whose frames are the letters of `inner`, and then those that start a program.
    fn safe(inner: &str, wait: Option<(c_long, i32, u64)>) -> bool {
        let role = |letter| match letter {
            'c' => Role::CLibrary,
            'l' => Role::Loader,
            'a' => Role::Allocator,
            'P' => Role::ProgramWithAllocator,
            'r' => Role::Recorder,
            _ => Role::Other,
        };
        let frames =
            format!("{inner}ccp").chars().map(|letter| Frame { pc: 0, role: Some(role(letter)) }).collect();
        let wait = wait.map(|(number, operation, value)| Wait {
            number,
            arguments: [0, operation as u64, value],
            resumed_as: number,
            is_ended_by_handlers: false,
        });
        is_safe(&Stack { frames, is_whole: true, has_signal_frame: false }, wait)
    }

    #[test]
    fn a_running_thread_is_safe_only_in_the_programs_own_code() {
        assert!(safe("pp", None));
        for inner in ["cp", "ap", "pap", "pllcp", "pcp", "rp", "PP", "pP", "pcc"] {
            assert!(!safe(inner, None), "{inner}");
        }
    }

    #[test]
    fn a_waiting_thread_is_safe_unless_it_waits_for_a_lock_or_inside_the_loader() {
        let (poll, lock) = (Some((SYS_poll, 0, 0)), Some((SYS_futex, FUTEX_WAIT | FUTEX_PRIVATE_FLAG, 2)));
        assert!(safe("cp", poll) && safe("cP", poll) && safe("ccP", Some((SYS_futex, FUTEX_WAIT_BITSET, 2))));
        assert!(safe("crp", Some((SYS_wait4, 0, 0))));
        assert!(!safe("ccp", lock) && !safe("cP", Some((SYS_futex, FUTEX_WAIT, 0))));
        assert!(
            !safe("cpllcp", poll)
                && !safe("cap", poll)
                && !safe("crp", poll)
                && !safe("cp", Some((SYS_write, 0, 0)))
        );
    }
}
