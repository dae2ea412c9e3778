//! A thread that is stopped under `ptrace`.

use std::ffi::{c_long, c_uint, c_void};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use libc::{sock_filter, user_regs_struct};

use crate::{Error, Target};

/// The kernel's results for a call that it will make again, from `<linux/errno.h>`.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;
const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
/// A thread that has not stopped by then is in a wait that nothing interrupts.
const STOP_LIMIT: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_micros(20);

/// A system call that a stop has interrupted, and that the thread would make again.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) number: c_long,
    pub(super) arguments: [u64; 3],
    /// The number of the call that goes on with it.
    pub(super) resumed_as: c_long,
    /// Whether any signal handler makes it fail with `EINTR`.
    pub(super) is_ended_by_handlers: bool,
}

/// A stopped thread, which goes on when this is dropped.
pub(super) struct Tracee {
    tid: libc::pid_t,
    /// The signal that it was about to take, or 0.
    signal: i32,
    pub(super) registers: user_regs_struct,
}

/// # Safety
/// `data` must be what `request` takes.
unsafe fn ptrace(request: c_uint, tid: libc::pid_t, address: usize, data: *mut c_void) -> io::Result<c_long> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::ptrace(request, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// A thread that has been asked to stop.
pub(super) struct Stopping(libc::pid_t);

impl Stopping {
    /// Asks thread `tid` to stop. `None` if it has ended.
    pub(super) fn begin(target: &Target, tid: u32) -> Result<Option<Self>, Error> {
        // SAFETY: neither request takes data.
        let outcome = unsafe {
            ptrace(libc::PTRACE_SEIZE, tid as _, 0, ptr::null_mut())
                .and_then(|_| ptrace(libc::PTRACE_INTERRUPT, tid as _, 0, ptr::null_mut()))
        };
        match outcome {
            Ok(_) => Ok(Some(Self(tid as _))),
            Err(_) if matches!(target.state(tid), None | Some('Z' | 'X')) => Ok(None),
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            Err(cause) => Err(target.explain("trace the process", cause)),
        }
    }

    /// Waits for the stop. `None` if the thread ends first.
    pub(super) fn finish(self) -> Result<Option<Tracee>, Error> {
        let (tid, began) = (self.0, Instant::now());
        let wait = |options| {
            // SAFETY: zeros are a valid `siginfo_t`, whose process stays 0 if nothing has happened.
            unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                let result =
                    libc::waitid(libc::P_PID, tid as _, &mut info, options | libc::WNOHANG | libc::__WALL);
                (result == 0).then(|| (info.si_pid() != 0).then(|| (info.si_code, info.si_status())))
            }
        };
        let status = loop {
            // Collecting a stop would make the kernel drop its signal if this process were killed.
            match wait(libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT) {
                Some(Some((libc::CLD_TRAPPED, status))) => break status,
                Some(None) if began.elapsed() < STOP_LIMIT => std::thread::sleep(STOP_POLL),
                Some(None) => return Err(Error::NoSafePoint),
                // Its parent only hears of its end once its tracer has.
                _ => return Ok(wait(libc::WEXITED).and(None)),
            }
        };
        let signal = if status >> 8 == libc::PTRACE_EVENT_STOP { 0 } else { status };
        // SAFETY: zeros are valid registers.
        let mut tracee = Tracee { tid, signal, registers: unsafe { mem::zeroed() } };
        // SAFETY: the request fills that structure in.
        if unsafe { ptrace(libc::PTRACE_GETREGS, tid, 0, (&raw mut tracee.registers).cast()) }.is_err() {
            return Ok(None);
        }
        // A stop makes `epoll_wait` and a few other calls fail. With this result the kernel repeats the call, unless a handler runs.
        let user_regs_struct { orig_rax: number, rax: result, .. } = tracee.registers;
        if number as i64 >= 0
            && result as i64 == -i64::from(libc::EINTR)
            && number as c_long != libc::SYS_close
        {
            tracee.set_registers(user_regs_struct { rax: -ERESTARTNOHAND as u64, ..tracee.registers });
        }
        Ok(Some(tracee))
    }
}

impl Tracee {
    /// Stops thread `tid`. `None` if it has ended, or was about to take a signal and has been let go.
    pub(super) fn stop(target: &Target, tid: u32) -> Result<Option<Self>, Error> {
        let Some(stopping) = Stopping::begin(target, tid)? else { return Ok(None) };
        Ok(stopping.finish()?.filter(|tracee| tracee.signal == 0))
    }

    /// Changes all of its registers at once, and says whether it is still there.
    pub(super) fn set_registers(&mut self, registers: user_regs_struct) -> bool {
        self.registers = registers;
        // SAFETY: the request reads that structure.
        unsafe { ptrace(libc::PTRACE_SETREGS, self.tid, 0, (&raw mut self.registers).cast()) }.is_ok()
    }

    /// The call that the thread was blocked in, if any.
    pub(super) fn wait(&self) -> Option<Wait> {
        let user_regs_struct { orig_rax, rax, rdi, rsi, rdx, .. } = self.registers;
        let number = Some(orig_rax as c_long).filter(|&number| number >= 0)?;
        let (resumed_as, is_ended_by_handlers) = match (rax as i64).wrapping_neg() {
            ERESTARTSYS | ERESTARTNOINTR => (number, false),
            ERESTARTNOHAND => (number, true),
            ERESTART_RESTARTBLOCK => (libc::SYS_restart_syscall, true),
            _ => return None,
        };
        Some(Wait { number, arguments: [rdi, rsi, rdx], resumed_as, is_ended_by_handlers })
    }

    /// Its seccomp filter number `index`, if we may read that.
    pub(super) fn seccomp_filter(&self, index: usize) -> Option<Vec<sock_filter>> {
        let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
        // SAFETY: the request writes one filter, and none is longer than that.
        let length =
            unsafe { ptrace(PTRACE_SECCOMP_GET_FILTER, self.tid, index, filter.as_mut_ptr().cast()) };
        filter.truncate(length.ok()? as usize);
        Some(filter)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // SAFETY: the request takes a signal's number.
        let _ = unsafe { ptrace(libc::PTRACE_DETACH, self.tid, 0, self.signal as usize as _) };
    }
}
