//! Holds the other threads still, in a signal handler, and learns each one's registers and stack.

use core::cell::Cell;
use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use memline_layout::leaks::ScanOutcome;
use rustix::thread::futex::{self, Flags, Timespec};

use super::delivery::{self, Delivery};
use super::release::{self, Ticket};
use super::restart::{self, SleepingCall};
use super::scratch::Scratch;
use super::tasks::{self, Task};
use super::thread::ThreadRoots;
use crate::os::pages::Zeroable;
use crate::os::sys;
use crate::sources::heap;
use crate::tracker::process::Process;
use crate::tracker::thread;

/// What the upper half of the signal's value is when it is the scan's.
const SIGNAL_MARK: usize = 0x6d6c_7363;

/// How long each attempt waits for a thread that cannot take the signal. That may need a lock of a thread that is held.
const PATIENCE_NS: [u64; 3] = [20_000_000, 50_000_000, 200_000_000];
/// How long a thread is waited for that can take the signal and only lacks a core, or that is inside `realloc`.
const MAX_WAIT_NS: u64 = 10_000_000_000;
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// What has become of a thread that was sent the signal.
mod state {
    pub const AWAITED: u32 = 0;
    pub const ARRIVING: u32 = 1;
    pub const HELD: u32 = 2;
    /// It is inside `realloc`, with a block that is in neither its old place nor its new one.
    pub const RESIZING: u32 = 3;
    /// It has ended, or is the kernel's and has no memory of its own.
    pub const GONE: u32 = 4;
    pub const UNHELD: u32 = 5;
}

/// One other thread. Its handler writes the roots between [`state::ARRIVING`] and [`state::HELD`].
struct Slot {
    state: AtomicU32,
    task: Cell<Task>,
    call: Cell<SleepingCall>,
    roots: Cell<ThreadRoots>,
}

// SAFETY: integers and `bool`s.
unsafe impl Zeroable for Slot {}

/// The slots of the attempt in progress, or null.
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
/// How many of those have been filled in.
static SLOT_COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many handlers may be using the slots.
static USERS: AtomicU32 = AtomicU32::new(0);
/// The process that [`USERS`] is about.
static USERS_PROCESS: AtomicU32 = AtomicU32::new(0);
/// The number of arrivals, which the scanning thread sleeps on.
static ARRIVALS: AtomicU32 = AtomicU32::new(0);
/// Whether the process is about to end.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The other threads, which are [released](release) when this is dropped.
pub struct Others<'s> {
    slots: &'s [Slot],
    count: usize,
    /// The threads for which there was no slot.
    unlisted: u32,
    /// The calling thread's name in `/proc`.
    own_name: u32,
    /// That name, once the threads are to be held until the process ends.
    exiting: Option<u32>,
}

impl<'s> Others<'s> {
    /// No threads, for a process that has no other.
    pub fn none() -> Self {
        Self { slots: &[], count: 0, unlisted: 0, own_name: 0, exiting: None }
    }

    /// Holds the other threads, of which there are about `expected`. The caller must have blocked signals, and be the
    /// only one that scans.
    pub fn hold(
        scratch: &'s Scratch,
        process: &Process,
        expected: usize,
        is_exiting: bool,
    ) -> Result<Self, ScanOutcome> {
        let (slots, buffer) =
            (&*scratch.array::<Slot>(2 * expected + 64)?, scratch.array(tasks::BUFFER_BYTES)?);
        // A forked child may have the count of a handler that was running in its parent.
        if USERS_PROCESS.swap(sys::process_id(), Relaxed) != sys::process_id() {
            USERS.store(0, SeqCst);
        }
        let others_delivery = Delivery::of_program();
        IS_EXITING.store(is_exiting, Relaxed);
        // Those that are inside `realloc` leave it, and no others enter.
        let _paused = heap::pause_resizing();
        let (began_ns, mut patience) = (sys::now_ns(), PATIENCE_NS.into_iter().peekable());
        loop {
            let mut others = Self { slots, count: 0, unlisted: 0, own_name: 0, exiting: None };
            SLOT_COUNT.store(0, Relaxed);
            SLOTS.store(slots.as_ptr().cast_mut(), SeqCst);
            let mut before = None;
            while before.replace(others.count) != Some(others.count) {
                for (delivery, is_last) in [(Delivery::OwnStack, false), (others_delivery, true)] {
                    delivery.install(on_signal as *const () as usize);
                    others.signal_new(process, buffer, |sp| {
                        is_last || delivery::is_on_own_stack(process, sp)
                    })?;
                    others.wait(buffer, patience.peek().copied().unwrap_or(0));
                }
            }
            if others.in_state(state::RESIZING).next().is_some() {
                if sys::now_ns() > began_ns + MAX_WAIT_NS {
                    return Err(ScanOutcome::InsideAllocator);
                }
            } else if others.unheld_count() == 0 || patience.next().and(patience.peek()).is_none() {
                others.exiting = Some(others.own_name).filter(|&name| is_exiting && name != 0);
                return Ok(others);
            }
            drop(others);
            // The threads get back to their sleep, where their calls can be seen.
            sys::pause(POLL.tv_nsec);
        }
    }

