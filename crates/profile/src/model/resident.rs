//! A process's resident memory, and the bounds on its peak.

pub use memline_layout::PeakSource;

use super::{Observed, Series};

/// The kernel's figures for a process, and the recorder's share in them.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    /// `VmRSS` and `HugetlbPages`.
    pub rss_bytes: u64,
    /// `VmHWM`, which leaves hugetlb pages out.
    pub high_water_bytes: u64,
    /// `RssAnon`, without the recorder's pages.
    pub anonymous_bytes: u64,
    /// `HugetlbPages`.
    pub hugetlb_bytes: u64,
    /// `VmPeak`.
    pub address_peak_bytes: u64,
    /// The recorder's resident pages.
    pub own_bytes: u64,
    /// All that the recorder has ever given back.
    pub released_bytes: u64,
    /// How much of the live file is not resident.
    pub paged_out_bytes: u64,
    /// The page faults so far, if they were read.
    pub faults: Option<u64>,
    /// The size of a page.
    pub page_bytes: u64,
}

/// A process's resident memory, without the recorder's.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Rss {
    /// The samples. Their peak is a lower bound.
    #[prost(message, required, tag = "1")]
    pub series: Series,
    /// An upper bound on the peak without hugetlb pages, up to the last sample, unless it `evades_high_water`.
    #[prost(uint64, tag = "2")]
    pub peak_limit_bytes: u64,
    /// The recorder's resident pages at the last sample.
    #[prost(uint64, tag = "3")]
    pub own_bytes: u64,
    /// The highest proportional share of resident memory that was sampled.
    #[prost(uint64, optional, tag = "4")]
    pub pss_peak_bytes: Option<u64>,
    /// The highest [`Resident::high_water_bytes`] of any sample.
    #[prost(uint64, tag = "5")]
    pub high_water_bytes: u64,
    /// [`Resident::released_bytes`] at the last sample.
    #[prost(uint64, tag = "6")]
    pub released_bytes: u64,
    /// Whether the last sample was the process's own at its end, so that the upper bound holds for its life.
    #[prost(bool, tag = "7")]
    pub is_final: bool,
    /// Whether it may have had pages that its high-water mark does not show, as after a write to `clear_refs`.
    #[prost(bool, tag = "8")]
    pub evades_high_water: bool,
    /// [`Resident::address_peak_bytes`] at the last sample.
    #[prost(uint64, tag = "9")]
    pub address_peak_bytes: u64,
    /// The most hugetlb pages that it was found to have. `None` if it is not known to have mapped any.
    #[prost(uint64, optional, tag = "10")]
    pub hugetlb_peak_bytes: Option<u64>,
    /// [`Resident::paged_out_bytes`] at the last sample.
    #[prost(uint64, tag = "11")]
    pub paged_out_bytes: u64,
    /// The most that the recorder can have had resident at any time.
    #[prost(uint64, tag = "12")]
    pub own_limit_bytes: u64,
    /// The most in its own anonymous mappings, as a ledger found, or outside the heap, as it found itself.
    #[prost(uint64, tag = "13")]
    pub outside_heap_bytes: u64,
    /// Its anonymous pages, and those that other processes can map too.
    #[prost(message, optional, tag = "14")]
    pub split: Option<Split>,
    /// In a forked child, what it was last known to share with its parent.
    #[prost(message, optional, tag = "15")]
    pub inheritance: Option<Inheritance>,
    /// The most that the recorder can have had resident between any two samples. Older profiles lack it.
    #[prost(uint64, optional, tag = "16")]
    pub own_peak_bytes: Option<u64>,
}

/// The two parts of a process's RSS, without the recorder's pages and hugetlb pages.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Split {
    /// The process's anonymous pages at the last sample.
    #[prost(uint64, tag = "1")]
    pub anonymous_bytes: u64,
    /// An upper bound on the peak of its anonymous pages, up to the last sample.
    #[prost(uint64, tag = "2")]
    pub anonymous_limit_bytes: u64,
    /// Its pages of files and of shared memory at the last sample.
    #[prost(uint64, tag = "3")]
    pub backed_bytes: u64,
    /// The most pages of files and of shared memory at any sample.
    #[prost(uint64, tag = "4")]
    pub backed_peak_bytes: u64,
    /// Its page faults at the last sample, if they were read.
    #[prost(uint64, optional, tag = "5")]
    pub faults: Option<u64>,
}

/// The anonymous memory that a forked child shares with its parent.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Inheritance {
    /// The least anonymous memory that the child was found to share.
    #[prost(uint64, tag = "1")]
    pub shared_bytes: u64,
    /// The child's page faults at the last finding. Each later one may have copied a page.
    #[prost(uint64, tag = "2")]
    pub faults: u64,
    /// The size of a page.
    #[prost(uint64, tag = "3")]
    pub page_bytes: u64,
}

impl Inheritance {
    /// What is still shared once the child has had this many `faults`.
    pub fn bytes_after(self, faults: u64) -> u64 {
        self.shared_bytes.saturating_sub(faults.saturating_sub(self.faults).saturating_mul(self.page_bytes))
    }
}

