//! A process's memory over time, in bounded space.
//!
//! Time is cut into steps, and each keeps the highest value of every series. When there are too many, the two neighbours
//! that are shortest together are merged, so a peak is never lost however long the run.

use memline_layout::Gauge;
use rustc_hash::FxHashMap;

use super::{Holdings, Kind, RegionPathId, SiteId};

/// The steps that are complete. One more is in progress.
const MAX_STEPS: usize = 512;
const FIRST_STEP_NS: u64 = 1_000_000;
/// Moments are thinned out once their holdings take this much room together, but never to fewer than so many.
const MAX_HOLDINGS_BYTES: usize = 128 << 10;
const MIN_MOMENTS: usize = 48;
/// A moment is costly to fold in an image with more sites than this.
const MAX_CHEAP_SITES: u32 = 2048;
/// A costly moment stands for later samples while each kind stays within this part of its bytes,
const ALIKE_DIVISOR: u64 = 32;
/// for up to this part of the image's age, and no longer than this.
const ALIKE_AGE_DIVISOR: u64 = 8;
const MAX_ALIKE_NS: u64 = 1_000_000_000;
/// Version 0.1.0 kept this many sites of a moment, the largest.
const RELEASED_SITES: usize = 24;

/// The memory of one image over time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Timeline {
    /// When the run began, on the monotonic clock. Other times count from here.
    #[prost(uint64, tag = "1")]
    pub origin_ns: u64,
    /// When the image began.
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    /// The step in progress is complete when it is this long.
    #[prost(uint64, tag = "3")]
    pub step_ns: u64,
    /// The steps in which there was a sample.
    #[prost(message, repeated, tag = "4")]
    pub steps: Vec<Step>,
    /// Each kind's peak as of the last sample.
    #[prost(uint64, repeated, tag = "5")]
    pub peak_bytes: Vec<u64>,
}

/// A stretch of time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Step {
    /// The time of its last sample.
    #[prost(uint64, tag = "1")]
    pub at_ns: u64,
    /// For each kind, the most that is known to have been live since the step before.
    #[prost(uint64, repeated, tag = "2")]
    pub highest_bytes: Vec<u64>,
    /// The highest RSS that is known since the step before.
    #[prost(uint64, optional, tag = "3")]
    pub highest_rss_bytes: Option<u64>,
    /// Who held memory at one moment in it: of those that were sampled, the one with the most.
    #[prost(message, optional, tag = "4")]
    pub moment: Option<Moment>,
}

/// Who held memory at one moment. The field numbers 6 and 9 are reserved.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Moment {
    /// The time since the run began.
    #[prost(uint64, tag = "1")]
    pub at_ns: u64,
    /// For each kind, the live bytes of all its sites.
    #[prost(uint64, repeated, tag = "2")]
    pub live_bytes: Vec<u64>,
    /// In a profile of version 0.1.0, the live bytes of each of the largest sites.
    #[prost(uint64, repeated, tag = "3")]
    site_bytes: Vec<u64>,
    /// For each of those, its kind.
    #[prost(enumeration = "Kind", repeated, tag = "4")]
    site_kinds: Vec<i32>,
    /// For each of those, its place in the table of its kind.
    #[prost(uint32, repeated, tag = "5")]
    site_places: Vec<u32>,
    /// The [`RegionPathId`] of the regions that the main thread was in.
    #[prost(uint32, tag = "7")]
    region_path: u32,
    /// The fingerprint of those regions, which stands in for `region_path` until the image is finished.
    #[prost(uint64, tag = "8")]
    region_fingerprint: u64,
    /// The live bytes of the sites.
    #[prost(message, required, tag = "10")]
    pub held: Holdings,
}

impl Moment {
    /// A moment with the `live_bytes` of each kind, and what the sites `held`. The main thread is in the regions with
    /// `region_fingerprint`.
    pub fn new(live_bytes: Vec<u64>, held: Holdings, region_fingerprint: u64) -> Self {
        Self { live_bytes, held, region_fingerprint, ..Self::default() }
    }

