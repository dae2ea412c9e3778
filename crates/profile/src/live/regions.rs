//! Joins the threads' entries for regions, and reads the other things that a program reports.

use std::collections::BTreeMap;

use memline_layout::{ArenaEntry, Header, MAX_CREDIT_BYTES, RegionEntry, RegionMemorySum, RegionSum};
use rustc_hash::FxHashMap;

use super::log::Replay;
use crate::{Arena, Kind, Region, RegionMemory, RegionPath, RegionPathId, Regions, TracedMemory};

/// The regions in `entries`, and the id of each path by its fingerprint.
///
/// A thread makes the entry for a path after that of its parent. A running process may have made one whose
/// label has not been read yet.
pub(super) fn assemble(
    entries: &[RegionEntry],
    header: &Header,
    replay: &Replay,
) -> (Regions, FxHashMap<u64, RegionPathId>) {
    let (mut paths, mut numbers) = (Vec::new(), FxHashMap::from_iter([(0, RegionPathId::default())]));
    let [mut sums, mut whole_run_sums]: [BTreeMap<&[u8], RegionSum>; 2] = Default::default();
    let mut innermost = BTreeMap::new();
    for entry @ RegionEntry { head, .. } in entries {
        let (Some(label), Some(&parent)) = (replay.names.get(&head.label), numbers.get(&head.parent)) else {
            continue;
        };
        let number = *numbers.entry(head.fingerprint).or_insert_with(|| {
            paths.push(RegionPath { parent: parent.0, label: label.clone() });
            RegionPathId(paths.len() as u32)
        });
        if entry.counts_in(header.region_generation) {
            sums.entry(label).or_default().add(entry, header.region_generation);
        }
        if header.region_generation != 0 {
            whole_run_sums.entry(label).or_default().add(&entry.without_resets(), 0);
        }
        if head.open_tid != 0 {
            innermost.insert((head.open_tid != header.pid, head.open_tid), number.0);
        }
    }
    let heap_error_bytes = header.creditors.saturating_mul(MAX_CREDIT_BYTES);
    let [figures, whole_run_figures] = [sums, whole_run_sums]
        .map(|sums| sums.into_iter().map(|(label, sum)| region(label, &sum, heap_error_bytes)).collect());
    (Regions { paths, figures, whole_run_figures, open_paths: innermost.into_values().collect() }, numbers)
}

fn region(label: &[u8], sum: &RegionSum, heap_error_bytes: u64) -> Region {
    let used = |&(kind, memory): &(Kind, RegionMemorySum)| kind == Kind::Heap || memory != Default::default();
    let memory = Kind::ALL.into_iter().zip(sum.memory).filter(used).map(|(kind, memory)| RegionMemory {
        kind: kind.into(),
        allocations: memory.allocations,
        allocated_bytes: memory.allocated_bytes,
        peak_bytes: memory.peak_bytes,
        peak_error_bytes: if kind == Kind::Heap { heap_error_bytes } else { 0 },
        growth_bytes: memory.growth_bytes,
        most_growth_bytes: Some(memory.most_growth_bytes),
    });
    let &RegionSum { samples, total_seconds, least_seconds, most_seconds, work_units, passes, .. } = sum;
    let (label, memory) = (label.to_vec(), memory.collect());
    Region { label, samples, total_seconds, least_seconds, most_seconds, work_units, passes, memory }
}

pub(super) fn arenas(entries: &[ArenaEntry], replay: &Replay) -> Vec<Arena> {
    let arena =
        |&ArenaEntry { name, count, used_bytes, used_peak_bytes, reserved_bytes, reserved_peak_bytes }| {
            let name = replay.names.get(&name)?.clone();
            Some(Arena { name, count, used_bytes, used_peak_bytes, reserved_bytes, reserved_peak_bytes })
        };
    entries.iter().filter_map(arena).collect()
}

pub(super) fn last_trace(header: &Header) -> Vec<TracedMemory> {
    let heap =
        [header.trace_heap_peak_bytes, header.trace_heap_allocated_bytes, header.trace_heap_freed_bytes];
    let gpu = [header.trace_gpu_peak_bytes, header.trace_gpu_allocated_bytes, header.trace_gpu_freed_bytes];
    let traced = |(kind, [peak_bytes, allocated_bytes, freed_bytes]): (Kind, [u64; 3])| TracedMemory {
        kind: kind.into(),
        peak_bytes,
        allocated_bytes,
        freed_bytes,
    };
    [(Kind::Heap, heap), (Kind::Gpu, gpu)].into_iter().filter(|_| header.traces != 0).map(traced).collect()
}
