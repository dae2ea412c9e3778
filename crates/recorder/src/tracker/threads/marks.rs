//! Finds how deep a stack has been written.
//!
//! Fresh stack pages are zero and not resident. So the lowest resident page, and in it the lowest word that
//! is not zero, is the deepest point written, with no painting and no rebuild. A stack that glibc reuses
//! is cleaned first.
//!
//! A stack that the program supplies may hold its paint or its canaries, so it is left as it is. If it is not
//! all one value, its blocks are hashed, and the deepest one that changes gives a lower bound.

use core::sync::atomic::Ordering::Relaxed;

use memline_layout::STACK_FLOOR_BYTES;
use memline_unwind::extend_fingerprint;
use rustix::mm::{self, Advice};

use super::{SharedEntry, StackBounds, UNLIMITED_STACK_BYTES, page_size};
use crate::os::arch::huge_page_bytes;
use crate::os::{pages, sys};

/// How much of a used stack one hash stands for.
const BLOCK_BYTES: u64 = 256;
/// The top of a stack, which changes again after a thread is measured and before the next one is surveyed.
const REMAINS_MARGIN_BYTES: u64 = 16 << 10;
/// How far below the frames in use glibc may have written while it started the thread. Version 2.43 goes 2 KiB deep.
const START_UP_BYTES: u64 = 4096;

/// Gives `visit` the address of each word from `low` up to `high` on a resident, readable page, and its
/// value, until it returns something. A stack that the program supplies may have guard pages inside it.
pub(super) fn find_word<T>(low: u64, high: u64, mut visit: impl FnMut(u64, u64) -> Option<T>) -> Option<T> {
    sys::find_resident(low, high, |page| {
        let words = page.max(low.next_multiple_of(8))..(page + page_size()).min(high / 8 * 8);
        sys::is_readable(page as usize).then_some(())?;
        // SAFETY: a readable word. Its thread may be changing it, and either value will do.
        words
            .step_by(8)
            .find_map(|address| visit(address, unsafe { (address as *const u64).read_volatile() }))
    })
}

/// A hash of what the thread of `entry` has left on its stack.
fn hash_remains(entry: &SharedEntry) -> u64 {
    let (high, mut hash) = (entry.stack_high.load(Relaxed), 0);
    find_word(
        high - entry.peak_bytes.load(Relaxed),
        high.saturating_sub(REMAINS_MARGIN_BYTES),
        |_, value| {
            hash = extend_fingerprint(hash, value);
            None::<()>
        },
    );
    hash
}

/// Zeroes the calling thread's stack from `low` up to `high`, which is below the frames in use.
///
/// # Safety
/// The range must be a part of the calling thread's stack that nothing uses.
unsafe fn clean(low: u64, high: u64) {
    find_word(low, high, |address, value| {
        // SAFETY: a word of this thread's stack, below anything in use, that a thread has written before.
        (value != 0).then(|| unsafe { (address as *mut u64).write_volatile(0) });
        None::<()>
    });
}

/// Makes the calling thread's stack, which glibc may have used before, as new up to `unused_high`.
///
/// # Safety
/// `stack` must be the calling thread's, and nothing below `unused_high` may be in use.
pub(super) unsafe fn renew(stack: StackBounds, unused_high: u64) {
    let whole_pages = unused_high / page_size() * page_size();
    // SAFETY: whole pages of this thread's stack, below anything in use. Locked ones are refused, and zeroed.
    let _ = unsafe {
        mm::madvise(stack.low as _, whole_pages.saturating_sub(stack.low) as usize, Advice::LinuxDontNeed)
    };
    // SAFETY: passed on to the caller.
    unsafe { clean(stack.low, unused_high) };
}

/// Notes in `entry` what the calling thread's stack holds up to `unused_high`, and changes none of it.
///
/// # Safety
/// `stack` must have the bounds that `entry` has, and hold `unused_high`.
pub(super) unsafe fn survey(entry: &SharedEntry, stack: StackBounds, unused_high: u64) {
    let (low, high) = (stack.low + STACK_FLOOR_BYTES, unused_high);
    let mut blank = None;
    let untouched_high = high - START_UP_BYTES.min(high.saturating_sub(low) / 2);
    if find_word(low, untouched_high, |_, value| (*blank.get_or_insert(value) != value).then_some(()))
        .is_none()
    {
        return entry.blank_word.store(blank.unwrap_or(0), Relaxed);
    }
    let Some(table) = pages::map(table_bytes(entry)) else { return };
    find_block(low, high, |index, hash| {
        // SAFETY: the table has a word for each block of the stack.
        unsafe { table.cast::<u64>().add(index).write(hash) };
        None::<()>
    });
    entry.surveyed_high.store(high, Relaxed);
    entry.block_hashes.store(table.as_ptr() as u64, Relaxed);
}

