//! The one path by which every allocator's blocks are counted.

use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{BlindSpot, MemoryKind, Outcome, Record, SiteId};

use super::allocator::Allocator;
use super::live::{RowId, SharedRow};
use super::process::Process;
use super::rows::{OwnRow, add, save_share_of_peak, site_of};
use super::thread_state::ThreadState;
use super::{AllocationEvent, ObserverTags, Observers, gauge, sites};
use crate::AllObservers;
use crate::os::arch::Caller;

/// What a call adds to a site's figures, or takes off them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amount {
    /// Whole blocks. A sampled block stands for several, and a part of a mapping that leaves others is none.
    pub blocks: u64,
    /// The bytes of all of them.
    pub bytes: u64,
}

impl Amount {
    /// One block of `bytes`.
    #[inline(always)]
    pub fn block(bytes: u64) -> Self {
        Self { blocks: 1, bytes }
    }
}

/// What a source must keep of a live block to count its end.
#[derive(Clone, Copy)]
pub struct Allocation {
    /// The allocator that gave the block.
    pub allocator: &'static Allocator,
    /// The row that counted the block.
    pub row: RowId,
    /// What observers know the block by.
    pub tags: ObserverTags,
}

impl Allocation {
    /// The block's site in `process`.
    pub fn site(&self, process: &Process) -> Option<SiteId> {
        process.file.row(self.row).map(site_of)
    }
}

/// A source's own step in counting a new block. `()` is for a source that has none.
pub trait Track {
    /// Is given the block's row before any figure changes, and may refuse the block.
    fn track(self, state: &mut ThreadState, row: RowId) -> Result<(), BlindSpot>;
}

impl Track for () {
    fn track(self, _: &mut ThreadState, _: RowId) -> Result<(), BlindSpot> {
        Ok(())
    }
}

/// Counts a new block. An error has been marked as a blind spot, and nothing has been counted.
#[inline(always)]
pub fn record_alloc(
    state: &mut ThreadState,
    allocator: &'static Allocator,
    amount: Amount,
    caller: Caller,
    block: impl Track,
) -> Result<Allocation, BlindSpot> {
    let (process, kind) = (state.process, allocator.info.kind);
    let is_observed = process.is_observed.load(Relaxed);
    let regions = if is_observed { AllObservers::locate(state) } else { 0 };
    let mark = |cause: &BlindSpot| process.file.mark(*cause);
    let (id, row) =
        sites::row_for(state, allocator, Outcome::Allocated, regions, caller).inspect_err(mark)?;
    block.track(state, id).inspect_err(mark)?;

    let (peak_before, levels) = change_gauges(state, allocator, amount.bytes);
    save_share_of_peak(row, peak_before);
    add(&row.allocated_bytes, amount.bytes);
    add(&row.allocations, amount.blocks);
    let tags = match is_observed {
        true => AllObservers::allocated(state, &AllocationEvent { kind, amount, levels, caller }),
        false => ObserverTags::NONE,
    };
    Ok(Allocation { allocator, row: id, tags })
}

/// Counts the end of `amount` of a block. It is a temporary if it `is_latest` of those that this thread allocated.
#[inline(always)]
pub fn record_free(state: &mut ThreadState, allocation: Allocation, amount: Amount, is_latest: bool) {
    let (Allocation { allocator, row: id, tags }, process) = (allocation, state.process);
    let (row, is_temporary, foreign) = match state.rows.own(id) {
        Some(row) => (row, is_latest, None),
        None => match state.rows.counterpart(id) {
            Ok((_, row)) if allocator.info.kind == MemoryKind::Heap => (row, false, state.rows.foreign(id)),
            Ok((_, row)) => (row, false, None),
            Err(cause) => return process.file.mark(cause),
        },
    };
    let peak_before = change_gauges(state, allocator, amount.bytes.wrapping_neg()).0;
    let count = |row: &SharedRow| {
        save_share_of_peak(row, peak_before);
        add(&row.freed_bytes, amount.bytes);
        add(&row.frees, amount.blocks);
    };
    count(row);
    add(&row.temporaries, u64::from(is_temporary) * amount.blocks);
    if let Some(row) = foreign {
        count(row);
    }
    if tags != ObserverTags::NONE {
        AllObservers::freed(process, tags, allocator.info.kind, amount);
    }
}

