//! Finds the calls and jumps in A64 code, in one straight pass.

use super::decode::first_instruction;
use super::instruction::{INSTRUCTION_BYTES, Instruction, Operand, Operator};
use super::outline::Addresses;
use crate::code::{Destination, Transfer};

pub(super) fn transfers(bytes: &[u8], start: u64, note: &mut dyn FnMut(u64, Transfer)) {
    let mut addresses = Addresses::default();
    // A `switch` adds an offset from its table to a base, and jumps to the sum. This is the register that holds one.
    let mut sum = None;
    let step = INSTRUCTION_BYTES as usize;
    for (word, address) in bytes.chunks_exact(step).zip((start..).step_by(step)) {
        let instruction = first_instruction(word, address);
        let completed = addresses.follow(&instruction);
        sum = sum.filter(|register| !instruction.written().contains(register));
        let transfer = match (instruction, completed) {
            (Instruction::Call(target), _) => Transfer::Call(Destination::Address(target)),
            (Instruction::CallThrough(_), _) => Transfer::Call(Destination::Unknown),
            (Instruction::Jump(target) | Instruction::Branch { target, .. }, _) => {
                Transfer::Jump(Destination::Address(target))
            }
            (Instruction::JumpThrough(register), _) if sum != Some(register) => {
                Transfer::Jump(Destination::Unknown)
            }
            (
                Instruction::Compute { to, operator: Operator::Add, right: Operand::Register { .. }, .. },
                _,
            ) => {
                sum = Some(to);
                continue;
            }
            (Instruction::Address { .. } | Instruction::Compute { .. }, Some(taken)) => {
                Transfer::Address(taken)
            }
            _ => continue,
        };
        if matches!(transfer, Transfer::Call(_)) {
            sum = None;
        }
        note(address + INSTRUCTION_BYTES - 1, transfer);
    }
}
