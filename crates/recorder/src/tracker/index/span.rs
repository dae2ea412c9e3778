//! Coordinates the threads that use one span's table, in the top bits of the span's state.
//!
//! Any number may visit at once, each to change the slot of a block that it holds. A lone visitor may replace the table.
//! It sets a flag, copies the slots, and installs the copy if the flag is still set. Every visit begins by clearing
//! that flag. So a table has no visitors once it has been replaced, and nobody ever waits.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use memline_layout::index::SpanState;

use crate::os::arch;

const ONE_VISITOR: u64 = 1 << SpanState::FIRST_PRIVATE_BIT;
/// The count of visitors. A span with all these bits set is closed.
const VISITORS: u64 = ((1 << 15) - 1) * ONE_VISITOR;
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

    /// Goes on with a visit that was kept open.
    ///
    /// # Safety
    /// The caller must have begun a visit of this `word`, and dropped it without leaving.
    pub unsafe fn resume(word: &'static AtomicU64, is_shared: bool) -> Self {
        Self { word, state: word.load(Relaxed), is_shared }
    }

    /// Whether the visit may be kept open, and still leave room for those that come and go.
    pub fn may_stay(&self) -> bool {
        self.state & VISITORS < VISITORS / 2
    }

    /// Ends the visit, which has made `change` to the number of live slots.
    #[inline(always)]
    pub fn leave(self, change: isize) {
        let delta = (change as u64).wrapping_mul(SpanState::ONE_LIVE).wrapping_sub(ONE_VISITOR);
        // In a forked child the word has been wiped.
        update(self.word, self.state, self.is_shared, |old| {
            (old & VISITORS != 0).then(|| old.wrapping_add(delta))
        });
    }

    /// Ends the visit if there is another. Otherwise the visit goes on, and is returned.
    pub fn leave_for_last(self) -> Option<Self> {
        let leave = |old: u64| {
            (old & VISITORS != 0).then(|| if old & VISITORS == ONE_VISITOR { old } else { old - ONE_VISITOR })
        };
        let [old, state] = update(self.word, self.state, self.is_shared, leave)?;
        (old == state).then_some(Self { state, ..self })
    }

    /// Prepares to [replace](Visit::replace) the table, and returns the exact state, unless there is another visitor.
    pub fn watch(&mut self) -> Option<SpanState> {
        let watch = |old: u64| (old & VISITORS == ONE_VISITOR).then_some(old | UNDISTURBED);
        [_, self.state] = update(self.word, self.word.load(Relaxed), self.is_shared, watch)?;
        Some(self.state())
    }

    /// Installs the table of `new`, which must come from [`Visit::watch`], unless another visit has begun since.
    pub fn replace(&mut self, new: SpanState) -> bool {
        debug_assert!(self.state & UNDISTURBED != 0);
        let is_replaced =
            arch::exchange_word(self.word, self.state, new.0 & !UNDISTURBED, self.is_shared).is_ok();
        if is_replaced {
            self.state = new.0 & !UNDISTURBED;
        }
        is_replaced
    }
}

/// Keeps every later visit out of a span. If one is in progress, this returns the span's state instead.
pub fn close(word: &AtomicU64) -> Result<(), SpanState> {
    let close = |old: u64| [0, VISITORS].contains(&(old & VISITORS)).then_some(VISITORS);
    word.fetch_update(AcqRel, Acquire, close).map(drop).map_err(SpanState)
}
