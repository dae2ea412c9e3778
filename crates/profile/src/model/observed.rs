//! What is sampled of a process from outside: its RSS, where that lies, its pool, and its stacks.

use std::collections::BTreeMap;

use memline_layout::Gauge;

use super::{DriverUse, Kind, PeakReport, Timeline};

/// Everything sampled of one image.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Observed {
    /// Its resident memory.
    #[prost(message, required, tag = "1")]
    pub rss: Rss,
    /// Its shared pool.
    #[prost(message, required, tag = "2")]
    pub pool: Series,
    /// Its memory over time.
    #[prost(message, required, tag = "3")]
    pub timeline: Timeline,
    /// Where its resident memory lay, at the highest RSS for which that was measured.
    #[prost(message, optional, tag = "4")]
    pub ledger: Option<Ledger>,
    /// Its threads' stacks, by thread. A finished image has them in its threads instead.
    #[prost(btree_map = "uint32, message", tag = "5")]
    pub marks: BTreeMap<u32, Mark>,
    /// The highest sample of what a driver held for it, by the number of the device.
    #[prost(btree_map = "uint32, message", tag = "6")]
    pub drivers: BTreeMap<u32, DriverUse>,
    /// What it learned of other processes' peaks.
    #[prost(message, repeated, tag = "7")]
    pub peak_reports: Vec<PeakReport>,
}

/// A process at one moment.
pub struct Sample {
    /// When, on the monotonic clock.
    pub at_ns: u64,
    /// The gauge of each kind.
    pub gauges: [Gauge; Kind::ALL.len()],
    /// Its RSS, if that could be read.
    pub resident: Option<Resident>,
}

/// The kernel's figures for a process, and the recorder's share in them.
#[derive(Clone, Copy)]
pub struct Resident {
    /// `VmRSS`.
    pub rss_bytes: u64,
    /// `VmHWM`.
    pub high_water_bytes: u64,
    /// The recorder's resident pages.
    pub own_bytes: u64,
    /// All that the recorder has ever given back.
    pub released_bytes: u64,
}

impl Observed {
    /// Nothing yet of an image that began at `started_ns`, in a run that began at `origin_ns`.
    pub(crate) fn new(origin_ns: u64, started_ns: u64) -> Self {
        Self { timeline: Timeline::new(origin_ns, started_ns), ..Self::default() }
    }

    /// Adds a sample of what a driver holds on device number `device`.
    pub fn add_driver_use(&mut self, device: u32, used: DriverUse) {
        let highest = self.drivers.entry(device).or_insert(used);
        if (used.bytes, used.explained_bytes) > (highest.bytes, highest.explained_bytes) {
            *highest = used;
        }
    }

    /// Adds a sample.
    pub fn add(&mut self, sample: &Sample) {
        let rss = sample.resident.map(|resident| self.rss.add(resident));
        self.timeline.add(sample.at_ns, &sample.gauges, rss);
    }
}

/// The count, exact mean and peak of some samples.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Series {
    /// How many. When this is full the mean starts over, and the peak stays.
    #[prost(uint32, tag = "1")]
    pub samples: u32,
    /// Their sum divided by their number, rounded down.
    #[prost(uint64, tag = "2")]
    pub mean_bytes: u64,
    /// The remainder of that division.
    #[prost(uint32, tag = "3")]
    pub remainder: u32,
    /// The highest sample or high-water mark.
    #[prost(uint64, tag = "4")]
    pub peak_bytes: u64,
}

impl Series {
    /// Adds a sample of `bytes`, from a source whose own high-water mark is `high_water_bytes`.
    pub fn add(&mut self, bytes: u64, high_water_bytes: u64) {
        if self.samples == u32::MAX {
            (self.samples, self.remainder) = (0, 0);
        }
        let sum = u128::from(self.mean_bytes) * u128::from(self.samples)
            + u128::from(self.remainder)
            + u128::from(bytes);
        self.samples += 1;
        (self.mean_bytes, self.remainder) =
            ((sum / u128::from(self.samples)) as u64, (sum % u128::from(self.samples)) as u32);
        self.peak_bytes = self.peak_bytes.max(bytes).max(high_water_bytes);
    }
}

/// A process's resident memory, without the recorder's.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Rss {
    /// The samples. Their peak is a lower bound.
    #[prost(message, required, tag = "1")]
    pub series: Series,
    /// An upper bound on the peak, up to the last sample.
    #[prost(uint64, tag = "2")]
    pub peak_limit_bytes: u64,
    /// The recorder's resident pages at the last sample.
    #[prost(uint64, tag = "3")]
    pub own_bytes: u64,
    /// The highest proportional share of resident memory that was sampled.
    #[prost(uint64, optional, tag = "4")]
    pub pss_peak_bytes: Option<u64>,
    /// [`Resident::high_water_bytes`] at the last sample.
    #[prost(uint64, tag = "5")]
    pub high_water_bytes: u64,
    /// [`Resident::released_bytes`] then.
    #[prost(uint64, tag = "6")]
    pub released_bytes: u64,
    /// Whether the last sample was the process's own at its end, so that the upper bound holds for its life.
    #[prost(bool, tag = "7")]
    pub is_final: bool,
}

