//! What is lost, and who keeps what is still reachable.

use memline_analysis::{Analysis, Kind, LostOwner, OwnerFinder, Process, Root, Site, Totals, Unscanned};

use super::entries;
use super::overview::{self, naming};
use super::page::{ALERT, FAINT, Need, Page, STRONG, styled};
use super::sites::Listing;
use crate::terminal::{cut_end, escape};
use crate::units::{bytes, counted, in_blocks, percent};

/// The most steps of a chain, unless whole stacks are listed.
const MAX_STEPS: usize = 3;

/// Writes the overview's figure of what is lost, and why any of that is not known.
pub(super) fn write_total(page: &mut Page, analysis: &Analysis) {
    let (processes, mut label) = (&analysis.processes, "lost");
    let mut unscanned = Vec::from_iter(processes.iter().filter_map(|one| Some((one.scan_gap()?, one))));
    let is_any_scanned = analysis.has_leak_scan();
    if is_any_scanned {
        write_scanned_total(page, analysis);
        label = "";
    } else {
        unscanned.retain(|(cause, _)| matches!(cause, Unscanned::Because(_)));
    }
    if let Some(&(cause, process)) = unscanned.iter().min_by_key(|(cause, _)| cause) {
        let others = match unscanned.len() - 1 {
            more @ 1.. => format!(" and {more} more"),
            0 => String::new(),
        };
        let whose = if is_any_scanned { naming(analysis, "for", process) + &others } else { String::new() };
        overview::remark(page, label, &format!("not known{whose}: {}", cause.explanation()));
    }
    if let Some(process) = processes.iter().find(|process| process.unheld_threads() != 0) {
        let (threads, whose) =
            (counted(process.unheld_threads().into(), "thread"), naming(analysis, "of", process));
        overview::remark(page, "", &format!("uncertain: the scan could not stop {threads}{whose}"));
    }
}

fn write_scanned_total(page: &mut Page, analysis: &Analysis) {
    let processes = || analysis.processes.iter();
    let all: Totals = processes().map(|process| process.totals(Kind::Heap)).sum();
    let losers = || processes().filter(|process| !process.lost.is_empty());
    let mut detail = match losers().max_by_key(|process| process.totals(Kind::Heap).lost_bytes) {
        Some(worst) => {
            let whose = naming(analysis, if losers().count() > 1 { "most in" } else { "all in" }, worst);
            format!(
                " in {}{}{whose}",
                counted(all.lost_blocks, "block"),
                if whose.is_empty() { "" } else { "," }
            )
        }
        None => String::new(),
    };
    let suppressed = processes().map(Process::suppressed_lost_bytes).fold(0, u64::saturating_add);
    if suppressed != 0 {
        detail += &format!("; {} suppressed", bytes(suppressed));
    }
    let value = if all.lost_blocks == 0 { "nothing".into() } else { bytes(all.lost_bytes) };
    overview::figure(page, "lost", &value, &detail);
}

/// Says why there is no list of what is lost or still reachable, which was asked for.
pub(super) fn write_absence(page: &mut Page, analysis: &Analysis) {
    if let Some(cause) = analysis.why_no_leak_scan() {
        page.gap();
        page.paragraph("No leak scan:", ALERT, cause.explanation());
    }
}

/// Writes the owners of directly lost blocks, each with what hangs from those.
pub(super) fn write(page: &mut Page, analysis: &Analysis, Listing { count, callers, full, .. }: Listing) {
    let whole = analysis.processes.iter().map(|process| process.totals(Kind::Heap)).sum::<Totals>();
    if whole.lost_blocks == 0 {
        return;
    }
    let filtered = if analysis.query.filters_stacks() { " (filtered)" } else { "" };
    page.heading(&format!("Lost: no pointer leads to these blocks{filtered}"));
    let (finder, lost) = (OwnerFinder::new(&analysis.stacks), analysis.selected_lost());
    let owners = if full {
        LostOwner::group(lost, |stack| (stack, 0))
    } else {
        LostOwner::group(lost, |stack| finder.path(stack, callers))
    };
    let figure = |amount| format!("{:>11} {:>4}  ", bytes(amount), percent(amount, whole.lost_bytes));
    let (shown, rest) = owners.split_at(count.min(owners.len()));
    for (index, owner) in shown.iter().enumerate() {
        let amount = owner.totals().lost_bytes;
        if full {
            write_whole_stacks(page, analysis, &figure(amount), owner);
            continue;
        }
        let main_share = (owner.main_bytes < amount).then(|| percent(owner.main_bytes, amount));
        entries::write_owner(page, &figure(amount), &finder.describe(owner.direct), callers, main_share);
        entries::write_regions(page, analysis, owner.direct.regions);
        let need = if index == 0 { Need::Always } else { Need::SecondCaller };
        page.optional(need, |page| write_parts(page, &finder, owner, count));
    }
    if !rest.is_empty() {
        let sum = rest.iter().map(LostOwner::totals).sum::<Totals>().lost_bytes;
        let more = counted(rest.len() as u64, if full { "smaller site" } else { "smaller owner" });
        page.line(styled(FAINT, format_args!("{}{more}", figure(sum))));
    } else if shown.is_empty() {
        page.line("  no site matches");
    }
}

