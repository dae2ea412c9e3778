//! Memory events: tells a program's callbacks of mappings and of accelerator memory.
//!
//! Callbacks run under a shared lock, and a change of subscribers takes it alone. So once an unsubscribe has
//! returned, the callback is not running. A forked child keeps the subscribers, and has a new lock.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_layout::MemoryKind;
use rustix::io::Errno;

use crate::elf;
use crate::os::{sys, zeroed_thread_local};
use crate::tracker::process::{self, Process};

const MAX_SUBSCRIBERS: usize = 64;
/// In the lock, beside the number of deliveries: a change is waiting for them to end.
const WANTED: u32 = 1 << 30;
/// A change is being made.
const CHANGING: u32 = 1 << 31;

/// What has happened. The bits are UCX's.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Change {
    /// A range has been mapped.
    Mapped = 1 << 16,
    /// A range is about to be unmapped or discarded.
    Unmapped = 1 << 17,
    /// Accelerator memory has been allocated.
    Allocated = 1 << 20,
    /// Accelerator memory is about to be freed.
    Freeing = 1 << 21,
}

const MAPPING_CHANGES: u32 = Change::Mapped as u32 | Change::Unmapped as u32;
const ALL_CHANGES: u32 = MAPPING_CHANGES | Change::Allocated as u32 | Change::Freeing as u32;

/// `memline_event`.
#[repr(C)]
pub struct Event {
    change: Change,
    kind: c_int,
    address: u64,
    size: u64,
}

/// A subscriber's function, which is given an event and the subscriber's argument.
pub type Callback = unsafe extern "C" fn(&Event, usize);

#[derive(Clone, Copy)]
struct Subscriber {
    changes: u32,
    priority: c_int,
    callback: Callback,
    argument: usize,
}

/// In order of priority, with no gaps.
type List = [Option<Subscriber>; MAX_SUBSCRIBERS];

struct Subscribers(UnsafeCell<List>);

// SAFETY: the list is only read under the shared lock, and only changed under the sole one.
unsafe impl Sync for Subscribers {}

static SUBSCRIBERS: Subscribers = Subscribers(UnsafeCell::new([None; _]));
/// What any subscriber wants to hear of.
static WANTED_CHANGES: AtomicU32 = AtomicU32::new(0);

zeroed_thread_local! {
    /// How many deliveries of events the calling thread is inside.
    fn open_deliveries() -> Cell<u32> = "memline_open_deliveries";
}

/// Whether anyone may want to hear of mappings.
#[inline]
pub fn has_subscribers() -> bool {
    WANTED_CHANGES.load(Relaxed) & MAPPING_CHANGES != 0
}

/// Calls the subscribers to `change`. The caller must hold no lock and no thread state: this runs the program's code.
pub fn publish(change: Change, kind: MemoryKind, address: u64, size: u64) {
    if WANTED_CHANGES.load(Relaxed) & change as u32 == 0 {
        return;
    }
    let Some(lock) = process::current().map(|process| &process.observers.events_lock) else { return };
    let deliveries = open_deliveries();
    // A delivery inside another must not wait for a change that is waiting for the outer one.
    let blocking_flags =
        if deliveries.replace(deliveries.get() + 1) == 0 { WANTED | CHANGING } else { CHANGING };
    while lock
        .fetch_update(Acquire, Relaxed, |state| (state & blocking_flags == 0).then_some(state + 1))
        .is_err()
    {
        rustix::thread::sched_yield();
    }
    let event = Event { change, kind: kind as c_int, address, size };
    // SAFETY: the shared lock is held, and the program vouches for its callbacks.
    sys::keeping_errno(|| unsafe {
        let subscribers = (*SUBSCRIBERS.0.get()).iter().map_while(|&subscriber| subscriber);
        for Subscriber { callback, argument, .. } in
            subscribers.filter(|one| one.changes & change as u32 != 0)
        {
            callback(&event, argument);
        }
    });
    lock.fetch_sub(1, Release);
    deliveries.set(deliveries.get() - 1);
}

/// Has `work` change the list, once no callback is running.
fn change_list(process: &Process, work: impl FnOnce(&mut List) -> Result<(), Errno>) -> Result<(), Errno> {
    if open_deliveries().get() != 0 {
        return Err(Errno::DEADLK);
    }
    let lock = &process.observers.events_lock;
    sys::without_signals(|| {
        while lock.fetch_or(WANTED, Relaxed) & !WANTED != 0
            || lock.compare_exchange(WANTED, CHANGING, Acquire, Relaxed).is_err()
        {
            rustix::thread::sched_yield();
        }
        // SAFETY: the sole lock is held.
        let list = unsafe { &mut *SUBSCRIBERS.0.get() };
        let result = work(list);
        WANTED_CHANGES
            .store(list.iter().flatten().fold(0, |all, subscriber| all | subscriber.changes), Relaxed);
        lock.fetch_and(!CHANGING, Release);
        result
    })
}

/// Has `callback` hear of `changes`, after the subscribers of the same or a lower `priority`.
///
/// # Safety
/// It must be sound to call `callback` with `argument` on any thread, until it is unsubscribed.
pub unsafe fn subscribe(
    process: &Process,
    changes: u32,
    priority: c_int,
    callback: Callback,
    argument: usize,
) -> Result<(), Errno> {
    if changes & !ALL_CHANGES != 0 {
        return Err(Errno::INVAL);
    }
    if changes == 0 {
        return Ok(());
    }
    if !elf::runtime().sees_mappings || elf::is_mmap_overwritten() {
        return Err(Errno::NOTSUP);
    }
    change_list(process, |list| {
        let count = list.iter().position(Option::is_none).ok_or(Errno::NOSPC)?;
        let position = list.iter().flatten().take_while(|other| other.priority <= priority).count();
        list[count] = Some(Subscriber { changes, priority, callback, argument });
        list[position..=count].rotate_right(1);
        Ok(())
    })
}

/// Stops telling `changes` to the subscribers that have the address `callback` and this `argument`.
pub fn unsubscribe(process: &Process, changes: u32, callback: usize, argument: usize) -> Result<(), Errno> {
    change_list(process, |list| {
        let mut kept = 0;
        for index in 0..list.len() {
            let Some(mut subscriber) = list[index].take() else { break };
            if (subscriber.callback as usize, subscriber.argument) == (callback, argument) {
                subscriber.changes &= !changes;
            }
            if subscriber.changes != 0 {
                (list[kept], kept) = (Some(subscriber), kept + 1);
            }
        }
        Ok(())
    })
}

/// Gives `visit` the argument of each subscriber.
pub(super) fn for_each_argument(visit: impl FnMut(u64)) {
    // SAFETY: a change is made with signals blocked, so no thread that is held still is in the middle of one.
    unsafe { *SUBSCRIBERS.0.get() }
        .iter()
        .flatten()
        .map(|subscriber| subscriber.argument as u64)
        .for_each(visit);
}
