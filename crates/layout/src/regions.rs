//! What a program says of itself through `memline.h`: its regions and arenas.

use crate::GAUGE_COUNT;

/// The longest label or name. A longer one is cut.
pub const MAX_LABEL_BYTES: usize = 4096;
/// The most regions that one thread has open.
pub const MAX_REGION_DEPTH: u32 = 256;
/// The most nestings of labels that one thread keeps.
pub const MAX_REGION_PATHS: usize = 100_000;

words! {
    /// One thread slot's figures for one *path*: a label inside the regions that were open around it.
    RegionHead {
        /// The path, which has this fingerprint in every slot.
        fingerprint,
        /// The fingerprint of the enclosing path, or 0.
        parent,
        /// The label, as in [`Record::Name`](crate::Record::Name).
        label,
        /// The [generation](crate::Header::region_generation) of the last change. A later one means that the program
        /// has reset the figures since.
        generation,
        /// The thread that is in a pass now, or 0.
        open_tid,
        /// Passes that have ended, and times that the program has recorded.
        samples,
        /// The sum of the samples, as the bits of an `f64`, without passes inside another of the same label.
        total_seconds,
        /// The shortest sample, as the bits of an `f64`.
        least_seconds,
        /// The longest sample, as the bits of an `f64`.
        most_seconds,
        /// Work that the program has added.
        work_units,
        /// Passes that have ended in the whole run, without those inside another of the same label.
        passes,
        /// How many passes had ended when this generation began.
        passes_at_reset,
    }
}

words! {
    /// A path's figures for one kind of memory, with those of the paths inside it. A reset clears only the peak.
    RegionMemory {
        /// Blocks allocated.
        allocations,
        /// The bytes of all blocks allocated.
        allocated_bytes,
        /// The greatest rise in the process's live bytes during a pass that has ended.
        peak_bytes,
        /// The sum over the ended passes of the change in live bytes. It wraps below zero.
        growth_bytes,
        /// The most that one pass of the whole run has left behind.
        most_growth_bytes,
        /// The live bytes when the open pass began.
        start_bytes,
        /// The most live bytes since the open pass began. Any thread may raise this.
        high_bytes,
    }
}

words! {
    /// The figures of a [`RegionMemory`] when its generation began. Budgets count them, and reports leave them out.
    RegionMemoryAtReset {
        /// Blocks allocated.
        allocations,
        /// The bytes of all blocks allocated.
        allocated_bytes,
        /// The highest peak of any earlier generation.
        peak_bytes,
        /// The change in live bytes over the passes. It wraps below zero.
        growth_bytes,
    }
}

/// All of one slot's figures for one path.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct RegionEntry<W = u64> {
    /// The times, counts and identity of the path.
    pub head: RegionHead<W>,
    /// The figures of each [`MemoryKind`](crate::MemoryKind).
    pub memory: [RegionMemory<W>; GAUGE_COUNT],
    /// For each kind, what came before the last reset.
    pub at_reset: [RegionMemoryAtReset<W>; GAUGE_COUNT],
}

impl RegionEntry {
    /// The size in the file.
    pub const BYTES: usize = size_of::<Self>();

    /// Decodes a copy of the bytes in the file.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let (head, rest) = bytes.split_at(RegionHead::BYTES);
        let (memory, at_reset) = rest.split_at(RegionMemory::BYTES * GAUGE_COUNT);
        Self {
            head: RegionHead::from_bytes(&head.as_chunks().0[0]),
            memory: core::array::from_fn(|kind| RegionMemory::from_bytes(&memory.as_chunks().0[kind])),
            at_reset: core::array::from_fn(|kind| {
                RegionMemoryAtReset::from_bytes(&at_reset.as_chunks().0[kind])
            }),
        }
    }
}

