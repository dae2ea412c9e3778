//! Adds the slots' rows up into each site's figures.

use memline_layout::{MAX_CREDIT_BYTES, Row, SiteKind};
use rustc_hash::FxHashMap;

use super::Head;
use super::log::Replay;
use crate::{
    Backing, Column, DeviceNumber, Failure, Kind, NodeId, RegionPathId, Site, SiteId, SiteKey, SiteTable,
    SiteTableBuilder, Stacks, Timeline, Totals,
};

/// What a site's rows mean.
enum Meaning {
    Blocks(Kind, Option<Backing>),
    Failures(Kind),
    Nothing,
}

fn meaning(kind: SiteKind) -> Meaning {
    let Some(memory) = kind.memory() else {
        return Meaning::Nothing;
    };
    match kind {
        SiteKind::FailedHeap
        | SiteKind::FailedMapping
        | SiteKind::FailedDevice
        | SiteKind::FailedPinned
        | SiteKind::FailedManaged
        | SiteKind::FailedRegistered => Meaning::Failures(memory),
        SiteKind::AnonymousMapping => Meaning::Blocks(memory, Some(Backing::Anonymous)),
        SiteKind::FileMapping => Meaning::Blocks(memory, Some(Backing::File)),
        SiteKind::SharedMapping => Meaning::Blocks(memory, Some(Backing::Shared)),
        SiteKind::Reservation => Meaning::Blocks(memory, Some(Backing::Reserved)),
        SiteKind::Heap
        | SiteKind::Device
        | SiteKind::Pinned
        | SiteKind::Managed
        | SiteKind::Registered
        | SiteKind::Arena => Meaning::Blocks(memory, None),
        SiteKind::Landmark => Meaning::Nothing,
    }
}

/// Figures for every logged site, in the order of the log. Sums wrap, as a row's own figures do.
pub(super) struct Sums<'a> {
    replay: &'a Replay,
    head: &'a Head,
    all: [Column; 6],
    /// One thread's rows come in the order of its sites, which spares most look-ups.
    expected: usize,
}

impl<'a> Sums<'a> {
    pub(super) fn new(replay: &'a Replay, head: &'a Head) -> Self {
        Self { replay, head, all: Default::default(), expected: 0 }
    }

    /// Adds `row`. Returns false if its site is unknown.
    pub(super) fn add(&mut self, row: &Row) -> bool {
        let index = match self.replay.sites.get(self.expected) {
            Some(site) if site.fingerprint == row.fingerprint => Some(self.expected),
            _ => self.replay.site_number(row.fingerprint),
        };
        let Some(index) = index else { return false };
        self.expected = index + 1;
        let amounts = match meaning(self.replay.sites[index].kind) {
            Meaning::Blocks(kind, _) => [
                row.allocations,
                row.allocated_bytes,
                row.allocations.wrapping_sub(row.frees),
                row.allocated_bytes.wrapping_sub(row.freed_bytes),
                row.at_peak_bytes(self.head.gauges[kind as usize].peak_bytes),
                row.temporaries,
            ],
            _ => [row.allocations, row.allocated_bytes.saturating_sub(self.all[1].get(index)), 0, 0, 0, 0],
        };
        // Most of these are zero, and a column's pages cost nothing until they are written.
        for (column, amount) in self.all.iter_mut().zip(amounts).filter(|&(_, amount)| amount != 0) {
            column.update(index, |sum| sum.wrapping_add(amount));
        }
        true
    }

    /// The table of each kind that was used, and the failures. The sites in `timeline` get their numbers.
    pub(super) fn finish(
        self,
        timeline: &mut Timeline,
        region_paths: &FxHashMap<u64, u32>,
    ) -> (Vec<SiteTable>, Vec<Failure>) {
        let Self { replay, head, all, .. } = self;
        let mut tables = Kind::ALL.map(|_| SiteTableBuilder::default());
        let (heap, mut failures) = (Kind::Heap as usize, Vec::new());
        let mut numbers: FxHashMap<_, _> =
            timeline.fingerprints().map(|fingerprint| (fingerprint, None)).collect();
        for (index, site) in replay.sites.iter().enumerate() {
            let [count, bytes, live_blocks, live_bytes, at_peak, temporaries] =
                all.each_ref().map(|column| column.get(index));
            let regions = replay.site_regions.get(&(index as u32));
            let region_path = regions.and_then(|regions| region_paths.get(regions)).copied().unwrap_or(0);
            let device = || replay.site_devices.get(&site.fingerprint).copied().unwrap_or(0);
            let (kind, backing) = match meaning(site.kind) {
                Meaning::Blocks(kind, backing) if count != 0 => (kind, backing),
                Meaning::Failures(kind) if count != 0 => {
                    failures.push(Failure {
                        kind: kind.into(),
                        node: site.node,
                        count,
                        largest_bytes: bytes,
                        region_path,
                        device: device(),
                        holders: replay.holders(site.fingerprint),
                    });
                    continue;
                }
                _ => continue,
            };
            // In a running process, a free can be read without the allocation that it ends.
            let within = |value: u64, most: u64| (value as i64).max(0).unsigned_abs().min(most);
            let figures = [
                count,
                bytes,
                within(live_blocks, count),
                within(live_bytes, bytes),
                within(at_peak, bytes),
                within(temporaries, count),
            ];
            let key = SiteKey {
                kind,
                backing,
                device: DeviceNumber(if kind.is_part_of_gpu() { device() } else { 0 }),
                native: NodeId(site.node),
                interpreted: Stacks::EMPTY,
                regions: RegionPathId(region_path),
            };
            let id = SiteId(index as u32);
            let place = tables[kind as usize].push(&Site { id, key, totals: Totals::from_stored(figures) });
            if let Some(number) = numbers.get_mut(&site.fingerprint) {
                *number = Some((id, kind, place as u32));
            }
        }
        let mut tables = tables.map(SiteTableBuilder::finish);
        let mut peaks =
            tables.each_ref().map(|table| table.as_ref().map_or(0, |table| table.totals().at_peak_bytes));
        peaks[Kind::Gpu as usize] = head.gauges[Kind::Gpu as usize].peak_bytes;
        // Beyond the credit, a difference is a call that was in progress.
        let most_credit = head.header.creditors.saturating_mul(MAX_CREDIT_BYTES);
        if let Some(table) = &mut tables[heap] {
            table.peak_error_bytes =
                head.gauges[heap].peak_bytes.saturating_sub(peaks[heap]).min(most_credit);
        }
        timeline.number_regions(|fingerprint| region_paths.get(&fingerprint).copied());
        timeline.finish(peaks, |fingerprint| numbers[&fingerprint]);
        (tables.into_iter().flatten().collect(), failures)
    }
}
