//! What can be known about the contents of a register.

use crate::image::{Image, SectionRole};

/// No stack is this deep, and refusing more keeps sums of depths from overflowing.
pub(super) const MAX_DEPTH: i64 = 1 << 47;

/// A mask that clears more low bits than this is not there to align a frame.
const MAX_ALIGNMENT: u64 = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Unknown,
    /// An address this far below the frame address; after a realignment, at most this far.
    Stack(i64),
    /// A constant, or an address in the file.
    Number(u64),
    /// A number that has passed a range check.
    AtMost(u64),
    /// The contents of the GOT slot at this address.
    Slot(u64),
    /// One of several `Number`s and `Slot`s.
    Choice,
    /// This address of data, plus something unknown.
    Beyond(u64),
    /// One of the 64-bit words of the table at this address.
    Element(u64),
    /// The address of a table, plus one of its 64-bit words.
    BeyondByElement(u64),
}

impl Value {
    pub fn stack(depth: Option<i64>) -> Self {
        depth.filter(|depth| (-MAX_DEPTH..MAX_DEPTH).contains(depth)).map_or(Self::Unknown, Self::Stack)
    }

    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Number(_) | Self::Slot(_) | Self::Choice)
    }

    pub fn join(self, other: Self) -> Self {
        match () {
            () if self == other => self,
            () if self.is_fixed() && other.is_fixed() => Self::Choice,
            () => Self::Unknown,
        }
    }

    pub fn plus(self, other: Self, image: &Image) -> Self {
        let is_data = |address| image.role_at(address) == Some(SectionRole::Data);
        let is_got = |address| image.role_at(address) == Some(SectionRole::Slots);
        match (self, other) {
            (Self::Stack(depth), Self::Number(bytes)) => Self::stack(depth.checked_sub(bytes as i64)),
            // The large code model finds the GOT by an offset from the code, and all else by offsets from the GOT.
            (Self::Number(left), Self::Number(right))
                if [left, right, left.wrapping_add(right)].into_iter().any(is_got) =>
            {
                Self::Number(left.wrapping_add(right))
            }
            (Self::Number(base), Self::Element(table)) | (Self::Element(table), Self::Number(base))
                if base == table =>
            {
                Self::BeyondByElement(table)
            }
            (_, Self::Number(0)) => self,
            (Self::Stack(_), _) | (_, Self::Stack(_)) => Self::Unknown,
            (_, Self::Number(table)) if is_data(table) => Self::Beyond(table),
            (Self::Number(table), _) if is_data(table) => Self::Beyond(table),
            _ => Self::Unknown,
        }
    }

    /// Follows only addresses on the stack.
    pub fn minus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Stack(depth), Self::Number(bytes)) => Self::stack(depth.checked_add(bytes as i64)),
            _ => Self::Unknown,
        }
    }

    /// Takes the most that aligning an address on the stack can cost, given that the frame address is a
    /// multiple of 16.
    pub fn masked(self, mask: Self) -> Self {
        let (Self::Stack(depth), Self::Number(mask)) = (self, mask) else { return Self::Unknown };
        match mask.wrapping_neg() {
            alignment if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT => Self::Unknown,
            // Code that aligns to 16 does not trust its caller to have done so.
            alignment @ ..=16 => Self::Stack(depth + (alignment as i64 - 8).max(0)),
            alignment => Self::stack(Some(depth + (-depth).rem_euclid(16) + alignment as i64 - 16)),
        }
    }

    /// The 64-bit word at this address.
    pub fn loaded(self, image: &Image) -> Self {
        match self {
            Self::Number(slot) if image.role_at(slot) == Some(SectionRole::Slots) => Self::Slot(slot),
            Self::Beyond(table) => Self::Element(table),
            _ => Self::Unknown,
        }
    }
}
