//! A lock for slow paths, such as mappings, new frames and the start of a thread.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::thread::futex;

use crate::os::sys;

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;
/// The lock is held, and a thread has given up waiting for it.
const STUCK: u32 = 3;

/// [`Lock::try_with_signals`] waits this long, at most [`MAX_WAITS`] times.
const PATIENCE: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const MAX_WAITS: usize = 64;

/// A lock's holder has not let go for a long time. A signal handler may have interrupted it, or jumped out of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Stuck;

/// A value with one user at a time. Signals wait while it is in use, so no handler can want it, fork or
/// jump away meanwhile. Another thread's fork does no harm: the child makes a new process's state.
pub struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// A free lock on `value`.
    pub fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    /// Runs `work` on the value. It must not call into the program or the C library.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        sys::without_signals(|| self.with_signals(work))
    }

    /// Runs `work` on the value, for a caller that keeps its own signal handlers out, and so spares two system calls.
    pub fn with_signals<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            while self.state.swap(AWAITED, Acquire) != FREE {
                let _ = futex::wait(&self.state, futex::Flags::PRIVATE, AWAITED, None);
            }
        }
        // SAFETY: this thread has just taken the lock.
        unsafe { self.finish(work) }
    }

    /// Runs `work` on the value unless its holder is stuck, for a caller that lets its signal handlers in.
    /// Every user of the lock must come this way.
    pub fn try_with_signals<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Stuck> {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            self.wait_patiently()?;
        }
        // SAFETY: this thread has just taken the lock.
        Ok(unsafe { self.finish(work) })
    }

    #[cold]
    fn wait_patiently(&self) -> Result<(), Stuck> {
        for _ in 0..MAX_WAITS {
            let claim = |state| (state != STUCK).then_some(AWAITED);
            if self.state.fetch_update(Acquire, Relaxed, claim).map_err(|_| Stuck)? == FREE {
                return Ok(());
            }
            if futex::wait(&self.state, futex::Flags::PRIVATE, AWAITED, Some(&PATIENCE))
                == Err(Errno::TIMEDOUT)
            {
                break;
            }
        }
        let _ = self.state.compare_exchange(AWAITED, STUCK, Relaxed, Relaxed);
        Err(Stuck)
    }

    /// Runs `work` on the value, and lets go of the lock.
    ///
    /// # Safety
    /// The calling thread must hold the lock.
    unsafe fn finish<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        if self.state.swap(FREE, Release) != HELD {
            let _ = futex::wake(&self.state, futex::Flags::PRIVATE, 1);
        }
        result
    }

    /// The value, in a forked child's copy of its parent, unless a thread was changing it at the fork.
    ///
    /// # Safety
    /// The lock must be an ancestor's, which no thread of this process takes.
    pub unsafe fn as_inherited(&self) -> Option<&T> {
        // SAFETY: the caller vouches that nothing changes it.
        (self.state.load(Acquire) == FREE).then(|| unsafe { &*self.value.get() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_change_is_lost_when_holders_are_interrupted() {
        let lock = Lock::new(0);
        let add = |count: &mut u32| {
            let before = *count;
            std::thread::yield_now();
            *count = before + 1;
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..200).for_each(|_| lock.with(add))))
        });
        assert_eq!(lock.with(|count| *count), 800);
    }

    #[test]
    fn signals_are_blocked_just_while_it_is_held() {
        // SAFETY: zeros are a valid set, and with no new set the call only reads the mask.
        let is_blocked = || unsafe {
            let mut mask = core::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, core::ptr::null(), &mut mask);
            libc::sigismember(&mask, libc::SIGUSR1) == 1
        };
        assert_eq!([Lock::new(()).with(|()| is_blocked()), is_blocked()], [true, false]);
    }

    #[test]
    fn a_handler_that_interrupts_the_holder_gives_up_and_the_lock_recovers() {
        let lock = Lock::new(7);
        let inner = lock.try_with_signals(|_| [(); 2].map(|()| lock.try_with_signals(|value| *value)));
        assert_eq!(inner, Ok([Err(Stuck), Err(Stuck)]));
        assert_eq!(lock.try_with_signals(|value| *value), Ok(7));
    }
}
