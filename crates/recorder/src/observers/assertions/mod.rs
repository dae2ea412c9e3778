//! Assertions: limits on what a block of a test allocates, holds, leaks or puts on its stack.
//!
//! Any number may be open, on any threads. Each keeps its own blocks and call stacks, so that it can show them
//! without `memline run`.

mod message;
mod names;
mod python;
mod suppressions;
mod tables;

use core::cell::Cell;
use core::ffi::{CStr, c_int};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::MemoryKind;
use memline_layout::leaks::ScanOutcome;

pub use self::tables::count_joinable;
pub(super) use self::tables::{Assertions, allocated, freed};
use self::tables::{Site, Tally};
use crate::elf;
use crate::os::arch::Caller;
use crate::os::pages::{self, Pages, Text, Zeroable};
use crate::os::zeroed_thread_local;
use crate::tracker::process::{self, Process};
use crate::tracker::threads::excursion::{self, Excursion};

/// What a thread keeps in its own storage. Its address tells threads apart.
struct OwnAssertions {
    /// How many assertions are open for the thread alone.
    open_assertions: Cell<u32>,
    /// Whether the thread is writing the message of an assertion.
    is_explaining: Cell<bool>,
}

// SAFETY: an integer and a `bool`.
unsafe impl Zeroable for OwnAssertions {}

zeroed_thread_local! {
    fn own() -> OwnAssertions = "memline_own_assertions";
}

/// `memline_metric`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Metric {
    Allocations,
    AllocatedBytes,
    PeakBytes,
    LeakedBytes,
    StackBytes,
    LostBytes,
    GrowthBytes,
}

/// `memline_limit`, as the program gives it.
#[repr(C)]
pub struct GivenLimit {
    metric: c_int,
    kind: c_int,
    all_threads: c_int,
    most: u64,
}

#[derive(Clone, Copy)]
struct Limit {
    metric: Metric,
    kind: MemoryKind,
    all_threads: bool,
    most: u64,
}

/// `memline_verdict`. The numbers are the exit statuses of `memline check`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Verdict {
    Within = 0,
    Over = 1,
    Unknown = 2,
}

/// `memline_assertion`.
pub struct Assertion {
    process: &'static Process,
    thread: *const OwnAssertions,
    limit: Limit,
    /// The process's live bytes of its kind when it began.
    start_bytes: u64,
    /// What it has counted. This changes only under the lock of the tables.
    tally: Cell<Tally>,
    /// The fingerprints of the stack where it began, which the stacks that it shows leave out.
    surroundings: [u64; 16],
    excursion: Cell<Option<Excursion>>,
    /// Why its figure is only a lower bound.
    doubt: Cell<Option<&'static str>>,
    outcome: Cell<Option<(Verdict, u64)>>,
    message: Cell<Option<Text>>,
}

// SAFETY: other threads only reach an assertion through the open ones, whose lock guards the cells that they touch.
unsafe impl Sync for Assertion {}

impl GivenLimit {
    fn checked(&self) -> Option<Limit> {
        use Metric::*;
        let metric =
            *[Allocations, AllocatedBytes, PeakBytes, LeakedBytes, StackBytes, LostBytes, GrowthBytes]
                .get(self.metric as usize)?;
        let kind = *MemoryKind::ALL.get(self.kind as usize)?;
        Some(Limit {
            metric,
            kind,
            all_threads: self.all_threads != 0 || metric == GrowthBytes,
            most: self.most,
        })
    }
}

/// Why the blocks of `kind` are not seen, if they are not.
fn blindness(kind: MemoryKind) -> Option<&'static str> {
    let runtime = elf::runtime();
    match kind {
        MemoryKind::Heap if elf::has_unseen_malloc() || !elf::is_malloc_ours() => Some(
            "another malloc comes before memline's; link the library into the test, and use no sanitizer or Valgrind",
        ),
        MemoryKind::Heap if crate::tracker::environment::settings().sample_bytes.is_some() => {
            Some("the heap is only sampled; run the test without --sample-bytes")
        }
        MemoryKind::Mapped if !runtime.sees_mappings || elf::is_mmap_overwritten() => {
            Some("another mmap comes before memline's; link the library into the test")
        }
        _ => None,
    }
}

