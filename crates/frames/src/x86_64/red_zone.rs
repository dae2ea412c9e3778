//! Measures one function's use of the red zone.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::X86_64;
use crate::code::{Registers, Value};

/// A function that calls no other may use this much below the stack pointer.
const RED_ZONE_BYTES: i64 = 128;

#[derive(Default)]
pub(super) struct RedZone {
    deepest_access: i64,
    /// Some access to the frame goes through an index or a pointer, so its address is not known.
    has_computed_access: bool,
    pub has_call: bool,
}

impl RedZone {
    /// `registers` are those before the instruction.
    pub fn note_access(&mut self, instruction: &Instruction, registers: &Registers<X86_64>) {
        let is_frame_register = |register| matches!(register, Register::RSP | Register::RBP);
        let base = instruction.memory_base();
        if is_frame_register(base)
            && let Value::Stack(depth) = registers.get(base)
        {
            if instruction.mnemonic() == Mnemonic::Lea {
                self.has_computed_access |= instruction.op0_register() != Register::RSP;
            } else if instruction.memory_index() == Register::None {
                let below = depth.saturating_sub(instruction.memory_displacement64() as i64);
                self.deepest_access = self.deepest_access.max(below);
            } else {
                self.has_computed_access = true;
            }
        } else if instruction.op1_kind() == OpKind::Register && instruction.op1_register() == Register::RSP {
            self.has_computed_access |= instruction.op0_register() != Register::RBP;
        }
    }

    pub fn reach(&self, frame: i64) -> i64 {
        let may_fill_red_zone = self.has_computed_access && !self.has_call;
        self.deepest_access.max(frame + if may_fill_red_zone { RED_ZONE_BYTES } else { 0 })
    }
}
