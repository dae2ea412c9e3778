//! The lists of owners, sites and failed allocations.

use std::cell::LazyCell;

use memline_analysis::{
    Analysis, Cost, GroupBy, Kind, NamedFrame, Owner, OwnerFinder, RegionPath, Site, StackEnd, StackId,
    Totals, Unwinding, Via, When,
};
use memline_symbols::spelling::shorten;

use super::overview::live_label;
use super::page::{ALERT, FAINT, Need, PLACE, Page, STRONG, styled};
use super::{devices, leaks, regions};
use crate::terminal::{cut_end, cut_start, escape, width};
use crate::units::{bytes, count, counted, percent, time};

/// The columns that an entry's figure and share take.
pub(super) const FIGURE_COLUMNS: usize = 18;
const MAX_PLACE_COLUMNS: usize = 36;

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

pub(super) fn write(page: &mut Page, analysis: &Analysis, listing: Listing) {
    let Listing { kind, cost, .. } = listing;
    let users = || analysis.processes.iter().filter_map(|process| process.memory.get(&kind));
    let moments = || analysis.processes.iter().filter_map(|process| process.moment);
    let whole = match cost {
        Cost::AtMoment => moments().map(|level| level.live_bytes[kind as usize]).fold(0, u64::saturating_add),
        Cost::Grown => net_growth(analysis, kind).1.max(cost.of(&users().map(|memory| memory.totals).sum())),
        _ => cost.of(&users().map(|memory| memory.totals).sum()),
    };
    if whole == 0 {
        return;
    }
    page.heading(&heading(analysis, listing, users().count()));
    let figure = |totals: &Totals| {
        let amount = cost.of(totals);
        let shown =
            if matches!(cost, Cost::Allocations | Cost::Temporaries) { count(amount) } else { bytes(amount) };
        let margin = analysis.sampling_of(kind).and_then(|sampling| sampling.margin(cost, totals));
        let margin = margin.map(|margin| format!("±{}  ", bytes(margin))).unwrap_or_default();
        format!("{shown:>11} {:>4}  {margin}", percent(amount, whole))
    };
    let finder = LazyCell::new(|| OwnerFinder::new(&analysis.stacks));
    let write_chain = |page: &mut Page, site: &Site| {
        if matches!(cost, Cost::Live | Cost::Reachable) && site.chain.is_some() {
            leaks::write_chain(page, analysis, &finder, site, listing.full);
        }
    };
    let (shown, more, rest) = if listing.full {
        let (sites, more, rest) = analysis.top_and_rest(kind, cost, listing.count);
        for site in &sites {
            write_site(page, analysis, &figure(&site.totals), site);
            write_chain(page, site);
        }
        (sites.len(), counted(more as u64, "smaller site"), rest)
    } else {
        let (owners, more, rest) = analysis.groups(kind, cost, listing.group_by, listing.count);
        for owner in &owners {
            let main_share = (owner.site_count > 1)
                .then(|| percent(cost.of(&owner.main_site.totals), cost.of(&owner.totals)));
            match &owner.title {
                Some(title) => write_group(page, &figure(&owner.totals), title, owner, main_share),
                None => write_owner(page, &figure(&owner.totals), owner, listing.callers, main_share),
            }
            if let Some(label) =
                analysis.labels.text(owner.main_site.label).filter(|_| listing.group_by == GroupBy::Line)
            {
                write_label(page, label);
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
    if cost.is_folded() && fold_bytes != 0 && analysis.query.filters_stacks() {
        let text = format!(
            "sites of up to {} were folded into their callers, and a filter sees only those callers",
            bytes(fold_bytes)
        );
        page.paragraph("note:", FAINT, &text);
    }
}

/// By how much the live bytes of `kind` fell and rose over the query's stretch. One of the two is 0.
fn net_growth(analysis: &Analysis, kind: Kind) -> (u64, u64) {
    let stretches = || analysis.processes.iter().filter_map(|process| process.stretch);
    let [first, last] = [0, 1]
        .map(|end| stretches().map(|it| it[end].live_bytes[kind as usize]).fold(0, u64::saturating_add));
    (first.saturating_sub(last), last.saturating_sub(first))
}

fn heading(analysis: &Analysis, Listing { kind, cost, .. }: Listing, process_count: usize) -> String {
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

/// Writes the stack of something that went wrong, under the line that says what.
pub(super) fn write_culprit(page: &mut Page, analysis: &Analysis, owner: &Owner, full: bool) {
    if full {
        write_stack(page, analysis, owner.main_site.stack);
    } else {
        write_owner(page, &" ".repeat(FIGURE_COLUMNS), owner, 3, None);
    }
}

/// Writes a group of sites that is no line, and the owner of its costliest stack, which has `main_share` of it if there are others.
fn write_group(page: &mut Page, figure: &str, title: &str, owner: &Owner, main_share: Option<String>) {
    let title = cut_start(&escape(title), page.columns().saturating_sub(width(figure)));
    page.line(format_args!("{figure}{}", styled(STRONG, title)));
    if let Some(frame) = &owner.frame {
        write_neighbour(page, "  at", frame, &path_note(main_share));
    }
}

fn path_note(share: Option<String>) -> String {
    share.map(|share| format!("  ({share} by this path)")).unwrap_or_default()
}

/// What an owner called, such as `torch (aten::linear)`.
fn via_text(via: &Via) -> String {
    let call = via.operator.map(|operator| operator.to_string()).or(via.function.map(shorten));
    match (via.library, call) {
        (library, _) if via.is_import => ["import"].into_iter().chain(library).collect::<Vec<_>>().join(" "),
        (Some(library), Some(call)) => format!("{library} ({call})"),
        (library, call) => call.or(library.map(str::to_owned)).unwrap_or_default(),
    }
}

/// Writes an owner, and the callers in its costliest stack, which has `main_share` of it if there are others.
pub(super) fn write_owner(
    page: &mut Page,
    figure: &str,
    owner: &Owner,
    callers: usize,
    main_share: Option<String>,
) {
    let driver = owner.driver.map(|api| format!("  ({} driver's)", api.name()));
    let backing = owner.main_site.backing.map(|backing| format!("  ({})", backing.name()));
    let is_caller = owner.main_site.is_branch && owner.callee.is_none();
    let backing =
        driver.or(backing).or(is_caller.then(|| "  (in smaller callees)".into())).unwrap_or_default();
    let room = page.columns().saturating_sub(width(figure) + backing.len());
    let Some(frame) = &owner.frame else { return page.line(format_args!("{figure}(no stack)")) };
    let (function, place, used) = fit(frame, room);
    // The line inside a wrapper is worth showing. Of a container or a runtime, the name is enough.
    let is_shown = |callee: &NamedFrame| {
        callers > 0 && callee.line.is_some() && !owner.callee_is_runtime && owner.via.is_none()
    };
    let wrapper = owner.callee.filter(is_shown);
    let callee = owner.callee.and_then(|callee| callee.function).filter(|_| wrapper.is_none());
    let callee = owner.via.as_ref().map(via_text).or(callee.map(shorten));
    let callee = callee.map(|callee| format!("  via {}", escape(&callee)));
    let callee = callee.filter(|callee| used + width(callee) <= room).map(|callee| styled(FAINT, callee));
    page.line(format_args!(
        "{figure}{}{place}{}{backing}",
        styled(STRONG, function),
        callee.unwrap_or_default()
    ));
    if let Some(wrapper) = &wrapper {
        write_neighbour(page, " via", wrapper, "");
    }

    // Recursion would fill the list with one function.
    let mut distinct: Vec<&NamedFrame> = Vec::new();
    for caller in &owner.callers {
        let is_new = |other: &&NamedFrame| {
            (other.function, other.line) != (caller.function, caller.line) || caller.function.is_none()
        };
        if distinct.len() < callers && distinct.iter().all(is_new) && is_new(&frame) {
            distinct.push(caller);
        }
    }
    for (index, caller) in distinct.into_iter().enumerate() {
        let note = path_note(main_share.clone().filter(|_| index == 0));
        let need = [Need::Always, Need::SecondCaller, Need::ThirdCaller][index.min(2)];
        page.optional(need, |page| write_neighbour(page, "from", caller, &note));
    }
}

/// Writes the regions that were open, if any were, under an owner.
pub(super) fn write_regions(page: &mut Page, analysis: &Analysis, path: RegionPath) {
    if path != RegionPath::default() {
        let labels = regions::path(analysis, path, page.columns() - FIGURE_COLUMNS - 12);
        page.line(format_args!("{:FIGURE_COLUMNS$}  {} {labels}", "", styled(FAINT, "in region")));
    }
}

fn write_label(page: &mut Page, label: &str) {
    let label = cut_end(&escape(label), page.columns() - FIGURE_COLUMNS - 8);
    page.line(format_args!("{:FIGURE_COLUMNS$}  {} {label}", "", styled(FAINT, "label")));
}

/// Writes a frame of an owner's stack, under the owner.
pub(super) fn write_neighbour(page: &mut Page, relation: &str, frame: &NamedFrame, note: &str) {
    let (function, place, _) =
        fit(frame, page.columns().saturating_sub(FIGURE_COLUMNS + relation.len() + 3 + width(note)));
    let (relation, note) = (styled(FAINT, relation), styled(FAINT, note));
    page.line(format_args!("{:FIGURE_COLUMNS$}  {relation} {function}{place}{note}", ""));
}

/// Writes a few words under an owner.
pub(super) fn write_remark(page: &mut Page, remark: &str) {
    let remark = cut_end(remark, page.columns() - FIGURE_COLUMNS - 2);
    page.line(format_args!("{:FIGURE_COLUMNS$}  {}", "", styled(FAINT, remark)));
}

/// A frame's function and styled place in at most `room` columns, and how many they take.
fn fit(frame: &NamedFrame, room: usize) -> (String, String, usize) {
    let Some(function) = frame.function else {
        let address = cut_start(&escape(&format!("{}+{:#x}", frame.module(), frame.offset)), room);
        return (address.clone(), String::new(), width(&address));
    };
    let place = cut_start(&escape(&place(frame)), MAX_PLACE_COLUMNS.min(room / 2));
    let function = cut_start(&escape(&shorten(function)), room.saturating_sub(width(&place) + 2));
    let used = width(&function) + 2 + width(&place);
    (function, format!("  {}", styled(PLACE, place)), used)
}

/// A frame's file and line, or else its module, in short.
pub(super) fn place(frame: &NamedFrame) -> String {
    source_line(frame, frame.file.and_then(|file| file.rsplit('/').next()))
        .unwrap_or_else(|| frame.module().split_inclusive(".so").next().unwrap_or_default().to_owned())
}

fn source_line(frame: &NamedFrame, file: Option<&str>) -> Option<String> {
    file.map(|file| frame.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
}

fn write_site(page: &mut Page, analysis: &Analysis, figure: &str, site: &Site) {
    let Totals { allocations, allocated_bytes, live_bytes, at_peak_bytes, temporaries, .. } = site.totals;
    let (all, blocks, temporaries) =
        (bytes(allocated_bytes), counted(allocations, "block"), count(temporaries));
    let driver = analysis.stacks.driver_of(site).map(|api| format!("; the {} driver's", api.name()));
    let place = site.device.map(|device| format!("; on {device}")).or(driver).unwrap_or_default();
    let held = format!("{} at the peak, {} at the end{place}", bytes(at_peak_bytes), bytes(live_bytes));
    if site.is_branch {
        page.line(format_args!("{}the smaller sites under this call", styled(STRONG, figure)));
    } else {
        page.line(format_args!(
            "{}{all} in {blocks} ({temporaries} temporary); {held}",
            styled(STRONG, figure)
        ));
    }
    write_stack(page, analysis, site.stack);
    if let Some(label) = analysis.labels.text(site.label) {
        page.line(format_args!("    {} {}", styled(FAINT, "label"), escape(label)));
    }
    if site.regions != RegionPath::default() {
        page.line(format_args!(
            "    {} {}",
            styled(FAINT, "in region"),
            regions::path(analysis, site.regions, usize::MAX)
        ));
    }
}

pub(super) fn write_stack(page: &mut Page, analysis: &Analysis, stack: StackId) {
    for frame in analysis.stacks.frames(stack) {
        let place = source_line(&frame, frame.file)
            .unwrap_or_else(|| format!("{}+{:#x}", frame.module(), frame.offset));
        let remark = match frame.found_by {
            _ if frame.inlined => styled(FAINT, " (inlined)"),
            _ if frame.tail_call => styled(FAINT, " (tail call)"),
            Unwinding::EhFrame => String::new(),
            Unwinding::DebugFrame => styled(FAINT, " (by .debug_frame)"),
            Unwinding::FramePointer => styled(FAINT, " (by frame pointer)"),
            Unwinding::Epilogue => styled(FAINT, " (by epilogue)"),
        };
        page.line(format_args!(
            "    {}  {}{remark}",
            escape(frame.function.unwrap_or("?")),
            styled(PLACE, escape(&place))
        ));
    }
    let reason = match analysis.stacks.end(stack) {
        StackEnd::Complete => return,
        StackEnd::NoUnwindInfo => "this code has no unwind tables",
        StackEnd::GeneratedCode => "generated code could not be unwound",
        StackEnd::TooDeep => "the stack is too deep",
        StackEnd::BadFrame => "the unwind tables are wrong here",
        StackEnd::NotTaken => "memline took no new stacks near a limit on memory",
    };
    page.line(styled(FAINT, format_args!("    … outer frames are missing: {reason}")));
}
