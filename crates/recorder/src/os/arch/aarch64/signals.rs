//! The state of a thread that a signal has interrupted, as the kernel saves it for the handler.

use core::arch::naked_asm;
use core::ops::Range;

use libc::ucontext_t;

use crate::os::arch::SystemCall;
use crate::os::sys;

/// How far below the stack pointer a function may keep its variables.
pub const RED_ZONE_BYTES: u64 = 0;

/// The stack pointer of the code that a signal interrupted.
pub fn interrupted_stack_pointer(context: &ucontext_t) -> u64 {
    context.uc_mcontext.sp
}

/// The general registers of that code, and its stack pointer.
pub fn saved_registers(context: &ucontext_t) -> [u64; 32] {
    core::array::from_fn(|number| *context.uc_mcontext.regs.get(number).unwrap_or(&context.uc_mcontext.sp))
}

/// Where the kernel has saved its vector registers. Theirs is the first record after the general ones.
pub fn saved_vectors(context: &ucontext_t) -> Range<u64> {
    /// The size of `struct fpsimd_context`.
    const RECORD_BYTES: u64 = 528;
    let start = ((&raw const context.uc_mcontext.pstate) as u64 + 8).next_multiple_of(16);
    start..start + RECORD_BYTES
}

impl SystemCall {
    const INSTRUCTION: u32 = 0xd400_0001;
    const INSTRUCTION_BYTES: u64 = 4;

    /// Whether the signal came during a system call, which has now failed or is to be restarted.
    pub fn may_be_in(context: &ucontext_t) -> bool {
        let before = context.uc_mcontext.pc.wrapping_sub(Self::INSTRUCTION_BYTES) as usize;
        // SAFETY: the kernel has just read both instructions.
        sys::is_readable(before)
            && unsafe { (before as *const [u32; 2]).read_unaligned() }.contains(&Self::INSTRUCTION)
    }

    /// What the registers in `context` mean if a system call has just returned.
    pub fn in_context(context: &ucontext_t) -> Self {
        let libc::mcontext_t { regs, sp, pc, .. } = &context.uc_mcontext;
        Self { result: regs[0], arguments: core::array::from_fn(|number| regs[number]), sp: *sp, pc: *pc }
    }

    /// Has the call that has just returned made again, given what its result has overwritten.
    pub fn repeat(context: &mut ucontext_t, _number: u64, first_argument: u64) {
        context.uc_mcontext.regs[0] = first_argument;
        context.uc_mcontext.pc -= Self::INSTRUCTION_BYTES;
    }
}

/// What a handler that was installed without the C library returns to.
///
/// # Safety
/// Only the kernel may lead here.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    naked_asm!("mov x8, {}", "svc #0", const libc::SYS_rt_sigreturn)
}
