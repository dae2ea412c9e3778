//! What is sampled of a process from outside: its RSS, where that lies, its pool, and its stacks.

use std::collections::BTreeMap;

use memline_layout::Gauge;

use super::{DriverUse, Holdings, Kind, Ledger, OwnedLedger, PeakReport, Resident, Rss, Timeline};

const MAX_LEDGERS: usize = 16;

/// Folded holdings, by when they were measured. Those that there was no time to fold are `None`.
pub(crate) type FoldedHoldings = BTreeMap<u64, Option<Holdings>>;

/// Everything sampled of one image.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Observed {
    /// The image's resident memory.
    #[prost(message, required, tag = "1")]
    pub rss: Rss,
    /// The samples of the image's shared pool.
    #[prost(message, required, tag = "2")]
    pub pool: Series,
    /// The image's memory over time.
    #[prost(message, required, tag = "3")]
    pub timeline: Timeline,
    /// Where the image's resident memory lay, at the highest RSS for which that was measured.
    #[prost(message, optional, tag = "4")]
    pub ledger: Option<Ledger>,
    /// The stacks of the image's threads, by thread. A finished image has them in its threads instead.
    #[prost(btree_map = "uint32, message", tag = "5")]
    pub marks: BTreeMap<u32, Mark>,
    /// The highest sample of what a driver held for it, by the number of the device.
    #[prost(btree_map = "uint32, message", tag = "6")]
    pub drivers: BTreeMap<u32, DriverUse>,
    /// What the image learned of other processes' peaks.
    #[prost(message, repeated, tag = "7")]
    pub peak_reports: Vec<PeakReport>,
    /// When the image exited or began an exec, on the machine's monotonic clock, if it saw that itself.
    #[prost(uint64, optional, tag = "8")]
    pub ended_ns: Option<u64>,
    /// Ledgers along the timeline, in order, with who held the pages. `ledger` is among them. Version 0.1.0 has none.
    #[prost(message, repeated, tag = "9")]
    pub ledgers: Vec<OwnedLedger>,
}

/// A process at one moment.
pub struct Sample {
    /// The time of the sample, on the monotonic clock.
    pub at_ns: u64,
    /// The gauge of each kind.
    pub gauges: [Gauge; Kind::ALL.len()],
    /// The process's RSS, if that could be read.
    pub resident: Option<Resident>,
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

    /// Adds a ledger that is later than the others. Of too many, one that is most like the one before it goes.
    pub fn add_ledger(&mut self, new: OwnedLedger) {
        self.ledger = self.ledger.into_iter().chain([new.ledger]).max_by_key(Ledger::program_bytes);
        self.ledgers.push(new);
        if self.ledgers.len() > MAX_LEDGERS {
            let ledger = |place: usize| self.ledgers[place].ledger;
            let dispensable = (1..MAX_LEDGERS).filter(|&place| Some(ledger(place)) != self.ledger);
            // What is lost is the difference, for as long as the ledger stood.
            let loss = |&place: &usize| {
                let lasted_ns = ledger(place + 1).at_ns.saturating_sub(ledger(place).at_ns);
                u128::from(ledger(place).distance_bytes(&ledger(place - 1)) + 1) * u128::from(lasted_ns)
            };
            self.ledgers.remove(dispensable.min_by_key(loss).unwrap_or(0));
        }
    }

    /// The holdings that are yet to be folded, each with whether it is of live bytes; and the last sample's time on the monotonic clock.
    pub(crate) fn unfolded(&mut self) -> (Vec<(Holdings, bool)>, u64) {
        let sampled_ns =
            self.timeline.origin_ns.saturating_add(self.timeline.steps.last().map_or(0, |step| step.at_ns));
        let unfolded = self.holdings_mut().filter(|(holdings, _)| holdings.unfolded_ns != 0);
        (unfolded.map(|(holdings, are_live_bytes)| (holdings.clone(), are_live_bytes)).collect(), sampled_ns)
    }

    /// Puts the `folded` holdings in the places of those that they were made of, and drops those that were not folded.
    pub(crate) fn take_folded(&mut self, folded: &FoldedHoldings) {
        if !folded.is_empty() {
            for (holdings, _) in self.holdings_mut() {
                folded
                    .get(&holdings.unfolded_ns)
                    .into_iter()
                    .flatten()
                    .for_each(|new| *holdings = new.clone());
            }
            let is_dropped = |holdings: &Holdings| folded.contains_key(&holdings.unfolded_ns);
            self.timeline
                .steps
                .iter_mut()
                .for_each(|step| _ = step.moment.take_if(|moment| is_dropped(&moment.held)));
            for owners in self.ledgers.iter_mut().flat_map(|it| [&mut it.resident, &mut it.pinned]) {
                owners.take_if(|holdings| is_dropped(holdings));
            }
            self.timeline.thin_moments();
        }
    }

