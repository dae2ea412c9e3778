//! The one-word form of a row of call-frame information.
//!
//! The CFA (canonical frame address) is the caller's stack pointer. A frame that waits for a call has saved its
//! link register somewhere below that: Clang puts it at the top of the frame, and GCC at the bottom.

use gimli::{AArch64, CfaRule, RegisterRule};

use super::Registers;
use crate::row::Row;
use crate::{FrameRule, Memory, StackEnd, UnwindRegs, Unwound, frame_pointer};

/// An offset is kept in this many bits, as a count of words. So a frame of 32 MiB has no rule.
const OFFSET_BITS: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Form {
    /// CFA = sp + cfa_offset
    FromSp = 0,
    /// CFA = x29 + cfa_offset
    FromFp,
    /// There is no row, and the frame pointer may lead to a caller.
    FramePointer,
    /// There is no caller to be found.
    Last,
    /// The row needs other registers than these.
    General,
}

/// How to get from a frame to its caller.
///
/// It is one integer, so that it stays in a register: from the low end, the CFA's offset and the link register's
/// depth in 22 bits each, the [`Form`] in 4, the offset of the saved `x29` in 8, and the [`StackEnd`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

impl Rule {
    /// The rule as a word, for a cache.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The rule that [`Rule::to_bits`] gave `bits` for. Any other bits make some rule too.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// A frame of `frame_bytes`, which saves the link register at CFA + `link_offset`, and `x29` likewise if at all.
    pub fn from_sp(frame_bytes: i64, link_offset: i64, fp_offset: Option<i64>) -> Option<Self> {
        Self::new(Form::FromSp, frame_bytes, link_offset, fp_offset)
    }

    /// The rule of a frame whose `x29` is `cfa_offset` below the CFA.
    pub fn from_fp(cfa_offset: i64, link_offset: i64, fp_offset: Option<i64>) -> Option<Self> {
        Self::new(Form::FromFp, cfa_offset, link_offset, fp_offset)
    }

    fn new(form: Form, cfa_offset: i64, link_offset: i64, fp_offset: Option<i64>) -> Option<Self> {
        let words = |bytes: i64| (bytes % 8 == 0).then_some(bytes / 8);
        let field = |words: i64| u64::try_from(words).ok().filter(|words| words >> OFFSET_BITS == 0);
        let (cfa, link) = (words(cfa_offset)?, words(link_offset)?);
        let fp_from_link = match fp_offset {
            Some(offset) => i8::try_from(words(offset)? - link).ok().filter(|&words| words != 0)?,
            None => 0,
        };
        let offsets = field(cfa)? | field(-link)? << OFFSET_BITS | u64::from(fp_from_link as u8) << 48;
        Some(Self(Self::only(form).0 | offsets))
    }

    const fn only(form: Form) -> Self {
        Self((form as u64) << (2 * OFFSET_BITS))
    }

    #[inline(always)]
    fn cfa_offset(self) -> u64 {
        self.0 % (1 << OFFSET_BITS) * 8
    }

    /// Where the return address is, given the CFA.
    #[inline(always)]
    fn link_slot(self, cfa: u64) -> u64 {
        cfa.wrapping_sub((self.0 >> OFFSET_BITS) % (1 << OFFSET_BITS) * 8)
    }

    /// Caller's x29 = *(link_slot + fp_offset), or unchanged if this is 0.
    #[inline(always)]
    fn fp_offset(self) -> i64 {
        i64::from((self.0 >> 48) as i8) * 8
    }

    fn stored_end(self) -> StackEnd {
        StackEnd::ALL.get((self.0 >> 56) as usize).copied().unwrap_or(StackEnd::BadFrame)
    }

    #[inline(always)]
    fn form(self) -> u8 {
        (self.0 >> (2 * OFFSET_BITS)) as u8 & 0xf
    }
}

impl FrameRule for Rule {
    type Registers = Registers;

    const GENERAL: Self = Self::only(Form::General);

    #[inline]
    fn last(end: StackEnd) -> Self {
        Self(Self::only(Form::Last).0 | (end as u64) << 56)
    }

    fn end(self) -> Option<StackEnd> {
        (self.form() == Form::Last as u8).then(|| self.stored_end())
    }

    fn by_frame_pointer(end: StackEnd) -> Self {
        Self(Self::only(Form::FramePointer).0 | (end as u64) << 56)
    }

    /// The stack pointer is not known, so the frame must have a record too, and its place gives the CFA.
    fn after_frame_pointer(self) -> Option<Self> {
        if self.form() != Form::FromSp as u8 {
            return (self != Self::GENERAL).then_some(self);
        }
        let link_offset = self.link_slot(0) as i64;
        (self.fp_offset() == -8)
            .then(|| Self::from_fp(8 - link_offset, link_offset, Some(link_offset - 8)))?
    }

    fn reduce(row: &Row) -> Option<Self> {
        let link_offset = match row.return_address() {
            Some(RegisterRule::Offset(offset)) if row.register(AArch64::SP).is_none() => offset,
            Some(RegisterRule::Undefined) => return Some(Self::last(StackEnd::Complete)),
            _ => return None,
        };
        let fp_offset = match row.register(AArch64::X29) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => return None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => {
                Self::from_sp(offset, link_offset, fp_offset)
            }
            CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => {
                Self::from_fp(offset, link_offset, fp_offset)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn apply(self, frame: UnwindRegs, memory: &mut impl Memory) -> Unwound {
        if self.form() > Form::FromFp as u8 {
            if self.form() == Form::FramePointer as u8 {
                return frame_pointer::follow(frame, self.stored_end(), memory);
            }
            return self.end().map_or(Unwound::NeedsAllRegisters, Unwound::Last);
        }
        let base = core::hint::select_unpredictable(self.form() == Form::FromSp as u8, frame.sp, frame.fp);
        let sp = base.wrapping_add(self.cfa_offset());
        // A caller that is not further up is on another stack, or the information is wrong.
        if sp <= frame.sp {
            return Unwound::NeedsAllRegisters;
        }
        let link_slot = self.link_slot(sp);
        match (memory.read(link_slot), memory.read(link_slot.wrapping_add_signed(self.fp_offset()))) {
            (Some(link), Some(saved)) => {
                let fp = core::hint::select_unpredictable(self.fp_offset() != 0, saved, frame.fp);
                Unwound::Caller { caller: UnwindRegs { sp, fp }, pc: memory.without_signature(link) }
            }
            _ => Unwound::Impossible,
        }
    }

    #[inline(always)]
    fn needs_fp(self, caller_needs_fp: bool) -> bool {
        (self.form() != Form::FromSp as u8) | ((self.fp_offset() == 0) & caller_needs_fp)
    }

    #[inline(always)]
    fn replay(
        self,
        frame: UnwindRegs,
        (caller, _, caller_needs_fp): (UnwindRegs, u64, bool),
        memory: &mut impl Memory,
        mut read: impl FnMut(u64, u64),
    ) {
        if self.form() == Form::FramePointer as u8 {
            let words = frame_pointer::words(frame, caller_needs_fp, memory);
            return words.into_iter().flatten().for_each(|(address, value)| read(address, value));
        }
        let link_slot = self.link_slot(caller.sp);
        if caller_needs_fp && self.fp_offset() != 0 {
            read(link_slot.wrapping_add_signed(self.fp_offset()), caller.fp);
        }
        // The slot holds the return address with its signature.
        read(link_slot, memory.read(link_slot).unwrap_or(0));
    }
}
