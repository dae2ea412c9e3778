//! Which thread started which, so that a thread with no region open can take those of its starters.
//!
//! Each running thread has a [`Link`] to the nearest of its starters that is still running. Links change under a
//! lock, as threads start and end. Allocations follow them without it, so a link may be given to a new thread under
//! a reader's feet. Serial numbers show that: they only fall along a true chain.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use memline_layout::BlindSpot;

use super::{Region, RegionStack, follow};
use crate::os::lock::Lock;
use crate::tracker::process::{self, Process};
use crate::tracker::threads::{self, Routine};

/// The serial number of a link that no thread has.
const FREE: u64 = 0;
/// How often a reader starts again because a starter has ended meanwhile. A forked child's copy never settles.
const MAX_WALKS: usize = 64;

/// One thread's place in the tree of starters.
pub struct Link {
    process: &'static Process,
    /// Higher than that of every thread that was started before.
    serial: AtomicU64,
    starter: AtomicPtr<Link>,
    /// The thread's open regions, once it has used any.
    region_stack: AtomicPtr<RegionStack>,
    has_started_any: AtomicBool,
    /// What the thread is to run.
    routine: AtomicUsize,
    argument: AtomicPtr<c_void>,
    /// The link that was made before this one.
    previous: Option<&'static Link>,
    next_free: AtomicPtr<Link>,
}

#[derive(Default)]
struct Links {
    newest: Option<&'static Link>,
    first_free: Option<&'static Link>,
    last_serial: u64,
}

/// The links of a process. There are never more than the most threads that ran at once.
pub struct Starters(Lock<Links>);

impl Default for Starters {
    fn default() -> Self {
        Self(Lock::new(Links::default()))
    }
}

impl Starters {
    /// Gives `visit` the argument of each thread that has yet to begin, and a 0 for the others.
    pub(in crate::observers) fn for_each_argument(&self, visit: impl FnMut(u64)) {
        let newest = self.0.with(|links| links.newest);
        let all = core::iter::successors(newest, |link| link.previous);
        all.map(|link| link.argument.load(Relaxed) as u64).for_each(visit);
    }
}

fn store<T>(place: &AtomicPtr<T>, value: Option<&'static T>) {
    place.store(value.map_or(ptr::null(), ptr::from_ref).cast_mut(), SeqCst);
}

impl Link {
    fn new(process: &'static Process, starter: Option<&'static Self>) -> Option<&'static Self> {
        let link = process.observers.regions.starters.0.with(|links| {
            let link = match links.first_free {
                Some(link) => link,
                None => {
                    let (serial, starter, region_stack, has_started_any, routine, argument, next_free) =
                        Default::default();
                    let previous = links.newest;
                    let link = Self {
                        process,
                        serial,
                        starter,
                        region_stack,
                        has_started_any,
                        routine,
                        argument,
                        previous,
                        next_free,
                    };
                    *links.newest.insert(process.memory.keep(link)?)
                }
            };
            links.first_free = follow(&link.next_free);
            links.last_serial += 1;
            link.serial.store(links.last_serial, SeqCst);
            store(&link.starter, starter);
            starter.inspect(|starter| starter.has_started_any.store(true, Relaxed));
            Some(link)
        });
        if link.is_none() {
            process.file.mark(BlindSpot::OutOfMemory);
        }
        link
    }

    /// Frees it, and leaves the threads that it started to its own starter.
    fn release(&'static self) {
        self.process.observers.regions.starters.0.with(|links| {
            if self.has_started_any.swap(false, Relaxed) {
                let starter = follow(&self.starter);
                let all = core::iter::successors(links.newest, |link| link.previous);
                for link in all.filter(|link| ptr::eq(link.starter.load(Relaxed), self)) {
                    store(&link.starter, starter);
                    starter.inspect(|starter| starter.has_started_any.store(true, Relaxed));
                }
            }
            self.serial.store(FREE, SeqCst);
            store(&self.region_stack, None);
            store(&self.starter, None);
            store(&self.next_free, links.first_free.replace(self));
        });
    }

    /// The open regions of the nearest starter that has any. The outer `None` means that the chain has changed.
    fn walk(&self) -> Option<Option<&'static Region>> {
        let (mut younger, mut next) = (self.serial.load(SeqCst), follow(&self.starter));
        while let Some(link) = next {
            let serial = link.serial.load(SeqCst);
            let open = follow(&link.region_stack).and_then(RegionStack::innermost);
            next = follow(&link.starter);
            if serial == FREE || serial >= younger || link.serial.load(SeqCst) != serial {
                return None;
            }
            if open.is_some() {
                return Some(open);
            }
            younger = serial;
        }
        Some(None)
    }
}

/// The calling thread's link in `process`. After a fork the thread still has that of the parent.
#[inline(always)]
fn own_link(process: &Process) -> Option<&'static Link> {
    super::own().link.get().filter(|link| ptr::eq(link.process, process))
}

/// The open regions of the nearest of the calling thread's starters in `process` that has any.
#[inline(always)]
pub(super) fn nearest_open(process: &Process) -> Option<&'static Region> {
    let own = own_link(process)?;
    (0..MAX_WALKS).find_map(|_| own.walk())?
}

/// Shows the calling thread's open regions to the threads that it starts.
pub(super) fn publish(process: &Process, region_stack: &'static RegionStack) {
    own_link(process).inspect(|link| store(&link.region_stack, Some(region_stack)));
}

/// Takes the calling thread, which is ending, out of every chain.
pub(super) fn leave(process: &Process) {
    let own = own_link(process);
    super::own().link.set(None);
    own.inspect(|link| link.release());
}

/// Has `create` start a thread that runs `routine` with the calling thread as its starter. Returns its error.
pub fn start_thread(
    routine: Routine,
    argument: *mut c_void,
    create: impl FnOnce(Routine, *mut c_void) -> libc::c_int,
) -> libc::c_int {
    let link = process::current().and_then(|process| {
        // The main thread has no link at first, and nor has one that the C library started for itself.
        let own = own_link(process).or_else(|| adopt(Link::new(process, None)?))?;
        Link::new(process, Some(own))
    });
    let Some(link) = link else { return create(routine, argument) };
    link.routine.store(routine as usize, Relaxed);
    link.argument.store(argument, Relaxed);
    let error = create(run, ptr::from_ref(link).cast_mut().cast());
    if error != 0 {
        link.argument.store(ptr::null_mut(), Relaxed);
        link.release();
    }
    error
}

/// Makes `link` the calling thread's, provided that the thread's end will be noticed.
#[inline(never)]
fn adopt(link: &'static Link) -> Option<&'static Link> {
    if threads::watch_exit().is_err() {
        link.release();
        return None;
    }
    let thread = super::own();
    store(
        &link.region_stack,
        thread.region_stack.get().filter(|region_stack| region_stack.is_of(link.process)),
    );
    thread.link.set(Some(link));
    Some(link)
}

/// Where a new thread goes first. The routine is called last, so that this leaves no frame.
///
/// # Safety
/// `link` must come from [`start_thread`].
unsafe extern "C" fn run(link: *mut c_void) -> *mut c_void {
    // SAFETY: the caller vouches for the link, in which `start_thread` stored a routine and its argument.
    unsafe {
        let link = &*link.cast::<Link>();
        let routine = core::mem::transmute::<usize, Routine>(link.routine.load(Relaxed));
        let argument = link.argument.swap(ptr::null_mut(), Relaxed);
        adopt(link);
        routine(argument)
    }
}