    fn holdings_mut(&mut self) -> impl Iterator<Item = (&mut Holdings, bool)> {
        let of_ledgers = self.ledgers.iter_mut().flat_map(|it| it.resident.iter_mut().chain(&mut it.pinned));
        self.timeline
            .moments_mut()
            .map(|moment| (&mut moment.held, true))
            .chain(of_ledgers.map(|it| (it, false)))
    }

    /// Adds a sample.
    pub fn add(&mut self, sample: &Sample) {
        let rss = sample.resident.map(|resident| self.rss.add(resident));
        self.timeline.add(sample.at_ns, &sample.gauges, rss);
    }

    /// Notes that the last sample, with these `gauges` and this RSS of the program, still held at `at_ns`, and counts
    /// it `times` more.
    pub fn repeat(
        &mut self,
        at_ns: u64,
        gauges: &[Gauge; Kind::ALL.len()],
        rss_bytes: Option<u64>,
        times: u32,
    ) {
        rss_bytes.into_iter().for_each(|bytes| self.rss.series.repeat(bytes, times));
        let since_origin_ns = at_ns.saturating_sub(self.timeline.origin_ns);
        let is_open = self.timeline.is_step_open(since_origin_ns);
        match self.timeline.steps.last_mut().filter(|_| is_open) {
            Some(last) => last.at_ns = last.at_ns.max(since_origin_ns),
            None => self.timeline.add(at_ns, gauges, rss_bytes),
        }
    }
}

/// The count, exact mean and peak of some samples.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Series {
    /// The number of samples. When this is full the mean starts over, and the peak stays.
    #[prost(uint32, tag = "1")]
    pub samples: u32,
    /// The sum of the samples divided by their number, rounded down.
    #[prost(uint64, tag = "2")]
    pub mean_bytes: u64,
    /// What is left of the sum after the division for `mean_bytes`.
    #[prost(uint32, tag = "3")]
    pub remainder: u32,
    /// The highest sample or high-water mark.
    #[prost(uint64, tag = "4")]
    pub peak_bytes: u64,
}

impl Series {
    /// Adds a sample of `bytes`, from a source whose own high-water mark is `high_water_bytes`.
    pub fn add(&mut self, bytes: u64, high_water_bytes: u64) {
        self.repeat(bytes, 1);
        self.peak_bytes = self.peak_bytes.max(high_water_bytes);
    }

    /// Adds a sample of `bytes` so many `times`.
    pub fn repeat(&mut self, bytes: u64, times: u32) {
        if times == 0 {
            return;
        }
        if self.samples.checked_add(times).is_none() {
            (self.samples, self.remainder) = (0, 0);
        }
        let sum = u128::from(self.mean_bytes) * u128::from(self.samples)
            + u128::from(self.remainder)
            + u128::from(bytes) * u128::from(times);
        self.samples += times;
        (self.mean_bytes, self.remainder) =
            ((sum / u128::from(self.samples)) as u64, (sum % u128::from(self.samples)) as u32);
        self.peak_bytes = self.peak_bytes.max(bytes);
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
    fn repeats_weigh_in_the_mean_and_fill_the_timeline_as_samples_would() {
        let (gauges, mut repeated) = (Default::default(), Observed::new(0, 0));
        let sample = |milliseconds: u64, rss_bytes| {
            let resident = Some(Resident { rss_bytes, high_water_bytes: rss_bytes, ..Resident::default() });
            Sample { at_ns: milliseconds * 1_000_000, gauges, resident }
        };
        [sample(0, 10), sample(10, 700)].iter().for_each(|sample| repeated.add(sample));
        let mut sampled = repeated.clone();
        for milliseconds in (20..3000).step_by(10) {
            sampled.add(&sample(milliseconds, 700));
            repeated.repeat(milliseconds * 1_000_000, &gauges, Some(700), 1);
        }
        assert_eq!(repeated, sampled);
        repeated.rss.series.repeat(100, 100);
        assert_eq!(figures(repeated.rss.series), (400, (10 + 299 * 700 + 100 * 100) / 400, 700));
    }

    #[test]
    fn a_full_count_starts_the_mean_over_and_keeps_the_peak() {
        let mut series = Series { samples: u32::MAX, mean_bytes: u64::MAX, remainder: 5, peak_bytes: 900 };
        series.add(300, 400);
        assert_eq!(figures(series), (1, 300, 900));
    }
}
