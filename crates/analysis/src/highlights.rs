//! What a report puts first, where it has room for only one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::{Analysis, Backing, Cost, Figure, Job, Kind, MAX_DETAILED, Memory, Process, ShownLedger};

/// Less memory than this that is not resident misleads nobody.
const NOTABLE_UNTOUCHED_BYTES: u64 = 16 << 20;

impl Analysis {
    /// The process with the highest RSS.
    pub fn main_process(&self) -> Option<&Process> {
        self.processes.iter().max_by_key(|process| {
            (process.rss.map(|rss| rss.series.peak_bytes), process.totals(Kind::Heap).at_peak_bytes)
        })
    }

    /// The kind with the highest peaks, leaving out memory that is only reserved or untouched. Tensors stand for their cache.
    pub fn largest_kind(&self) -> Kind {
        let usable = |&kind: &Kind| {
            if self.is_mostly_untouched(kind) {
                return self
                    .processes
                    .iter()
                    .map(|it| it.totals(kind).resident_bytes)
                    .fold(0, u64::saturating_add);
            }
            let memories = self.processes.iter().filter_map(|process| process.memory.get(&kind));
            let reserved = |memory: &Memory| {
                memory.by_backing.get(&Backing::Reserved).map_or(0, |totals| totals.at_peak_bytes)
            };
            memories
                .map(|memory| memory.totals.at_peak_bytes.saturating_sub(reserved(memory)))
                .fold(0, u64::saturating_add)
        };
        let largest = Kind::ALL.into_iter().filter(|&kind| kind != Kind::Gpu).rev().max_by_key(usable);
        largest.map_or(Kind::Heap, |kind| if kind == Kind::Device { self.device_kind() } else { kind })
    }

    /// The places of the processes that deserve [detail](crate::Query::detailed), the most deserving first: all that stand out in
    /// any way, and then the largest.
    pub fn notable_processes(&self) -> Vec<usize> {
        let places = || 0..self.processes.len();
        let highest = |figure: Figure, rank: Option<u32>| {
            let of_rank = places().filter(|&place| rank.is_none() || self.processes[place].rank == rank);
            of_rank
                .filter_map(|place| {
                    Some((figure.peak_bytes(&self.processes[place]).filter(|&peak| peak != 0)?, place))
                })
                .max()
        };
        let outliers =
            self.job.iter().flat_map(|job| &job.outliers).map(|outlier| (outlier.figure, Some(outlier.rank)));
        let peaks = Figure::all()
            .map(|figure| (figure, None))
            .chain(outliers)
            .filter_map(|(figure, rank)| Some(highest(figure, rank)?.1));
        let mut seen = BTreeSet::new();
        let mut notable = Vec::from_iter(
            self.kill.map(|kill| kill.suspect).into_iter().chain(peaks).filter(|&place| seen.insert(place)),
        );
        let mut largest = Vec::from_iter(places());
        largest.sort_by_key(|&place| Reverse(Figure::Rss.peak_bytes(&self.processes[place])));
        let others = self
            .growth
            .iter()
            .map(|growth| growth.process)
            .chain(largest)
            .filter(|&place| seen.insert(place));
        notable.extend(others.take(MAX_DETAILED.saturating_sub(notable.len())));
        notable
    }

    /// The main process, and the ledger that the query asks about.
    pub fn main_ledger(&self) -> Option<(&Process, &ShownLedger)> {
        self.main_process().and_then(|process| Some((process, process.ledger.as_ref()?)))
    }

    /// Whether most of `kind` was not resident near its peak, so that the owners of the peak are not those of RSS.
    pub fn is_mostly_untouched(&self, kind: Kind) -> bool {
        self.main_ledger().filter(|_| self.has_measured(kind, Cost::Resident)).is_some_and(
            |(process, ledger)| {
                let (totals, live_bytes) = (process.totals(kind), ledger.live_bytes[kind as usize]);
                // The ledger may have been taken while the pages were being filled.
                let later_bytes = process
                    .rss
                    .map_or(0, |rss| rss.series.peak_bytes)
                    .saturating_sub(ledger.rows.program_bytes());
                live_bytes >= totals.at_peak_bytes / 2
                    && live_bytes.saturating_sub(totals.resident_bytes).saturating_sub(later_bytes)
                        >= NOTABLE_UNTOUCHED_BYTES.max(live_bytes / 2)
            },
        )
    }

    /// Whether much of the RSS is slack, and live blocks lie among enough of that slack to be named as its cause.
    pub fn is_fragmented(&self) -> bool {
        self.main_ledger().is_some_and(|(process, ledger)| {
            ledger.is_wasteful()
                && process.totals(Kind::Heap).pinned_bytes
                    >= (ledger.rows.allocator_slack_bytes / 100).max(1 << 20)
        })
    }

    /// The kind whose owners explain the devices' memory. A cache's own sites only say where the cache grew.
    pub fn device_kind(&self) -> Kind {
        let has_tensors = self.processes.iter().any(|process| process.memory.contains_key(&Kind::Tensor));
        if has_tensors { Kind::Tensor } else { Kind::Device }
    }

    /// The job, if the report is of several of its ranks.
    pub fn whole_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.ranks.len() > 1)
    }
}
