//! Finds out whether the program's calls still reach the hooks.

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Real, hook_address};
use crate::os::zeroed_thread_local;

zeroed_thread_local! {
    fn refusing() -> Cell<bool> = "memline_refusing_heap";
}

/// Whether the hook on `realloc` is to refuse new blocks, because the recorder is the one asking.
#[inline(always)]
pub fn refuses_heap() -> bool {
    refusing().get()
}

/// Runs `work` while [`refuses_heap`] is true.
pub fn refusing_heap<T>(work: impl FnOnce() -> T) -> T {
    refusing().set(true);
    let result = work();
    refusing().set(false);
    result
}

/// Whether a call to the heap's hooks reaches them. Valgrind takes their place.
pub fn is_malloc_ours() -> bool {
    type Realloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;
    hook_address(Real::Realloc.name()).is_some_and(|hook| {
        // SAFETY: the hook is `realloc`. The block that another one gives is left allocated.
        refusing_heap(|| unsafe { core::mem::transmute::<usize, Realloc>(hook)(core::ptr::null_mut(), 1) })
            .is_null()
    })
}

/// Whether some library has patched the code of the hooks on `mmap` or `munmap` since this was first asked.
pub fn is_mmap_overwritten() -> bool {
    static FIRST_WORDS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    FIRST_WORDS.iter().zip([Real::Mmap, Real::Munmap]).any(|(first, function)| {
        // SAFETY: the code of a function, which is readable and longer than a word.
        let word =
            hook_address(function.name()).map_or(0, |hook| unsafe { (hook as *const u64).read_unaligned() });
        first.compare_exchange(0, word, Relaxed, Relaxed).is_err_and(|original| original != word)
    })
}
