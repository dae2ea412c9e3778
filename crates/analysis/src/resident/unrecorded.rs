//! Gives the samples of programs that had no recorder in them to their processes.

use std::collections::BTreeSet;

use memline_profile::{Run, Unrecorded};

use super::PidHistory;
use crate::image::points;
use crate::process_tree::Member;
use crate::text::text;
use crate::{Ending, PeakEvidence, Process, Rss};

/// Attaches the samples, and adds a member for each process that one which was not seen has started.
pub(super) fn attach(members: &mut Vec<Member>, runs: &[Run]) {
    add_descendants(members, runs);
    let history = PidHistory::new(members);
    let programs =
        runs.iter().flat_map(|run| run.machine.unrecorded.values().map(move |program| (run, program)));
    let owned: Vec<_> = programs
        .filter_map(|(run, program)| {
            Some((history.at(&run.host, program.pid_namespace, program.pid, program.first_ns)?, run, program))
        })
        .collect();
    for (index, run, program) in owned {
        let process = &mut members[index].process;
        if !process.seen {
            add(process, program);
            if program.gone_ns.is_none() && process.ending == Ending::Unknown {
                let detached = run.attachment.as_ref().filter(|_| run.finished).map(|_| Ending::Detached);
                process.ending =
                    run.snapshot_ns.map(|_| Ending::Snapshot).or(detached).unwrap_or(Ending::Unknown);
            }
        }
    }
}

/// Adds the samples of `program`. A process that nobody saw exec may have run several.
fn add(process: &mut Process, program: &Unrecorded) {
    let (observed, earlier) = (&program.observed, std::mem::take(&mut process.peak_evidence));
    let mut rss = std::cmp::max_by_key(earlier.rss, observed.rss, |rss| rss.series.peak_bytes);
    rss.evades_high_water = earlier.rss.evades_high_water || observed.rss.evades_high_water;
    rss.hugetlb_peak_bytes = earlier.rss.hugetlb_peak_bytes.max(observed.rss.hugetlb_peak_bytes);
    if process.timeline.is_empty() {
        process.timeline_start_ns = observed.timeline.start_ns;
    }
    process.timeline.extend(points(&observed.timeline));
    process.rss = Some(Rss::even_if_unsampled(&rss, observed.ledger));
    process.peak_evidence = PeakEvidence {
        rss,
        ended_ns: program.gone_ns,
        last_sample_ns: Some(program.last_ns),
        has_children: earlier.has_children || program.has_children,
        ..PeakEvidence::of(observed)
    };
}

/// Adds the processes that only the sampler, or `memline run` as their last parent, knows of.
fn add_descendants(members: &mut Vec<Member>, runs: &[Run]) {
    let blind_hosts: BTreeSet<_> =
        members.iter().filter(|member| member.loss.is_some()).map(|member| &member.process.host).collect();
    let (history, mut added, mut new) = (PidHistory::new(members), BTreeSet::new(), Vec::new());
    for run in runs.iter().filter(|run| blind_hosts.contains(&run.host)) {
        let rank = run.rank.map(|rank| rank.number);
        let mut add = |namespace, process: Process| {
            if history.of(&run.host, namespace, process.pid).is_empty()
                && added.insert((&run.host, namespace, process.pid))
            {
                let parent = history.at(&run.host, namespace, process.parent_pid, process.started_ns);
                let (host, run_rank) = (run.host.clone(), rank);
                let rank = parent.map_or(rank, |parent| members[parent].process.rank);
                // Another namespace may have had the same number.
                let others = members.iter().chain(&new).map(|member| &member.process);
                let ordinal =
                    others.filter(|other| other.pid == process.pid && other.host == host).count() as u32;
                let process = Process { host, rank, run_rank, ordinal, partial: true, ..process };
                new.push(Member { process, namespace, ..Member::default() });
            }
        };
        let ending = |pid| {
            let reaped = run.reaped.iter().find(|reaped| reaped.pid == pid);
            reaped.map_or(Ending::Unknown, |reaped| Ending::from_status(reaped.status))
        };
        for program in run.machine.unrecorded.values() {
            let &Unrecorded { pid, parent_pid, pid_namespace, first_ns: started_ns, .. } = program;
            let executable = text(&program.executable);
            let (command, executable, ending) = (vec![executable.clone()], Some(executable), ending(pid));
            add(
                pid_namespace,
                Process { pid, parent_pid, started_ns, command, executable, ending, ..Process::default() },
            );
        }
        let started_ns = run.launch.as_ref().map_or(0, |launch| launch.at_ns.saturating_add(1));
        for report in &run.machine.peak_reports {
            let (pid, ending) = (report.pid, ending(report.pid));
            add(run.pid_namespace, Process { pid, started_ns, ending, ..Process::default() });
        }
    }
    if !new.is_empty() {
        members.append(&mut new);
        members.sort_by_key(|member| (member.process.started_ns, member.process.pid));
    }
}
