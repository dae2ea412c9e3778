//! Follows the addresses that the large code model builds in registers, during a straight pass over a function.
//!
//! That model calls through a register. It loads the target as a 64-bit constant, which in position-independent code is
//! an offset from the GOT, whose own address is a constant beyond the function's.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::reader::CALLER_SAVED;
use crate::code::Destination;

#[derive(Clone, Copy, Default)]
enum Content {
    #[default]
    Unknown,
    /// An address relative to the instruction that took it.
    Near(u64),
    /// The GOT's address, which is the same on every path.
    Got(u64),
    /// A 64-bit constant, or its sum with the GOT's address. The instruction at `since` loaded the constant.
    Far { address: u64, since: u64 },
    /// The pointer at such an address.
    Loaded { slot: u64, since: u64 },
}

/// What the general registers hold in one function.
pub(super) struct FarAddresses<'a> {
    contents: [Content; 16],
    bytes: &'a [u8],
    start: u64,
    /// Where the function's jumps lead. Code of other models never asks.
    joins: OnceCell<BTreeSet<u64>>,
}

impl<'a> FarAddresses<'a> {
    /// The registers on entry to the function with these `bytes`, which lie at `start`.
    pub fn new(bytes: &'a [u8], start: u64) -> Self {
        Self { contents: Default::default(), bytes, start, joins: OnceCell::new() }
    }

    fn get(&self, register: Register) -> Content {
        if register.is_gpr64() { self.contents[register.number()] } else { Content::Unknown }
    }

    fn sum(&self, left: Register, right: Register) -> Content {
        use Content::{Far, Got, Near};
        match (self.get(left), self.get(right)) {
            (Near(near), Far { address, .. }) | (Far { address, .. }, Near(near)) => {
                Got(near.wrapping_add(address))
            }
            (Got(got), Far { address, since }) | (Far { address, since }, Got(got)) => {
                Far { address: got.wrapping_add(address), since }
            }
            _ => Content::Unknown,
        }
    }

    /// The address of the memory operand of `instruction`.
    fn address(&self, instruction: &Instruction) -> Content {
        let is_sum = instruction.memory_index_scale() == 1 && instruction.memory_displacement64() == 0;
        if is_sum {
            self.sum(instruction.memory_base(), instruction.memory_index())
        } else {
            Content::Unknown
        }
    }

    /// The value of an operand of `instruction`.
    fn operand(&self, instruction: &Instruction, index: u32) -> Content {
        match instruction.op_kind(index) {
            OpKind::Immediate64 => {
                Content::Far { address: instruction.immediate64(), since: instruction.ip() }
            }
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::Memory => match self.address(instruction) {
                Content::Far { address, since } => Content::Loaded { slot: address, since },
                _ => Content::Unknown,
            },
            _ => Content::Unknown,
        }
    }

    /// Where the call or jump `instruction` leads, if that was built in registers.
    pub fn destination(&self, instruction: &Instruction) -> Option<Destination> {
        let (destination, since) = match (self.operand(instruction, 0), self.get(instruction.memory_base())) {
            (Content::Far { address, since }, _) => (Destination::Address(address), since),
            (Content::Loaded { slot, since }, _) => (Destination::Slot(slot), since),
            (_, Content::Far { address, since }) if instruction.memory_index_scale() == 8 => {
                (Destination::Table(address), since)
            }
            _ => return None,
        };
        let joins = self.joins.get_or_init(|| {
            let instructions = Decoder::with_ip(64, self.bytes, self.start, DecoderOptions::NO_INVALID_CHECK);
            instructions.into_iter().map(|instruction| instruction.near_branch_target()).collect()
        });
        // A path that joins this one may bring another constant.
        let is_joined = joins.range(since + 1..).next().is_some_and(|&join| join <= instruction.ip());
        Some(if is_joined { Destination::Unknown } else { destination })
    }

    /// Applies `instruction`, and returns the address that it computes from the GOT's, if it does.
    pub fn step(&mut self, instruction: &Instruction) -> Option<u64> {
        let target = instruction.op0_register();
        let content = match instruction.mnemonic() {
            Mnemonic::Call => {
                CALLER_SAVED.iter().for_each(|register| self.contents[register.number()] = Content::Unknown);
                return None;
            }
            // The code after an epilogue is reached from before it, with the GOT still in its register.
            Mnemonic::Pop | Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Jmp => return None,
            _ if !target.is_gpr() => return None,
            _ if !target.is_gpr64() => Content::Unknown,
            Mnemonic::Mov => self.operand(instruction, 1),
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                Content::Near(instruction.ip_rel_memory_address())
            }
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Add => self.sum(target, instruction.op1_register()),
            _ => Content::Unknown,
        };
        self.contents[target.full_register().number()] = content;
        match content {
            Content::Far { address, .. } if instruction.mnemonic() != Mnemonic::Mov => Some(address),
            _ => None,
        }
    }
}
