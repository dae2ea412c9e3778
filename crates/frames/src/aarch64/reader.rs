//! Tells a walk where each A64 instruction leads.

use super::Aarch64;
use super::instruction::{Condition, INSTRUCTION_BYTES, Instruction, Operator};
use super::outline::as_compiled;
use super::probes::{ProbeLoop, probe_loop};
use super::switches::Switches;
use crate::code::{Flow, LostStack, Reader, Registers, Value};
use crate::image::Image;
use crate::pieces::Piece;

pub(crate) struct Interpreter<'c> {
    image: &'c Image<'c>,
    address: u64,
    last: Instruction,
    switches: Switches,
}

impl<'c> Reader<'c, Aarch64> for Interpreter<'c> {
    fn new(image: &'c Image<'c>, entry: u64) -> Self {
        Self { image, address: entry, last: Instruction::Nop, switches: Switches::default() }
    }

    fn start_block(&mut self, address: u64) {
        self.address = address;
        self.switches.clear();
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn step(&mut self, piece: &Piece, registers: &mut Registers<Aarch64>) -> Flow {
        let (site, image) = (self.address, self.image);
        let (instruction, _) = as_compiled(image, site, piece);
        (self.address, self.last) = (site + INSTRUCTION_BYTES, instruction);
        self.switches.note(&instruction, registers, image);
        let call = |target, registers: &mut Registers<Aarch64>| {
            registers.return_from_call();
            Flow::Call(target)
        };
        match instruction {
            Instruction::Nop => Flow::Padding,
            Instruction::Trap => Flow::Stop,
            Instruction::Invalid => Flow::Undecodable,
            Instruction::Return => Flow::Return { result: registers.get(0) },
            Instruction::Call(target) => call(Value::Number(target), registers),
            Instruction::CallThrough(register) => call(registers.get(register), registers),
            Instruction::Jump(target) => Flow::Jump { target: Value::Number(target), table: None },
            Instruction::JumpThrough(register) => Flow::Jump {
                target: registers.get(register),
                table: self.switches.table(register, registers),
            },
            Instruction::Branch { target, condition } => match (condition, self.switches.range_check()) {
                (Condition::AtMost, proves) => Flow::Branch { target, proves },
                (Condition::Above, Some((register, bounded))) => {
                    let proves = Some((register, registers.get(register)));
                    registers.assume(register, bounded);
                    Flow::Branch { target, proves }
                }
                _ => Flow::Branch { target, proves: None },
            },
            _ => {
                let result = match probe_loop(image, site, &instruction) {
                    Some(ProbeLoop::Until(end)) => {
                        registers.write(instruction.written()[0], registers.get(end))
                    }
                    Some(ProbeLoop::Countdown { jump }) => {
                        self.address = jump;
                        Ok(())
                    }
                    None => registers.execute(&instruction, image),
                };
                result.map_or_else(|LostStack| Flow::LostStack, |()| Flow::Next)
            }
        }
    }

    fn taken(&self, registers: &Registers<Aarch64>) -> [Value; 2] {
        // Neither a page nor a plain constant is a function, although each may point into code.
        let completes_address = matches!(
            self.last,
            Instruction::Address { .. }
                | Instruction::Compute { operator: Operator::Add, .. }
                | Instruction::Literal { .. }
                | Instruction::Access(_)
        );
        [
            if completes_address { registers.get(self.last.written()[0]) } else { Value::Unknown },
            Value::Unknown,
        ]
    }

    /// Linux on aarch64 has no red zone.
    fn reach(&self, frame: i64) -> i64 {
        frame
    }
}