impl Rss {
    /// Adds a sample, and returns the most that was certainly resident since the one before.
    ///
    /// The kernel's high-water mark includes the recorder's pages. Between two samples they are at most those of the
    /// later with what has been given back or paged out since, and at least those of the earlier without what has been
    /// given back.
    pub(super) fn add(&mut self, now: Resident) -> u64 {
        let program = now.rss_bytes.saturating_sub(now.own_bytes);
        let released_bytes = now.released_bytes.saturating_sub(self.released_bytes);
        // While the kernel reclaims the live file, any of its pages may have come back and gone again.
        let reclaimed_bytes =
            if now.paged_out_bytes == self.paged_out_bytes { 0 } else { now.paged_out_bytes };
        let lost_bytes = released_bytes.saturating_add(reclaimed_bytes);
        let most_own = now.own_bytes.saturating_add(lost_bytes).max(self.own_bytes);
        let least_own = self.own_bytes.saturating_sub(released_bytes).min(now.own_bytes);
        let has_risen = now.high_water_bytes > self.high_water_bytes;
        let least = program.max(if has_risen { now.high_water_bytes.saturating_sub(most_own) } else { 0 });
        // Once the recorder has given pages back, the program could take as many unseen under the old mark. But it
        // would need faults for them.
        let by_faults = self.split.filter(|_| !has_risen).and_then(|split| split.most_after_faults(&now));
        let most = (now.high_water_bytes.saturating_sub(least_own).min(by_faults.unwrap_or(u64::MAX)))
            .max(program.saturating_sub(now.hugetlb_bytes));

        self.own_peak_bytes = self.own_peak_bytes.max(Some(most_own));
        self.series.add(program, least);
        self.peak_limit_bytes = self.peak_limit_bytes.max(most);
        self.split.get_or_insert_default().add(&now, most, has_risen.then_some(least));
        self.hugetlb_peak_bytes =
            self.hugetlb_peak_bytes.max(Some(now.hugetlb_bytes).filter(|&bytes| bytes != 0));
        (self.own_bytes, self.released_bytes) = (now.own_bytes, now.released_bytes);
        (self.paged_out_bytes, self.address_peak_bytes) = (now.paged_out_bytes, now.address_peak_bytes);
        self.high_water_bytes = self.high_water_bytes.max(now.high_water_bytes);
        least
    }

    /// Adds a finding of what a forked child shares with its parent.
    pub fn add_inheritance(&mut self, found: Inheritance) {
        let known = self.inheritance.get_or_insert(found);
        (known.shared_bytes, known.faults) =
            (known.shared_bytes.min(found.shared_bytes), known.faults.max(found.faults));
    }
}

impl Split {
    /// The most that can have been resident between this sample and `now`, if both have the page faults. One fault can
    /// bring in many pages of a large block or a mapping, but the recorder measures those before they are released.
    fn most_after_faults(self, now: &Resident) -> Option<u64> {
        // A process's own last measurement can be a little older than the last sample.
        let new_bytes = now.faults?.saturating_sub(self.faults?).saturating_mul(now.page_bytes);
        Some(new_bytes.saturating_add(self.anonymous_bytes).saturating_add(self.backed_bytes))
    }

    /// Adds a sample, before which RSS was at `most`, and reached a `new_peak` if its mark rose.
    fn add(&mut self, now: &Resident, most: u64, new_peak: Option<u64>) {
        let others = [now.own_bytes, now.hugetlb_bytes, now.anonymous_bytes];
        let backed_bytes = others.into_iter().fold(now.rss_bytes, u64::saturating_sub);
        self.backed_peak_bytes = self.backed_peak_bytes.max(backed_bytes);
        // Once shared pages have been unmapped, the mark says little. But each new page takes a fault, unless it is a
        // huge one.
        let by_faults = self.faults.zip(now.faults).map_or(u64::MAX, |(before, after)| {
            let new_bytes = after.saturating_sub(before).saturating_mul(now.page_bytes);
            let unexplained = new_peak.unwrap_or(0).saturating_sub(self.backed_peak_bytes);
            self.anonymous_bytes.saturating_add(new_bytes).max(unexplained)
        });
        let by_mark = most.saturating_sub(self.backed_bytes.min(backed_bytes));
        self.anonymous_limit_bytes =
            self.anonymous_limit_bytes.max(by_mark.min(by_faults)).max(now.anonymous_bytes);
        (self.anonymous_bytes, self.backed_bytes, self.faults) =
            (now.anonymous_bytes, backed_bytes, now.faults);
    }
}

