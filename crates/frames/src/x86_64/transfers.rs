//! Finds the calls and jumps in x86-64 code, in one straight pass.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::far_addresses::FarAddresses;
use crate::code::{Destination, Transfer};

pub(super) fn transfers(bytes: &[u8], address: u64, note: &mut dyn FnMut(u64, Transfer)) {
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NO_INVALID_CHECK);
    let mut instruction = Instruction::default();
    // A `switch` adds an offset from its table to a base, and jumps to the sum. This is the register that holds one.
    let mut sum = Register::None;
    let mut far = FarAddresses::new(bytes, address);
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        let is_transfer = matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp);
        let built = is_transfer.then(|| far.destination(&instruction)).flatten();
        let destination = || built.unwrap_or_else(|| destination(&instruction));
        if let Some(address) = far.step(&instruction) {
            note(instruction.next_ip().wrapping_sub(1), Transfer::Address(address));
        }
        let transfer = match (instruction.mnemonic(), instruction.op0_kind(), instruction.op1_kind()) {
            (Mnemonic::Call, ..) => Transfer::Call(destination()),
            (Mnemonic::Jmp, OpKind::Register, _) if instruction.op0_register() == sum && built.is_none() => {
                continue;
            }
            (Mnemonic::Jmp, ..) | (_, OpKind::NearBranch64, _) => Transfer::Jump(destination()),
            (Mnemonic::Add, OpKind::Register, OpKind::Register) => {
                sum = instruction.op0_register();
                continue;
            }
            // GCC's large code model has offsets of 64 bits, and adds one to their table's address.
            (Mnemonic::Add, OpKind::Register, OpKind::Memory)
                if instruction.memory_base() == instruction.op0_register()
                    && instruction.memory_index_scale() == 8 =>
            {
                sum = instruction.op0_register();
                continue;
            }
            (Mnemonic::Lea, ..) if instruction.is_ip_rel_memory_operand() => {
                Transfer::Address(instruction.ip_rel_memory_address())
            }
            (Mnemonic::Mov, _, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
                Transfer::Constant(instruction.immediate(1))
            }
            (Mnemonic::Push, OpKind::Immediate32to64, _) => Transfer::Constant(instruction.immediate(0)),
            (Mnemonic::Mov | Mnemonic::Pop, OpKind::Register, _) if instruction.op0_register() == sum => {
                sum = Register::None;
                continue;
            }
            _ => continue,
        };
        if matches!(transfer, Transfer::Call(_)) {
            sum = Register::None;
        }
        note(instruction.next_ip().wrapping_sub(1), transfer);
    }
}

fn destination(instruction: &Instruction) -> Destination {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Destination::Address(instruction.near_branch64()),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            Destination::Slot(instruction.ip_rel_memory_address())
        }
        OpKind::Memory if instruction.memory_base() == Register::None => {
            Destination::Table(instruction.memory_displacement64())
        }
        _ => Destination::Unknown,
    }
}
