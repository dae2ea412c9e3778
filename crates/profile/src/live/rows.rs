//! Adds the threads' rows up into each site's figures.

use std::fs::File;

use memline_layout::{MAX_CREDIT_BYTES, Outcome, Row, Tally};
use rustc_hash::FxHashMap;

use super::chunks::{Chunk, for_each_entry};
use super::log::Replay;
use super::sites::{ClassId, SiteClass};
use super::tallies::Tallies;
use super::{Head, Overwritten};
use crate::{
    Column, Failure, IdVec, Kind, LabelId, RegionPathId, Site, SiteId, SiteKey, SiteTable, SiteTableBuilder,
    Stacks, Timeline, Totals,
};

/// What the rows of one class of sites count.
#[derive(Clone, Copy)]
struct Class {
    /// The key of its sites, without their stacks.
    key: SiteKey,
    /// The peak of its kind.
    peak_bytes: u64,
}

/// Figures for every logged site. Sums wrap, as a row's own figures do.
pub(super) struct Sums<'a> {
    replay: &'a Replay,
    head: &'a Head,
    region_paths: &'a FxHashMap<u64, RegionPathId>,
    classes: IdVec<ClassId, Class>,
    /// The labels that the classes refer to.
    pub(super) labels: Vec<Vec<u8>>,
    /// By site, in the order of [`Totals::stored`]. Refused calls have their count and their largest request.
    figures: [Column; 6],
    /// By site, [`Totals::resizes`] and [`Totals::kept_bytes`].
    resizes: [Column; 2],
    pub(super) tallies: Tallies,
}

impl<'a> Sums<'a> {
    /// Sums of no rows. `region_paths` has the id for each fingerprint of open regions.
    pub(super) fn new(
        replay: &'a Replay,
        head: &'a Head,
        region_paths: &'a FxHashMap<u64, RegionPathId>,
    ) -> Self {
        let (mut labels, mut label_ids) = (Vec::new(), FxHashMap::default());
        let classes = replay.sites.classes.map(|&SiteClass { allocator, outcome, regions, label }| {
            let label = replay.names.get(&label).map_or(LabelId::default(), |text| {
                *label_ids.entry(label).or_insert_with(|| {
                    labels.push(text.clone());
                    LabelId(labels.len() as u32)
                })
            });
            let allocator = replay.allocators[allocator];
            let regions = region_paths.get(&regions).copied().unwrap_or_default();
            let key = SiteKey {
                allocator,
                outcome,
                native_stack: Stacks::EMPTY,
                interpreted_stack: None,
                regions,
                label,
            };
            Class { key, peak_bytes: head.gauges[allocator.kind as usize].peak_bytes }
        });
        let (tallies, (figures, resizes)) =
            (Tallies::new(head.gauges[Kind::Heap as usize].peak_bytes), Default::default());
        Self { replay, head, region_paths, classes, labels, figures, resizes, tallies }
    }

    /// Adds the rows in `chunks`. Returns whether all their sites are known.
    pub(super) fn add_all(&mut self, chunks: &[Chunk], file: &File) -> Result<bool, Overwritten> {
        let mut are_known = true;
        for chunk in chunks {
            let mut heap = [0; 6];
            for_each_entry(std::slice::from_ref(chunk), file, |bytes| {
                let row = Row::from_bytes(bytes);
                match row.tally() {
                    None => are_known &= self.add(&row, &mut heap),
                    Some(Tally::Resize(id)) if self.replay.sites.class(id).is_some() => {
                        let sums = self.resizes.iter_mut().zip([row.allocations, row.allocated_bytes]);
                        sums.for_each(|(column, amount)| {
                            column.update(id.index(), |sum| sum.wrapping_add(amount))
                        });
                    }
                    Some(tally) => self.tallies.add(chunk.writer, tally, &row),
                }
            })?;
            self.tallies.add_sites(chunk.writer, heap);
        }
        Ok(are_known)
    }

