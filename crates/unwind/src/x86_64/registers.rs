//! The registers that the general unwinder carries from frame to frame.

use gimli::{Register, Vendor, X86_64};

use crate::{Memory, RegisterSet};

/// The registers that survive a call.
const PRESERVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// The sixteen general registers and the program counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers([Option<u64>; 17]);

impl Registers {
    /// The registers that survive a call; `preserved` is `rbx`, `rbp` and `r12` to `r15`.
    pub fn new(pc: u64, sp: u64, preserved: [u64; 6]) -> Self {
        let mut registers = Self([None; 17]);
        registers.set(Self::PC, Some(pc));
        registers.set(Self::SP, Some(sp));
        for (name, value) in PRESERVED.into_iter().zip(preserved) {
            registers.set(name, Some(value));
        }
        registers
    }

    /// The values of the registers that survive a call, as far as they are known.
    pub fn preserved(&self) -> impl Iterator<Item = u64> {
        PRESERVED.into_iter().filter_map(|name| self.get(name))
    }
}

impl RegisterSet for Registers {
    const VENDOR: Vendor = Vendor::Default;
    const SP: Register = X86_64::RSP;
    const FP: Register = X86_64::RBP;
    const PC: Register = X86_64::RA;

    fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.0.get_mut(usize::from(register.0)) {
            *place = value;
        }
    }

    /// Handlers return to the C library, whose call-frame information describes the signal's frame.
    #[inline(always)]
    fn is_signal_return(_: u64, _: &mut impl Memory) -> bool {
        false
    }

    fn interrupted(&self, _: &mut impl Memory) -> Option<Self> {
        None
    }
}
