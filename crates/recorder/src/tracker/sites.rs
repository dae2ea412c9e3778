//! Finds a call's site, and the calling thread's row for it. A site is logged once, whichever threads meet it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, fence};

use memline_layout::{BlindSpot, HeapAllocator, NodeId, Outcome, Record, SiteId, SiteKey};
use memline_unwind::{StackEnd, extend_fingerprint};

use super::allocator::Allocator;
use super::gauge::Peers;
use super::live::{RowId, SharedRow};
use super::memory::Memory;
use super::process::Process;
use super::rows::{OwnRow, site_of};
use super::stacks::{HotStack, InPython};
use super::tables::SharedTable;
use super::thread_state::ThreadState;
use super::{give_way, threads};
use crate::os::arch::{self, Caller};
use crate::os::lock::Lock;

const FIRST_CAPACITY: usize = 512;
/// A smaller table stays a quarter full. A program's hot sites come late, so in a fuller table they end the longest searches.
const DENSE_CAPACITY: usize = 128 << 10;
const HIGH_HALF: u64 = !0 << 32;
/// A stack is given to the predictor once its row has counted this many blocks.
const HOT_ALLOCATIONS: u64 = 8;
/// The control block is read each time that this many sites have been added.
const SITES_PER_POLL: u32 = 1024;
/// Stands for the fingerprint of a stack that was not recorded.
const NO_STACK: u64 = 0;

/// The sites of a process: a hash table with linear probing, which is read and added to without a lock.
///
/// An entry is the high half of a site's fingerprint and the id of its home row. The row has the low half.
pub struct SiteTable {
    entries: SharedTable<AtomicU64>,
    count: AtomicU64,
    /// Held while the entries are copied to a larger table.
    growth: Lock<()>,
    is_growing: AtomicBool,
}

/// Taking the top bits keeps entries in order, so that growing writes the new table from end to end.
#[inline(always)]
fn first_place(entries: &[AtomicU64], fingerprint: u64) -> usize {
    (((fingerprint >> 32) * entries.len() as u64) >> 32) as usize
}

#[inline(always)]
fn probe(entries: &[AtomicU64], fingerprint: u64) -> impl Iterator<Item = &AtomicU64> {
    let (before, after) = entries.split_at(first_place(entries, fingerprint));
    after.iter().chain(before)
}

impl SiteTable {
    /// An empty table.
    pub fn new(memory: &'static Memory) -> Option<Self> {
        let (count, is_growing) = Default::default();
        let entries = SharedTable::new(memory, FIRST_CAPACITY)?;
        Some(Self { entries, count, growth: Lock::new(()), is_growing })
    }

    /// The first answer of `confirm`, which is given each home row that may be that of the site with `fingerprint`.
    #[inline(always)]
    fn find<T>(&self, fingerprint: u64, mut confirm: impl FnMut(RowId) -> Option<T>) -> Option<T> {
        loop {
            let entries = self.entries.get();
            let first = first_place(entries, fingerprint);
            // The compiler makes slow code of `probe` here.
            for index in first..first + entries.len() {
                let entry = entries[index & (entries.len() - 1)].load(Acquire);
                let Some(home) = RowId::new(entry as u32) else { break };
                if (entry ^ fingerprint) & HIGH_HALF == 0
                    && let Some(found) = confirm(home)
                {
                    return Some(found);
                }
            }
            // A table that has been replaced turns to zeros.
            if core::ptr::eq(entries, self.entries.get()) {
                return None;
            }
        }
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        let capacity = self.entries.get().len();
        (self.count.load(Relaxed) as usize) < capacity / 4 * if capacity < DENSE_CAPACITY { 1 } else { 3 }
    }

    /// Makes sure that one more site will fit.
    #[inline(always)]
    fn reserve(&self, process: &Process) -> Result<(), BlindSpot> {
        if self.has_room() { Ok(()) } else { self.grow(process) }
    }

