//! Captures a thread's call stacks, and writes each new one to its log.

mod branches;
mod codes;
mod loaded;
mod modules;
mod outer;
mod own_stack;
mod readable;

use memline_layout::{MAX_STACK_DEPTH, SiteKind};
use memline_unwind::{Caller, Code, CodeMap, Memory, RegisterSet, Registers, StackEnd, Step, Walker};

use self::branches::Branches;
use self::codes::{CodeCache, Resolver};
pub use self::loaded::{file_of, log_loaded, notice_loads};
use self::modules::Modules;
use self::own_stack::OwnStack;
use self::readable::{ReadablePages, Unconfirmed};
use crate::arch;
use crate::live::Log;
use crate::loader::{self, Object};

/// More frames than this never lie between a hook's caller and the unwinder.
const MAX_OWN_FRAMES: usize = 32;

/// The large parts of a slot. All zero bytes are their starting state, and they are touched as needed.
#[repr(C)]
pub struct Scratch {
    readable: ReadablePages,
    walker: Walker<MAX_STACK_DEPTH>,
    branches: Branches,
    own_stack: OwnStack,
}

/// The growing parts of a slot.
pub struct Tables {
    codes: CodeCache,
    modules: Modules,
}

/// One slot's unwinder.
pub struct Stacks {
    scratch: &'static mut Scratch,
    tables: Tables,
    /// [`loader::unload_count`] when the cached rules were last known to hold.
    unloads: u64,
}

impl Stacks {
    /// Empty tables.
    pub fn tables(memory: &'static crate::memory::Memory) -> Option<Tables> {
        Some(Tables { codes: CodeCache::new(memory)?, modules: Modules::new(memory)? })
    }

    /// An unwinder that has seen nothing.
    pub fn new(tables: Tables, scratch: &'static mut Scratch) -> Self {
        Self { scratch, tables, unloads: loader::unload_count() }
    }

    /// Forgets the stack of the thread that had the slot before.
    pub fn change_hands(&mut self) {
        self.scratch.walker.forget();
        self.scratch.readable.forget();
    }

    /// Captures the stack from `caller` outward and returns its fingerprint.
    #[inline(always)]
    pub fn capture(&mut self, caller: Caller, log: &mut Log) -> u64 {
        if self.unloads != loader::unload_count() {
            self.forget_code();
        }
        let Scratch { readable, walker, own_stack, .. } = &mut *self.scratch;
        let mut resolver = Resolver { tables: &mut self.tables, log, own_stack: Some(own_stack) };
        match walker.capture(caller, &mut resolver, readable) {
            Ok(fingerprint) => fingerprint,
            Err(_) => self.capture_with_all_registers(caller, log),
        }
    }

    /// Each frame of the stack that was captured last, outermost first: its return address, and the fingerprint of
    /// the stack as far as it.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.scratch.walker.frames()
    }

    /// Runs `work` on the slot's own stack.
    #[inline(always)]
    pub fn on_own_stack<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.scratch.own_stack.run(work)
    }

    /// Logs the stack that was captured last as that of a new site.
    pub fn log_site(&mut self, kind: SiteKind, fingerprint: u64, log: &mut Log) -> Option<()> {
        let Scratch { walker, branches, .. } = &mut *self.scratch;
        branches.log_site(walker, kind, fingerprint, &mut self.tables, log)
    }

    #[cold]
    fn forget_code(&mut self) {
        self.unloads = loader::unload_count();
        self.tables.codes.clear();
        self.scratch.walker.forget();
    }

    /// Unwinds from this very function, so that every preserved register is known, and keeps the frames
    /// from `caller` on. Nothing is cached, so each frame costs about a microsecond.
    #[cold]
    #[inline(never)]
    fn capture_with_all_registers(&mut self, caller: Caller, log: &mut Log) -> u64 {
        let Scratch { readable, walker, own_stack, .. } = &mut *self.scratch;
        let mut resolver = Resolver { tables: &mut self.tables, log, own_stack: None };
        let mut registers = arch::current_registers();
        own_stack.run(|| {
            let step = |pc: u64, registers: &mut _, memory: &mut ReadablePages| {
                let Some(object) = Object::containing(pc.wrapping_sub(1)) else {
                    return Step::Ended(if pc == 0 { StackEnd::Complete } else { StackEnd::GeneratedCode });
                };
                match codes::call_frame_info(&object).map(|info| info.step(pc, registers, memory)) {
                    None => Step::Ended(StackEnd::NoUnwindInfo),
                    Some(Step::Ended(end)) => Step::Ended(codes::true_end(end, pc)),
                    Some(step) => step,
                }
            };
            let mut last = Step::Returned;
            for _ in 0..MAX_OWN_FRAMES {
                if registers.sp() != caller.sp && last == Step::Returned {
                    last = step(registers.pc(), &mut registers, readable);
                }
            }
            if registers.sp() != caller.sp {
                // Keep at least the caller.
                let pc = readable.reread(caller.return_address_slot());
                let mut frames = [Ok((pc, resolver.code(pc)))].into_iter();
                return walker.replace(|| frames.next().unwrap_or(Err(StackEnd::BadFrame)));
            }
            walker.replace(|| -> Result<(u64, Code), StackEnd> {
                let pc = match last {
                    Step::Returned | Step::Interrupted
                        if Registers::is_signal_return(registers.pc(), &mut Unconfirmed) =>
                    {
                        let interrupted = registers.interrupted(readable);
                        last = interrupted.map_or(Step::Ended(StackEnd::BadFrame), |_| Step::Interrupted);
                        registers = interrupted.unwrap_or(registers);
                        // That code need not be in any module. Some of ours, which reports leave out, stands for it.
                        let pc = arch::call_on_stack as *const () as u64 + 1;
                        return Ok((pc, resolver.code(pc)));
                    }
                    Step::Returned => registers.pc(),
                    // Frames are known by the address after their instruction.
                    Step::Interrupted => registers.pc().wrapping_add(1),
                    Step::Ended(end) => return Err(end),
                };
                last = step(pc, &mut registers, readable);
                Ok((pc, resolver.code(pc)))
            })
        })
    }
}
