//! Spaces ticks more widely while memory is steady. Each waking costs more than the reading that it is for.

use std::time::Duration;

/// A change of memory by less than this part of a process's RSS, or by less than this many bytes, leaves it steady.
const STEADY_DIVISOR: u64 = 200;
const STEADY_BYTES: u64 = 16 << 10;
/// A pause is at most this part of the time for which memory has been steady.
const STEADY_TIME_DIVISOR: u64 = 64;
/// The longest pause, in intervals and in time, unless the interval itself is longer.
const MAX_INTERVALS: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_millis(40);

/// Whether a figure that was `before` and is `now` has changed enough to matter in a process with this RSS.
pub(crate) fn differs(before: u64, now: u64, rss_bytes: u64) -> bool {
    before.abs_diff(now) > STEADY_BYTES.max(rss_bytes / STEADY_DIVISOR)
}

/// When the next tick is due.
pub(crate) struct Cadence {
    interval: Duration,
    /// When memory last changed.
    changed_ns: u64,
}

impl Cadence {
    /// Ticks that are an `interval` apart at first.
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, changed_ns: crate::clock::now_ns() }
    }

    /// How many intervals lie between the tick at `now_ns`, which found whether memory `has_changed`, and the next.
    pub(crate) fn intervals_after(&mut self, has_changed: bool, now_ns: u64) -> u32 {
        if has_changed {
            self.changed_ns = now_ns;
        }
        let longest = Duration::from_nanos(now_ns.saturating_sub(self.changed_ns) / STEADY_TIME_DIVISOR);
        (longest.min(MAX_PAUSE).div_duration_f64(self.interval) as u32).clamp(1, MAX_INTERVALS)
    }

    /// The length of so many `intervals`.
    pub(crate) fn pause(&self, intervals: u32) -> Duration {
        self.interval.saturating_mul(intervals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_spread_out_while_memory_is_steady_and_close_up_at_a_change() {
        let intervals = |interval_ms, ticks: [(bool, u64); 5]| {
            let mut cadence = Cadence::new(Duration::from_millis(interval_ms));
            ticks.map(|(has_changed, at_ms)| cadence.intervals_after(has_changed, at_ms * 1_000_000))
        };
        let ticks = [(true, 0), (false, 1279), (false, 1281), (false, 99_000), (true, 99_040)];
        assert_eq!(intervals(10, ticks), [1, 1, 2, 4, 1]);
        assert_eq!(intervals(1, ticks), [1, 4, 4, 4, 1]);
        assert_eq!(intervals(100, ticks), [1; 5]);
    }
}
