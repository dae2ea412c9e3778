//! The overview of a job: how its ranks ended, how their peaks compare, and its nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use memline_analysis::{Analysis, Ending, Figure, Job, Kind, Node, Spread, rank_list};

use super::page::{ALERT, FAINT, Page, STRONG, styled};
use crate::endings::ending;
use crate::terminal::{cut_end, escape, width, wrap};
use crate::units::{bytes, count, counted};

const HOST_COLUMNS: usize = 14;
const MAX_STRETCHES: usize = 3;

/// `ranks`, which are in order, with their noun.
pub(super) fn ranks(ranks: &[u32]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, rank_list(ranks, MAX_STRETCHES))
}

fn label(figure: Figure) -> &'static str {
    match figure {
        Figure::Kind(kind) => kind.name(),
        Figure::Rss => "RSS",
    }
}

/// Writes how many ranks there were, and how they ended.
pub(super) fn write_endings(page: &mut Page, analysis: &Analysis, job: &Job) {
    let mut endings = BTreeMap::<Ending, Vec<u32>>::new();
    let mut hosts = BTreeSet::new();
    for (&rank, &index) in &job.ranks {
        endings.entry(analysis.processes[index].ending).or_default().push(rank);
        hosts.insert(&analysis.processes[index].host);
    }
    let part = |(&how, those): (&Ending, &Vec<u32>)| {
        format!("{} {}", if endings.len() == 1 { "all".into() } else { ranks(those) }, ending(how))
    };
    let shown = job.ranks.len() as u64;
    let of_all =
        job.roll.count.map(u64::from).filter(|&all| all != shown).map(|all| format!(" of {}", count(all)));
    let line = format!(
        "{}{} ranks on {}: {}",
        count(shown),
        of_all.unwrap_or_default(),
        counted(hosts.len() as u64, "node"),
        endings.iter().map(part).collect::<Vec<_>>().join("; ")
    );
    let is_alarming = endings.keys().any(|&how| how.is_abnormal());
    for line in wrap(&line, page.prose_columns()) {
        page.line(if is_alarming { styled(ALERT, line) } else { line });
    }
}

/// Writes the spread of each figure, and the `top` ranks that stand out.
pub(super) fn write_peaks(page: &mut Page, analysis: &Analysis, job: &Job, top: usize) {
    page.line(styled(
        FAINT,
        format_args!("{:13}{:>9}  {:>9}  {:>9}", "a rank's peak", "minimum", "mean", "maximum"),
    ));
    for (&figure, &Spread { least, mean, most, worst_rank }) in &job.peaks {
        let host = escape(&analysis.processes[job.ranks[&worst_rank]].host);
        let worst = cut_end(&format!("rank {worst_rank} on {host}"), page.columns() - 46);
        let most = styled(STRONG, format_args!("{:>9}", bytes(most)));
        page.line(format_args!(
            "{:13}{:>9}  {:>9}  {most}  {worst}",
            label(figure),
            bytes(least),
            bytes(mean)
        ));
    }
    let mut named = BTreeSet::new();
    let mut worst = job.outliers.iter().filter(|outlier| named.insert(outlier.rank));
    for outlier in worst.by_ref().take(top) {
        let (peak, median) = (bytes(outlier.peak_bytes), bytes(outlier.median_bytes));
        let text = format!(
            "rank {}, with {peak} of {}; the median is {median}",
            outlier.rank,
            label(outlier.figure)
        );
        page.paragraph("stands out  ", ALERT, &text);
    }
    let mut others: Vec<_> = worst.map(|outlier| outlier.rank).collect();
    others.sort_unstable();
    if !others.is_empty() {
        page.paragraph("and so do   ", FAINT, &ranks(&others));
    }
}

/// Writes the `top` nodes that came nearest to trouble.
pub(super) fn write_nodes(page: &mut Page, analysis: &Analysis, top: usize) {
    let mut nodes: Vec<_> = analysis.nodes.iter().collect();
    let joint = |node: &Node, figure| node.peaks.get(&figure).map(|peak| peak.bytes);
    nodes.sort_by_key(|node| {
        Reverse((node.cgroup.and_then(|cgroup| cgroup.oom_kills), joint(node, Figure::Rss)))
    });
    let rest = nodes.split_off(if nodes.len() > top.saturating_add(1) { top } else { nodes.len() });
    let figures = [Figure::Rss, Figure::Kind(analysis.query.kind.unwrap_or(Kind::Heap))];
    // A narrow terminal keeps RSS, which is what meets the limit.
    let figures = &figures[..if page.columns() < 100 { 1 } else { 2 }];
    let row = |host: &str, pairs: Vec<[String; 2]>, cgroup: &str| {
        let host = cut_end(&escape(host), HOST_COLUMNS);
        let pairs: String = pairs.iter().map(|[joint, sum]| format!("{joint:>12}{sum:>14}")).collect();
        format!("{host}{:pad$}{pairs}  {cgroup}", "", pad = HOST_COLUMNS - width(&host))
    };
    page.gap();
    let titles = figures.iter().map(|&figure| [format!("joint {:.6}", label(figure)), "sum of peaks".into()]);
    page.line(styled(FAINT, row("node", titles.collect(), "cgroup peak")));
    for node in nodes {
        let pair = |figure| match node.peaks.get(figure) {
            Some(peak) => [peak.bytes, peak.sum_of_peaks_bytes].map(bytes),
            None => ["not seen".into(), String::new()],
        };
        let cgroup = node.cgroup.and_then(|cgroup| {
            let limit =
                cgroup.limit_bytes.map_or(", no limit".into(), |limit| format!(" of {}", bytes(limit)));
            let kills = cgroup.oom_kills.filter(|&kills| kills != 0);
            let kills = kills.map(|kills| format!("; {}", styled(ALERT, counted(kills, "OOM kill"))));
            Some(format!("{}{limit}{}", bytes(cgroup.peak_bytes?), kills.unwrap_or_default()))
        });
        page.line(row(
            &node.host,
            figures.iter().map(pair).collect(),
            cgroup.as_deref().unwrap_or("not seen"),
        ));
    }
    if !rest.is_empty() {
        page.line(styled(FAINT, format_args!("and {}", counted(rest.len() as u64, "smaller node"))));
    }
}
