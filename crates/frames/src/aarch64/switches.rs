//! Follows a `switch` from its range check to its jump.
//!
//! Both GCC and LLVM load an offset of 1, 2 or 4 bytes from a table, and add it to the address of an
//! instruction. The check is one block, and the rest is another:
//!
//! ```text
//! cmp  w0, #6
//! b.hi default
//! ldrb w1, [x1, w0, uxtw]
//! adr  x2, base
//! add  x1, x2, w1, sxtb #2
//! br   x1
//! ```

use super::Aarch64;
use super::instruction::{Access, Instruction, Operand, Operator, Register, SP, ZERO};
use crate::code::{Offsets, Registers, Table, Value};
use crate::image::{Image, SectionRole};

/// What the instructions of one block have prepared so far.
#[derive(Default)]
pub(super) struct Switches {
    /// The flags hold the result of comparing this register with this number.
    compared: Option<(Register, u64)>,
    stages: Vec<(Register, Stage)>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// An entry of the table, whose base is not yet known.
    Entry(Offsets),
    Target(Table),
}

impl Switches {
    pub fn clear(&mut self) {
        self.compared = None;
        self.stages.clear();
    }

    /// What is known of a register on the side of a branch where it is not above what it was compared with.
    pub fn range_check(&self) -> Option<(Register, Value)> {
        self.compared.map(|(register, last)| (register, Value::AtMost(last)))
    }

    /// The table from which `register` got its value.
    pub fn table(&self, register: Register, registers: &Registers<Aarch64>) -> Option<Table> {
        match (self.stage(register), registers.get(register)) {
            (Some(Stage::Target(table)), _) => Some(table),
            (_, Value::Element(start)) => Some(Table::Pointers(start)),
            _ => None,
        }
    }

    fn stage(&self, register: Register) -> Option<Stage> {
        self.stages.iter().find(|&&(holder, _)| holder == register).map(|&(_, stage)| stage)
    }

    /// `registers` are those before the instruction.
    pub fn note(&mut self, instruction: &Instruction, registers: &Registers<Aarch64>, image: &Image) {
        let written = instruction.written();
        self.compared = match *instruction {
            Instruction::Compare { left: left @ ..SP, right: Operand::Number(last) } => Some((left, last)),
            Instruction::Compare { .. } | Instruction::Other(_) => None,
            Instruction::Call(_) | Instruction::CallThrough(_) => None,
            _ => self.compared.filter(|(register, _)| !written.contains(register)),
        };
        let stage = match *instruction {
            Instruction::Access(access) => entry(access, registers),
            Instruction::Compute { left, operator: Operator::Add, right, is_wide: true, .. } => {
                self.target(registers.get(left), right, image)
            }
            _ => None,
        };
        self.stages.retain(|(holder, _)| !written.contains(holder));
        self.stages.extend(stage.map(|stage| (written[0], stage)));
    }

    fn target(&self, base: Value, offset: Operand, image: &Image) -> Option<Stage> {
        let (Value::Number(base), Operand::Register { register, bytes, is_signed, shift }) = (base, offset)
        else {
            return None;
        };
        Some(Stage::Target(match self.stage(register) {
            Some(Stage::Entry(entry)) => {
                let is_signed = if bytes == entry.entry_bytes { is_signed } else { entry.is_signed };
                Table::Offsets(Offsets { base, shift, is_signed, ..entry })
            }
            // The table's address may have been kept on the stack.
            _ if image.role_at(base) == Some(SectionRole::Code) => Table::Lost(base),
            _ => return None,
        }))
    }
}

fn entry(access: Access, registers: &Registers<Aarch64>) -> Option<Stage> {
    let Access { is_load: true, data: [..SP, ZERO], bytes: entry_bytes @ ..=4, is_signed, .. } = access
    else {
        return None;
    };
    let (Value::Number(start), Operand::Register { register, .. }) =
        (registers.get(access.base), access.offset)
    else {
        return None;
    };
    let last_index = if let Value::AtMost(last) = registers.get(register) { Some(last) } else { None };
    // Before version 15, LLVM's unwind rules claim a frame in all code that comes after the prologue. They
    // are not needed if the table's end is known, nor if a false entry could bring no frame along.
    let is_checked_by_rules = last_index.is_none() && registers.depth > 0;
    Some(Stage::Entry(Offsets {
        start,
        entry_bytes,
        is_signed,
        shift: 0,
        base: 0,
        last_index,
        is_checked_by_rules,
    }))
}
