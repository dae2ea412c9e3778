//! Decides when memline must use less memory, so that a cgroup's limit does not kill a program that would fit.
//!
//! Giving way costs figures, and nobody knows whether the program will go on growing. So each step is taken as late as
//! it can still take effect, and only if memline's share is large beside the room that is left.

use memline_layout::control::{Detail, MIN_GAIN_BYTES};

use super::share::Share;

/// A step is not taken while the room is more than this many times what the step concerns.
const MAX_ROOM_PER_GAIN: u64 = 2;
/// How long a request may take to have its effect: until the next reading of the cgroup, on a busy machine, and then
/// until the recorder's next slow path.
const REACTION_MS: u64 = 60;
/// Fast growth is most often one large block, which the recorders foresee. It counts for at most this part of the limit.
const MAX_GROWTH_DIVISOR: u64 = 14;
/// Growth can start at any moment, so this part of the limit, and at least this many bytes, is kept free as well.
const RESERVE_DIVISOR: u64 = 100;
const MIN_RESERVE_BYTES: u64 = 2 << 20;
/// A large index is worth more care, so it goes when the room is this part of it, if that is within this part of the limit.
const INDEX_RESERVE_DIVISOR: u64 = 4;
const MAX_RESERVE_DIVISOR: u64 = 25;
/// Steps that free nothing come this many times earlier.
const EARLY_FACTOR: u64 = 4;

/// Whether the recorders of `runs` with this `share` each have enough for any step to be worth taking.
pub(super) fn has_much_to_give(share: Share, runs: u64) -> bool {
    share.releasable_bytes.saturating_mul(runs).max(share.file_bytes) >= MIN_GAIN_BYTES
}

/// A cgroup near its limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pressure {
    pub(super) limit_bytes: u64,
    /// What it can still be charged before a kill.
    pub(super) room_bytes: u64,
    /// How fast the room has lately been shrinking.
    pub(super) bytes_per_second: u64,
}

impl Pressure {
    /// The room at which a request is just in time.
    fn margin_bytes(self) -> u64 {
        let growth_bytes = self.bytes_per_second / 1000 * REACTION_MS;
        growth_bytes.min(self.limit_bytes / MAX_GROWTH_DIVISOR)
            + MIN_RESERVE_BYTES.max(self.limit_bytes / RESERVE_DIVISOR)
    }

    /// Whether any step may soon be due, so that memline's share must be known.
    pub(super) fn is_high(self) -> bool {
        self.room_bytes < 2 * EARLY_FACTOR * self.margin_bytes()
    }

    fn calls_for(self, gain_bytes: u64, margin_bytes: u64) -> bool {
        gain_bytes >= MIN_GAIN_BYTES
            && self.room_bytes < margin_bytes.min(gain_bytes.saturating_mul(MAX_ROOM_PER_GAIN))
    }

    /// The detail to keep. `runs` like this one share the cgroup, and `has_new_stacks` says that its live files grow.
    pub(super) fn detail(self, share: Share, runs: u64, has_new_stacks: bool) -> Detail {
        // A stack is in the live file, in the recorder's tables and in those of `memline run`.
        let stack_bytes = share.file_bytes.saturating_mul(2 * runs);
        let has_many_stacks = has_new_stacks && share.file_bytes >= MIN_GAIN_BYTES;
        let index_bytes = share.releasable_bytes.saturating_mul(runs);
        let least_bytes = (index_bytes / INDEX_RESERVE_DIVISOR).min(self.limit_bytes / MAX_RESERVE_DIVISOR);
        if self.calls_for(index_bytes, self.margin_bytes().max(least_bytes)) {
            Detail::NoHeap
        } else if has_many_stacks && self.calls_for(stack_bytes, EARLY_FACTOR * self.margin_bytes()) {
            Detail::NoNewStacks
        } else {
            Detail::Full
        }
    }

    /// Whether `memline run` should drop its caches, which costs no figure.
    pub(super) fn calls_for_shedding(self, share: Share, runs: u64) -> bool {
        self.calls_for(share.launcher_bytes.saturating_mul(2 * runs), EARLY_FACTOR * self.margin_bytes())
    }

    /// Whether a checkpoint, which holds a copy of the sites in memory, could itself bring the kill.
    pub(super) fn forbids_checkpoint(self, share: Share) -> bool {
        share.file_bytes >= MIN_GAIN_BYTES && self.room_bytes / MAX_ROOM_PER_GAIN < share.file_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The least room, in MiB of a limit of 500, at which the detail is still below `level`.
    fn threshold(level: Detail, mib_per_second: u64, share: Share, runs: u64, has_new_stacks: bool) -> u64 {
        let pressure = |room| Pressure {
            limit_bytes: 500 * MIB,
            room_bytes: room * MIB,
            bytes_per_second: mib_per_second * MIB,
        };
        (0..).find(|&room| pressure(room).detail(share, runs, has_new_stacks) < level).unwrap()
    }

    #[test]
    fn the_heap_is_given_up_late_and_only_for_an_index_that_matters() {
        let no_heap = |mib_per_second, index, runs| {
            let share = Share { releasable_bytes: index * MIB, ..Share::default() };
            threshold(Detail::NoHeap, mib_per_second, share, runs, false)
        };
        assert_eq!([no_heap(0, 50, 1), no_heap(500, 50, 1)], [13, 5 + 30]);
        assert_eq!([no_heap(2000, 8, 1), no_heap(2000, 3, 1), no_heap(2000, 3, 4)], [16, 0, 24]);
    }

    #[test]
    fn stacks_are_given_up_earlier_and_only_while_many_are_being_added() {
        let no_stacks = |file, has_new_stacks| {
            let share = Share { file_bytes: file * MIB, ..Share::default() };
            threshold(Detail::NoNewStacks, 0, share, 1, has_new_stacks)
        };
        assert_eq!([no_stacks(50, true), no_stacks(50, false), no_stacks(3, true)], [20, 0, 0]);
    }
}
