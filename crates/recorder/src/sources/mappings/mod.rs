//! Counts the program's mappings.
//!
//! A call is counted after it is made, when its outcome is known, and no lock is held across it. By then
//! another thread may have been given the same addresses. So a removal only affects mappings that were
//! counted before its call began, and a new mapping ends whatever it finds in its place.

mod pieces;

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_layout::{AllocatorInfo, Backing, BlindSpot, MemoryKind, SiteId};

use self::pieces::{Mapping, Pieces};
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::tracker::Resources;
use crate::tracker::allocator::Allocator;
use crate::tracker::process::Process;
use crate::tracker::record::{self, Amount};
use crate::tracker::thread_state::{self, ThreadState};

/// What a process has mapped.
pub struct Mappings {
    pieces: Lock<Pieces>,
    count: AtomicU64,
    /// How much it has unmapped of what its forked ancestors had mapped.
    unmapped_inherited_bytes: AtomicU64,
    /// An allocator for each of [`Backing::ALL`].
    allocators: &'static [Allocator; Backing::ALL.len()],
}

/// A call that may unmap something, from before it is made.
#[derive(Clone, Copy)]
pub struct CallStart(u64);

impl Mappings {
    /// The mappings of a process that has made none.
    pub fn new(resources @ Resources { file, memory, .. }: Resources) -> Option<Self> {
        let info =
            |mapping| AllocatorInfo { mapping: Some(mapping), ..AllocatorInfo::of_kind(MemoryKind::Mapped) };
        let allocators = memory.keep(Backing::ALL.map(|mapping| Allocator::new(resources, info(mapping))))?;
        let (count, unmapped_inherited_bytes) = Default::default();
        Some(Self {
            pieces: Lock::new(Pieces::new(file, memory)),
            count,
            unmapped_inherited_bytes,
            allocators,
        })
    }

    /// To be called before a call that may unmap something.
    pub fn begin(&self) -> CallStart {
        CallStart(self.count.load(Acquire))
    }

    /// What backs the mapping that holds `address`.
    pub fn kind_at(&self, address: u64) -> Option<Backing> {
        let (range, mapping) = self.pieces.with(|pieces| pieces.at_or_above(address))?;
        range.contains(&address).then_some(mapping.kind)
    }

    /// The unbroken part of a mapping that holds `address`.
    pub fn range_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.pieces.with(|pieces| pieces.at_or_above(address))?.0)
            .filter(|range| range.contains(&address))
    }

    /// The site of the mapping that holds `address`.
    pub fn site_at(&self, process: &Process, address: u64) -> Option<SiteId> {
        let (range, mapping) = self.pieces.with(|pieces| pieces.at_or_above(address))?;
        mapping.allocation.site(process).filter(|_| range.contains(&address))
    }

    /// Whether it has ever mapped anything.
    pub fn has_any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    /// Gives `visit` each unbroken part of `range` that has private mappings of no file.
    pub fn for_each_anonymous(&self, range: Range<u64>, visit: impl FnMut(Range<u64>)) {
        self.pieces.with(|pieces| pieces.for_each_anonymous(range, visit));
    }

    /// Visits the anonymous mappings in a range as of the fork that made the calling process,
    /// or nothing if they were being changed then.
    ///
    /// # Safety
    /// These must be the mappings of a forked ancestor.
    pub unsafe fn for_each_inherited(&self, range: Range<u64>, visit: impl FnMut(Range<u64>)) {
        // SAFETY: passed on to the caller.
        if let Some(pieces) = unsafe { self.pieces.as_inherited() } {
            pieces.for_each_anonymous(range, visit);
        }
    }

    /// How much it has unmapped of the anonymous mappings that it inherited.
    pub fn unmapped_inherited_bytes(&self) -> u64 {
        self.unmapped_inherited_bytes.load(Relaxed)
    }

    /// Counts a new mapping of whole pages.
    pub fn mapped(&self, range: Range<u64>, kind: Backing, caller: Caller) {
        self.change(|pieces, state| {
            remove(pieces, state, range.clone(), |_| true)?;
            let (allocator, amount) =
                (&self.allocators[kind as usize], Amount::block(range.end - range.start));
            // An error has been marked already.
            let Ok(allocation) = record::record_alloc(state, allocator, amount, caller, ()) else {
                return Ok(());
            };
            let serial = self.count.fetch_add(1, Release);
            pieces.insert(
                range.clone(),
                Mapping { allocation, kind, origin: range.start, origin_end: range.end, serial },
            )
        });
    }

    /// Counts a request for `bytes` for which the kernel had no memory.
    pub fn refused(&self, bytes: u64, caller: Caller) {
        if let Some(mut state) = thread_state::enter() {
            record::record_refusal(&mut state, &self.allocators[Backing::Anonymous as usize], bytes, caller);
        }
    }

    /// Counts the unmapping of whole pages.
    pub fn unmapped(&self, range: Range<u64>, CallStart(count): CallStart) {
        self.change(|pieces, state| {
            for ancestor in core::iter::successors(state.process.ancestor, |ancestor| ancestor.ancestor) {
                let lose = |part: Range<u64>| {
                    _ = self.unmapped_inherited_bytes.fetch_add(part.end - part.start, Relaxed)
                };
                // SAFETY: it is an ancestor.
                unsafe { ancestor.sources.mappings.for_each_inherited(range.clone(), lose) };
            }
            remove(pieces, state, range, |mapping| mapping.serial < count)
        });
    }

    /// Counts the detaching of what is left of the shared-memory segment that was attached at `address`.
    pub fn detached(&self, address: u64, CallStart(count): CallStart) {
        self.change(|pieces, state| {
            let is_segment = |mapping: &Mapping| mapping.origin == address && mapping.kind == Backing::Shared;
            let mut above = core::iter::successors(pieces.at_or_above(address), |(range, _)| {
                pieces.at_or_above(range.end)
            });
            let Some((_, segment)) = above.find(|(_, mapping)| is_segment(mapping)) else { return Ok(()) };
            remove(pieces, state, address..segment.origin_end, |mapping| {
                mapping.serial == segment.serial && mapping.serial < count
            })
        });
    }

    fn change(&self, work: impl FnOnce(&mut Pieces, &mut ThreadState) -> Result<(), BlindSpot>) {
        self.pieces.with(|pieces| {
            // A signal handler may have forked since the hook found this process.
            let state =
                thread_state::enter().filter(|state| core::ptr::eq(&state.process.sources.mappings, self));
            if let Some(mut state) = state
                && let Err(cause) = work(pieces, &mut state)
            {
                state.process.file.mark(cause);
            }
        });
    }
}

fn remove(
    pieces: &mut Pieces,
    state: &mut ThreadState,
    range: Range<u64>,
    affected: impl Fn(&Mapping) -> bool,
) -> Result<(), BlindSpot> {
    pieces.remove(range, affected, |mapping, bytes, was_last| {
        record::record_free(state, mapping.allocation, Amount { blocks: was_last.into(), bytes }, false)
    })
}
