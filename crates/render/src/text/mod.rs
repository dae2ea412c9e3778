//! The text report, and the shorter summary that `run` prints.
//!
//! The text is styled with ANSI codes, which the caller's stream strips where they are not wanted.

mod breakdown;
pub mod check;
mod devices;
pub mod diff;
mod entries;
mod footprint;
pub mod frames;
mod job;
mod kill;
mod leaks;
mod overview;
mod page;
mod regions;
mod sites;
mod timeline;
pub mod top;
mod tree;

use memline_analysis::{Analysis, Cost, GroupBy, Kind, Warning};

use self::page::Need;
pub use self::page::{Page, Screen};
use self::sites::Listing;
use crate::terminal::escape;

/// What the report shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The one figure to rank by. Without it the report has a section for each of the main ones.
    pub cost: Option<Cost>,
    /// How many entries each list has, in place of what fits a screen.
    pub top: Option<usize>,
    /// List sites with their whole stacks and names, not grouped by owner.
    pub full: bool,
    /// What an owner is.
    pub group_by: GroupBy,
    /// What takes the place of the lists of owners, if anything does.
    pub view: Option<View>,
}

/// Another way to divide a figure than by owners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// By callers, from the outermost inward.
    Tree,
    /// The heap by the threads that allocated.
    Threads,
    /// The heap by the sizes of its blocks, and by threads.
    Sizes,
}

/// The summary leaves most of a screen to the program's own output.
const SUMMARY_ROWS: usize = 24;
/// A program that marks regions wants to see them, so they have rows of their own.
const SUMMARY_REGION_ROWS: usize = 7;
/// What is lost has rows of its own too.
const SUMMARY_LOST_ROWS: usize = 9;
/// Tensors have rows of their own, for their owners and their cache.
const SUMMARY_TENSOR_ROWS: usize = 12;

/// The kinds that have sites, in the order of their lists. Tensors come before the cache that they lie in.
fn listed_kinds() -> impl Iterator<Item = Kind> {
    let first = [Kind::Heap, Kind::Mapped, Kind::Tensor];
    first
        .into_iter()
        .chain(Kind::ALL.into_iter().filter(move |kind| *kind != Kind::Gpu && !first.contains(kind)))
}

/// The report.
pub fn report(analysis: &Analysis, options: Options, screen: Screen) -> String {
    let mut page = Page::new(screen.columns);
    let top = |fits: usize| options.top.unwrap_or(fits);
    let list = |page: &mut Page, kind, cost, count, callers| {
        let listing = Listing {
            kind,
            cost,
            count: top(count),
            callers,
            full: options.full,
            group_by: options.group_by,
        };
        match (kind, cost) {
            (Kind::Heap, Cost::Lost) => leaks::write(page, analysis, listing),
            _ => sites::write(page, analysis, listing),
        }
    };
    let is_wanted = |kind| analysis.query.kind.is_none_or(|wanted: Kind| wanted.includes(kind));
    let kinds = listed_kinds().filter(|&kind| is_wanted(kind));
    overview::write(&mut page, analysis, top(4), options.top.is_some());
    footprint::write_overflows(&mut page, analysis, options.full);
    sites::write_failures(&mut page, analysis, top(2), options.full);
    write_absence(&mut page, analysis);
    if devices::kinds().chain([Kind::Tensor]).any(is_wanted) {
        devices::write(&mut page, analysis, top(4));
    }
    if matches!(options.cost, Some(Cost::Lost | Cost::Reachable)) {
        leaks::write_absence(&mut page, analysis);
    }
    let cost = options.cost.unwrap_or(Cost::AtPeak);
    if options.view == Some(View::Tree) {
        kinds.for_each(|kind| tree::write(&mut page, analysis, kind, cost, options.top));
    } else if let Some(view) = options.view {
        if view == View::Sizes {
            breakdown::write_sizes(&mut page, analysis);
        }
        breakdown::write_threads(&mut page, analysis, cost, top(8));
    } else if options.cost.is_some() || options.full || options.group_by != GroupBy::Auto {
        let count = if options.full { 3 } else { 5 };
        for kind in kinds {
            list(&mut page, kind, cost, count, 3);
            if cost == Cost::Grown {
                list(&mut page, kind, Cost::AtMoment, 3, 1);
            }
        }
        if cost.is_folded() && analysis.query.kind.is_none() {
            let need =
                if matches!(cost, Cost::Resident | Cost::Pinned) { Need::Always } else { Need::LeftAtExit };
            page.optional(need, |page| footprint::write_ledger(page, analysis));
            footprint::write_variables(&mut page, analysis, top(5), cost == Cost::Resident);
        }
    } else {
        if is_wanted(Kind::Heap) {
            list(&mut page, Kind::Heap, Cost::Lost, 3, 3);
        }
        page.optional(Need::Timeline, |page| timeline::write(page, analysis));
        timeline::write_growth(&mut page, analysis, top(2));
        regions::write(&mut page, analysis, regions::kinds(analysis), top(5));
        regions::write_arenas(&mut page, analysis, top(3));
        for kind in kinds {
            let is_main = analysis.query.kind.is_some() || kind == analysis.largest_kind();
            let (count, callers) = if is_main { (4, 3) } else { (2, 0) };
            if analysis.is_mostly_untouched(kind) {
                list(&mut page, kind, Cost::Resident, count, callers);
                list(&mut page, kind, Cost::AtPeak, 2, 0);
            } else {
                list(&mut page, kind, Cost::AtPeak, count, callers);
            }
            if is_main || kind == Kind::Heap {
                let is_scanned = kind == Kind::Heap && analysis.all_lost_bytes().is_some();
                let left = if is_scanned { Cost::Reachable } else { Cost::Live };
                page.optional(Need::LeftAtExit, |page| list(page, kind, left, 2, 0));
                page.optional(Need::Allocations, |page| list(page, kind, Cost::Allocations, 2, 0));
            }
        }
        if analysis.query.kind.is_none() {
            footprint::write_ledger(&mut page, analysis);
            if analysis.is_fragmented() {
                list(&mut page, Kind::Heap, Cost::Pinned, 2, 1);
            }
            footprint::write_variables(&mut page, analysis, top(3), options.top.is_some());
            page.optional(Need::Threads, |page| {
                footprint::write_threads(page, analysis, top(3), options.top.is_some())
            });
        }
    }
    write_warnings(&mut page, analysis);
    if options.top.is_none() && !options.full && page.fit(screen.rows.saturating_sub(2)) {
        page.gap();
        page.line(page::styled(page::FAINT, "Some sections did not fit the screen; --top 5 shows them all."));
    }
    page.finish()
}