    /// Sends the signal to the threads that have no slot yet, if their stack pointer, or else 0, `is_wanted`.
    fn signal_new(
        &mut self,
        process: &Process,
        buffer: &mut [u8],
        is_wanted: impl Fn(u64) -> bool,
    ) -> Result<(), ScanOutcome> {
        let (before, me) = (self.count, sys::thread_id());
        self.unlisted = 0;
        tasks::for_each(buffer, |name, buffer| {
            if self.slots[..before].iter().any(|slot| slot.task.get().name == name) {
                return;
            }
            let Some(task) = Task::read(name, buffer) else { return };
            if task.tid == me {
                return self.own_name = name;
            }
            let call = SleepingCall::of(name, buffer);
            if !is_wanted(call.sp) {
                return;
            }
            let Some(slot) = self.slots.get(self.count) else { return self.unlisted += 1 };
            slot.task.set(task);
            slot.call.set(call);
            slot.state.store(if task.is_gone { state::GONE } else { state::AWAITED }, Relaxed);
            SLOT_COUNT.store(self.count + 1, Release);
            let is_safe = !task.is_gone && delivery::has_room(process, call.sp);
            match is_safe.then(|| delivery::queue(task.tid, SIGNAL_MARK << 32 | self.count)) {
                Some(0) => {}
                Some(error) if error == -libc::ESRCH as isize => slot.settle(state::GONE),
                _ => slot.settle(state::UNHELD),
            }
            self.count += 1;
        })
    }

    /// Waits until no thread is awaited. One that cannot take the signal is given up after `patience_ns`.
    fn wait(&self, buffer: &mut [u8], patience_ns: u64) {
        let began_ns = sys::now_ns();
        loop {
            let arrivals = ARRIVALS.load(Acquire);
            if self.in_state(state::AWAITED).chain(self.in_state(state::ARRIVING)).next().is_none()
                && arrivals == ARRIVALS.load(Acquire)
            {
                return;
            }
            if futex::wait(&ARRIVALS, Flags::PRIVATE, arrivals, Some(&POLL))
                != Err(rustix::io::Errno::TIMEDOUT)
            {
                continue;
            }
            let waited_ns = sys::now_ns() - began_ns;
            for slot in self.in_state(state::AWAITED) {
                match Task::read(slot.task.get().name, buffer).filter(|task| !task.is_gone) {
                    None => slot.settle(state::GONE),
                    // The signal wakes any sleeper that can take it. One that sleeps on has consumed it, or is an emulator's.
                    Some(task) if task.is_running && !task.is_deaf && waited_ns <= MAX_WAIT_NS => {}
                    Some(_) if waited_ns > patience_ns => slot.settle(state::UNHELD),
                    Some(_) => {}
                }
            }
        }
    }

    fn in_state(&self, state: u32) -> impl Iterator<Item = &'s Slot> + use<'s> {
        self.slots[..self.count].iter().filter(move |slot| slot.state.load(Acquire) == state)
    }

    /// The threads that are held.
    pub fn held(&self) -> impl Iterator<Item = ThreadRoots> + use<'s> {
        self.in_state(state::HELD).map(|slot| slot.roots.get())
    }

    /// How many threads go on running.
    pub fn unheld_count(&self) -> u32 {
        self.in_state(state::UNHELD).count() as u32 + self.unlisted
    }

    /// Whether the main thread has ended.
    pub fn is_main_gone(&self) -> bool {
        self.in_state(state::GONE).any(|slot| slot.task.get().tid == sys::process_id())
    }
}

impl Slot {
    /// Gives the thread its last `state`, unless its handler has begun.
    fn settle(&self, state: u32) {
        let _ = self.state.compare_exchange(state::AWAITED, state, Relaxed, Relaxed);
    }
}

impl Drop for Others<'_> {
    fn drop(&mut self) {
        if self.slots.is_empty() {
            return;
        }
        SLOTS.store(ptr::null_mut(), SeqCst);
        while USERS.load(SeqCst) != 0 {
            rustix::thread::sched_yield();
        }
        self.exiting.map_or_else(release::now, release::when_needed);
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: the value is a word of the structure, whatever the code is.
    let value = unsafe { info.si_value() }.sival_ptr as usize;
    if info.si_code == libc::SI_QUEUE && value >> 32 == SIGNAL_MARK {
        return stand_still(value % (1 << 32), context);
    }
    // SAFETY: these are the kernel's arguments.
    unsafe { delivery::pass_to_glibc(signal, info, context) }
}

/// Fills in slot `number` if that still awaits the calling thread, and waits for the release.
fn stand_still(number: usize, context: &mut libc::ucontext_t) {
    let (mut call, mut is_held) = (SleepingCall::default(), false);
    USERS.fetch_add(1, SeqCst);
    let (slots, ticket) = (SLOTS.load(SeqCst), Ticket::new());
    // SAFETY: the slots stay while they have a user, and those that are counted have been filled in.
    let slot =
        (!slots.is_null() && number < SLOT_COUNT.load(Acquire)).then(|| unsafe { &*slots.add(number) });
    if let Some(slot) = slot.filter(|slot| slot.task.get().tid == sys::thread_id())
        && slot.state.compare_exchange(state::AWAITED, state::ARRIVING, Acquire, Relaxed).is_ok()
    {
        (call, is_held) = (slot.call.get(), thread::current().resizing_bytes.get() == 0);
        slot.roots.set(ThreadRoots::interrupted(context));
        slot.state.store(if is_held { state::HELD } else { state::RESIZING }, Release);
        ARRIVALS.fetch_add(1, Release);
        let _ = futex::wake(&ARRIVALS, Flags::PRIVATE, 1);
    }
    USERS.fetch_sub(1, SeqCst);
    if is_held {
        ticket.wait();
    }
    restart::resume(context, call, IS_EXITING.load(Relaxed));
}
