//! Unwinds a stack that has a frame which no cached rule describes, such as a signal's.

use memline_unwind::{RegisterSet, Registers, StackEnd, Step, UnwindEntry, UnwindTable, Walker};

use super::SharedStacks;
use super::readable::{ReadablePages, Unconfirmed};
use super::rule_cache::{self, Resolver};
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
        (registers.sp() == caller.sp()).then(|| {
            walker.replace(|| {
                let pc = next_frame(&mut last, &mut registers, readable)?;
                Ok((pc, resolver.entry(pc)))
            })
        })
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

/// Returns the address that the frame with `registers` is known by, and steps out of that frame. `last` is the step that
/// led to it.
fn next_frame(
    last: &mut Step,
    registers: &mut Registers,
    memory: &mut ReadablePages,
) -> Result<u64, StackEnd> {
    let pc = match *last {
        Step::Returned | Step::Interrupted
            if Registers::is_signal_return(registers.pc(), &mut Unconfirmed) =>
        {
            let interrupted = registers.interrupted(memory);
            *last = interrupted.map_or(Step::Ended(StackEnd::BadFrame), |_| Step::Interrupted);
            *registers = interrupted.unwrap_or(*registers);
            // That code need not be in any module. Some of ours, which reports leave out, stands for it.
            return Ok(arch::call_on_stack as *const () as u64 + 1);
        }
        Step::Returned => registers.pc(),
        // Frames are known by the address after their instruction.
        Step::Interrupted => registers.pc().wrapping_add(1),
        Step::Ended(end) => return Err(end),
    };
    *last = step(pc, registers, memory);
    Ok(pc)
}

fn step(pc: u64, registers: &mut Registers, memory: &mut ReadablePages) -> Step {
    let Some(object) = Object::containing(pc.wrapping_sub(1)) else {
        return Step::Ended(if pc == 0 { StackEnd::Complete } else { StackEnd::GeneratedCode });
    };
    match rule_cache::call_frame_info(&object).map(|info| info.step(pc, registers, memory)) {
        None => Step::Ended(StackEnd::NoUnwindInfo),
        Some(Step::Ended(end)) => Step::Ended(rule_cache::true_end(end, pc)),
        Some(step) => step,
    }
}
