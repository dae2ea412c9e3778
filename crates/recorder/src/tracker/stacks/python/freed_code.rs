//! Notices when a code object that has been on a stack is freed, since another may take its address.
//!
//! The code type's `tp_dealloc` is wrapped. That works whichever allocator has the object, and whether or not it is counted.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use memline_unwind::extend_fingerprint;

const BUCKET_BITS: u32 = 12;

/// A counter for each bucket of addresses. It is odd while a code object there is being watched.
static GENERATIONS: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; _];
static FREES: AtomicU64 = AtomicU64::new(0);
static REAL_DEALLOC: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn bucket(code: u64) -> &'static AtomicU32 {
    &GENERATIONS[(extend_fingerprint(0, code) >> (u64::BITS - BUCKET_BITS)) as usize]
}

/// Watches the living `code` object, and returns a number that it shares with no other that has had its address.
#[inline(always)]
pub fn generation(code: u64) -> u64 {
    let generation = bucket(code).load(Acquire);
    u64::from(if generation & 1 == 0 { bucket(code).fetch_or(1, AcqRel) | 1 } else { generation }) << 32
}

/// A number that changes whenever a watched code object is freed.
#[inline(always)]
pub fn count() -> u64 {
    FREES.load(Acquire)
}

/// Wraps the function in `slot`, unless that has been done.
///
/// # Safety
/// `slot` must be the address of the code type's `tp_dealloc`.
pub unsafe fn hook(slot: u64) {
    // SAFETY: a type is writable, and the interpreter only reads this word.
    let (slot, hook) = (unsafe { AtomicUsize::from_ptr(slot as _) }, dealloc as *const () as usize);
    let real = slot.load(Relaxed);
    if real != hook {
        REAL_DEALLOC.store(real, Release);
        slot.store(hook, Release);
    }
}

/// Undoes [`hook`].
///
/// # Safety
/// As for [`hook`].
pub unsafe fn unhook(slot: u64) {
    // SAFETY: a type is writable, and the interpreter only reads this word.
    let slot = unsafe { AtomicUsize::from_ptr(slot as _) };
    let _ =
        slot.compare_exchange(dealloc as *const () as usize, REAL_DEALLOC.load(Acquire), Release, Relaxed);
}

unsafe extern "C" fn dealloc(code: u64) {
    if bucket(code).fetch_update(AcqRel, Acquire, |old| (old & 1 == 1).then(|| old.wrapping_add(1))).is_ok() {
        FREES.fetch_add(1, Release);
    }
    // SAFETY: that is its type, and the interpreter's own call.
    unsafe { core::mem::transmute::<usize, unsafe extern "C" fn(u64)>(REAL_DEALLOC.load(Acquire))(code) }
}
