//! Shows the worst-case path from an entry, and what keeps its figure from being certain.

use std::cmp::Reverse;

use memline_frames::{Function, Report, Share, Step};

use super::rows::{self, Row, function_name, some_of};
use crate::terminal::{cut_start, escape};
use crate::text::page::{ALERT, Page};
use crate::units::{count, counted};

const PATHS_ON_A_SCREEN: usize = 3;

/// The steps that the paths on a screen share between them.
const STEPS_ON_A_SCREEN: usize = 12;

/// Returns how many of the entries it showed. With `top`, paths and causes are whole.
pub(super) fn write(page: &mut Page, report: &Report, entries: &[&Function], top: Option<usize>) -> usize {
    let shown = entries.len().min(top.unwrap_or(PATHS_ON_A_SCREEN));
    for entry in &entries[..shown] {
        let name = cut_start(&function_name(&entry.name), page.columns() - 45);
        let at_least = if entry.unknown.is_empty() { "" } else { "at least " };
        page.heading(&format!("Worst case from {name}: {at_least}{} bytes", count(entry.worst_case_bytes)));
        let most = if top.is_some() { usize::MAX } else { STEPS_ON_A_SCREEN / shown };
        rows::write(page, &abridge(report, &report.analysis.path(entry), most));
        if top.is_some() || shown == 1 {
            write_causes(page, report, entry, top.is_some());
        } else if !entry.unknown.is_empty() {
            let kinds: Vec<_> = entry.unknown.iter().map(|kind| kind.name()).collect();
            page.paragraph("  unknown:", ALERT, &format!("{}; --top all says where", kinds.join(", ")));
        }
    }
    shown
}

fn write_causes(page: &mut Page, report: &Report, entry: &Function, is_whole: bool) {
    for &kind in &entry.unknown {
        let causes = report.analysis.causes(entry, kind).into_iter();
        // Whole names can be pasted into an assume file.
        let text = if is_whole {
            causes.map(escape).collect::<Vec<_>>().join(", ")
        } else {
            some_of(&causes.map(function_name).collect::<Vec<_>>(), page.columns() - 28)
        };
        page.paragraph(&format!("  {:10}", format!("{}:", kind.name())), ALERT, &text);
    }
}

/// Keeps the largest steps that fit in `most` rows, and sums each run of the others in a row of its own.
fn abridge(report: &Report, steps: &[Step], most: usize) -> Vec<Row> {
    let mut is_kept = vec![steps.len() <= most; steps.len()];
    if steps.len() > most {
        let mut by_size: Vec<_> = (0..steps.len()).collect();
        by_size.sort_by_key(|&index| Reverse(steps[index].bytes));
        for index in by_size.into_iter().take(most) {
            is_kept[index] = true;
            if is_kept.chunk_by(|a, b| !a && !b).count() > most {
                is_kept[index] = false;
            }
        }
    }
    let steps: Vec<_> = steps.iter().zip(is_kept).collect();
    (steps.chunk_by(|a, b| !a.1 && !b.1))
        .map(|run| match run {
            [(step, _)] => row(report, step),
            _ => Row {
                bytes: run.iter().map(|(step, _)| step.bytes).sum(),
                name: format!("… {}", counted(run.len() as u64, "smaller call")),
                ..Row::default()
            },
        })
        .collect()
}

fn row(report: &Report, step: &Step) -> Row {
    let mut row = match step.function {
        Some(function) => Row::of(report, function, step.bytes, function.is_dynamic && step.bytes > 0),
        None => Row { bytes: step.bytes, name: function_name(step.name), ..Row::default() },
    };
    let remark = match step.share {
        Share::Frame => return row,
        Share::FrameAndRedZone => "with the red zone",
        Share::TailCall => "tail call",
        Share::Recursion => "recursion to the assumed depth",
        Share::Assumed => "assumed",
    };
    row.remarks.push(remark.to_owned());
    row
}
