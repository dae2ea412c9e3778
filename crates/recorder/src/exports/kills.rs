//! Logs the signals by which a program ends other processes, as a pool does its idle workers.

use core::ffi::c_int;
use core::fmt::Write;

use libc::pid_t;
use memline_layout::Record;

use crate::elf::Real;
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::os::pages::{Pages, Text};
use crate::os::pidfd;
use crate::os::sys;
use crate::tracker::{process, thread_state};

const ENDING_SIGNALS: [c_int; 5] = [libc::SIGTERM, libc::SIGKILL, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

export_observer!(kill => before_kill);
export_observer!(killpg => before_killpg);
export_observer!(sigqueue => before_sigqueue);
export_observer!(pidfd_send_signal => before_pidfd_send_signal);

extern "C" fn before_kill(&Call { arguments: [target, signal, ..], .. }: &Call) -> Decision {
    note(target as pid_t, signal as c_int);
    Decision(Real::Kill.address(), Then::Jump)
}

extern "C" fn before_killpg(&Call { arguments: [group, signal, ..], .. }: &Call) -> Decision {
    if group as pid_t >= 0 {
        note(-(group as pid_t), signal as c_int);
    }
    Decision(Real::Killpg.address(), Then::Jump)
}

extern "C" fn before_sigqueue(&Call { arguments: [target, signal, ..], .. }: &Call) -> Decision {
    if target as pid_t > 0 {
        note(target as pid_t, signal as c_int);
    }
    Decision(Real::Sigqueue.address(), Then::Jump)
}

extern "C" fn before_pidfd_send_signal(&Call { arguments: [descriptor, signal, ..], .. }: &Call) -> Decision {
    note_by_descriptor(descriptor as c_int, signal as c_int);
    Decision(Real::PidfdSendSignal.address(), Then::Jump)
}

fn is_logged(signal: c_int) -> bool {
    ENDING_SIGNALS.contains(&signal) && process::profiled().is_some()
}

/// Notes that `signal` is about to go to `target`, which is as `kill` takes it.
pub(super) fn note(target: pid_t, signal: c_int) {
    if is_logged(signal)
        && (target <= 0 || (target as u32 != sys::process_id() && has_died(target) != Some(true)))
    {
        thread_state::log(&Record::Signalled { pid: target, at_ns: sys::now_ns(), signal: signal as u8 });
    }
}

/// As [`note`], for the process that a pidfd stands for.
pub(super) fn note_by_descriptor(descriptor: c_int, signal: c_int) {
    if is_logged(signal)
        && let Some(target) = pidfd::process_of(descriptor)
    {
        note(target, signal);
    }
}

/// Whether process `pid` has died of something else, and has yet to be reaped.
fn has_died(pid: pid_t) -> Option<bool> {
    let (mut path, mut buffer) = (Text::for_path()?, Pages::<u8>::new(64 << 10)?);
    write!(path, "/proc/{pid}/status").ok()?;
    let mut lines = sys::read_file(path.as_c_str(), &mut buffer)?.split(|&byte| byte == b'\n');
    // A process loses its memory before it becomes a zombie. So does a first thread that leaves others running.
    let has_memory = lines.clone().any(|line| line.starts_with(b"VmSize:"));
    Some(!has_memory && lines.any(|line| line == b"Threads:\t1") && is_proc_ours()?)
}

/// Whether `/proc` numbers processes as our pid namespace does. After a bare `unshare --pid` it does not.
fn is_proc_ours() -> Option<bool> {
    let mut link = [0; 16];
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut link[..]).ok()?;
    Some(core::str::from_utf8(&link[..length]).ok()?.parse() == Ok(sys::process_id()))
}
