//! Chooses the heap blocks that are counted under `--sample-bytes`, and lets the rest go by in a few instructions.
//!
//! A block is counted with a chance of exactly 1 in its [`weight`], and stands for that many. To toss no coin at
//! each call, every thread counts down a random gap of bytes. The gaps are exponential, so no pattern of sizes can
//! keep in step with them. They are short enough that a block is hit more often than it is due, and a second toss
//! takes off the excess. The weight thus follows from the size alone, and a free finds it again.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::index::weight;

use crate::elf::watched_frees;
use crate::os::sys;
use crate::tracker::thread;

static RANDOM: AtomicU64 = AtomicU64::new(0);

/// Starts sampling, before the process has counted any block.
pub fn begin() {
    RANDOM.store(sys::now_ns() ^ u64::from(sys::process_id()) << 40, Relaxed);
    watched_frees::open();
}

/// Has the thread draw a new gap. Forked children that kept their parent's would all be hit alike, or all be missed.
pub fn forget_gap() {
    thread::current().countdown_bytes.set(0);
}

/// While this lives, the thread is inside an allocator whose call is counted, and what it allocates is a part of that call. The
/// countdown is then so high that every block goes by, which costs the hooks no test of their own.
pub struct Inside {
    outer_countdown_bytes: u64,
}

impl Inside {
    /// Marks the calling thread.
    #[inline(always)]
    pub fn enter() -> Self {
        Self { outer_countdown_bytes: thread::current().countdown_bytes.replace(u64::MAX) }
    }
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        thread::current().countdown_bytes.set(self.outer_countdown_bytes);
    }
}

/// Whether the calling thread is [`Inside`] an allocator.
#[inline(always)]
pub fn is_inside() -> bool {
    thread::current().countdown_bytes.get() >> 63 != 0
}

/// Whether a block of `size` bytes goes uncounted, as far as the thread's countdown says. In exact mode that stays 0.
#[inline(always)]
pub fn should_skip(size: usize) -> bool {
    let countdown = &thread::current().countdown_bytes;
    let passes = (size as u64) < countdown.get();
    if passes {
        countdown.set(countdown.get() - size as u64);
    }
    passes
}

/// Decides on a block that the countdown did not let pass, and returns its weight if it is to be counted.
pub fn decide(size: u64, sample_bytes: u64) -> Option<u64> {
    let thread = thread::current();
    // With this mean, the chance of a hit is at least 1 in the weight for every size below `sample_bytes`.
    let mean = sample_bytes as f64 / 2.0;
    let new_gap = || (-mean * libm::log(uniform())) as u64 + 1;
    let gap = match thread.countdown_bytes.get() {
        0 => new_gap(),
        near => near + thread.beyond_countdown_bytes.get(),
    };
    let weight = weight(size, sample_bytes);
    let (is_counted, gap) = match size {
        _ if weight == 1 => (true, gap),
        _ if size < gap => (false, gap - size),
        _ => (uniform() * weight as f64 * -libm::expm1(-(size as f64) / mean) <= 1.0, new_gap()),
    };
    // So a block that is always counted never passes.
    thread.countdown_bytes.set(gap.min(sample_bytes));
    thread.beyond_countdown_bytes.set(gap.saturating_sub(sample_bytes));
    is_counted.then_some(weight)
}

/// A random number above 0 and at most 1, by SplitMix64.
fn uniform() -> f64 {
    let mut bits = RANDOM.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (((bits ^ bits >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64
}
