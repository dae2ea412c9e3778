//! One label's figures over some ranks.

use core::ffi::{CStr, c_char, c_int};

use memline_layout::RegionSum;

use crate::os::pages::Zeroable;

/// The kinds that `memory` in memline.h has room for. Programs rely on it, so any later kind is left out.
const KIND_COUNT: usize = 8;

/// `memline_region_memory`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Memory {
    pub(super) allocations: u64,
    pub(super) allocated_bytes: u64,
    pub(super) peak_bytes: u64,
    pub(super) growth_bytes: i64,
    pub(super) peak_rank: i64,
}

/// `memline_region_figures`. It has no padding, since it is sent as it is.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Row {
    pub(super) label: *const c_char,
    pub(super) minimum_samples: u64,
    pub(super) maximum_samples: u64,
    pub(super) minimum_work_units: u64,
    pub(super) maximum_work_units: u64,
    pub(super) global_minimum_seconds: f64,
    pub(super) global_maximum_seconds: f64,
    pub(super) minimum_total_seconds: f64,
    /// The sum, until the row is [finished](Row::finish).
    pub(super) mean_total_seconds: f64,
    pub(super) maximum_total_seconds: f64,
    pub(super) slowest_rank: i64,
    pub(super) ranks: u64,
    pub(super) timed_ranks: u64,
    pub(super) passes: u64,
    pub(super) memory: [Memory; KIND_COUNT],
}

// SAFETY: numbers and a pointer.
unsafe impl Zeroable for Row {}

impl Row {
    /// The row of one `rank`, with no label yet.
    pub(super) fn new(sum: &RegionSum, rank: c_int) -> Self {
        Self {
            label: c"".as_ptr(),
            minimum_samples: sum.samples,
            maximum_samples: sum.samples,
            minimum_work_units: sum.work_units,
            maximum_work_units: sum.work_units,
            global_minimum_seconds: sum.least_seconds,
            global_maximum_seconds: sum.most_seconds,
            minimum_total_seconds: sum.total_seconds,
            mean_total_seconds: sum.total_seconds,
            maximum_total_seconds: sum.total_seconds,
            slowest_rank: if sum.samples == 0 { -1 } else { rank.into() },
            ranks: 1,
            timed_ranks: (sum.samples != 0).into(),
            passes: sum.passes,
            memory: core::array::from_fn(|kind| sum.memory[kind]).map(|kind| Memory {
                allocations: kind.allocations,
                allocated_bytes: kind.allocated_bytes,
                peak_bytes: kind.peak_bytes,
                growth_bytes: kind.growth_bytes,
                peak_rank: rank.into(),
            }),
        }
    }

    pub(super) fn label(&self) -> &[u8] {
        // SAFETY: a row is only reached through a table that has linked it to its text.
        unsafe { CStr::from_ptr(self.label) }.to_bytes()
    }

    /// The figures of its ranks together with those of `later` ones. Ties go to the earlier rank.
    pub(super) fn merged(mut self, later: Self) -> Self {
        if later.timed_ranks != 0 {
            let is_first = self.timed_ranks == 0;
            let least = |own: f64, other: f64| if is_first { other } else { own.min(other) };
            self.global_minimum_seconds = least(self.global_minimum_seconds, later.global_minimum_seconds);
            self.minimum_total_seconds = least(self.minimum_total_seconds, later.minimum_total_seconds);
            self.global_maximum_seconds = self.global_maximum_seconds.max(later.global_maximum_seconds);
            self.mean_total_seconds = (self.mean_total_seconds + later.mean_total_seconds).min(f64::MAX);
            if is_first || later.maximum_total_seconds > self.maximum_total_seconds {
                (self.maximum_total_seconds, self.slowest_rank) =
                    (later.maximum_total_seconds, later.slowest_rank);
            }
        }
        for (own, other) in self.memory.iter_mut().zip(later.memory) {
            own.allocations = own.allocations.saturating_add(other.allocations);
            own.allocated_bytes = own.allocated_bytes.saturating_add(other.allocated_bytes);
            own.growth_bytes = own.growth_bytes.saturating_add(other.growth_bytes);
            if other.peak_bytes > own.peak_bytes {
                (own.peak_bytes, own.peak_rank) = (other.peak_bytes, other.peak_rank);
            }
        }
        Self {
            minimum_samples: self.minimum_samples.min(later.minimum_samples),
            maximum_samples: self.maximum_samples.max(later.maximum_samples),
            minimum_work_units: self.minimum_work_units.min(later.minimum_work_units),
            maximum_work_units: self.maximum_work_units.max(later.maximum_work_units),
            ranks: self.ranks + later.ranks,
            timed_ranks: self.timed_ranks + later.timed_ranks,
            passes: self.passes.saturating_add(later.passes),
            ..self
        }
    }

    /// Takes in the ranks that lack the label, of `ranks` in all.
    pub(super) fn finish(&mut self, ranks: u64) {
        if self.ranks < ranks {
            (self.minimum_samples, self.minimum_work_units) = (0, 0);
        }
        self.mean_total_seconds /= self.timed_ranks.max(1) as f64;
    }
}
