//! The machine code that leads from a patched function to a hook.

use memline_layout::patches::{Detour, TRAMPOLINE_BYTES};

/// The size of what [`detour_to`] gives.
pub const DETOUR_BYTES: usize = 24;
/// The size of a [`jump`].
pub const JUMP_BYTES: usize = 5;
/// A jump reaches this far, with room to spare.
pub const JUMP_REACH_BYTES: u64 = 0x7000_0000;

/// Code that jumps to `hook`, with its own address in `rax` and `r11`.
pub fn detour_to(hook: usize) -> [u8; DETOUR_BYTES] {
    // lea rax, [rip - 7]; mov r11, rax; jmp [rip]
    const CODE: [u8; 16] =
        [0x48, 0x8d, 0x05, 0xf9, 0xff, 0xff, 0xff, 0x49, 0x89, 0xc3, 0xff, 0x25, 0, 0, 0, 0];
    let mut code = [0; _];
    code[..CODE.len()].copy_from_slice(&CODE);
    code[CODE.len()..].copy_from_slice(&hook.to_le_bytes());
    code
}

/// The instruction at `from` that jumps to `to`, which is within reach.
pub fn jump(from: u64, to: u64) -> [u8; JUMP_BYTES] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5) as u32).to_le_bytes();
    [0xe9, a, b, c, d]
}

/// The trampoline of `detour` for the address `svma` of its file.
pub fn trampoline(detour: &Detour, svma: i64) -> Option<[u8; TRAMPOLINE_BYTES]> {
    detour.x86_64_trampoline_at(svma)
}

/// Has the processors fetch `code` anew, which they do by themselves.
pub fn publish_code(_code: &[u8]) {}

/// Whether trampolines may run in this thread. A shadow stack would refuse a return address that one has pushed.
pub fn allows_trampolines() -> bool {
    let mut pointer = 0u64;
    // SAFETY: it only reads a register, and does nothing where there is no shadow stack.
    unsafe { core::arch::asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer == 0
}

/// The size of a [`far_jump`].
pub const FAR_JUMP_BYTES: usize = 14;

/// Code that jumps to `to` from anywhere: `jmp [rip]`, and the address.
pub fn far_jump(to: usize) -> [u8; FAR_JUMP_BYTES] {
    core::array::from_fn(|index| detour_to(to)[DETOUR_BYTES - FAR_JUMP_BYTES + index])
}

/// Whether a function with this `code` begins as patchers and debuggers leave one: with a jump, the load of an address, or a trap.
pub fn starts_with_jump(code: &[u8]) -> bool {
    let code = code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(code);
    matches!(code, [0xe9 | 0xeb | 0xcc, ..] | [0xff, 0x25, ..] | [0x48 | 0x49, 0xb8..=0xbf, ..])
}
