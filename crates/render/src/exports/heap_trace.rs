//! The two lines that Samsung's heap_trace logs, for scripts that read them.

use std::collections::HashSet;
use std::io::{self, Write};

use memline_analysis::{Analysis, Ending, Kind, Process};
use memline_compat::heap_trace::{TraceLog, TraceTotals};

/// Writes the lines of each process that ran a trace. If none did, it writes those of the whole life of each
/// process that no other started. Of a job it writes each rank's, in their order, and not the launcher's.
pub fn write(analysis: &Analysis, mut out: impl Write) -> io::Result<()> {
    let mut last_images: Vec<_> =
        analysis.processes.iter().filter(|process| process.seen && process.ending != Ending::Exec).collect();
    last_images.sort_by_key(|process| process.rank);
    let has_ranks = last_images.iter().any(|process| process.rank.is_some());
    let last_images = || last_images.iter();
    let mut logs: Vec<_> = last_images().filter_map(|process| process.last_trace).collect();
    if logs.is_empty() {
        let wanted = || last_images().filter(|process| process.rank.is_some() || !has_ranks);
        let pids: HashSet<_> = wanted().map(|process| (&process.host, process.pid)).collect();
        let firsts = wanted().filter(|process| !pids.contains(&(&process.host, process.parent_pid)));
        logs.extend(
            firsts.map(|process| TraceLog { heap: life(process, Kind::Heap), gpu: life(process, Kind::Gpu) }),
        );
    }
    logs.iter().try_for_each(|log| write!(out, "{log}"))
}

fn life(process: &Process, kind: Kind) -> TraceTotals {
    let totals = process.totals(kind);
    TraceTotals {
        peak_bytes: totals.at_peak_bytes,
        allocated_bytes: totals.allocated_bytes,
        freed_bytes: totals.allocated_bytes.saturating_sub(totals.live_bytes),
    }
}
