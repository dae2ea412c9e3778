//! A thread state's nestings of labels, each with its entry in the live file.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use memline_layout::{BlindSpot, MAX_REGION_DEPTH, MAX_REGION_PATHS, Misuse, REGIONS, RegionEntry};
use memline_unwind::extend_fingerprint;

use super::RegionStack;
use crate::observers::labels::Label;
use crate::os::arch::MIN_PAGE_BYTES;
use crate::tracker::add;
use crate::tracker::live::{EntrySupply, LiveFile};
use crate::tracker::process::Process;
use crate::tracker::tables::Table;
use crate::tracker::thread_state::ThreadState;

type SharedEntry = RegionEntry<AtomicU64>;

/// A label inside the regions around it. Other threads may read this, and raise the watermarks.
pub struct Region {
    pub(super) fingerprint: u64,
    pub(in crate::observers) label: Label<'static>,
    pub(super) parent: Option<&'static Region>,
    pub(super) entry: &'static SharedEntry,
    /// When the open pass began.
    pub(super) began_ns: AtomicU64,
    /// The [`Opener`](super::Opener) of the open pass.
    pub(super) opener: AtomicU64,
    pub(super) depth: u32,
    /// Whether a region around it has the same label, and so counts its time and memory already.
    pub(super) repeats: bool,
    pub(super) previous: AtomicPtr<Region>,
}

impl Region {
    /// `innermost` and the regions around it.
    #[inline(always)]
    pub(super) fn chain(innermost: Option<&'static Self>) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(innermost, |region| region.parent)
    }

    /// Whether an annotation has ended its open pass, which only waits to be the innermost of its thread.
    #[inline(always)]
    pub(super) fn has_ended(&self) -> bool {
        self.opener.load(Relaxed) == super::Opener::ENDED.0
    }

    /// Its entry, for its thread state to change. Figures from before a reset are set aside first.
    #[inline(always)]
    pub(super) fn figures(&self, process: &Process) -> &SharedEntry {
        let generation = process.file.header.region_generation.load(Relaxed);
        if self.entry.head.generation.load(Relaxed) != generation {
            self.clear(generation);
        }
        self.entry
    }

    #[cold]
    fn clear(&self, generation: u64) {
        let RegionEntry { head, memory, at_reset } = self.entry;
        let copy = |from: &AtomicU64, to: &AtomicU64| to.store(from.load(Relaxed), Relaxed);
        for (now, then) in memory.iter().zip(at_reset) {
            copy(&now.allocations, &then.allocations);
            copy(&now.allocated_bytes, &then.allocated_bytes);
            copy(&now.growth_bytes, &then.growth_bytes);
            then.peak_bytes.store(then.peak_bytes.load(Relaxed).max(now.peak_bytes.load(Relaxed)), Relaxed);
            now.peak_bytes.store(0, Release);
        }
        copy(&head.passes, &head.passes_at_reset);
        for word in [&head.samples, &head.total_seconds, &head.most_seconds, &head.work_units] {
            word.store(0, Relaxed);
        }
        head.generation.store(generation, Release);
    }

    /// Adds a sample, which `adds_time` to the total unless another has it already.
    #[inline(always)]
    pub(super) fn add_sample(&self, process: &Process, seconds: f64, adds_time: bool) {
        let head = &self.figures(process).head;
        // Numbers that are not negative have the same order as their bits.
        let bits = seconds.to_bits();
        let least =
            if head.samples.load(Relaxed) == 0 { bits } else { head.least_seconds.load(Relaxed).min(bits) };
        head.least_seconds.store(least, Relaxed);
        head.most_seconds.store(head.most_seconds.load(Relaxed).max(bits), Relaxed);
        if adds_time {
            head.total_seconds
                .store((f64::from_bits(head.total_seconds.load(Relaxed)) + seconds).to_bits(), Relaxed);
        }
        add(&head.samples, 1);
    }

    /// A copy of its entry, for any thread to take.
    pub(in crate::observers) fn read(&self) -> RegionEntry {
        const WORDS: usize = RegionEntry::BYTES / 8;
        // SAFETY: an entry is that many atomic words, its zeroed padding included.
        let words = unsafe { &*core::ptr::from_ref(self.entry).cast::<[AtomicU64; WORDS]>() };
        let bytes = words.each_ref().map(|word| word.load(Acquire).to_ne_bytes());
        RegionEntry::from_bytes(&bytes.as_flattened().as_chunks().0[0])
    }
}

