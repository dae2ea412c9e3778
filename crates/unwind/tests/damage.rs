//! Call-frame information that is wrong. A panic in the recorder would abort the program.

use gimli::Register;
use memline_unwind::{
    CallFrameInfo, FrameRule, Memory, RegisterSet, Step, UnwindEntry, UnwindRegs, UnwindTable, Unwound,
    Walker, aarch64, x86_64,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CODE: u32 = 0x1000;
const CODE_BYTES: u32 = 64;
const INDEX_BYTES: u32 = 20;
/// The instructions that take an expression: for the frame, and for each machine's frame pointer and return address.
const EXPRESSION_STARTS: &[&[u8]] = &[&[0x0f], &[0x10, 6], &[0x16, 16], &[0x10, 29], &[0x16, 30]];
const CALLER: UnwindRegs = UnwindRegs { sp: 0x8000, fp: 0x8040 };
const PC: u64 = CODE as u64 + 9;

trait Machine: FrameRule {
    const RETURN_COLUMN: u8;
    const SP_COLUMN: u8;
    const FP_COLUMN: u16;

    fn registers() -> Self::Registers;
}

impl Machine for x86_64::Rule {
    const RETURN_COLUMN: u8 = 16;
    const SP_COLUMN: u8 = 7;
    const FP_COLUMN: u16 = 6;

    fn registers() -> Self::Registers {
        x86_64::Registers::new(PC, CALLER.sp, [CALLER.fp; 6])
    }
}

impl Machine for aarch64::Rule {
    const RETURN_COLUMN: u8 = 30;
    const SP_COLUMN: u8 = 31;
    const FP_COLUMN: u16 = 29;

    fn registers() -> Self::Registers {
        aarch64::Registers::new(PC, CALLER.sp, [CALLER.fp; 11], Some(4))
    }
}

/// An `.eh_frame_hdr` at address 0, and after it an `.eh_frame` whose one function has these `instructions`.
fn module<M: Machine>(instructions: &[u8]) -> Vec<u8> {
    let entry = |body: &[&[u8]]| [&(body.concat().len() as u32).to_le_bytes()[..], &body.concat()].concat();
    // Version 1, "zR", factors 1 and -8, absolute 4-byte addresses, and a frame that holds just the return address.
    let rules = [0x0c, M::SP_COLUMN, 8, 0x80 | M::RETURN_COLUMN, 1];
    let common = entry(&[&[0; 4], b"\x01zR\0\x01\x78", &[M::RETURN_COLUMN, 1, 3], &rules]);
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let function = entry(&[&words(&[common.len() as u32 + 4, CODE, CODE_BYTES]), &[0], instructions]);
    let index = words(&[0x0303_0301, INDEX_BYTES, 1, CODE, INDEX_BYTES + common.len() as u32]);
    [index, common, function].concat()
}

/// Every word is a return address into the function, or a pointer to the stack.
struct Stack;

impl Memory for Stack {
    fn read(&mut self, address: u64) -> Option<u64> {
        (address < 1 << 47).then(|| word_at(address))
    }

    unsafe fn reread(&self, address: u64) -> u64 {
        word_at(address)
    }
}

fn word_at(address: u64) -> u64 {
    if address % 16 == 8 { PC } else { address + 48 }
}

struct Entries<'a, M>(CallFrameInfo<'a, M>);

impl<M: Machine> UnwindTable<M> for Entries<'_, M> {
    fn entry(&mut self, pc: u64) -> UnwindEntry<M> {
        UnwindEntry { key: pc, rule: self.0.rule(pc) }
    }
}

/// Unwinds by the cached rule and by the general DWARF unwinder, and asserts that they agree wherever the rule gives
/// an answer. Returns the general unwinder's step, with the stack pointer after it.
fn unwind_on<M: Machine>(instructions: &[u8], damage: impl Fn(&mut [u8])) -> Option<(Step, u64)> {
    let mut module = module::<M>(instructions);
    damage(&mut module);
    let mut codes = Entries::<M>(CallFrameInfo::new(0, |address| module.get(address as usize..))?);
    let (mut frames, mut fresh, mut reads): ([_; 16], [_; 16], [_; 16]) = Default::default();
    let mut walker = Walker::<M>::new(&mut frames, &mut fresh, &mut reads);
    // SAFETY: this stack has a value at every address.
    let mut capture = || unsafe { walker.capture(CALLER, PC, &mut codes, &mut Stack) };
    // The second capture joins the first.
    assert_eq!(capture(), capture());
    let mut registers = M::registers();
    let step = codes.0.step(PC, &mut registers, &mut Stack);
    match codes.0.rule(PC).apply(CALLER, &mut Stack) {
        Unwound::Caller { caller, pc } => {
            let general = (&step, registers.sp(), registers.get(Register(M::FP_COLUMN)), registers.pc());
            assert_eq!(general, (&Step::Returned, caller.sp, Some(caller.fp), pc));
        }
        Unwound::Last(end) => assert_eq!(step, Step::Ended(end)),
        Unwound::Impossible | Unwound::NeedsAllRegisters => {}
    }
    Some((step, registers.sp()))
}

fn unwind(instructions: &[u8], damage: impl Fn(&mut [u8])) -> [Option<(Step, u64)>; 2] {
    [unwind_on::<x86_64::Rule>(instructions, &damage), unwind_on::<aarch64::Rule>(instructions, &damage)]
}

#[test]
fn the_undamaged_module_is_read() {
    // The frame has 32 bytes.
    assert_eq!(unwind(&[0x0e, 32], |_| ()), [const { Some((Step::Returned, 0x8020)) }; 2]);
}

/// Bytes that are often instructions, operations of an expression, registers, or parts of a long number.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![0..0x18u8, 0x70..0x9fu8, Just(0x2d), Just(0xff), any::<u8>()];
    prop::collection::vec(byte, 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_instructions_cause_a_panic(instructions in bytes()) {
        prop_assert!(!unwind(&instructions, |_| ()).contains(&None));
    }

    #[test]
    fn no_expression_causes_a_panic_or_an_endless_loop(start in prop::sample::select(EXPRESSION_STARTS), body in bytes()) {
        prop_assert!(!unwind(&[start, &[body.len() as u8], &body].concat(), |_| ()).contains(&None));
    }
}

#[test]
fn the_cached_rule_agrees_with_the_general_unwinder_whatever_byte_is_changed() {
    // The frame has 32 bytes, and saves each machine's frame pointer.
    let instructions = [0x0e, 32, 0x86, 2, 0x9d, 2];
    let mut stack_pointers = std::collections::BTreeSet::new();
    for offset in 0..module::<x86_64::Rule>(&instructions).len() {
        for byte in 0..=u8::MAX {
            let steps = unwind(&instructions, |module| module[offset] = byte).into_iter().flatten();
            stack_pointers.extend(steps.filter(|(step, _)| *step == Step::Returned).map(|(_, sp)| sp));
        }
    }
    // A change to the frame's size is among them.
    assert!((16..128).step_by(16).all(|frame_bytes| stack_pointers.contains(&(CALLER.sp + frame_bytes))));
}
