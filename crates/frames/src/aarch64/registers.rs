//! What A64 instructions do to the general registers.

use super::Aarch64;
use super::instruction::{Access, Instruction, LINK, Operand, Operator, Register, ZERO};
use crate::code::{LostStack, Registers, Value};
use crate::image::{Image, SectionRole, Slot};

/// The registers in which a result can come back, and the link register. The others keep their values here, as
/// code reads them after a call only if it knows that the callee leaves them alone, which GCC often does.
const CHANGED_BY_CALL: [Register; 9] = [0, 1, 2, 3, 4, 5, 6, 7, LINK];

impl Registers<Aarch64> {
    pub(super) fn get(&self, register: Register) -> Value {
        if register == ZERO { Value::Number(0) } else { self.read(register) }
    }

    pub(super) fn operand(&self, operand: Operand) -> Value {
        match operand {
            Operand::Number(number) => Value::Number(number),
            Operand::Register { register, bytes, is_signed, shift } => match self.get(register) {
                Value::Number(number) => {
                    let spare = 64 - 8 * bytes;
                    let high = number << spare;
                    let extended = if is_signed { (high as i64 >> spare) as u64 } else { high >> spare };
                    Value::Number(extended << shift)
                }
                value if bytes == 8 && shift == 0 => value,
                _ => Value::Unknown,
            },
        }
    }

    pub(super) fn return_from_call(&mut self) {
        for register in CHANGED_BY_CALL {
            self.assume(register, Value::Unknown);
        }
    }

    /// Applies an instruction that neither calls nor jumps.
    pub(super) fn execute(&mut self, instruction: &Instruction, image: &Image) -> Result<(), LostStack> {
        match *instruction {
            Instruction::Page { to, address } | Instruction::Address { to, address } => {
                self.write(to, Value::Number(address))
            }
            Instruction::Compute { to, is_wide, left, operator, right } => {
                let value = match self.compute(self.get(left), operator, self.operand(right), image) {
                    Value::Number(number) if !is_wide => Value::Number(number & u64::from(u32::MAX)),
                    value if is_wide || matches!(value, Value::AtMost(_)) => value,
                    _ => Value::Unknown,
                };
                self.write(to, value)
            }
            Instruction::Literal { to, address, bytes: 8 } => {
                self.write(to, load(Value::Number(address), image))
            }
            Instruction::Access(access) => self.access(access, image),
            _ => {
                let results = instruction.written().map(|register| self.write(register, Value::Unknown));
                results.into_iter().collect()
            }
        }
    }

    fn compute(&self, left: Value, operator: Operator, right: Value, image: &Image) -> Value {
        use Value::Number;
        match (operator, left, right) {
            (Operator::Add, ..) => sum(left, right, image),
            (Operator::Subtract, Number(left), Number(right)) => Number(left.wrapping_sub(right)),
            (Operator::Subtract, ..) => left.minus(right),
            (Operator::And, Number(left), Number(right)) => Number(left & right),
            (Operator::And, ..) => left.masked(right),
            (Operator::Or, Number(0), _) => right,
            (Operator::Select, ..) => left.join(right),
            (Operator::Insert(from), Number(old), Number(new)) => Number(old & !(0xffff << from) | new),
            (Operator::ShiftRight, Number(number), Number(bits)) => Number(number >> bits),
            (Operator::MultiplyAdd(addend), Number(left), Number(right)) => {
                sum(self.get(addend), Number(left.wrapping_mul(right)), image)
            }
            _ => Value::Unknown,
        }
    }

    fn access(&mut self, access: Access, image: &Image) -> Result<(), LostStack> {
        let base = self.get(access.base);
        let advanced = access.advance.map(|bytes| sum(base, self.operand(bytes), image));
        if access.is_load {
            let address = match access.offset {
                Operand::Number(bytes) => sum(base, Value::Number(bytes), image),
                // Even an index that is constant on this path picks from a table.
                Operand::Register { .. } => base.plus(Value::Unknown, image),
            };
            self.assume(
                access.data[0],
                if access.bytes == 8 { load(address, image) } else { Value::Unknown },
            );
            self.assume(access.data[1], Value::Unknown);
        }
        advanced.map_or(Ok(()), |value| self.write(access.base, value))
    }
}

fn sum(left: Value, right: Value, image: &Image) -> Value {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => Value::Number(left.wrapping_add(right)),
        _ => left.plus(right, image),
    }
}

/// The 64-bit word at `address`. One among the instructions, as in a veneer, cannot change.
fn load(address: Value, image: &Image) -> Value {
    match address {
        Value::Number(place) if image.role_at(place) == Some(SectionRole::Code) => {
            match image.pointer_at(place) {
                Some(Slot::Address(number)) => Value::Number(number),
                _ => Value::Unknown,
            }
        }
        _ => address.loaded(image),
    }
}
