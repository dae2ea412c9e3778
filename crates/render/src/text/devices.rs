//! Accelerators: the peak of each kind, each device, and who held memory when a request was refused.

use std::cmp::Reverse;

use memline_analysis::{Analysis, Device, Failure, Kind, Process};

use super::entries::{FIGURE_COLUMNS, write_owner, write_regions};
use super::overview::{figure, naming};
use super::page::{ALERT, FAINT, Page, styled};
use crate::terminal::{cut_end, escape};
use crate::units::{bytes, counted, percent};

/// `level-zero 10`.
const ID_COLUMNS: usize = 13;

/// The kinds that make up `gpu`.
pub(super) fn kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.into_iter().filter(|&kind| kind != Kind::Gpu && Kind::Gpu.includes(kind))
}

/// Writes the highest peaks of accelerator memory and of tensors, as lines of the overview.
pub(super) fn write_peaks(page: &mut Page, analysis: &Analysis) {
    write_gpu_peak(page, analysis);
    let peak = |process: &&Process| process.totals(Kind::Tensor).at_peak_bytes;
    if let Some(process) = analysis.processes.iter().max_by_key(peak).filter(|process| peak(process) != 0) {
        figure(page, "tensor peak", &bytes(peak(&process)), &naming(analysis, "in", process));
    }
}

fn write_gpu_peak(page: &mut Page, analysis: &Analysis) {
    let users = analysis.processes.iter().filter(|process| process.memory.contains_key(&Kind::Gpu));
    let Some(process) = users.max_by_key(|process| process.totals(Kind::Gpu).at_peak_bytes) else { return };
    let (peak, of_kind) =
        (process.totals(Kind::Gpu).at_peak_bytes, |kind| process.totals(kind).at_peak_bytes);
    let used: Vec<_> = kinds().filter(|kind| process.memory.contains_key(kind)).collect();
    // Each device lists the lesser kinds.
    let large: Vec<_> = used.iter().copied().filter(|&kind| of_kind(kind) > peak / 100).collect();
    let parts = match (&used[..], &large[..]) {
        ([only], _) => format!(", all {}", only.name()),
        (_, [main]) => format!(", nearly all {}", main.name()),
        _ => format!("; peaks of {}", peaks(|kind| large.contains(&kind).then(|| of_kind(kind)))),
    };
    figure(page, "gpu peak", &bytes(peak), &(naming(analysis, "in", process) + &parts));
}

fn peaks(peak: impl Fn(Kind) -> Option<u64>) -> String {
    let parts: Vec<_> =
        kinds().filter_map(|kind| Some(format!("{} {}", bytes(peak(kind)?), kind.name()))).collect();
    parts.join(", ")
}

/// Writes the `top` devices with the highest peaks.
pub(super) fn write(page: &mut Page, analysis: &Analysis, top: usize) {
    let peak = |device: &Device, kind| Some(device.memory.get(&kind)?.totals.at_peak_bytes);
    // Without a driver's calls, only the framework tells of its cache.
    let total = |device: &Device| {
        peak(device, Kind::Gpu).or(device.reserved_peak_bytes).or(peak(device, Kind::Tensor))
    };
    let processes = analysis.processes.iter();
    let mut all: Vec<_> =
        processes.flat_map(|process| process.devices.iter().map(move |device| (process, device))).collect();
    if all.is_empty() {
        return;
    }
    all.sort_by_key(|(_, device)| Reverse(total(device)));
    page.heading("Peaks on each device");
    for (process, device) in all.iter().take(top) {
        let name = match device.id.index {
            Some(_) => escape(device.name.as_deref().unwrap_or_default()),
            None => "no one device".into(),
        };
        let (total, id) = (bytes(total(device).unwrap_or(0)), device.id.to_string());
        let line = format!("{total:>11}       {id:ID_COLUMNS$} {name}{}", naming(analysis, "in", process));
        page.line(cut_end(&line, page.columns()));
        let driver = device.driver.map(|used| {
            let (all, rest) = (bytes(used.bytes), used.unexplained_bytes());
            format!(
                "the driver held {all}, of which {} ({}) is in no site",
                bytes(rest),
                percent(rest, used.bytes)
            )
        });
        let tensors = peak(device, Kind::Tensor).map(|used| match device.reserved_peak_bytes {
            Some(reserved) => format!(
                "tensors took at most {} of the {} that their cache reserved; {} ({}) was idle or in fragments",
                bytes(used),
                bytes(reserved),
                bytes(reserved.saturating_sub(used)),
                percent(reserved.saturating_sub(used), reserved)
            ),
            None => format!("tensors took at most {} of it", bytes(used)),
        });
        let details = [
            (kinds().filter_map(|kind| peak(device, kind)).count() > 1)
                .then(|| peaks(|kind| peak(device, kind))),
            tensors,
            device.graph_peak_bytes.map(|reserved| format!("graphs reserved {} more", bytes(reserved))),
            driver,
        ];
        for detail in details.into_iter().flatten() {
            page.paragraph(&" ".repeat(FIGURE_COLUMNS + 1), FAINT, &detail);
        }
    }
    if let Some(more @ 1..) = all.len().checked_sub(top) {
        page.line(styled(FAINT, format_args!("{:FIGURE_COLUMNS$}and {}", "", counted(more as u64, "other"))));
    }
}

/// The largest request that a framework refused, if it refused any.
pub(super) fn exhaustion(analysis: &Analysis) -> Option<&Failure> {
    analysis.failures.iter().find(|failure| failure.kind == Kind::Tensor)
}

/// Writes the opening of the report of a framework that ran out of memory: the request, and the `top` owners of the rest.
pub(super) fn write_exhaustion(page: &mut Page, analysis: &Analysis, top: usize) {
    let Some(failure) = exhaustion(analysis) else { return };
    let place = failure.device.map(|device| format!(" on {device}")).unwrap_or_default();
    let times = if failure.count > 1 {
        format!(", the largest of {}", counted(failure.count, "request"))
    } else {
        String::new()
    };
    page.gap();
    page.line(styled(
        ALERT,
        format_args!("Out of memory{place}: a tensor of {} was refused{times}", bytes(failure.largest_bytes)),
    ));
    write_owner(page, &format!("{:>16}  ", "asked for by"), &analysis.owners_of([failure.stack])[0], 2, None);
    write_regions(page, analysis, failure.regions);
    write_holders(page, analysis, failure, top);
    page.gap();
}

/// Writes the `top` owners that held the most when the request was refused.
pub(super) fn write_holders(page: &mut Page, analysis: &Analysis, failure: &Failure, top: usize) {
    let Some(holders) = failure.holders else { return };
    let cache = holders
        .reserved_bytes
        .map(|reserved| format!(", in a cache of {}", bytes(reserved)))
        .unwrap_or_default();
    let held =
        format!("{} of {} memory was held then{cache}", bytes(holders.live_bytes), failure.kind.name());
    let by = if holders.live_bytes == 0 { "" } else { ", by" };
    page.line(styled(FAINT, format_args!("{:FIGURE_COLUMNS$}{held}{by}", "")));
    let share = |held| format!("{:>11} {:>4}  ", bytes(held), percent(held, holders.live_bytes));
    let mut rest = holders.live_bytes;
    for owner in analysis.holding_owners(&holders).iter().take(top) {
        rest = rest.saturating_sub(owner.totals.live_bytes);
        write_owner(page, &share(owner.totals.live_bytes), owner, 0, None);
    }
    if rest != 0 {
        page.line(styled(FAINT, format_args!("{}smaller sites", share(rest))));
    }
}
