//! Tells the blocks that a runtime keeps for later from those that a test has leaked.

use core::ffi::{CStr, c_int};

use memline_runtimes::builtin_suppressions::{self, Extent};

use super::tables::{Frames, Site};
use crate::elf::{Object, Real};
use crate::observers::census;
use crate::tracker::process::Process;

/// Takes what a runtime keeps off the live bytes of `sites`, and returns the sum. The test has started `joinable`
/// threads more than it has joined or detached.
pub(super) fn apply(sites: &mut [Site], process: &Process, joinable: u64) -> u64 {
    let is_in_function =
        |site: &Site, is_named: fn(&str) -> bool| names(in_libc(&site.frames).0).any(is_named);
    let is_node = |site: &Site| {
        is_in_function(site, builtin_suppressions::adds_tree_node) && is_environments(&site.frames)
    };
    let values: u64 = sites
        .iter()
        .filter(|site| site.tally.live_bytes != 0 && is_node(site))
        .map(|site| site.tally.live_blocks)
        .sum();
    let mut old_values =
        if values == 0 { 0 } else { values.saturating_sub(census::environment_strings(process)) };
    let mut unjoined = if joinable == 0 { 0 } else { joinable.min(census::unjoined_threads()) };

    // First the calls whose sites are judged together. The array of the environment is kept in any case.
    for index in 0..sites.len() {
        let site = sites[index];
        let Some(call) = (site.tally.live_bytes != 0).then(|| stateful_call(&site.frames)).flatten() else {
            continue;
        };
        let old = if is_node(&site) { site.tally.live_blocks.min(old_values) } else { 0 };
        old_values -= old;
        // The old values themselves are at the site of that call which has at least as many blocks as their nodes.
        for other in sites.iter_mut().filter(|other| in_libc(&other.frames).1 == Some(call)) {
            let is_value = !is_node(other) && other.tally.live_blocks >= site.tally.live_blocks.max(2);
            other.is_stateful = true;
            other.excess_blocks += if is_value || other.frames == site.frames { old } else { 0 };
        }
    }
    let mut suppressed = 0;
    for site in sites.iter_mut().filter(|site| site.tally.live_bytes != 0) {
        let (blocks, bytes) = (site.tally.live_blocks.max(1), site.tally.live_bytes);
        let excess = match (site.is_stateful.then_some(site.excess_blocks), extent(&site.frames)) {
            (_, Some(Extent::Blocks(most))) if blocks > most => blocks,
            (_, Some(Extent::Bytes(most))) if bytes > most => blocks,
            (_, Some(Extent::ThreadTable)) => {
                let lost = blocks.min(unjoined);
                unjoined -= lost;
                lost
            }
            (_, Some(Extent::StandardBuffers)) if bytes > census::standard_buffer_bytes(process) => blocks,
            (Some(excess), _) => excess,
            (None, Some(_)) => 0,
            (None, None) => blocks,
        };
        site.tally.live_bytes = builtin_suppressions::share(bytes, excess, blocks);
        suppressed += bytes - site.tally.live_bytes;
    }
    suppressed
}

fn is_in(pc: u64, modules: &[&str]) -> bool {
    Object::containing(pc)
        .is_some_and(|object| modules.iter().any(|module| object.file_name().starts_with(module.as_bytes())))
}

/// The innermost frames that are the C library's, and the return address of the call into them.
fn in_libc(frames: &Frames) -> (&[u64], Option<u64>) {
    let (inner, outer) = frames.split_at(frames.iter().take_while(|&&pc| is_in(pc, &["libc.so"])).count());
    (inner, outer.first().copied().filter(|&pc| pc != 0 && !inner.is_empty()))
}

/// The call into the C library, if it went to a hidden function and this stack shows that it keeps what it leaves.
fn stateful_call(frames: &Frames) -> Option<u64> {
    let ((inner, call), is_exported) = (in_libc(frames), |pc: &u64| exported_name(pc - 1).is_some());
    let (innermost, entry) = inner.first().zip(inner.last())?;
    call.filter(|_| {
        !is_exported(entry) && builtin_suppressions::shows_state(inner.len(), is_exported(innermost))
    })
}

/// Whether this stack of a tree node is `setenv`'s, which ends in a tail call to the hidden function that adds the node.
fn is_environments(frames: &Frames) -> bool {
    in_libc(frames).0.len() == 2 && stateful_call(frames).is_some()
}

/// How much a runtime keeps of the blocks of this stack, by its names and modules.
fn extent(frames: &Frames) -> Option<Extent> {
    let innermost_in =
        |modules: &[&str]| &frames[..frames.iter().take_while(|&&pc| is_in(pc, modules)).count()];
    let (openmp, loader) = (innermost_in(&builtin_suppressions::OPENMP_MODULES), innermost_in(&["ld-linux"]));
    let is_allocator = |name| {
        builtin_suppressions::OPENMP_ALLOCATORS
            .iter()
            .any(|pattern| builtin_suppressions::matches(pattern, name))
    };
    match (openmp, loader) {
        ([_, ..], _) => (!names(openmp).any(is_allocator)).then_some(Extent::All),
        (_, [_, ..]) if names(loader).any(builtin_suppressions::starts_thread) => Some(Extent::ThreadTable),
        (_, [_, ..]) => Some(Extent::All),
        _ => names(in_libc(frames).0).find_map(builtin_suppressions::by_function).map(|rule| rule.extent),
    }
}

/// The exported functions among these return addresses.
fn names(frames: &[u64]) -> impl Iterator<Item = &'static str> {
    frames.iter().filter_map(|pc| exported_name(pc - 1)?.to_str().ok())
}

/// The exported function that holds `address`.
pub(super) fn exported_name(address: u64) -> Option<&'static CStr> {
    type Dladdr = unsafe extern "C" fn(u64, &mut libc::Dl_info) -> c_int;
    // SAFETY: that is its type. It fills in `info`, for which zeros are valid, with names that stay loaded.
    unsafe {
        let mut info: libc::Dl_info = core::mem::zeroed();
        (Real::Dladdr.get::<Option<Dladdr>>()?(address, &mut info) != 0 && !info.dli_sname.is_null())
            .then(|| CStr::from_ptr(info.dli_sname))
    }
}