impl Rss {
    /// Adds a sample, and returns the most that was certainly resident since the one before.
    ///
    /// The kernel's high-water mark includes the recorder's pages. If it has risen, they were then at least
    /// those of the last sample, and at most those of this one with what has been given back since.
    fn add(&mut self, now: Resident) -> u64 {
        let program = now.rss_bytes.saturating_sub(now.own_bytes);
        let mut least = program;
        if now.high_water_bytes > self.high_water_bytes {
            let released = now.released_bytes.saturating_sub(self.released_bytes);
            least = least.max(now.high_water_bytes.saturating_sub(now.own_bytes).saturating_sub(released));
            let most = now.high_water_bytes.saturating_sub(self.own_bytes.min(now.own_bytes));
            self.peak_limit_bytes = self.peak_limit_bytes.max(most);
        }
        self.series.add(program, least);
        self.peak_limit_bytes = self.peak_limit_bytes.max(least);
        (self.own_bytes, self.released_bytes) = (now.own_bytes, now.released_bytes);
        self.high_water_bytes = self.high_water_bytes.max(now.high_water_bytes);
        least
    }
}

/// Where a process's resident memory lay at one moment.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Ledger {
    /// When, since the run began.
    #[prost(uint64, tag = "1")]
    pub at_ns: u64,
    /// All of it, by the kernel's count, the recorder's included.
    #[prost(uint64, tag = "2")]
    pub total_bytes: u64,
    /// Bytes of live heap blocks on resident pages.
    #[prost(uint64, tag = "3")]
    pub live_heap_bytes: u64,
    /// The rest of the allocator's resident pages.
    #[prost(uint64, tag = "4")]
    pub allocator_slack_bytes: u64,
    /// The program's own anonymous mappings.
    #[prost(uint64, tag = "5")]
    pub anonymous_bytes: u64,
    /// Mapped files that hold no code.
    #[prost(uint64, tag = "6")]
    pub file_bytes: u64,
    /// Shared memory.
    #[prost(uint64, tag = "7")]
    pub shared_bytes: u64,
    /// Threads' stacks.
    #[prost(uint64, tag = "8")]
    pub stack_bytes: u64,
    /// The executable and its libraries, with their static data.
    #[prost(uint64, tag = "9")]
    pub code_bytes: u64,
    /// The recorder.
    #[prost(uint64, tag = "10")]
    pub own_bytes: u64,
    /// In a forked child, anonymous pages that it still shares with its parent.
    #[prost(uint64, tag = "11")]
    pub inherited_bytes: u64,
}

impl Ledger {
    /// What no row explains. It is below zero if the process grew while it was being measured.
    pub fn remainder_bytes(&self) -> i64 {
        let heap = [self.live_heap_bytes, self.allocator_slack_bytes, self.inherited_bytes];
        let rows = [
            self.anonymous_bytes,
            self.file_bytes,
            self.shared_bytes,
            self.stack_bytes,
            self.code_bytes,
            self.own_bytes,
        ];
        rows.into_iter().chain(heap).fold(self.total_bytes, u64::wrapping_sub) as i64
    }
}

/// A running thread's stack, as it was last sampled.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mark {
    /// From the top to the deepest point written.
    #[prost(uint64, tag = "1")]
    pub peak_bytes: u64,
    /// The thread's name.
    #[prost(bytes = "vec", optional, tag = "2")]
    pub name: Option<Vec<u8>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(series: Series) -> (u32, u64, u64) {
        (series.samples, series.mean_bytes, series.peak_bytes)
    }

    #[test]
    fn the_mean_of_a_constant_is_that_constant() {
        let mut series = Series::default();
        for count in 1..1000 {
            series.add(200, 0);
            assert_eq!(figures(series), (count, 200, 200));
        }
    }

    #[test]
    fn a_full_count_starts_the_mean_over_and_keeps_the_peak() {
        let mut series = Series { samples: u32::MAX, mean_bytes: u64::MAX, remainder: 5, peak_bytes: 900 };
        series.add(300, 400);
        assert_eq!(figures(series), (1, 300, 900));
    }

    #[test]
    fn one_status_gives_its_rss_and_high_water_mark() {
        let mut rss = Rss::default();
        assert_eq!(figures(rss.series), (0, 0, 0));
        rss.add(Resident { rss_bytes: 13_500, high_water_bytes: 13_568, own_bytes: 0, released_bytes: 0 });
        assert_eq!((figures(rss.series), rss.peak_limit_bytes), ((1, 13_500, 13_568), 13_568));
    }

    #[test]
    fn a_peak_between_samples_is_bounded_by_the_recorders_share_at_either_end() {
        let mut rss = Rss::default();
        rss.add(Resident { rss_bytes: 110, high_water_bytes: 110, own_bytes: 10, released_bytes: 0 });
        rss.add(Resident { rss_bytes: 130, high_water_bytes: 1000, own_bytes: 30, released_bytes: 0 });
        assert_eq!((figures(rss.series), rss.peak_limit_bytes), ((2, 100, 970), 990));
    }
}
