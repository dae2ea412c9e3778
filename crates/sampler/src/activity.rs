//! Tells a sleeping process from one that has run, by its CPU-time clock.
//!
//! Reading that clock takes one short system call, no descriptor and no lock of the process. Reading its `status` and
//! its live file takes a hundred times as long.

#![allow(unsafe_code)]

use std::sync::LazyLock;

use memline_profile::pid_namespace;

/// A sleeping process is still read this often. The kernel may reclaim its pages, or make huge ones of them.
pub(crate) const REFRESH_NS: u64 = 2_000_000_000;
/// How long a thread can run before its process's clock shows it: the kernel adds its time at each scheduler tick, or
/// once a second on a core that runs without ticks.
static CLOCK_LAG_NS: LazyLock<u64> = LazyLock::new(|| {
    let tickless_cores = std::fs::read("/sys/devices/system/cpu/nohz_full").unwrap_or_default();
    if tickless_cores.iter().any(u8::is_ascii_digit) { 1_100_000_000 } else { 10_000_000 }
});

/// The clock that counts the CPU time of all threads of a process.
#[derive(Clone, Copy)]
pub(crate) struct CpuClock(libc::clockid_t);

impl CpuClock {
    /// The clock of the process that `/proc` lists as `pid`. A thread's number has none, and nor has any number if
    /// `/proc` belongs to another pid namespace.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let (pid, mut id) = (pid.try_into().ok().filter(|&pid| pid != 0)?, 0);
        // SAFETY: the call writes one clock id, to a variable of this frame.
        (pid_namespace::is_proc_ours() && unsafe { libc::clock_getcpuclockid(pid, &raw mut id) } == 0)
            .then_some(Self(id))
    }

    /// The CPU time so far, unless the process is gone.
    fn read_ns(self) -> Option<u64> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`, to a variable of this frame.
        (unsafe { libc::clock_gettime(self.0, &raw mut time) } == 0)
            .then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }
}

/// Follows whether one process runs. A process that has no clock is always taken to have run.
#[derive(Default)]
pub(crate) struct Activity {
    clock: Option<CpuClock>,
    /// The clock's last reading, and the time at which it was first seen.
    last: Option<(u64, u64)>,
}

impl Activity {
    /// If process `pid` has not run since before the previous call: the time until which that is certain.
    ///
    /// Whatever was read of the process after that call still held at the returned time.
    pub(crate) fn asleep_until(&mut self, pid: Option<u32>, now_ns: u64) -> Option<u64> {
        self.clock = self.clock.or_else(|| CpuClock::of(pid?));
        match (self.clock?.read_ns(), self.last) {
            (Some(cpu_ns), Some((last_ns, since_ns))) if cpu_ns == last_ns => {
                now_ns.checked_sub(*CLOCK_LAG_NS).filter(|&until_ns| until_ns >= since_ns)
            }
            (cpu_ns, _) => {
                self.last = cpu_ns.map(|cpu_ns| (cpu_ns, crate::clock::now_ns()));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;
    use crate::clock::now_ns;

    #[test]
    fn a_process_is_asleep_until_it_does_anything_and_never_once_it_is_gone() {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (pid, mut activity) = (Some(cat.id()), Activity::default());
        let mut wait_for = |is_asleep: bool| {
            let is_so = |_| {
                std::thread::sleep(Duration::from_millis(1));
                activity.asleep_until(pid, now_ns()).is_some() == is_asleep
            };
            assert!((0..30_000).any(is_so));
        };
        wait_for(true);
        cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        wait_for(false);
        wait_for(true);
        cat.wait().unwrap();
        assert_eq!([0, 1 << 40].map(|later_ns| activity.asleep_until(pid, now_ns() + later_ns)), [None; 2]);
    }
}
