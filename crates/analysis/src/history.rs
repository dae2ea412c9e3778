//! Who held a process's memory at the moments that its timeline kept.

use memline_profile::{Moment, Timeline};

use crate::{Kind, RegionPath, Site, When};

/// A process exists for a moment before its recorder starts.
const START_UP_NS: u64 = 10_000_000;

/// A process's moments. It is empty unless [`Query::history`](crate::Query::history) asks for it.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The sites and the branches that any moment lists, each with the first moment at which it may have held memory.
    pub sites: Vec<(Site, usize)>,
    /// The moments, in order.
    pub moments: Vec<PastMoment>,
}

/// The totals of one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    /// When, since the run began.
    pub at_ns: u64,
    /// The live bytes of each kind.
    pub live_bytes: [u64; Kind::ALL.len()],
    /// For each kind, the most that a site held if it was folded into a caller, or 0 if none was.
    pub fold_bytes: [u64; Kind::ALL.len()],
}

/// One moment of a [`History`].
#[derive(Clone, Debug)]
pub struct PastMoment {
    /// Its totals.
    pub level: Level,
    /// The regions that the main thread was in.
    pub regions: RegionPath,
    /// Places in [`History::sites`], and what each held.
    pub held: Vec<(usize, u64)>,
}

impl Level {
    pub(crate) fn of(moment: &Moment) -> Self {
        let fold_bytes = Kind::ALL.map(|kind| moment.held.fold_bytes(kind));
        Self { at_ns: moment.at_ns, live_bytes: moment.live_bytes_by_kind(), fold_bytes }
    }
}

impl History {
    /// Leaves in the moments only the sites that are `wanted`.
    pub(crate) fn retain(&mut self, wanted: impl Fn(&Site) -> bool) {
        let sites = &self.sites;
        self.moments.iter_mut().for_each(|moment| moment.held.retain(|&(place, _)| wanted(&sites[place].0)));
    }
}

/// The moments that a [`When`] means in one image.
#[derive(Clone, Copy)]
pub(crate) struct Picked<'a> {
    /// The one moment, or the highest of the stretch.
    pub(crate) moment: &'a Moment,
    /// The ends of the stretch. It has no first moment if the image began within it.
    pub(crate) ends: Option<(Option<&'a Moment>, &'a Moment)>,
}

impl When {
    /// Its moments in `timeline`, if the image was running then. The highest is the one with the most of `kind`, or of all kinds.
    pub(crate) fn pick(self, timeline: &Timeline, kind: Option<Kind>) -> Option<Picked<'_>> {
        let nearest = |at_ns: u64| timeline.moments().min_by_key(|moment| moment.at_ns.abs_diff(at_ns));
        let (Self::At(from_ns @ to_ns) | Self::Between(from_ns, to_ns)) = self;
        if to_ns < timeline.start_ns.saturating_sub(START_UP_NS) || from_ns > timeline.steps.last()?.at_ns {
            return None;
        }
        let last = nearest(to_ns)?;
        if let Self::At(_) = self {
            return Some(Picked { moment: last, ends: None });
        }
        let first = nearest(from_ns).filter(|_| from_ns > timeline.start_ns);
        let height = |moment: &&Moment| match kind {
            Some(kind) => moment.live_bytes_by_kind()[kind as usize],
            None => moment.total_bytes(),
        };
        let inside = timeline
            .moments()
            .filter(|it| (first.map_or(0, |first| first.at_ns)..=last.at_ns).contains(&it.at_ns));
        Some(Picked { moment: inside.max_by_key(height)?, ends: Some((first, last)) })
    }
}
