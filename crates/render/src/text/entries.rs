//! One entry of a list: an owner with its callers, a group, or a site with its whole stack.

use memline_analysis::{Analysis, NamedFrame, Owner, RegionPath, Site, StackEnd, StackId, Totals, Unwinding};
use memline_symbols::spelling::shorten;

use super::page::{FAINT, Need, PLACE, Page, STRONG, styled};
use super::regions;
use crate::terminal::{cut_end, cut_start, escape, width};
use crate::units::{bytes, count, counted};

/// The columns that an entry's figure and share take.
pub(super) const FIGURE_COLUMNS: usize = 18;

/// Writes the stack of something that went wrong, under the line that says what.
pub(super) fn write_culprit(page: &mut Page, analysis: &Analysis, owner: &Owner, full: bool) {
    if full {
        write_stack(page, analysis, owner.main_site.stack);
    } else {
        write_owner(page, &" ".repeat(FIGURE_COLUMNS), owner, 3, None);
    }
}

/// Writes a group of lines, and its costliest line, which has `main_share` of it if there are others.
pub(super) fn write_group(
    page: &mut Page,
    figure: &str,
    owner: &Owner,
    main_share: Option<String>,
    callers: usize,
) {
    let room = page.columns().saturating_sub(width(figure));
    let (title, place) = match (&owner.title, owner.frame) {
        (None, Some(frame)) => {
            let (function, place, _) = fit(page, &NamedFrame { line: None, ..frame }, room);
            (function, place)
        }
        (title, _) => (cut_start(&escape(title.as_deref().unwrap_or_default()), room), String::new()),
    };
    page.line(format_args!("{figure}{}{place}", styled(STRONG, title)));
    if let Some(frame) = owner.frame.as_ref().filter(|_| callers > 0) {
        write_neighbour(
            page,
            "  at",
            frame,
            &main_share.map(|share| format!("  ({share} on this line)")).unwrap_or_default(),
        );
    }
    if let Some(caller) = owner.callers.first().filter(|_| callers > 1 && owner.title.is_none()) {
        page.optional(Need::SecondCaller, |page| write_neighbour(page, "from", caller, ""));
    }
}

pub(super) fn path_note(share: Option<String>) -> String {
    share.map(|share| format!("  ({share} by this path)")).unwrap_or_default()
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
    let (function, place, used) = fit(page, frame, room);
    // The line inside a wrapper is worth showing. Of a container or a runtime, the name is enough.
    let is_shown = |callee: &NamedFrame| {
        callers > 0 && callee.line.is_some() && !owner.callee_is_runtime && owner.via.is_none()
    };
    let wrapper = owner.callee.filter(is_shown);
    let callee =
        owner.via_text().filter(|_| wrapper.is_none()).map(|callee| format!("  via {}", escape(&callee)));
    let below = callee.clone().filter(|callee| used + width(callee) > room && callers > 0);
    let callee = callee.filter(|callee| used + width(callee) <= room).map(|callee| styled(FAINT, callee));
    page.line(format_args!(
        "{figure}{}{place}{}{backing}",
        styled(STRONG, function),
        callee.unwrap_or_default()
    ));
    if let Some(callee) = below.as_deref().and_then(|text| text.strip_prefix("  via ")) {
        let callee = cut_start(callee, page.columns() - FIGURE_COLUMNS - 7);
        page.optional(Need::SecondCaller, |page| write_remark(page, &format!(" via {callee}")));
    }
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

pub(super) fn write_label(page: &mut Page, label: &str) {
    let label = cut_end(&escape(label), page.columns() - FIGURE_COLUMNS - 8);
    page.line(format_args!("{:FIGURE_COLUMNS$}  {} {label}", "", styled(FAINT, "label")));
}

/// Writes a frame of an owner's stack, under the owner.
pub(super) fn write_neighbour(page: &mut Page, relation: &str, frame: &NamedFrame, note: &str) {
    let (function, place, _) =
        fit(page, frame, page.columns().saturating_sub(FIGURE_COLUMNS + relation.len() + 3 + width(note)));
    let (relation, note) = (styled(FAINT, relation), styled(FAINT, note));
    page.line(format_args!("{:FIGURE_COLUMNS$}  {relation} {function}{place}{note}", ""));
}

/// Writes a few words under an owner.
pub(super) fn write_remark(page: &mut Page, remark: &str) {
    let remark = cut_end(remark, page.columns() - FIGURE_COLUMNS - 2);
    page.line(format_args!("{:FIGURE_COLUMNS$}  {}", "", styled(FAINT, remark)));
}

/// A frame's function and styled place in at most `room` columns, and how many they take.
fn fit(page: &Page, frame: &NamedFrame, room: usize) -> (String, String, usize) {
    let Some(function) = frame.function else {
        let address = cut_start(&escape(&format!("{}+{:#x}", frame.module(), frame.offset)), room);
        return (address.clone(), String::new(), width(&address));
    };
    let place = cut_start(&escape(&place(frame)), page.place_columns().min(room / 2));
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

pub(super) fn write_site(page: &mut Page, analysis: &Analysis, figure: &str, site: &Site) {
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