fn part(totals: Totals, how: &str) -> String {
    format!("{} {how}", in_blocks(totals.lost_bytes, totals.lost_blocks))
}

/// Writes how much of `owner` is lost directly, and the `most` largest owners of what hangs from that.
fn write_parts(page: &mut Page, finder: &OwnerFinder, owner: &LostOwner, most: usize) {
    if owner.direct.totals.lost_blocks != 0 {
        let need = if owner.indirect.is_empty() { Need::ThirdCaller } else { Need::Always };
        page.optional(need, |page| entries::write_remark(page, &part(owner.direct.totals, "directly")));
    }
    let (shown, rest) = owner.indirect.split_at(most.min(owner.indirect.len()));
    for &site in shown {
        write_step(page, finder, &part(site.totals, "indirectly, from"), site, "");
    }
    if !rest.is_empty() {
        let how = format!("indirectly, from {}", counted(rest.len() as u64, "smaller owner"));
        entries::write_remark(page, &part(rest.iter().map(|site| site.totals).sum(), &how));
    }
}

fn write_whole_stacks(page: &mut Page, analysis: &Analysis, figure: &str, owner: &LostOwner) {
    page.line(format_args!("{}{}", styled(STRONG, figure), part(owner.direct.totals, "lost directly")));
    entries::write_stack(page, analysis, owner.direct.stack);
    for site in &owner.indirect {
        page.line(format_args!(
            "{:1$}{2}",
            "",
            entries::FIGURE_COLUMNS,
            part(site.totals, "lost indirectly")
        ));
        entries::write_stack(page, analysis, site.stack);
    }
}

fn write_step(page: &mut Page, finder: &OwnerFinder, relation: &str, site: Site, note: &str) {
    match finder.describe(site).frame {
        Some(frame) => entries::write_neighbour(page, relation, &frame, note),
        None => entries::write_remark(page, &format!("{relation} (no stack){note}")),
    }
}

/// Writes who keeps the blocks of `site`, if they are still reachable. A `full` chain has every step that is known.
pub(super) fn write_chain(
    page: &mut Page,
    analysis: &Analysis,
    finder: &OwnerFinder,
    site: &Site,
    full: bool,
) {
    let Some(chain) = analysis.chain_of(site) else { return };
    let root = escape(&chain.root.to_string());
    if let Root::Mapping(stack) = chain.root {
        write_step(page, finder, &format!("kept by {root} from"), Site::bare(Kind::Mapped, stack), "");
    } else {
        let room =
            if full { usize::MAX } else { page.columns() - entries::FIGURE_COLUMNS - "  kept by ".len() };
        let (indent, relation) = (entries::FIGURE_COLUMNS, styled(FAINT, "kept by"));
        page.line(format_args!("{:indent$}  {relation} {}", "", cut_end(&root, room)));
    }
    let (steps, more) = chain.steps(finder, if full { usize::MAX } else { MAX_STEPS });
    page.optional(Need::Steps, |page| {
        for (stack, blocks) in steps {
            let note = if blocks == 1 { String::new() } else { format!("  ({blocks} blocks)") };
            write_step(page, finder, "through", Site::bare(Kind::Heap, stack), &note);
        }
        if more != 0 {
            entries::write_remark(page, &format!("through {}", counted(more.into(), "more block")));
        }
    });
}
