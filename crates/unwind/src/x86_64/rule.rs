//! The one-word form of a row of call-frame information.
//!
//! The CFA (canonical frame address) is the caller's stack pointer. In every form the return
//! address is at CFA - 8.

use gimli::{CfaRule, Operation, RegisterRule, UnitOffset, X86_64};

use super::Registers;
use crate::row::{Operations, Row};
use crate::{FrameRule, Memory, StackEnd, UnwindRegs, Unwound, frame_pointer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Form {
    /// CFA = rsp + cfa_offset
    FromSp = 0,
    /// CFA = rbp + cfa_offset
    FromFp,
    /// CFA = *(rbp + cfa_offset), caller's rbp = *rbp: a frame that GCC has realigned.
    Realigned,
    /// There is no row, and the frame pointer may lead to a caller.
    FramePointer,
    /// There is no caller to be found.
    Last,
    /// The row needs other registers than these.
    General,
}

/// How to get from a frame to its caller.
///
/// It is one integer, so that it stays in a register: from the low end, the CFA's offset in 32 bits, that of
/// the saved `rbp` in 16, the [`Form`] and the [`StackEnd`].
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

    const fn new(form: Form, cfa_offset: i32, fp_offset: i16) -> Self {
        Self(cfa_offset as u32 as u64 | (fp_offset as u16 as u64) << 32 | (form as u64) << 48)
    }

    #[inline(always)]
    fn cfa_offset(self) -> i32 {
        self.0 as i32
    }

    /// Caller's rbp = *(CFA + fp_offset), or unchanged if this is 0.
    #[inline(always)]
    fn fp_offset(self) -> i16 {
        (self.0 >> 32) as i16
    }

    fn stored_end(self) -> StackEnd {
        StackEnd::ALL.get((self.0 >> 56) as usize).copied().unwrap_or(StackEnd::BadFrame)
    }

    #[inline(always)]
    fn form(self) -> u8 {
        (self.0 >> 48) as u8
    }

    /// A frame of `frame_bytes` with its return address, which saves `rbp` at CFA + `fp_offset`
    /// unless that is 0.
    pub const fn from_sp(frame_bytes: i32, fp_offset: i16) -> Self {
        Self::new(Form::FromSp, frame_bytes, fp_offset)
    }

    /// A frame that begins `push rbp; mov rbp, rsp`.
    pub const fn frame_pointer() -> Self {
        Self::new(Form::FromFp, 16, -16)
    }

    /// A realigned frame that keeps its CFA at `rbp + cfa_slot_offset`.
    pub const fn realigned(cfa_slot_offset: i32) -> Self {
        Self::new(Form::Realigned, cfa_slot_offset, 0)
    }

    #[cold]
    fn apply_realigned(self, frame: UnwindRegs, memory: &mut impl Memory) -> Option<Unwound> {
        let sp = memory.read(frame.fp.wrapping_add_signed(self.cfa_offset().into()))?;
        if sp <= frame.sp {
            return Some(Unwound::NeedsAllRegisters);
        }
        Some(Unwound::Caller {
            caller: UnwindRegs { sp, fp: memory.read(frame.fp)? },
            pc: memory.read(sp - 8)?,
        })
    }
}

impl FrameRule for Rule {
    type Registers = Registers;

    const GENERAL: Self = Self::new(Form::General, 0, 0);

    #[inline]
    fn last(end: StackEnd) -> Self {
        Self(Self::new(Form::Last, 0, 0).0 | (end as u64) << 56)
    }

    fn end(self) -> Option<StackEnd> {
        (self.form() == Form::Last as u8).then(|| self.stored_end())
    }

    fn by_frame_pointer(end: StackEnd) -> Self {
        Self(Self::new(Form::FramePointer, 0, 0).0 | (end as u64) << 56)
    }

    /// The return address is the last word of a frame, so the stack pointer is known.
    fn after_frame_pointer(self) -> Option<Self> {
        Some(self)
    }

