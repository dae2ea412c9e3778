//! Draws memory over time, and names the sites that grow steadily.

use std::collections::{BTreeSet, HashMap};

use memline_analysis::{Analysis, Growth, Kind, Point, Process, Site};

use super::entries::{FIGURE_COLUMNS, write_owner, write_regions, write_remark};
use super::job;
use super::overview::naming;
use super::page::{ALERT, FAINT, PLACE, Page, styled};
use crate::terminal::{cut_end, escape};
use crate::units::{bytes, time};

const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Fewer points than this make no picture.
const MIN_POINTS: usize = 5;
const MAX_COLUMNS: usize = 64;

/// Draws a line for each series of the largest process, each scaled to its own peak.
pub(super) fn write(page: &mut Page, analysis: &Analysis) {
    let Some(process) = analysis.main_process().filter(|process| process.timeline.len() >= MIN_POINTS) else {
        return;
    };
    let end_ns = process.timeline.last().map_or(0, |point| point.at_ns);
    page.heading(&format!(
        "Timeline{}, {} to {}",
        naming(analysis, "of", process),
        time(process.timeline_start_ns),
        time(end_ns)
    ));
    let label_columns = process.memory.keys().map(|kind| kind.name().len()).fold(6, usize::max);
    let columns = (page.columns() - label_columns - 15).min(MAX_COLUMNS);
    let mut draw = |label: &str, value: &dyn Fn(&Point) -> u64| {
        let heights = resample(process, columns, value);
        if let Some(peak @ 1..) = heights.iter().copied().max() {
            let level = |&height: &u64| LEVELS[(u128::from(height) * 8).div_ceil(peak.into()) as usize];
            page.line(format_args!(
                "  {label:label_columns$} {} {:>10}",
                styled(PLACE, heights.iter().map(level).collect::<String>()),
                bytes(peak)
            ));
        }
    };
    Kind::ALL.into_iter().for_each(|kind| draw(kind.name(), &|point| point.bytes[kind as usize]));
    draw("RSS", &|point| point.rss_bytes.unwrap_or(0));
}

/// The highest value in each of `columns` equal stretches. A point covers the time since the one before.
fn resample(process: &Process, columns: usize, value: &dyn Fn(&Point) -> u64) -> Vec<u64> {
    let (start_ns, end_ns) =
        (process.timeline_start_ns, process.timeline.last().map_or(0, |point| point.at_ns));
    let column = |at_ns: u64| {
        (at_ns.saturating_sub(start_ns) as f64 / end_ns.saturating_sub(start_ns).max(1) as f64
            * columns as f64) as usize
    };
    let (mut heights, mut next) = (vec![0; columns], 0);
    for point in &process.timeline {
        let last = column(point.at_ns).min(columns - 1);
        heights[next.min(last)..=last].iter_mut().for_each(|height| *height = value(point).max(*height));
        next = last + 1;
    }
    heights
}

/// Writes the `top` sites that grew fastest. In a job each is listed once, for its fastest rank.
pub(super) fn write_growth(page: &mut Page, analysis: &Analysis, top: usize) {
    let (mut fastest, mut ranks) = (Vec::<&Growth>::new(), HashMap::<_, BTreeSet<u32>>::new());
    let key = |site: Site| (site.kind, site.stack, site.regions);
    // The opening has those of the processes that it is about.
    for growth in analysis
        .growth
        .iter()
        .filter(|growth| analysis.kill.is_none_or(|kill| !kill.is_about(growth.process)))
    {
        let rank = analysis.processes[growth.process].rank.filter(|_| analysis.whole_job().is_some());
        let others = ranks.entry(key(growth.site)).or_default();
        fastest.extend((rank.is_none() || others.is_empty()).then_some(growth));
        others.extend(rank);
    }
    let growing = || fastest.iter().take(top);
    if growing().next().is_some() {
        page.gap();
        page.line(styled(ALERT, "Growing steadily"));
    }
    for (growth, mut owner) in growing().zip(analysis.owners_of(growing().map(|growth| growth.site.stack))) {
        owner.main_site = growth.site;
        write_owner(
            page,
            &format!("{:>16}  ", format!("+{}/s", bytes(growth.bytes_per_second()))),
            &owner,
            1,
            None,
        );
        write_regions(page, analysis, growth.site.regions);
        if growth.site_count > 1 {
            write_remark(page, &format!("over {} call stacks", growth.site_count));
        }
        let (process, all) = (&analysis.processes[growth.process], &ranks[&key(growth.site)]);
        if let Some(rank) = process.rank.filter(|rank| all.contains(rank)) {
            let others: Vec<_> = all.iter().copied().filter(|&other| other != rank).collect();
            let also = (!others.is_empty()).then(|| format!(", and {}", job::ranks(&others)));
            let text = format!("rank {rank} on {}{}", escape(&process.host), also.unwrap_or_default());
            let text = cut_end(&text, page.columns() - FIGURE_COLUMNS - 5);
            page.line(format_args!("{:FIGURE_COLUMNS$}  {} {text}", "", styled(FAINT, "in")));
        }
    }
}
