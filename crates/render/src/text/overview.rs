//! The top of a report: what ran, how it ended, and its totals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;
use memline_analysis::{Analysis, Cost, Ending, Kind, Process, Totals, Warning};

use super::page::{ALERT, FAINT, Page, STRONG, styled};
use super::{devices, job, kill, leaks};
use crate::endings::ending;
use crate::terminal::{command_line, cut_end, escape};
use crate::units::{bytes, count, counted, percent};

const LABEL_COLUMNS: usize = 13;

/// Writes the overview, with up to `rows` processes or nodes. A job's processes are listed only if `wanted`.
pub(super) fn write(page: &mut Page, analysis: &Analysis, rows: usize, wanted: bool) {
    let title = match &analysis.processes[..] {
        [only] if analysis.command.is_empty() || analysis.query.filters_processes() => &only.command,
        _ => &analysis.command,
    };
    page.line(styled(STRONG, cut_end(&command(title), page.columns())));
    kill::write_interference(page, analysis);
    if let Some(kill) = analysis.kill {
        kill::write(page, analysis, kill, rows.min(3));
    }
    devices::write_exhaustion(page, analysis, rows.min(8));
    let job = analysis.whole_job();
    match job {
        Some(job) => job::write_endings(page, analysis, job),
        None => write_rank(page, analysis),
    }
    match &analysis.processes[..] {
        [] => page.line("no process matches"),
        [only] => page.line(format_args!("pid {} {}", only.pid, styled_ending(only.ending, 0))),
        _ if job.is_some() && !wanted => {}
        _ => write_processes(page, analysis, rows),
    }
    if !analysis.is_complete() {
        page.line(styled(ALERT, "This profile is incomplete: see the warnings below."));
    }
    if let Some(sampling) = analysis.sampling {
        let each = bytes(sampling.sample_bytes);
        page.line(format_args!("The heap's figures are estimates, from a sample in each {each}."));
    }
    if !analysis.processes.is_empty() {
        page.gap();
        if let Some(before) = analysis.processes.iter().find_map(|process| process.before_attach_bytes) {
            figure(
                page,
                "from before",
                &bytes(before),
                " of anonymous RSS at the attach, with no known owners",
            );
        }
        match job {
            Some(job) => job::write_peaks(page, analysis, job, rows.div_ceil(2)),
            None => write_heap_peak(page, analysis),
        }
        write_heap_totals(page, analysis);
        if job.is_none() {
            devices::write_peaks(page, analysis);
            write_footprint(page, analysis);
        }
        write_pool_and_stack(page, analysis);
        match job {
            Some(_) => job::write_nodes(page, analysis, rows),
            None => write_cgroups(page, analysis),
        }
    }
}

/// Names the one rank that the report is of, if it is of one.
fn write_rank(page: &mut Page, analysis: &Analysis) {
    let Some(job) = &analysis.job else { return };
    for (rank, &index) in &job.ranks {
        let of_all = job.roll.count.map(|all| format!(" of {}", count(all.into()))).unwrap_or_default();
        let line = format!("only rank {rank}{of_all}, on {}", escape(&analysis.processes[index].host));
        page.line(cut_end(&line, page.columns()));
    }
}

fn command(words: &[String]) -> String {
    if words.is_empty() { "(unknown command)".into() } else { command_line(words.iter().map(String::as_str)) }
}

fn styled_ending(how: Ending, columns: usize) -> String {
    let text = format!("{:columns$}", ending(how));
    if how.is_abnormal() { styled(ALERT, text) } else { text }
}

fn heap(process: &Process) -> Totals {
    process.totals(Kind::Heap)
}

fn rss_peak(process: &Process) -> Option<u64> {
    process.rss.map(|rss| rss.series.peak_bytes).filter(|&peak| peak != 0)
}

/// Names `process` after `word`, unless it is the only one.
pub(super) fn naming(analysis: &Analysis, word: &str, process: &Process) -> String {
    let program = cut_end(&escape(process.program()), 20);
    match (analysis.processes.len(), process.rank.filter(|_| analysis.whole_job().is_some())) {
        (1, _) => String::new(),
        (_, Some(rank)) => format!(" {word} {program} (rank {rank})"),
        (_, None) => format!(" {word} {program} (pid {})", process.pid),
    }
}

/// Whether a process's figures say nothing, so that a zero would mislead.
fn is_blank(process: &Process) -> bool {
    process.partial && process.memory.is_empty()
}

