//! Measures how far down the calling thread's stack one block of code goes.
//!
//! The unused stack is given back to the kernel, so that a resident page is one that the block has touched. Two
//! pages are painted instead, so that zeros written there show too: the top one, and the one with the limit. The
//! verdict is thus exact, and a figure elsewhere may be up to a page too low.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use rustix::mm::{self, Advice};
use rustix::thread::Timespec;

use super::{StackBounds, main_stack, marks, own_stack, page_size};
use crate::elf::Object;
use crate::os::{arch, sys};
use crate::tracker::process;

const PAINT: u64 = 0xa5c3_5a3c_a5c3_5a3c;
/// The library's own frames at the begin and the end stay within this far below the caller.
const OWN_BYTES: u64 = 768;

/// Measurements and leak scans wait for each other this many milliseconds at most, since one may depend on the other.
const MAX_WAIT_MS: u32 = 2000;

/// How many measurements are in progress.
static OPEN: AtomicU32 = AtomicU32::new(0);
/// Whether new measurements should wait.
static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Keeps other threads from measuring their stacks until it is dropped.
pub struct Paused(());

/// Waits for the other threads' measurements, and holds new ones back. A leak scan's signal would count in them.
pub fn pause() -> Paused {
    IS_PAUSED.store(true, SeqCst);
    wait_until(|| OPEN.load(SeqCst) <= super::own().is_measuring_stack.get().into());
    Paused(())
}

impl Drop for Paused {
    fn drop(&mut self) {
        IS_PAUSED.store(false, SeqCst);
    }
}

/// Returns whether `is_done` came true in time.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    for _ in 0..MAX_WAIT_MS {
        if is_done() {
            return true;
        }
        let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
    }
    false
}

/// Counts a new measurement, once there is no pause.
fn open() {
    let try_open = || {
        OPEN.fetch_add(1, SeqCst);
        let is_paused = IS_PAUSED.load(SeqCst);
        OPEN.fetch_sub(is_paused.into(), SeqCst);
        !is_paused
    };
    if !wait_until(try_open) {
        OPEN.fetch_add(1, SeqCst);
    }
}

/// A measurement in progress.
#[derive(Clone, Copy)]
pub struct Excursion {
    stack: StackBounds,
    /// Where depth counts from.
    top: u64,
    /// The caller's stack pointer.
    caller: u64,
    /// The lowest address that is within the limit.
    boundary: u64,
}

/// What was found.
pub struct Depth {
    /// From the top to the deepest word written.
    pub bytes: u64,
    /// Why a figure within the limit would prove nothing.
    pub doubt: Option<&'static str>,
    /// The return addresses that were left on the stack, deepest first, and then zeros.
    pub returns: [u64; 12],
}

