//! Tells a walk where each x86-64 instruction leads.

use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::decode::{decoder, is_padding};
use super::red_zone::RedZone;
use super::{RETURN_ADDRESS_BYTES, X86_64};
use crate::code::{Flow, LostStack, Offsets, Reader, Registers, Table, Value};
use crate::image::Image;
use crate::pieces::{Piece, PieceKind};

pub(super) const CALLER_SAVED: [Register; 9] = {
    use Register::*;
    [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

pub(crate) struct Interpreter<'c> {
    image: &'c Image<'c>,
    decoder: Decoder<'c>,
    /// The instruction read last in this block.
    last: Instruction,
    red_zone: RedZone,
    factory: InstructionInfoFactory,
}

impl<'c> Reader<'c, X86_64> for Interpreter<'c> {
    fn new(image: &'c Image<'c>, entry: u64) -> Self {
        Self {
            image,
            decoder: decoder(image, entry),
            last: Instruction::default(),
            red_zone: RedZone::default(),
            factory: InstructionInfoFactory::new(),
        }
    }

    fn start_block(&mut self, address: u64) {
        (self.decoder, self.last) = (decoder(self.image, address), Instruction::default());
    }

    fn address(&self) -> u64 {
        self.decoder.ip()
    }

    fn step(&mut self, piece: &Piece, registers: &mut Registers<X86_64>) -> Flow {
        let instruction = self.decoder.decode();
        let previous = std::mem::replace(&mut self.last, instruction);
        self.red_zone.note_access(&instruction, registers);
        match instruction.flow_control() {
            _ if instruction.is_invalid() => Flow::Undecodable,
            _ if instruction.mnemonic() == Mnemonic::Hlt => Flow::Stop,
            FlowControl::Exception => Flow::Stop,
            // As a breakpoint it lets the program go on, and as filler it ends a path.
            FlowControl::Interrupt if piece.kind == PieceKind::Undescribed => Flow::Stop,
            // This returns to an address that the function pushed itself.
            FlowControl::Return if registers.depth > RETURN_ADDRESS_BYTES && registers.has_pushed => {
                registers.depth -= RETURN_ADDRESS_BYTES;
                Flow::Jump { target: Value::Unknown, table: None }
            }
            FlowControl::Return => Flow::Return { result: registers.get(Register::RAX) },
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                let target = registers.operand(&instruction, 0, self.image);
                Flow::Jump { target, table: table(target) }
            }
            // `syscall` counts as a call, but runs on the kernel's stack.
            FlowControl::Call if instruction.op_count() == 0 => {
                registers.forget(&[Register::RAX, Register::RCX, Register::R11]);
                Flow::Next
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                let target = registers.operand(&instruction, 0, self.image);
                self.red_zone.has_call = true;
                registers.forget(&CALLER_SAVED);
                Flow::Call(target)
            }
            _ if instruction.op0_kind() == OpKind::NearBranch64 => {
                match probe_loop_end(&instruction, &previous, registers) {
                    Some(depth) => {
                        registers.depth = depth;
                        Flow::Next
                    }
                    None => Flow::Branch { target: instruction.near_branch64(), proves: None },
                }
            }
            // A retpoline makes its indirect jump by replacing the return address.
            _ if instruction.mnemonic() == Mnemonic::Mov
                && instruction.op0_kind() == OpKind::Memory
                && instruction.memory_base() == Register::RSP
                && registers.address(&instruction, self.image) == Value::Stack(RETURN_ADDRESS_BYTES) =>
            {
                Flow::Redirected
            }
            _ => match registers.execute(&instruction, self.image, &mut self.factory) {
                Err(LostStack) => Flow::LostStack,
                Ok(()) if is_padding(&instruction) => Flow::Padding,
                Ok(()) => Flow::Next,
            },
        }
    }

    fn taken(&self, registers: &Registers<X86_64>) -> [Value; 2] {
        let loaded = match self.last.op1_kind() {
            OpKind::Memory => registers.operand(&self.last, 1, self.image),
            _ => Value::Unknown,
        };
        [registers.get(self.last.op0_register().full_register()), loaded]
    }

    fn reach(&self, frame: i64) -> i64 {
        self.red_zone.reach(frame)
    }
}

fn table(target: Value) -> Option<Table> {
    match target {
        Value::Element(start) => Some(Table::Pointers(start)),
        Value::Beyond(start) | Value::BeyondByElement(start) => Some(Table::Offsets(Offsets {
            start,
            entry_bytes: if target == Value::Beyond(start) { 4 } else { 8 },
            is_signed: true,
            shift: 0,
            base: start,
            last_index: None,
            is_checked_by_rules: true,
        })),
        _ => None,
    }
}

/// Stack-clash protection makes a large frame a page at a time, until the stack pointer equals a
/// register. If `branch` closes such a loop, this is the depth at which it ends.
fn probe_loop_end(branch: &Instruction, compare: &Instruction, registers: &Registers<X86_64>) -> Option<i64> {
    let is_loop = branch.mnemonic() == Mnemonic::Jne && branch.near_branch64() < branch.ip();
    let end = match (compare.mnemonic(), compare.op0_register(), compare.op1_register()) {
        (Mnemonic::Cmp, Register::RSP, end) | (Mnemonic::Cmp, end, Register::RSP) if is_loop => end,
        _ => return None,
    };
    match registers.get(end) {
        Value::Stack(depth) => Some(depth),
        _ => None,
    }
}
