//! The sections beyond sites: the RSS ledger, and the threads' stacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_analysis::{Analysis, Process, StaticVariable, Thread};

use super::entries::{FIGURE_COLUMNS, write_culprit, write_owner};
use super::overview::naming;
use super::page::{ALERT, FAINT, PLACE, Page, STRONG, styled};
use crate::terminal::{cut_start, escape, width};
use crate::units::{bytes, counted, percent, time};

/// The width of one entry of the ledger.
const ENTRY_COLUMNS: usize = 44;
/// Less static data than this is what any large library has.
const NOTABLE_STATIC_BYTES: u64 = 8 << 20;

/// Writes where the resident memory of the largest process lay.
pub(super) fn write_ledger(page: &mut Page, analysis: &Analysis) {
    let Some((process, shown)) = analysis.main_ledger() else { return };
    let (ledger, peak_bytes) = (shown.rows, process.rss.map_or(0, |rss| rss.series.peak_bytes));
    let (total, remainder) = (ledger.total_bytes.saturating_sub(ledger.own_bytes), ledger.remainder_bytes());
    let share = percent(total.min(peak_bytes), peak_bytes);
    let whose = naming(analysis, "of", process);
    page.heading(&format!("RSS{whose} at {}: {}, {share} of its peak", time(ledger.at_ns), bytes(total)));

    let mut rows = Vec::from_iter(ledger.rows().into_iter().filter(|&(_, size)| size != 0));
    rows.sort_by_key(|&(_, size)| Reverse(size));
    let entry = |size: String, share: String, label: &str| format!("{size:>11} {share:>4}  {label}");
    let mut entries: Vec<_> =
        rows.into_iter().map(|(label, size)| entry(bytes(size), percent(size, total), label)).collect();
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
    if let Some(huge) = ledger.transparent_huge_bytes.filter(|&huge| huge != 0) {
        page.line(styled(
            FAINT,
            entry(bytes(huge), percent(huge, total), "of these rows is in transparent huge pages"),
        ));
    }
    if remainder > (total / 10) as i64 {
        page.paragraph(
            "note:",
            FAINT,
            "the remainder is anonymous memory from no call that memline sees, such as a system call made without the C library",
        );
    }
}

/// Writes the `top` static variables of the largest process, if they are `wanted` or are a tenth of its RSS.
pub(super) fn write_variables(page: &mut Page, analysis: &Analysis, top: usize, wanted: bool) {
    let Some((process, shown)) = analysis.main_ledger() else { return };
    let (total, variables) = (shown.rows.program_bytes(), &shown.variables);
    let sum = variables.iter().map(|variable| variable.resident_bytes).fold(0, u64::saturating_add);
    if sum == 0 || !(wanted || sum >= NOTABLE_STATIC_BYTES.max(total / 10)) {
        return;
    }
    page.heading(&format!("Static data in the RSS{}", naming(analysis, "of", process)));
    for StaticVariable { name, module, size_bytes, resident_bytes } in variables.iter().take(top) {
        let size = size_bytes
            .filter(|size| size / 10 * 9 > *resident_bytes)
            .map(|size| format!(", of {}", bytes(size)));
        let place = format!("{}{}", escape(module), size.unwrap_or_default());
        let room = page.columns().saturating_sub(FIGURE_COLUMNS + 2 + width(&place));
        let name = cut_start(&escape(name.as_deref().unwrap_or("(unnamed)")), room);
        let (figure, share) = (bytes(*resident_bytes), percent(*resident_bytes, total));
        page.line(format_args!(
            "{figure:>11} {share:>4}  {}  {}",
            styled(STRONG, name),
            styled(PLACE, place)
        ));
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