    fn reduce(row: &Row) -> Option<Self> {
        match row.return_address() {
            Some(RegisterRule::Offset(-8)) if row.register(X86_64::RSP).is_none() => {}
            Some(RegisterRule::Undefined) => return Some(Self::last(StackEnd::Complete)),
            _ => return None,
        }
        match (row.cfa(), row.register(X86_64::RBP)) {
            (&CfaRule::RegisterAndOffset { register, offset }, fp) => {
                let fp_offset = match fp {
                    None | Some(RegisterRule::SameValue) => 0,
                    Some(RegisterRule::Offset(offset @ ..0)) => offset.try_into().ok()?,
                    _ => return None,
                };
                let form = match register {
                    X86_64::RSP => Form::FromSp,
                    X86_64::RBP => Form::FromFp,
                    _ => return None,
                };
                Some(Self::new(form, offset.try_into().ok()?, fp_offset))
            }
            (&CfaRule::Expression(cfa), Some(RegisterRule::Expression(fp))) => {
                let (mut cfa, mut fp) = (row.operations(cfa)?, row.operations(fp)?);
                let cfa_slot_offset = offset_from_fp(&mut cfa)?;
                let dereferences = matches!(cfa.next(), Ok(Some(Operation::Deref { size: 8, .. })));
                let fp_on_top = offset_from_fp(&mut fp)? == 0;
                let nothing_more = cfa.next() == Ok(None) && fp.next() == Ok(None);
                (dereferences && fp_on_top && nothing_more).then_some(Self::realigned(cfa_slot_offset))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn apply(self, frame: UnwindRegs, memory: &mut impl Memory) -> Unwound {
        let offset = i64::from(self.cfa_offset());
        // The two common forms share one path, so that no branch has to predict which comes next.
        let sp = if self.form() <= Form::FromFp as u8 {
            let base =
                core::hint::select_unpredictable(self.form() == Form::FromSp as u8, frame.sp, frame.fp);
            base.wrapping_add_signed(offset)
        } else if self.form() == Form::Realigned as u8 {
            return self.apply_realigned(frame, memory).unwrap_or(Unwound::Impossible);
        } else if self.form() == Form::FramePointer as u8 {
            return frame_pointer::follow(frame, self.stored_end(), memory);
        } else {
            return self.end().map_or(Unwound::NeedsAllRegisters, Unwound::Last);
        };
        // A caller that is not further up is on another stack, or the information is wrong.
        if sp <= frame.sp {
            return Unwound::NeedsAllRegisters;
        }
        let saves_fp = self.fp_offset() != 0;
        let fp_slot =
            sp.wrapping_add_signed(core::hint::select_unpredictable(saves_fp, self.fp_offset(), -8).into());
        match (memory.read(sp - 8), memory.read(fp_slot)) {
            (Some(pc), Some(saved)) => {
                let fp = core::hint::select_unpredictable(saves_fp, saved, frame.fp);
                Unwound::Caller { caller: UnwindRegs { sp, fp }, pc }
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
        (caller, caller_pc, caller_needs_fp): (UnwindRegs, u64, bool),
        memory: &mut impl Memory,
        mut read: impl FnMut(u64, u64),
    ) {
        if self.form() == Form::FramePointer as u8 {
            let words = frame_pointer::words(frame, caller_needs_fp, memory);
            return words.into_iter().flatten().for_each(|(address, value)| read(address, value));
        }
        let realigned = self.form() == Form::Realigned as u8;
        if caller_needs_fp && (realigned || self.fp_offset() != 0) {
            read(
                if realigned { frame.fp } else { caller.sp.wrapping_add_signed(self.fp_offset().into()) },
                caller.fp,
            );
        }
        read(caller.return_address_slot(), caller_pc);
        if realigned {
            read(frame.fp.wrapping_add_signed(self.cfa_offset().into()), caller.sp);
        }
    }
}

/// Takes a leading `DW_OP_breg6 offset` off an expression.
fn offset_from_fp(operations: &mut Operations) -> Option<i32> {
    match operations.next() {
        Ok(Some(Operation::RegisterOffset { register: X86_64::RBP, offset, base_type: UnitOffset(0) })) => {
            offset.try_into().ok()
        }
        _ => None,
    }
}
