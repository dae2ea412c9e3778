//! Which of the blocks that processes left are lost, and who keeps the others.

use rustc_hash::FxHashMap;

use crate::{
    Analysis, Caveat, Chain, Ending, Figures, Kind, LostBlocks, OwnerFinder, Process, RegionPath,
    ScanOutcome, Site, Sites, StackId, Totals, Unscanned,
};

impl Process {
    /// Why it is not known what it has lost, if it is not. Otherwise the lost figures of its heap are right, and one
    /// that left no block needs no scan for that.
    pub fn why_unscanned(&self) -> Option<Unscanned> {
        let misses_calls = |caveat: &Caveat| {
            caveat.warning.doubts().is_some_and(|(figures, _)| figures.contains(Figures::HEAP))
                && !caveat.warning.is_separate_heap()
        };
        let has_exited = matches!(self.ending, Ending::Exit(_) | Ending::Snapshot);
        Some(match self.leak_scan.as_ref().map(|scan| scan.outcome) {
            _ if self.ending == Ending::Exec => Unscanned::Exec,
            _ if !self.seen => Unscanned::NotSeen,
            _ if self.caveats.iter().any(|caveat| caveat.warning == crate::Warning::Attached) => {
                Unscanned::Attached
            }
            None => Unscanned::OlderProfile,
            Some(None) if self.ending == Ending::Snapshot => Unscanned::Snapshot,
            Some(Some(outcome @ (ScanOutcome::Sampled | ScanOutcome::Unfinished))) => {
                Unscanned::Because(outcome)
            }
            Some(None) => Unscanned::NoNormalExit,
            _ if !has_exited => Unscanned::NoNormalExit,
            _ if self.caveats.iter().any(misses_calls) => Unscanned::Because(ScanOutcome::IncompleteHeap),
            Some(Some(ScanOutcome::Done)) => return None,
            Some(Some(outcome @ ScanOutcome::IncompleteHeap)) => Unscanned::Because(outcome),
            _ if self.totals(Kind::Heap).live_blocks == 0 => return None,
            Some(Some(outcome)) => Unscanned::Because(outcome),
        })
    }

    /// As [`Process::why_unscanned`], unless nothing is missed by that: it became another program, its own program
    /// dismissed it, or only a sample happened to find it.
    pub fn scan_gap(&self) -> Option<Unscanned> {
        let counts =
            self.ending != Ending::Exec && !self.is_dismissed && (self.seen || !self.caveats.is_empty());
        self.why_unscanned().filter(|_| counts)
    }

    /// How many threads ran on during its scan. If any did, what it has lost is only an upper bound.
    pub fn unheld_threads(&self) -> u32 {
        self.leak_scan.as_ref().map_or(0, |scan| scan.unheld_threads)
    }

    /// What the program's `__lsan_default_suppressions` returned, in the form of LeakSanitizer's suppression files.
    pub fn default_suppressions(&self) -> &str {
        self.leak_scan.as_ref().map_or("", |scan| &scan.default_suppressions)
    }

    /// The bytes of [`Process::suppressed_lost`].
    pub fn suppressed_lost_bytes(&self) -> u64 {
        self.suppressed_lost.iter().map(|lost| lost.bytes).fold(0, u64::saturating_add)
    }

    /// Takes `lost` off its own totals and sites.
    fn discount(&mut self, lost: &[LostBlocks]) {
        if let Some(heap) = self.memory.get_mut(&Kind::Heap).filter(|_| !lost.is_empty()) {
            heap.totals.take_lost(&mut lost.iter().map(LostBlocks::totals).sum());
            let mut sums = Sums::new(lost);
            self.sites.iter_mut().for_each(|site| sums.take_off(site));
        }
    }
}

/// Sums of lost blocks, by their sites.
struct Sums(FxHashMap<(StackId, RegionPath), Totals>);

impl Sums {
    fn new<'a>(lost: impl IntoIterator<Item = &'a LostBlocks>) -> Self {
        let mut sums = FxHashMap::<_, Totals>::default();
        lost.into_iter()
            .for_each(|lost| *sums.entry((lost.stack, lost.regions)).or_default() += lost.totals());
        Self(sums)
    }

    /// Takes as much of its sum off `site` as that has. A list may have several sites with one stack.
    fn take_off(&mut self, site: &mut Site) {
        if site.totals.lost_blocks != 0
            && let Some(sum) = self.0.get_mut(&(site.stack, site.regions))
        {
            site.totals.take_lost(sum);
        }
    }
}

