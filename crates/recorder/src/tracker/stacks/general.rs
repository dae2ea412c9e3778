//! Unwinds a stack that has a frame which no cached rule describes, such as a signal's.

use memline_unwind::{
    FrameRule, Origin, RegisterSet, Registers, Rule, StackEnd, Step, UnwindEntry, UnwindTable, Unwound,
    Walker,
};

use super::readable::{ReadablePages, Unconfirmed};
use super::rule_cache::Resolver;
use super::{SharedStacks, rules};
use crate::elf::Object;
use crate::os::arch::{self, Caller};

/// More frames than this never lie between a hook's caller and the unwinder.
const MAX_OWN_FRAMES: usize = 32;

/// Unwinds from this very function, so that every preserved register is known, and gives the walker the frames from
/// `caller` on. Returns their fingerprint. Nothing is cached, so each frame costs about a microsecond.
#[cold]
#[inline(never)]
pub fn capture(
    shared: &'static SharedStacks,
    walker: &mut Walker,
    readable: &mut ReadablePages,
    caller: Caller,
) -> u64 {
    let (mut resolver, mut registers) = (Resolver::new(shared), arch::current_registers());
    readable.begin(registers.sp());
    let whole = shared.own_stacks.run(|| {
        let mut last = Step::Returned;
        for _ in 0..MAX_OWN_FRAMES {
            if registers.sp() != caller.sp() && last == Step::Returned {
                last = step(registers.pc(), &mut registers, readable);
            }
        }
        (registers.sp() == caller.sp())
            .then(|| walker.replace(|| next_frame(&mut last, &mut registers, &mut resolver, readable)))
    });
    whole.ok().flatten().unwrap_or_else(|| {
        // Keep at least the caller.
        let mut frame: Option<(u64, UnwindEntry)> =
            Some((caller.return_address(), resolver.entry(caller.return_address())));
        walker.replace(|| frame.take().ok_or(StackEnd::BadFrame))
    })
}

/// The registers of the frame that called the one with `registers`. Only for the recorder's own stack.
pub fn caller_of(mut registers: Registers) -> Option<Registers> {
    let (mut memory, below) = (ReadablePages::new(), registers.sp());
    memory.begin(below);
    let is_returned = step(registers.pc(), &mut registers, &mut memory) == Step::Returned;
    (is_returned && registers.sp() > below).then_some(registers)
}

/// Returns the address that the frame with `registers` is known by, with its entry, and steps out of that frame. `last` is
/// the step that led to it.
fn next_frame(
    last: &mut Step,
    registers: &mut Registers,
    resolver: &mut Resolver,
    memory: &mut ReadablePages,
) -> Result<(u64, UnwindEntry), StackEnd> {
    let pc = match *last {
        Step::Returned | Step::Interrupted
            if Registers::is_signal_return(registers.pc(), &mut Unconfirmed) =>
        {
            let interrupted = registers.interrupted(memory);
            *last = interrupted.map_or(Step::Ended(StackEnd::BadFrame), |_| Step::Interrupted);
            *registers = interrupted.unwrap_or(*registers);
            // That code need not be in any module. Some of ours, which reports leave out, stands for it.
            return Ok((signal_stand_in(), resolver.entry(signal_stand_in())));
        }
        Step::Returned => registers.pc(),
        // Frames are known by the address after their instruction.
        Step::Interrupted => Origin::Signal.tag(registers.pc().wrapping_add(1)),
        Step::Ended(end) => return Err(end),
    };
    let entry = resolver.entry(pc);
    *last = leave(pc, entry.rule, registers, memory);
    Ok((pc, entry))
}

/// Steps out of the frame at `tagged`, by `.eh_frame` if it can, and otherwise by its cached `rule`.
fn leave(tagged: u64, rule: Rule, registers: &mut Registers, memory: &mut ReadablePages) -> Step {
    let (origin, pc) = Origin::split(tagged);
    // After a frame pointer, only the rule allows for a stack pointer that is not known.
    if rule == Rule::GENERAL || rule.end().is_none() && !matches!(origin, Origin::FramePointer { .. }) {
        match step(pc, registers, memory) {
            Step::Ended(StackEnd::NoUnwindInfo) => {}
            step => return step,
        }
    }
    match rule.apply(registers.for_rule(), memory) {
        Unwound::Caller { caller, pc } => {
            *registers = registers.only(pc, caller);
            Step::Returned
        }
        Unwound::Last(end) => Step::Ended(end),
        Unwound::Impossible | Unwound::NeedsAllRegisters => Step::Ended(StackEnd::BadFrame),
    }
}

/// Steps out of the frame at `pc` by `.eh_frame`.
fn step(pc: u64, registers: &mut Registers, memory: &mut ReadablePages) -> Step {
    let info = Object::containing(pc.wrapping_sub(1)).and_then(|object| rules::call_frame_info(&object));
    info.map_or(Step::Ended(StackEnd::NoUnwindInfo), |info| info.step(pc, registers, memory))
}

/// The return address that a stack has in place of the kernel's code that ends a signal handler.
pub fn signal_stand_in() -> u64 {
    arch::call_on_stack as *const () as u64 + 1
}
