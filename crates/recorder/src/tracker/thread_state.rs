//! Thread states: everything that one thread writes while it records a call.
//!
//! A state has one user at a time, so nothing in it needs a lock. It outlives its thread and goes to a later one. The
//! kernel says when a thread has gone, since a thread still frees memory after every destructor that could have told
//! us. A signal handler that interrupts the recorder finds its thread's state busy and takes another. A state that a
//! `longjmp` has left busy is never used again.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::num::NonZeroU32;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, compiler_fence};

use memline_layout::{BlindSpot, Record};

use super::gauge::CreditAccount;
use super::index::HotSpans;
use super::live::{Log, Writer};
use super::process::{self, Process};
use super::rows::Rows;
use super::stacks::Unwinder;
use super::{Observers, thread};
use crate::AllObservers;
use crate::os::once::{Linked, List};
use crate::os::sys;

/// How many threads a new one asks after before it makes a state of its own.
const MAX_INQUIRIES: usize = 64;
/// Until there are this many writers, a thread that takes an ended thread's state gets rows of its own, so that the two are told apart.
const MAX_RENEWED_WRITERS: u32 = 32;
/// The owner of a state that was taken by a `vfork` child, for a thread whose number it cannot know.
const UNKNOWN_THREAD: u32 = u32::MAX;
/// The owner of a state that anyone may take.
const NOBODY: u32 = 0;

/// What a thread needs to record a call.
#[repr(C)]
pub struct ThreadState {
    /// The process that the state belongs to.
    pub process: &'static Process,
    /// The part of the state that other threads may look at.
    pub shared: &'static SharedThreadState,
    /// The address of the thread's latest heap block. Freeing that block makes it a temporary.
    pub latest_address: u64,
    /// When sampling, the thread's countdown just after its latest block. Any later block changes one or the other.
    pub latest_countdown_bytes: u64,
    /// The state's share in keeping the heap's peak.
    pub(super) credit: CreditAccount,
    /// The spans of the heap's index that the thread is busy in.
    pub hot_spans: HotSpans,
    /// The state's unwinder.
    pub stacks: Unwinder,
    /// The state's rows of totals.
    pub rows: Rows,
    /// The state's log in the live file.
    pub log: Log,
    /// What observers keep for the thread.
    pub observers: <AllObservers as Observers>::PerThread,
}

/// A thread state, with the part that other threads may look at.
#[repr(C)]
pub struct SharedThreadState {
    is_busy: AtomicBool,
    owner: AtomicU32,
    /// Bytes that the owner has freed and the heap's gauge still counts.
    pub(super) credit_bytes: AtomicU64,
    older: List<Self>,
    state: UnsafeCell<MaybeUninit<ThreadState>>,
}

// SAFETY: the cell is only used by the state's owner, under a guard. A new owner is only let in by `inherit`, which
// synchronises with the last guard's end.
unsafe impl Sync for SharedThreadState {}

impl Linked for SharedThreadState {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

/// All the thread states of a process.
#[derive(Default)]
pub struct ThreadStates {
    all: List<SharedThreadState>,
    /// Where the last search stopped, so that searches take turns over a long list.
    resume: List<SharedThreadState>,
    count: AtomicU32,
    /// How many writers of rows there have been.
    writers: AtomicU32,
}

/// The right to use a thread state.
pub struct ThreadGuard(&'static SharedThreadState);

/// Takes the calling thread's state. `None` if the process is not recording or has no memory for one.
#[inline(always)]
pub fn enter() -> Option<ThreadGuard> {
    let thread = thread::current();
    if process::is_current(thread.generation.get())
        && let Some(shared) = thread.state.get()
        && !shared.is_busy.load(Relaxed)
    {
        return Some(shared.occupy());
    }
    enter_another()
}

#[cold]
#[inline(never)]
fn enter_another() -> Option<ThreadGuard> {
    let process = process::current()?;
    sys::without_signals(|| {
        let state = process.thread_states.take(process)?;
        let thread = thread::current();
        thread.state.set(Some(state.0));
        thread.generation.set(process.generation);
        Some(state)
    })
}

/// Lets other threads have what the calling thread, which is ending, has pinned.
pub fn unpin_spans() {
    if process::is_current(thread::current().generation.get()) {
        enter().into_iter().for_each(|mut state| state.hot_spans.unpin_all());
    }
}

/// Appends `record` to the calling thread's log, and returns whether there was room. If not, that has been marked.
pub fn log(record: &Record) -> bool {
    enter().is_some_and(|mut state| state.log.append(record).is_ok())
}

impl SharedThreadState {
    #[inline(always)]
    fn occupy(&'static self) -> ThreadGuard {
        debug_assert!(!self.is_busy.load(Relaxed));
        self.is_busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        ThreadGuard(self)
    }

    /// Takes the state, unless a signal has interrupted its use.
    ///
    /// # Safety
    /// The calling thread must be the state's owner.
    #[inline(always)]
    pub unsafe fn try_enter(&'static self) -> Option<ThreadGuard> {
        (!self.is_busy.load(Relaxed)).then(|| self.occupy())
    }

    /// Passes the state to `heir` if its thread has gone.
    fn inherit(&self, process: &Process, heir: u32) -> bool {
        let owner = self.owner.load(Acquire);
        let vacant = owner == NOBODY || (owner != UNKNOWN_THREAD && sys::thread_is_gone(process.pid, owner));
        vacant
            && !self.is_busy.load(Acquire)
            && self.owner.compare_exchange(owner, heir, AcqRel, Relaxed).is_ok()
    }
}

impl ThreadStates {
    /// Finds or makes an idle state for the calling thread, which must have blocked signals.
    pub(super) fn take(&self, process: &'static Process) -> Option<ThreadGuard> {
        let me = if sys::process_id() == process.pid { sys::thread_id() } else { UNKNOWN_THREAD };
        // A new state is built on the stack, and is large beside a small thread's.
        let add = || process.own_stacks.run(|| self.add(process, me)).ok().flatten();
        let own = self.find_own(me);
        let inherited = own.is_none().then(|| self.inherit(process, me)).flatten();
        let Some(shared) = own.or(inherited).or_else(add) else {
            process.file.mark(BlindSpot::OutOfMemory);
            return None;
        };
        let mut state = shared.occupy();
        state.latest_address = 0;
        state.stacks.forget_stacks();
        if inherited.is_some() && self.writers.load(Relaxed) < MAX_RENEWED_WRITERS {
            // The rows are large beside a small thread's stack too.
            let renew = || state.rows = Rows::new(process.file, process.memory, self.new_writer());
            let _ = process.own_stacks.run(renew);
        }
        if own.is_none() {
            state.rows.count_thread(me);
        }
        Some(state)
    }

    fn idle(
        states: impl Iterator<Item = &'static SharedThreadState>,
    ) -> impl Iterator<Item = &'static SharedThreadState> {
        states.filter(|state| !state.is_busy.load(Relaxed))
    }

    fn find_own(&self, me: u32) -> Option<&'static SharedThreadState> {
        Self::idle(self.all.iter()).find(|state| me != UNKNOWN_THREAD && state.owner.load(Relaxed) == me)
    }

