//! One span's hash table, with linear probing.
//!
//! The hash keeps the order of addresses, since blocks that are used together lie together: their slots then share a
//! cache line. Blocks that crowd one end of a span make searches longer, but only along adjacent lines.
//!
//! A removed block leaves a dead slot with its key. A search ends at the first slot that has its key or was never used,
//! and a live block is always in the first slot with its key. Allocators hand the same addresses out again and again,
//! so most insertions find their own dead slot at once, and thereby know that no live block has their address.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::index::{CAPACITIES, SPAN_BITS, Slot};

use crate::os::arch;

/// An insertion that passes more dead slots than this has the table rebuilt without them.
pub const MAX_DEAD_PROBES: usize = 24;

/// The most live slots that a table of `capacity` is meant to have.
#[inline(always)]
pub const fn max_live(capacity: usize) -> usize {
    capacity - capacity * 3 / 16
}

/// The smallest class of table that is meant for this many `live` slots.
pub fn class_for(live: usize) -> usize {
    let fits = |&capacity: &u16| max_live(capacity.into()) >= live;
    CAPACITIES.iter().position(fits).unwrap_or(CAPACITIES.len() - 1)
}

/// Whether a table of `capacity` takes over 16 bytes for each of its `live` slots, beside 16 for the span.
#[inline(always)]
pub const fn is_oversized(capacity: usize, live: usize) -> bool {
    capacity > live.wrapping_mul(2).wrapping_add(2)
}

/// Where the search for the key of `slot` starts.
#[inline(always)]
pub fn home(slot: Slot, capacity: usize) -> usize {
    (slot.offset() as usize % (1 << SPAN_BITS) * capacity) >> SPAN_BITS
}

#[inline(always)]
fn after(index: usize, capacity: usize) -> usize {
    if index + 1 == capacity { 0 } else { index + 1 }
}

/// The live slot with the key of `wanted`, and what it holds.
#[inline(always)]
pub fn find(slots: &[AtomicU64], wanted: Slot) -> Option<(&AtomicU64, Slot)> {
    let first = home(wanted, slots.len());
    let mut index = first;
    loop {
        let slot = slots.get(index)?;
        let found = Slot(slot.load(Relaxed));
        if found.key() == wanted.key() {
            return (found.value() != 0).then_some((slot, found));
        }
        index = after(index, slots.len());
        if found.0 == 0 || index == first {
            return None;
        }
    }
}

/// Stores `new`, and returns the value that its key had, or 0. `None` if the table is full, or if finding out would
/// pass more than `max_dead` dead slots. Other threads only matter if the table `is_shared`.
#[inline(always)]
pub fn put(slots: &[AtomicU64], new: Slot, max_dead: usize, is_shared: bool) -> Option<u64> {
    loop {
        let (mut index, mut probes, mut dead, mut vacant) = (home(new, slots.len()), 0, 0, None);
        let (slot, old) = loop {
            let slot = slots.get(index)?;
            let found = Slot(slot.load(Relaxed));
            if found.key() == new.key() {
                break (slot, found);
            }
            if found.value() == 0 {
                (vacant, dead) = (vacant.or(Some((slot, found))), dead + 1);
            }
            probes += 1;
            if found.0 == 0 || probes == slots.len() {
                break vacant?;
            }
            if dead > max_dead {
                return None;
            }
            index = after(index, slots.len());
        };
        if arch::exchange_word(slot, old.0, new.0, is_shared).is_ok() {
            return Some(old.value());
        }
    }
}

/// How many of `slots` are live.
pub fn count_live(slots: &[AtomicU64]) -> usize {
    slots.iter().map(|slot| usize::from(Slot(slot.load(Relaxed)).value() != 0)).sum()
}

/// Zeroes `slots`, which no other thread has.
pub fn clear(slots: &[AtomicU64]) {
    // SAFETY: an atomic may be written through a shared reference, and nothing else accesses these.
    unsafe { slots.as_ptr().cast_mut().write_bytes(0, slots.len()) };
}

/// Makes `new`, which no other thread has, a table of the live slots of `old`, and of `added`.
///
/// Whether a slot is live and whether its home is taken are both unpredictable, so neither is a branch.
pub fn fill(new: &[AtomicU64], old: &[AtomicU64], added: Option<Slot>) {
    const MAX_CAPACITY: usize = CAPACITIES[CAPACITIES.len() - 1] as usize;
    clear(new);
    // A bit for each slot that is still unused.
    let mut unused = [0u64; MAX_CAPACITY / 64 + 1];
    unused[..new.len() / 64].fill(u64::MAX);
    unused[new.len() / 64] = (1 << (new.len() % 64)) - 1;
    // Visitors that come meanwhile may add slots. The copy is then thrown away.
    let mut room = new.len();
    let mut place = |slot: Slot| {
        let Some(less) = room.checked_sub(1) else { return };
        let first = home(slot, new.len());
        let (mut word, mut candidates) = (first / 64, unused[first / 64] & u64::MAX << (first % 64));
        while candidates == 0 {
            word = if (word + 1) * 64 >= new.len() { 0 } else { word + 1 };
            candidates = unused[word];
        }
        let bit = candidates.trailing_zeros() as usize;
        (unused[word], room) = (unused[word] & !(1 << bit), less);
        new[word * 64 + bit].store(slot.0, Relaxed);
    };
    for chunk in old.chunks(64) {
        let is_live = |slot: &AtomicU64| u64::from(Slot(slot.load(Relaxed)).value() != 0);
        let mut live = chunk.iter().rev().fold(0, |bits, slot| bits << 1 | is_live(slot));
        while let Some(slot) = chunk.get(live.trailing_zeros() as usize) {
            place(Slot(slot.load(Relaxed)));
            live &= live - 1;
        }
    }
    added.map(place);
}
