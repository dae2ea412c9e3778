//! The incremental walk and the predictor against a model: a stack that is built call by call, so its frames are known.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use memline_unwind::predictor::{Edge, Prediction, Predictor, Start, Step};
use memline_unwind::x86_64::Rule;
use memline_unwind::{FrameRule, Memory, Origin, StackEnd, UnwindRegs};
use proptest::prelude::*;

type UnwindEntry = memline_unwind::UnwindEntry<Rule>;
type Walker = memline_unwind::Walker<'static, Rule>;

const TOP: u64 = 1 << 20;
const DEPTH: usize = 24;
const ENTRY: u64 = 1000;
/// A function that has no call-frame information, and keeps a frame pointer.
const UNDESCRIBED: u64 = 10;
/// One that has no information either, and has a variable in `rbp`. It ends a stack.
const STRAY: u64 = 9;

fn walker() -> Walker {
    fn room<T: Clone + Default>() -> &'static mut [T] {
        vec![T::default(); DEPTH].leak()
    }
    Walker::new(room(), room(), room())
}

/// Functions are numbered, and a function's number is also the return address into it.
struct Functions;

impl memline_unwind::UnwindTable<Rule> for Functions {
    fn entry(&mut self, pc: u64) -> UnwindEntry {
        let (origin, pc) = Origin::split(pc);
        let rule = match pc % 4 {
            _ if pc == 0 && origin != Origin::Exact => Rule::last(StackEnd::NoUnwindInfo),
            _ if pc == UNDESCRIBED || pc == STRAY => Rule::by_frame_pointer(StackEnd::NoUnwindInfo),
            _ if pc == ENTRY => Rule::last(StackEnd::Complete),
            0 => Rule::from_sp(32, 0),
            1 => Rule::from_sp(32, -16),
            2 => Rule::frame_pointer(),
            _ => Rule::realigned(-8),
        };
        UnwindEntry { key: pc, rule }
    }
}

/// A stack that keeps whatever returned calls left on it, as a real one does.
struct Machine {
    words: BTreeMap<u64, u64>,
    /// Each function that is waiting for a call, and its registers.
    frames: Vec<(u64, UnwindRegs)>,
}

impl Memory for Machine {
    fn read(&mut self, address: u64) -> Option<u64> {
        Some(self.word(address))
    }

    unsafe fn reread(&self, address: u64) -> u64 {
        self.word(address)
    }
}

impl Machine {
    fn word(&self, address: u64) -> u64 {
        // Only the slots of live frames may be read.
        assert!(address >= self.frames.last().unwrap().1.sp - 8 && address < TOP, "read of {address}");
        self.words[&address]
    }

    fn capture(&mut self, walker: &mut Walker, table: &mut impl memline_unwind::UnwindTable<Rule>) -> u64 {
        let &(pc, registers) = self.frames.last().unwrap();
        // SAFETY: the machine checks every read.
        unsafe { walker.capture(registers, pc, table, self) }.unwrap()
    }

    /// The stack that an unwinder must find, outermost first, and why it ends.
    fn stack(&self) -> (Vec<u64>, StackEnd) {
        let (mut stack, mut end) =
            (Vec::from_iter(self.frames.iter().map(|&(function, _)| function)), StackEnd::Complete);
        if let Some(stray) = stack.iter().rposition(|&function| function == STRAY) {
            stack.splice(..stray, [0]);
            end = StackEnd::NoUnwindInfo;
        }
        let dropped = stack.len().saturating_sub(DEPTH);
        (stack.split_off(dropped), if dropped == 0 { end } else { StackEnd::TooDeep })
    }

    fn new() -> Self {
        Self {
            words: BTreeMap::from([(TOP - 8, ENTRY)]),
            frames: vec![(ENTRY, UnwindRegs { sp: TOP, fp: 0 })],
        }
    }

    /// Enters `function`, which takes `extra` bytes by `alloca` if its frame allows, and makes a call itself.
    fn call(&mut self, function: u64, extra: u64) {
        let outer = self.frames.last().unwrap().1;
        let mut store = |address, value| self.words.insert(address, value);
        let registers = match function % 4 {
            0 => UnwindRegs { sp: outer.sp - 32, fp: outer.fp },
            1 => {
                store(outer.sp - 16, outer.fp);
                UnwindRegs { sp: outer.sp - 32, fp: extra }
            }
            2 => {
                store(outer.sp - 16, outer.fp);
                UnwindRegs { sp: outer.sp - 32 - extra, fp: outer.sp - 16 }
            }
            _ => {
                let fp = (outer.sp - 8) / 64 * 64 - 16;
                store(fp, outer.fp);
                store(fp - 8, outer.sp);
                UnwindRegs { sp: fp - 16 - extra, fp }
            }
        };
        store(registers.sp - 8, function);
        self.frames.push((function, registers));
    }
}

