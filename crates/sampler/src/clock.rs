//! The clocks by which samples are dated and work is paced.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The monotonic clock, by which the recorder dates its facts too.
pub fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
