//! The blocks and call stacks of the open assertions, under one lock.

use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{BlindSpot, MemoryKind};

use super::python::{Line, PythonLines};
use super::{Assertion, Metric};
use crate::observers::tags::TagIndex;
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::os::pages::{Pages, Zeroable};
use crate::tracker::keyed::{Key, Keyed};
use crate::tracker::memory::Memory;
use crate::tracker::process::Process;
use crate::tracker::thread_state::{self, ThreadState};

pub(super) const NO_MEMORY: &str = "memline could not map memory for its tables";
/// The most frames that are kept of a stack.
pub(super) const MAX_FRAMES: usize = 48;

/// Return addresses from the innermost outward, and then zeros.
pub(super) type Frames = [u64; MAX_FRAMES];

/// The figures of an assertion, or of one of its call stacks.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    allocations: u64,
    allocated_bytes: u64,
    pub(super) live_bytes: u64,
    pub(super) live_blocks: u64,
    /// The live bytes that a scan has found to be lost.
    lost_bytes: u64,
    /// The joinable threads that were started, less those that were joined or detached.
    pub(super) joinable: i64,
    /// The assertion's peak, or what the stack held then.
    peak_bytes: u64,
}

impl Tally {
    pub(super) fn figure(self, metric: Metric) -> u64 {
        match metric {
            Metric::Allocations => self.allocations,
            Metric::AllocatedBytes => self.allocated_bytes,
            Metric::PeakBytes => self.peak_bytes,
            Metric::LostBytes => self.lost_bytes,
            Metric::LeakedBytes | Metric::GrowthBytes | Metric::StackBytes => self.live_bytes,
        }
    }

    /// Takes in the figures of `other`, which is of another call stack.
    pub(super) fn absorb(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.allocated_bytes = self.allocated_bytes.saturating_add(other.allocated_bytes);
        self.live_bytes += other.live_bytes;
        self.lost_bytes += other.lost_bytes;
        self.peak_bytes += other.peak_bytes;
    }

    fn add(&mut self, bytes: u64) {
        self.allocations += 1;
        self.live_blocks += 1;
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
    }
}

/// One call stack in one assertion.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub(super) tally: Tally,
    /// The assertion's peak when the stack's live bytes last changed.
    seen_peak_bytes: u64,
    /// Whether it is under a call into the C library that keeps what it leaves.
    pub(super) is_stateful: bool,
    /// If so, how many of its blocks are lost all the same.
    pub(super) excess_blocks: u64,
    pub(super) frames: Frames,
    pub(super) python: PythonLines,
}

// SAFETY: integers, a `bool`, and options of references.
unsafe impl Zeroable for Site {}

impl Site {
    /// The site with its share of `peak_bytes` saved, as a row saves its own.
    fn at(mut self, peak_bytes: u64) -> Self {
        if core::mem::replace(&mut self.seen_peak_bytes, peak_bytes) != peak_bytes {
            self.tally.peak_bytes = self.tally.live_bytes;
        }
        self
    }
}

/// Each key starts with the address of an assertion.
struct Tables {
    open: Keyed<&'static Assertion>,
    /// By the stack's fingerprint.
    sites: Keyed<Site>,
    /// Each live block's stack, by its serial number.
    blocks: Keyed<u64>,
    /// Each line of Python that a site has had, by its frame's id.
    lines: Keyed<&'static Line>,
    latest_serial: u32,
}

/// The assertions of a process.
pub(in crate::observers) struct Assertions {
    tables: Lock<Tables>,
    /// How many are open for all threads.
    for_all_threads: AtomicU32,
    /// The serial number of each heap block that one has seen.
    pub(in crate::observers) tags: TagIndex,
}

impl Assertions {
    pub(in crate::observers) fn new(memory: &'static Memory) -> Self {
        let tables = Tables {
            open: Keyed::new(memory),
            sites: Keyed::new(memory),
            blocks: Keyed::new(memory),
            lines: Keyed::new(memory),
            latest_serial: 0,
        };
        Self { tables: Lock::new(tables), for_all_threads: AtomicU32::new(0), tags: TagIndex::default() }
    }
}

