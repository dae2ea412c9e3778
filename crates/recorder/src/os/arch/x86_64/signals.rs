//! The state of a thread that a signal has interrupted, as the kernel saves it for the handler.

use core::arch::naked_asm;
use core::ops::Range;

use libc::{
    REG_R8, REG_R9, REG_R10, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, ucontext_t,
};

use crate::os::arch::SystemCall;

/// How far below the stack pointer a function may keep its variables.
pub const RED_ZONE_BYTES: u64 = 128;

fn register(context: &ucontext_t, number: libc::c_int) -> u64 {
    context.uc_mcontext.gregs[number as usize] as u64
}

/// The stack pointer of the code that a signal interrupted.
pub fn interrupted_stack_pointer(context: &ucontext_t) -> u64 {
    register(context, REG_RSP)
}

/// The general registers of that code, and then zeros.
pub fn saved_registers(context: &ucontext_t) -> [u64; 32] {
    core::array::from_fn(|number| if number < REG_RIP as usize { register(context, number as _) } else { 0 })
}

/// Where the kernel has saved its vector registers.
pub fn saved_vectors(context: &ucontext_t) -> Range<u64> {
    /// From `<asm/sigcontext.h>`: the legacy area's size, and where it says that a larger one has how many bytes.
    const LEGACY_BYTES: u64 = 512;
    const DESCRIPTION_OFFSET: u64 = 464;
    const MAGIC: u32 = 0x4650_5853;
    let start = context.uc_mcontext.fpregs as u64;
    if start == 0 {
        return 0..0;
    }
    // SAFETY: the kernel has saved at least the legacy area there.
    let [magic, bytes] = unsafe { ((start + DESCRIPTION_OFFSET) as *const [u32; 2]).read() };
    start..start + if magic == MAGIC { bytes.into() } else { LEGACY_BYTES }
}

impl SystemCall {
    const INSTRUCTION_BYTES: u64 = 2;

    /// Whether the signal came during a system call, which has now failed or is to be restarted. The instruction leaves
    /// its return address in `rcx`.
    pub fn may_be_in(context: &ucontext_t) -> bool {
        [0, Self::INSTRUCTION_BYTES]
            .contains(&register(context, REG_RCX).wrapping_sub(register(context, REG_RIP)))
    }

    /// What the registers in `context` mean if a system call has just returned.
    pub fn in_context(context: &ucontext_t) -> Self {
        let [result, sp, pc] = [REG_RAX, REG_RSP, REG_RIP].map(|number| register(context, number));
        let arguments =
            [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(|number| register(context, number));
        Self { result, arguments, sp, pc }
    }

    /// Has the call that has just returned made again, given what its result has overwritten.
    pub fn repeat(context: &mut ucontext_t, number: u64, _first_argument: u64) {
        context.uc_mcontext.gregs[REG_RAX as usize] = number as i64;
        context.uc_mcontext.gregs[REG_RIP as usize] -= Self::INSTRUCTION_BYTES as i64;
    }
}

/// What a handler that was installed without the C library returns to.
///
/// # Safety
/// Only the kernel may lead here.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}
