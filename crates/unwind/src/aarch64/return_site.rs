//! Recognises the few aarch64 instructions that matter around a return address.

use super::Rule;
use crate::{ReturnSite, SiteReader};

const RET: u32 = 0xd65f_03c0;
const MOV_X0_ZERO: u32 = 0xd280_0000;
/// `ldp x29, x30, [sp], #0`, and the bits of its offset in words, as far as that is positive.
const POP_RECORD: (u32, u32) = (0xa8c0_7bfd, 0x3f << 15);

/// The instruction before the address, and the two from there on.
fn instructions(site: &ReturnSite) -> [u32; 3] {
    let ([_, _, _, _, a, b, c, d], [e, f, g, h, i, j, k, l, ..]) = (site.before, site.after);
    [[a, b, c, d], [e, f, g, h], [i, j, k, l]].map(u32::from_le_bytes)
}

/// `bl`, or `blr` with or without authentication.
fn is_call(instruction: u32) -> bool {
    instruction >> 26 == 0b10_0101 || instruction & 0xfeff_f000 == 0xd63f_0000
}

impl SiteReader for Rule {
    fn follows_call(site: &ReturnSite) -> bool {
        is_call(instructions(site)[0])
    }

    fn is_fiber_base(site: &ReturnSite) -> bool {
        let [before, first, second] = instructions(site);
        let is_brk = first & 0xffe0_001f == 0xd420_0000;
        // Boost.Context's `make_fcontext` returns, and then has `_exit(0)`.
        !is_call(before) && is_brk || before == RET && first == MOV_X0_ZERO && is_call(second)
    }

    fn of_trampoline(site: &ReturnSite) -> Option<Self> {
        let ([before, first, second], (pop, offset_bits)) = (instructions(site), POP_RECORD);
        let bytes = i64::from((first & offset_bits) >> 15) * 8;
        let is_trampoline = is_call(before) && first & !offset_bits == pop && second == RET && bytes >= 16;
        is_trampoline.then(|| Self::from_sp(bytes, 8 - bytes, Some(-bytes)))?
    }
}
