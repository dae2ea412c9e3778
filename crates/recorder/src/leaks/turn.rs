//! Lets one thread scan at a time. The others wait with their signals open, so that the scan can hold them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::Timespec;

use crate::os::sys;
use crate::tracker::process;

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// The scanning thread's number, below the [generation](process::generation) of its process. A forked child is free of it.
static SCANNER: AtomicU64 = AtomicU64::new(0);
/// The generation of the process that has had its scan at exit.
static EXITED: AtomicU64 = AtomicU64::new(0);

/// The right to scan.
pub struct Turn(());

impl Turn {
    /// Waits for the turn, unless a signal has interrupted the calling thread's own.
    pub fn take() -> Option<Self> {
        let me = process::generation() << 32 | u64::from(sys::thread_id());
        while let Err(scanner) =
            SCANNER.fetch_update(Acquire, Relaxed, |it| (it >> 32 != me >> 32).then_some(me))
        {
            let _ = (scanner != me).then(|| rustix::thread::nanosleep(&PAUSE))?;
        }
        Some(Self(()))
    }

    /// As [`Turn::take`], unless the process has had its scan at exit.
    pub fn take_for_exit() -> Option<Self> {
        Self::take().filter(|_| EXITED.swap(process::generation(), Relaxed) != process::generation())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        SCANNER.store(0, Release);
    }
}
