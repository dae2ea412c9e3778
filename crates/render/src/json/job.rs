//! Ranks, nodes and kills in the JSON report.

use std::collections::BTreeMap;

use memline_analysis::{Analysis, Cause, Figure, Job, Kill, Node, Spread};
use serde::Serialize;

use super::seconds;

/// The entries of `figures` that are kinds, by name.
fn by_kind<T: Copy, E: From<T>>(figures: &BTreeMap<Figure, T>) -> BTreeMap<&'static str, E> {
    let kinds = figures.iter().filter(|&(&figure, _)| figure != Figure::Rss);
    kinds.map(|(&figure, &value)| (name(figure), value.into())).collect()
}

fn name(figure: Figure) -> &'static str {
    match figure {
        Figure::Kind(kind) => kind.name(),
        Figure::Rss => "rss",
    }
}

#[derive(Serialize)]
pub(super) struct JobEntry {
    ranks: Option<u32>,
    memory: BTreeMap<&'static str, ByteSpread>,
    rss: Option<ByteSpread>,
    lost_bytes: Option<u64>,
    outliers: Vec<Outlier>,
}

#[derive(Serialize)]
struct Outlier {
    rank: u32,
    figure: &'static str,
    peak_bytes: u64,
    median_bytes: u64,
}

impl JobEntry {
    pub(super) fn new(job: &Job, analysis: &Analysis) -> Self {
        let outlier = |&memline_analysis::Outlier { rank, figure, peak_bytes, median_bytes }: &_| Outlier {
            rank,
            figure: name(figure),
            peak_bytes,
            median_bytes,
        };
        Self {
            ranks: job.roll.count,
            memory: by_kind(&job.peaks),
            rss: job.peaks.get(&Figure::Rss).map(|&spread| spread.into()),
            lost_bytes: analysis.all_lost_bytes().filter(|_| job.roll.missing.is_empty()),
            outliers: job.outliers.iter().map(outlier).collect(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct ByteSpread {
    minimum_bytes: u64,
    mean_bytes: u64,
    maximum_bytes: u64,
    worst_rank: u32,
}

impl From<Spread> for ByteSpread {
    fn from(Spread { least, mean, most, worst_rank }: Spread) -> Self {
        Self { minimum_bytes: least, mean_bytes: mean, maximum_bytes: most, worst_rank }
    }
}

#[derive(Serialize)]
pub(super) struct TimeSpread {
    minimum_seconds: f64,
    mean_seconds: f64,
    maximum_seconds: f64,
    worst_rank: u32,
}

impl From<Spread> for TimeSpread {
    fn from(Spread { least, mean, most, worst_rank }: Spread) -> Self {
        let [minimum_seconds, mean_seconds, maximum_seconds] = [least, mean, most].map(seconds);
        Self { minimum_seconds, mean_seconds, maximum_seconds, worst_rank }
    }
}

#[derive(Serialize)]
pub(super) struct KillEntry<'a> {
    cause: &'static str,
    process: String,
    host: &'a str,
    rank: Option<u32>,
}

impl<'a> KillEntry<'a> {
    pub(super) fn new(kill: Kill, analysis: &'a Analysis) -> Self {
        let cause = match kill.cause {
            Cause::OutOfMemory => "oom",
            Cause::Failure => "failure",
            Cause::Unknown => "unknown",
        };
        let suspect = &analysis.processes[kill.suspect];
        Self { cause, process: suspect.id(), host: &suspect.host, rank: suspect.rank }
    }
}

#[derive(Serialize)]
pub(super) struct NodeEntry<'a> {
    host: &'a str,
    ranks: &'a [u32],
    memory: BTreeMap<&'static str, JointPeak>,
    rss: Option<JointPeak>,
    cgroup: Option<Cgroup>,
}

#[derive(Serialize)]
struct JointPeak {
    joint_peak_bytes: u64,
    peak_error_bytes: Option<u64>,
    sum_of_peaks_bytes: u64,
}

impl From<memline_analysis::JointPeak> for JointPeak {
    fn from(
        memline_analysis::JointPeak { bytes, error_bytes, sum_of_peaks_bytes }: memline_analysis::JointPeak,
    ) -> Self {
        Self { joint_peak_bytes: bytes, peak_error_bytes: error_bytes, sum_of_peaks_bytes }
    }
}

#[derive(Serialize)]
struct Cgroup {
    limit_bytes: Option<u64>,
    peak_bytes: Option<u64>,
    oom_kills: Option<u64>,
    memline_bytes: Option<u64>,
}

impl<'a> NodeEntry<'a> {
    pub(super) fn new(node: &'a Node) -> Self {
        let cgroup = node.cgroup.map(|cgroup| Cgroup {
            limit_bytes: cgroup.limit_bytes,
            peak_bytes: cgroup.peak_bytes,
            oom_kills: cgroup.oom_kills,
            memline_bytes: cgroup.memline_bytes,
        });
        let rss = node.peaks.get(&Figure::Rss).map(|&peak| peak.into());
        Self { host: &node.host, ranks: &node.ranks, memory: by_kind(&node.peaks), rss, cgroup }
    }
}