fn function() -> impl Strategy<Value = u64> {
    prop_oneof![20 => 4..9u64, 8 => Just(UNDESCRIBED), 1 => Just(STRAY)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Few functions and few frame sizes make different stacks meet at the same addresses all the time.
    #[test]
    fn every_capture_gives_the_true_stack_and_equal_stacks_equal_fingerprints(
        moves in prop::collection::vec((0..5usize, prop::collection::vec((function(), 0..3u64), 0..6)), 1..60)
    ) {
        let (mut machine, mut walker) = (Machine::new(), walker());
        let (mut by_stack, mut by_fingerprint) = (BTreeMap::new(), BTreeMap::new());
        for (returns, calls) in moves {
            machine.frames.truncate(machine.frames.len().saturating_sub(returns).max(1));
            calls.into_iter().for_each(|(function, extra)| machine.call(function, extra * 32));
            let fingerprint = machine.capture(&mut walker, &mut Functions);

            let (stack, end) = machine.stack();
            prop_assert_eq!(&walker.frames().map(|(pc, _)| Origin::split(pc).1).collect::<Vec<_>>(), &stack);
            prop_assert_eq!(walker.end(), end);
            prop_assert_eq!(*by_stack.entry((stack.clone(), end as u8)).or_insert(fingerprint), fingerprint);
            prop_assert_eq!(&*by_fingerprint.entry(fingerprint).or_insert(stack.clone()), &stack);
        }
    }

    /// The tables are small, so that they fill up and are cleared now and then.
    #[test]
    fn a_prediction_is_the_true_stack_and_a_remembered_stack_is_predicted(
        moves in prop::collection::vec((0..7usize, prop::collection::vec((function(), 0..2u64), 0..4), 0..2u64), 1..200)
    ) {
        let (mut machine, mut walker) = (Machine::new(), walker());
        let mut predictor = Predictor::new(vec![Edge::default(); 128], vec![Step::default(); 512]);
        let (mut stacks, mut remembered) = (Vec::new(), Vec::new());
        for (returns, calls, context) in moves {
            machine.frames.truncate(machine.frames.len().saturating_sub(returns).max(1));
            calls.into_iter().for_each(|(function, extra)| machine.call(function, extra * 32));
            let &(pc, registers) = machine.frames.last().unwrap();
            let start = Start { registers, pc, context: context << 50 };
            let stack = (context, machine.stack());
            // The same calls with the same frame sizes are the same stack, whatever variables are in `rbp` that no rule reads.
            let read = |&(function, registers): &(u64, UnwindRegs)| (registers.sp, (function == STRAY).then_some(registers.fp));
            let shape = (stack.clone(), machine.frames.iter().map(read).collect::<Vec<_>>());
            // SAFETY: the machine checks every read.
            if let Some(prediction) = unsafe { predictor.predict(start, &machine) } {
                let number = match prediction {
                    Prediction::Narrow(number) => number.get().into(),
                    Prediction::Wide(complement) => !complement,
                };
                prop_assert_eq!(&stacks[number as usize - 1], &stack);
                continue;
            }
            prop_assert!(!remembered.contains(&shape), "{:?} was not predicted", shape);
            machine.capture(&mut walker, &mut Functions);
            stacks.push(stack);
            let number = match stacks.len() as u32 {
                count if count % 3 == 0 => Prediction::Wide(!u64::from(count)),
                count => Prediction::Narrow(NonZeroU32::new(count).unwrap()),
            };
            let depth = walker.frames().len();
            match predictor.learn(start, depth, number, |visit| walker.dependencies(&mut Functions, &mut machine, visit)) {
                Ok(()) => remembered.extend((machine.frames.len() <= DEPTH).then_some(shape)),
                Err(_) => {
                    predictor.clear();
                    remembered.clear();
                }
            }
        }
    }
}

#[test]
fn a_stack_that_joins_the_last_one_looks_up_only_its_new_frames() {
    struct Counting(Vec<u64>);
    impl memline_unwind::UnwindTable<Rule> for Counting {
        fn entry(&mut self, pc: u64) -> UnwindEntry {
            self.0.push(pc);
            Functions.entry(pc)
        }
    }
    let (mut machine, mut walker, mut codes) = (Machine::new(), walker(), Counting(Vec::new()));
    (11..21).for_each(|function| machine.call(function, 0));
    machine.capture(&mut walker, &mut Functions);
    machine.frames.pop();
    [30, 31].into_iter().for_each(|function| machine.call(function, 0));
    machine.capture(&mut walker, &mut codes);
    assert_eq!(codes.0, [31, 30]);
}
