//! The spans that one thread state is busy in.
//!
//! The state *pins* such a span: it gives the span a direct table, and keeps a visit open so that the table stays. Each
//! entry of a small direct-mapped cache has one pin. The spans that miss the cache vote, and one that keeps coming
//! takes the entry over. Pinning and unpinning cost about as much as a few dozen misses.

use core::sync::atomic::AtomicU64;

use memline_layout::BlindSpot;
use memline_layout::index::{BLOCK_ALIGNMENT, SPAN_BITS};

use super::direct::{self, DirectSlot, Spacing};
use super::span::Visit;
use super::{BlockIndex, Inserted};
use crate::os::arch;
use crate::os::pages::Zeroable;

const SPAN_BYTES: u64 = 1 << SPAN_BITS;
/// A thread gets a cache of each of these sizes after so many misses with the one before.
const SIZES: [(usize, u32); 3] = [(0, 0), (32, 256), (512, 16 << 10)];
/// The votes that a span needs to take an unused entry, and to take one from another span.
const VOTES_TO_PIN: [u8; 2] = [12, 48];

#[derive(Clone, Copy)]
struct Pin {
    /// The [`tag`] of the span, or 0.
    tag: u64,
    /// The first slot of its direct table.
    slots: Option<&'static AtomicU64>,
}

// SAFETY: an integer, and an option of a reference.
unsafe impl Zeroable for Pin {}

/// The span that has missed an entry most often of late, by a majority vote.
#[derive(Clone, Copy)]
struct Candidate {
    /// Some bits of the span's number.
    hash: u8,
    votes: u8,
}

// SAFETY: integers.
unsafe impl Zeroable for Candidate {}

/// One thread state's pins in one index.
pub struct HotSpans {
    pins: &'static mut [Pin],
    spacing: Spacing,
    candidates: &'static mut [Candidate],
    index: &'static BlockIndex,
    misses: u32,
    /// Where the search for a pin to give up goes on.
    hand: usize,
}

/// What all the aligned addresses of a span have in common. It is never 0.
#[inline(always)]
fn tag(address: u64) -> u64 {
    arch::untagged(address) | (SPAN_BYTES - BLOCK_ALIGNMENT)
}

impl HotSpans {
    /// No pins, and no memory for any yet.
    pub fn new(index: &'static BlockIndex) -> Self {
        Self {
            pins: &mut [],
            spacing: index.direct.spacing(),
            candidates: &mut [],
            index,
            misses: 0,
            hand: 0,
        }
    }

    #[inline(always)]
    fn entry_of(&self, address: u64) -> usize {
        (address >> SPAN_BITS) as usize & self.pins.len().wrapping_sub(1)
    }

