//! The opening of the report of a run that was cut short: the node, the rank, its regions and its sites.

use memline_analysis::{Analysis, Cause, Kill, Node, Site, Warning};

use super::entries::{write_owner, write_regions};
use super::page::{ALERT, FAINT, Page, styled};
use super::regions;
use crate::endings::{headline, name};
use crate::terminal::{escape, wrap};
use crate::units::{bytes, time};

/// Sites that hold less than this part of the largest explain nothing.
const SMALL_SITE_DIVISOR: u64 = 20;
const MAX_OPEN_PATHS: usize = 3;

/// Says so if memline's own memory may be why a process was killed or refused memory.
pub(super) fn write_interference(page: &mut Page, analysis: &Analysis) {
    let notice = analysis.warnings.iter().find(|notice| notice.warning == Warning::MemlineShare);
    let Some(notice) = notice else { return };
    page.gap();
    for line in wrap(&escape(notice.cause()), page.prose_columns()) {
        page.line(styled(ALERT, line));
    }
    if analysis.kill.is_none() {
        page.gap();
    }
}

/// Writes what is known of the kill, with up to `top` sites.
pub(super) fn write(page: &mut Page, analysis: &Analysis, kill: Kill, top: usize) {
    let process = &analysis.processes[kill.suspect];
    let cgroup = Node::named(&analysis.nodes, &process.host).and_then(|node| node.cgroup);
    page.gap();
    for line in wrap(&headline(analysis, kill), page.prose_columns()) {
        page.line(styled(ALERT, line));
    }
    let mut facts = Vec::new();
    if let Some(last) = process.timeline.last() {
        facts.push(format!("{} in, with {} of RSS", time(last.at_ns), bytes(process.last_rss_bytes())));
    }
    if let Some((cgroup, limit)) = cgroup.and_then(|cgroup| Some((cgroup, cgroup.limit_bytes?))) {
        facts.push(match cgroup.pressing_bytes.filter(|_| kill.cause == Cause::Unknown) {
            Some(held) => {
                format!("the cgroup held {} of its {}, so memory may have run out", bytes(held), bytes(limit))
            }
            None => format!("the cgroup's limit is {}", bytes(limit)),
        });
    }
    page.paragraph("       last seen ", FAINT, &facts.join("; "));
    // The program's sites may not be the cause.
    if process.caveats.iter().any(|caveat| caveat.warning == Warning::MemlineShare) {
        return page.gap();
    }
    write_sites(page, analysis, kill.suspect, top, &process.largest_sites);
    if let Some(index) = kill.grower {
        let grower = &analysis.processes[index];
        let (host, rss) = (escape(&grower.host), bytes(grower.last_rss_bytes()));
        page.paragraph(
            "       meanwhile ",
            ALERT,
            &format!("{} on {host} grew, to {rss} of RSS", name(grower)),
        );
        write_sites(page, analysis, index, top, &[]);
    }
    if let Some(own) =
        cgroup.and_then(|cgroup| cgroup.memline_bytes).filter(|_| kill.cause == Cause::OutOfMemory)
    {
        page.paragraph(
            "         memline ",
            FAINT,
            &format!("held {} of the cgroup's memory itself", bytes(own)),
        );
    }
    page.gap();
}

/// Writes the open regions of the process at `index`, and the `top` of its growing sites and those `largest`.
fn write_sites(page: &mut Page, analysis: &Analysis, index: usize, top: usize, largest: &[Site]) {
    let process = &analysis.processes[index];
    let mut open = Vec::new();
    for &path in &process.open_regions {
        if !open.contains(&path) && open.len() < MAX_OPEN_PATHS {
            open.push(path);
            let labels = regions::path(analysis, path, page.columns() - 18);
            page.line(format_args!("{}  {labels}", styled(FAINT, "       in region")));
        }
    }

    let growing: Vec<_> = analysis.growth.iter().filter(|growth| growth.process == index).collect();
    let least = largest.first().map_or(0, |site| site.totals.live_bytes / SMALL_SITE_DIVISOR);
    let holders = largest.iter().filter(|site| site.totals.live_bytes >= least);
    let rises = growing.iter().map(|growth| (growth.site, Some(growth.bytes_per_second())));
    let sites: Vec<_> = rises.chain(holders.map(|&site| (site, None))).collect();
    let mut shown = Vec::new();
    for (&(site, rate), mut owner) in
        sites.iter().zip(analysis.owners_of(sites.iter().map(|(site, _)| site.stack)))
    {
        if shown.len() == top || shown.contains(&(owner.frame, site.regions)) {
            continue;
        }
        shown.push((owner.frame, site.regions));
        owner.main_site = site;
        let figure = rate
            .map_or(format!("holds {}", bytes(site.totals.live_bytes)), |rate| format!("+{}/s", bytes(rate)));
        write_owner(page, &format!("{figure:>16}  "), &owner, 1, None);
        if open.first() != Some(&site.regions) {
            write_regions(page, analysis, site.regions);
        }
    }
}
