//! Tells of ranks and runs that a profile lacks.

use std::collections::BTreeSet;

use memline_profile::{Contents, Gap};

use super::{Notice, Warning, list};
use crate::process_tree::Member;
use crate::{Ending, Process, Roll, rank_list};

/// Programs that start ranks, perhaps all on other hosts. Debian adds `.openmpi` and the like to the first two.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "srun", "aprun"];
const QUESTIONS: [&str; 6] = ["--help", "-help", "-h", "--version", "-version", "-V"];
const MAX_STRETCHES: usize = 4;
const REMEDY: &str = "ranks on other hosts are out of reach of a memline that starts the launcher; \
                      let the launcher start it instead, as in `mpirun -n 4 memline run -- PROGRAM`";

pub(super) fn about_ranks(roll: Option<&Roll>, members: &[Member], contents: &Contents) -> Option<Notice> {
    let is_inside_ranks = contents.runs.iter().any(|run| run.rank.is_some());
    let Some(Roll { missing, .. }) = roll else {
        let launcher = members.iter().map(|member| &member.process).find(|process| has_launched(process))?;
        return Some(
            Warning::MissingRanks.notice(format!("no rank of {} was seen: {REMEDY}", launcher.program())),
        );
    };
    let (ranks, verb) = if missing.len() == 1 { ("rank", "is") } else { ("ranks", "are") };
    let reason = match is_inside_ranks {
        true => "each rank must run under memline, with one -o on a file system that all hosts share",
        false => REMEDY,
    };
    let message =
        format!("{ranks} {} {verb} not in the profile: {reason}", rank_list(missing, MAX_STRETCHES));
    (!missing.is_empty()).then(|| Warning::MissingRanks.notice(message))
}

fn has_launched(process: &Process) -> bool {
    process.program().split('.').next().is_some_and(|name| LAUNCHERS.contains(&name))
        && process.ending != Ending::Exec
        && process.command.len() > 1
        && !QUESTIONS.contains(&process.command[1].as_str())
}

/// The hosts of the runs that left only their checkpoints.
pub(super) fn hosts_without_live_files(gaps: &[Gap]) -> BTreeSet<&str> {
    gaps.iter()
        .filter_map(|gap| if let Gap::LiveFilesGone(host) = gap { Some(host.as_str()) } else { None })
        .collect()
}

pub(super) fn about_lost_live_files(gaps: &[Gap]) -> Option<Notice> {
    let hosts: Vec<_> = hosts_without_live_files(gaps).into_iter().map(str::to_owned).collect();
    let message = format!(
        "the profile was not finished on {}, and the live files are not here, so figures are those of the last \
         checkpoint; if the files remain, run `memline report` there",
        list(&hosts)
    );
    (!hosts.is_empty()).then(|| Warning::UnfinishedRun.notice(message))
}