fn live_bytes(process: &Process, kind: MemoryKind) -> u64 {
    let credit = if kind == MemoryKind::Heap { process.credit_bytes() } else { 0 };
    process.file.gauge(kind).level_bytes.load(Relaxed).saturating_sub(credit)
}

/// Opens an assertion, unless `limit` is not valid. A stack is measured from `stack_top`, if that is above the caller.
#[inline(always)]
pub fn begin(limit: &GivenLimit, stack_top: u64, caller: Caller) -> Option<&'static Assertion> {
    let (limit, process) = (limit.checked()?, process::current()?);
    let mapped = pages::map(size_of::<Assertion>())?.cast();
    let (tally, excursion, doubt, outcome, message) = Default::default();
    let (thread, surroundings) = (own(), tables::surroundings(caller));
    // SAFETY: the mapping is new, and stays until the program frees the assertion.
    let assertion: &Assertion = unsafe {
        mapped.write(Assertion {
            process,
            thread,
            limit,
            start_bytes: live_bytes(process, limit.kind),
            tally,
            surroundings,
            excursion,
            doubt,
            outcome,
            message,
        });
        mapped.as_ref()
    };
    assertion.doubt.set(match limit.metric {
        Metric::StackBytes if limit.all_threads => Some("a stack is measured only for the calling thread"),
        Metric::StackBytes => Excursion::begin(stack_top.max(caller.sp()), caller.sp(), limit.most)
            .map(|excursion| assertion.excursion.set(Some(excursion)))
            .err(),
        Metric::LostBytes if limit.kind != MemoryKind::Heap => {
            Some("only blocks of the heap can be found to be lost")
        }
        _ => blindness(limit.kind).or_else(|| tables::open(assertion).is_err().then_some(tables::NO_MEMORY)),
    });
    Some(assertion)
}

