//! Keeps a process's live bytes and their peak, exactly until threads contend.
//!
//! Every change is one exchange on the level and the peak together, and returns the peak before it. A peak's value
//! identifies it, because the peak never falls. Rows use that to save their share of each peak.
//!
//! While threads collide on the gauge, each keeps a little of what it frees as *credit*, and allocates from that first.
//! The level then never falls below the true live bytes. So the gauge's peak is an upper bound, the rows' shares add up
//! to live bytes that really occurred, and the truth lies between the two.
//!
//! The algorithm is written over traits, so that a model checker can supply the atomics.

#[cfg(test)]
mod model;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, Ordering};

use memline_layout::{Gauge, MAX_CREDIT_BYTES};

use crate::os::arch;

/// A collision adds this to a thread's contention score, and a quiet exchange takes 1 off.
const COLLISION_SCORE: u32 = 64;
const CONTENDED_SCORE: u32 = 64 * COLLISION_SCORE;
/// After this many calls on credit, a thread has all threads try the exact way again.
const CREDIT_CALLS: u32 = 1 << 16;
/// What a thread holds after it has had to go to the gauge.
const RESTING_CREDIT_BYTES: u64 = MAX_CREDIT_BYTES / 4;
/// The most that a thread holds. Half of the stated bound leaves room for the credit of threads that have just ended.
const FULL_CREDIT_BYTES: u64 = MAX_CREDIT_BYTES / 2;

/// An atomic word.
pub trait Word {
    /// Reads the word.
    fn load(&self, order: Ordering) -> u64;
    /// Changes the word.
    fn store(&self, value: u64, order: Ordering);
    /// Changes the word, and returns what it held.
    fn swap(&self, value: u64, order: Ordering) -> u64;
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline(always)]
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }
}

/// A level and its peak, which change together.
pub trait AtomicGauge {
    /// The type of a word.
    type Word: Word;

    /// The level and the peak. The two may be from different moments.
    fn load(&self) -> [u64; 2];
    /// Replaces `old` with `new`, and returns what the gauge held. Other threads only matter if it `is_shared`.
    fn exchange(&self, old: [u64; 2], new: [u64; 2], is_shared: bool) -> [u64; 2];
    /// Non-zero while threads should work from credit.
    fn contended(&self) -> &Self::Word;
}

impl AtomicGauge for Gauge<AtomicU64> {
    type Word = AtomicU64;

    #[inline(always)]
    fn load(&self) -> [u64; 2] {
        [self.level_bytes.load(Relaxed), self.peak_bytes.load(Relaxed)]
    }

    #[inline(always)]
    fn exchange(&self, old: [u64; 2], new: [u64; 2], is_shared: bool) -> [u64; 2] {
        // SAFETY: the gauge is aligned to 64 bytes, and its peak follows its level.
        unsafe { arch::exchange_pair(core::ptr::from_ref(self).cast(), old, new, is_shared) }
    }

    #[inline(always)]
    fn contended(&self) -> &AtomicU64 {
        &self.contended
    }
}

/// The other threads that use a gauge.
pub trait Peers {
    /// Whether there may be any.
    fn are_running(&self) -> bool;
    /// Counts one more thread state that has held credit. Each widens the margin on the peak.
    fn add_creditor(&self);
    /// Takes away the credit that ended threads have left behind, and returns its sum.
    fn collect_abandoned_credit(&self) -> u64;
}

/// What a thread shares with others in keeping one gauge.
pub struct Shared<'a, G: AtomicGauge, P> {
    /// The gauge.
    pub gauge: &'a G,
    /// The bytes that the thread has freed and the gauge still counts.
    pub credit: &'a G::Word,
    /// The other threads.
    pub peers: &'a P,
}

/// What a change did to a gauge.
#[derive(Clone, Copy)]
pub struct Change {
    /// The peak before the change.
    pub peak_before: u64,
    /// The level after the change, or 0 if credit covered it.
    pub level: u64,
}

/// One thread state's use of credit.
#[derive(Default)]
pub struct CreditAccount {
    contention_score: u32,
    calls_left: u32,
    is_creditor: bool,
}

impl CreditAccount {
    /// Adds `delta`, which may wrap below zero, to the live bytes.
    #[inline(always)]
    pub fn change(&mut self, shared: &Shared<impl AtomicGauge, impl Peers>, delta: u64) -> Change {
        let credit = shared.credit.load(Relaxed);
        if shared.gauge.contended().load(Relaxed) == 0 {
            if credit == 0 && (delta as i64) < FULL_CREDIT_BYTES as i64 {
                return self.exchange(shared, delta);
            }
        } else if credit.wrapping_sub(delta) <= FULL_CREDIT_BYTES && self.calls_left > 0 && self.is_creditor {
            self.calls_left -= 1;
            shared.credit.store(credit.wrapping_sub(delta), Relaxed);
            return Change { peak_before: shared.gauge.load()[1], level: 0 };
        }
        self.settle(Shared { ..*shared }, delta)
    }

    /// Makes a change that the credit does not cover, and resets the credit.
    #[inline(never)]
    fn settle(&mut self, shared: Shared<impl AtomicGauge, impl Peers>, delta: u64) -> Change {
        let Shared { gauge, credit, peers } = shared;
        let mut contended = gauge.contended().load(Relaxed) != 0;
        let expired = contended && self.calls_left == 0 && self.is_creditor;
        if expired {
            gauge.contended().store(0, Relaxed);
            contended = false;
        }
        if !contended || !self.is_creditor {
            self.calls_left = CREDIT_CALLS;
        }
        // A large block often sets the peak, so it carries no credit, not even that of ended threads.
        let (is_large, [level, peak]) = (delta as i64 >= FULL_CREDIT_BYTES as i64, gauge.load());
        let mut returned = credit.swap(0, Relaxed);
        debug_assert!(returned <= FULL_CREDIT_BYTES);
        if expired || (is_large && level.wrapping_add(delta) > peak) {
            returned += peers.collect_abandoned_credit();
        }
        let kept = if contended && !is_large { RESTING_CREDIT_BYTES } else { 0 };
        if contended && !self.is_creditor {
            self.is_creditor = true;
            peers.add_creditor();
        }
        let change = self.exchange(&shared, delta.wrapping_sub(returned).wrapping_add(kept));
        credit.store(kept, Relaxed);
        change
    }

    #[inline(always)]
    fn exchange(&mut self, shared: &Shared<impl AtomicGauge, impl Peers>, delta: u64) -> Change {
        let is_shared = shared.peers.are_running();
        let change = change_exactly(shared.gauge, delta, is_shared, || {
            self.contention_score = (self.contention_score + COLLISION_SCORE).min(CONTENDED_SCORE);
            if self.contention_score == CONTENDED_SCORE && is_shared {
                shared.gauge.contended().store(1, Relaxed);
            }
        });
        self.contention_score = self.contention_score.saturating_sub(1);
        change
    }
}

/// Adds `delta`, which may wrap below zero, to `gauge`. `collided` is called each time that another change comes first.
#[inline(always)]
pub fn change_exactly(
    gauge: &impl AtomicGauge,
    delta: u64,
    is_shared: bool,
    mut collided: impl FnMut(),
) -> Change {
    let mut old = gauge.load();
    loop {
        let level = old[0].wrapping_add(delta);
        let found = gauge.exchange(old, [level, level.max(old[1])], is_shared);
        if found == old {
            debug_assert!(level as i64 >= 0, "more was freed than was allocated");
            return Change { peak_before: old[1], level };
        }
        old = found;
        collided();
    }
}
