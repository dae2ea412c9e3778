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
