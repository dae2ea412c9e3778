//! A process's memory over time, in bounded space.
//!
//! Time is cut into equal steps, and each keeps the highest value of every series. When there are too many,
//! neighbours are merged, so a peak is never lost however long the run.

use std::collections::BTreeSet;

use memline_layout::Gauge;
use rustc_hash::FxHashMap;

use super::{Kind, RegionPathId, SiteId};

const MAX_STEPS: u64 = 64;
const FIRST_STEP_NS: u64 = 1_000_000;

/// The memory of one image over time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Timeline {
    /// When the run began, on the monotonic clock. Other times count from here.
    #[prost(uint64, tag = "1")]
    pub origin_ns: u64,
    /// When the image began.
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    /// How long a step is.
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

/// The largest sites at one moment, in columns. The field number 6 is reserved.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Moment {
    /// The time since the run began.
    #[prost(uint64, tag = "1")]
    pub at_ns: u64,
    /// For each kind, the live bytes of all its sites.
    #[prost(uint64, repeated, tag = "2")]
    pub live_bytes: Vec<u64>,
    /// For each site, its live bytes.
    #[prost(uint64, repeated, tag = "3")]
    site_bytes: Vec<u64>,
    /// For each site, its kind. With `site_places`, this is how version 0.1.0 knows a site.
    #[prost(enumeration = "Kind", repeated, tag = "4")]
    site_kinds: Vec<i32>,
    /// For each site, its place in the table of its kind.
    #[prost(uint32, repeated, tag = "5")]
    site_places: Vec<u32>,
    /// The [`RegionPathId`] of the regions that the main thread was in.
    #[prost(uint32, tag = "7")]
    region_path: u32,
    /// The fingerprint of those regions, which stands in for `region_path` until the image is finished.
    #[prost(uint64, tag = "8")]
    region_fingerprint: u64,
    /// For each site, its [`SiteId`]. Profiles of version 0.1.0 have none.
    #[prost(uint32, repeated, tag = "9")]
    site_ids: Vec<u32>,
}

impl Moment {
    /// A moment with the `live_bytes` of each kind and of each of the largest `sites`. The main thread is in the regions
    /// with `region_fingerprint`.
    pub fn new(
        live_bytes: Vec<u64>,
        sites: impl Iterator<Item = (SiteId, u64)>,
        region_fingerprint: u64,
    ) -> Self {
        let (site_ids, site_bytes) = sites.map(|(id, bytes)| (id.0, bytes)).unzip();
        Self { live_bytes, site_ids, site_bytes, region_fingerprint, ..Self::default() }
    }

    /// Each of the largest sites, with its live bytes.
    pub fn sites(&self) -> impl Iterator<Item = (SiteId, u64)> {
        self.site_ids.iter().zip(&self.site_bytes).map(|(&id, &bytes)| (SiteId(id), bytes))
    }

    /// The regions that the main thread was in.
    pub fn regions(&self) -> RegionPathId {
        RegionPathId(self.region_path)
    }

    /// The live bytes of each kind.
    pub fn live_bytes_by_kind(&self) -> [u64; Kind::ALL.len()] {
        Kind::ALL.map(|kind| self.live_bytes.get(kind as usize).copied().unwrap_or(0))
    }

    fn total_bytes(&self) -> u64 {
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
        self.steps.push(Step { at_ns, highest_bytes, highest_rss_bytes, moment: None });

        self.step_ns = self.step_ns.max(1);
        while at_ns.saturating_sub(self.start_ns) / self.step_ns >= MAX_STEPS {
            self.step_ns *= 2;
        }
        let number = |step: &Step| step.at_ns.saturating_sub(self.start_ns) / self.step_ns;
        self.steps.dedup_by(|later, earlier| {
            let is_same = number(later) == number(earlier);
            if is_same {
                earlier.absorb(std::mem::take(later));
            }
            is_same
        });
    }

    /// Whether a moment with these `gauges`, at the last sample, would tell more than its step has.
    pub fn wants_moment(&self, gauges: &[Gauge]) -> bool {
        let total_bytes = gauges.iter().map(|gauge| gauge.level_bytes).fold(0, u64::saturating_add);
        self.steps
            .last()
            .and_then(|step| step.moment.as_ref())
            .is_none_or(|kept| total_bytes > kept.total_bytes())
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

    /// The sites that are in any moment.
    pub(crate) fn site_ids(&self) -> BTreeSet<SiteId> {
        self.moments().flat_map(Moment::sites).map(|(id, _)| id).collect()
    }

    /// Makes the timeline fit for storing. Threads' credit goes out of the highest steps, given each kind's true peak. The
    /// moments keep the sites that have `places` in the tables, and get the `region_paths` for their fingerprints.
    pub(crate) fn finish(
        &mut self,
        peaks: [u64; Kind::ALL.len()],
        places: &FxHashMap<SiteId, (Kind, usize)>,
        region_paths: &FxHashMap<u64, RegionPathId>,
    ) {
        for step in &mut self.steps {
            step.highest_bytes
                .iter_mut()
                .zip(peaks)
                .for_each(|(highest, peak)| *highest = peak.min(*highest));
            let Some(moment) = &mut step.moment else { continue };
            let sites = || moment.sites().filter(|(id, _)| places.contains_key(id));
            let (site_kinds, site_places) = sites()
                .map(|(id, _)| places[&id])
                .map(|(kind, place)| (i32::from(kind), place as u32))
                .unzip();
            let region_path = region_paths.get(&moment.region_fingerprint).map_or(0, |path| path.0);
            let finished = Moment::new(moment.live_bytes.clone(), sites(), 0);
            *moment = Moment { at_ns: moment.at_ns, site_kinds, site_places, region_path, ..finished };
        }
    }

    /// Works out the moments' site ids from their kinds and places, given the first id of each kind.
    pub(super) fn add_site_ids(&mut self, first_ids: &[SiteId; Kind::ALL.len()]) {
        for moment in self.steps.iter_mut().flat_map(|step| &mut step.moment) {
            let id = |(kind, &place): (Kind, _)| first_ids[kind as usize].0.wrapping_add(place);
            moment.site_ids = moment.site_kinds().zip(&moment.site_places).map(id).collect();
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
            assert!(timeline.steps.len() as u64 <= MAX_STEPS);
        }
        assert!(timeline.steps.len() as u64 >= MAX_STEPS / 2);
        let spikes: Vec<_> = timeline.steps.iter().filter(|step| step.highest(Kind::Heap) > 10).collect();
        let highest: Vec<_> =
            spikes.iter().map(|step| (step.highest(Kind::Heap), step.highest_rss_bytes)).collect();
        assert_eq!(highest, [(900, Some(901)), (700, Some(701))]);
        assert!((300_001 * minute..300_001 * minute + timeline.step_ns).contains(&spikes[1].at_ns));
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
