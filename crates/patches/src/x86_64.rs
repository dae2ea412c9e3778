//! Moves the first instructions of an x86-64 function to a trampoline, to make room for a jump.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use memline_layout::patches::Detour;

use crate::obstacle::Obstacle;
use crate::stretch::{Entry, Stretch};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const JUMP_BYTES: usize = 5;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

fn decoder(code: Stretch) -> Decoder {
    Decoder::with_ip(64, code.bytes, code.svma, DecoderOptions::NONE)
}

/// The addresses in `code` of the 32-bit distances by which an instruction would call or jump to one of `targets`, or through one.
/// A text of many megabytes is not decoded, so the bytes may also be the middle of other instructions.
pub(crate) fn possible_calls(code: Stretch, targets: &[u64]) -> Vec<u64> {
    const CHUNK_BYTES: usize = 64;
    let (mut is_near, mut calls) = (vec![false; 1 << 16], Vec::new());
    targets.iter().for_each(|&target| is_near[usize::from(target as u16)] = true);
    for start in (0..code.bytes.len()).step_by(CHUNK_BYTES) {
        // The two bytes before each of the chunk's fields. This form lets the compiler test many at once.
        let mut window = [0; CHUNK_BYTES + 1];
        let bytes = &code.bytes[start.saturating_sub(1)..code.bytes.len().min(start + CHUNK_BYTES)];
        window[usize::from(start == 0)..][..bytes.len()].copy_from_slice(bytes);
        let flags: [u8; CHUNK_BYTES] =
            std::array::from_fn(|index| ends_opcode(window[index], window[index + 1]).into());
        let pack = |bits, flags: &[u8; 8]| {
            bits << 8 | u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56
        };
        let mut bits = flags.as_chunks().0.iter().rev().fold(0u64, pack);
        while bits != 0 {
            let offset = start + bits.trailing_zeros() as usize + 1;
            bits &= bits - 1;
            let Some(&field) = code.bytes.get(offset..).and_then(<[u8]>::first_chunk) else { break };
            let svma = code.svma + offset as u64;
            let target = (svma + 4).wrapping_add_signed(i32::from_le_bytes(field).into());
            if is_near[usize::from(target as u16)] && targets.contains(&target) {
                calls.push(svma);
            }
        }
    }
    calls
}

/// Whether `last`, after `before`, ends the opcode of a call or jump that a 32-bit distance follows.
#[inline(always)]
fn ends_opcode(before: u8, last: u8) -> bool {
    (last == CALL)
        | (last == JUMP)
        | (before == 0x0f) & (last & 0xf0 == 0x80)
        | (before == 0xff) & ((last == 0x15) | (last == 0x25))
}

/// Where the stubs may start in the procedure linkage `table` that jump through one of `slots`.
pub(crate) fn stubs(table: Stretch, slots: &[u64]) -> Vec<u64> {
    // The jump may have the prefix `bnd`, and follow a landing pad.
    let starts = |field: u64| [2, 3, 6, 7].map(|before| field.saturating_sub(before));
    possible_calls(table, slots).into_iter().flat_map(starts).collect()
}

/// A trampoline that is being written, as if it were at address 0.
#[derive(Default)]
struct Trampoline {
    code: Vec<u8>,
    distances: u64,
}

impl Trampoline {
    /// Appends `bytes`, an instruction whose field at `field` is to hold the distance to `target`.
    fn push_with_distance(&mut self, bytes: &[u8], field: usize, target: u64) -> Result<(), Obstacle> {
        let field = self.code.len() + field;
        self.code.extend(bytes);
        let distance =
            i32::try_from(target.cast_signed() - self.code.len() as i64).map_err(|_| Obstacle::Immovable)?;
        self.code[field..field + 4].copy_from_slice(&distance.to_le_bytes());
        self.distances |= 1 << field;
        Ok(())
    }

