//! Reads a process's own figures from its image.

use std::collections::BTreeMap;

use memline_compat::heap_trace::{TraceLog, TraceTotals};
use memline_profile::{Image, SiteTable, Step, Timeline, TracedMemory};

use crate::sampling::sampling_of;
use crate::scan::finished_scan;
use crate::text::text;
use crate::{Ending, Kind, LeakScan, Memory, PeakEvidence, Point, Process, Rss, Sampling, Totals, devices};

fn memory_of(table: &SiteTable, sampling: Option<Sampling>) -> Memory {
    let margin = sampling.map_or(0, |sampling| sampling.peak_margin(table.sites().map(|site| site.totals)));
    let mut by_backing = BTreeMap::<_, Totals>::new();
    // A table's sites all have a backing, or none has.
    for (backing, totals) in table.sites().map_while(|site| Some((site.key.allocator.mapping?, site.totals)))
    {
        *by_backing.entry(backing).or_default() += totals;
    }
    Memory {
        totals: table.totals(),
        peak_error_bytes: table.peak_error_bytes.saturating_add(margin),
        by_backing,
    }
}

fn kinds_of(image: &Image) -> BTreeMap<Kind, Memory> {
    let sampling = |kind| sampling_of(image).filter(|_| kind == Kind::Heap);
    let mut kinds: BTreeMap<_, _> =
        image.memory.iter().map(|table| (table.kind(), memory_of(table, sampling(table.kind())))).collect();
    // That no sample hit does not mean that the heap went unused.
    if let Some(sampling) = sampling(Kind::Heap) {
        kinds.entry(Kind::Heap).or_insert_with(|| memory_of(&SiteTable::default(), Some(sampling)));
    }
    if let (Some(scan), Some(Memory { totals, .. })) = (finished_scan(image), kinds.get_mut(&Kind::Heap)) {
        *totals +=
            scan.lost().map(|lost| Totals::of_lost(lost.blocks, lost.bytes, lost.held_by.is_none())).sum();
        totals.reachable_bytes = totals.live_bytes.saturating_sub(totals.lost_bytes);
    }
    let parts = kinds.iter().filter(|&(&kind, _)| Kind::Gpu.includes(kind));
    let totals =
        Totals { at_peak_bytes: image.gpu_peak_bytes, ..parts.map(|(_, memory)| memory.totals).sum() };
    kinds.extend((totals.allocations != 0).then(|| (Kind::Gpu, Memory { totals, ..Memory::default() })));
    kinds
}

pub(crate) fn points(timeline: &Timeline) -> Vec<Point> {
    let point = |step: &Step| Point {
        at_ns: step.at_ns,
        bytes: Kind::ALL.map(|kind| step.highest(kind)),
        rss_bytes: step.highest_rss_bytes,
    };
    timeline.steps.iter().map(point).collect()
}

fn command_of(image: &Image) -> Vec<String> {
    // A title that a server has given itself is padded with zeros, which read as many empty arguments.
    let padding = image.command.iter().rev().take_while(|word| word.is_empty()).count();
    let count = image.command.len() - if padding > 3 { padding } else { 0 };
    image.command[..count].iter().map(|word| text(word)).collect()
}

/// The process of `image`, with all that has no call stack.
pub(crate) fn process_of(image: &Image) -> Process {
    let (pool, timeline) = (image.observed.pool, &image.observed.timeline);
    let traced = |kind| {
        let &TracedMemory { peak_bytes, allocated_bytes, freed_bytes, .. } =
            image.last_trace.iter().find(|traced| traced.kind() == kind)?;
        Some(TraceTotals { peak_bytes, allocated_bytes, freed_bytes })
    };
    Process {
        host: image.host.clone(),
        pid: image.pid,
        parent_pid: image.parent_pid,
        started_ns: image.started_ns,
        command: command_of(image),
        executable: (!image.executable.is_empty()).then(|| text(&image.executable)),
        allocators: image.memory.iter().fold(0, |set, table| set | table.allocators()),
        hooked_allocators: image.hooked_allocators,
        seen: true,
        approximate: image.running,
        ending: match (image.first_later_site, image.detached) {
            (Some(_), _) => Ending::Snapshot,
            (None, true) => Ending::Detached,
            (None, false) => Ending::Unknown,
        },
        before_attach_bytes: Some(image.before_attach_bytes).filter(|&bytes| bytes != 0),
        memory: kinds_of(image),
        breakdown: image.breakdown.clone(),
        devices: devices::of_image(image),
        regions: crate::regions::of_image(image, false),
        arenas: image.arenas.clone(),
        last_trace: traced(Kind::Heap)
            .map(|heap| TraceLog { heap, gpu: traced(Kind::Gpu).unwrap_or_default() }),
        forked: image.forked,
        census: image.census,
        leak_scan: LeakScan::of(image),
        rss: Rss::of(&image.observed),
        peak_evidence: PeakEvidence::of(&image.observed),
        pool: (pool.samples != 0).then_some(pool),
        dropped_threads: image.dropped_threads,
        timeline_start_ns: timeline.start_ns,
        timeline: points(timeline),
        ..Process::default()
    }
}