fn key(assertion: &Assertion, part: u64) -> Key {
    (ptr::from_ref(assertion) as u64, part)
}

/// Changes the count by which a thread knows, without the lock, that `assertion` may concern it.
fn count_as_open(assertion: &Assertion, change: i32) {
    let own = &super::own().open_assertions;
    match assertion.limit.all_threads {
        true => _ = assertion.process.observers.assertions.for_all_threads.fetch_add(change as u32, Relaxed),
        false if ptr::eq(assertion.thread, super::own()) => own.set(own.get().saturating_add_signed(change)),
        false => {}
    }
}

pub(super) fn open(assertion: &'static Assertion) -> Result<(), BlindSpot> {
    let assertions = &assertion.process.observers.assertions;
    assertions.tags.prepare(assertion.process)?;
    assertions.tables.with(|tables| tables.open.insert(key(assertion, 0), assertion))?;
    count_as_open(assertion, 1);
    Ok(())
}

/// Takes `assertion` out of the tables, if it is there, and returns its sites and how many they are.
pub(super) fn close(assertion: &Assertion) -> Option<(Pages<Site>, usize)> {
    assertion.process.observers.assertions.tables.with(|tables| {
        tables.open.remove(key(assertion, 0))?;
        count_as_open(assertion, -1);
        let (own, tally) = (key(assertion, 0)..=key(assertion, u64::MAX), assertion.tally.get());
        tables.blocks.remove_where(own.clone(), |_, _| true);
        let (mut sites, mut count) = (Pages::new(tables.sites.count(own.clone())), 0);
        tables.sites.remove_where(own, |_, site| {
            sites.iter_mut().for_each(|sites| sites[count] = site.at(tally.peak_bytes));
            count += 1;
            true
        });
        Some((sites?, count))
    })
}

/// The fingerprints of the innermost parts of the stack of `caller`.
pub(super) fn surroundings<const N: usize>(caller: Caller) -> [u64; N] {
    let mut fingerprints = [0; N];
    if let Some(mut state) = thread_state::enter() {
        state.stacks.capture(caller);
        fingerprints.iter_mut().zip(state.stacks.frames()).for_each(|(place, (_, prefix))| *place = prefix);
    }
    fingerprints
}

/// Runs `work`, whose allocations are no concern of any assertion.
pub(super) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let is_explaining = &super::own().is_explaining;
    let (outer, result) = (is_explaining.replace(true), work());
    is_explaining.set(outer);
    result
}

/// Counts a new block in the assertions that it concerns, and returns its serial number or 0.
#[inline]
pub(in crate::observers) fn allocated(
    state: &mut ThreadState,
    kind: MemoryKind,
    bytes: u64,
    caller: Caller,
) -> u32 {
    let thread = super::own();
    let open =
        thread.open_assertions.get() | state.process.observers.assertions.for_all_threads.load(Relaxed);
    if open == 0 || thread.is_explaining.get() { 0 } else { count_allocation(state, kind, bytes, caller) }
}

