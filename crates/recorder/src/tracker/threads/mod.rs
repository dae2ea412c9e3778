//! Follows each thread from its start to its end, for its name, its stack, and how much of that it has used.

mod bounds;
mod ended;
mod entries;
pub mod excursion;
mod marks;
mod names;
pub mod overflow;

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::mem;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use memline_layout::{SiteId, THREAD_ENDED, THREAD_HELD, THREAD_RUNNING, ThreadEntry};

pub use self::bounds::{StackBounds, stack_in};
use self::bounds::{UNLIMITED_STACK_BYTES, main_stack, own_stack};
pub use self::entries::Threads;
use self::entries::entries_from;
use self::names::{store_name_from_outside, store_own_name};
use crate::AllObservers;
use crate::elf::{AddressRange, Real};
use crate::os::pages::Zeroable;
use crate::os::{arch, sys, zeroed_thread_local};
use crate::tracker::Observers;
use crate::tracker::process::{self, Process};

/// A new thread's stack is prepared from this far below the stack pointer, clear of the frames that do it.
const WORKING_BYTES: u64 = 1024;
/// How often glibc calls a key's destructor that keeps setting the key again.
const DESTRUCTOR_ROUNDS: usize = 4;

/// An entry as it lies in the mapped file.
pub type SharedEntry = ThreadEntry<AtomicU64>;
/// The function that a thread runs.
pub type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

/// What a thread keeps about itself.
struct OwnThread {
    /// The thread's entry in the live file.
    entry: Cell<Option<&'static SharedEntry>>,
    /// The thread's stack. A forked child inherits it.
    stack: Cell<StackBounds>,
    /// How far above the stack's low end the deepest call so far was.
    headroom_bytes: Cell<u64>,
    /// The addresses that take in every coroutine's stack that may be a variable of one of the thread's frames.
    inner_stacks: Cell<AddressRange>,
    /// The thread's `pthread_t`, once it is about to end.
    ended_as: Cell<u64>,
    /// Whether an assertion is measuring the stack.
    is_measuring_stack: Cell<bool>,
}

// SAFETY: integers, `bool`s, and options whose `None` is zero.
unsafe impl Zeroable for OwnThread {}

zeroed_thread_local! {
    fn own() -> OwnThread = "memline_own_thread";
}

/// The addresses of the calling thread's stack, if they are known. These stay mapped while the thread runs.
pub fn own_stack_range() -> Range<u64> {
    /// A stack with no limit is only taken to reach this far, since mappings may lie below that.
    const MAX_BYTES: u64 = 1 << 30;
    let StackBounds { low, high, .. } = own().stack.get();
    low.max(high.saturating_sub(MAX_BYTES))..high
}

/// Notes that a frame with the stack pointer `sp` has given `stack` to a coroutine.
pub fn note_coroutine(stack: Range<u64>, sp: u64) {
    /// No frame is taken to lie further above the stack pointer than this.
    const MAX_DEPTH_BYTES: u64 = 256 << 20;
    let AddressRange { start, end } = own().inner_stacks.get();
    if stack.start.wrapping_sub(sp) < MAX_DEPTH_BYTES {
        let start = if start == end { stack.start } else { start.min(stack.start) };
        own().inner_stacks.set((start..end.max(stack.end)).into());
    }
}

/// Whether `sp` may be in a coroutine's stack that lies inside the calling thread's own.
pub fn may_be_in_inner_stack(sp: u64) -> bool {
    own().inner_stacks.get().contains(sp)
}

/// The size of a page, in the type of a stack's addresses.
fn page_size() -> u64 {
    arch::page_bytes() as u64
}

/// Where a new thread begins, given its entry. The routine is called last, so that this leaves no frame.
///
/// # Safety
/// `entry` must come from [`Threads::expect`].
pub unsafe extern "C" fn run(entry: *mut c_void) -> *mut c_void {
    // SAFETY: the caller vouches for the entry, in which `expect` stored a routine.
    unsafe {
        let entry = &*entry.cast::<SharedEntry>();
        let routine = mem::transmute::<u64, Routine>(entry.routine.load(Relaxed));
        let argument = entry.argument.load(Relaxed) as *mut c_void;
        begin(entry);
        routine(argument)
    }
}

/// # Safety
/// `entry` must come from [`Threads::expect`], for the calling thread.
#[inline(never)]
unsafe fn begin(entry: &'static SharedEntry) {
    let (low, high) = (entry.stack_low.load(Relaxed), entry.stack_high.load(Relaxed));
    let is_supplied = entry.supplied.load(Relaxed) != 0;
    let stack = if is_supplied {
        Some(StackBounds { low, high, grows: false, supplied_blank: None })
    } else {
        own_stack()
    };
    let Some(mut stack) = stack.filter(|stack| (stack.low..stack.high).contains(&arch::stack_pointer()))
    else {
        return;
    };
    let unused_high = arch::stack_pointer() - WORKING_BYTES;
    if is_supplied {
        let is_same = |other: &&SharedEntry| {
            other.state.load(Acquire) == THREAD_ENDED
                && [&other.stack_low, &other.stack_high].map(|end| end.load(Relaxed)) == [low, high]
        };
        // SAFETY: the entry is one of the list. Its bounds hold the stack pointer, and so are this thread's.
        unsafe {
            let earlier = entries_from(entry.previous.load(Relaxed)).find(is_same);
            earlier.inspect(|earlier| marks::clean_remains(earlier, unused_high));
            marks::survey(entry, stack, unused_high);
        }
        stack.supplied_blank = Some(entry.blank_word.load(Relaxed));
    } else {
        // SAFETY: the bounds hold the stack pointer, and no frame reaches as far down as `unused_high`.
        unsafe { marks::renew(stack, unused_high) };
    }
    if call_at_exit(1).is_ok() {
        overflow::watch_thread(entry);
        publish(entry, stack);
    }
}

