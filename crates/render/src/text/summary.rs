//! The summary that `run` prints.

use memline_analysis::{Analysis, Cost, GroupBy, Kind};

use super::page::{Need, Page, Screen};
use super::sites::{self, Listing, listed_kinds};
use super::{devices, failures, footprint, leaks, overview, regions, timeline, warnings};

/// The summary leaves most of a screen to the program's own output.
const ROWS: usize = 24;
/// A program that marks regions wants to see them, so they have rows of their own.
const REGION_ROWS: usize = 7;
/// What is lost has rows of its own too.
const LOST_ROWS: usize = 9;
/// Tensors have rows of their own, for their owners and their cache.
const TENSOR_ROWS: usize = 12;

/// The summary: the figures, what is lost or grows, and who owned the peak.
pub fn summary(analysis: &Analysis, screen: Screen) -> String {
    let mut page = Page::new(screen.columns);
    overview::write(&mut page, analysis, 3, false);
    footprint::write_overflows(&mut page, analysis, false);
    failures::write(&mut page, analysis, 1, false);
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
    warnings::write(&mut page, analysis);
    let region_rows = if analysis.regions.is_empty() { 0 } else { REGION_ROWS };
    let lost_rows = if analysis.selected_lost().next().is_none() { 0 } else { LOST_ROWS };
    let tensor_rows = if analysis.device_kind() == Kind::Tensor { TENSOR_ROWS } else { 0 };
    if screen != Screen::UNBOUNDED {
        page.fit(ROWS + region_rows + lost_rows + tensor_rows);
    }
    page.finish()
}