/// The summary: the figures, what is lost or grows, and who owned the peak.
pub fn summary(analysis: &Analysis, screen: Screen) -> String {
    let mut page = Page::new(screen.columns);
    overview::write(&mut page, analysis, 3, false);
    footprint::write_overflows(&mut page, analysis, false);
    sites::write_failures(&mut page, analysis, 1, false);
    let lost = Listing {
        kind: Kind::Heap,
        cost: Cost::Lost,
        count: 2,
        callers: 2,
        full: false,
        group_by: GroupBy::Auto,
    };
    leaks::write(&mut page, analysis, lost);
    timeline::write_growth(&mut page, analysis, 1);
    page.optional(Need::Regions, |page| devices::write(page, analysis, 2));
    let shown = [Kind::Heap, analysis.device_kind(), analysis.largest_kind()];
    for kind in listed_kinds().filter(|kind| shown.contains(kind)) {
        let cost = if analysis.is_mostly_untouched(kind) { Cost::Resident } else { Cost::AtPeak };
        sites::write(&mut page, analysis, Listing { kind, cost, count: 3, callers: 3, ..lost });
        if cost == Cost::Resident {
            sites::write(
                &mut page,
                analysis,
                Listing { kind, cost: Cost::AtPeak, count: 1, callers: 0, ..lost },
            );
        }
    }
    if analysis.main_ledger().is_some_and(|(_, ledger)| ledger.is_wasteful()) {
        footprint::write_ledger(&mut page, analysis);
    }
    if analysis.is_fragmented() {
        sites::write(&mut page, analysis, Listing { cost: Cost::Pinned, callers: 1, ..lost });
    }
    footprint::write_variables(&mut page, analysis, 3, false);
    let main_kinds = regions::kinds(analysis).filter(|kind| kind.includes(analysis.largest_kind()));
    page.optional(Need::Regions, |page| regions::write(page, analysis, main_kinds, 3));
    write_warnings(&mut page, analysis);
    let region_rows = if analysis.regions.is_empty() { 0 } else { SUMMARY_REGION_ROWS };
    let lost_rows = if analysis.selected_lost().next().is_none() { 0 } else { SUMMARY_LOST_ROWS };
    let tensor_rows = if analysis.device_kind() == Kind::Tensor { SUMMARY_TENSOR_ROWS } else { 0 };
    if screen != Screen::UNBOUNDED {
        page.fit(SUMMARY_ROWS + region_rows + lost_rows + tensor_rows);
    }
    page.finish()
}

/// Says so if the kind that was asked for is not there.
fn write_absence(page: &mut Page, analysis: &Analysis) {
    let is_absent = |kind: &Kind| analysis.processes.iter().all(|process| !process.memory.contains_key(kind));
    if let Some(kind) = analysis.query.kind.filter(is_absent) {
        let remedy = if kind.is_of_accelerator() { " `memline doctor` checks the drivers." } else { "" };
        page.gap();
        page.line(format_args!("No {} memory was seen.{remedy}", kind.name()));
    }
}

fn write_warnings(page: &mut Page, analysis: &Analysis) {
    // Failures have a section of their own.
    let mut warnings =
        analysis.warnings.iter().filter(|notice| notice.warning != Warning::FailedAllocation).peekable();
    if warnings.peek().is_some() {
        page.gap();
    }
    for notice in warnings {
        let (label, style) =
            if notice.warning.is_incomplete() { ("warning:", page::ALERT) } else { ("note:", page::FAINT) };
        page.paragraph(label, style, &escape(&notice.message));
    }
}
