//! The text of `memline frames`: the largest frames, the worst-case paths, and last the verdicts.

mod paths;
mod rows;
mod verdicts;

use memline_frames::{Function, Report};

use self::rows::{Row, file_name};
use super::page::{FAINT, Page, STRONG, styled};
use crate::terminal::escape;
use crate::units::{count, counted};

/// The report, for a terminal of `columns`. Without `top`, each list is cut so that all fit a screen.
pub fn report(report: &Report, top: Option<usize>, columns: usize) -> String {
    let mut page = Page::new(columns);
    let files: &[_] = report.analysis.files();
    let subject = match files {
        [only] => file_name(only),
        _ => counted(files.len() as u64, "file"),
    };
    let functions = counted(report.analysis.functions().len() as u64, "function");
    page.line(format_args!("{}: {functions}", styled(STRONG, subject)));

    // Without entries, the function that decides `--max` is the one worth explaining.
    let decisive = report.max.iter().flat_map(|gate| gate.over.iter().chain(&gate.unknown)).copied();
    let mut entries: Vec<_> = decisive.take(if report.entries.is_empty() { 1 } else { usize::MAX }).collect();
    entries.extend(report.entries.iter().filter(|entry| !verdicts::stops_max(report, entry)));

    let fits = if entries.is_empty() { 10 } else { 3 };
    let wanted = report.limit.as_ref().map_or(0, |gate| gate.over.len()).clamp(fits, 10);
    write_frames(&mut page, report, top.unwrap_or(wanted));
    if report.entries.is_empty() && (report.limit.is_none() || report.max.is_some()) {
        let deepest = report.ranked_by(|function| function.worst_case_bytes);
        write_worst_cases(&mut page, report, "Deepest worst cases", &deepest, top.unwrap_or(5));
    }
    let detailed = paths::write(&mut page, report, &entries, top);
    write_worst_cases(&mut page, report, "Other entries", &entries[detailed..], top.map_or(4, |_| 0));
    write_notes(&mut page, report);
    verdicts::write(&mut page, report);
    page.finish()
}

fn write_frames(page: &mut Page, report: &Report, top: usize) {
    let functions = report.ranked_by(|function| function.frame_bytes);
    let limit = report.limit.as_ref().map(|gate| gate.limit_bytes);
    let row = |function: &&Function| {
        let mut row = Row::of(report, function, function.frame_bytes, function.is_dynamic).held_to(limit);
        row.remarks.extend(function.is_dynamic.then(|| "dynamic".to_owned()));
        row.remarks.extend((!function.has_unwind_info).then(|| "no unwind information".to_owned()));
        row
    };
    write_list(page, "Largest frames", functions.iter().take(top).map(row).collect(), functions.len());
}

fn write_worst_cases(page: &mut Page, report: &Report, title: &str, functions: &[&Function], top: usize) {
    let max = report.max.as_ref().map(|gate| gate.limit_bytes);
    let row = |function: &&Function| {
        let mut row =
            Row::of(report, function, function.worst_case_bytes, !function.unknown.is_empty()).held_to(max);
        row.remarks.extend(function.unknown.iter().map(|kind| kind.name().to_owned()));
        row
    };
    write_list(page, title, functions.iter().take(top).map(row).collect(), functions.len());
}

fn write_list(page: &mut Page, title: &str, rows: Vec<Row>, total: usize) {
    if total == 0 {
        return;
    }
    page.heading(&format!("{title}, in bytes"));
    rows::write(page, &rows);
    let more =
        (total > rows.len()).then(|| format!("{} more with --top all", count((total - rows.len()) as u64)));
    let legend = rows.iter().any(|row| row.is_lower_bound).then(|| "+ marks a lower bound".to_owned());
    let footer: Vec<_> = more.into_iter().chain(legend).collect();
    if !footer.is_empty() {
        page.line(styled(FAINT, format_args!("  {}", footer.join("; "))));
    }
}

fn write_notes(page: &mut Page, report: &Report) {
    let stripped: Vec<_> =
        report.analysis.files().iter().filter(|file| file.lacks_names).map(file_name).collect();
    let mut notes: Vec<_> = report.analysis.notes().iter().map(|note| escape(note)).collect();
    if !stripped.is_empty() {
        notes.push(format!(
            "without a debug file, only the exports of {} have names",
            rows::some_of(&stripped, 40)
        ));
    }
    if !notes.is_empty() {
        page.gap();
    }
    for note in notes {
        page.paragraph("note:", FAINT, &note);
    }
}
