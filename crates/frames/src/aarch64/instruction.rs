//! An A64 instruction, reduced to its effect on the general registers and on the flow of control.

pub(super) const INSTRUCTION_BYTES: u64 = 4;

/// A general register by its DWARF number, or `ZERO`.
pub(super) type Register = usize;

pub(super) const LINK: Register = 30;
pub(super) const SP: Register = 31;
pub(super) const ZERO: Register = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    Nop,
    /// `brk`, `udf` and the like.
    Trap,
    Invalid,
    Jump(u64),
    Branch {
        target: u64,
        condition: Condition,
    },
    Call(u64),
    JumpThrough(Register),
    CallThrough(Register),
    Return,
    /// `adrp`: the upper part of an address.
    Page {
        to: Register,
        address: u64,
    },
    /// `adr`.
    Address {
        to: Register,
        address: u64,
    },
    /// It leaves the flags alone. If it is not wide, it keeps the lower 32 bits of the result.
    Compute {
        to: Register,
        is_wide: bool,
        left: Register,
        operator: Operator,
        right: Operand,
    },
    Compare {
        left: Register,
        right: Operand,
    },
    /// A load from a place relative to the instruction. `to` is `ZERO` for a vector register.
    Literal {
        to: Register,
        address: u64,
        bytes: u8,
    },
    Access(Access),
    /// Anything else, with the general registers that it writes. It may set the flags.
    Other([Register; 3]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    /// `b.hi`
    Above,
    /// `b.ls`
    AtMost,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    And,
    Or,
    /// Either operand, as the flags decide.
    Select,
    /// `movk`: replaces the 16 bits from this one up.
    Insert(u8),
    /// Adds the product to this register.
    MultiplyAdd(Register),
    ShiftRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Number(u64),
    /// The lowest `bytes` of the register, extended and then shifted left.
    Register {
        register: Register,
        bytes: u8,
        is_signed: bool,
        shift: u8,
    },
}

/// A load or a store at `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub base: Register,
    pub offset: Operand,
    /// What is added to `base`, before or after the access.
    pub advance: Option<Operand>,
    /// The general registers that are moved. The place of one that is absent holds `ZERO`.
    pub data: [Register; 2],
    pub is_load: bool,
    pub bytes: u8,
    pub is_signed: bool,
}

impl Operand {
    pub fn whole(register: Register) -> Self {
        Self::Register { register, bytes: 8, is_signed: false, shift: 0 }
    }
}

impl Instruction {
    /// The registers that it writes itself, filled up with `ZERO`.
    pub fn written(&self) -> [Register; 3] {
        match *self {
            Self::Page { to, .. } | Self::Address { to, .. } => [to, ZERO, ZERO],
            Self::Compute { to, .. } | Self::Literal { to, .. } => [to, ZERO, ZERO],
            Self::Call(_) | Self::CallThrough(_) => [LINK, ZERO, ZERO],
            Self::Access(Access { base, advance, data, is_load, .. }) => {
                let [first, second] = if is_load { data } else { [ZERO; 2] };
                [first, second, if advance.is_some() { base } else { ZERO }]
            }
            Self::Other(written) => written,
            _ => [ZERO; 3],
        }
    }
}
