//! The machine code that leads from a patched function to a hook.

use memline_layout::patches::{Detour, TRAMPOLINE_BYTES};

/// The size of what [`detour_to`] gives.
pub const DETOUR_BYTES: usize = 24;
/// The size of a [`jump`].
pub const JUMP_BYTES: usize = 4;
/// A jump reaches this far, with room to spare.
pub const JUMP_REACH_BYTES: u64 = 127 << 20;

/// Code that jumps to `hook`, with its own address in `x9`.
pub fn detour_to(hook: usize) -> [u8; DETOUR_BYTES] {
    // adr x9, .; ldr x16, the last two words; br x16
    let words = [0x1000_0009, 0x5800_0070, 0xd61f_0200, 0, hook as u32, (hook >> 32) as u32];
    core::array::from_fn(|index| words[index / 4].to_le_bytes()[index % 4])
}

/// The instruction at `from` that jumps to `to`, which is within reach.
pub fn jump(from: u64, to: u64) -> [u8; JUMP_BYTES] {
    (0x1400_0000 | ((to.wrapping_sub(from) / 4) as u32 % (1 << 26))).to_le_bytes()
}

/// The trampoline of `detour` for the address `svma` of its file.
pub fn trampoline(detour: &Detour, svma: i64) -> Option<[u8; TRAMPOLINE_BYTES]> {
    detour.aarch64_trampoline_at(svma)
}

/// Whether trampolines may run in this thread.
pub fn allows_trampolines() -> bool {
    true
}

/// Has the processors fetch `code` anew, now that it has been written.
pub fn publish_code(code: &[u8]) {
    // No cache has shorter lines than this.
    for address in code.as_ptr_range().start as usize / 16..(code.as_ptr_range().end as usize).div_ceil(16) {
        // SAFETY: Linux lets a program clean and invalidate the lines of its own memory.
        unsafe {
            core::arch::asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address * 16, options(nostack))
        };
    }
}

/// The size of a [`far_jump`].
pub const FAR_JUMP_BYTES: usize = 20;

/// Code that jumps to `to` from anywhere.
pub fn far_jump(to: usize) -> [u8; FAR_JUMP_BYTES] {
    core::array::from_fn(|index| detour_to(to)[DETOUR_BYTES - FAR_JUMP_BYTES + index])
}

/// Whether a function with this `code` begins as patchers and debuggers leave one: with `b`, `br` or `brk` before its system call.
pub fn starts_with_jump(code: &[u8]) -> bool {
    let words = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).take(8);
    let is_jump = |word: u32| {
        word >> 26 == 0b000101 || word & !0x3e0 == 0xd61f_0000 || word & 0xffe0_001f == 0xd420_0000
    };
    words.take_while(|&word| word != 0xd400_0001).any(is_jump)
}
