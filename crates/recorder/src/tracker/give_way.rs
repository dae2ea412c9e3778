//! Keeps less detail near a limit on memory, so that the recorder gives way before the program does.
//!
//! `memline run` watches a cgroup's limit, and asks through the control block. A limit on address space shows only when
//! a request is refused, so the recorder deals with that itself: it gives its block index back, and the request is made
//! again.

use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::BlindSpot;
use memline_layout::control::Detail;
use memline_process::status;
use rustix::process::{Resource, getrlimit};

use super::environment;
use super::process::{self, Process};
use crate::os::{seccomp, sys};

/// The control block is read before each block or mapping of this size.
pub const LARGE_REQUEST_BYTES: u64 = 256 << 10;
/// A process keeps its detail while its index, or its live file, is smaller than this.
const WORTHWHILE_BYTES: u64 = 1 << 20;
/// An allocator asks the kernel for more than the block: glibc adds 128 KiB to the break, and then tries to map 1 MiB.
const PADDING_BYTES: u64 = 1 << 20;

/// How much `process` keeps now.
#[inline(always)]
pub fn detail(process: &Process) -> Detail {
    Detail::from_word(process.give_way.load(Relaxed))
}

/// Does what the control block asks for now. This makes a system call.
#[cold]
#[inline(never)]
pub fn poll(process: &Process) {
    if let Some(control) = environment::control() {
        // The request is for the whole run, whose small processes would lose their figures for nothing.
        let useful = match (process.blocks.mapped_bytes(), process.file.used_bytes()) {
            (WORTHWHILE_BYTES.., _) => Detail::NoHeap,
            (_, WORTHWHILE_BYTES..) => Detail::NoNewStacks,
            _ => Detail::Full,
        };
        reduce(process, Detail::from_word(control.give_way.load(Relaxed)).min(useful));
    }
}

fn reduce(process: &Process, wanted: Detail) {
    if wanted > detail(process)
        && process.give_way.fetch_max(wanted as u64, Relaxed) < wanted as u64
        && wanted == Detail::NoHeap
    {
        process.file.mark(BlindSpot::HeapAbandoned);
        process.file.header.index_address.store(0, Release);
        process.blocks.close();
    }
}

/// To be called when a request for `bytes` has been refused. Returns whether the recorder has made room for it, so that
/// the request should be made again. If only memline's lasting share is in the way, that is noted for the report.
#[cold]
#[inline(never)]
pub fn make_room(bytes: u64) -> bool {
    let Some(process) = process::profiled() else { return false };
    let Ok(Some(shortfall)) = process.own_stacks.run(|| shortfall(bytes)) else { return false };
    let index_bytes = process.blocks.mapped_bytes();
    if index_bytes != 0 && index_bytes >= shortfall && detail(process) != Detail::NoHeap {
        reduce(process, Detail::NoHeap);
        return true;
    }
    let own_bytes = process.memory.mapped_bytes() + process.file.mapped_bytes();
    if own_bytes >= shortfall {
        process.file.header.refused_own_bytes.fetch_max(own_bytes, Relaxed);
    }
    false
}

/// By how much a request for `bytes` exceeds the limit on address space or on data. This is 0 if only its padding may
/// have done so, and `None` if those limits cannot be why it was refused. Only for the recorder's own stack.
fn shortfall(bytes: u64) -> Option<u64> {
    if seccomp::has_filter() {
        return None;
    }
    let limits = [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")]
        .map(|(resource, label)| getrlimit(resource).current.map(|limit| (limit, label)));
    limits.iter().flatten().next()?;
    // No buffer can be mapped now. The sizes follow the list of groups, which can be long.
    let mut buffer = [0; 16 << 10];
    let text = sys::read_file(c"/proc/thread-self/status", &mut buffer)?;
    let over = |(limit, label): (u64, &str)| {
        let wanted = status::bytes(text, label)?.saturating_add(bytes);
        (wanted.saturating_add(PADDING_BYTES) > limit).then(|| wanted.saturating_sub(limit))
    };
    limits.into_iter().flatten().filter_map(over).max()
}
