//! A filter of the addresses whose frees matter while the heap is sampled: sampled blocks, the names of loaded objects,
//! and blocks of the bootstrap pool. Any other free goes straight to the allocator.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::bootstrap;

/// The filter has a counter for each stretch of addresses of this many bits. So it has the heap's own locality.
const STRETCH_BITS: u32 = 10;

/// How many addresses in each stretch, and in those a multiple of 64 MiB away, need their frees looked at. A counter
/// that reaches its top stays there. A forked child keeps its parent's counts, which only costs it look-ups.
static FILTER: [AtomicU8; 1 << 16] = [const { AtomicU8::new(0) }; _];
static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Starts to let frees go by. The real functions must have been looked up.
pub fn open() {
    let pool = bootstrap::used_addresses();
    pool.clone()
        .step_by(1 << STRETCH_BITS)
        .chain(pool.last())
        .for_each(|address| counter(address).store(u8::MAX, Relaxed));
    IS_OPEN.store(true, Release);
}

#[inline(always)]
fn counter(address: u64) -> &'static AtomicU8 {
    &FILTER[usize::from((address >> STRETCH_BITS) as u16)]
}

/// Whether the free of `address` is sure to be of no interest.
#[inline(always)]
pub fn is_unwatched(address: u64) -> bool {
    IS_OPEN.load(Acquire) && counter(address).load(Relaxed) == 0
}

/// Has the free of `address` looked at, until [`unwatch`].
pub fn watch(address: u64) {
    let _ = counter(address).fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
}

/// Undoes one [`watch`].
pub fn unwatch(address: u64) {
    let _ = counter(address)
        .fetch_update(Relaxed, Relaxed, |count| (1..u8::MAX).contains(&count).then(|| count - 1));
}

/// Has every free of `address` looked at.
pub fn watch_for_good(address: u64) {
    if IS_OPEN.load(Relaxed) {
        counter(address).store(u8::MAX, Relaxed);
    }
}
