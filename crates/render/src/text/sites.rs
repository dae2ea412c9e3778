//! The lists of owners and of sites.

use std::cell::LazyCell;

use memline_analysis::{Analysis, Cost, GroupBy, Groups, Kind, Owner, OwnerFinder, Site, Totals};

use super::costs::{heading, shown, whole};
use super::entries::{write_group, write_label, write_owner, write_regions, write_remark, write_site};
use super::leaks;
use super::overview::naming;
use super::page::{FAINT, Page, styled};
use crate::units::{bytes, counted, percent, time};

/// One list.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    pub(super) kind: Kind,
    pub(super) cost: Cost,
    /// The most entries.
    pub(super) count: usize,
    /// The most callers under each owner.
    pub(super) callers: usize,
    /// Whole sites in place of owners.
    pub(super) full: bool,
    pub(super) group_by: GroupBy,
}

/// The kinds that have sites, in the order of their lists. Tensors come before the cache that they lie in.
pub(super) fn listed_kinds() -> impl Iterator<Item = Kind> {
    let first = [Kind::Heap, Kind::Mapped, Kind::Tensor];
    first
        .into_iter()
        .chain(Kind::ALL.into_iter().filter(move |kind| *kind != Kind::Gpu && !first.contains(kind)))
}

pub(super) fn write(page: &mut Page, analysis: &Analysis, listing: Listing) {
    let Listing { kind, cost, .. } = listing;
    let whole = whole(analysis, kind, cost);
    if whole == 0 {
        return;
    }
    let figure = |totals: &Totals| {
        let amount = cost.of(totals);
        let shown = shown(cost, amount);
        let margin = analysis.sampling_of(kind).and_then(|sampling| sampling.margin(cost, totals));
        let margin = margin.map(|margin| format!("±{}  ", bytes(margin))).unwrap_or_default();
        format!("{shown:>11} {:>4}  {margin}", percent(amount, whole))
    };
    let finder = LazyCell::new(|| OwnerFinder::new(&analysis.stacks));
    let write_chain = |page: &mut Page, site: &Site| {
        let is_kept = cost == Cost::Reachable
            || (cost == Cost::Live && site.totals.reachable_bytes >= site.totals.lost_bytes);
        if is_kept && site.chain.is_some() {
            leaks::write_chain(page, analysis, &finder, site, listing.full);
        }
    };
    let (shown, more, rest) = if listing.full {
        page.heading(&heading(analysis, kind, cost));
        let (sites, more, rest) = analysis.top_and_rest(kind, cost, listing.count);
        for site in &sites {
            write_site(page, analysis, &figure(&site.totals), site);
            write_chain(page, site);
        }
        (sites.len(), counted(more as u64, "smaller site"), rest)
    } else {
        let Groups { by, owners, more, rest } =
            analysis.groups(kind, cost, listing.group_by, (listing.count, listing.callers));
        let chosen = match (listing.group_by, by) {
            (GroupBy::Auto, GroupBy::Function) => ", by function",
            (GroupBy::Auto, GroupBy::File) => ", by file",
            _ => "",
        };
        page.heading(&(heading(analysis, kind, cost) + chosen));
        for owner in &owners {
            write_entry(page, analysis, &figure(&owner.totals), owner, Listing { group_by: by, ..listing });
            write_chain(page, &owner.main_site);
        }
        (owners.len(), counted(more as u64, "smaller owner"), rest)
    };
    // Version 0.1.0 kept no branches, and a branch's growth is not known.
    let unlisted = if matches!(cost, Cost::AtMoment | Cost::Grown) && !analysis.query.filters_stacks() {
        whole.saturating_sub(cost.of(&analysis.holders(kind, cost).map(|site| site.totals).sum()))
    } else {
        0
    };
    let moments = analysis.processes.iter().filter_map(|process| process.moment);
    let fold_bytes = moments.map(|level| level.fold_bytes[kind as usize]).max().unwrap_or(0);
    if unlisted > whole / 1000 {
        let rest = cost.of(&rest) + unlisted;
        page.line(styled(
            FAINT,
            format_args!("{:>11} {:>4}  smaller sites", bytes(rest), percent(rest, whole)),
        ));
    } else if cost.of(&rest) != 0 {
        page.line(styled(FAINT, format_args!("{}{more}", figure(&rest))));
    } else if shown == 0 && !(cost.is_folded() && fold_bytes != 0) {
        page.line("  no site matches");
    }
    if cost == Cost::Pinned {
        write_free_pages(page, analysis);
    }
    if cost == Cost::AtMoment {
        write_spike(page, analysis, kind);
    }
    if cost.is_folded() && fold_bytes != 0 && analysis.query.filters_stacks() {
        let text = format!(
            "sites of up to {} were folded into their callers, and a filter sees only those callers",
            bytes(fold_bytes)
        );
        page.paragraph("note:", FAINT, &text);
    }
}

