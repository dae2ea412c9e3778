//! Decides when a cgroup's approach to its limit calls for a checkpoint.

use std::time::{Duration, Instant};

/// The first checkpoint comes when this part of the limit is left.
const FIRST_ROOM_DIVISOR: u64 = 5;
/// A job that goes to and from its limit starts the checkpoints over no sooner than this.
const QUIET_TIME: Duration = Duration::from_secs(10);

/// Fires each time that the room below a limit has halved, so the last checkpoint is near the kill and they are few.
#[derive(Default)]
pub(crate) struct CheckpointTrigger {
    /// When it last fired, and the room then.
    last: Option<(Instant, u64)>,
}

impl CheckpointTrigger {
    /// Whether a cgroup with this much room under its limit is to be watched closely.
    pub(crate) fn is_near(room_bytes: u64, limit_bytes: u64) -> bool {
        room_bytes <= limit_bytes / FIRST_ROOM_DIVISOR
    }

    /// Whether it fires at `now`, with this much room left. There is none to tell of far from the limit.
    pub(crate) fn fires(&mut self, room_bytes: Option<u64>, now: Instant) -> bool {
        let Some(room_bytes) = room_bytes else {
            self.last.take_if(|(fired, _)| now - *fired >= QUIET_TIME);
            return false;
        };
        let fires = self.last.is_none_or(|(_, room_then)| room_bytes < room_then / 2);
        if fires {
            self.last = Some((now, room_bytes));
        }
        fires
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fires_as_the_room_halves_and_a_sawtooth_does_not_keep_it_firing() {
        let (mut trigger, start) = (CheckpointTrigger::default(), Instant::now());
        let mut climb = |seconds| -> Vec<u64> {
            let now = start + Duration::from_secs(seconds);
            (0..=100)
                .filter(|&bytes| {
                    trigger.fires(CheckpointTrigger::is_near(100 - bytes, 100).then_some(100 - bytes), now)
                })
                .collect()
        };
        assert_eq!([climb(0), climb(9), climb(10)], [vec![80, 91, 97, 100], vec![], vec![80, 91, 97, 100]]);
    }
}
