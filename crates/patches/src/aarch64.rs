//! Moves the first instruction of an aarch64 function to a trampoline, to make room for a branch.
//!
//! Every instruction has four bytes, and only the few that are relative to their own address need to be told apart.

use memline_layout::patches::Detour;

use crate::obstacle::Obstacle;
use crate::stretch::{Entry, Stretch};

/// An unconditional branch by no distance.
const BRANCH: u32 = 0x1400_0000;
/// `cbz` and `tbz` become `cbnz` and `tbnz` by this bit, and the other way round.
const INVERTS: u32 = 1 << 24;

/// How an instruction depends on its own address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Instruction {
    Independent,
    /// `b` to this address.
    Branch(u64),
    /// `bl` to this address.
    Call(u64),
    /// `cbz`, `tbz` or their opposites to this address, with the distance in these bits.
    Test(u64, u32),
    /// `b.cond` to this address.
    Conditional(u64),
    /// `adrp` of this page.
    Page(u64),
    /// `adr`, or a load of a literal.
    OtherRelative,
}

impl Instruction {
    fn decode(word: u32, svma: u64) -> Self {
        let field = |low: u32, bits: u32| i64::from((word << (32 - low - bits)).cast_signed() >> (32 - bits));
        let target = |low, bits| svma.wrapping_add_signed(4 * field(low, bits));
        match word {
            _ if word >> 26 == 0b000101 => Self::Branch(target(0, 26)),
            _ if word >> 26 == 0b100101 => Self::Call(target(0, 26)),
            _ if word >> 25 & 0x3f == 0b011010 => Self::Test(target(5, 19), 0x7ffff << 5),
            _ if word >> 25 & 0x3f == 0b011011 => Self::Test(target(5, 14), 0x3fff << 5),
            _ if word >> 24 == 0x54 => Self::Conditional(target(5, 19)),
            _ if word & 0x9f00_0000 == 0x9000_0000 => Self::Page(
                (svma >> 12).wrapping_add_signed(field(5, 19) << 2 | i64::from(word >> 29 & 3)) << 12,
            ),
            _ if word & 0x9f00_0000 == 0x1000_0000 || word & 0x3b00_0000 == 0x1800_0000 => {
                Self::OtherRelative
            }
            _ => Self::Independent,
        }
    }

    /// Where it may go on, other than at the next instruction or by a call.
    fn branch_target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Test(target, _) | Self::Conditional(target) => Some(target),
            _ => None,
        }
    }
}

fn words(code: Stretch) -> impl Iterator<Item = (u64, u32)> {
    (code.svma..).step_by(4).zip(code.bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)))
}

/// The addresses in `code` of the instructions that call or branch to one of `targets`.
pub(crate) fn calls(code: Stretch, targets: &[u64]) -> Vec<u64> {
    let goes_there = |&(svma, word): &(u64, u32)| match Instruction::decode(word, svma) {
        Instruction::Call(target) => targets.contains(&target),
        other => other.branch_target().is_some_and(|target| targets.contains(&target)),
    };
    words(code).filter(goes_there).map(|(svma, _)| svma).collect()
}

/// Where the stubs may start in the procedure linkage `table` that jump through one of `slots`.
pub(crate) fn stubs(table: Stretch, slots: &[u64]) -> Vec<u64> {
    // A stub may have a landing pad, and then has `adrp x16, page; ldr x17, [x16, offset]`.
    let loads = words(table).zip(words(table).skip(1)).filter(|&((svma, first), (_, second))| {
        matches!(Instruction::decode(first, svma), Instruction::Page(page) if slots.contains(&(page + u64::from(second >> 10 & 0xfff) * 8)))
    });
    loads.flat_map(|((svma, _), _)| [svma, svma.saturating_sub(4)]).collect()
}

/// How the function of `entry` can be patched. A landing pad may be moved too, since its page loses its guard.
pub(crate) fn detour(Entry { body, cold_parts, .. }: Entry) -> Result<Detour, Obstacle> {
    let (_, first) = words(body).next().ok_or(Obstacle::TooShort)?;
    let mut all = [body].into_iter().chain(cold_parts).flat_map(words);
    if all.any(|(svma, word)| Instruction::decode(word, svma).branch_target() == Some(body.svma)) {
        return Err(Obstacle::BranchIntoEntry);
    }
    // Each word, and whether it has a distance. Those wrap around until the trampoline has its address.
    let branch =
        |index: u64, target: u64| (BRANCH | ((target / 4).wrapping_sub(index) as u32 % (1 << 26)), true);
    let back = |index| branch(index, body.svma + 4);
    let code = match Instruction::decode(first, body.svma) {
        Instruction::Independent => vec![(first, false), back(1)],
        Instruction::Branch(target) => vec![branch(0, target)],
        Instruction::Test(target, field) => {
            vec![((first ^ INVERTS) & !field | 2 << 5, false), branch(1, target), back(2)]
        }
        Instruction::Page(page) => {
            let pages = (page >> 12) as u32;
            vec![(first & 0x9f00_001f | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5, true), back(1)]
        }
        _ => return Err(Obstacle::Immovable),
    };
    let mut detour = Detour { replaced: first.to_le_bytes(), ..Detour::default() };
    for (index, (place, (word, has_distance))) in
        detour.trampoline.as_chunks_mut().0.iter_mut().zip(code).enumerate()
    {
        (*place, detour.distances) =
            (word.to_le_bytes(), detour.distances | u32::from(has_distance) << (4 * index));
    }
    Ok(detour)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first words of the trampoline, at address 0x3000, for a function at 0x10000.
    fn moved(code: &[u32]) -> Result<[u32; 3], Obstacle> {
        let bytes = Vec::from_iter(code.iter().flat_map(|word| word.to_le_bytes()));
        let detour = detour(Entry {
            body: Stretch { svma: 0x10000, bytes: &bytes },
            padding: &[],
            cold_parts: Vec::new(),
        })?;
        let code = detour.aarch64_trampoline_at(0x3000).unwrap();
        Ok([0, 1, 2].map(|index| u32::from_le_bytes(code.as_chunks().0[index])))
    }

    const RET: u32 = 0xd65f_03c0;

    #[test]
    fn a_test_is_inverted_and_a_page_keeps_its_address() {
        // cbz x0, 0x10010 becomes cbnz x0, 0x3008; b 0x10010; b 0x10004.
        assert_eq!(moved(&[0xb400_0080, RET]), Ok([0xb500_0040, 0x1400_3403, 0x1400_33ff]));
        // adrp x1, 0x15000 is 5 pages on, and then 18.
        assert_eq!(moved(&[0xb000_0021, RET]), Ok([0xd000_0081, 0x1400_3400, 0]));
    }

    #[test]
    fn a_loop_to_the_entry_or_a_literal_is_refused() {
        // sub x0, x0, 1; cbnz x0, 0x10000
        assert_eq!(moved(&[0xd100_0400, 0xb5ff_ffe0, RET]), Err(Obstacle::BranchIntoEntry));
        // ldr x1, 0x10008
        assert_eq!(moved(&[0x5800_0041, RET]), Err(Obstacle::Immovable));
    }
}
