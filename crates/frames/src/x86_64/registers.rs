//! What x86-64's instructions do to the general registers.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::X86_64;
use crate::code::{LostStack, Registers, Value};
use crate::image::Image;

/// In the order of the instruction encoding: RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, then R8 to R15.
const DWARF_NUMBERS: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

impl Registers<X86_64> {
    pub(super) fn get(&self, register: Register) -> Value {
        if register.is_gpr64() { self.read(DWARF_NUMBERS[register.number()]) } else { Value::Unknown }
    }

    fn set(&mut self, register: Register, value: Value) -> Result<(), LostStack> {
        let full = register.full_register();
        let value = match value {
            _ if register == full => value,
            Value::Number(number) if register.is_gpr32() => Value::Number(number & u64::from(u32::MAX)),
            _ => Value::Unknown,
        };
        if full.is_gpr64() { self.write(DWARF_NUMBERS[full.number()], value) } else { Ok(()) }
    }

    pub(super) fn forget(&mut self, registers: &[Register]) {
        for register in registers {
            self.assume(DWARF_NUMBERS[register.number()], Value::Unknown);
        }
    }

    pub(super) fn operand(&self, instruction: &Instruction, index: u32, image: &Image) -> Value {
        match instruction.op_kind(index) {
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::NearBranch64 => Value::Number(instruction.near_branch64()),
            OpKind::Memory if instruction.memory_size().size() != 8 => Value::Unknown,
            OpKind::Memory => self.address(instruction, image).loaded(image),
            _ => instruction.try_immediate(index).map_or(Value::Unknown, Value::Number),
        }
    }

    /// The address of the instruction's memory operand.
    pub(super) fn address(&self, instruction: &Instruction, image: &Image) -> Value {
        let displacement = Value::Number(instruction.memory_displacement64());
        let index = match instruction.memory_index_scale() {
            1 => self.get(instruction.memory_index()),
            _ => Value::Unknown,
        };
        match (instruction.memory_base(), instruction.memory_index()) {
            _ if matches!(instruction.segment_prefix(), Register::FS | Register::GS) => Value::Unknown,
            (Register::RIP | Register::None, Register::None) => displacement,
            (Register::None, _) => Value::Unknown.plus(displacement, image),
            (base, Register::None) => self.get(base).plus(displacement, image),
            (base, _) if displacement == Value::Number(0) && index != displacement => {
                self.get(base).plus(index, image)
            }
            _ => Value::Unknown,
        }
    }

    /// Applies an instruction that neither calls nor jumps.
    pub(super) fn execute(
        &mut self,
        instruction: &Instruction,
        image: &Image,
        factory: &mut InstructionInfoFactory,
    ) -> Result<(), LostStack> {
        let target = instruction.op0_register();
        let source = || self.operand(instruction, 1, image);
        let value = match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Nop => return Ok(()),
            Mnemonic::Leave => {
                let frame = self.get(Register::RBP).plus(Value::Number(8), image);
                self.forget(&[Register::RBP]);
                return self.set(Register::RSP, frame);
            }
            _ if instruction.is_stack_instruction() => return self.push_or_pop(instruction),
            Mnemonic::Mov if !target.is_gpr() => return Ok(()),
            Mnemonic::Mov => source(),
            Mnemonic::Lea => self.address(instruction, image),
            Mnemonic::Add => self.get(target).plus(source(), image),
            Mnemonic::And => self.get(target).masked(source()),
            Mnemonic::Sub => self.get(target).minus(source()),
            _ if instruction.condition_code() != iced_x86::ConditionCode::None && target.is_gpr64() => {
                self.get(target).join(source())
            }
            _ => return self.forget_written(instruction, factory),
        };
        self.set(target, value)
    }

    fn push_or_pop(&mut self, instruction: &Instruction) -> Result<(), LostStack> {
        let bytes = -i64::from(instruction.stack_pointer_increment());
        self.depth += bytes;
        self.has_pushed = bytes > 0;
        match instruction.mnemonic() {
            Mnemonic::Pop => self.set(instruction.op0_register(), Value::Unknown),
            Mnemonic::Enter => self.set(Register::RBP, Value::Stack(self.depth - bytes + 8)),
            _ => Ok(()),
        }
    }

    fn forget_written(
        &mut self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> Result<(), LostStack> {
        let info = factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        let mut result = Ok(());
        for used in info.used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                result = result.and(self.set(used.register(), Value::Unknown));
            }
        }
        result
    }
}
