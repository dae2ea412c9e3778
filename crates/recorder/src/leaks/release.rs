//! Keeps held threads waiting, and lets them go.
//!
//! After a scan at exit they are not let go at all, unless the exiting thread needs them. The destructors have run by then.
//! Every timer that ran out during the scan would fire at once, and a thread that uses what they destroyed would crash.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use rustix::thread::futex::{self, Flags, Timespec};

use super::tasks;

/// The exiting thread is looked at this often, and this many times.
const LOOK_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const MAX_LOOKS: u32 = 200;
/// A waiting thread that has missed the call to watch finds it after this time.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The number of releases, which held threads sleep on.
static RELEASES: AtomicU32 = AtomicU32::new(0);
/// The name in `/proc` of an exiting thread that no held thread watches yet, or 0.
static UNWATCHED: AtomicU32 = AtomicU32::new(0);

/// The right to wait for the next release.
pub struct Ticket(u32);

impl Ticket {
    /// A ticket for the release that comes next.
    pub fn new() -> Self {
        Self(RELEASES.load(SeqCst))
    }

    /// Returns once that release has come.
    pub fn wait(self) {
        while RELEASES.load(Acquire) == self.0 {
            match UNWATCHED.swap(0, Relaxed) {
                0 => _ = futex::wait(&RELEASES, Flags::PRIVATE, self.0, Some(&RECHECK)),
                exiting => watch(exiting),
            }
        }
    }
}

/// Lets the held threads go.
pub fn now() {
    UNWATCHED.store(0, Relaxed);
    RELEASES.fetch_add(1, SeqCst);
    let _ = futex::wake(&RELEASES, Flags::PRIVATE, i32::MAX as u32);
}

/// Lets the held threads go only if the calling thread, which has this `name` in `/proc`, comes to wait for something.
pub fn when_needed(name: u32) {
    UNWATCHED.store(name, Relaxed);
    let _ = futex::wake(&RELEASES, Flags::PRIVATE, 1);
}

/// Lets the threads go once the `exiting` one is asleep at two looks in a row, or has taken long.
fn watch(exiting: u32) {
    let mut was_asleep = false;
    for _ in 0..MAX_LOOKS {
        let _ = rustix::thread::nanosleep(&LOOK_PAUSE);
        let is_asleep = tasks::is_asleep(exiting);
        if core::mem::replace(&mut was_asleep, is_asleep) && is_asleep {
            break;
        }
    }
    now();
}
