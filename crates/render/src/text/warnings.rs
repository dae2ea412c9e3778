//! The warnings and notes that end a report.

use memline_analysis::{Analysis, Warning};

use super::page::{ALERT, FAINT, Page};
use crate::terminal::escape;

pub(super) fn write(page: &mut Page, analysis: &Analysis) {
    // Failures have a section of their own.
    let mut warnings =
        analysis.warnings.iter().filter(|notice| notice.warning != Warning::FailedAllocation).peekable();
    if warnings.peek().is_some() {
        page.gap();
    }
    for notice in warnings {
        let (label, style) =
            if notice.warning.is_incomplete() { ("warning:", ALERT) } else { ("note:", FAINT) };
        page.paragraph(label, style, &escape(&notice.message));
    }
}