    /// The regions that the main thread was in.
    pub fn regions(&self) -> RegionPathId {
        RegionPathId(self.region_path)
    }

    /// The live bytes of each kind.
    pub fn live_bytes_by_kind(&self) -> [u64; Kind::ALL.len()] {
        Kind::ALL.map(|kind| self.live_bytes.get(kind as usize).copied().unwrap_or(0))
    }

    /// The live bytes of all kinds.
    pub fn total_bytes(&self) -> u64 {
        self.live_bytes.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }
}

impl Step {
    /// The most of `kind` that is known to have been live.
    pub fn highest(&self, kind: Kind) -> u64 {
        self.highest_bytes.get(kind as usize).copied().unwrap_or(0)
    }

    fn absorb(&mut self, later: Self) {
        self.at_ns = self.at_ns.max(later.at_ns);
        self.highest_bytes
            .iter_mut()
            .zip(later.highest_bytes)
            .for_each(|(highest, other)| *highest = other.max(*highest));
        self.highest_rss_bytes = self.highest_rss_bytes.max(later.highest_rss_bytes);
        self.moment = self.moment.take().into_iter().chain(later.moment).max_by_key(Moment::total_bytes);
    }
}

impl Timeline {
    pub(super) fn new(origin_ns: u64, started_ns: u64) -> Self {
        Self {
            origin_ns,
            start_ns: started_ns.saturating_sub(origin_ns),
            step_ns: FIRST_STEP_NS,
            ..Self::default()
        }
    }

    /// Adds a sample taken at `clock_ns` on the monotonic clock.
    pub(super) fn add(&mut self, clock_ns: u64, gauges: &[Gauge], highest_rss_bytes: Option<u64>) {
        self.peak_bytes.resize(gauges.len(), 0);
        // A peak that has risen was reached since the last sample.
        let highest = |(gauge, peak): (&Gauge, &mut u64)| {
            if std::mem::replace(peak, gauge.peak_bytes) < gauge.peak_bytes {
                gauge.peak_bytes
            } else {
                gauge.level_bytes
            }
        };
        let highest_bytes = gauges.iter().zip(&mut self.peak_bytes).map(highest).collect();
        let at_ns = clock_ns
            .saturating_sub(self.origin_ns)
            .max(self.steps.last().map_or(self.start_ns, |step| step.at_ns));
        let (step, is_open) =
            (Step { at_ns, highest_bytes, highest_rss_bytes, moment: None }, self.is_step_open(at_ns));
        match self.steps.last_mut().filter(|_| is_open) {
            Some(last) => last.absorb(step),
            None => self.steps.push(step),
        }
        if self.steps.len() > MAX_STEPS + 1 {
            let span_ns = |place: &usize| self.steps[place + 1].at_ns - self.start_of(*place);
            let place = (0..MAX_STEPS).min_by_key(span_ns).unwrap_or(0);
            let later = self.steps.remove(place + 1);
            self.steps[place].absorb(later);
            self.step_ns = (at_ns.saturating_sub(self.start_ns) / MAX_STEPS as u64).max(FIRST_STEP_NS);
        }
    }

    fn start_of(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(self.start_ns.min(self.steps[0].at_ns), |before| self.steps[before].at_ns)
    }

    /// Whether a sample at `at_ns` since the run began belongs to the last step.
    pub(super) fn is_step_open(&self, at_ns: u64) -> bool {
        self.steps
            .len()
            .checked_sub(1)
            .is_some_and(|last| at_ns.saturating_sub(self.start_of(last)) <= self.step_ns)
    }