    /// Doubles the table, unless another thread has done so. Either way it is not growing when this returns.
    #[cold]
    fn grow(&self, process: &Process) -> Result<(), BlindSpot> {
        let grow = |(): &mut ()| {
            if self.has_room() {
                return Ok(());
            }
            self.is_growing.store(true, SeqCst);
            let grown = self.entries.grow(|old, new| {
                for entry in old.iter().map(|entry| entry.load(SeqCst)).filter(|&entry| entry != 0) {
                    probe(new, entry)
                        .find(|place| place.load(Relaxed) == 0)
                        .inspect(|place| place.store(entry, Relaxed));
                }
            });
            self.is_growing.store(false, Release);
            grown
        };
        process.own_stacks.run(|| self.growth.with_signals(grow))?
    }

    /// Adds the site with `fingerprint` and this `home` row.
    fn insert(&self, process: &Process, fingerprint: u64, home: RowId) -> Result<(), BlindSpot> {
        let entry = fingerprint & HIGH_HALF | u64::from(home.get());
        let is_shared = process.are_running();
        arch::add_to_word(&self.count, 1, is_shared);
        loop {
            let entries = self.entries.get();
            let has_entry =
                |place: &AtomicU64| arch::exchange_word(place, 0, entry, is_shared).err().unwrap_or(0);
            let is_in = probe(entries, fingerprint)
                .filter(|place| [0, entry].contains(&place.load(Relaxed)))
                .any(|place| [0, entry].contains(&has_entry(place)));
            if is_shared {
                fence(SeqCst);
            }
            // Either a thread that starts copying later finds the entry, or this one finds that it is copying.
            if is_in && !self.is_growing.load(SeqCst) && core::ptr::eq(entries, self.entries.get()) {
                return Ok(());
            }
            self.grow(process)?;
        }
    }
}

/// The calling thread's row for the stack of `caller` and the rest of a site's key.
#[inline(always)]
pub fn row_for(
    state: &mut ThreadState,
    allocator: &Allocator,
    outcome: Outcome,
    regions: u64,
    caller: Caller,
) -> Result<OwnRow, BlindSpot> {
    let context = allocator.hash ^ (outcome as u64) << 62 ^ regions ^ state.process.epoch.load(Relaxed);
    let call = Call { allocator, outcome, regions, label: 0, context };
    let predicted = match state.stacks.predict(caller, context) {
        Some(HotStack::Row(id)) => Some(id),
        Some(HotStack::InPython(native)) => row_in_python(state, context, native, call.is_for_object()),
        None => None,
    };
    match predicted.and_then(|id| Some((id, state.rows.own(id)?))) {
        Some(row) => Ok(row),
        None => unwind_to_row(state, call, caller).and_then(|id| with_row(state, id)),
    }
}

/// The functions that find a row return only its id, which fits in a register. A result in memory stalls the processor.
#[inline(always)]
fn with_row(state: &ThreadState, id: RowId) -> Result<OwnRow, BlindSpot> {
    // Only a forked child, whose copy of the file has been wiped, can have an id without a row.
    state.rows.own(id).map(|row| (id, row)).ok_or(BlindSpot::LostChild)
}

/// As [`row_for`], for blocks that an annotation has given the `label` with this fingerprint.
pub fn labelled_row_for(
    state: &mut ThreadState,
    allocator: &Allocator,
    regions: u64,
    label: u64,
    caller: Caller,
) -> Result<OwnRow, BlindSpot> {
    let context = extend_fingerprint(allocator.hash ^ regions ^ state.process.epoch.load(Relaxed), label);
    let call = Call { allocator, outcome: Outcome::Allocated, regions, label, context };
    unwind_to_row(state, call, caller).and_then(|id| with_row(state, id))
}

/// A site's key without its stack.
#[derive(Clone, Copy)]
struct Call<'a> {
    allocator: &'a Allocator,
    outcome: Outcome,
    regions: u64,
    label: u64,
    /// A hash of the other fields.
    context: u64,
}

