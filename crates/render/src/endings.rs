//! How a process or a run ended, in the words that the text and the page share.

use memline_analysis::{Analysis, Cause, Ending, Kill, Process};

use crate::terminal::{cut_end, escape};

pub(crate) fn ending(ending: Ending) -> String {
    match ending {
        Ending::Exit(code) => format!("exited with {code}"),
        Ending::Exec => "replaced by exec".into(),
        Ending::Signal(number) => match signal_hook::low_level::signal_name(number as i32) {
            Some(name) => format!("killed by {name}"),
            None => format!("killed by signal {number}"),
        },
        Ending::OutOfMemory => "killed, out of memory".into(),
        Ending::StackOverflow(_) => "overflowed its stack".into(),
        Ending::Running => "still running".into(),
        Ending::Snapshot => "running at snapshot".into(),
        Ending::Detached => "left running".into(),
        Ending::Unknown => "ended, cause unknown".into(),
    }
}

pub(crate) fn name(process: &Process) -> String {
    let (program, pid) = (cut_end(&escape(process.program()), 30), process.pid);
    match process.rank {
        Some(rank) => format!("rank {rank} ({program}, pid {pid})"),
        None => format!("{program} (pid {pid})"),
    }
}

/// Whether the ranks are alike, so that to send the reader to one of them would be a false lead.
fn is_one_of_many(analysis: &Analysis, kill: Kill) -> bool {
    let suspect = &analysis.processes[kill.suspect];
    analysis.whole_job().is_some_and(|job| {
        !job.outliers.iter().any(|outlier| Some(outlier.rank) == suspect.rank)
            && !analysis.growth.iter().any(|growth| kill.is_about(growth.process))
            && job
                .ranks
                .values()
                .any(|&index| index != kill.suspect && analysis.processes[index].ending == suspect.ending)
    })
}

pub(crate) fn headline(analysis: &Analysis, kill: Kill) -> String {
    let process = &analysis.processes[kill.suspect];
    let (host, who) = (escape(&process.host), name(process));
    match kill.cause {
        Cause::OutOfMemory if process.ending == Ending::OutOfMemory => {
            format!("Out of memory on {host}: the kernel killed {who}")
        }
        Cause::OutOfMemory => {
            format!("Out of memory on {host}: the victim is not known; look first at {who}")
        }
        Cause::Failure => {
            format!("Ranks were killed after a failure on {host}: {who} {}", ending(process.ending))
        }
        Cause::Unknown if is_one_of_many(analysis, kill) => {
            format!("Killed, and no cause was seen: the largest, by little, was {who} on {host}")
        }
        Cause::Unknown => format!("Killed, and no cause was seen: look first at {who} on {host}"),
    }
}
