//! Everything written in assembly, with a folder for each architecture. The folders define the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod calls;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use calls::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The smallest page of any architecture. What holds for one address of so many holds for them all.
pub const MIN_PAGE_BYTES: usize = 4096;

/// The registers of a system call that has just returned. Each architecture's `signals` reads them from a handler's context.
pub struct SystemCall {
    /// What the call returned.
    pub result: u64,
    /// Its arguments. On aarch64 the result has taken the place of the first.
    pub arguments: [u64; 6],
    /// The stack pointer.
    pub sp: u64,
    /// The address after its instruction.
    pub pc: u64,
}

/// The size of a transparent huge page: as many pages as one page of a page table maps.
pub fn huge_page_bytes() -> usize {
    page_bytes() * (page_bytes() / 8)
}

/// Adds `amount` to `word`, and returns what it held. Other threads only matter if it is `shared`: a locked instruction
/// would wait for every store before it.
#[inline(always)]
pub fn add_to_word(word: &AtomicU64, amount: u64, shared: bool) -> u64 {
    let mut old = word.load(Relaxed);
    while let Err(found) = exchange_word(word, old, old.wrapping_add(amount), shared) {
        old = found;
    }
    old
}

/// Defines a stub that has no symbol, for a layer that hands its address out: `observer` as [`export_observer`] makes one,
/// `throwing` as [`export_throwing`] makes a detour, or `with_caller` as [`export_with_caller`] makes one.
macro_rules! private_stub {
    (observer $($rest:tt)*) => { $crate::os::arch::export_observer!(with [] $($rest)*); };
    (throwing $($rest:tt)*) => { $crate::os::arch::export_throwing!(detour $($rest)*); };
    (with_caller $($rest:tt)*) => { $crate::os::arch::export_with_caller!(with [] $($rest)*); };
}

pub(crate) use private_stub;
