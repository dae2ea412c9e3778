//! Finds where a call or a jump leads: through the PLT, the GOT or a jump table.

use super::{Processor, SurveyedCode, Value};
use crate::image::{SectionRole, Slot};
use crate::pieces::{ControlFlow, Piece, PieceKind};

/// Where a `switch` or a computed `goto` looks up its target.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Pointers(u64),
    Offsets(Offsets),
    /// One that was not found, of offsets from this instruction.
    Lost(u64),
}

/// Each target is `base + (entry << shift)`.
#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    pub start: u64,
    pub entry_bytes: u8,
    pub is_signed: bool,
    pub shift: u8,
    pub base: u64,
    /// The highest index that passes the range check, if one was seen.
    pub last_index: Option<u64>,
    /// An entry counts only if the unwind rule at its target is that at the jump.
    pub is_checked_by_rules: bool,
}

impl Offsets {
    fn target(&self, entry: &[u8]) -> Option<u64> {
        let width = usize::from(self.entry_bytes);
        let mut word = [0; 8];
        word[8 - width..].copy_from_slice(entry.get(..width)?);
        let (high, spare) = (u64::from_le_bytes(word), 64 - 8 * width);
        let offset = if self.is_signed { (high as i64 >> spare) as u64 } else { high >> spare };
        Some(self.base.wrapping_add(offset << self.shift))
    }
}

impl<'a, P: Processor> SurveyedCode<'_, 'a, P> {
    /// The function that `value` points to, if that is certain.
    pub(super) fn callee(&self, value: Value) -> Option<Slot<'a>> {
        let target = match value {
            Value::Number(address) => Slot::Address(address),
            Value::Slot(slot) => self.image.pointer_at(slot)?,
            _ => return None,
        };
        let Slot::Address(address) = target else { return Some(target) };
        match self.image.role_at(address)? {
            SectionRole::Code => Some(target),
            SectionRole::Stubs => self.behind_stub(address),
            SectionRole::Slots | SectionRole::Data => None,
        }
    }

    fn behind_stub(&self, stub: u64) -> Option<Slot<'a>> {
        let target = self.image.pointer_at(P::slot_of_stub(self.image, stub)?)?;
        Some(target).filter(|target| !matches!(target, Slot::Address(_)))
    }

    /// Whether a jump to `address`, which lies in `piece`, enters a function at its start.
    pub(super) fn is_entry(&self, address: u64, piece: &Piece) -> bool {
        match piece.kind {
            PieceKind::Function => address == piece.range.start,
            PieceKind::Undescribed => {
                self.survey.is_called(address) || !self.image.symbols_at(address).is_empty()
            }
            PieceKind::ColdPart | PieceKind::Data => false,
        }
    }

    /// The cases of the `switch` or computed `goto` that jumps through `table` from `site` in `piece`.
    /// Empty if it is no such jump.
    ///
    /// Nothing records a table's length, and a `match` that covers every case has no range check to read
    /// it from. So a table is taken to end where other data begins, or where an entry makes no sense.
    pub(super) fn cases(&self, table: Table, site: u64, piece: &Piece) -> Vec<u64> {
        let (start, width, offsets) = match table {
            Table::Offsets(offsets) => (offsets.start, offsets.entry_bytes.into(), Some(offsets)),
            Table::Pointers(start) => (start, 8, None),
            Table::Lost(_) => return Vec::new(),
        };
        let last_index = offsets.and_then(|offsets| offsets.last_index).unwrap_or(u64::MAX);
        let mut cases = Vec::new();
        let mut is_past_reference = false;
        for (entry, _) in (start..u64::MAX).step_by(width).zip(0..=last_index) {
            is_past_reference |= entry != start && self.survey.is_referenced(entry);
            let target = match offsets {
                Some(_) if is_past_reference => None,
                Some(offsets) => offsets.target(self.image.bytes_from(entry)),
                None => match self.image.pointer_at(entry) {
                    Some(Slot::Address(address)) => Some(address),
                    _ => None,
                },
            };
            let Some(target) = target else { break };
            let Some(other) = self.pieces.at(target) else { break };
            let is_own = other.range == piece.range || piece.cold_part == Some(other.range.start);
            let may_be_entry = other.kind == PieceKind::Undescribed || self.is_entry(target, other);
            if offsets.is_none() && may_be_entry && (cases.is_empty() || is_past_reference) {
                // Pointers to functions, which the program may change or pick from without a bound.
                break;
            }
            let keeps_frame = offsets.is_some_and(|offsets| !offsets.is_checked_by_rules)
                || other.cfa_at(target) == piece.cfa_at(site);
            // Any data makes sense as a short offset, which however never leads to another section.
            let may_be_part = width >= 4
                && (other.kind != PieceKind::Function || self.image.symbols_at(other.range.start).is_empty());
            if self.survey.is_instruction(target)
                && (is_own || may_be_part && !is_past_reference)
                && keeps_frame
            {
                cases.push(target);
            } else if !is_own && target != piece.range.end {
                // The exceptions are where compilers send the cases that cannot happen.
                break;
            }
        }
        cases.sort_unstable();
        cases.dedup();
        cases
    }
}