/// One thread state's regions.
pub struct Tree {
    /// A hash table by fingerprint, with linear probing, at most half full.
    table: Option<Table<Option<&'static Region>>>,
    count: usize,
    entries: EntrySupply<SharedEntry>,
    /// The regions of the allocation that is being counted.
    pub(super) located: Option<&'static Region>,
    /// The open regions of the thread that has, or last had, the thread state.
    pub(super) region_stack: Option<&'static RegionStack>,
}

impl Tree {
    /// No regions. This takes no memory yet.
    pub fn new(file: &'static LiveFile) -> Self {
        // SAFETY: an entry is atomic words, aligned as a chunk's header is.
        let entries = unsafe { EntrySupply::new(file, REGIONS) };
        Self { table: None, count: 0, entries, located: None, region_stack: None }
    }

    #[inline(always)]
    fn find(&self, fingerprint: u64) -> Option<&'static Region> {
        let table = self.table.as_ref()?;
        table[place(table, fingerprint)]
    }
}

/// Where the region with `fingerprint` is, or belongs.
#[inline(always)]
fn place(table: &[Option<&Region>], fingerprint: u64) -> usize {
    let mut index = fingerprint as usize & (table.len() - 1);
    while table[index].is_some_and(|region| region.fingerprint != fingerprint) {
        index = (index + 1) & (table.len() - 1);
    }
    index
}

/// The thread state's node for `label` inside its node `parent`.
#[inline(always)]
pub(super) fn child(
    state: &mut ThreadState,
    parent: Option<&'static Region>,
    label: Label,
) -> Option<&'static Region> {
    let around = extend_fingerprint(parent.map_or(0, |parent| parent.fingerprint), 1);
    let fingerprint = extend_fingerprint(around, label.fingerprint);
    state.observers.find(fingerprint).or_else(|| new_child(state, parent, label, fingerprint))
}

#[cold]
#[inline(never)]
fn new_child(
    state: &mut ThreadState,
    parent: Option<&'static Region>,
    label: Label,
    fingerprint: u64,
) -> Option<&'static Region> {
    let (process, depth) = (state.process, parent.map_or(1, |parent| parent.depth + 1));
    if depth > MAX_REGION_DEPTH || state.observers.count >= MAX_REGION_PATHS {
        crate::observers::warn(process, Misuse::TooManyRegions, label.text);
        return None;
    }
    label.check(process);
    let mut make = || {
        let label = label.keep(state)?;
        let Tree { table, count, entries, .. } = &mut state.observers;
        if table.as_ref().is_none_or(|table| *count >= table.len() / 2) {
            let mut larger = Table::new(process.memory, (*count * 4).max(MIN_PAGE_BYTES / 8))?;
            for &region in table.iter().flat_map(|table| table.iter().flatten()) {
                let index = place(&larger, region.fingerprint);
                larger[index] = Some(region);
            }
            *table = Some(larger);
        }
        let (table, entry) = (table.as_mut()?, entries.take()?);
        let repeats = Region::chain(parent).any(|outer| outer.label.fingerprint == label.fingerprint);
        let (began_ns, opener, previous) = Default::default();
        let region = process.memory.keep(Region {
            fingerprint,
            label,
            parent,
            entry,
            began_ns,
            opener,
            depth,
            repeats,
            previous,
        })?;
        entry.head.fingerprint.store(fingerprint, Relaxed);
        entry.head.parent.store(parent.map_or(0, |parent| parent.fingerprint), Relaxed);
        entry.head.label.store(label.fingerprint, Release);
        super::prepend(&process.observers.regions.newest_region, region, &region.previous);
        let index = place(table, fingerprint);
        (table[index], *count) = (Some(region), *count + 1);
        Some(region)
    };
    make().or_else(|| {
        process.file.mark(BlindSpot::OutOfMemory);
        None
    })
}

/// The thread state's node for the same nesting as any thread state's `region`.
pub(super) fn counterpart(state: &mut ThreadState, region: &'static Region) -> Option<&'static Region> {
    state.observers.find(region.fingerprint).or_else(|| {
        let mut own = None;
        for depth in 1..=region.depth {
            own = Some(child(
                state,
                own,
                Region::chain(Some(region)).find(|outer| outer.depth == depth)?.label,
            )?);
        }
        own
    })
}