/// Moves `amount` of the calling thread's latest `allocation` at its site to the site of `caller` that has a label, and returns
/// that row. `name` has the label's fingerprint and text. An annotation only names a block once it has been allocated.
pub fn record_label(
    state: &mut ThreadState,
    allocation: Allocation,
    amount: Amount,
    (fingerprint, text): (u64, &[u8]),
    caller: Caller,
) -> Option<RowId> {
    let (old, regions) = (state.rows.own(allocation.row)?, open_regions(state));
    let (id, new) =
        sites::labelled_row_for(state, allocation.allocator, regions, fingerprint, caller).ok()?;
    if new.allocations.load(Relaxed) == 0 {
        state.log.append(&Record::Name { fingerprint, text }).ok()?;
    }
    // The new row takes the block as of the same peak as the old one did.
    save_share_of_peak(new, old.seen_peak_bytes.load(Relaxed).max(new.seen_peak_bytes.load(Relaxed)));
    for (row, sign) in [(new, 1), (old, u64::MAX)] {
        add(&row.allocated_bytes, amount.bytes.wrapping_mul(sign));
        add(&row.allocations, amount.blocks.wrapping_mul(sign));
    }
    Some(id)
}

/// A request that was counted as refused.
#[derive(Clone, Copy)]
pub struct Refusal {
    row: RowId,
    /// The site, if this is the thread's largest request there.
    pub largest_at: Option<SiteId>,
}

impl Refusal {
    /// Takes the refusal back, if it was the calling thread's, because the request has been granted after all.
    pub fn withdraw(self, state: &ThreadState) {
        state.rows.own(self.row).inspect(|row| add(&row.allocations, u64::MAX));
    }
}

/// Counts a request for `bytes` that `allocator` refused.
#[cold]
#[inline(never)]
pub fn record_refusal(
    state: &mut ThreadState,
    allocator: &Allocator,
    bytes: u64,
    caller: Caller,
) -> Option<Refusal> {
    let (id, row) = uncommon_row(state, allocator, Outcome::Refused, caller)?;
    let largest = row.allocated_bytes.load(Relaxed);
    row.allocated_bytes.store(largest.max(bytes), Release);
    add(&row.allocations, 1);
    Some(Refusal { row: id, largest_at: (bytes > largest).then(|| site_of(row)) })
}

/// Logs the stack of `caller`, which has overflowed, as a site that counts nothing.
pub fn record_overflow(state: &mut ThreadState, caller: Caller) -> Option<SiteId> {
    let process = state.process;
    uncommon_row(state, &process.heap, Outcome::Overflowed, caller).map(|(_, row)| site_of(row))
}

fn open_regions(state: &mut ThreadState) -> u64 {
    if state.process.is_observed.load(Relaxed) { AllObservers::locate(state) } else { 0 }
}

fn uncommon_row(
    state: &mut ThreadState,
    allocator: &Allocator,
    outcome: Outcome,
    caller: Caller,
) -> Option<OwnRow> {
    let (process, regions) = (state.process, open_regions(state));
    sites::row_for(state, allocator, outcome, regions, caller)
        .inspect_err(|&cause| process.file.mark(cause))
        .ok()
}

/// Adds `delta`, which may wrap below zero, to the allocator's gauges. Returns its own gauge's peak before that, and the
/// levels that observers are told.
#[inline(always)]
fn change_gauges(state: &mut ThreadState, allocator: &Allocator, delta: u64) -> (u64, [u64; 2]) {
    // Only the heap is busy enough for credit to be worth the margin that it puts on the peak.
    if allocator.info.kind == MemoryKind::Heap {
        let process = state.process;
        let heap =
            gauge::Shared { gauge: allocator.gauge, credit: &state.shared.credit_bytes, peers: process };
        let change = state.credit.change(&heap, delta);
        return (change.peak_before, [change.level, 0]);
    }
    change_exactly(state, allocator, delta)
}

#[inline(never)]
fn change_exactly(state: &ThreadState, allocator: &Allocator, delta: u64) -> (u64, [u64; 2]) {
    allocator.info.kind.with_total().for_each(|kind| state.process.observers.will_use(kind));
    let change = |gauge| gauge::change_exactly(gauge, delta, true, || ());
    let own = change(allocator.gauge);
    (own.peak_before, [own.level, allocator.total_gauge.map_or(0, |total| change(total).level)])
}
