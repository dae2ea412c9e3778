//! Adds up the heap's rows by the threads that allocated, and its blocks by their sizes.

use std::collections::BTreeMap;

use memline_layout::{MAX_THREAD_WRITERS, Row, SIZE_CLASSES, Tally};

use crate::{HeapBreakdown, SizeClass, ThreadHeap};

/// Sums that wrap, as a row's own figures do.
#[derive(Default)]
pub(super) struct Tallies {
    peak_bytes: u64,
    sizes: Vec<SizeClass>,
    by_writer: BTreeMap<u32, ThreadHeap>,
}

impl Tallies {
    /// Sums of no rows, for a heap with this peak.
    pub(super) fn new(peak_bytes: u64) -> Self {
        Self { peak_bytes, ..Self::default() }
    }

    fn of(&mut self, writer: u64) -> &mut ThreadHeap {
        self.by_writer.entry(writer.min(MAX_THREAD_WRITERS.into()) as u32).or_default()
    }

    /// Adds `row`, times `sign`, to what `writer` holds.
    fn add_held(&mut self, writer: u64, row: &Row, sign: u64) {
        let (at_peak_bytes, sum) = (row.at_peak_bytes(self.peak_bytes), self.of(writer));
        sum.live_bytes =
            sum.live_bytes.wrapping_add(row.allocated_bytes.wrapping_sub(row.freed_bytes).wrapping_mul(sign));
        sum.at_peak_bytes = sum.at_peak_bytes.wrapping_add(at_peak_bytes.wrapping_mul(sign));
    }

    /// Adds the sum of some rows of the heap's sites that `writer` wrote.
    pub(super) fn add_sites(
        &mut self,
        writer: u64,
        [allocations, allocated_bytes, _, live_bytes, at_peak_bytes, temporaries]: [u64; 6],
    ) {
        let sum = self.of(writer);
        for (sum, amount) in [
            (&mut sum.allocations, allocations),
            (&mut sum.allocated_bytes, allocated_bytes),
            (&mut sum.live_bytes, live_bytes),
            (&mut sum.at_peak_bytes, at_peak_bytes),
            (&mut sum.temporaries, temporaries),
        ] {
            *sum = sum.wrapping_add(amount);
        }
    }

    /// Adds the `row` of `writer` that counts `tally`, unless that is about a site.
    pub(super) fn add(&mut self, writer: u64, tally: Tally, row: &Row) {
        match tally {
            Tally::Size(class) => {
                let class = (class as usize).min(SIZE_CLASSES - 1);
                self.sizes.resize(self.sizes.len().max(class + 1), SizeClass::default());
                let SizeClass { blocks, bytes } = &mut self.sizes[class];
                (*blocks, *bytes) =
                    (blocks.wrapping_add(row.allocations), bytes.wrapping_add(row.allocated_bytes));
            }
            // The freeing writer's own rows have these frees too.
            Tally::Foreign(origin) => {
                self.add_held(writer, row, u64::MAX);
                self.add_held(origin.into(), row, 1);
            }
            Tally::Thread(tid) => {
                let sum = self.of(writer);
                sum.tids.push(tid);
                sum.threads = sum.threads.wrapping_add(row.allocations);
            }
            Tally::Resize(_) => {}
        }
    }

    pub(super) fn finish(self) -> HeapBreakdown {
        // In a running process, a free can be read without the allocation that it ends.
        let within = |sum: ThreadHeap| {
            let [live_bytes, at_peak_bytes] = [sum.live_bytes, sum.at_peak_bytes]
                .map(|bytes| (bytes as i64).max(0).unsigned_abs().min(sum.allocated_bytes));
            ThreadHeap { live_bytes, at_peak_bytes, ..sum }
        };
        let threads = self.by_writer.into_values().filter(|sum| sum.allocations != 0).map(within).collect();
        HeapBreakdown { sizes: self.sizes, threads }
    }
}
