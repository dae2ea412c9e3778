//! What the stubs and the hooks behind them pass to each other.

use core::ffi::c_int;

use memline_unwind::UnwindRegs;

/// The frame of a stub made by [`export_observer`](super::export_observer).
#[repr(C)]
pub struct Call {
    /// The arguments that came in registers.
    pub arguments: [usize; super::ARGUMENT_REGISTERS],
    /// The program's frame.
    pub caller: Caller,
    /// Which of the [`numbered_stubs`](super::numbered_stubs) was called, or the address of the patched function's detour.
    pub number: usize,
}

/// The frame of a stub made by [`export_throwing`](super::export_throwing).
#[repr(C)]
pub struct ThrowingCall {
    /// The first three arguments.
    pub arguments: [usize; 3],
    /// The program's frame.
    pub caller: Caller,
    /// Kept from `before` to `after`.
    pub saved: core::mem::MaybeUninit<[usize; 4]>,
}

/// The body of such a stub's personality routine, given the unwinder's `actions`. Runs `clean_up` when the exception is leaving
/// the stub, with the stack still whole, and returns the answer that lets the exception go on.
pub fn pass_exception(actions: c_int, clean_up: impl FnOnce()) -> c_int {
    /// From the Itanium C++ ABI.
    const UA_CLEANUP_PHASE: c_int = 2;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_CLEANUP_PHASE != 0 {
        clean_up();
    }
    URC_CONTINUE_UNWIND
}

/// What a stub does next.
#[repr(usize)]
pub enum Then {
    /// Returns the value.
    Return = 0,
    /// Jumps to the value, leaving no frame behind.
    Jump = 1,
    /// Calls the value, and passes its result through `after`. Only for [`export_throwing`](super::export_throwing).
    Call = 2,
}

/// The answer that a stub is given: a value, and what to do with it.
#[repr(C)]
pub struct Decision(pub usize, pub Then);

/// The program's frame that is calling a hook. Only the stubs make one, and it is only used until that hook returns.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(UnwindRegs);

impl Caller {
    /// A frame whose return address is 0.
    #[cfg(test)]
    pub fn outermost() -> Self {
        static STACK: [u64; 2] = [0; 2];
        Self(UnwindRegs { sp: (&raw const STACK[1]) as u64, fp: 0 })
    }

    /// The frame's stack and frame pointers.
    #[inline(always)]
    pub fn registers(self) -> UnwindRegs {
        self.0
    }

    /// The stack pointer once the call has returned.
    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.0.sp
    }

    /// Where the call will return to.
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        // SAFETY: a stub made this for a call that is still in progress, and whose return address is in that slot.
        unsafe { *(self.0.return_address_slot() as *const u64) }
    }
}
