//! Unwinds the stack of a stopped thread.

use libc::user_regs_struct;
use memline_unwind::{RegisterSet, Registers, StackEnd, Step};

use crate::modules::{Module, Modules, Role};

const MAX_FRAMES: usize = 4096;

/// A frame of a stopped thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    /// Where it goes on.
    pub(super) pc: u64,
    /// The role of its file. Generated code has none.
    pub(super) role: Option<Role>,
}

/// The frames of a thread, innermost first.
#[derive(Debug, Default)]
pub(super) struct Stack {
    pub(super) frames: Vec<Frame>,
    /// Whether they reach the thread's entry point.
    pub(super) is_whole: bool,
    pub(super) has_signal_frame: bool,
}

pub(super) enum Walk<'a> {
    Done(Stack),
    /// This file's call-frame information has not been read, which is not to be done while a thread is held.
    Needs(&'a Module),
}

pub(super) fn walk<'a>(modules: &'a Modules, registers: &user_regs_struct) -> Walk<'a> {
    let &user_regs_struct { rip, rsp, rbx, rbp, r12, r13, r14, r15, .. } = registers;
    let mut registers = Registers::new(rip, rsp, [rbx, rbp, r12, r13, r14, r15]);
    let (mut stack, mut last) = (Stack::default(), Step::Interrupted);
    while stack.frames.len() < MAX_FRAMES {
        let past_instruction = registers.pc().wrapping_add((last == Step::Interrupted).into());
        let module = modules.containing(past_instruction.wrapping_sub(1));
        stack.frames.push(Frame { pc: registers.pc(), role: module.map(|module| module.role) });
        if let Some(module) = module.filter(|module| module.is_unread()) {
            return Walk::Needs(module);
        }
        let Some(info) = module.and_then(|module| module.call_frame_info(&modules.memory)) else { break };
        last = info.step(past_instruction, &mut registers, &mut &modules.memory);
        stack.has_signal_frame |= last == Step::Interrupted;
        if let Step::Ended(end) = last {
            stack.is_whole = end == StackEnd::Complete;
            break;
        }
    }
    Walk::Done(stack)
}
