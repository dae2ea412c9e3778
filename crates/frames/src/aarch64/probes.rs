//! Recognises the loops in which stack-clash protection makes a large frame a page at a time.

use super::decode::instruction_at;
use super::instruction::{Access, INSTRUCTION_BYTES, Instruction, Operand, Operator, Register, SP, ZERO};
use crate::image::Image;

const MIN_PAGE_BYTES: u64 = 4096;

/// Of GCC's and LLVM's loops, the longest has six instructions.
const MAX_LOOP_BYTES: u64 = 6 * INSTRUCTION_BYTES;

pub(super) enum ProbeLoop {
    /// It ends when the stack pointer has come down to this register.
    Until(Register),
    /// GCC's for SVE. It counts the size down in a register, whose remainder is subtracted afterwards, so
    /// going straight to the jump at this address gives the same frame.
    Countdown { jump: u64 },
}

/// The loop in which `instruction`, at `address`, is the one that takes a page.
pub(super) fn probe_loop(image: &Image, address: u64, instruction: &Instruction) -> Option<ProbeLoop> {
    let (SP, page @ MIN_PAGE_BYTES..) = decrement(instruction)? else { return None };
    let read = |from: u64, to: u64| {
        (from..to)
            .step_by(INSTRUCTION_BYTES as usize)
            .map(|address| (address, instruction_at(image, address)))
    };
    let (start, jump) =
        read(address, address + MAX_LOOP_BYTES).find_map(|(at, instruction)| match instruction {
            Instruction::Jump(target) | Instruction::Branch { target, .. } if target <= address => {
                Some((target, at))
            }
            _ => None,
        })?;
    if jump - start >= MAX_LOOP_BYTES || !read(start, jump).any(|(_, instruction)| is_probe(&instruction)) {
        return None;
    }
    read(start, jump).find_map(|(at, instruction)| match (instruction, decrement(&instruction)) {
        (Instruction::Compare { left: SP, right: Operand::Register { register, .. } }, _) => {
            Some(ProbeLoop::Until(register))
        }
        (_, Some((_, bytes))) if at > address && bytes == page => Some(ProbeLoop::Countdown { jump }),
        _ => None,
    })
}

fn decrement(instruction: &Instruction) -> Option<(Register, u64)> {
    match *instruction {
        Instruction::Compute {
            to,
            left,
            operator: Operator::Subtract,
            right: Operand::Number(bytes),
            ..
        } if to == left => Some((to, bytes)),
        _ => None,
    }
}

fn is_probe(instruction: &Instruction) -> bool {
    matches!(instruction, Instruction::Access(Access { base: SP, data: [ZERO, ZERO], advance: None, .. }))
}
