//! Decodes A64 by the encoding groups of the Arm architecture manual.
//!
//! Only what can compute a stack depth or the target of a jump is told apart. Of the rest it is enough to
//! know which general registers are written, so vector instructions of any extension pass unexamined.

use super::instruction::{
    Access, Condition, INSTRUCTION_BYTES, Instruction, Operand, Operator, Register, SP, ZERO,
};
use crate::image::Image;

/// The longest SVE vector that the architecture allows. Sizes that depend on the length are taken at this.
const MAX_VECTOR_BYTES: i64 = 256;

const NOTHING: Instruction = Instruction::Other([ZERO; 3]);

pub(super) fn instruction_at(image: &Image, address: u64) -> Instruction {
    first_instruction(image.bytes_from(address), address)
}

/// The instruction that starts `bytes`, which lie at `address`.
pub(super) fn first_instruction(bytes: &[u8], address: u64) -> Instruction {
    match bytes.first_chunk() {
        Some(&bytes) if address.is_multiple_of(INSTRUCTION_BYTES) => {
            Word(u32::from_le_bytes(bytes)).decode(address)
        }
        _ => Instruction::Invalid,
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bit(self, at: u32) -> bool {
        self.field(at, 1) == 1
    }

    fn field(self, from: u32, bits: u32) -> u64 {
        u64::from(self.0 >> from & ((1 << bits) - 1))
    }

    fn signed(self, from: u32, bits: u32) -> i64 {
        i64::from((self.0 << (32 - from - bits)) as i32 >> (32 - bits))
    }

    /// A register field in which 31 means the stack pointer.
    fn register_or_sp(self, from: u32) -> Register {
        self.field(from, 5) as Register
    }

    fn register(self, from: u32) -> Register {
        Some(self.register_or_sp(from)).filter(|&register| register != SP).unwrap_or(ZERO)
    }

    /// The register in bits 16 to 20, extended as bits 13 to 15 say.
    fn extended(self, shift: u64) -> Operand {
        let (register, bytes) = (self.register(16), 1 << self.field(13, 2));
        Operand::Register { register, bytes, is_signed: self.bit(15), shift: shift as u8 }
    }

    fn relative(self, address: u64, from: u32, bits: u32) -> u64 {
        address.wrapping_add_signed(self.signed(from, bits) * 4)
    }

    /// Nearly all instructions have their result's register in the lowest bits.
    fn other(self) -> Instruction {
        Instruction::Other([self.register(0), ZERO, ZERO])
    }

    fn compute(self, to: Register, left: Register, operator: Operator, right: Operand) -> Instruction {
        Instruction::Compute { to, is_wide: self.bit(31), left, operator, right }
    }

    fn decode(self, address: u64) -> Instruction {
        match self.field(25, 4) {
            // SME
            0b0000 if self.bit(31) => NOTHING,
            0b0000 if self.field(16, 16) == 0 => Instruction::Trap,
            0b0000 | 0b0001 | 0b0011 => Instruction::Invalid,
            0b0010 => self.scalable(),
            0b1000 | 0b1001 => self.with_immediate(address),
            0b1010 | 0b1011 => self.control(address),
            0b0101 | 0b1101 => self.with_registers(),
            0b0111 | 0b1111 => self.vector(),
            _ => self.load_or_store(address),
        }
    }

    fn control(self, address: u64) -> Instruction {
        let branch =
            |bits, condition| Instruction::Branch { target: self.relative(address, 5, bits), condition };
        match () {
            () if self.is(0xfc00_0000, 0x1400_0000) => Instruction::Jump(self.relative(address, 0, 26)),
            () if self.is(0xfc00_0000, 0x9400_0000) => Instruction::Call(self.relative(address, 0, 26)),
            () if self.is(0xff00_0000, 0x5400_0000) => match self.field(0, 4) {
                0b1000 => branch(19, Condition::Above),
                0b1001 => branch(19, Condition::AtMost),
                _ => branch(19, Condition::Other),
            },
            // `cbz` and `tbz`, with their opposites
            () if self.is(0x7e00_0000, 0x3400_0000) => branch(19, Condition::Other),
            () if self.is(0x7e00_0000, 0x3600_0000) => branch(14, Condition::Other),
            // The bits that this mask leaves out choose pointer authentication.
            () if self.is(0xfe1f_f000, 0xd61f_0000) => match self.field(21, 3) {
                0 => Instruction::JumpThrough(self.register(5)),
                1 => Instruction::CallThrough(self.register(5)),
                2 => Instruction::Return,
                _ => Instruction::Trap,
            },
            // `svc`
            () if self.is(0xffe0_001f, 0xd400_0001) => Instruction::Other([0, ZERO, ZERO]),
            () if self.is(0xff00_0000, 0xd400_0000) => Instruction::Trap,
            () if self.0 == 0xd503_201f => Instruction::Nop,
            // System instructions. The hints are among them: `bti`, and those that sign the return address.
            () if self.is(0xffa0_0000, 0xd520_0000) => self.other(),
            () if self.is(0xffa0_0000, 0xd500_0000) => NOTHING,
            () => Instruction::Invalid,
        }
    }

    fn with_immediate(self, address: u64) -> Instruction {
        let (to, kind) = (self.register(0), self.field(29, 2));
        let width = if self.bit(31) { 64 } else { 32 };
        let constant = |number| self.compute(to, ZERO, Operator::Or, Operand::Number(number));
        match self.field(23, 3) {
            0b000 | 0b001 => {
                let offset = self.signed(5, 19) << 2 | kind as i64;
                if self.bit(31) {
                    Instruction::Page { to, address: (address & !0xfff).wrapping_add_signed(offset << 12) }
                } else {
                    Instruction::Address { to, address: address.wrapping_add_signed(offset) }
                }
            }
            0b010 => {
                let number = self.field(10, 12) << (12 * self.field(22, 1));
                self.sum(self.register_or_sp(0), self.register_or_sp(5), Operand::Number(number))
            }
            0b100 => match (kind, self.bit_pattern().map(Operand::Number)) {
                (_, None) => Instruction::Invalid,
                (0, Some(mask)) => {
                    self.compute(self.register_or_sp(0), self.register(5), Operator::And, mask)
                }
                (1, Some(mask)) => self.compute(self.register_or_sp(0), self.register(5), Operator::Or, mask),
                (2, _) => Instruction::Other([self.register_or_sp(0), ZERO, ZERO]),
                _ => self.other(),
            },
            0b101 => {
                let shift = 16 * self.field(21, 2);
                let number = self.field(5, 16) << shift;
                match kind {
                    0 => constant(!number),
                    2 => constant(number),
                    3 => self.compute(to, to, Operator::Insert(shift as u8), Operand::Number(number)),
                    _ => Instruction::Invalid,
                }
            }
            // Of the bit-field moves, `lsl` and `lsr`.
            0b110 if kind == 2 => match (self.field(16, 6), self.field(10, 6)) {
                (right, top) if top == width - 1 => {
                    self.compute(to, self.register(5), Operator::ShiftRight, Operand::Number(right))
                }
                (right, top) if right == top + 1 && right < width => {
                    let factor = Operand::Number(1 << (width - right));
                    self.compute(to, self.register(5), Operator::MultiplyAdd(ZERO), factor)
                }
                _ => self.other(),
            },
            _ => self.other(),
        }
    }

    /// The operand of a logical instruction: a run of ones, rotated within an element, which is repeated.
    fn bit_pattern(self) -> Option<u64> {
        let size = 1_u64 << (self.field(22, 1) << 6 | !self.field(10, 6) & 0x3f).checked_ilog2()?;
        let (ones, rotation) = (self.field(10, 6) % size + 1, self.field(16, 6) % size);
        (ones < size).then(|| {
            let ones_at_each_element = u64::MAX / (u64::MAX >> (64 - size));
            (((1 << ones) - 1) * ones_at_each_element).rotate_right(rotation as u32)
        })
    }

    fn sum(self, to: Register, left: Register, right: Operand) -> Instruction {
        match (self.bit(30), self.bit(29)) {
            (false, false) => self.compute(to, left, Operator::Add, right),
            (true, false) => self.compute(to, left, Operator::Subtract, right),
            (true, true) if self.register(0) == ZERO => Instruction::Compare { left, right },
            (_, true) => self.other(),
        }
    }

    fn with_registers(self) -> Instruction {
        let (to, left, right) = (self.register(0), self.register(5), self.register(16));
        let shifted =
            Operand::Register { register: right, bytes: 8, is_signed: false, shift: self.field(10, 6) as u8 };
        match () {
            () if self.is(0x7fe0_0000, 0x0a00_0000) => self.compute(to, left, Operator::And, shifted),
            () if self.is(0x7fe0_0000, 0x2a00_0000) => self.compute(to, left, Operator::Or, shifted),
            () if self.is(0x1fe0_0000, 0x0b00_0000) => self.sum(to, left, shifted),
            () if self.is(0x1fe0_0000, 0x0b20_0000) => {
                self.sum(self.register_or_sp(0), self.register_or_sp(5), self.extended(self.field(10, 3)))
            }
            () if self.is(0x7fe0_0c00, 0x1a80_0000) => {
                self.compute(to, left, Operator::Select, Operand::whole(right))
            }
            () if self.is(0x7fe0_8000, 0x1b00_0000) => {
                self.compute(to, left, Operator::MultiplyAdd(self.register(10)), Operand::whole(right))
            }
            // `ccmp` and `ccmn` have flags where others have a register.
            () if self.is(0x1fe0_0000, 0x1a40_0000) => NOTHING,
            () => self.other(),
        }
    }

    fn vector(self) -> Instruction {
        // Conversions to and from integers and fixed point. Those from a general register have these codes.
        let is_conversion = self.is(0x5f20_fc00, 0x1e20_0000) || self.is(0x5f20_0000, 0x1e00_0000);
        let is_to_integer = is_conversion && !matches!(self.field(16, 3), 0b010 | 0b011 | 0b111);
        // `smov` and `umov`
        if is_to_integer || self.is(0xbfe0_ec00, 0x0e00_2c00) { self.other() } else { NOTHING }
    }

    fn scalable(self) -> Instruction {
        let add = |to, left, bytes: i64| Instruction::Compute {
            to,
            is_wide: true,
            left,
            operator: Operator::Add,
            right: Operand::Number(bytes as u64),
        };
        let (to, multiple) = (self.register(0), self.signed(5, 6));
        let all_elements = (MAX_VECTOR_BYTES >> self.field(22, 2)) * (self.field(16, 4) as i64 + 1);
        match () {
            // `addvl`, and `addpl` for predicates, which have a bit for each byte of a vector
            () if self.is(0xffa0_f000, 0x0420_5000) => {
                let unit = MAX_VECTOR_BYTES >> (3 * self.field(22, 1));
                add(self.register_or_sp(0), self.register_or_sp(16), multiple * unit)
            }
            // `rdvl`
            () if self.is(0xffff_f000, 0x04bf_5000) => add(to, ZERO, multiple * MAX_VECTOR_BYTES),
            // `cntb`, `incb` and `decb` of all elements, and their wider forms
            () if self.is(0xff30_ffe0, 0x0420_e3e0) => add(to, ZERO, all_elements),
            () if self.is(0xff30_ffe0, 0x0430_e3e0) => add(to, to, all_elements),
            () if self.is(0xff30_ffe0, 0x0430_e7e0) => add(to, to, -all_elements),
            // Other counts of elements; `cntp`; `incp` and its kin; `lasta` and its kin
            () if self.is(0xff20_e000, 0x0420_e000)
                || self.is(0xff38_c000, 0x2520_8000)
                || self.is(0xff38_f800, 0x2528_8800)
                || self.is(0xff2e_e000, 0x0520_a000) =>
            {
                self.other()
            }
            () => NOTHING,
        }
    }

    fn load_or_store(self, address: u64) -> Instruction {
        let (is_vector, size) = (self.bit(26), self.field(30, 2));
        let general = |from| if is_vector { ZERO } else { self.register(from) };
        let plain = Access {
            base: self.register_or_sp(5),
            offset: Operand::Number(0),
            advance: None,
            data: [general(0), ZERO],
            is_load: self.bit(22),
            bytes: 1 << size,
            is_signed: false,
        };
        // Everywhere, mode 1 advances the base after the access and mode 3 before it.
        let indexed = |access: Access, mode, bytes: i64| {
            let offset = Operand::Number(if mode == 1 { 0 } else { bytes as u64 });
            let advance = (mode & 1 == 1).then_some(Operand::Number(bytes as u64));
            Instruction::Access(Access { offset, advance, ..access })
        };
        match () {
            // `prfm`
            () if self.is(0xff00_0000, 0xd800_0000) => NOTHING,
            () if self.is(0x3b00_0000, 0x1800_0000) => {
                let bytes = if is_vector || size == 1 { 4 << size } else { 4 };
                Instruction::Literal { to: general(0), address: self.relative(address, 5, 19), bytes }
            }
            // Pairs. `stgp` counts in the granules of memory tags.
            () if self.is(0x3a00_0000, 0x2800_0000) => {
                let bytes = match size {
                    _ if is_vector => 4 << size,
                    1 if !plain.is_load => 16,
                    _ => 4 << (size / 2),
                };
                let pair = Access { data: [general(0), general(10)], bytes, ..plain };
                indexed(pair, self.field(23, 2), self.signed(15, 7) * i64::from(bytes))
            }
            () if self.is(0x3a00_0000, 0x3800_0000) => {
                let kind = self.field(22, 2);
                let is_prefetch = size == 3 && kind == 2;
                let scale = if is_vector && kind >= 2 { 4 } else { size };
                let is_load = kind != 0 && !is_prefetch;
                let single = Access { is_load, bytes: 1 << scale, is_signed: kind >= 2, ..plain };
                match (self.bit(24), self.bit(21), self.field(10, 2)) {
                    (true, _, _) => indexed(single, 0, (self.field(10, 12) << scale) as i64),
                    (_, false, mode) => indexed(single, mode, self.signed(12, 9)),
                    (_, _, 2) => Instruction::Access(Access {
                        offset: self.extended(self.field(12, 1) * scale),
                        ..single
                    }),
                    // `ldraa` with write-back
                    (_, _, 3) => Instruction::Other([general(0), plain.base, ZERO]),
                    // Atomic operations
                    _ => self.other(),
                }
            }
            // Exclusive and ordered accesses, and compare-and-swap. A field that is not used holds 31.
            () if self.is(0xbfa0_0000, 0x0820_0000) => {
                Instruction::Other([self.register(16), Word(self.0 | 1 << 16).register(16), ZERO])
            }
            () if self.is(0x3f40_0000, 0x0840_0000) => {
                Instruction::Other([general(0), general(10), general(16)])
            }
            () if self.is(0x3f40_0000, 0x0800_0000) => Instruction::Other([general(16), ZERO, ZERO]),
            // Vector structures: without write-back, and whole registers with it
            () if self.is(0xbe80_0000, 0x0c00_0000) => NOTHING,
            () if self.is(0xbf9f_0000, 0x0c9f_0000) => {
                let count = match self.field(12, 4) {
                    0b0111 => 1,
                    code => 4 - code as i64 / 4,
                };
                indexed(plain, 1, count * (8 << self.field(30, 1)))
            }
            () if self.is(0xbe80_0000, 0x0c80_0000) => Instruction::Other([plain.base, ZERO, ZERO]),
            // Stores of memory tags
            () if self.is(0xff20_0000, 0xd920_0000) && self.field(10, 2) != 0 => {
                indexed(Access { is_load: false, ..plain }, self.field(10, 2), self.signed(12, 9) * 16)
            }
            // The instructions that copy and set memory
            () if self.is(0x3b20_0c00, 0x1900_0400) => {
                Instruction::Other([self.register(0), self.register(5), self.register(16)])
            }
            () => Instruction::Other([general(0), ZERO, ZERO]),
        }
    }
}
