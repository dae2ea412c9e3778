//! What A64 instructions say without regard to the path that leads to them.

use super::decode::instruction_at;
use super::instruction::{Access, INSTRUCTION_BYTES, Instruction, Operand, Operator, SP, ZERO};
use crate::code::Outline;
use crate::image::{Image, SectionRole};
use crate::pieces::{Piece, PieceKind};

/// `bti`, `adrp`, `ldr`, `add`, `autia1716`, `br`.
const MAX_STUB_INSTRUCTIONS: u64 = 6;

pub(super) fn padding(image: &Image, address: u64) -> Option<u64> {
    if !address.is_multiple_of(INSTRUCTION_BYTES) {
        return Some(1);
    }
    // Linkers fill with zeros, and lld with 0xd4, which is no instruction.
    let is_filler = match image.bytes_from(address).first_chunk() {
        None | Some([0, 0, 0, 0] | [0xd4, 0xd4, 0xd4, 0xd4]) => true,
        Some(_) => instruction_at(image, address) == Instruction::Nop,
    };
    is_filler.then_some(INSTRUCTION_BYTES)
}

/// The instruction at `address` as the compiler meant it, and the place to which the linker moved it.
pub(super) fn as_compiled(image: &Image, address: u64, piece: &Piece) -> (Instruction, Option<u64>) {
    let next = address + INSTRUCTION_BYTES;
    match instruction_at(image, address) {
        // lld points a call of an absent weak function at the next instruction.
        Instruction::Call(target)
            if target == next && next < piece.range.end && piece.kind != PieceKind::Undescribed =>
        {
            (Instruction::Nop, None)
        }
        // To avoid errata of the Cortex-A53, linkers move an access or a multiplication into a veneer.
        jump @ Instruction::Jump(veneer) if !piece.range.contains(&veneer) => {
            let moved = instruction_at(image, veneer);
            let is_plain =
                matches!(moved, Instruction::Access(_) | Instruction::Compute { .. } | Instruction::Other(_));
            if is_plain && instruction_at(image, veneer + INSTRUCTION_BYTES) == Instruction::Jump(next) {
                (moved, Some(veneer))
            } else {
                (jump, None)
            }
        }
        instruction => (instruction, None),
    }
}

pub(super) fn outline(image: &Image, piece: &Piece, mut note: impl FnMut(u64, Outline)) {
    let mut addresses = Addresses::default();
    let start = piece.range.start.next_multiple_of(INSTRUCTION_BYTES);
    for address in (start..piece.range.end).step_by(INSTRUCTION_BYTES as usize) {
        let (instruction, veneer) = as_compiled(image, address, piece);
        let reference = addresses.follow(&instruction);
        let outline = match (instruction, veneer) {
            (_, Some(veneer)) => Outline::Patch(veneer..veneer + 2 * INSTRUCTION_BYTES),
            (Instruction::Call(target), _) => Outline::Call(target),
            (Instruction::Jump(target), _) => Outline::Jump(target),
            (Instruction::Branch { target, .. }, _) => Outline::Branch(target),
            (Instruction::Literal { address, bytes, .. }, _)
                if image.role_at(address) == Some(SectionRole::Code) =>
            {
                Outline::Literal(address..address + u64::from(bytes))
            }
            _ => reference.map_or(Outline::Plain, Outline::Reference),
        };
        note(address, outline);
    }
}

pub(super) fn slot_of_stub(image: &Image, stub: u64) -> Option<u64> {
    let (mut addresses, mut loaded) = (Addresses::default(), None);
    for index in 0..MAX_STUB_INSTRUCTIONS {
        let instruction = instruction_at(image, stub + index * INSTRUCTION_BYTES);
        match (instruction, addresses.follow(&instruction)) {
            (Instruction::Access(Access { is_load: true, data: [to, ZERO], .. }), Some(slot)) => {
                loaded = Some((to, slot))
            }
            (Instruction::JumpThrough(register), _) => {
                return loaded.filter(|&(to, _)| to == register).map(|(_, slot)| slot);
            }
            _ => {}
        }
    }
    None
}

/// An address takes two instructions, which need not be neighbours. This holds each register's first half.
#[derive(Default)]
pub(super) struct Addresses([Option<u64>; SP]);

impl Addresses {
    /// Returns the address that the instruction completes.
    pub fn follow(&mut self, instruction: &Instruction) -> Option<u64> {
        let complete = match *instruction {
            Instruction::Address { address, .. } | Instruction::Literal { address, .. } => Some(address),
            Instruction::Compute {
                left: base, operator: Operator::Add, right: Operand::Number(low), ..
            }
            | Instruction::Access(Access { base, offset: Operand::Number(low), .. }) => {
                self.0.get(base).copied().flatten().map(|page| page.wrapping_add(low))
            }
            _ => None,
        };
        let page = if let Instruction::Page { address, .. } = *instruction { Some(address) } else { None };
        for register in instruction.written() {
            if let Some(place) = self.0.get_mut(register) {
                *place = page;
            }
        }
        complete
    }
}