    fn inherit(&self, process: &Process, me: u32) -> Option<&'static SharedThreadState> {
        let in_turn = Self::idle(self.resume.iter().chain(self.all.iter()));
        in_turn.take(MAX_INQUIRIES.min(self.count.load(Relaxed) as usize)).find(|state| {
            self.resume.copy_from(&state.older);
            state.inherit(process, me)
        })
    }

    fn new_writer(&self) -> Writer {
        Writer(NonZeroU32::MIN.saturating_add(self.writers.fetch_add(1, Relaxed)))
    }

    fn add(&self, process: &'static Process, me: u32) -> Option<&'static SharedThreadState> {
        let writer = self.new_writer();
        self.count.fetch_add(1, Relaxed);
        // SAFETY: the memory is new and kept for good, and every field may be zero.
        let shared = unsafe { process.memory.kept::<SharedThreadState>()?.as_ref() };
        // SAFETY: nothing else refers to the memory yet.
        unsafe {
            (*shared.state.get()).write(ThreadState {
                process,
                shared,
                latest_address: 0,
                latest_countdown_bytes: 0,
                credit: CreditAccount::default(),
                hot_spans: HotSpans::new(&process.blocks),
                stacks: Unwinder::new(process.stacks)?,
                rows: Rows::new(process.file, process.memory, writer),
                log: Log::new(process.file, writer),
                observers: AllObservers::new_thread(process.resources),
            });
        }
        shared.owner.store(me, Relaxed);
        self.all.push(shared);
        Some(shared)
    }

    /// Whether any thread is recording a call.
    pub(super) fn is_any_busy(&self) -> bool {
        self.all.iter().any(|state| state.is_busy.load(Acquire))
    }

    /// The bytes that threads have freed and the heap's gauge still counts.
    pub(super) fn credit_bytes(&self) -> u64 {
        self.all.iter().map(|state| state.credit_bytes.load(Relaxed)).sum()
    }

    /// Takes away the credit that ended threads left behind, and returns its sum.
    pub(super) fn collect_abandoned_credit(&self, process: &Process) -> u64 {
        let creditors = self.all.iter().filter(|state| state.credit_bytes.load(Relaxed) != 0);
        let collect = |state: &SharedThreadState| {
            let credit = state.credit_bytes.swap(0, Relaxed);
            state.owner.store(NOBODY, Release);
            credit
        };
        creditors.filter(|state| state.inherit(process, UNKNOWN_THREAD)).map(collect).sum()
    }
}

impl Deref for ThreadGuard {
    type Target = ThreadState;

    #[inline(always)]
    fn deref(&self) -> &ThreadState {
        // SAFETY: the state was written before it was listed, and `is_busy` keeps other users out.
        unsafe { (*self.0.state.get()).assume_init_ref() }
    }
}

impl DerefMut for ThreadGuard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut ThreadState {
        // SAFETY: the state was written before it was listed, and `is_busy` keeps other users out.
        unsafe { (*self.0.state.get()).assume_init_mut() }
    }
}

impl Drop for ThreadGuard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_busy.store(false, Release);
    }
}