/// Tells of which merged sites it is known what they have lost.
pub struct LostBySite {
    has_leak_scan: bool,
    suppressed: Sums,
}

impl LostBySite {
    /// For the sites of `analysis`.
    pub fn new(analysis: &Analysis) -> Self {
        let suppressed = Sums::new(analysis.processes.iter().flat_map(|process| &process.suppressed_lost));
        Self { has_leak_scan: analysis.has_leak_scan(), suppressed }
    }

    /// The suppressed lost bytes of `site`, unless its lost figures mean nothing. They mean nothing if they are 0 and some
    /// of its live bytes were in a process that was not scanned.
    pub fn suppressed_bytes(&self, site: &Site) -> Option<u64> {
        let Totals { live_bytes, lost_blocks, reachable_bytes, .. } = site.totals;
        let suppressed = self.suppressed.0.get(&(site.stack, site.regions)).map_or(0, |sum| sum.lost_bytes);
        let is_known = lost_blocks != 0 || live_bytes <= reachable_bytes.saturating_add(suppressed);
        (self.has_leak_scan && site.kind == Kind::Heap && is_known).then_some(suppressed)
    }
}

impl Chain<'_> {
    /// Up to `most` steps on the way, each a stack and how many blocks in a row have its owner; and how many blocks follow.
    pub fn steps(&self, owners: &OwnerFinder, most: usize) -> (Vec<(StackId, u32)>, u32) {
        let runs = self.through.chunk_by(|&one, &next| owners.line(one) == owners.line(next));
        let steps = Vec::from_iter(runs.take(most).map(|run| (run[0], run.len() as u32)));
        let unshown = self.through.len() as u32 - steps.iter().map(|&(_, blocks)| blocks).sum::<u32>();
        (steps, self.omitted_blocks.saturating_add(unshown))
    }
}

impl Analysis {
    /// Who keeps the blocks of `site` that are still reachable, if [`Query::chains`](crate::Query::chains) asked.
    pub fn chain_of(&self, site: &Site) -> Option<Chain<'_>> {
        site.chain.filter(|_| site.totals.reachable_bytes != 0).map(|chain| self.chains.get(chain))
    }

    /// Moves the lost blocks that are marked as suppressed to [`Process::suppressed_lost`], and takes them off the totals.
    pub fn discount_suppressed(&mut self) {
        let mut all = Vec::new();
        for (place, process) in self.processes.iter_mut().enumerate() {
            let suppressed: Vec<_> = process.lost.extract_if(.., |lost| lost.is_suppressed).collect();
            process.discount(&suppressed);
            self.own_sites.entry(place).and_modify(|own| take_off(own, &suppressed));
            process.suppressed_lost.extend(&suppressed);
            all.extend(suppressed);
        }
        take_off(&mut self.sites, &all);
    }

    /// Forgets what the scans took for lost in the processes that turn out to have had an incomplete heap, or no exit.
    pub(crate) fn discount_unreliable(&mut self) {
        let mut all = Vec::new();
        for (place, process) in
            self.processes.iter_mut().enumerate().filter(|(_, process)| process.why_unscanned().is_some())
        {
            let lost = std::mem::take(&mut process.lost);
            process.discount(&lost);
            self.own_sites.entry(place).and_modify(|own| take_off(own, &lost));
            all.extend(lost);
        }
        take_off(&mut self.sites, &all);
    }

    /// Whether it is known of any process what it has lost.
    pub fn has_leak_scan(&self) -> bool {
        self.processes.iter().any(|process| process.why_unscanned().is_none())
    }

    /// What its processes have lost together, if that is known of all that can lose any.
    pub fn all_lost_bytes(&self) -> Option<u64> {
        let is_known =
            self.has_leak_scan() && self.processes.iter().all(|process| process.scan_gap().is_none());
        is_known.then(|| {
            self.processes.iter().map(|process| process.totals(Kind::Heap)).sum::<Totals>().lost_bytes
        })
    }

    /// The most telling reason, if it is not known of any process what it has lost.
    pub fn why_no_leak_scan(&self) -> Option<Unscanned> {
        self.processes.iter().map(Process::why_unscanned).min()?
    }
}

fn take_off(sites: &mut Sites, lost: &[LostBlocks]) {
    if !lost.is_empty() {
        let mut sums = Sums::new(lost);
        sites.change_lost(|site| sums.take_off(site));
    }
}