impl Excursion {
    /// Prepares the stack below `caller`, for a limit of `most` bytes from `top`. The error says why it cannot.
    pub fn begin(top: u64, caller: u64, most: u64) -> Result<Self, &'static str> {
        let thread = super::own();
        let is_current = |stack: &StackBounds| (floor(stack) + 2 * OWN_BYTES..stack.high).contains(&caller);
        let stack = Some(thread.stack.get()).filter(is_current).or_else(|| {
            if sys::thread_id() == sys::process_id() { Some(main_stack()).filter(is_current) } else { None }
        });
        let stack =
            stack.or_else(own_stack).filter(is_current).ok_or("the thread is not on its own stack")?;
        if thread.is_measuring_stack.get() {
            return Err("another assertion is measuring this stack");
        }
        // The profile's own mark is about to be erased.
        // SAFETY: it is this thread's own entry.
        thread.entry.get().inspect(|entry| unsafe { marks::measure(entry) });
        open();
        let this = Self { stack, top, caller, boundary: top.saturating_sub(most) };
        let is_clean =
            process::current().is_some_and(|process| process.own_stacks.run(|| this.prepare()) == Ok(true));
        thread.is_measuring_stack.set(is_clean);
        OPEN.fetch_sub((!is_clean).into(), SeqCst);
        is_clean.then_some(this).ok_or("the stack is locked in memory, or shared")
    }

    /// The part of the stack that is measured.
    fn range(&self) -> core::ops::Range<u64> {
        let low = if self.stack.grows { marks::mapped_bottom(self.stack.high) } else { floor(&self.stack) };
        low.next_multiple_of(page_size())..(self.caller - OWN_BYTES) / 8 * 8
    }

    /// The page with the limit, if that is in the range, and the top page.
    fn painted_pages(&self) -> [u64; 2] {
        let (high, beyond) = (self.caller - OWN_BYTES, self.boundary.saturating_sub(1));
        let is_inside = (floor(&self.stack)..high).contains(&beyond);
        [if is_inside { beyond } else { high }, high].map(|address| address / page_size() * page_size())
    }

    /// Stores `new` in each word of the painted pages that holds `old`, or in all.
    fn repaint(&self, old: Option<u64>, new: u64) {
        let high = self.range().end;
        for page in
            self.painted_pages().into_iter().filter(|&page| page < high && sys::is_readable(page as usize))
        {
            for word in (page..high.min(page + page_size())).step_by(8).map(|address| address as *mut u64) {
                // SAFETY: a word of this thread's stack, below anything in use. Reading has grown it that far.
                unsafe {
                    if old.is_none_or(|old| word.read_volatile() == old) {
                        word.write_volatile(new);
                    }
                }
            }
        }
    }

    /// Says whether all but the painted pages could be given back.
    fn prepare(&self) -> bool {
        // Painting comes first, since it may bring a huge page.
        self.repaint(None, PAINT);
        let [with_limit, top] = self.painted_pages();
        let gaps = [(self.range().start, with_limit), (with_limit + page_size(), top)];
        gaps.into_iter().filter(|(start, end)| start < end).all(|(start, end)| {
            // SAFETY: whole pages of this thread's stack, below anything in use.
            let _ = unsafe { mm::madvise(start as _, (end - start) as usize, Advice::LinuxDontNeed) };
            sys::find_resident(start, end, Some).is_none()
        })
    }

    /// Ends it. `None` if there is no room to work in.
    #[inline(always)]
    pub fn end(self) -> Option<Depth> {
        super::own().is_measuring_stack.set(false);
        let depth = process::current().and_then(|process| process.own_stacks.run(|| self.measure()).ok());
        OPEN.fetch_sub(1, SeqCst);
        depth
    }

    fn measure(&self) -> Depth {
        let range = self.range();
        let is_painted = |address: u64| self.painted_pages().contains(&(address / page_size() * page_size()));
        let is_written = |address, value| value != if is_painted(address) { PAINT } else { 0 };
        let written = marks::find_word(range.start, range.end, |address, value| {
            is_written(address, value).then_some(address)
        });
        let touched = sys::find_resident(range.start, range.end, |page| {
            (!is_painted(page)).then_some(page + page_size() - 8)
        });
        let deepest = written.into_iter().chain(touched).min().unwrap_or(self.caller);

        let (mut returns, mut count) = ([0; _], 0);
        marks::find_word(deepest, range.end, |_, value| {
            let value = arch::without_signature(value);
            if !returns.contains(&value) && is_return_address(value) {
                (returns[count], count) = (value, count + 1);
            }
            (count == returns.len()).then_some(())
        });
        self.repaint(Some(PAINT), 0);
        let doubt = match self.boundary {
            boundary if boundary > range.end => Some("the limit is too small to measure"),
            boundary if boundary > self.stack.low && boundary <= floor(&self.stack) => {
                Some("the limit lies in the stack's lowest page, which is not measured")
            }
            _ => None,
        };
        Depth { bytes: self.top - deepest, doubt, returns }
    }
}

/// The lowest address that is measured. The page below it may hold the program's own canary.
fn floor(stack: &StackBounds) -> u64 {
    (stack.low + page_size()).next_multiple_of(page_size())
}

fn is_return_address(value: u64) -> bool {
    let before = |object: Object| {
        let start = value.checked_sub(arch::MAX_CALL_BYTES as u64)?;
        object.segment_with(start).filter(|segment| segment.p_flags & libc::PF_X != 0)?;
        object.bytes_from(start)?.first_chunk()
    };
    !crate::elf::runtime().recorder.contains(value)
        && Object::containing(value).and_then(before).is_some_and(arch::ends_with_call)
}
