//! Decodes instructions, and tells what they say without regard to the path that leads to them.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::code::Outline;
use crate::image::Image;
use crate::pieces::Piece;

/// A stub may begin with `endbr64`, and mold's then loads the slot's number.
const MAX_STUB_INSTRUCTIONS: usize = 3;

pub(super) fn decoder<'a>(image: &Image<'a>, address: u64) -> Decoder<'a> {
    Decoder::with_ip(64, image.bytes_from(address), address, DecoderOptions::NONE)
}

pub(super) fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub(super) fn padding(image: &Image, address: u64) -> Option<u64> {
    // Some linkers fill with zeros, which would decode as an addition.
    if image.bytes_from(address).first() == Some(&0) {
        return Some(1);
    }
    let instruction = decoder(image, address).decode();
    is_padding(&instruction).then_some(instruction.len() as u64)
}

pub(super) fn outline(image: &Image, piece: &Piece, mut note: impl FnMut(u64, Outline)) {
    let mut decoder = decoder(image, piece.range.start);
    let mut instruction = Instruction::default();
    while decoder.ip() < piece.range.end && decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        let outline = if instruction.op0_kind() == OpKind::NearBranch64 {
            let target = instruction.near_branch64();
            match instruction.flow_control() {
                FlowControl::Call => Outline::Call(target),
                FlowControl::ConditionalBranch => Outline::Branch(target),
                _ => Outline::Jump(target),
            }
        } else if (instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand())
            || (instruction.memory_base() == Register::None && instruction.memory_index_scale() == 8)
        {
            Outline::Reference(instruction.memory_displacement64())
        } else {
            Outline::Plain
        };
        note(instruction.ip(), outline);
    }
}

pub(super) fn slot_of_stub(image: &Image, stub: u64) -> Option<u64> {
    let mut instructions = decoder(image, stub).into_iter().take(MAX_STUB_INSTRUCTIONS);
    let jump = instructions.find(|instruction| instruction.flow_control() != FlowControl::Next)?;
    (jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand())
        .then(|| jump.ip_rel_memory_address())
}
