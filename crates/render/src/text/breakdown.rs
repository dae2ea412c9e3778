//! The heap by the sizes of its blocks, and by the threads that allocated them.

use std::cmp::Reverse;

use memline_analysis::{Analysis, Cost, Kind, Process, SizeRange, ThreadShare, Totals};

use super::costs::{heading, shown, whole};
use super::page::{FAINT, PLACE, Page, STRONG, styled};
use crate::terminal::{cut_end, escape};
use crate::units::{bytes, count, counted, percent};

const BAR_COLUMNS: u128 = 12;
/// So many names of the threads in one entry are shown.
const MAX_NAMES: usize = 3;

/// Writes a histogram of all blocks that were allocated.
pub(super) fn write_sizes(page: &mut Page, analysis: &Analysis) {
    let ranges = memline_analysis::sizes(&analysis.processes);
    let sum = |of: fn(&SizeRange) -> u64| ranges.iter().map(of).fold(0, u64::saturating_add);
    let (all_blocks, all_bytes) = (sum(|range| range.blocks), sum(|range| range.bytes));
    let bar = |part: u64, all: u64| {
        let length = (u128::from(part) * BAR_COLUMNS).div_ceil(all.max(1).into()) as usize;
        format!(
            "{:>4} {}{}",
            percent(part, all),
            styled(PLACE, "█".repeat(length)),
            " ".repeat(BAR_COLUMNS as usize - length)
        )
    };
    page.heading("Sizes of all heap blocks that were allocated");
    page.line(styled(FAINT, format_args!("{:>11} {:>13} {:17} {:>10}", "up to", "blocks", "", "bytes")));
    for &SizeRange { most_bytes, blocks, bytes: size } in ranges.iter().filter(|range| range.blocks != 0) {
        let (most, figures) = (bytes(most_bytes), [bar(blocks, all_blocks), bar(size, all_bytes)]);
        page.line(
            format!("{most:>11} {:>13} {} {:>10} {}", count(blocks), figures[0], bytes(size), figures[1])
                .trim_end(),
        );
    }
}

/// Such as `worker (tid 412)`, or `12 threads: io, worker`.
fn title(process: &Process, ThreadShare { tids, names, count, .. }: &ThreadShare) -> String {
    let more = if names.len() > MAX_NAMES { ", …" } else { "" };
    let names = Vec::from_iter(names.iter().take(MAX_NAMES).map(|name| escape(name))).join(", ") + more;
    match (count, tids) {
        (1, [tid]) if *tid == process.pid => format!("{names} (the main thread)"),
        (1, [tid]) => format!("{names} (thread {tid})"),
        (_, [tid]) if *tid == process.pid => format!("{names} (the main threads of {count} processes)"),
        _ => format!("{names} ({})", counted(*count, "thread")),
    }
}

/// Writes the `top` threads that rank highest by `cost`.
pub(super) fn write_threads(page: &mut Page, analysis: &Analysis, cost: Cost, top: usize) {
    let (mut shares, whole) = (analysis.thread_shares(), whole(analysis, Kind::Heap, cost));
    shares.sort_by_key(|(_, share)| Reverse((cost.of(&share.totals), share.totals.allocations)));
    let rest = shares.split_off(top.min(shares.len()));
    let figure = |totals: &Totals| {
        format!("{:>11} {:>4}  ", shown(cost, cost.of(totals)), percent(cost.of(totals), whole))
    };
    page.heading(&format!("{}, by the thread that allocated", heading(analysis, Kind::Heap, cost)));
    for (process, share) in &shares {
        let (title, Totals { allocations, allocated_bytes, .. }) = (title(process, share), share.totals);
        let all = format!("allocated {} in {}", bytes(allocated_bytes), counted(allocations, "block"));
        let title = cut_end(title.trim_start(), page.columns().saturating_sub(20 + all.len()).max(20));
        page.line(format_args!("{}{}  {}", figure(&share.totals), styled(STRONG, title), styled(FAINT, all)));
    }
    if !rest.is_empty() {
        let (sum, threads) =
            (rest.iter().map(|(_, share)| share.totals).sum(), rest.iter().map(|(_, share)| share.count));
        page.line(styled(
            FAINT,
            format_args!("{}{}", figure(&sum), counted(threads.fold(0, u64::saturating_add), "other thread")),
        ));
    }
}