/// The sum of one process's entries for one label.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RegionSum {
    /// Passes that have ended, and times that the program has recorded.
    pub samples: u64,
    /// The sum of the samples, without passes inside another of the same label.
    pub total_seconds: f64,
    /// The shortest sample, or 0 if there is none.
    pub least_seconds: f64,
    /// The longest sample.
    pub most_seconds: f64,
    /// Work that the program has added.
    pub work_units: u64,
    /// Passes that have ended since the last reset, without those inside another of the same label.
    pub passes: u64,
    /// The figures of each kind of memory. The peak includes passes that are open.
    pub memory: [RegionMemorySum; GAUGE_COUNT],
}

/// One kind's part of a [`RegionSum`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RegionMemorySum {
    /// Blocks allocated.
    pub allocations: u64,
    /// The bytes of all blocks allocated.
    pub allocated_bytes: u64,
    /// The greatest rise during one pass.
    pub peak_bytes: u64,
    /// The change over all passes that have ended.
    pub growth_bytes: i64,
    /// The most that one pass has left behind, before a reset or after.
    pub most_growth_bytes: u64,
}

impl RegionEntry {
    /// Whether it has anything to say in `generation`.
    pub fn counts_in(&self, generation: u64) -> bool {
        self.head.generation == generation || self.head.open_tid != 0
    }

    /// The entry as it would be in generation 0 if the program had never reset it. Samples, times and work are lost.
    pub fn without_resets(&self) -> Self {
        let RegionHead { fingerprint, parent, label, open_tid, passes, .. } = self.head;
        let memory = core::array::from_fn(|kind| RegionMemory {
            peak_bytes: self.memory[kind].peak_bytes.max(self.at_reset[kind].peak_bytes),
            ..self.memory[kind]
        });
        let head = RegionHead { fingerprint, parent, label, open_tid, passes, ..RegionHead::default() };
        Self { head, memory, ..Self::default() }
    }
}

impl RegionSum {
    /// Adds what `entry` holds in `generation`.
    pub fn add(&mut self, entry: &RegionEntry, generation: u64) {
        let RegionEntry { head, memory, at_reset } = entry;
        for (sum, kind) in self.memory.iter_mut().zip(memory).filter(|_| head.open_tid != 0) {
            sum.peak_bytes = sum.peak_bytes.max(kind.high_bytes.saturating_sub(kind.start_bytes));
        }
        if head.generation != generation {
            return;
        }
        if head.samples != 0 {
            let least = f64::from_bits(head.least_seconds);
            self.least_seconds = if self.samples == 0 { least } else { self.least_seconds.min(least) };
            self.most_seconds = self.most_seconds.max(f64::from_bits(head.most_seconds));
            self.total_seconds = (self.total_seconds + f64::from_bits(head.total_seconds)).min(f64::MAX);
        }
        self.samples = self.samples.saturating_add(head.samples);
        self.passes = self.passes.saturating_add(head.passes.saturating_sub(head.passes_at_reset));
        self.work_units = self.work_units.saturating_add(head.work_units);
        for (sum, (now, then)) in self.memory.iter_mut().zip(memory.iter().zip(at_reset)) {
            sum.allocations =
                sum.allocations.saturating_add(now.allocations.saturating_sub(then.allocations));
            sum.allocated_bytes =
                sum.allocated_bytes.saturating_add(now.allocated_bytes.saturating_sub(then.allocated_bytes));
            sum.peak_bytes = sum.peak_bytes.max(now.peak_bytes);
            sum.most_growth_bytes = sum.most_growth_bytes.max(now.most_growth_bytes);
            sum.growth_bytes =
                sum.growth_bytes.wrapping_add_unsigned(now.growth_bytes.wrapping_sub(then.growth_bytes));
        }
    }
}

words! {
    /// The program's arenas of one name, together.
    ArenaEntry {
        /// The name, as in [`Record::Name`](crate::Record::Name).
        name,
        /// How many arenas have been created.
        count,
        /// The bytes of the arenas' live blocks.
        used_bytes,
        /// The most bytes that were live at once.
        used_peak_bytes,
        /// The bytes that the arenas have taken from the system to make blocks from.
        reserved_bytes,
        /// The most bytes that were reserved at once.
        reserved_peak_bytes,
    }
}
