//! What the general unwinder asks of an architecture's registers.

use core::fmt::Debug;

use gimli::{Register, Vendor};

use crate::{Memory, UnwindRegs};

/// A frame's registers, by their DWARF numbers.
pub trait RegisterSet: Copy + Debug + PartialEq {
    /// The dialect of the call-frame instructions.
    const VENDOR: Vendor;
    /// The stack pointer.
    const SP: Register;
    /// The frame pointer.
    const FP: Register;
    /// The program counter.
    const PC: Register;

    /// The value of `register`, if it is known.
    fn get(&self, register: Register) -> Option<u64>;

    /// Changes `register`, unless it is one that unwinding never needs.
    fn set(&mut self, register: Register, value: Option<u64>);

    /// The registers of a frame at `pc` that a rule has led to. No others are known.
    fn only(&self, pc: u64, known: UnwindRegs) -> Self {
        let mut registers = *self;
        (0..Self::PC.0).for_each(|number| registers.set(Register(number), None));
        for (register, value) in [(Self::PC, pc), (Self::SP, known.sp), (Self::FP, known.fp)] {
            registers.set(register, Some(value));
        }
        registers
    }

    /// The registers that a rule needs, with 0 for one that is unknown.
    fn for_rule(&self) -> UnwindRegs {
        UnwindRegs { sp: self.sp(), fp: self.get(Self::FP).unwrap_or(0) }
    }

    /// Whether `pc` is the kernel's code for leaving a signal handler, and has no call-frame information to trust.
    fn is_signal_return(pc: u64, memory: &mut impl Memory) -> bool;

    /// The registers that the signal interrupted, given those of a frame at such an address.
    fn interrupted(&self, memory: &mut impl Memory) -> Option<Self>;

    /// Where the frame goes on executing, or 0 if that is unknown.
    fn pc(&self) -> u64 {
        self.get(Self::PC).unwrap_or(0)
    }

    /// The frame's stack pointer, or 0 if that is unknown.
    fn sp(&self) -> u64 {
        self.get(Self::SP).unwrap_or(0)
    }
}
