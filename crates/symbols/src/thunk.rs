//! Recognises a function that only jumps to another, which is what GCC leaves of one that it has merged away.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use object::{Architecture, Object, ObjectSection, SectionKind};

use crate::elf::Elf;

/// A thunk is a jump, perhaps after a landing pad for indirect branches.
const MAX_THUNK_BYTES: u64 = 9;

/// Where the function in `range` of `file` jumps to, if that is all that it does.
pub(crate) fn thunk_target(file: &Elf, range: &Range<u64>) -> Option<u64> {
    let size = Some(range.end - range.start).filter(|&size| size <= MAX_THUNK_BYTES)?;
    let mut code = file.object().sections().filter(|section| section.kind() == SectionKind::Text);
    let bytes = code.find_map(|section| section.data_range(range.start, size).ok().flatten())?;
    match file.object().architecture() {
        Architecture::X86_64 => x86_64_target(bytes, range.start),
        Architecture::Aarch64 => aarch64_target(bytes, range.start),
        _ => None,
    }
}

fn x86_64_target(bytes: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter();
    instructions
        .find(|found| found.mnemonic() == Mnemonic::Jmp && found.op0_kind() == OpKind::NearBranch64)
        .map(|jump| jump.near_branch64())
}

/// `B` has 000101 in its top bits, and then a signed distance in words.
fn aarch64_target(bytes: &[u8], address: u64) -> Option<u64> {
    let mut words = (0..).zip(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)));
    let (index, jump) = words.find(|(_, word)| word >> 26 == 0b000101)?;
    Some(address.wrapping_add_signed(4 * (index + i64::from((jump << 6) as i32 >> 6))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_found_after_a_landing_pad_and_not_inside_a_constant() {
        // endbr64; jmp .-0x20
        assert_eq!(x86_64_target(b"\xf3\x0f\x1e\xfa\xe9\xdb\xff\xff\xff", 0x1000), Some(0x1004 - 0x20));
        // mov $0xe9, %eax; ret
        assert_eq!(x86_64_target(b"\xb8\xe9\0\0\0\xc3", 0x1000), None);
        // bti c; b .-0x20
        assert_eq!(aarch64_target(b"\x5f\x24\x03\xd5\xf8\xff\xff\x17", 0x1000), Some(0x1004 - 0x20));
        // bl .-0x20
        assert_eq!(aarch64_target(b"\xf8\xff\xff\x97", 0x1000), None);
    }
}
