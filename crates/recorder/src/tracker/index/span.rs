//! Coordinates the threads that use one span's table, in the top bits of the span's state.
//!
//! Any number may visit at once, each to change the slot of a block that it holds. A lone visitor may replace the table.
//! It sets a flag, copies the slots, and installs the copy if the flag is still set. Every visit begins by clearing
//! that flag. So a table has no visitors once it has been replaced, and nobody ever waits.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::index::SpanState;

use crate::os::arch;

const ONE_VISITOR: u64 = 1 << SpanState::FIRST_PRIVATE_BIT;
/// The count of visitors. A span with all these bits set is closed.
const VISITORS: u64 = ((1 << 14) - 1) * ONE_VISITOR;
/// The span is in the queue for trimming.
const QUEUED: u64 = 1 << 62;
/// No visit has begun since the lone visitor started to copy the table.
const UNDISTURBED: u64 = 1 << 63;

/// The right to use a span's table. A visit that is never left only keeps that table from being replaced.
#[must_use]
pub struct Visit {
    word: &'static AtomicU64,
    /// The state that this visit last stored.
    state: u64,
    is_shared: bool,
}

/// Applies `change` to `word`, which probably holds `expected`. Returns the old and the new value.
#[inline(always)]
fn update(
    word: &AtomicU64,
    mut expected: u64,
    is_shared: bool,
    change: impl Fn(u64) -> Option<u64>,
) -> Option<[u64; 2]> {
    loop {
        let new = change(expected)?;
        match arch::exchange_word(word, expected, new, is_shared) {
            Ok(()) => return Some([expected, new]),
            Err(found) => expected = found,
        }
    }
}

impl Visit {
    /// Begins a visit, unless the span is closed. Other threads only matter if the span `is_shared`.
    #[inline(always)]
    pub fn begin(word: &'static AtomicU64, is_shared: bool) -> Option<Self> {
        let enter = |old: u64| (old & VISITORS != VISITORS).then(|| (old + ONE_VISITOR) & !UNDISTURBED);
        update(word, word.load(Relaxed), is_shared, enter).map(|[_, state]| Self { word, state, is_shared })
    }

    /// The span's table, and its number of live slots at some moment of this visit.
    #[inline(always)]
    pub fn state(&self) -> SpanState {
        SpanState(self.state)
    }

    /// Ends the visit, which has made `change` to the number of live slots. If the table `is_oversized` and was not
    /// queued for trimming, this returns true, and the caller must queue it.
    #[inline(always)]
    pub fn leave(self, change: isize, is_oversized: bool) -> bool {
        let queued = if is_oversized { QUEUED } else { 0 };
        let delta = (change as u64).wrapping_mul(SpanState::ONE_LIVE).wrapping_sub(ONE_VISITOR);
        self.end(|old| old.wrapping_add(delta) | queued) & queued != queued
    }

    /// Ends the visit, which has taken the span out of the queue for trimming.
    pub fn leave_queue(self) {
        self.end(|old| (old - ONE_VISITOR) & !QUEUED);
    }

    /// Returns the state before the end.
    #[inline(always)]
    fn end(self, change: impl Fn(u64) -> u64) -> u64 {
        // In a forked child the word has been wiped.
        let leave = |old: u64| (old & VISITORS != 0).then(|| change(old));
        update(self.word, self.state, self.is_shared, leave).map_or(QUEUED, |[old, _]| old)
    }

    /// Prepares to [replace](Visit::replace) the table, and returns the exact state, unless there is another visitor.
    pub fn watch(&mut self) -> Option<SpanState> {
        let watch = |old: u64| (old & VISITORS == ONE_VISITOR).then_some(old | UNDISTURBED);
        [_, self.state] = update(self.word, self.word.load(Relaxed), self.is_shared, watch)?;
        Some(self.state())
    }

    /// Installs the table of `new`, which must come from [`Visit::watch`], unless another visit has begun since.
    pub fn replace(&mut self, new: SpanState) -> bool {
        debug_assert!(self.state & UNDISTURBED != 0 && new.live() == self.state().live());
        let is_replaced =
            arch::exchange_word(self.word, self.state, new.0 & !UNDISTURBED, self.is_shared).is_ok();
        if is_replaced {
            self.state = new.0 & !UNDISTURBED;
        }
        is_replaced
    }
}

/// Keeps every later visit out of a span, unless one is in progress. Returns whether the span is closed.
pub fn close(word: &AtomicU64) -> bool {
    let close = |old: u64| [0, VISITORS].contains(&(old & VISITORS)).then_some(VISITORS);
    update(word, word.load(Relaxed), true, close).is_some()
}
