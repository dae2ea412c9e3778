//! The lists of owners, sites and failed allocations.

use std::cell::LazyCell;

use memline_analysis::{Analysis, Cost, GroupBy, Groups, Kind, OwnerFinder, Site, Totals, When};

use super::entries::{
    FIGURE_COLUMNS, write_culprit, write_group, write_label, write_owner, write_regions, write_remark,
    write_site,
};
use super::overview::{live_label, naming};
use super::page::{ALERT, FAINT, Page, styled};
use super::{devices, leaks};
use crate::units::{bytes, count, counted, percent, time};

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

/// The `cost` of all sites of `kind`, whatever the filters on stacks. After a snapshot, only the later sites count.
pub(super) fn whole(analysis: &Analysis, kind: Kind, cost: Cost) -> u64 {
    let users = || analysis.processes.iter().filter_map(|process| process.memory.get(&kind));
    let moments = || analysis.processes.iter().filter_map(|process| process.moment);
    match cost {
        _ if analysis.query.since.is_some() => {
            cost.of(&analysis.holders(kind, cost).map(|site| site.totals).sum())
        }
        Cost::AtMoment => moments().map(|level| level.live_bytes[kind as usize]).fold(0, u64::saturating_add),
        Cost::Grown => net_growth(analysis, kind).1.max(cost.of(&users().map(|memory| memory.totals).sum())),
        _ => cost.of(&users().map(|memory| memory.totals).sum()),
    }
}

/// An `amount` of `cost`, as people read it.
pub(super) fn shown(cost: Cost, amount: u64) -> String {
    if matches!(cost, Cost::Allocations | Cost::Temporaries) { count(amount) } else { bytes(amount) }
}

