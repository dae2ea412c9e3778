//! Assertions: limits on what a block of a test allocates, holds, leaks or puts on its stack.
//!
//! Any number may be open, on any threads. Each keeps its own blocks and call stacks, so that it can show them
//! without `memline run`.

mod books;
mod message;
mod names;
mod runtimes;

use core::cell::Cell;
use core::ffi::{c_char, c_int};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::MemoryKind;

pub use self::books::count_joinable;
pub(super) use self::books::{Assertions, allocated, freed};
use self::books::{Site, Tally};
use crate::elf;
use crate::os::arch::{Caller, export_with_caller};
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
}

/// `memline_limit`, as the program gives it.
#[repr(C)]
struct GivenLimit {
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
enum Verdict {
    Within = 0,
    Over = 1,
    Unknown = 2,
}

/// `memline_assertion`.
struct Assertion {
    process: &'static Process,
    thread: *const OwnAssertions,
    limit: Limit,
    /// What it has counted. This changes only under the lock of the books.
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
            *[Allocations, AllocatedBytes, PeakBytes, LeakedBytes, StackBytes].get(self.metric as usize)?;
        let kind = *MemoryKind::ALL.get(self.kind as usize)?;
        Some(Limit { metric, kind, all_threads: self.all_threads != 0, most: self.most })
    }
}

/// Why the blocks of `kind` are not seen, if they are not.
fn blindness(kind: MemoryKind) -> Option<&'static str> {
    let runtime = elf::runtime();
    match kind {
        MemoryKind::Heap if runtime.executable_has_malloc || !elf::is_malloc_ours() => Some(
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

export_with_caller!(memline_assertion_begin(2) => begin);

extern "C" fn begin(
    limit: Option<&GivenLimit>,
    stack_top: u64,
    caller: Caller,
) -> Option<&'static Assertion> {
    let (limit, process) = (limit?.checked()?, process::current()?);
    let place = pages::map(size_of::<Assertion>())?.cast();
    let (tally, excursion, doubt, outcome, message) = Default::default();
    let (thread, surroundings) = (own(), books::surroundings(caller));
    // SAFETY: the mapping is new, and stays until the program frees the assertion.
    let assertion: &Assertion = unsafe {
        place.write(Assertion {
            process,
            thread,
            limit,
            tally,
            surroundings,
            excursion,
            doubt,
            outcome,
            message,
        });
        place.as_ref()
    };
    assertion.doubt.set(match limit.metric {
        Metric::StackBytes if limit.all_threads => Some("a stack is measured only for the calling thread"),
        Metric::StackBytes => Excursion::begin(stack_top.max(caller.sp()), caller.sp(), limit.most)
            .map(|excursion| assertion.excursion.set(Some(excursion)))
            .err(),
        _ => blindness(limit.kind).or_else(|| books::open(assertion).is_none().then_some(books::NO_MEMORY)),
    });
    Some(assertion)
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_end(assertion: Option<&'static Assertion>) -> Verdict {
    let Some(assertion) = assertion else { return Verdict::Unknown };
    if assertion.outcome.get().is_none() {
        // Until the stack has been read, as little as can be is written to it.
        let is_own = ptr::eq(assertion.thread, own());
        let depth = assertion.excursion.take().filter(|_| is_own).and_then(Excursion::end);
        conclude(assertion, depth);
    }
    assertion.outcome.get().map_or(Verdict::Unknown, |(verdict, _)| verdict)
}

#[inline(never)]
fn conclude(assertion: &'static Assertion, depth: Option<excursion::Depth>) {
    let &Assertion { process, limit, .. } = assertion;
    let doubt_if =
        |applies: bool, doubt| assertion.doubt.set(assertion.doubt.get().or(applies.then_some(doubt)));
    let is_same_process = process::current().is_some_and(|current| ptr::eq(current, process));
    doubt_if(!is_same_process, "it began before a fork");
    doubt_if(!ptr::eq(assertion.thread, own()), "it began on another thread");

    let mut sites = is_same_process.then(|| books::close(assertion)).flatten();
    let sites =
        sites.as_mut().map_or(&mut [][..], |(sites, count): &mut (Pages<Site>, _)| &mut sites[..*count]);
    let joinable = assertion.tally.get().joinable.max(0) as u64;
    let forgiven =
        if limit.metric == Metric::LeakedBytes { runtimes::forgive(sites, process, joinable) } else { 0 };
    let figure = match (limit.metric, &depth) {
        (Metric::StackBytes, depth) => depth.as_ref().map_or(0, |depth| depth.bytes),
        (metric, _) => assertion.tally.get().figure(metric) - forgiven,
    };
    if limit.metric == Metric::StackBytes {
        let doubt =
            depth.as_ref().map_or(Some("there was no room to measure the stack"), |depth| depth.doubt);
        doubt_if(doubt.is_some(), doubt.unwrap_or_default());
    } else {
        let is_blind = is_same_process && process.file.header.blind_spots.load(Relaxed) != 0;
        doubt_if(is_blind, "the process does something that memline cannot see; `memline run` says what");
        let is_unused = process.file.gauge(limit.kind).peak_bytes.load(Relaxed) == 0;
        let is_accelerators = limit.kind.with_total().any(|kind| kind == MemoryKind::Gpu);
        doubt_if(
            is_accelerators && is_unused && limit.most != 0,
            "no accelerator memory of that kind was ever seen",
        );
    }
    let verdict = match assertion.doubt.get() {
        _ if figure > limit.most => Verdict::Over,
        Some(_) => Verdict::Unknown,
        None => Verdict::Within,
    };
    assertion.outcome.set(Some((verdict, figure)));
    let message = books::unseen(|| message::write(assertion, verdict, figure, sites, depth));
    assertion.message.set(message);
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_figure(assertion: Option<&Assertion>) -> u64 {
    assertion.and_then(|assertion| assertion.outcome.get()).map_or(0, |(_, figure)| figure)
}

#[unsafe(no_mangle)]
extern "C" fn memline_assertion_message(assertion: Option<&Assertion>) -> *const c_char {
    // SAFETY: only the thread that has the assertion uses its message.
    let message = assertion.and_then(|assertion| unsafe { &*assertion.message.as_ptr() }.as_ref());
    message
        .map_or(c"could not tell: the limit is not valid, or memline could not run", Text::as_c_str)
        .as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_assertion_free(assertion: Option<NonNull<Assertion>>) {
    let Some(place) = assertion else { return };
    // SAFETY: the program gives up an assertion that `begin` mapped. Once it is closed, the books do not have it.
    unsafe {
        let assertion = place.as_ref();
        assertion.excursion.take().filter(|_| ptr::eq(assertion.thread, own())).map(Excursion::end);
        if process::current().is_some_and(|process| ptr::eq(process, assertion.process)) {
            books::close(assertion);
        }
        pages::unmap_value(place);
    }
}
