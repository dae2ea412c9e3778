//! Joins what a process measured of its threads' stacks with what was sampled from outside.

use std::collections::BTreeMap;

use memline_layout::{THREAD_ENDED, THREAD_UNBORN, ThreadEntry};

use super::log::Replay;
use crate::{Mark, Node, SiteId, Thread};

/// The threads of an image that has `settled` by measuring itself, or has not.
pub(super) fn assemble(
    entries: &[ThreadEntry],
    mut marks: BTreeMap<u32, Mark>,
    settled: bool,
    replay: &Replay,
) -> Vec<Thread> {
    let thread = |entry: &ThreadEntry| {
        let (tid, overflowed) = (entry.tid as u32, entry.overflowed != 0);
        let is_final = entry.state == THREAD_ENDED || settled || overflowed;
        let sampled = marks.remove(&tid).filter(|_| !is_final).unwrap_or_default();
        let own_name = [entry.name_start, entry.name_end]
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .take_while(|&byte| byte != 0);
        // The stack of an overflow starts with the return from the signal handler.
        let deepest_site = entry.deepest_site.checked_sub(1).and_then(|id| Some(SiteId(id.try_into().ok()?)));
        let deepest_stacks = deepest_site.and_then(|site| replay.sites.stacks(site));
        let deepest_node = deepest_stacks.map(|stacks| match replay.image.stacks.node(stacks.native) {
            Node::Call { caller, .. } if overflowed => caller.0,
            _ => stacks.native.0,
        });
        Thread {
            tid,
            name: sampled.name.unwrap_or_else(|| own_name.collect()),
            peak_bytes: entry.peak_bytes.max(sampled.peak_bytes).max(if overflowed {
                0
            } else {
                entry.deepest_bytes
            }),
            lower_bound: !is_final || overflowed || entry.surveyed_high != 0,
            // The program may have raised its limit since that was read.
            size_bytes: if sampled.peak_bytes > entry.size_bytes { 0 } else { entry.size_bytes },
            deepest_node,
            deepest_interpreted_node: deepest_stacks.and_then(|stacks| Some(stacks.interpreted?.0)),
            deepest_bytes: entry.deepest_bytes,
            overflowed,
        }
    };
    entries.iter().filter(|entry| entry.state != THREAD_UNBORN).map(thread).collect()
}