    /// Adds a site's `row`, and adds it to `heap` too if it is of the heap's blocks. Returns false if its site is unknown.
    #[inline]
    fn add(&mut self, row: &Row, heap: &mut [u64; 6]) -> bool {
        let (id, index) = (row.site_id(), row.site_id().index());
        let Some(class) = self.replay.sites.class(id).map(|class| &self.classes[class]) else { return false };
        let amounts = match class.key.outcome {
            Outcome::Allocated => [
                row.allocations,
                row.allocated_bytes,
                row.allocations.wrapping_sub(row.frees),
                row.allocated_bytes.wrapping_sub(row.freed_bytes),
                row.at_peak_bytes(class.peak_bytes),
                row.temporaries,
            ],
            Outcome::Refused => {
                [row.allocations, row.allocated_bytes.saturating_sub(self.figures[1].get(index)), 0, 0, 0, 0]
            }
            Outcome::Overflowed => return true,
        };
        if class.key.outcome == Outcome::Allocated && class.key.allocator.kind == Kind::Heap {
            heap.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = sum.wrapping_add(amount));
        }
        for (column, amount) in self.figures.iter_mut().zip(amounts) {
            if amount != 0 {
                column.update(index, |sum| sum.wrapping_add(amount));
            }
        }
        true
    }

    /// The figures of the site `id`. Refused calls have their count, and their largest request as the bytes.
    #[inline]
    pub(super) fn totals(&self, id: SiteId) -> Totals {
        let [count, bytes, live_blocks, live_bytes, at_peak, temporaries] =
            self.figures.each_ref().map(|column| column.get(id.index()));
        // In a running process, a free can be read without the allocation that it ends.
        let within = |value: u64, most: u64| (value as i64).max(0).unsigned_abs().min(most);
        Totals {
            allocations: count,
            allocated_bytes: bytes,
            live_blocks: within(live_blocks, count),
            live_bytes: within(live_bytes, bytes),
            at_peak_bytes: within(at_peak, bytes),
            temporaries: within(temporaries, count),
            resizes: within(self.resizes[0].get(id.index()), count),
            kept_bytes: within(self.resizes[1].get(id.index()), bytes),
            ..Totals::default()
        }
    }

    /// The table of each kind that was used, and the failures. This finishes `timeline` too. The rows of an image that
    /// `is_running` were read one after another.
    pub(super) fn finish(self, timeline: &mut Timeline, is_running: bool) -> (Vec<SiteTable>, Vec<Failure>) {
        let (mut tables, mut failures) = (Kind::ALL.map(|_| SiteTableBuilder::default()), Vec::new());
        let mut peaks = [0u64; Kind::ALL.len()];
        for (id, class, native_stack, interpreted_stack) in self.replay.sites.iter() {
            let key = SiteKey { native_stack, interpreted_stack, ..self.classes[class].key };
            let kind = key.allocator.kind;
            let totals = self.totals(id);
            if totals.allocations == 0 {
                continue;
            }
            if key.outcome == Outcome::Refused {
                failures.push(Failure {
                    kind: kind.into(),
                    node: native_stack.0,
                    interpreted_node: interpreted_stack.map(|stack| stack.0),
                    count: totals.allocations,
                    largest_bytes: totals.allocated_bytes,
                    region_path: key.regions.0,
                    device: key.allocator.device,
                    holders: self.replay.holders(id),
                });
                continue;
            }
            peaks[kind as usize] = peaks[kind as usize].saturating_add(totals.at_peak_bytes);
            tables[kind as usize].push(&Site { id, key, totals });
        }

        let (Head { header, gauges, .. }, mut tables) = (self.head, tables.map(SiteTableBuilder::finish));
        let (heap, gpu) = (Kind::Heap as usize, Kind::Gpu as usize);
        peaks[gpu] = gauges[gpu].peak_bytes;
        if let Some(table) = &mut tables[heap] {
            // Beyond the credit, a difference is a call that was in progress.
            let most_credit =
                if is_running { u64::MAX } else { header.creditors.saturating_mul(MAX_CREDIT_BYTES) };
            table.peak_error_bytes = gauges[heap].peak_bytes.saturating_sub(peaks[heap]).min(most_credit);
        }
        timeline.finish(peaks, self.region_paths);
        (tables.into_iter().flatten().collect(), failures)
    }
}
