//! The list of failed allocations.

use memline_analysis::Analysis;

use super::devices;
use super::entries::{FIGURE_COLUMNS, write_culprit, write_regions};
use super::page::{ALERT, FAINT, Page, styled};
use crate::units::{bytes, counted};

/// Writes the `top` largest refused requests.
pub(super) fn write(page: &mut Page, analysis: &Analysis, top: usize, full: bool) {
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
