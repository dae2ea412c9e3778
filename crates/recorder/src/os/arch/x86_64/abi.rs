//! What the kernel, the dynamic loader and the calling convention have settled.

/// How many integer arguments are passed in registers.
pub const ARGUMENT_REGISTERS: usize = 6;

/// Whether a structure of over 16 bytes is passed as a pointer to a copy, and not on the stack.
pub const PASSES_STRUCTURES_BY_ADDRESS: bool = false;

/// The relocations that store a symbol's address: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// A value that shares its page with nothing.
#[repr(C, align(4096))]
pub struct OwnPage<T>(pub T);

/// The size of a page.
#[inline(always)]
pub fn page_bytes() -> usize {
    4096
}

/// The address in `pointer`, which has no tag here.
#[inline(always)]
pub fn untagged(pointer: u64) -> u64 {
    pointer
}

/// Asks the `resolver` of an indirect function for that function.
///
/// # Safety
/// It must be one, of an object that has been relocated.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    // SAFETY: the caller vouches for the function, which takes no arguments.
    unsafe { core::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}

/// The longest call instruction, without prefixes.
pub const MAX_CALL_BYTES: usize = 7;

/// Whether `code` may end with a call: a relative one, or one through a register or memory.
pub fn ends_with_call(code: &[u8; MAX_CALL_BYTES]) -> bool {
    let is_indirect = |length: usize| {
        code[MAX_CALL_BYTES - length] == 0xff && code[MAX_CALL_BYTES - length + 1] >> 3 & 7 == 2
    };
    code[MAX_CALL_BYTES - 5] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}

/// The size of glibc's `struct pthread` before 2.34.
pub const OLD_DESCRIPTOR_BYTES: u64 = 2304;

/// A thread's `descriptor` and its static thread-local storage, which is below it and whose size takes it in.
pub fn thread_storage(descriptor: u64, descriptor_bytes: u64, static_bytes: u64) -> core::ops::Range<u64> {
    descriptor - static_bytes.saturating_sub(descriptor_bytes)..descriptor + descriptor_bytes
}
