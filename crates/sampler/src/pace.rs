//! Keeps a repeated piece of work to a small share of the time.

use std::time::Duration;

use crate::clock::{now_ns, thread_time};

/// A [`Chore`] rests for up to this part of the time since it was last urgent, but for no more than this many of its
/// usual pauses.
const CALM_TIME_DIVISOR: u64 = 8;
const MAX_SLOWDOWN: u64 = 16;

/// When a piece of work may next be done.
pub(crate) struct Pace {
    least_pause: Duration,
    /// The pause is at least this many times what the work took.
    rest_factor: u32,
    /// When the work was last finished.
    done_ns: u64,
    /// The pause that must follow the last time.
    pause_ns: u64,
}

impl Pace {
    /// Work that is due now.
    pub(crate) fn new(least_pause: Duration, rest_factor: u32) -> Self {
        Self { least_pause, rest_factor, done_ns: 0, pause_ns: 0 }
    }

    /// Does `work` if it is due.
    pub(crate) fn when_due<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        (now_ns() >= self.done_ns + self.pause_ns).then(|| self.run(work))
    }

    fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // On a busy machine the clock would also count the time spent waiting for a core.
        let (started, result) = (thread_time(), work());
        self.pause_ns = self.least_pause.max((thread_time() - started) * self.rest_factor).as_nanos() as u64;
        self.done_ns = now_ns();
        result
    }
}

/// Paced work that is only done when its result may have changed, and more seldom the longer no large change is seen.
pub(crate) struct Chore {
    pace: Pace,
    is_wanted: bool,
    /// When its result was last likely to have changed much.
    urged_ns: u64,
}

impl Chore {
    /// Work that is not wanted yet. The arguments are those of [`Pace::new`].
    pub(crate) fn new(least_pause: Duration, rest_factor: u32) -> Self {
        Self { pace: Pace::new(least_pause, rest_factor), is_wanted: false, urged_ns: now_ns() }
    }

    /// Notes that the result may have changed, and whether it `is_urgent` because it is likely to have changed much.
    pub(crate) fn want(&mut self, is_urgent: bool, now_ns: u64) {
        self.is_wanted = true;
        if is_urgent {
            self.urged_ns = now_ns;
        }
    }

    /// Whether the work is wanted, and has rested for long enough.
    pub(crate) fn is_due(&self, now_ns: u64) -> bool {
        let Pace { done_ns, pause_ns, .. } = self.pace;
        let calm_ns = done_ns.saturating_sub(self.urged_ns);
        self.is_wanted
            && now_ns >= done_ns + (calm_ns / CALM_TIME_DIVISOR).clamp(pause_ns, pause_ns * MAX_SLOWDOWN)
    }

    /// Does `work` if it is due at `now_ns`.
    pub(crate) fn when_due<T>(&mut self, now_ns: u64, work: impl FnOnce() -> T) -> Option<T> {
        self.is_due(now_ns).then(|| {
            self.is_wanted = false;
            self.pace.run(work)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chore_waits_to_be_wanted_and_slows_down_until_it_is_urged() {
        // Its usual pause is 10. It was last urged at 0, and last done at `done_ns`.
        let pause = |done_ns, is_urgent: Option<bool>| {
            let pace = Pace { done_ns, pause_ns: 10, ..Pace::new(Duration::ZERO, 1) };
            let mut chore = Chore { pace, is_wanted: false, urged_ns: 0 };
            is_urgent.into_iter().for_each(|is_urgent| chore.want(is_urgent, done_ns + 1));
            (0..1000).find(|waited_ns| chore.is_due(done_ns + waited_ns))
        };
        assert_eq!(pause(40, None), None);
        assert_eq!([40, 400, 40_000].map(|done_ns| pause(done_ns, Some(false))), [10, 50, 160].map(Some));
        assert_eq!(pause(40_000, Some(true)), Some(10));
    }
}
