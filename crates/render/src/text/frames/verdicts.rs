//! States the answer of each gate, and what to do when there is none.

use memline_frames::{Function, LimitCheck, Report, Verdict};

use super::rows::{function_name, some_of};
use crate::text::page::{ALERT, FAILED, PASSED, Page};
use crate::units::{count, counted};

pub(super) fn stops_max(report: &Report, entry: &Function) -> bool {
    report
        .max
        .as_ref()
        .is_some_and(|gate| entry.worst_case_bytes > gate.limit_bytes || !entry.unknown.is_empty())
}

pub(super) fn write(page: &mut Page, report: &Report) {
    if report.verdict().is_some() {
        page.gap();
    }
    if let Some(gate) = &report.limit {
        let advice = "Give the most that each adds at run time under [dynamic] in an --assume file.";
        write_gate(page, gate, "--limit", "frame", advice);
    }
    if let Some(gate) = &report.max {
        let advice = match report.entries[..] {
            [] => "Name the functions that matter with --entry.",
            _ => "Supply the missing facts with --assume; `memline frames --help` shows how.",
        };
        write_gate(page, gate, "--max", "worst case", advice);
    }
}

fn write_gate(page: &mut Page, gate: &LimitCheck, option: &str, noun: &str, advice: &str) {
    let limit = format!("{option} of {} bytes", count(gate.limit_bytes));
    let subject = |number: usize| {
        format!("{} {}", counted(number as u64, noun), if number == 1 { "is" } else { "are" })
    };
    let names = |functions: &[&Function]| {
        some_of(&functions.iter().map(|function| function_name(&function.name)).collect::<Vec<_>>(), 36)
    };
    match gate.verdict() {
        Verdict::Within => {
            page.paragraph("ok:", PASSED, &format!("{} within the {limit}", subject(gate.checked)))
        }
        Verdict::Over => {
            let text = format!("{} over the {limit}: {}", subject(gate.over.len()), names(&gate.over));
            page.paragraph("over:", FAILED, &text);
        }
        Verdict::Unknown => {}
    }
    if !gate.unknown.is_empty() {
        let (subject, names) = (subject(gate.unknown.len()), names(&gate.unknown));
        page.paragraph(
            "could not tell:",
            ALERT,
            &format!("{subject} not known to be within the {limit}: {names}. {advice}"),
        );
    }
}