/// Writes one `owner` of a list, with what is known of its main site.
fn write_entry(page: &mut Page, analysis: &Analysis, figure: &str, owner: &Owner, listing: Listing) {
    let Listing { cost, callers, group_by, .. } = listing;
    let main_share = owner.main_cost.map(|part| percent(part, cost.of(&owner.totals)));
    if owner.title.is_some() || (group_by == GroupBy::Function && main_share.is_some()) {
        write_group(page, figure, owner, main_share, callers);
    } else {
        write_owner(page, figure, owner, callers, main_share);
    }
    if let Some(label) = analysis.labels.text(owner.main_site.label).filter(|_| group_by == GroupBy::Line) {
        write_label(page, label);
    }
    if matches!(cost, Cost::Bytes | Cost::Allocations) && owner.totals.is_mostly_resized() {
        let Totals { allocated_bytes, resizes, kept_bytes, .. } = owner.totals;
        let new = bytes(allocated_bytes - kept_bytes.min(allocated_bytes));
        write_remark(page, &format!("{} of realloc; only {new} was new", counted(resizes, "call")));
    }
    if callers > 0 {
        write_regions(page, analysis, owner.main_site.regions);
    }
}

/// Says how much slack no block pins, if that is the greater part.
fn write_free_pages(page: &mut Page, analysis: &Analysis) {
    let Some((process, ledger)) = analysis.main_ledger() else { return };
    let (slack_bytes, pinned_bytes) =
        (ledger.rows.allocator_slack_bytes, process.totals(Kind::Heap).pinned_bytes);
    if slack_bytes / 2 > pinned_bytes {
        let text = "is on wholly free pages that the allocator keeps. glibc keeps all that lie below a live block, until malloc_trim(0)";
        page.paragraph(
            "note:",
            FAINT,
            &format!("another {} of slack {text}", bytes(slack_bytes - pinned_bytes)),
        );
    }
}

/// Says so if `kind` was much higher in the query's stretch than at any of its moments.
fn write_spike(page: &mut Page, analysis: &Analysis, kind: Kind) {
    let spikes = analysis.processes.iter().filter_map(|process| {
        let ([first, last], moment) = (process.stretch?, process.moment?);
        let inside =
            process.timeline.iter().filter(|point| (first.at_ns + 1..=last.at_ns).contains(&point.at_ns));
        let (most, at_ns) = inside.map(|point| (point.bytes[kind as usize], point.at_ns)).max()?;
        (most / 11 * 10 > moment.live_bytes[kind as usize]).then(|| {
            (most, at_ns, most >= process.totals(kind).at_peak_bytes, naming(analysis, "in", process))
        })
    });
    if let Some((most, at_ns, is_peak, whose)) = spikes.max() {
        let remedy = if is_peak { "; that is the peak, whose owners --at peak shows" } else { "" };
        page.paragraph(
            "note:",
            FAINT,
            &format!(
                "between two moments it reached {}{whose}, at about {}{remedy}",
                bytes(most),
                time(at_ns)
            ),
        );
    }
}