    fn push_jump(&mut self, target: u64) -> Result<(), Obstacle> {
        self.push_with_distance(&[JUMP, 0, 0, 0, 0], 1, target)
    }

    /// Appends the first half of a call that returns to `address`, in the function. The trampoline has no unwind information.
    fn push_return_address(&mut self, address: u64) -> Result<(), Obstacle> {
        // push rax; push rax; lea rax, [address]; mov [rsp + 8], rax; pop rax
        self.push_with_distance(&[0x50, 0x50, 0x48, 0x8d, 0x05, 0, 0, 0, 0], 5, address)?;
        self.code.extend([0x48, 0x89, 0x44, 0x24, 0x08, 0x58]);
        Ok(())
    }

    /// Appends what does the same as `instruction`, whose `bytes` have any displacement at `displacement`.
    fn push(&mut self, instruction: &Instruction, bytes: &[u8], displacement: usize) -> Result<(), Obstacle> {
        match (instruction.flow_control(), instruction.code()) {
            (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64) => self.push_jump(instruction.near_branch_target()),
            (_, Code::Call_rel32_64) => {
                self.push_return_address(instruction.next_ip())?;
                self.push_jump(instruction.near_branch_target())
            }
            (_, Code::Call_rm64) if instruction.is_ip_rel_memory_operand() => {
                self.push_return_address(instruction.next_ip())?;
                self.push_with_distance(&[0xff, 0x25, 0, 0, 0, 0], 2, instruction.ip_rel_memory_address())
            }
            _ if instruction.is_jcc_short_or_near() => {
                let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
                self.push_with_distance(
                    &[0x0f, 0x80 | opcode & 0xf, 0, 0, 0, 0],
                    2,
                    instruction.near_branch_target(),
                )
            }
            (FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch, _) => {
                if instruction.is_ip_rel_memory_operand() {
                    return self.push_with_distance(bytes, displacement, instruction.ip_rel_memory_address());
                }
                self.code.extend(bytes);
                Ok(())
            }
            _ => Err(Obstacle::Immovable),
        }
    }
}

