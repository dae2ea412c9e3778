//! The sections of the text report, and their order.

use memline_analysis::{Analysis, Cost, GroupBy, Kind};

use super::page::{FAINT, Need, Page, Screen, styled};
use super::sites::{self, Listing, listed_kinds};
use super::{breakdown, devices, failures, footprint, leaks, overview, regions, timeline, tree, warnings};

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

/// The report.
pub fn report(analysis: &Analysis, options: Options, screen: Screen) -> String {
    let (report, mut page) = (Report { analysis, options }, Page::new(screen.columns));
    report.write_opening(&mut page);
    let cost = options.cost.unwrap_or(Cost::AtPeak);
    match options.view {
        Some(View::Tree) => {
            report.kinds().for_each(|kind| tree::write(&mut page, analysis, kind, cost, options.top))
        }
        Some(view) => {
            if view == View::Sizes {
                breakdown::write_sizes(&mut page, analysis);
            }
            breakdown::write_threads(&mut page, analysis, cost, report.top(8));
        }
        None if options.cost.is_some() || options.full || options.group_by != GroupBy::Auto => {
            report.write_one_figure(&mut page, cost);
        }
        None => report.write_main_figures(&mut page),
    }
    warnings::write(&mut page, analysis);
    if options.top.is_none() && !options.full && page.fit(screen.rows.saturating_sub(2)) {
        page.gap();
        page.line(styled(FAINT, "Some sections did not fit the screen; --top 5 shows them all."));
    }
    page.finish()
}

#[derive(Clone, Copy)]
struct Report<'a> {
    analysis: &'a Analysis,
    options: Options,
}

impl Report<'_> {
    /// How many entries a list has, of which `fits` fit a screen.
    fn top(self, fits: usize) -> usize {
        self.options.top.unwrap_or(fits)
    }

    fn is_wanted(self, kind: Kind) -> bool {
        self.analysis.query.kind.is_none_or(|wanted| wanted.includes(kind))
    }

    fn kinds(self) -> impl Iterator<Item = Kind> {
        listed_kinds().filter(move |&kind| self.is_wanted(kind))
    }

    fn list(self, page: &mut Page, kind: Kind, cost: Cost, count: usize, callers: usize) {
        let Options { full, group_by, .. } = self.options;
        let listing = Listing { kind, cost, count: self.top(count), callers, full, group_by };
        match (kind, cost) {
            (Kind::Heap, Cost::Lost) => leaks::write(page, self.analysis, listing),
            _ => sites::write(page, self.analysis, listing),
        }
    }

    /// Writes what every view begins with: the totals, and what went wrong.
    fn write_opening(self, page: &mut Page) {
        let Self { analysis, options } = self;
        overview::write(page, analysis, self.top(4), options.top.is_some());
        footprint::write_overflows(page, analysis, options.full);
        failures::write(page, analysis, self.top(2), options.full);
        write_absence(page, analysis);
        if devices::kinds().chain([Kind::Tensor]).any(|kind| self.is_wanted(kind)) {
            devices::write(page, analysis, self.top(4));
        }
        if matches!(options.cost, Some(Cost::Lost | Cost::Reachable)) {
            leaks::write_absence(page, analysis);
        }
    }

    fn write_one_figure(self, page: &mut Page, cost: Cost) {
        let Self { analysis, options } = self;
        for kind in self.kinds() {
            self.list(page, kind, cost, if options.full { 3 } else { 5 }, 3);
            if cost == Cost::Grown {
                self.list(page, kind, Cost::AtMoment, 3, 1);
            }
        }
        if cost.is_folded() && analysis.query.kind.is_none() {
            let need =
                if matches!(cost, Cost::Resident | Cost::Pinned) { Need::Always } else { Need::LeftAtExit };
            page.optional(need, |page| footprint::write_ledger(page, analysis));
            footprint::write_variables(page, analysis, self.top(5), cost == Cost::Resident);
        }
    }

    fn write_main_figures(self, page: &mut Page) {
        let Self { analysis, options } = self;
        if self.is_wanted(Kind::Heap) {
            self.list(page, Kind::Heap, Cost::Lost, 3, 3);
        }
        page.optional(Need::Timeline, |page| timeline::write(page, analysis));
        timeline::write_growth(page, analysis, self.top(2));
        regions::write(page, analysis, regions::kinds(analysis), self.top(5));
        regions::write_arenas(page, analysis, self.top(3));
        self.kinds().for_each(|kind| self.write_owners(page, kind));
        if analysis.query.kind.is_none() {
            footprint::write_ledger(page, analysis);
            if analysis.is_fragmented() {
                self.list(page, Kind::Heap, Cost::Pinned, 2, 1);
            }
            footprint::write_variables(page, analysis, self.top(3), options.top.is_some());
            page.optional(Need::Threads, |page| {
                footprint::write_threads(page, analysis, self.top(3), options.top.is_some())
            });
        }
    }

    /// Writes who owned the peak of `kind`. The largest kind and the heap get what was left, and who allocated most often.
    fn write_owners(self, page: &mut Page, kind: Kind) {
        let analysis = self.analysis;
        let is_main = analysis.query.kind.is_some() || kind == analysis.largest_kind();
        let (count, callers) = if is_main { (4, 3) } else { (2, 0) };
        if analysis.is_mostly_untouched(kind) {
            self.list(page, kind, Cost::Resident, count, callers);
            self.list(page, kind, Cost::AtPeak, 2, 0);
        } else {
            self.list(page, kind, Cost::AtPeak, count, callers);
        }
        if is_main || kind == Kind::Heap {
            let is_scanned = kind == Kind::Heap && analysis.all_lost_bytes().is_some();
            let left = if is_scanned { Cost::Reachable } else { Cost::Live };
            page.optional(Need::LeftAtExit, |page| self.list(page, kind, left, 2, 0));
            page.optional(Need::Allocations, |page| self.list(page, kind, Cost::Allocations, 2, 0));
        }
    }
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
