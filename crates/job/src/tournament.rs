//! Finds the one rank that prints the job's summary.
//!
//! Ranks that end meet in pairs, the pairs in fours, and so on. The first of each two leaves a mark and goes
//! home, and the second goes on. So the last of all wins, and a rank touches two files on average.

use std::fs::{self, File};
use std::io::ErrorKind;

use memline_profile::store::MARK;
use memline_profile::{Rank, Store};

use crate::launchers::MAX_RANKS;

const SUMMARY: &str = "summary-0";
const LEFT_EARLY: &str = "early-0";

/// One rank's part in the choice.
pub struct Tournament<'a> {
    store: &'a Store,
    rank: Rank,
}

impl<'a> Tournament<'a> {
    /// For `rank`, which has finished its part of `store`.
    pub fn new(store: &'a Store, rank: Rank) -> Self {
        Self { store, rank }
    }

    /// Says that this rank has ended, and whether it is the last. If `all_have_started`, a rank that is not in
    /// the profile is not profiled, and is not counted on.
    pub fn is_last(&self, all_have_started: bool) -> bool {
        let all_have_started = all_have_started || self.rank.count.is_none();
        self.rounds().all(|(round, first_rival)| {
            let stem = format!("round{round}-{}", self.rank.number >> (round + 1));
            let goes_on = !self.mark(&stem) || (all_have_started && !self.store.has_rank(first_rival));
            if goes_on {
                let _ = fs::remove_file(self.store.file(&stem, MARK));
            }
            goes_on
        })
    }

    /// Whether the job has a known size, and a rank that this one would meet is not in the profile yet.
    pub fn lacks_a_rival(&self) -> bool {
        self.rank.count.is_some() && self.rounds().any(|(_, first_rival)| !self.store.has_rank(first_rival))
    }

    /// Notes that this rank ends while it lacks a rival. If that never comes, no rank will be the last.
    pub fn leave_early(&self) {
        self.mark(LEFT_EARLY);
    }

    /// Whether a rank has left early, and some rank of the job is still not in the profile.
    pub fn may_have_no_last(&self) -> bool {
        self.store.file(LEFT_EARLY, MARK).exists()
            && (0..self.rank.count.unwrap_or(0)).any(|number| !self.store.has_rank(number))
    }

    /// The rounds in which this rank has rivals, and the lowest rank among them.
    fn rounds(&self) -> impl Iterator<Item = (u32, u32)> {
        let count = self.rank.count.unwrap_or(MAX_RANKS);
        (0..count.next_power_of_two().ilog2())
            .map(|round| (round, (self.rank.number >> round ^ 1) << round))
            .filter(move |&(_, first_rival)| first_rival < count)
    }

    /// Whether a rank has claimed the summary.
    pub fn is_decided(&self) -> bool {
        self.store.file(SUMMARY, MARK).exists()
    }

    /// Claims the summary, which only one rank can.
    pub fn claim(&self) -> bool {
        self.mark(SUMMARY)
    }

    /// Makes a mark, and says whether this rank was the first to. Where none can be made, rank 0 takes every prize.
    fn mark(&self, stem: &str) -> bool {
        match File::create_new(self.store.file(stem, MARK)) {
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            Err(_) => (stem == SUMMARY) == (self.rank.number == 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memline_profile::store::{RUN, rank_stem};

    fn rank(number: u32, count: Option<u32>) -> Rank {
        Rank { launcher: 0, number, count }
    }

    #[test]
    fn only_the_last_rank_wins_in_any_order_and_no_mark_is_left() {
        for (count, stride) in [(1, 1), (2, 1), (5, 3), (8, 5), (37, 10), (100, 99)] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::at(folder.path());
            for turn in 1..=count {
                let is_last =
                    Tournament::new(&store, rank(turn * stride % count, Some(count))).is_last(false);
                assert_eq!(is_last, turn == count, "turn {turn} of {count}");
            }
            assert_eq!(store.file_names().unwrap(), [""; 0]);
        }
    }

    #[test]
    fn ranks_that_never_came_are_not_counted_on() {
        for count in [Some(8), None] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::at(folder.path());
            (0..3).for_each(|number| _ = File::create(store.file(&rank_stem(number), RUN)).unwrap());
            let ends = [2, 0, 1].map(|number| Tournament::new(&store, rank(number, count)).is_last(true));
            assert_eq!(ends, [false, false, true]);
        }
    }
}
