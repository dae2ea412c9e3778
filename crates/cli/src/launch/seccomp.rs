//! Finds out whether the seccomp filters that `memline run` is under, as in a container, allow a leak scan.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_long;

/// The calls that only a scan makes.
const SCAN_CALLS: [c_long; 5] = [
    libc::SYS_getdents64,
    libc::SYS_nanosleep,
    libc::SYS_rt_sigpending,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_sigaltstack,
];

/// How many filters this process is under, or 0 if they would kill a program for a scan. A child tries the calls out.
pub fn harmless_filters() -> u64 {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let try_calls = || {
        // SAFETY: each call refuses a first argument of -1, and so does nothing. None of this allocates or locks.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            SCAN_CALLS.into_iter().for_each(|number| _ = libc::syscall(number, -1 as c_long, 0, 0, 0));
            libc::_exit(0)
        }
    };
    let mut child = Command::new("/");
    // SAFETY: `try_calls` is safe in a forked child, and ends that child before the exec.
    unsafe { child.pre_exec(try_calls) };
    let count = memline_process::status::seccomp_filters(&status);
    if count != 0 && child.status().is_ok_and(|status| status.success()) { count } else { 0 }
}
