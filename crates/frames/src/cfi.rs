//! Reads from `.eh_frame` where each function lies, and how its frame address is found at each point.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, Register, UnwindContext, UnwindSection};
use memline_symbols::elf::Elf;
use object::ObjectSection;

use crate::error::FileProblem;

/// The rule for the canonical frame address: the stack pointer before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cfa {
    Offset { register: Register, bytes: i64 },
    Expression,
}

/// One frame description entry.
pub(crate) struct Fde {
    pub range: Range<u64>,
    pub is_signal_frame: bool,
    /// Each rule with the address from which it holds, in order.
    pub rules: Vec<(u64, Cfa)>,
}

/// The entries in the file's own order, in which a function's cold part follows it directly.
pub(crate) fn read(file: &Elf, vendor: gimli::Vendor) -> Result<Vec<Fde>, FileProblem> {
    let Some(section) = file.sections_named(".eh_frame").next() else { return Ok(Vec::new()) };
    let mut bytes = Cow::from(section.data()?);
    let disguised = disguise_arm_flags(&mut bytes);
    let mut table = EhFrame::new(&bytes, file.endian());
    table.set_vendor(vendor);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut context = UnwindContext::new();
    let mut described = Vec::new();
    let mut entries = table.entries(&bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let entry = partial.parse(EhFrame::cie_from_offset)?;
        let mut read_rules = || {
            let mut rules = Vec::new();
            let mut rows = entry.rows(&table, &bases, &mut context)?;
            while let Some(row) = rows.next_row()? {
                let rule = match *row.cfa() {
                    CfaRule::RegisterAndOffset { register, offset } => {
                        Cfa::Offset { register, bytes: offset }
                    }
                    CfaRule::Expression(_) => Cfa::Expression,
                };
                let holds = row.start_address() < row.end_address();
                if holds && rules.last().is_none_or(|&(_, last)| last != rule) {
                    rules.push((row.start_address(), rule));
                }
            }
            gimli::Result::Ok(rules)
        };
        // Hand-written rules are sometimes invalid. The instructions alone then give the frame.
        let rules = read_rules().unwrap_or_default();
        let range = entry.initial_address()..entry.end_address();
        let is_signal_frame = entry.is_signal_trampoline() && !disguised.contains(&entry.cie().offset());
        described.push(Fde { range, is_signal_frame, rules });
    }
    Ok(described)
}

/// gimli refuses two letters in a common entry's augmentation: `B`, for return addresses signed with the
/// second key, and `G`, for tagged stacks. Like `S` they have no data, so this writes that in their place.
/// Returns the offsets of the entries that it changed.
pub(crate) fn disguise_arm_flags(bytes: &mut Cow<[u8]>) -> BTreeSet<usize> {
    /// A length, an id that is 0 in a common entry, and a version.
    const HEADER_BYTES: usize = 9;
    let (mut changed, mut entry) = (BTreeSet::new(), 0);
    while let Some(&[a, b, c, d, id @ .., _]) =
        bytes.get(entry..).and_then(<[u8]>::first_chunk::<HEADER_BYTES>)
    {
        let mut at = entry + HEADER_BYTES;
        while id == [0; 4] && bytes.get(at).is_some_and(u8::is_ascii_alphabetic) {
            if matches!(bytes[at], b'B' | b'G') {
                bytes.to_mut()[at] = b'S';
                changed.insert(entry);
            }
            at += 1;
        }
        entry += size_of::<u32>() + u32::from_le_bytes([a, b, c, d]) as usize;
    }
    changed
}
