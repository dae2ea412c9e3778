//! The sections beyond sites: the RSS ledger, and the threads' stacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_analysis::{Analysis, Process, Thread};

use super::overview::naming;
use super::page::{ALERT, FAINT, Page, styled};
use super::sites::{FIGURE_COLUMNS, write_culprit, write_owner};
use crate::terminal::escape;
use crate::units::{bytes, counted, percent, time};

/// The width of one entry of the ledger.
const ENTRY_COLUMNS: usize = 44;

/// Writes where the resident memory of the largest process lay.
pub(super) fn write_ledger(page: &mut Page, analysis: &Analysis) {
    let Some((process, rss)) = analysis.main_process().and_then(|process| Some((process, process.rss?)))
    else {
        return;
    };
    let Some(ledger) = rss.ledger else { return };
    let (total, remainder) = (ledger.total_bytes.saturating_sub(ledger.own_bytes), ledger.remainder_bytes());
    let share = percent(total.min(rss.series.peak_bytes), rss.series.peak_bytes);
    let whose = naming(analysis, "of", process);
    page.heading(&format!("RSS{whose} at {}: {}, {share} of its peak", time(ledger.at_ns), bytes(total)));

    let mut rows = vec![
        (ledger.live_heap_bytes, "live heap"),
        (ledger.allocator_slack_bytes, "allocator slack"),
        (ledger.inherited_bytes, "shared with the parent"),
        (ledger.anonymous_bytes, "anonymous mappings"),
        (ledger.file_bytes, "mapped files"),
        (ledger.shared_bytes, "shared memory"),
        (ledger.hugetlb_bytes, "hugetlb pages"),
        (ledger.stack_bytes, "stacks"),
        (ledger.code_bytes, "code and static data"),
    ];
    rows.retain(|&(size, _)| size != 0);
    rows.sort_by_key(|&(size, _)| Reverse(size));
    let entry = |size: String, share: String, label: &str| format!("{size:>11} {share:>4}  {label}");
    let mut entries: Vec<_> =
        rows.into_iter().map(|(size, label)| entry(bytes(size), percent(size, total), label)).collect();
    let sign = if remainder < 0 { "-" } else { "" };
    entries.push(entry(
        format!("{sign}{}", bytes(remainder.unsigned_abs())),
        percent(remainder.unsigned_abs(), total),
        "remainder",
    ));
    entries.push(entry(bytes(ledger.own_bytes), String::new(), "memline, not counted"));

    let height = entries.len().div_ceil((page.columns() / ENTRY_COLUMNS).clamp(1, 2));
    for (index, left) in entries[..height].iter().enumerate() {
        let right = entries.get(height + index).map_or("", String::as_str);
        page.line(format!("{left:ENTRY_COLUMNS$}{right}").trim_end());
    }
    if remainder > (total / 10) as i64 {
        page.paragraph(
            "note:",
            FAINT,
            "the remainder is anonymous memory from no call that memline sees, such as a system call made without the C library",
        );
    }
}

fn threads(analysis: &Analysis) -> impl Iterator<Item = (&Process, &Thread)> {
    analysis.processes.iter().flat_map(|process| process.threads.iter().map(move |thread| (process, thread)))
}

/// Writes the `top` deepest stacks, one for each name and size, unless no process had a second thread and
/// they are not `wanted` anyway.
pub(super) fn write_threads(page: &mut Page, analysis: &Analysis, top: usize, wanted: bool) {
    let mut groups = BTreeMap::<_, (&Thread, u64)>::new();
    for (_, thread) in threads(analysis) {
        let (deepest, count) = groups.entry((&thread.name, thread.size_bytes)).or_insert((thread, 0));
        *deepest = std::cmp::max_by_key(*deepest, thread, |thread| thread.peak_bytes);
        *count += 1;
    }
    if groups.is_empty() || !(wanted || analysis.processes.iter().any(|process| process.threads.len() > 1)) {
        return;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|(thread, _)| Reverse(thread.peak_bytes));
    let rest = groups.split_off(top.min(groups.len()));

    page.heading("Thread stacks");
    for (thread, count) in groups {
        let share = thread.size_bytes.map(|size| percent(thread.peak_bytes, size)).unwrap_or_default();
        let size = thread.size_bytes.map_or("no limit".into(), |size| format!("of {}", bytes(size)));
        let others = if count > 1 { format!(", the deepest of {count}") } else { String::new() };
        let note = styled(
            FAINT,
            format_args!("{size}{others}{}", if thread.lower_bound { ", a lower bound" } else { "" }),
        );
        page.line(format_args!(
            "{:>11} {share:>4}  {}  {note}",
            bytes(thread.peak_bytes),
            escape(&thread.name)
        ));
        if let Some((stack, depth)) = thread.deepest_call.filter(|_| wanted) {
            let lead = format!("{:FIGURE_COLUMNS$}  deepest call, at {}: ", "", bytes(depth));
            analysis.owners_of([stack]).iter().for_each(|owner| write_owner(page, &lead, owner, 0, None));
        }
    }
    let more = rest.iter().map(|(_, count)| count).sum::<u64>()
        + analysis.processes.iter().map(|process| process.dropped_threads).sum::<u64>();
    if more != 0 {
        page.line(styled(FAINT, format_args!("{:FIGURE_COLUMNS$}and {}", "", counted(more, "other thread"))));
    }
}

/// Writes each thread whose stack overflowed, and where.
pub(super) fn write_overflows(page: &mut Page, analysis: &Analysis, full: bool) {
    for (process, thread) in
        threads(analysis).filter(|(_, thread)| thread.overflowed).take(if full { usize::MAX } else { 2 })
    {
        let size =
            thread.size_bytes.map(|size| format!(": {} was not enough", bytes(size))).unwrap_or_default();
        page.gap();
        page.line(styled(
            ALERT,
            format_args!(
                "Stack overflow on thread {}{}{size}",
                escape(&thread.name),
                naming(analysis, "in", process)
            ),
        ));
        for owner in analysis.owners_of(thread.deepest_call.map(|(stack, _)| stack)) {
            write_culprit(page, analysis, &owner, full);
        }
    }
}