/// Gives the thread that attaches a process its entry: the main thread, or the one that forked.
pub fn adopt_first(process: &Process, forked: bool) {
    let thread = own();
    let stack = if forked { thread.stack.get() } else { main_stack() };
    thread.entry.set(None);
    // The first 32 keys need no allocation to be set.
    key();
    if (stack.low..stack.high).contains(&arch::stack_pointer())
        && let Some(entry) = process.threads.new_entry()
    {
        publish(entry, stack);
    }
}

fn publish(entry: &'static SharedEntry, stack: StackBounds) {
    let thread = own();
    entry.tid.store(sys::thread_id().into(), Relaxed);
    entry.stack_low.store(stack.low, Relaxed);
    entry.stack_high.store(stack.high, Relaxed);
    entry.size_bytes.store(
        Some(stack.high - stack.low).filter(|&size| size < UNLIMITED_STACK_BYTES).unwrap_or(0),
        Relaxed,
    );
    entry.grows.store(stack.grows.into(), Relaxed);
    entry.supplied.store(stack.supplied_blank.is_some().into(), Relaxed);
    entry.blank_word.store(stack.supplied_blank.unwrap_or(0), Relaxed);
    store_own_name(entry);
    thread.stack.set(stack);
    thread.headroom_bytes.set(stack.high - stack.low);
    thread.entry.set(Some(entry));
    entry.state.store(THREAD_RUNNING, Release);
}

/// The key whose destructor is [`at_exit`]. The first call, which makes it, comes before there is a second thread.
fn key() -> Option<libc::pthread_key_t> {
    type Create = unsafe extern "C" fn(&mut libc::pthread_key_t, extern "C" fn(usize)) -> c_int;
    static KEY: AtomicU32 = AtomicU32::new(u32::MAX);
    let mut key = KEY.load(Acquire);
    if key == u32::MAX {
        // SAFETY: that is its type.
        unsafe { (Real::PthreadKeyCreate.get::<Option<Create>>()?(&mut key, at_exit) == 0).then_some(())? };
        KEY.store(key, Release);
    }
    Some(key)
}

/// The C library has no key to spare, or no memory to set one.
pub struct NoThreadKey;

/// Has [`at_exit`] called as the calling thread ends, even if the thread has no entry.
pub fn watch_exit() -> Result<(), NoThreadKey> {
    if own().entry.get().is_some() { Ok(()) } else { call_at_exit(1) }
}

/// Has [`at_exit`] called with `round` as the thread ends.
fn call_at_exit(round: usize) -> Result<(), NoThreadKey> {
    type Set = unsafe extern "C" fn(libc::pthread_key_t, usize) -> c_int;
    // SAFETY: that is its type.
    let error =
        unsafe { Real::PthreadSetspecific.get::<Option<Set>>().zip(key()).map(|(set, key)| set(key, round)) };
    if error == Some(0) { Ok(()) } else { Err(NoThreadKey) }
}

/// Waits for the last round of destructors, since the program's own may use the stack too.
extern "C" fn at_exit(round: usize) {
    // In a child that has not attached yet, this replaces the parent's entry.
    let process = process::current();
    if round < DESTRUCTOR_ROUNDS && call_at_exit(round + 1).is_ok() {
        return;
    }
    AllObservers::thread_ending();
    super::thread_state::unpin_spans();
    // SAFETY: it is this thread's own entry.
    own().entry.get().inspect(|entry| unsafe { marks::measure(entry) });
    process.inspect(|process| process.threads.ended.add_own());
    let Some(entry) = own().entry.get() else { return };
    store_own_name(entry);
    // SAFETY: it is this thread's own entry.
    unsafe { overflow::unwatch_thread(entry) };
    own().entry.set(None);
    while entry.state.compare_exchange(THREAD_RUNNING, THREAD_HELD, Acquire, Relaxed) == Err(THREAD_HELD) {
        rustix::thread::sched_yield();
    }
    // SAFETY: it is this thread's own entry, and the exchange has made this thread its holder.
    unsafe { marks::leave(entry) };
    entry.state.store(THREAD_ENDED, Release);
}

/// Measures the stack of every running thread, and takes its name.
pub fn measure_all(process: &Process) {
    let main = main_stack();
    for entry in process.threads.all() {
        if entry.state.compare_exchange(THREAD_RUNNING, THREAD_HELD, Acquire, Relaxed).is_ok() {
            if entry.grows.load(Relaxed) != 0 && main.high - main.low < UNLIMITED_STACK_BYTES {
                entry.size_bytes.store(main.high - main.low, Relaxed);
            }
            // SAFETY: the entry is one of the list, and its thread waits while it is held.
            unsafe { marks::measure(entry) };
            store_name_from_outside(entry);
            entry.state.store(THREAD_RUNNING, Release);
        }
    }
}

/// Notes a call whose caller has the stack pointer `sp`, at `site`.
#[inline(always)]
pub fn note_call(sp: u64, site: SiteId) {
    let thread = own();
    let headroom = sp.wrapping_sub(thread.stack.get().low);
    if headroom < thread.headroom_bytes.get()
        && let Some(entry) = thread.entry.get()
    {
        thread.headroom_bytes.set(headroom);
        entry.deepest_site.store(u64::from(site.0) + 1, Relaxed);
        entry.deepest_bytes.store(thread.stack.get().high - sp, Relaxed);
    }
}