    /// Whether a moment with these `gauges`, at the last sample, would tell more than its step has.
    pub fn wants_moment(&self, gauges: &[Gauge]) -> bool {
        let total_bytes = gauges.iter().map(|gauge| gauge.level_bytes).fold(0, u64::saturating_add);
        self.steps
            .last()
            .and_then(|step| step.moment.as_ref())
            .is_none_or(|kept| total_bytes > kept.total_bytes())
            && !self.has_moment_like(gauges)
    }

    /// Whether the latest moment is costly, and stands for the last sample, which had these `gauges`.
    fn has_moment_like(&self, gauges: &[Gauge]) -> bool {
        let latest = self.steps.iter().rev().find_map(|step| step.moment.as_ref());
        self.steps.last().zip(latest).is_some_and(|(now, moment)| {
            let valid_ns = (moment.at_ns.saturating_sub(self.start_ns) / ALIKE_AGE_DIVISOR).min(MAX_ALIKE_NS);
            let is_alike =
                |(gauge, &bytes): (&Gauge, &u64)| gauge.level_bytes.abs_diff(bytes) <= bytes / ALIKE_DIVISOR;
            moment.held.site_end > MAX_CHEAP_SITES
                && now.at_ns < moment.at_ns + valid_ns
                && gauges.iter().zip(&moment.live_bytes).all(is_alike)
        })
    }

    /// Adds who held memory at the last sample.
    pub fn add_moment(&mut self, moment: Moment) {
        if let Some(step) = self.steps.last_mut() {
            step.absorb(Step { moment: Some(Moment { at_ns: step.at_ns, ..moment }), ..Step::default() });
        }
    }

    /// The moments, in order.
    pub fn moments(&self) -> impl Iterator<Item = &Moment> + Clone {
        self.steps.iter().flat_map(|step| &step.moment)
    }

    pub(crate) fn moments_mut(&mut self) -> impl Iterator<Item = &mut Moment> {
        self.steps.iter_mut().flat_map(|step| &mut step.moment)
    }

    /// Drops moments until the rest fit their room. Of the two that are closest in time, the lower goes, unless that is the last.
    pub(crate) fn thin_moments(&mut self) {
        let describe = |(place, step): (usize, &Step)| {
            step.moment
                .as_ref()
                .map(|moment| (place, moment.at_ns, moment.total_bytes(), moment.held.size_bytes()))
        };
        let folded = |(_, step): &(usize, &Step)| {
            step.moment.as_ref().is_some_and(|moment| moment.held.unfolded_ns == 0)
        };
        let mut kept = Vec::from_iter(self.steps.iter().enumerate().filter(folded).filter_map(describe));
        let mut size_bytes: usize = kept.iter().map(|&(.., bytes)| bytes).sum();
        while size_bytes > MAX_HOLDINGS_BYTES && kept.len() > MIN_MOMENTS {
            // The stretch that a removal leaves without a moment is what counts, and the first and the last moment stay.
            let first =
                (1..kept.len() - 2).min_by_key(|&first| kept[first + 2].1 - kept[first - 1].1).unwrap_or(1);
            let (place, .., bytes) =
                kept.remove(if kept[first].2 > kept[first + 1].2 { first + 1 } else { first });
            (self.steps[place].moment, size_bytes) = (None, size_bytes - bytes);
        }
    }

    /// Makes the timeline fit for storing. Threads' credit goes out of the highest steps, given each kind's true peak. The
    /// moments get the `region_paths` for their fingerprints.
    pub(crate) fn finish(
        &mut self,
        peaks: [u64; Kind::ALL.len()],
        region_paths: &FxHashMap<u64, RegionPathId>,
    ) {
        for step in &mut self.steps {
            step.highest_bytes
                .iter_mut()
                .zip(peaks)
                .for_each(|(highest, peak)| *highest = peak.min(*highest));
        }
        for moment in self.moments_mut() {
            moment.region_path =
                region_paths.get(&std::mem::take(&mut moment.region_fingerprint)).map_or(0, |path| path.0);
        }
    }

