//! Tells when memline's own memory may be why a program was killed, or was refused memory.

use memline_profile::Run;

use super::Warning;
use super::causes::Cause;
use crate::{Ending, Kind, Process, nodes};

/// No profile shows how much more a killed program would have needed. memline takes the blame from this part of the
/// cgroup's limit on.
const NOTABLE_SHARE_DIVISOR: u64 = 10;
/// It also does if the recorders had failed to give back this part of the limit.
const RELEASABLE_DIVISOR: u64 = 50;

fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// For a process that was refused memory which it would have had without the recorder's `own_bytes` of address space.
pub(super) fn of_refusal(own_bytes: u64) -> Cause {
    let own = size(own_bytes);
    let text = format!(
        "memline's own {own} of address space made a request of {{}} fail, which would have fitted without it; \
         raise `ulimit -v` or `ulimit -d` by that much, or use --sample-bytes"
    );
    Cause::new(Warning::MemlineShare, text)
}

/// For a `process` that the OOM killer ended while memline held much of its cgroup, which is among those of `runs`.
pub(super) fn of_kill(process: &Process, runs: &[Run]) -> Option<Cause> {
    if process.ending != Ending::OutOfMemory {
        return None;
    }
    let cgroup = nodes::cgroup(&Vec::from_iter(runs.iter().filter(|run| run.host == process.host)))?;
    let (own_bytes, limit_bytes) = (cgroup.memline_bytes?, cgroup.limit_bytes?);
    // A program that was filling more heap than the limit would not have fitted anyway.
    let is_notable = (own_bytes >= limit_bytes / NOTABLE_SHARE_DIVISOR
        || cgroup.releasable_bytes >= limit_bytes / RELEASABLE_DIVISOR)
        && process.totals(Kind::Heap).live_bytes < limit_bytes;
    is_notable.then(|| {
        let (own, limit) = (size(own_bytes), size(limit_bytes));
        let text = format!(
            "memline itself held {own} of the cgroup's {limit} when the kernel killed {{}}, which may have fitted \
             without it; raise the limit by that much, or use --sample-bytes and a --live-dir on a disk"
        );
        Cause::new(Warning::MemlineShare, text)
    })
}
