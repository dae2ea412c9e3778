//! Keeps less detail near a limit on memory, so that the recorder gives way before the program does.
//!
//! `memline run` watches a cgroup's limit, and asks through the control block. A limit on address space shows only when
//! a request is refused, so the recorder deals with that itself: it gives its block index back, and the request is made
//! again.

use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::BlindSpot;
use memline_layout::control::{self, Detail};
use memline_process::status;
use rustix::process::{Resource, getrlimit};

use super::environment;
use super::process::{self, Process};
use crate::os::{seccomp, sys};

/// The control block is read for each mapping of this size, and for each block that crosses a multiple of it.
pub const LARGE_REQUEST_BYTES: u64 = 256 << 10;
/// A process keeps its detail while its index, or its live file, is smaller than this.
const WORTHWHILE_BYTES: u64 = 1 << 20;
/// An allocator asks the kernel for more than the block: glibc adds 128 KiB to the break, and then tries to map 1 MiB.
const PADDING_BYTES: u64 = 1 << 20;
/// A thread that is inside the index leaves it as soon as it has a core, unless a signal handler has interrupted it.
const MAX_UNMAP_ATTEMPTS: u32 = 200;
const UNMAP_PAUSE_NS: i64 = 1_000_000;

/// How much `process` keeps now.
#[inline(always)]
pub fn detail(process: &Process) -> Detail {
    Detail::from_word(process.give_way.load(Relaxed))
}

/// Whether `process` still logs a stack that it has not seen before.
pub fn takes_new_stacks(process: &Process) -> bool {
    detail(process) == Detail::Full || process.file.used_bytes() < WORTHWHILE_BYTES
}

/// Gives way if that is due, now that the process has many new sites. This makes system calls.
#[cold]
#[inline(never)]
pub fn poll(process: &Process) {
    poll_before(process, 0);
    // The address space that stacks take cannot be given back, and their tables are about as large as the live
    // file. So they stop while as much again is left.
    let used_bytes = process.file.used_bytes();
    if used_bytes >= control::MIN_GAIN_BYTES
        && matches!(process.own_stacks.run(|| shortfall(2 * used_bytes)), Ok(Some(_)))
    {
        reduce(process, Detail::NoNewStacks);
    }
}

/// Does what the control block asks for now, when the program has asked for `bytes` that it has yet to touch. Touching
/// them passes no hook, so the index goes now if the cgroup has room for either but not for both. This makes a system call.
#[cold]
#[inline(never)]
pub fn poll_before(process: &Process, bytes: u64) {
    let Some(control) = environment::control() else { return };
    let (asked, room_bytes) =
        (Detail::from_word(control.give_way.load(Relaxed)), control.room_bytes.load(Relaxed));
    let index_bytes = process.blocks.mapped_bytes();
    let wanted = if control::crowds_out(index_bytes, bytes, room_bytes) { Detail::NoHeap } else { asked };
    // The request is for the whole run, whose small processes would lose their figures for nothing.
    let useful = if index_bytes >= WORTHWHILE_BYTES { Detail::NoHeap } else { Detail::NoNewStacks };
    reduce(process, wanted.min(useful));
}

fn reduce(process: &Process, wanted: Detail) {
    if wanted > detail(process)
        && process.give_way.fetch_max(wanted as u64, Relaxed) < wanted as u64
        && wanted == Detail::NoHeap
    {
        process.file.mark(BlindSpot::HeapAbandoned);
        close_index(process);
    }
}

/// Stops counting the heap, and gives the index's tables back.
pub(super) fn close_index(process: &Process) {
    process.give_way.store(Detail::NoHeap as u64, Relaxed);
    process.file.header.index_address.store(0, Release);
    // The pool's holder may only be waiting for a core.
    retry(|| process.blocks.close());
}

/// To be called when a request for `bytes` has been refused. Returns whether the recorder has made room for it, so that
/// the request should be made again. If only memline's lasting share is in the way, that is noted for the report.
#[cold]
#[inline(never)]
pub fn make_room(bytes: u64) -> bool {
    let Some(process) = process::profiled() else { return false };
    // This comes first. If another thread is giving the index back, the shortfall may already be without it.
    let index_bytes = process.blocks.mapped_bytes();
    let shortfall = process.own_stacks.run(|| shortfall(bytes)).ok().flatten();
    let is_abandoned = detail(process) == Detail::NoHeap;
    // Another thread may have made room since the request was refused.
    let Some(shortfall) = shortfall else { return is_abandoned };
    if free_inherited(process) >= shortfall.max(1) {
        return true;
    }
    if index_bytes != 0 && (index_bytes >= shortfall || is_abandoned) {
        reduce(process, Detail::NoHeap);
        if unmap_index(process) {
            return true;
        }
    }
    let own_bytes = process.memory.mapped_bytes() + process.file.mapped_bytes();
    if own_bytes >= shortfall {
        process.file.header.refused_own_bytes.fetch_max(own_bytes, Relaxed);
    }
    false
}

/// Unmaps the indexes that a forked child has inherited, which are empty, and returns their size.
fn free_inherited(process: &Process) -> u64 {
    let ancestors = core::iter::successors(process.ancestor, |ancestor| ancestor.ancestor);
    ancestors.map(|ancestor| ancestor.blocks.unmap_inherited(process.memory)).sum()
}

/// Waits until no thread is inside the abandoned index, which can only then be unmapped, and says whether it has been.
fn unmap_index(process: &Process) -> bool {
    retry(|| process.blocks.close() && process.blocks.mapped_bytes() == 0)
}

/// Repeats `attempt` for a while, and says whether it succeeded.
fn retry(attempt: impl Fn() -> bool) -> bool {
    (0..MAX_UNMAP_ATTEMPTS).any(|number| {
        if number != 0 {
            sys::pause(UNMAP_PAUSE_NS);
        }
        attempt()
    })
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