fn write_processes(page: &mut Page, analysis: &Analysis, rows: usize) {
    let mut ranked: Vec<_> = analysis.processes.iter().collect();
    ranked.sort_by_key(|process| Reverse(heap(process).at_peak_bytes.max(rss_peak(process).unwrap_or(0))));
    // The highest peak stays first; the other rows go to what went wrong.
    ranked[1..].sort_by_key(|process| !process.ending.is_abnormal());
    let rest = ranked.split_off(if ranked.len() > rows.saturating_add(1) { rows } else { ranked.len() });

    page.gap();
    page.line(styled(
        FAINT,
        format_args!("{:>8}  {:>9}  {:>9}  {:21}  command", "pid", "heap peak", "RSS peak", "ending"),
    ));
    for process in ranked {
        let peak = if is_blank(process) { "not seen".into() } else { bytes(heap(process).at_peak_bytes) };
        let (rss, ending) =
            (rss_peak(process).map_or("not seen".into(), bytes), styled_ending(process.ending, 21));
        let rank = process.rank.map(|rank| format!("[{rank}] ")).unwrap_or_default();
        let command = cut_end(&(rank + &command(&process.command)), page.columns() - 55);
        page.line(format_args!("{:>8}  {peak:>9}  {rss:>9}  {ending}  {command}", process.pid));
    }
    if !rest.is_empty() {
        let mut endings = BTreeMap::<_, u64>::new();
        rest.iter().for_each(|process| *endings.entry(process.ending).or_default() += 1);
        let parts: Vec<_> = endings.iter().map(|(&how, count)| format!("{count} {}", ending(how))).collect();
        page.paragraph(
            &format!("{:>8} ", "and"),
            FAINT,
            &format!("{} more: {}", rest.len(), parts.join(", ")),
        );
    }
}

pub(super) fn figure(page: &mut Page, label: &str, value: &str, detail: &str) {
    let detail = cut_end(detail, page.columns().saturating_sub(LABEL_COLUMNS + value.len()));
    page.line(format_args!("{label:<LABEL_COLUMNS$}{}{detail}", styled(STRONG, value)));
}

/// Writes `text` where a figure would be, over as many lines as it needs.
pub(super) fn remark(page: &mut Page, label: &str, text: &str) {
    page.paragraph(&format!("{label:<0$}", LABEL_COLUMNS - 1), Style::new(), text);
}

fn write_heap_peak(page: &mut Page, analysis: &Analysis) {
    let mut figure = |label: &str, value: &str, detail: &str| figure(page, label, value, detail);
    let processes = &analysis.processes;
    let users = processes.iter().filter_map(|process| Some((process, process.memory.get(&Kind::Heap)?)));
    let Some((highest, memory)) = users.max_by_key(|(_, memory)| memory.totals.at_peak_bytes) else {
        return figure("heap", if processes.iter().any(is_blank) { "not seen" } else { "not used" }, "");
    };
    let mut detail = String::new();
    if analysis.sampling.is_some() {
        detail += &format!(" ±{}", bytes(memory.peak_error_bytes));
    } else if memory.peak_error_bytes != 0 {
        detail += &format!(", or up to {} more", bytes(memory.peak_error_bytes));
    }
    detail += &naming(analysis, "in", highest);
    if processes.iter().any(|process| process.before_attach_bytes.is_some()) {
        detail += ", of blocks since the attach";
    } else if processes.iter().any(|process| process.partial) {
        detail += ", of what was seen";
    } else if highest.approximate {
        detail += " so far";
    }
    figure("heap peak", &bytes(memory.totals.at_peak_bytes), &detail);
}

fn write_heap_totals(page: &mut Page, analysis: &Analysis) {
    let processes = &analysis.processes;
    if processes.iter().all(|process| !process.memory.contains_key(&Kind::Heap)) {
        return;
    }
    let all: Totals = processes.iter().map(heap).sum();
    let scope = if processes.len() > 1 { ", over all processes" } else { "" };
    let margin = |cost| {
        let margin = analysis.sampling.and_then(|sampling| sampling.margin(cost, &all));
        margin.map_or(" in".into(), |margin| format!(" ±{} in about", bytes(margin)))
    };
    let temporary = percent(all.temporaries, all.allocations);
    if all.is_mostly_resized() {
        let new_blocks = counted(all.allocations.saturating_sub(all.resizes), "block");
        let detail = format!(" in {new_blocks} and their growth by realloc{scope}");
        figure(page, "allocated", &bytes(all.allocated_bytes.saturating_sub(all.kept_bytes)), &detail);
        let detail = format!("; heap.allocated adds every new size, and is {}", bytes(all.allocated_bytes));
        figure(page, "resized", &counted(all.resizes, "time"), &detail);
    } else {
        let detail = format!(
            "{} {} ({temporary} temporary){scope}",
            margin(Cost::Bytes),
            counted(all.allocations, "block")
        );
        figure(page, "allocated", &bytes(all.allocated_bytes), &detail);
    }
    leaks::write_total(page, analysis);
    let reachable = match all.reachable_bytes {
        0 => String::new(),
        reachable if reachable == all.live_bytes => "; all still reachable".into(),
        reachable => format!("; {} still reachable", bytes(reachable)),
    };
    figure(
        page,
        live_label(analysis),
        &bytes(all.live_bytes),
        &format!("{} {}{scope}{reachable}", margin(Cost::Live), counted(all.live_blocks, "block")),
    );
}

