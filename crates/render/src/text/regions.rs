//! The tables of regions and of arenas.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_analysis::{Analysis, Arena, Kind, MergedRegion, RegionMemory, RegionPath, Spread};

use super::entries::FIGURE_COLUMNS;
use super::page::{FAINT, Page, styled};
use crate::terminal::{cut_end, cut_start, escape};
use crate::units::{bytes, count, counted, percent, seconds};

/// The columns before a label in the table of regions.
const REGION_COLUMNS: usize = 54;

/// The labels of `path` in at most `columns`, such as `solve > assemble`.
pub(super) fn path(analysis: &Analysis, path: RegionPath, columns: usize) -> String {
    cut_start(&escape(&analysis.region_paths.labels(path).join(" > ")), columns)
}

/// The kinds that have a table of regions. Unless one is asked for, the accelerators' share theirs.
pub(super) fn kinds(analysis: &Analysis) -> impl Iterator<Item = Kind> {
    Kind::ALL.into_iter().filter(|&kind| match analysis.query.kind {
        Some(wanted) => kind == wanted,
        None => kind == Kind::Gpu || !Kind::Gpu.includes(kind),
    })
}

/// Writes the `top` regions with the highest peaks, for each of `kinds` that changed in any.
pub(super) fn write(page: &mut Page, analysis: &Analysis, kinds: impl Iterator<Item = Kind>, top: usize) {
    for kind in kinds {
        let mut regions: Vec<_> =
            analysis.regions.iter().filter_map(|region| Some((region, region.memory.get(&kind)?))).collect();
        if regions.is_empty() {
            continue;
        }
        let time = |region: &MergedRegion| region.most_total_seconds.to_bits();
        regions.sort_by_key(|(region, memory)| Reverse((memory.peak_bytes, time(region))));
        let rest = regions.split_off(top.min(regions.len()));

        page.heading(&format!("Regions, by {} peak", kind.name()));
        let row = |[peak, growth, allocations, samples, time]: [&str; 5], label: &str| {
            format!("{peak:>11} {growth:>10} {allocations:>11} {samples:>9} {time:>7}  {label}")
        };
        page.line(styled(FAINT, row(["peak", "each pass", "allocations", "samples", "time"], "label")));
        for (region, memory) in regions {
            let growth = memory.most_growth_per_pass.map(|(_, growth)| growth);
            let growth = growth.or(region.growth_per_pass(kind)).map_or(String::new(), |growth| {
                let sign = ["-", "", "+"][(growth.signum() + 1) as usize];
                format!("{sign}{}", bytes(growth.unsigned_abs()))
            });
            let time = region.sample_seconds.map(|_| seconds(region.most_total_seconds)).unwrap_or_default();
            let figures = [
                &bytes(memory.peak_bytes),
                &growth,
                &count(memory.allocations),
                &count(region.samples[1]),
                &time,
            ];
            let label = cut_end(&escape(&region.label), page.columns() - REGION_COLUMNS);
            page.line(row(figures.map(String::as_str), &label));
            let ranks = worst_ranks(region, memory);
            if analysis.whole_job().is_some() && !ranks.is_empty() {
                page.line(styled(FAINT, cut_end(&format!("     {ranks}"), page.columns())));
            }
        }
        if !rest.is_empty() {
            page.line(styled(
                FAINT,
                format_args!("{:>11} {}", "and", counted(rest.len() as u64, "other region")),
            ));
        }
    }
}

/// Says which ranks have the figures in a region's row, of those that are not 0.
fn worst_ranks(region: &MergedRegion, memory: &RegionMemory) -> String {
    let spread = |what, Spread { least, mean, worst_rank, .. }, unit: &dyn Fn(u64) -> String| {
        format!("{what}in rank {worst_rank}, mean {}, minimum {}", unit(mean), unit(least))
    };
    let [peak, time] =
        [memory.rank_peak_bytes, region.rank_ns].map(|spread| spread.filter(|spread| spread.most != 0));
    let growth = memory
        .most_growth_per_pass
        .filter(|&(rank, bytes)| bytes > 0 && peak.is_none_or(|peak| peak.worst_rank != rank));
    let parts = [
        peak.map(|peak| spread("", peak, &bytes)),
        growth.map(|(rank, _)| format!("growth in rank {rank}")),
        time.map(|time| spread("time ", time, &|ns| seconds(ns as f64 / 1e9))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// Writes what the `top` largest arenas used of what they reserved, each in the process where it was largest.
pub(super) fn write_arenas(page: &mut Page, analysis: &Analysis, top: usize) {
    let size = |arena: &&Arena| arena.reserved_peak_bytes.max(arena.used_peak_bytes);
    let mut by_name = BTreeMap::new();
    for arena in analysis.processes.iter().flat_map(|process| &process.arenas) {
        let largest = by_name.entry(&arena.name).or_insert(arena);
        *largest = std::cmp::max_by_key(*largest, arena, size);
    }
    let mut arenas: Vec<_> = by_name.into_values().collect();
    if arenas.is_empty() || analysis.query.kind.is_some_and(|kind| kind != Kind::Arena) {
        return;
    }
    arenas.sort_by_key(|arena| Reverse(size(arena)));
    let rest = arenas.split_off(top.min(arenas.len()));

    page.heading("Arenas, used against reserved");
    for arena in arenas {
        let (share, reserved) = match arena.reserved_peak_bytes {
            0 => (String::new(), "at most; no reserve was reported".into()),
            most => {
                let end = (arena.reserved_bytes != 0).then(|| {
                    format!("; at the end {} of {}", bytes(arena.used_bytes), bytes(arena.reserved_bytes))
                });
                (
                    percent(arena.used_peak_bytes, most),
                    format!("of {}{}", bytes(most), end.unwrap_or_default()),
                )
            }
        };
        let room = page.columns().saturating_sub(FIGURE_COLUMNS + reserved.len() + 2).max(12);
        let name = cut_end(&escape(&String::from_utf8_lossy(&arena.name)), room);
        page.line(format_args!(
            "{:>11} {share:>4}  {name}  {}",
            bytes(arena.used_peak_bytes),
            styled(FAINT, reserved)
        ));
    }
    if !rest.is_empty() {
        page.line(styled(
            FAINT,
            format_args!("{:FIGURE_COLUMNS$}and {}", "", counted(rest.len() as u64, "other arena")),
        ));
    }
}
