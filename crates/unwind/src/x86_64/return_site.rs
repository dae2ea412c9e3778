//! Recognises the few x86-64 instructions that matter around a return address.
//!
//! Code cannot be decoded backwards, so a call is known by its shape.

use super::Rule;
use crate::{ReturnSite, SiteReader};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// A direct call is taken to reach no further than this, which rules most chance matches out.
const MAX_CALL_DISTANCE: u32 = 1 << 29;

/// Whether `bytes` are exactly one call, without its prefixes.
fn is_call(bytes: &[u8]) -> bool {
    match *bytes {
        [0xe8, a, b, c, d] => i32::from_le_bytes([a, b, c, d]).unsigned_abs() < MAX_CALL_DISTANCE,
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => {
            let operand_bytes = match (modrm >> 6, modrm & 7) {
                (0, 4) if rest.first().is_some_and(|sib| sib & 7 == 5) => 5,
                (0, 4) => 1,
                (0, 5) => 4,
                (1, base) => 1 + usize::from(base == 4),
                (2, base) => 4 + usize::from(base == 4),
                _ => 0,
            };
            rest.len() == operand_bytes
        }
        _ => false,
    }
}

/// Whether `code` traps, at once or after a call such as `_exit(0)`.
fn never_returns(code: &[u8]) -> bool {
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    // xor rdi, rdi
    let ([0x48, 0x31, 0xff, code @ ..] | [0x31, 0xff, code @ ..] | code) = code;
    let ([0xe8, _, _, _, _, code @ ..] | [0xff, 0x15, _, _, _, _, code @ ..] | code) = code;
    // hlt, or ud2
    matches!(code, [0xf4, ..] | [0x0f, 0x0b, ..])
}

impl SiteReader for Rule {
    fn follows_call(site: &ReturnSite) -> bool {
        (1..7).filter_map(|start| site.before.get(start..)).any(is_call)
    }

    fn is_fiber_base(site: &ReturnSite) -> bool {
        // With a shadow stack, Boost.Context pushes the address by a call over `jmp rbp`.
        if site.before.ends_with(&[0xe8, 2, 0, 0, 0]) && site.after.starts_with(&[0xff, 0xe5]) {
            return true;
        }
        // glibc's `__start_context` begins `mov rsp, rbx; mov rdi, [rsp]`.
        let starts_context = site.after.starts_with(&[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24]);
        !Self::follows_call(site) && (starts_context || never_returns(&site.after))
    }

    fn of_trampoline(site: &ReturnSite) -> Option<Self> {
        match site.after {
            _ if !Self::follows_call(site) => None,
            // add rsp, bytes; ret
            [0x48, 0x83, 0xc4, bytes @ ..0x80, 0xc3, ..] => Some(Self::from_sp(i32::from(bytes) + 8, 0)),
            // pop rbp; ret
            [0x5d, 0xc3, ..] => Some(Self::from_sp(16, -16)),
            _ => None,
        }
    }
}
