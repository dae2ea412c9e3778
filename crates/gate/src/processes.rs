//! What the gate asks of a process: which program it is, and whether its blocks can leak.

use memline_analysis::{Ending, Kind, Process};

use crate::{Aspect, Metric};

/// Cargo ends the names of test programs with a hash of this many digits, which changes with the toolchain.
const CARGO_HASH_DIGITS: usize = 16;

/// Whether every one of `processes` became another program.
pub(crate) fn never_exits(processes: &[&Process]) -> bool {
    processes.iter().all(|process| process.ending == Ending::Exec)
}

/// Whether `metric` is what is left at an exit, and none of `processes` has reached one: each was frozen or became another program.
pub(crate) fn is_too_early(metric: Metric, processes: &[&Process]) -> bool {
    matches!(metric, Metric::Memory(_, Aspect::Leaked))
        && processes.iter().all(|process| matches!(process.ending, Ending::Exec | Ending::Snapshot))
}

/// Whether what `process` left counts as leaked. An exec frees everything, and a worker that its program ends with a
/// signal is given no chance to.
pub(crate) fn can_leak(process: &Process) -> bool {
    process.ending != Ending::Exec && !process.is_dismissed
}

/// The most of `kind` that any dismissed worker among `processes` held at its end. In another run it may exit first, and
/// that then counts as leaked, so a limit that is made from this run must have room for it.
pub(crate) fn left_by_dismissed(processes: &[&Process], kind: Kind) -> u64 {
    let left = |process: &&Process| {
        let sites = process.sites.iter().filter(|site| kind.includes(site.kind));
        sites.map(|site| site.totals.live_bytes).fold(0, u64::saturating_add)
    };
    processes.iter().filter(|process| process.is_dismissed).map(left).max().unwrap_or(0)
}

/// The first argument of `process`.
pub(crate) fn command_of(process: &Process) -> &str {
    process.started_as().unwrap_or_default()
}

/// The name of the program at `path` that lasts from one build to the next.
pub(crate) fn program_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_hash =
        |part: &str| part.len() == CARGO_HASH_DIGITS && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|&(_, end)| is_hash(end)).map_or(name, |(stem, _)| stem)
}

/// `process`, as a message names it.
pub(crate) fn title(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("{} (rank {rank})", process.program()),
        None => format!("{} (pid {})", process.program(), process.pid),
    }
}