fn table_bytes(entry: &SharedEntry) -> usize {
    ((entry.stack_high.load(Relaxed) - entry.stack_low.load(Relaxed)) / BLOCK_BYTES + 1) as usize * 8
}

/// Gives `visit` the number and hash of each whole, resident block from `low` up to `high`.
fn find_block<T>(low: u64, high: u64, mut visit: impl FnMut(usize, u64) -> Option<T>) -> Option<T> {
    let (low, mut hash) = (low.next_multiple_of(BLOCK_BYTES), 0);
    find_word(low, high, |address, value| {
        // Zeros hash to 0, which is what the table has for a page that was not resident.
        hash = extend_fingerprint(hash, value);
        (address + 8)
            .is_multiple_of(BLOCK_BYTES)
            .then(|| visit(((address - low) / BLOCK_BYTES) as usize, core::mem::take(&mut hash)))?
    })
}

/// Frees what [`survey`] made, and notes what the ending thread leaves on its stack.
///
/// # Safety
/// `entry` must be one of the process's list, and the caller must hold it.
pub(super) unsafe fn leave(entry: &SharedEntry) {
    let table = entry.block_hashes.swap(0, Relaxed);
    if table != 0 {
        // SAFETY: `survey` mapped it, and the caller holds the entry, so no other thread is measuring it.
        let _ = unsafe { mm::munmap(table as _, table_bytes(entry)) };
    } else if entry.supplied.load(Relaxed) != 0 && entry.blank_word.load(Relaxed) == 0 {
        entry.remains_hash.store(hash_remains(entry), Relaxed);
    }
}

/// Clears what the ended thread of `earlier` left on this same, once blank stack, if nobody has touched it since.
///
/// # Safety
/// `earlier` must have the bounds of the calling thread's stack, in which nothing below `unused_high` is in use.
pub(super) unsafe fn clean_remains(earlier: &SharedEntry, unused_high: u64) {
    let (high, peak) = (earlier.stack_high.load(Relaxed), earlier.peak_bytes.load(Relaxed));
    let was_blank = earlier.blank_word.load(Relaxed) == 0 && earlier.surveyed_high.load(Relaxed) == 0;
    if was_blank && earlier.remains_hash.load(Relaxed) == hash_remains(earlier) {
        // SAFETY: passed on to the caller.
        unsafe { clean(high - peak, unused_high) };
    }
}

/// Stores in `entry` how much of its stack has been written. The stack must stay mapped meanwhile.
///
/// # Safety
/// `entry` must be one of the process's list, and its thread must not [`leave`] meanwhile.
pub(super) unsafe fn measure(entry: &SharedEntry) {
    let (high, blank, table) =
        (entry.stack_high.load(Relaxed), entry.blank_word.load(Relaxed), entry.block_hashes.load(Relaxed));
    let low = if entry.grows.load(Relaxed) != 0 {
        mapped_bottom(high)
    } else {
        entry.stack_low.load(Relaxed) + STACK_FLOOR_BYTES
    };
    let deepest = if table != 0 {
        let surveyed_high = entry.surveyed_high.load(Relaxed);
        let changed = find_block(low, surveyed_high, |index, hash| {
            // SAFETY: the table has a word for each block of the stack.
            (unsafe { (table as *const u64).add(index).read() } != hash).then_some(index)
        });
        changed.map_or(surveyed_high, |index| {
            low.next_multiple_of(BLOCK_BYTES) + (index as u64 + 1) * BLOCK_BYTES - 8
        })
    } else {
        let written =
            find_word(low, high, |address, value| (value != blank).then_some(address)).unwrap_or(high);
        // A resident page of zeros has been written too, unless it came with a huge page or by `mlock`.
        let lowest_page = sys::find_resident(low, high, Some).filter(|_| entry.supplied.load(Relaxed) == 0);
        let touched = lowest_page
            .filter(|&page| !page.is_multiple_of(huge_page_bytes() as u64) && !sys::is_locked(page));
        touched.map_or(written, |page| written.min(page + page_size() - 8))
    };
    entry.peak_bytes.fetch_max(high - deepest, Relaxed);
}

/// How far the kernel has grown the stack whose top is `high`. It keeps a gap below it.
pub(super) fn mapped_bottom(high: u64) -> u64 {
    let (mut mapped, mut step) = (0, 32 * page_size());
    let mut may_double = true;
    while step >= page_size() {
        let fits = mapped + step <= UNLIMITED_STACK_BYTES && sys::is_mapped(high - mapped - step, high);
        mapped += if fits { step } else { 0 };
        may_double &= fits;
        step = if may_double { step * 2 } else { step / 2 };
    }
    high - mapped
}