pub(super) fn write(page: &mut Page, analysis: &Analysis, listing: Listing) {
    let Listing { kind, cost, .. } = listing;
    let moments = || analysis.processes.iter().filter_map(|process| process.moment);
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
            let main_share = owner.main_cost.map(|part| percent(part, cost.of(&owner.totals)));
            if owner.title.is_some() || (by == GroupBy::Function && main_share.is_some()) {
                write_group(page, &figure(&owner.totals), owner, main_share, listing.callers);
            } else {
                write_owner(page, &figure(&owner.totals), owner, listing.callers, main_share);
            }
            if let Some(label) = analysis.labels.text(owner.main_site.label).filter(|_| by == GroupBy::Line) {
                write_label(page, label);
            }
            if matches!(cost, Cost::Bytes | Cost::Allocations) && owner.totals.is_mostly_resized() {
                let Totals { allocated_bytes, resizes, kept_bytes, .. } = owner.totals;
                let new = bytes(allocated_bytes - kept_bytes.min(allocated_bytes));
                write_remark(page, &format!("{} of realloc; only {new} was new", counted(resizes, "call")));
            }
            if listing.callers > 0 {
                write_regions(page, analysis, owner.main_site.regions);
            }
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
    let fold_bytes = moments().map(|level| level.fold_bytes[kind as usize]).max().unwrap_or(0);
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

/// By how much the live bytes of `kind` fell and rose over the query's stretch. One of the two is 0.
fn net_growth(analysis: &Analysis, kind: Kind) -> (u64, u64) {
    let stretches = || analysis.processes.iter().filter_map(|process| process.stretch);
    let [first, last] = [0, 1]
        .map(|end| stretches().map(|it| it[end].live_bytes[kind as usize]).fold(0, u64::saturating_add));
    (first.saturating_sub(last), last.saturating_sub(first))
}

pub(super) fn heading(analysis: &Analysis, kind: Kind, cost: Cost) -> String {
    let process_count =
        analysis.processes.iter().filter(|process| process.memory.contains_key(&kind)).count();
    let (fall, rise) = net_growth(analysis, kind);
    let (kind, memory) = (kind.name(), if kind == Kind::Mapped { "mappings" } else { kind.name() });
    let mut moments = analysis.processes.iter().filter_map(|process| process.moment).map(|level| level.at_ns);
    let ledger_time = match analysis.main_ledger() {
        Some((_, ledger)) if process_count == 1 => format!("at {}", time(ledger.rows.at_ns)),
        _ => format!("summed over {process_count} processes"),
    };
    let subject = match cost {
        Cost::AtPeak if process_count > 1 => {
            format!("Owners of the {kind} peaks, summed over {process_count} processes")
        }
        Cost::AtPeak => format!("Owners of the {kind} peak"),
        Cost::Live if analysis.query.since.is_some() => {
            format!("Owners of the {memory} allocated after the snapshot and {}", live_label(analysis))
        }
        Cost::Live => format!("Owners of the {memory} {}", live_label(analysis)),
        Cost::Lost => format!("Owners of the lost {memory}"),
        Cost::Reachable if live_label(analysis) == "still live" => "Still reachable, and who keeps it".into(),
        Cost::Reachable => "Still reachable at exit, and who keeps it".into(),
        Cost::AtMoment => match (analysis.query.when, moments.next(), moments.next()) {
            (Some(When::At(_)), Some(at_ns), None) => {
                format!("Owners of the {memory} at {}, the nearest moment kept", time(at_ns))
            }
            (Some(When::At(at_ns)), ..) => format!("Owners of the {memory} at about {}", time(at_ns)),
            (_, Some(at_ns), None) => {
                format!("Owners of the {memory} at {}, the highest moment of the stretch", time(at_ns))
            }
            _ => format!("Owners of the {memory} at each process's highest moment of the stretch"),
        },
        Cost::Grown => {
            let stretches = || analysis.processes.iter().filter_map(|process| process.stretch);
            let from = time(stretches().map(|[first, _]| first.at_ns).min().unwrap_or(0));
            let to = time(stretches().map(|[_, last]| last.at_ns).max().unwrap_or(0));
            let net = if fall != 0 { format!("-{}", bytes(fall)) } else { format!("+{}", bytes(rise)) };
            format!("What grew in the {memory} from {from} to {to}; the net change is {net}")
        }
        Cost::Resident => format!("Owners of the resident {memory}, {ledger_time}"),
        Cost::Pinned => format!("Blocks that keep the allocator's slack resident, {ledger_time}"),
        Cost::Allocations => format!("Most {kind} allocations"),
        Cost::Bytes => format!("Most {kind} bytes allocated"),
        Cost::Temporaries => format!("Most temporary {kind} allocations"),
    };
    if analysis.query.filters_stacks() { subject + " (filtered)" } else { subject }
}

/// Writes the `top` largest refused requests.
pub(super) fn write_failures(page: &mut Page, analysis: &Analysis, top: usize, full: bool) {
    let opening = devices::exhaustion(analysis).filter(|_| !full);
    let all = analysis.failures.iter().filter(|&failure| opening.is_none_or(|it| !std::ptr::eq(it, failure)));
    if all.clone().next().is_none() {
        return;
    }
    page.gap();
    page.line(styled(ALERT, "Failed allocations"));
    let failures = || all.clone().take(top);
    for (failure, owner) in failures().zip(analysis.owners_of(failures().map(|failure| failure.stack))) {
        let place = failure.device.map(|device| format!(" on {device}")).unwrap_or_default();
        let size = format!("{} bytes{place}", failure.largest_bytes);
        let detail = if failure.count == 1 {
            size
        } else {
            format!("{}, the largest of {size}", counted(failure.count, "request"))
        };
        page.line(format_args!("{:>11}       {}", bytes(failure.largest_bytes), styled(FAINT, detail)));
        write_culprit(page, analysis, &owner, full);
        write_regions(page, analysis, failure.regions);
        devices::write_holders(page, analysis, failure, top.saturating_add(2));
    }
    if let Some(more @ 1..) = all.count().checked_sub(top) {
        page.line(styled(
            FAINT,
            format_args!("{:FIGURE_COLUMNS$}and from {}", "", counted(more as u64, "other site")),
        ));
    }
}
