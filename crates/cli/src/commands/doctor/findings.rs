//! What a trial's profile says about this machine.

use std::path::Path;

use memline_accelerator::{KINDS, Nvml};
use memline_layout::Api;
use memline_profile::Kind;
use memline_render::units;

use super::exercise::{self, DRIVER};
use super::trial::Trial;
use crate::launch::Membership;

/// Whether something can be measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Yes,
    /// The machine does not have it.
    No,
    /// It does, and memline did not see it.
    Missed,
}

/// One line of the answer.
pub struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

fn finding(subject: &'static str, outcome: Result<impl ToString, impl ToString>) -> Finding {
    match outcome {
        Ok(detail) => Finding { subject, verdict: Verdict::Yes, detail: detail.to_string() },
        Err(reason) => Finding { subject, verdict: Verdict::No, detail: reason.to_string() },
    }
}

/// A trial that crashed or hung.
pub fn of_accident(error: anyhow::Error) -> Vec<Finding> {
    vec![Finding { subject: DRIVER, verdict: Verdict::Missed, detail: format!("{error:#}") }]
}

/// Whether the profile has the one block of `kind` that the exercise allocated and freed.
fn of_kind(trial: &Trial, kind: Kind) -> Finding {
    let bytes = exercise::bytes_of(kind) as u64;
    let said = finding(kind.name(), trial.said(kind.name()));
    let sites = trial.analysis.sites.iter().filter(|site| site.kind == kind);
    let is_seen = sites
        .map(|site| site.totals)
        .any(|all| (all.allocations, all.allocated_bytes, all.live_bytes) == (1, bytes, 0));
    if is_seen || said.verdict == Verdict::No {
        return said;
    }
    let warning = trial.analysis.blind_spots().next();
    let detail = warning
        .map_or("it was allocated and freed, and the profile does not say so", |warning| &warning.message);
    Finding { verdict: Verdict::Missed, detail: detail.into(), ..said }
}

pub fn of_api(trial: &Trial, api: Api) -> Vec<Finding> {
    let mut findings = vec![finding(DRIVER, trial.said(DRIVER))];
    if trial.said(DRIVER).is_ok() {
        findings.extend(KINDS.map(|kind| of_kind(trial, kind)));
        if api == Api::Cuda {
            let mut devices = trial.analysis.processes.iter().flat_map(|process| &process.devices);
            let has_figure = devices.any(|device| device.driver.is_some());
            let detail = if has_figure {
                ""
            } else {
                "but it gave no figure for the process, as is common in a container"
            };
            findings.push(finding("NVML", Nvml::open().map(|_| detail)));
        }
    }
    findings
}

pub fn of_host(trial: &Trial, live_dir: &Path) -> Vec<Finding> {
    let process = trial.analysis.processes.first();
    let rss = process.and_then(|process| process.rss);
    let has_stacks =
        process.is_some_and(|process| process.threads.iter().any(|thread| thread.peak_bytes != 0));
    let cgroup = trial.analysis.nodes.first().and_then(|node| node.cgroup).map(|cgroup| {
        cgroup.limit_bytes.map_or("no limit".into(), |bytes| format!("a limit of {}", units::bytes(bytes)))
    });
    let launcher = match Membership::find(None) {
        Ok(Some(Membership { rank, id, .. })) => {
            let count = rank.count.map(|count| format!(" of {count}")).unwrap_or_default();
            Ok(format!("rank {}{count} in job {id}", rank.number))
        }
        Ok(None) => Err("none started this process; to try one, run `mpirun -n 1 memline doctor`".into()),
        Err(error) => Err(error.to_string()),
    };
    let room = rustix::fs::statvfs(live_dir).map(|status| {
        format!(
            "{}, with {} free",
            live_dir.display(),
            units::bytes(status.f_bavail.saturating_mul(status.f_frsize))
        )
    });
    vec![
        of_kind(trial, Kind::Heap),
        of_kind(trial, Kind::Mapped),
        finding("stacks", has_stacks.then_some("").ok_or("the main thread's stack was not found")),
        finding("RSS", rss.map(|_| "").ok_or("/proc does not show a process's status")),
        finding(
            "RSS by use",
            rss.and_then(|rss| rss.ledger).map(|_| "").ok_or("/proc does not show a child's pagemap and mem"),
        ),
        finding("cgroup", cgroup.ok_or("no memory cgroup is mounted, so an OOM kill looks like any SIGKILL")),
        finding("live files", room),
        finding("launcher", launcher),
    ]
}