    /// Makes holdings of the moments of version 0.1.0, given the first id of each kind.
    pub(super) fn add_site_ids(&mut self, first_ids: &[SiteId; Kind::ALL.len()]) {
        for moment in self.moments_mut() {
            let id = |(kind, &place): (Kind, _)| SiteId(first_ids[kind as usize].0.wrapping_add(place));
            let ids = moment.site_kinds().zip(&moment.site_places).map(id);
            let mut sites = Vec::from_iter(ids.zip(moment.site_bytes.iter().copied()));
            sites.sort_unstable();
            let least_bytes = moment.site_bytes.iter().min().filter(|_| sites.len() >= RELEASED_SITES);
            let fold_bytes =
                least_bytes.map(|&bytes| moment.live_bytes.iter().map(|&live| live.min(bytes)).collect());
            moment.held = Holdings::new(sites, [], fold_bytes.unwrap_or_default(), SiteId(u32::MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gauge(level_bytes: u64, peak_bytes: u64) -> [Gauge; 1] {
        [Gauge { level_bytes, peak_bytes, contended: 0 }]
    }

    #[test]
    fn a_run_of_a_year_keeps_a_bounded_number_of_steps_and_every_spike() {
        let (mut timeline, minute) = (Timeline::new(500, 600), 60_000_000_000);
        let mut peak = 0;
        for sample in 0..525_600 {
            let level = [(1000, 900), (300_001, 700)]
                .iter()
                .find(|&&(at, _)| at == sample)
                .map_or(10, |&(_, level)| level);
            peak = level.max(peak);
            timeline.add(600 + sample * minute, &gauge(level, peak), Some(level + 1));
            assert!(timeline.steps.len() <= MAX_STEPS + 1);
        }
        assert_eq!(timeline.steps.len(), MAX_STEPS + 1);
        let longest_ns = timeline.steps.windows(2).map(|pair| pair[1].at_ns - pair[0].at_ns).max().unwrap();
        assert!(longest_ns <= 3 * timeline.step_ns);
        let spikes: Vec<_> = timeline.steps.iter().filter(|step| step.highest(Kind::Heap) > 10).collect();
        let highest: Vec<_> =
            spikes.iter().map(|step| (step.highest(Kind::Heap), step.highest_rss_bytes)).collect();
        assert_eq!(highest, [(900, Some(901)), (700, Some(701))]);
        assert!((300_001 * minute..300_001 * minute + longest_ns).contains(&spikes[1].at_ns));
    }

    #[test]
    fn a_costly_moment_is_repeated_only_after_a_change_or_a_pause() {
        let wants = |sites, milliseconds: u64, level| {
            let mut timeline = Timeline::new(0, 0);
            timeline.add(800_000_000, &gauge(3200, 3200), None);
            timeline.add_moment(Moment::new(
                vec![3200],
                Holdings::measured([].into_iter(), SiteId(sites), 1),
                0,
            ));
            timeline.add(milliseconds * 1_000_000, &gauge(level, 4000), None);
            timeline.wants_moment(&gauge(level, 4000))
        };
        assert!(!wants(5000, 899, 3300) && !wants(5000, 899, 3100));
        assert!(
            wants(5000, 900, 3200)
                && wants(5000, 810, 3301)
                && wants(5000, 810, 3099)
                && wants(50, 810, 3200)
        );
    }

    #[test]
    fn a_peak_that_no_sample_saw_is_placed_in_its_step() {
        let mut timeline = Timeline::new(0, 0);
        for (milliseconds, level, peak) in [(10, 5, 5), (20, 6, 800), (30, 7, 800)] {
            timeline.add(milliseconds * 1_000_000, &gauge(level, peak), None);
        }
        assert_eq!(
            timeline.steps.iter().map(|step| step.highest(Kind::Heap)).collect::<Vec<_>>(),
            [5, 800, 7]
        );
    }
}
