//! What the kernel, the dynamic loader and the calling convention have settled.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// How many integer arguments are passed in registers.
pub const ARGUMENT_REGISTERS: usize = 8;

/// Whether a structure of over 16 bytes is passed as a pointer to a copy, and not on the stack.
pub const PASSES_STRUCTURES_BY_ADDRESS: bool = true;

/// The relocations that store a symbol's address: `R_AARCH64_ABS64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

/// A value that shares its page with nothing. A loader may align it to no more than the real page.
#[repr(C, align(65536))]
pub struct OwnPage<T>(pub T);

/// A non-zero entry of the auxiliary vector, which is only looked up once.
#[inline(always)]
fn auxiliary(known: &AtomicU64, entry: u64) -> u64 {
    if known.load(Relaxed) == 0 {
        // SAFETY: it only reads what the loader has kept, and Linux always supplies the entries asked for.
        known.store(unsafe { libc::getauxval(entry) }, Relaxed);
    }
    known.load(Relaxed)
}

/// The size of a page: 4, 16 or 64 KiB, as the kernel was built.
#[inline]
pub fn page_bytes() -> usize {
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    auxiliary(&KNOWN, libc::AT_PAGESZ) as usize
}

/// The processor's `HWCAP_` bits.
#[inline(always)]
pub(super) fn capabilities() -> u64 {
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    auxiliary(&KNOWN, libc::AT_HWCAP)
}

/// The address in `pointer`. The processor ignores the top byte, where an allocator may keep a tag.
#[inline(always)]
pub fn untagged(pointer: u64) -> u64 {
    pointer & u64::MAX >> 8
}

/// Asks the `resolver` of an indirect function for that function, with the arguments of `<sys/ifunc.h>`.
///
/// # Safety
/// It must be one, of an object that has been relocated.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    const SECOND_ARGUMENT_FOLLOWS: u64 = 1 << 62;
    type Resolver = extern "C" fn(u64, &[u64; 3]) -> usize;
    // SAFETY: the caller vouches for the function. Where the second word of capabilities is missing, it is 0.
    unsafe {
        let more = crate::os::sys::keeping_errno(|| libc::getauxval(libc::AT_HWCAP2));
        let described = [size_of::<[u64; 3]>() as u64, capabilities(), more];
        core::mem::transmute::<usize, Resolver>(resolver)(
            capabilities() | SECOND_ARGUMENT_FOLLOWS,
            &described,
        )
    }
}

/// The longest call instruction.
pub const MAX_CALL_BYTES: usize = 4;

/// Whether `code` may end with a call: `bl`, `blr`, or a form of `blr` that authenticates its target.
pub fn ends_with_call(code: &[u8; MAX_CALL_BYTES]) -> bool {
    let instruction = u32::from_le_bytes(*code);
    code.as_ptr().cast::<u32>().is_aligned()
        && (instruction >> 26 == 0b10_0101 || instruction & 0xfeff_f000 == 0xd63f_0000)
}

/// The size of glibc's `struct pthread` before 2.34.
pub const OLD_DESCRIPTOR_BYTES: u64 = 1792;

/// A thread's `descriptor` and its static thread-local storage, which is above it.
pub fn thread_storage(descriptor: u64, descriptor_bytes: u64, static_bytes: u64) -> core::ops::Range<u64> {
    descriptor..descriptor + descriptor_bytes + static_bytes
}