/// Scans a process, and tells of the address and size of each lost block. It returns how many threads were not held still.
pub type LeakScan = fn(&'static Process, &mut dyn FnMut(u64, u64)) -> Result<u32, ScanOutcome>;

/// Ends `assertion`, if that has not been done, and gives its verdict.
#[inline(always)]
pub fn end(assertion: &'static Assertion, scan: LeakScan) -> Verdict {
    if assertion.outcome.get().is_none() {
        // Until the stack has been read, as little as can be is written to it.
        let is_own = ptr::eq(assertion.thread, own());
        let depth = assertion.excursion.take().filter(|_| is_own).and_then(Excursion::end);
        conclude(assertion, depth, scan);
    }
    assertion.outcome.get().map_or(Verdict::Unknown, |(verdict, _)| verdict)
}

#[inline(never)]
fn conclude(assertion: &'static Assertion, depth: Option<excursion::Depth>, scan: LeakScan) {
    let &Assertion { process, limit, .. } = assertion;
    let doubt_if =
        |applies: bool, doubt| assertion.doubt.set(assertion.doubt.get().or(applies.then_some(doubt)));
    let is_same_process = process::current().is_some_and(|current| ptr::eq(current, process));
    doubt_if(!is_same_process, "it began before a fork");
    doubt_if(!ptr::eq(assertion.thread, own()), "it began on another thread");

    if limit.metric == Metric::LostBytes && assertion.doubt.get().is_none() {
        assertion.doubt.set(count_lost(assertion, scan).err());
    }

    let mut sites = is_same_process.then(|| tables::close(assertion)).flatten();
    let sites =
        sites.as_mut().map_or(&mut [][..], |(sites, count): &mut (Pages<Site>, _)| &mut sites[..*count]);
    let joinable = assertion.tally.get().joinable.max(0) as u64;
    let suppressed =
        if limit.metric == Metric::LeakedBytes { suppressions::apply(sites, process, joinable) } else { 0 };
    let figure = match (limit.metric, &depth) {
        (Metric::StackBytes, depth) => depth.as_ref().map_or(0, |depth| depth.bytes),
        // A block that was taken for lost may be in use, so it must not fail the assertion.
        (Metric::LostBytes, _) if assertion.doubt.get().is_some() => 0,
        (Metric::GrowthBytes, _) => live_bytes(process, limit.kind).saturating_sub(assertion.start_bytes),
        (metric, _) => assertion.tally.get().figure(metric) - suppressed,
    };
    if limit.metric == Metric::StackBytes {
        let doubt =
            depth.as_ref().map_or(Some("there was no room to measure the stack"), |depth| depth.doubt);
        doubt_if(doubt.is_some(), doubt.unwrap_or_default());
    } else {
        let is_blind = is_same_process && process.file.header.blind_spots.load(Relaxed) != 0;
        doubt_if(is_blind, "the process does something that memline cannot see; `memline run` says what");
        let is_unused = process.file.gauge(limit.kind).peak_bytes.load(Relaxed) == 0;
        doubt_if(
            limit.kind.is_of_accelerator() && is_unused && limit.most != 0,
            "no accelerator memory of that kind was ever seen",
        );
    }
    let verdict = match assertion.doubt.get() {
        _ if figure > limit.most => Verdict::Over,
        Some(_) => Verdict::Unknown,
        None => Verdict::Within,
    };
    assertion.outcome.set(Some((verdict, figure)));
    let message = tables::uncounted(|| message::write(assertion, verdict, figure, sites, depth));
    assertion.message.set(message);
}

/// Counts the blocks of `assertion` that are lost, or says why those are not known.
fn count_lost(assertion: &'static Assertion, scan: LeakScan) -> Result<(), &'static str> {
    if assertion.tally.get().live_blocks == 0 {
        return Ok(());
    }
    match scan(assertion.process, &mut |address, bytes| tables::count_lost(assertion, address, bytes)) {
        Ok(0) => Ok(()),
        Ok(_) => Err("a thread could not be held still, so its pointers are not known"),
        Err(ScanOutcome::NoProc) => Err("the process cannot read its own files in /proc"),
        Err(ScanOutcome::NoMemory) => Err(tables::NO_MEMORY),
        Err(ScanOutcome::InsideAllocator) => Err("a thread did not leave realloc"),
        Err(ScanOutcome::UnknownAllocator) => {
            Err("the allocator's free memory cannot be told from the program's")
        }
        Err(_) => Err("some blocks of the heap were not seen; `memline run` says why"),
    }
}

impl Assertion {
    /// Its figure, once it has ended.
    pub fn figure(&self) -> Option<u64> {
        self.outcome.get().map(|(_, figure)| figure)
    }

    /// What it found, once it has ended and if there was memory for the text.
    pub fn message(&self) -> Option<&CStr> {
        // SAFETY: only the thread that has the assertion uses its message, which is set once.
        unsafe { &*self.message.as_ptr() }.as_ref().map(Text::as_c_str)
    }
}

/// Ends an assertion, if that has not been done, and unmaps it.
///
/// # Safety
/// `mapped` must come from [`begin`], and never be used again.
pub unsafe fn free(mapped: NonNull<Assertion>) {
    // SAFETY: the caller gives the assertion up. Once it is closed, the tables do not have it.
    unsafe {
        let assertion = mapped.as_ref();
        assertion.excursion.take().filter(|_| ptr::eq(assertion.thread, own())).map(Excursion::end);
        if process::current().is_some_and(|process| ptr::eq(process, assertion.process)) {
            tables::close(assertion);
        }
        pages::unmap_value(mapped);
    }
}
