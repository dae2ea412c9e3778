//! Finds a call's site, and the calling thread's row for it. A site is logged once, whichever threads meet it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, fence};

use memline_layout::{BlindSpot, HeapAllocator, NodeId, Outcome, Record, SiteId, SiteKey};
use memline_unwind::{StackEnd, extend_fingerprint};

use super::allocator::Allocator;
use super::gauge::Peers;
use super::live::RowId;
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
fn probe(entries: &[AtomicU64], fingerprint: u64) -> impl Iterator<Item = &AtomicU64> {
    let (before, after) = entries.split_at((((fingerprint >> 32) * entries.len() as u64) >> 32) as usize);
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
            let used =
                probe(entries, fingerprint).map(|entry| entry.load(Acquire)).take_while(|&entry| entry != 0);
            let alike = used.filter(|entry| (entry ^ fingerprint) & HIGH_HALF == 0);
            let found = alike.filter_map(|entry| RowId::new(entry as u32)).find_map(&mut confirm);
            // A table that has been replaced turns to zeros.
            if found.is_some() || core::ptr::eq(entries, self.entries.get()) {
                return found;
            }
        }
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        (self.count.load(Relaxed) as usize) < self.entries.get().len() / 4 * 3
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
    match state.stacks.predict(caller, context) {
        Some(HotStack::Row(id)) if let Some(row) = state.rows.own(id) => Ok((id, row)),
        Some(HotStack::InPython(native)) => row_in_python(state, call, caller, native),
        _ => unwind_to_row(state, call, caller),
    }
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
    unwind_to_row(state, Call { allocator, outcome: Outcome::Allocated, regions, label, context }, caller)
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

/// The row for a hot `native` stack, and for the Python stack that now goes with it.
#[inline(never)]
fn row_in_python(
    state: &mut ThreadState,
    call: Call,
    caller: Caller,
    native: InPython,
) -> Result<OwnRow, BlindSpot> {
    let (stack, _) = state.stacks.capture_python(native, call.is_for_object());
    find(state, call, stack).unwrap_or_else(|| unwind_to_row(state, call, caller))
}

#[inline(never)]
fn unwind_to_row(state: &mut ThreadState, call: Call, caller: Caller) -> Result<OwnRow, BlindSpot> {
    let process = state.process;
    let native = if process.file.is_shared { state.stacks.capture(caller) } else { NO_STACK };
    state.stacks.prefetch_nodes();
    let in_python = state.stacks.in_python(native).filter(|_| call.outcome != Outcome::Overflowed);
    let (stack, has_python) =
        in_python.map_or((native, false), |native| state.stacks.capture_python(native, call.is_for_object()));
    let (id, row) = match find(state, call, stack) {
        Some(found) => found,
        None if stack != NO_STACK && !give_way::takes_new_stacks(process) => {
            process.file.mark(BlindSpot::FewerStacks);
            find(state, call, NO_STACK).unwrap_or_else(|| add(state, call, NO_STACK, false))
        }
        None => add(state, call, stack, has_python),
    }?;
    if stack != NO_STACK {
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
    Ok((id, row))
}

/// The thread's row for a site, if the site is known.
#[inline(always)]
fn find(state: &mut ThreadState, call: Call, stack: u64) -> Option<Result<OwnRow, BlindSpot>> {
    let fingerprint = extend_fingerprint(stack, call.context);
    state.process.sites.find(fingerprint, |home| {
        let row = state.rows.own(home).map_or_else(|| state.rows.counterpart(home), |row| Ok((home, row)));
        let is_other_site =
            row.is_ok_and(|(_, row)| row.site.load(Relaxed) >> 32 != fingerprint & !HIGH_HALF);
        (!is_other_site).then_some(row)
    })
}

/// Logs a new site, whose `stack` is the one that was captured last or is [`NO_STACK`]. `has_python` says that a Python stack was
/// captured with it.
#[inline(never)]
fn add(state: &mut ThreadState, call: Call, stack: u64, has_python: bool) -> Result<OwnRow, BlindSpot> {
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
    let (home, row) = state.rows.add_home(fingerprint << 32 | u64::from(id.0))?;
    process.sites.insert(process, fingerprint, home)?;
    if id.0.is_multiple_of(SITES_PER_POLL) {
        give_way::poll(process);
    }
    Ok((home, row))
}