/// A program that the recorder is not in, as it was sampled from outside.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Unrecorded {
    /// The program's process, by its number in its own namespace.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The inode of the process's pid namespace.
    #[prost(uint64, tag = "2")]
    pub pid_namespace: u64,
    /// The process's parent, or 0 if that is in another namespace.
    #[prost(uint32, tag = "3")]
    pub parent_pid: u32,
    /// The file that it runs, or the kernel's short name for it.
    #[prost(bytes = "vec", tag = "4")]
    pub executable: Vec<u8>,
    /// The time of its first sample, on the machine's monotonic clock.
    #[prost(uint64, tag = "5")]
    pub first_ns: u64,
    /// The time of its last sample, on the machine's monotonic clock.
    #[prost(uint64, tag = "6")]
    pub last_ns: u64,
    /// When it was found to be gone, if it was.
    #[prost(uint64, optional, tag = "7")]
    pub gone_ns: Option<u64>,
    /// Whether it was found to have, or to have had, a child.
    #[prost(bool, tag = "8")]
    pub has_children: bool,
    /// The program's samples.
    #[prost(message, required, tag = "9")]
    pub observed: Observed,
}

/// What one process learned from the kernel about the peak of another's RSS.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct PeakReport {
    /// The other process, or 0 for the shell of `system` or `popen`.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// When the peak was learned, on the machine's monotonic clock.
    #[prost(uint64, tag = "2")]
    pub at_ns: u64,
    /// The high-water mark, with the recorder's pages.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// The page faults of the process, and of the children that it waited for.
    #[prost(uint64, tag = "4")]
    pub faults: u64,
    /// The number of a [`PeakSource`].
    #[prost(uint32, tag = "5")]
    pub source: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bounds on the peak after samples of RSS, its mark, the recorder's share, and what it has paged out.
    fn bounds(samples: &[[u64; 4]]) -> (u64, u64) {
        let mut rss = Rss::default();
        for &[rss_bytes, high_water_bytes, own_bytes, paged_out_bytes] in samples {
            rss.add(Resident {
                rss_bytes,
                high_water_bytes,
                own_bytes,
                paged_out_bytes,
                ..Resident::default()
            });
        }
        (rss.series.peak_bytes, rss.peak_limit_bytes)
    }

    #[test]
    fn one_status_gives_its_high_water_mark() {
        assert_eq!(bounds(&[[13_500, 13_568, 0, 0]]), (13_568, 13_568));
    }

    #[test]
    fn a_peak_between_samples_is_bounded_by_the_recorders_share_at_either_end() {
        assert_eq!(bounds(&[[110, 110, 10, 0], [130, 1000, 30, 0]]), (970, 990));
    }

    #[test]
    fn a_live_file_that_is_paged_out_may_have_been_resident_at_the_peak_or_not() {
        assert_eq!(bounds(&[[110, 110, 100, 0], [20, 400, 10, 90]]), (300, 390));
        assert_eq!(bounds(&[[110, 110, 100, 0], [20, 110, 10, 90], [20, 400, 10, 90]]), (390, 390));
    }

    #[test]
    fn pages_that_the_recorder_gave_back_widen_the_bound_only_as_far_as_faults_could_have_filled_them() {
        // The program has 1000 and the recorder 200, of which it then gives back 190. A page has 16.
        let limit = |later_faults: Option<u64>| {
            let mut rss = Rss::default();
            for (own_bytes, released_bytes, faults) in
                [(200, 0, Some(0)), (200, 0, Some(0)), (10, 190, later_faults)]
            {
                let (rss_bytes, high_water_bytes, page_bytes) = (1000 + own_bytes, 1200, 16);
                rss.peak_limit_bytes = 0;
                rss.add(Resident {
                    rss_bytes,
                    high_water_bytes,
                    own_bytes,
                    released_bytes,
                    faults,
                    page_bytes,
                    ..Resident::default()
                });
            }
            rss.peak_limit_bytes
        };
        assert_eq!([Some(0), Some(2), Some(99), None].map(limit), [1000, 1032, 1190, 1190]);
    }

    #[test]
    fn the_recorders_share_may_have_dipped_between_two_samples() {
        let mut rss = Rss { own_bytes: 100, ..Rss::default() };
        let (rss_bytes, high_water_bytes, own_bytes) = (600, 900, 100);
        rss.add(Resident {
            rss_bytes,
            high_water_bytes,
            own_bytes,
            released_bytes: 70,
            ..Resident::default()
        });
        assert_eq!((rss.series.peak_bytes, rss.peak_limit_bytes), (900 - 170, 900 - 30));
    }

    #[test]
    fn unmapping_shared_pages_does_not_make_room_for_anonymous_ones_that_took_no_faults() {
        let mut rss = Rss::default();
        for (rss_bytes, high_water_bytes, faults) in [(10, 10, 10), (510, 510, 15), (10, 510, 17)] {
            let (anonymous_bytes, faults) = (10, Some(faults));
            rss.add(Resident {
                rss_bytes,
                high_water_bytes,
                anonymous_bytes,
                faults,
                page_bytes: 1,
                ..Resident::default()
            });
        }
        assert_eq!(
            rss.split.map(|split| (split.anonymous_limit_bytes, split.backed_peak_bytes)),
            Some((15, 500))
        );
    }
}