/// How the function of `entry` can be patched.
pub(crate) fn detour(entry: Entry) -> Result<Detour, Obstacle> {
    let Entry { body, padding, cold_parts } = entry;
    let offset = if body.bytes.starts_with(&ENDBR64) { ENDBR64.len() } else { 0 };
    let site = Stretch { svma: body.svma + offset as u64, bytes: &body.bytes[offset..] };
    let (mut trampoline, mut instructions, mut goes_on) = (Trampoline::default(), decoder(site), true);
    while instructions.position() < JUMP_BYTES && instructions.can_decode() {
        let (start, instruction) = (instructions.position(), instructions.decode());
        let displacement = instructions.get_constant_offsets(&instruction).displacement_offset();
        trampoline.push(&instruction, &site.bytes[start..instructions.position()], displacement)?;
        goes_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
    }
    let rest = site.svma + instructions.position() as u64;
    if instructions.position() < JUMP_BYTES {
        let fills =
            |instruction: &Instruction| matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        let filler = decoder(Stretch { svma: rest, bytes: padding }).into_iter().take_while(fills);
        if goes_on || instructions.position() + filler.map(|it| it.len()).sum::<usize>() < JUMP_BYTES {
            return Err(Obstacle::TooShort);
        }
    }
    if goes_on {
        trampoline.push_jump(rest)?;
    }
    // A branch to the jump itself would enter the hook again, which does not keep every register.
    let mut all = [body].into_iter().chain(cold_parts).flat_map(decoder);
    if all.any(|it| {
        it.flow_control() != FlowControl::Call && (body.svma..rest).contains(&it.near_branch_target())
    }) {
        return Err(Obstacle::BranchIntoEntry);
    }

    let mut detour =
        Detour { offset: offset as u8, distances: trampoline.distances as u32, ..Detour::default() };
    detour.replaced.iter_mut().zip(site.bytes.iter().chain(padding)).for_each(|(place, byte)| *place = *byte);
    let room = detour.trampoline.get_mut(..trampoline.code.len()).ok_or(Obstacle::Immovable)?;
    room.copy_from_slice(&trampoline.code);
    Ok(detour)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first `length` bytes of the trampoline, at address 0x100, for a function at 0x1000.
    fn moved(bytes: &[u8], padding: &[u8], length: usize) -> Result<Vec<u8>, Obstacle> {
        let detour =
            detour(Entry { body: Stretch { svma: 0x1000, bytes }, padding, cold_parts: Vec::new() })?;
        Ok(detour.x86_64_trampoline_at(0x100).unwrap()[..length].to_vec())
    }

    #[test]
    fn a_short_branch_becomes_a_long_one_and_the_landing_pad_stays() {
        // endbr64; test rdi, rdi; je 0x100a; nop; ret
        let code = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x85, 0xff, 0x74, 0x01, 0x90, 0xc3];
        // 0x100a - 0x109 = 0xf01, and 0x1009 - 0x10e = 0xefb.
        let expected = [0x48, 0x85, 0xff, 0x0f, 0x84, 0x01, 0x0f, 0, 0, 0xe9, 0xfb, 0x0e, 0, 0];
        assert_eq!(moved(&code, &[], 14), Ok(expected.into()));
    }

    #[test]
    fn an_operand_keeps_its_address_though_an_immediate_follows_it() {
        // cmp byte [0x1017], 1; ret
        let code = [0x80, 0x3d, 0x10, 0, 0, 0, 0x01, 0xc3];
        assert_eq!(moved(&code, &[], 7), Ok(vec![0x80, 0x3d, 0x10, 0x0f, 0, 0, 0x01]));
    }

    #[test]
    fn every_sort_of_call_is_found_wherever_it_lies() {
        for opcode in [&[CALL][..], &[JUMP], &[0x0f, 0x85], &[0xff, 0x15], &[0xff, 0x25]] {
            for start in 0..140 {
                let code = [&vec![0x90; start], opcode, &[0, 1, 0, 0]].concat();
                let field = (0x1000 + start + opcode.len()) as u64;
                assert_eq!(possible_calls(Stretch { svma: 0x1000, bytes: &code }, &[field + 0x104]), [field]);
            }
        }
    }

    #[test]
    fn a_call_returns_to_the_function() {
        // push rax; call 0x1106; ret. 0x1006 - 0x10a = 0xefc, and 0x1106 - 0x115 = 0xff1.
        let code = moved(&[0x50, 0xe8, 0, 1, 0, 0, 0xc3], &[], 21).unwrap();
        assert_eq!([&code[6..10], &code[16..]], [&[0xfc, 0x0e, 0, 0][..], &[0xe9, 0xf1, 0x0f, 0, 0]]);
    }

    #[test]
    fn a_short_function_needs_padding() {
        let jump = [0xeb, 0x0e];
        assert_eq!(moved(&jump, &[0x0f, 0x1f, 0x00], 5), Ok(vec![0xe9, 0x0b, 0x0f, 0, 0]));
        assert_eq!(
            [&[0xcc, 0xcc][..], &[0x55; 3]].map(|padding| moved(&jump, padding, 0).err()),
            [Some(Obstacle::TooShort), Some(Obstacle::TooShort)]
        );
    }

    #[test]
    fn a_loop_or_a_short_call_in_the_first_bytes_is_refused() {
        // push rbx; dec rdi; nop; jne 0x1001; ret
        assert_eq!(
            moved(&[0x53, 0x48, 0xff, 0xcf, 0x90, 0x75, 0xfa, 0xc3], &[], 0),
            Err(Obstacle::BranchIntoEntry)
        );
        // push rax; call rdi; pop rcx; ret
        assert_eq!(moved(&[0x50, 0xff, 0xd7, 0x59, 0xc3], &[], 0), Err(Obstacle::Immovable));
    }
}