/// The highest peaks of mappings and of RSS.
fn write_footprint(page: &mut Page, analysis: &Analysis) {
    let processes = || analysis.processes.iter();
    let mapped = processes().filter_map(|process| Some((process, process.memory.get(&Kind::Mapped)?)));
    if let Some((process, memory)) = mapped.max_by_key(|(_, memory)| memory.totals.at_peak_bytes) {
        let sorts = memory.by_backing.iter().filter(|(_, totals)| totals.at_peak_bytes != 0);
        let sorts: Vec<_> = sorts
            .map(|(backing, totals)| format!("{} {}", bytes(totals.at_peak_bytes), backing.name()))
            .collect();
        let detail = format!("{}: {}", naming(analysis, "in", process), sorts.join(", "));
        figure(page, "mapped peak", &bytes(memory.totals.at_peak_bytes), &detail);
    }
    if let Some((process, rss)) = analysis.main_process().and_then(|process| Some((process, process.rss?))) {
        let margin = match rss.peak_error_bytes {
            None => " or more".into(),
            Some(error) if error > rss.series.peak_bytes / 20 => format!(", or up to {} more", bytes(error)),
            Some(_) => String::new(),
        };
        let mut detail = naming(analysis, "in", process);
        if rss.series.samples != 0 {
            detail += &format!("; mean {}", bytes(rss.series.mean_bytes));
        }
        if rss.own_bytes != 0 {
            detail += &format!("; memline adds {}", bytes(rss.own_bytes));
        }
        match (rss.series.peak_bytes, rss.peak_error_bytes) {
            (0, Some(most)) => figure(page, "RSS peak", &bytes(most), &format!(" at most{detail}")),
            (peak, _) => figure(page, "RSS peak", &bytes(peak), &format!("{margin}{detail}")),
        }
    }
}

fn write_pool_and_stack(page: &mut Page, analysis: &Analysis) {
    let processes = || analysis.processes.iter();
    if let Some((process, pool)) = processes()
        .filter_map(|process| Some((process, process.pool?)))
        .max_by_key(|(_, pool)| pool.peak_bytes)
    {
        figure(
            page,
            "pool peak",
            &bytes(pool.peak_bytes),
            &format!("{}; mean {}", naming(analysis, "in", process), bytes(pool.mean_bytes)),
        );
    }
    let threads = processes().flat_map(|process| process.threads.iter().map(move |thread| (process, thread)));
    if let Some((process, thread)) = threads.max_by_key(|(_, thread)| thread.peak_bytes) {
        let (margin, size) = (
            if thread.lower_bound { " or more" } else { "" },
            thread.size_bytes.map(|size| format!(" of {}", bytes(size))),
        );
        let name = (process.threads.len() > 1).then(|| format!(" on thread {}", escape(&thread.name)));
        let detail = format!(
            "{margin}{}{}{}",
            size.unwrap_or_default(),
            name.unwrap_or_default(),
            naming(analysis, "in", process)
        );
        figure(page, "stack peak", &bytes(thread.peak_bytes), &detail);
    }
}

fn write_cgroups(page: &mut Page, analysis: &Analysis) {
    let hosts: BTreeSet<_> = analysis.processes.iter().map(|process| &process.host).collect();
    for cgroup in
        analysis.nodes.iter().filter(|node| hosts.contains(&node.host)).filter_map(|node| node.cgroup)
    {
        // A limit that was never near says nothing.
        let (peak, kills) = (cgroup.peak_bytes.unwrap_or(0), cgroup.oom_kills.unwrap_or(0));
        if kills != 0 || cgroup.limit_bytes.is_some_and(|limit| peak >= limit / 2) {
            let limit = cgroup
                .limit_bytes
                .map(|limit| format!(" of a limit of {}", bytes(limit)))
                .unwrap_or_default();
            figure(page, "cgroup peak", &bytes(peak), &format!("{limit}; {}", counted(kills, "OOM kill")));
        }
    }
}

/// What to call the bytes that were live at the end.
pub(super) fn live_label(analysis: &Analysis) -> &'static str {
    let holders = analysis
        .processes
        .iter()
        .filter(|process| heap(process).live_bytes != 0 || analysis.processes.len() == 1);
    let is_abandoned =
        |process: &Process| process.caveats.iter().any(|it| it.warning == Warning::HeapAbandoned);
    if holders.clone().any(is_abandoned) {
        "last counted"
    } else if holders.clone().all(|process| matches!(process.ending, Ending::Exit(_))) {
        "left at exit"
    } else if holders.into_iter().any(|process| matches!(process.ending, Ending::Snapshot | Ending::Detached))
    {
        "still live"
    } else {
        "live at end"
    }
}