#[inline(never)]
fn count_allocation(state: &mut ThreadState, kind: MemoryKind, bytes: u64, caller: Caller) -> u32 {
    let (native, memory) = (state.stacks.capture(caller), state.process.memory);
    let in_python = state.stacks.in_python(native);
    let (stack, has_python) =
        in_python.map_or((native, false), |native| state.stacks.capture_python(native, false));
    state.process.observers.assertions.tables.with(|Tables { open, sites, blocks, lines, latest_serial }| {
        *latest_serial = latest_serial.wrapping_add(1).max(1);
        let is_concerned = |assertion: &&Assertion| {
            (assertion.limit.all_threads || ptr::eq(assertion.thread, super::own()))
                && kind.with_total().any(|kind| kind == assertion.limit.kind)
        };
        for assertion in open.values().filter(is_concerned) {
            let mut tally = assertion.tally.get();
            let mut keep = || {
                if sites.get(key(assertion, stack)).is_none() {
                    let inside = state
                        .stacks
                        .frames()
                        .take_while(|(_, prefix)| !assertion.surroundings.contains(prefix));
                    let mut frames = [0; MAX_FRAMES];
                    frames.iter_mut().zip(inside).for_each(|(place, (pc, _))| *place = pc);
                    // SAFETY: the Python stack has just been captured, and only copies of its names are kept.
                    let calls = has_python.then(|| unsafe { state.stacks.python_calls() });
                    let python = PythonLines::of(calls.into_iter().flatten(), lines, memory);
                    sites.insert(
                        key(assertion, stack),
                        Site {
                            tally: Tally::default(),
                            seen_peak_bytes: 0,
                            is_stateful: false,
                            excess_blocks: 0,
                            frames,
                            python,
                        },
                    )?;
                }
                let place = sites.get(key(assertion, stack)).ok_or(BlindSpot::OutOfMemory)?;
                let mut site = place.get().at(tally.peak_bytes);
                site.tally.add(bytes);
                place.set(site);
                blocks.insert(key(assertion, (*latest_serial).into()), stack)
            };
            if keep().is_err() {
                assertion.doubt.set(Some(NO_MEMORY));
                continue;
            }
            tally.add(bytes);
            assertion.tally.set(Tally { peak_bytes: tally.peak_bytes.max(tally.live_bytes), ..tally });
        }
        *latest_serial
    })
}

/// Changes the count of joinable threads in the assertions that concern the calling thread.
pub fn count_joinable(process: &Process, change: i64) {
    let (thread, assertions) = (super::own(), &process.observers.assertions);
    if thread.open_assertions.get() | assertions.for_all_threads.load(Relaxed) != 0 {
        assertions.tables.with(|tables| {
            let is_concerned = |open: &&Assertion| open.limit.all_threads || ptr::eq(open.thread, thread);
            for assertion in tables.open.values().filter(is_concerned) {
                let tally = assertion.tally.get();
                assertion.tally.set(Tally { joinable: tally.joinable.wrapping_add(change), ..tally });
            }
        });
    }
}

/// Counts the heap block of `bytes` at `address` as lost, if it is one of `assertion`'s.
pub(super) fn count_lost(assertion: &Assertion, address: u64, bytes: u64) {
    let assertions = &assertion.process.observers.assertions;
    let Some(serial) = assertions.tags.get().and_then(|index| index.get(address)) else { return };
    let add = |tally: Tally| Tally { lost_bytes: tally.lost_bytes + bytes, ..tally };
    assertions.tables.with(|Tables { sites, blocks, .. }| {
        let stack = blocks.get(key(assertion, serial));
        if let Some(site) = stack.and_then(|stack| sites.get(key(assertion, stack.get()))) {
            site.set(Site { tally: add(site.get().tally), ..site.get() });
            assertion.tally.set(add(assertion.tally.get()));
        }
    });
}

/// Counts the end of `bytes` of block number `serial`, which may be its `last`.
#[inline(never)]
pub(in crate::observers) fn freed(process: &Process, serial: u32, bytes: u64, last: bool) {
    process.observers.assertions.tables.with(|Tables { open, sites, blocks, .. }| {
        for assertion in open.values() {
            let block = key(assertion, serial.into());
            let stack = if last { blocks.remove(block) } else { blocks.get(block).map(|stack| stack.get()) };
            let Some(place) = stack.and_then(|stack| sites.get(key(assertion, stack))) else { continue };
            let mut tally = assertion.tally.get();
            let mut site = place.get().at(tally.peak_bytes);
            for tally in [&mut tally, &mut site.tally] {
                tally.live_bytes = tally.live_bytes.wrapping_sub(bytes);
                tally.live_blocks = tally.live_blocks.wrapping_sub(last.into());
            }
            assertion.tally.set(tally);
            place.set(site);
        }
    });
}
