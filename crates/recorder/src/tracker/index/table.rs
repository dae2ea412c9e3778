//! One span's hash table, with linear probing.
//!
//! A removed block leaves a dead slot with its key. A search ends at the first slot that has its key or was never used,
//! and a live block is always in the first slot with its key. Allocators hand the same addresses out again and again,
//! so most insertions find their own dead slot at once, and thereby know that no live block has their address.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::index::{CAPACITIES, Slot};

use crate::os::arch;

/// An insertion that passes more slots than this has the table rebuilt without its dead ones.
pub const MAX_PROBES: usize = 40;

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

/// Where the search for the key of `slot` starts. The golden ratio spreads blocks of one size evenly.
#[inline(always)]
pub fn home(slot: Slot, capacity: usize) -> usize {
    ((slot.key() as u32).wrapping_mul(0x9e37_79b9) as usize * capacity) >> 32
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
/// pass more than `max_probes` slots. Other threads only matter if the table `is_shared`.
#[inline(always)]
pub fn put(slots: &[AtomicU64], new: Slot, max_probes: usize, is_shared: bool) -> Option<u64> {
    loop {
        let (mut index, mut probes, mut vacant) = (home(new, slots.len()), 0, None);
        let (slot, old) = loop {
            let slot = slots.get(index)?;
            let found = Slot(slot.load(Relaxed));
            if found.key() == new.key() {
                break (slot, found);
            }
            if found.value() == 0 {
                vacant = vacant.or(Some((slot, found)));
            }
            probes += 1;
            if found.0 == 0 || probes == slots.len() {
                break vacant?;
            }
            if probes > max_probes {
                return None;
            }
            index = after(index, slots.len());
        };
        if arch::exchange_word(slot, old.0, new.0, is_shared).is_ok() {
            return Some(old.value());
        }
    }
}

/// Makes `new`, which no other thread has, a table of the live slots of `old`, and of `added`.
pub fn fill(new: &[AtomicU64], old: &[AtomicU64], added: Option<Slot>) {
    new.iter().for_each(|slot| slot.store(0, Relaxed));
    let live = old.iter().map(|slot| Slot(slot.load(Relaxed))).filter(|slot| slot.value() != 0);
    // Visitors that come meanwhile may add slots. The copy is then thrown away.
    for slot in live.chain(added).take(new.len()) {
        let mut index = home(slot, new.len());
        while new[index].load(Relaxed) != 0 {
            index = after(index, new.len());
        }
        new[index].store(slot.0, Relaxed);
    }
}
