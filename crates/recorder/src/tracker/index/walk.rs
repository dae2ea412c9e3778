//! Goes through an index in order of address. Other threads may change it meanwhile.

use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use memline_layout::index::{BLOCK_ALIGNMENT, DIRECTORY_BITS, LEAF_BITS, SPAN_BITS, Slot, SpanState};

use super::span::Visit;
use super::{BlockIndex, direct, table};

/// How many addresses in a span a block can start at.
const PLACES: usize = (1 << SPAN_BITS) / BLOCK_ALIGNMENT as usize;

impl BlockIndex {
    /// Each span that has a table, with its first address, in order.
    fn used_spans(&self) -> impl Iterator<Item = (u64, &'static AtomicU64)> {
        let directories =
            (0..).zip(&self.root.top).filter_map(|(top, it)| Some((top << DIRECTORY_BITS, it.get()?)));
        let leaves = directories.flat_map(|(start, directory): (u64, _)| {
            (0..)
                .zip(directory)
                .filter_map(move |(number, it): (u64, _)| Some((start + (number << LEAF_BITS), it.get()?)))
        });
        let spans = leaves.flat_map(|(start, leaf)| (start..).step_by(1 << SPAN_BITS).zip(leaf));
        spans.filter(|(_, word)| SpanState(word.load(Relaxed)).class() != 0)
    }

    /// Gives `work` the slots of the span whose state is `word`, unless the index is closed.
    fn with_slots<T>(&self, word: &'static AtomicU64, work: impl FnOnce(&[AtomicU64]) -> T) -> Option<T> {
        let visit = Visit::begin(word, self.is_shared())?;
        let result = work(self.slots(&visit));
        if direct::is_direct(visit.state()) {
            self.leave_direct(visit)
        } else {
            visit.leave(0)
        }
        Some(result)
    }

    /// How many addresses have a value.
    pub fn count(&self) -> u64 {
        let in_span = |(_, word): (u64, &'static AtomicU64)| match SpanState(word.load(Relaxed)) {
            state if direct::is_direct(state) => self.with_slots(word, table::count_live).unwrap_or(0),
            state => state.live(),
        };
        (self.used_spans().map(in_span).sum::<usize>() + self.overflow_count.load(Acquire)) as u64
    }

    /// Gives `visit` each address with its value, in order, until that fails. This needs 8 KiB of stack.
    pub fn try_for_each<E>(&self, mut visit: impl FnMut(u64, u64) -> Result<(), E>) -> Result<(), E> {
        let overflowed_from = |address: u64| {
            let find = || self.overflow.with(|overflow| overflow.at_or_above((address, 0)));
            (self.overflow_count.load(Acquire) != 0)
                .then(find)
                .flatten()
                .map(|((address, _), value)| (address, value))
        };
        let (mut overflowed, mut values) = (overflowed_from(0), [0; PLACES]);
        let mut visit_up_to = |address: u64, value: Option<u64>| {
            while let Some((lower, value)) = overflowed.filter(|&(lower, _)| lower < address) {
                visit(lower, value)?;
                overflowed = overflowed_from(lower + 1);
            }
            value.map_or(Ok(()), |value| visit(address, value))
        };
        for (start, word) in self.used_spans() {
            let mut live = [0u64; PLACES / 64];
            self.with_slots(word, |slots| {
                for slot in slots.iter().map(|slot| Slot(slot.load(Relaxed))).filter(|slot| slot.value() != 0)
                {
                    let place = (slot.offset() / BLOCK_ALIGNMENT) as usize % PLACES;
                    (live[place / 64], values[place]) = (live[place / 64] | 1 << (place % 64), slot.value());
                }
            });
            for (first, mut bits) in (0..).step_by(64).zip(live) {
                while bits != 0 {
                    let place = first + bits.trailing_zeros() as usize;
                    visit_up_to(start + place as u64 * BLOCK_ALIGNMENT, Some(values[place]))?;
                    bits &= bits - 1;
                }
            }
        }
        visit_up_to(u64::MAX, None)
    }

    /// The highest of `addresses` that has a value.
    pub fn last_in(&self, addresses: RangeInclusive<u64>) -> Option<u64> {
        let mut spans = (addresses.start() >> SPAN_BITS..=addresses.end() >> SPAN_BITS).rev();
        let in_table = spans.find_map(|number| {
            let start = number << SPAN_BITS;
            let last = |slots: &[AtomicU64]| {
                let live = slots.iter().map(|slot| Slot(slot.load(Relaxed))).filter(|slot| slot.value() != 0);
                live.map(|slot| start + slot.offset()).filter(|address| addresses.contains(address)).max()
            };
            self.with_slots(self.span(start).filter(|_| !self.is_empty_at(start))?, last)?
        });
        let find = || self.overflow.with(|overflow| overflow.at_or_below((*addresses.end(), 0)));
        let overflowed =
            (self.overflow_count.load(Acquire) != 0).then(find).flatten().map(|((address, _), _)| address);
        in_table.max(overflowed.filter(|address| addresses.contains(address)))
    }
}
