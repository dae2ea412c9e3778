//! The registers that the general unwinder carries from frame to frame.

use gimli::{AArch64, Register, Vendor};

use crate::{Memory, RegisterSet};

/// The width of an SVE vector in words. Frames that hold such vectors give their size in terms of it.
const VECTOR_WORDS: Register = Register(46);
/// `mov x8, #__NR_rt_sigreturn` and then `svc #0`.
const SIGNAL_RETURN: u64 = 0xd400_0001_d280_1168;
/// Where the kernel's `rt_sigframe` has `x0` to `x30`, `sp` and `pc`: after the `siginfo_t`, in the `ucontext_t`.
const INTERRUPTED_OFFSET: u64 = 128 + 184;

/// `x0` to `x30`, the stack pointer and the program counter, in that order, and the width of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    general: [Option<u64>; 33],
    vector_words: Option<u64>,
}

impl Registers {
    /// The registers that survive a call; `preserved` is `x19` to `x29`. Only a processor with SVE has `vector_words`.
    pub fn new(pc: u64, sp: u64, preserved: [u64; 11], vector_words: Option<u64>) -> Self {
        let mut registers = Self { general: [None; 33], vector_words };
        registers.set(Self::PC, Some(pc));
        registers.set(Self::SP, Some(sp));
        for (number, value) in (AArch64::X19.0..).zip(preserved) {
            registers.set(Register(number), Some(value));
        }
        registers
    }

    /// The values of the general registers that survive a call, as far as they are known.
    pub fn preserved(&self) -> impl Iterator<Item = u64> {
        (AArch64::X19.0..=AArch64::X29.0).filter_map(|number| self.get(Register(number)))
    }
}

impl RegisterSet for Registers {
    const VENDOR: Vendor = Vendor::AArch64;
    const SP: Register = AArch64::SP;
    const FP: Register = AArch64::X29;
    const PC: Register = Register(32);

    fn get(&self, register: Register) -> Option<u64> {
        if register == VECTOR_WORDS {
            self.vector_words
        } else {
            *self.general.get(usize::from(register.0))?
        }
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.general.get_mut(usize::from(register.0)) {
            *place = value;
        }
    }

    /// The vDSO has no information there, or before Linux 5.8 some that leaves the interrupted frame out.
    fn is_signal_return(pc: u64, memory: &mut impl Memory) -> bool {
        pc.is_multiple_of(4) && memory.read(pc) == Some(SIGNAL_RETURN)
    }

    fn interrupted(&self, memory: &mut impl Memory) -> Option<Self> {
        let (first, mut interrupted) = (self.get(Self::SP)?.wrapping_add(INTERRUPTED_OFFSET), *self);
        for (place, index) in interrupted.general.iter_mut().zip(0..) {
            *place = Some(memory.read(first.wrapping_add(index * 8))?);
        }
        Some(interrupted)
    }
}
