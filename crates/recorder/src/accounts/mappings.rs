//! Counts the program's mappings.
//!
//! A call is counted after it is made, when its outcome is known, and no lock is held across it. By then
//! another thread may have been given the same addresses. So a removal only affects mappings that were
//! counted before its call began, and a new mapping ends whatever it finds in its place.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_layout::{BlindSpot, SiteKind};
use memline_unwind::Caller;

use super::pieces::{Mapping, Pieces};
use super::{charge, discharge};
use crate::live::LiveFile;
use crate::lock::Lock;
use crate::memory::Memory;
use crate::resident::Watch;
use crate::slot::{self, Slot};

/// What a process has mapped.
pub struct Mappings {
    pieces: Lock<Pieces>,
    count: AtomicU64,
    /// How much it has unmapped of what its forked ancestors had mapped.
    unmapped_inherited_bytes: AtomicU64,
    /// What it remembers between its looks at how much is resident.
    pub watch: Watch,
}

/// A call that may unmap something, from before it is made.
#[derive(Clone, Copy)]
pub struct Begun(u64);

impl Mappings {
    /// Nothing.
    pub fn new(file: &'static LiveFile, memory: &'static Memory) -> Self {
        let (count, unmapped_inherited_bytes, watch) = Default::default();
        Self { pieces: Lock::new(Pieces::new(file, memory)), count, unmapped_inherited_bytes, watch }
    }

    /// To be called before a call that may unmap something.
    pub fn begin(&self) -> Begun {
        Begun(self.count.load(Acquire))
    }

    /// The sort of the mapping that holds `address`.
    pub fn kind_at(&self, address: u64) -> Option<SiteKind> {
        let (range, mapping) = self.pieces.with(|pieces| pieces.at_or_above(address))?;
        range.contains(&address).then_some(mapping.kind)
    }

    /// Whether it has ever mapped anything.
    pub fn has_any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    /// Gives `visit` each unbroken part of `range` that has private mappings of no file.
    pub fn for_each_anonymous(&self, range: Range<u64>, visit: impl FnMut(Range<u64>)) {
        self.pieces.with(|pieces| pieces.for_each_anonymous(range, visit));
    }

    /// The same as of the fork that made the calling process, or nothing if they were being changed then.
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
    pub fn mapped(&self, range: Range<u64>, kind: SiteKind, caller: Caller) {
        self.change(|pieces, slot| {
            remove(pieces, slot, range.clone(), |_| true)?;
            // Without a row the file is full, which is marked already.
            let Some(charge) = charge(slot, kind, range.end - range.start, caller) else { return Some(()) };
            let serial = self.count.fetch_add(1, Release);
            pieces.insert(
                range.clone(),
                Mapping { charge, kind, origin: range.start, origin_end: range.end, serial },
            )
        });
    }

    /// Counts the unmapping of whole pages.
    pub fn unmapped(&self, range: Range<u64>, Begun(count): Begun) {
        self.change(|pieces, slot| {
            for ancestor in core::iter::successors(slot.process.ancestor, |ancestor| ancestor.ancestor) {
                let lose = |part: Range<u64>| {
                    _ = self.unmapped_inherited_bytes.fetch_add(part.end - part.start, Relaxed)
                };
                // SAFETY: it is an ancestor.
                unsafe { ancestor.mappings.for_each_inherited(range.clone(), lose) };
            }
            remove(pieces, slot, range, |mapping| mapping.serial < count)
        });
    }

    /// Counts the detaching of what is left of the shared-memory segment that was attached at `address`.
    pub fn detached(&self, address: u64, Begun(count): Begun) {
        self.change(|pieces, slot| {
            let is_segment =
                |mapping: &Mapping| mapping.origin == address && mapping.kind == SiteKind::SharedMapping;
            let mut above = core::iter::successors(pieces.at_or_above(address), |(range, _)| {
                pieces.at_or_above(range.end)
            });
            let Some((_, segment)) = above.find(|(_, mapping)| is_segment(mapping)) else { return Some(()) };
            remove(pieces, slot, address..segment.origin_end, |mapping| {
                mapping.serial == segment.serial && mapping.serial < count
            })
        });
    }

    fn change(&self, work: impl FnOnce(&mut Pieces, &mut Slot) -> Option<()>) {
        self.pieces.with(|pieces| {
            // A signal handler may have forked since the hook found this process.
            let mut slot = slot::enter().filter(|slot| core::ptr::eq(&slot.process.mappings, self))?;
            if work(pieces, &mut slot).is_none() {
                slot.process.file.mark(BlindSpot::OutOfMemory);
            }
            Some(())
        });
    }
}

fn remove(
    pieces: &mut Pieces,
    slot: &mut Slot,
    range: Range<u64>,
    affected: impl Fn(&Mapping) -> bool,
) -> Option<()> {
    pieces
        .remove(range, affected, |mapping, bytes, was_last| discharge(slot, mapping.charge, bytes, was_last))
}
