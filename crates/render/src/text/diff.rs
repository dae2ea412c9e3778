//! What changed between two profiles or two ELF files, for a terminal.

use memline_gate::{Diff, FrameDiff, OwnerChange, ProgramDiff};
use memline_symbols::spelling::shorten;

use super::check::write_locations;
use super::page::{ALERT, FAINT, Page, STRONG, styled};
use crate::gate::{
    OWNER_COLUMNS, amount, difference, frame_figures, largest_frames, nameless_functions, owner_figures,
    part_name, share,
};
use crate::terminal::{cut_end, cut_start, escape};
use crate::units::counted;

/// The columns that a figure's numbers take.
const FIGURE_COLUMNS: usize = 46;

/// The changes between two profiles.
pub fn report(diff: &Diff, columns: usize) -> String {
    let mut page = Page::new(columns);
    diff.doubts.iter().for_each(|doubt| page.paragraph("incomplete:", ALERT, &escape(&doubt.message)));
    for (index, program) in diff.programs.iter().enumerate() {
        if index != 0 || !diff.doubts.is_empty() {
            page.gap();
        }
        write_program(&mut page, program);
    }
    if diff.programs.is_empty() {
        page.line("Nothing changed.");
    }
    page.finish()
}

fn write_program(page: &mut Page, program: &ProgramDiff) {
    let remark = match (&program.old_name, &program.new_name) {
        (Some(old), Some(new)) if old != new => format!(" (was {old})"),
        (None, _) => " (only in the new profile)".into(),
        (_, None) => " (only in the old profile)".into(),
        _ => String::new(),
    };
    page.line(styled(STRONG, cut_end(&escape(&format!("{}{remark}", program.name())), page.columns())));
    if !program.figures.is_empty() {
        page.line(styled(FAINT, format_args!("{:>11}{:>11}{:>13}", "old", "new", "change")));
    }
    for figure in &program.figures {
        let (is_count, old, new) = (figure.part.is_count(), figure.old.unwrap_or(0), figure.new.unwrap_or(0));
        let [before, after] =
            [figure.old, figure.new].map(|side| side.map_or("none".into(), |side| amount(is_count, side)));
        let name = cut_end(&part_name(&figure.part), page.columns() - FIGURE_COLUMNS);
        page.line(format_args!(
            "{before:>11}{after:>11}{:>13} {:>8}  {name}",
            difference(is_count, old, new),
            share(old, new)
        ));
    }
    let mut owners: Vec<_> = program.owners.iter().collect();
    // The kind with the weightiest change comes first.
    owners.sort_by_key(|owner| program.owners.iter().position(|first| first.kind == owner.kind));
    owners.chunk_by(|one, other| one.kind == other.kind).for_each(|owners| write_owners(page, owners));
    write_omitted(page, program.omitted_owners);
}

/// Writes `owners`, which are of one kind, with a column for each figure that changed in any.
fn write_owners(page: &mut Page, owners: &[&OwnerChange]) {
    let figures: Vec<_> = owners.iter().map(|owner| owner_figures(owner)).collect();
    let row = |word: &str, cells: [&str; 5]| {
        let widths =
            (0..cells.len()).map(|column| figures.iter().map(|cells| cells[column].len()).max().unwrap_or(0));
        let cells = widths.zip(cells).zip(OWNER_COLUMNS).filter(|&((width, _), _)| width != 0);
        let cells = cells.map(|((width, cell), heading)| format!("{cell:>0$}", 2 + width.max(heading.len())));
        format!("{word:7}{}  ", String::from_iter(cells))
    };
    page.gap();
    page.line(styled(FAINT, row(owners[0].kind.name(), OWNER_COLUMNS).trim_end()));
    for (owner, cells) in owners.iter().zip(&figures) {
        write_locations(
            page,
            &row(owner.change.name(), cells.each_ref().map(String::as_str)),
            &owner.locations,
            1,
            ["", ""],
        );
    }
}

fn write_omitted(page: &mut Page, count: usize) {
    if count != 0 {
        page.line(styled(
            FAINT,
            format_args!("and {}; --top all lists them", counted(count as u64, "smaller change")),
        ));
    }
}

/// The changes between two ELF files.
pub fn frame_report(diff: &FrameDiff, columns: usize) -> String {
    let mut page = Page::new(columns);
    match diff.functions.len() + diff.omitted_functions {
        0 => page.line("No frame changed."),
        _ => page.line(styled(
            FAINT,
            format_args!("{:7}{:>14}{:>14}{:>11}  frame, in bytes", "", "old", "new", "change"),
        )),
    }
    for frame in &diff.functions {
        let [old, new, change] = frame_figures(frame);
        let name = cut_start(&escape(&shorten(&frame.function)), page.columns() - 48);
        page.line(format_args!(
            "{:7}{old:>14}{new:>14}{change:>11}  {}",
            frame.change().name(),
            styled(STRONG, name)
        ));
    }
    write_omitted(&mut page, diff.omitted_functions);
    page.line(largest_frames(diff));
    nameless_functions(diff).into_iter().for_each(|note| page.paragraph("note:", FAINT, &note));
    page.finish()
}