    /// The slot for `address`, if its span is pinned. The slot may only be used until these pins next change.
    #[inline(always)]
    pub fn slot(&self, address: u64) -> Option<DirectSlot<'static>> {
        let pin = self.pins.get(self.entry_of(address)).filter(|pin| pin.tag == tag(address))?;
        // SAFETY: a pin with a tag has a direct table for this spacing, and those are never unmapped.
        let word = unsafe {
            &*core::ptr::from_ref(pin.slots.unwrap_unchecked()).add(self.spacing.index_of(address))
        };
        Some(DirectSlot { word, address })
    }

    /// As [`BlockIndex::insert`], for an address that has no [`HotSpans::slot`].
    #[inline(never)]
    pub fn insert_cold(&mut self, address: u64, value: u64) -> Result<Inserted, BlindSpot> {
        // A heap grows upward, and fills one span after another.
        let is_next =
            self.slot(address.wrapping_sub(SPAN_BYTES)).is_some() && self.index.is_empty_at(address);
        if self.vote(address) || is_next {
            self.pin(address);
        }
        match self.slot(address).filter(|slot| !slot.is_crowded()) {
            Some(slot) => Ok(Inserted::over(slot.replace(value))),
            None => self.index.insert(address, value),
        }
    }

    /// As [`BlockIndex::remove`].
    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<u64> {
        self.slot(address).and_then(DirectSlot::take).or_else(|| self.remove_cold(address))
    }

    #[inline(never)]
    fn remove_cold(&mut self, address: u64) -> Option<u64> {
        // The allocator is about to miss the cache on this block too, and the two misses can overlap.
        arch::prefetch(address.wrapping_sub(8) as *const AtomicU64);
        let value = self.index.remove(address)?;
        if self.vote(address) && !self.index.is_empty_at(address) {
            self.pin(address);
        }
        Some(value)
    }

    /// Gives every pin up, as when the thread ends.
    pub fn unpin_all(&mut self) {
        (0..self.pins.len()).for_each(|entry| self.unpin(entry));
    }

    /// Counts a miss, and returns whether the span of `address` has earned a pin.
    #[inline(always)]
    fn vote(&mut self, address: u64) -> bool {
        self.misses = self.misses.wrapping_add(1);
        if self.misses.is_multiple_of(SIZES[1].1) {
            self.grow();
        }
        let (entry, hash) = (
            self.entry_of(address),
            (address >> SPAN_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0],
        );
        let Some((candidate, pin)) = self.candidates.get_mut(entry).zip(self.pins.get(entry)) else {
            return false;
        };
        let is_same = (candidate.hash == hash) | (candidate.votes == 0);
        candidate.hash = if is_same { hash } else { candidate.hash };
        candidate.votes = if is_same { candidate.votes + 1 } else { candidate.votes - 1 };
        let has_won = candidate.votes >= VOTES_TO_PIN[usize::from(pin.tag != 0)];
        candidate.votes = if has_won { 0 } else { candidate.votes };
        has_won
    }

    #[cold]
    fn grow(&mut self) {
        let memory = self.index.memory;
        if let Some(&(size, misses)) = SIZES.iter().find(|&&(size, _)| size > self.pins.len())
            && self.misses >= misses
            && let Some((pins, candidates)) = memory.kept_slice(size).zip(memory.kept_slice(size))
        {
            let old = core::mem::replace(&mut self.pins, pins);
            for &pin in old.iter().filter(|pin| pin.tag != 0) {
                self.pins[self.entry_of(pin.tag)] = pin;
            }
            self.candidates = candidates;
        }
    }

    #[inline(never)]
    fn pin(&mut self, address: u64) {
        let (index, entry) = (self.index, self.entry_of(address));
        let Ok(span) = index.span_or_new(address) else { return };
        if self.spacing != index.direct.spacing() {
            self.unpin_all();
            self.spacing = index.direct.spacing();
        }
        self.unpin(entry);
        let Some(mut visit) = Visit::begin(span, index.is_shared()) else { return };
        let mut expand =
            || direct::is_direct(visit.state()).then_some(true).or_else(|| index.expand(&mut visit).ok());
        if expand() == Some(false) && self.unpin_another() {
            expand();
        }
        if !direct::is_direct(visit.state()) {
            return visit.leave(0);
        }
        // SAFETY: direct tables are never unmapped.
        let slots = unsafe { index.table(visit.state()) };
        match slots.first().filter(|_| Spacing::of_table(slots) == self.spacing && visit.may_stay()) {
            Some(first) => self.pins[entry] = Pin { tag: tag(address), slots: Some(first) },
            None => index.leave_direct(visit),
        }
    }

    /// Gives up the next pin in turn, and returns whether there was one.
    fn unpin_another(&mut self) -> bool {
        let mut in_turn = (self.hand..self.pins.len()).chain(0..self.hand);
        in_turn.find(|&entry| self.pins[entry].tag != 0).is_some_and(|entry| {
            self.hand = entry + 1;
            self.unpin(entry);
            true
        })
    }

    fn unpin(&mut self, entry: usize) {
        let tag = core::mem::take(&mut self.pins[entry].tag);
        if let Some(span) = self.index.span(tag).filter(|_| tag != 0) {
            // SAFETY: the pin has kept its visit open.
            self.index.leave_direct(unsafe { Visit::resume(span, self.index.is_shared()) });
        }
    }
}
