//! The two registers that cached rules work with.

/// The registers of a frame that is waiting for a call to return, as far as a [`FrameRule`](crate::FrameRule) needs them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct UnwindRegs {
    /// The stack pointer once the call has returned.
    pub sp: u64,
    /// The value of `rbp` or `x29`, whether or not it is used as a frame pointer.
    pub fp: u64,
}

impl UnwindRegs {
    /// Where the innermost frame's return address is. On x86-64 the call put it there, and on aarch64 the hook's stub.
    #[inline]
    pub fn return_address_slot(self) -> u64 {
        self.sp.wrapping_sub(8)
    }
}