impl Call<'_> {
    #[inline(always)]
    fn is_for_object(self) -> bool {
        self.allocator.info.heap == Some(HeapAllocator::Python)
    }
}

/// The row for a hot `native` stack, and for the Python stack that now goes with it, if their site is known.
#[inline(never)]
fn row_in_python(state: &mut ThreadState, context: u64, native: InPython, is_object: bool) -> Option<RowId> {
    let (stack, _) = state.stacks.capture_python(native, is_object);
    find(state, context, stack)?.ok()
}

#[inline(never)]
fn unwind_to_row(state: &mut ThreadState, call: Call, caller: Caller) -> Result<RowId, BlindSpot> {
    let process = state.process;
    let native = if process.file.is_shared { state.stacks.capture(caller) } else { NO_STACK };
    state.stacks.prefetch_nodes();
    let in_python = state.stacks.in_python(native).filter(|_| call.outcome != Outcome::Overflowed);
    let (stack, has_python) =
        in_python.map_or((native, false), |native| state.stacks.capture_python(native, call.is_for_object()));
    let id = match find(state, call.context, stack) {
        Some(found) => found,
        None if stack != NO_STACK && !give_way::takes_new_stacks(process) => {
            process.file.mark(BlindSpot::FewerStacks);
            find(state, call.context, NO_STACK).unwrap_or_else(|| add(state, call, NO_STACK, false))
        }
        None => add(state, call, stack, has_python),
    }?;
    if let Some(row) = state.rows.own(id).filter(|_| stack != NO_STACK) {
        // A predicted stack has been seen before, so it is never the deepest.
        threads::note_call(caller.sp(), site_of(row));
        if row.allocations.load(Relaxed) >= HOT_ALLOCATIONS {
            state.stacks.remember(
                caller,
                call.context,
                in_python.map_or(HotStack::Row(id), HotStack::InPython),
            );
        }
    }
    Ok(id)
}

/// The thread's row for a site, if the site is known.
#[inline(always)]
fn find(state: &mut ThreadState, context: u64, stack: u64) -> Option<Result<RowId, BlindSpot>> {
    let fingerprint = extend_fingerprint(stack, context);
    let is_site = |row: &SharedRow| row.site.load(Relaxed) >> 32 == fingerprint & !HIGH_HALF;
    state.process.sites.find(fingerprint, |home| match state.rows.own(home) {
        Some(row) => is_site(row).then_some(Ok(home)),
        None => state.rows.counterpart(home).map(|(id, row)| is_site(row).then_some(id)).transpose(),
    })
}

/// Logs a new site, whose `stack` is the one that was captured last or is [`NO_STACK`]. `has_python` says that a Python stack was
/// captured with it.
#[inline(never)]
fn add(state: &mut ThreadState, call: Call, stack: u64, has_python: bool) -> Result<RowId, BlindSpot> {
    let (process, fingerprint) = (state.process, extend_fingerprint(stack, call.context));
    let allocator = call.allocator.id?;
    process.sites.reserve(process)?;
    let native_stack = match stack {
        NO_STACK => NodeId(StackEnd::NotTaken as u32),
        _ => state.stacks.log_captured(&mut state.log, process.are_running())?,
    };
    let log_python = || state.stacks.log_captured_python(&mut state.log, process.are_running());
    let interpreted_stack = has_python.then(log_python).transpose()?;
    let id = SiteId(arch::add_to_word(&process.file.header.next_site, 1, process.are_running()) as u32);
    let Call { outcome, regions, label, .. } = call;
    let key = SiteKey { allocator, outcome, native_stack, interpreted_stack, regions, label };
    state.log.append(&Record::Site { id, key })?;
    let (home, _) = state.rows.add_home(fingerprint << 32 | u64::from(id.0))?;
    process.sites.insert(process, fingerprint, home)?;
    if id.0.is_multiple_of(SITES_PER_POLL) {
        give_way::poll(process);
    }
    Ok(home)
}
