//! Begins and ends one thread's passes through regions.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use memline_layout::{BlindSpot, Misuse};

use super::tree::{self, Region};
use super::{follow, prepend, starters};
use crate::elf::Real;
use crate::observers::labels::Label;
use crate::observers::warn;
use crate::os::sys;
use crate::tracker::add;
use crate::tracker::process::Process;
use crate::tracker::thread_state::{self, SharedThreadState, ThreadGuard, ThreadState};

/// What began a pass, for an annotation that ends its passes without naming them.
#[derive(Clone, Copy)]
pub struct Opener(pub u64);

impl Opener {
    /// `memline_region_begin`, whose passes are ended by their labels.
    pub const PROGRAM: Self = Self(0);
    pub(super) const ENDED: Self = Self(u64::MAX);
}

/// A thread's open regions. It goes with its thread state to a later thread.
pub struct RegionStack {
    innermost: AtomicPtr<Region>,
    process: &'static Process,
    owner: &'static SharedThreadState,
    tid: AtomicU32,
    /// How many passes inside the innermost were ignored, being past a limit.
    ignored: AtomicU32,
    pub(super) previous: AtomicPtr<RegionStack>,
}

impl RegionStack {
    #[inline(always)]
    pub(super) fn innermost(&self) -> Option<&'static Region> {
        follow(&self.innermost)
    }

    /// Whether it was not inherited through a fork.
    #[inline(always)]
    pub(super) fn is_of(&self, process: &Process) -> bool {
        ptr::eq(self.process, process)
    }

    /// Ends the innermost pass, which is that of `region`. One that is not `timed` only leaves its peak.
    #[inline(always)]
    fn close(&self, region: &Region, timed: bool) {
        let (process, entry) = (self.process, region.figures(self.process));
        let is_pass = timed && !region.repeats;
        if timed {
            let nanoseconds = clock_ns().saturating_sub(region.began_ns.load(Relaxed));
            region.add_sample(process, nanoseconds as i64 as f64 / 1e9, is_pass);
        }
        for kind in process.observers.regions.used_kinds() {
            let (memory, level) =
                (&entry.memory[kind as usize], process.file.gauge(kind).level_bytes.load(Relaxed));
            let (start, high) =
                (memory.start_bytes.load(Relaxed), memory.high_bytes.load(Relaxed).max(level));
            memory.peak_bytes.store(memory.peak_bytes.load(Relaxed).max(high.saturating_sub(start)), Relaxed);
            add(&memory.growth_bytes, if is_pass { level.wrapping_sub(start) } else { 0 });
            if is_pass && level.saturating_sub(start) > memory.most_growth_bytes.load(Relaxed) {
                memory.most_growth_bytes.store(level - start, Relaxed);
            }
        }
        add(&entry.head.passes, is_pass.into());
        entry.head.open_tid.store(0, Release);
        self.innermost.store(region.parent.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    /// Ends the innermost passes that were only waiting for that.
    #[inline(always)]
    fn close_ended(&self) {
        while let Some(region) = self.innermost().filter(|region| region.has_ended()) {
            self.close_rarely(region, true);
        }
    }

    #[cold]
    fn close_rarely(&self, region: &Region, timed: bool) {
        self.close(region, timed);
    }

    /// Gives up the passes inside `kept`, or all.
    #[cold]
    fn abandon(&self, kept: Option<&Region>) {
        let is_inside = |region: &&Region| kept.is_none_or(|kept| region.depth > kept.depth);
        for region in Region::chain(self.innermost()).take_while(is_inside) {
            if !region.has_ended() {
                warn(self.process, Misuse::NotEnded, region.label.text);
            }
            self.close_rarely(region, region.has_ended());
        }
    }
}

/// The monotonic clock, through the C library, which spares the system call.
#[inline(always)]
fn clock_ns() -> u64 {
    type ClockGettime = unsafe extern "C" fn(libc::clockid_t, &mut libc::timespec) -> libc::c_int;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: that is its type.
    unsafe { Real::ClockGettime.get::<ClockGettime>()(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The calling thread's open regions, with the thread state that has their figures.
#[inline(always)]
fn enter(process: &'static Process, label: Label) -> Option<(&'static RegionStack, ThreadGuard)> {
    let known = super::own().region_stack.get().filter(|region_stack| region_stack.is_of(process));
    let region_stack = known.or_else(|| adopt(process))?;
    // SAFETY: the region stack is the calling thread's, and so is the state that it was adopted with.
    let state = unsafe { region_stack.owner.try_enter() };
    if state.is_none() {
        warn(process, Misuse::Reentered, label.text);
    }
    Some((region_stack, state?))
}

#[cold]
#[inline(never)]
fn adopt(process: &'static Process) -> Option<&'static RegionStack> {
    let (mut state, regions) = (thread_state::enter()?, &process.observers.regions);
    if state.observers.region_stack.is_none() {
        let (owner, (innermost, tid, ignored, previous)) = (state.shared, Default::default());
        let Some(region_stack) =
            process.memory.keep(RegionStack { innermost, process, owner, tid, ignored, previous })
        else {
            process.file.mark(BlindSpot::OutOfMemory);
            return None;
        };
        prepend(&regions.newest_region_stack, region_stack, &region_stack.previous);
        state.observers.region_stack = Some(region_stack);
    }
    let (region_stack, tid) = (state.observers.region_stack?, sys::thread_id());
    region_stack.abandon(None);
    region_stack.ignored.store(0, Relaxed);
    region_stack.tid.store(tid, Relaxed);
    if tid == process.pid {
        regions.main_region_stack.store(ptr::from_ref(region_stack).cast_mut(), Release);
    }
    process.is_observed.store(true, Relaxed);
    super::own().region_stack.set(Some(region_stack));
    starters::publish(process, region_stack);
    Some(region_stack)
}

#[inline(always)]
pub fn begin(process: &'static Process, label: Label, opener: Opener) {
    let Some((region_stack, mut state)) = enter(process, label) else { return };
    region_stack.close_ended();
    let ignored = region_stack.ignored.load(Relaxed);
    let Some(region) =
        (ignored == 0).then(|| tree::child(&mut state, region_stack.innermost(), label)).flatten()
    else {
        return region_stack.ignored.store(ignored.saturating_add(1), Relaxed);
    };
    region.opener.store(opener.0, Relaxed);
    // An allocation on another thread either finds this pass open, or is in the levels that are read next.
    region_stack.innermost.store(ptr::from_ref(region).cast_mut(), SeqCst);
    let (entry, regions) = (region.figures(process), &process.observers.regions);
    for kind in regions.used_kinds() {
        let (memory, floor) = (&entry.memory[kind as usize], &regions.floors[kind as usize]);
        let level = process.file.gauge(kind).level_bytes.load(SeqCst);
        memory.start_bytes.store(level, Relaxed);
        memory.high_bytes.store(level, Relaxed);
        if floor.load(SeqCst) > level {
            floor.fetch_min(level, SeqCst);
        }
    }
    entry.head.open_tid.store(region_stack.tid.load(Relaxed).into(), Release);
    region.began_ns.store(clock_ns(), Relaxed);
}

#[inline(always)]
pub fn end(process: &'static Process, label: Label) {
    let Some((region_stack, _state)) = enter(process, label) else { return };
    if let Some(fewer) = region_stack.ignored.load(Relaxed).checked_sub(1) {
        return region_stack.ignored.store(fewer, Relaxed);
    }
    let mut chain = Region::chain(region_stack.innermost()).enumerate();
    let Some((inner_count, region)) = chain.find(|(_, region)| region.label.fingerprint == label.fingerprint)
    else {
        return warn(process, Misuse::NotOpen, label.text);
    };
    if inner_count != 0 {
        region_stack.abandon(Some(region));
    }
    region_stack.close(region, true);
    region_stack.close_ended();
}

/// Ends the calling thread's innermost pass that `opener` began. With `is_global`, the pass may be another thread's.
///
/// Regions nest and annotations need not, so a pass lasts until those that began inside it have ended too.
pub fn end_opened(process: &'static Process, opener: Opener, is_global: bool) {
    let Some((own, _state)) = enter(process, Label::new(b"")) else { return };
    if let Some(fewer) = own.ignored.load(Relaxed).checked_sub(1) {
        return own.ignored.store(fewer, Relaxed);
    }
    let others = process.observers.regions.region_stacks().take_while(|_| is_global);
    let mut open = [own].into_iter().chain(others).flat_map(|stack| Region::chain(stack.innermost()));
    open.any(|region| region.opener.compare_exchange(opener.0, Opener::ENDED.0, Relaxed, Relaxed).is_ok());
    own.close_ended();
}

/// Closes the passes of the thread with `state` that other threads have ended.
#[cold]
pub(super) fn catch_up(state: &ThreadState) {
    let is_own = |stack: &&RegionStack| stack.is_of(state.process) && ptr::eq(stack.owner, state.shared);
    super::own().region_stack.get().filter(is_own).inspect(|stack| stack.close_ended());
}

/// Gives up the passes that the calling thread, which is ending, has left open. They would take in later peaks.
pub(super) fn abandon_all(process: &Process) {
    let own = super::own().region_stack.get().filter(|region_stack| region_stack.innermost().is_some());
    if let Some(region_stack) = own
        && region_stack.is_of(process)
        // SAFETY: the region stack is the calling thread's, and so is the state that it was adopted with.
        && let Some(_state) = unsafe { region_stack.owner.try_enter() }
    {
        region_stack.abandon(None);
    }
}

/// Has `change` add to the figures of `label`, which need not be open.
pub(super) fn with_region(process: &'static Process, label: Label, change: impl FnOnce(&Region)) {
    if let Some((_, mut state)) = enter(process, label) {
        tree::child(&mut state, None, label).map(change);
    }
}
