//! Finds out whether an allocator that came with the program has handed out blocks before it could be patched.
//!
//! Other libraries' constructors run before the recorder's. An allocator's first call maps memory, and that hook starts the
//! recorder, so at most the call in progress is missed. The exception is an allocator that brings its own `mmap`.

use memline_layout::BlindSpot;
use memline_unwind::{RegisterSet, Registers};

use super::patching::is_mapping_code;
use crate::elf::{self, Object};
use crate::os::arch;
use crate::tracker::process::Process;
use crate::tracker::stacks;

/// An allocator's first call has no more frames than this between the hook and its own caller.
const MAX_FRAMES: usize = 64;

/// Marks `process` if blocks of the program's may have been missed. Only for the first hooked call, once files are patched.
#[inline(never)]
pub(super) fn check(process: &Process) {
    let registers = arch::current_registers();
    if process.own_stacks.run(|| has_unhooked_start() || is_in_programs_call(registers)) != Ok(false) {
        process.file.mark(BlindSpot::EarlyAllocation);
    }
}

/// Whether the executable's allocator may have served a library of the program's without calling any hook.
fn has_unhooked_start() -> bool {
    let is_programs = |object: Object| {
        let name = str::from_utf8(object.file_name()).unwrap_or_default();
        !(name.is_empty()
            || object.is_vdso()
            || is_recorder(object.range().start)
            || memline_runtimes::is_runtime_module(name))
    };
    let mut objects = elf::link_maps().filter_map(|map| Object::containing(map.inner_address()));
    elf::runtime().executable_has_malloc && !elf::runtime().sees_mappings && objects.any(is_programs)
}

fn is_recorder(address: u64) -> bool {
    elf::runtime().recorder.contains(address)
}

/// Whether the stack with these innermost `registers` is in an allocator that is about to return an uncounted block of the program's.
fn is_in_programs_call(registers: Registers) -> bool {
    let frames = core::iter::successors(Some(registers), |&inner| stacks::caller_of(inner)).take(MAX_FRAMES);
    let mut callers = frames.map(|frame| frame.pc()).skip_while(|&pc| !is_mapping_code(pc)).peekable();
    let Some((mut outermost, file)) =
        callers.peek().and_then(|&pc| Some((pc, Object::containing(pc)?.range())))
    else {
        return false;
    };
    while let Some(pc) = callers.next_if(|&pc| file.contains(pc)) {
        outermost = pc;
    }
    let Some(&caller) = callers.peek() else { return true };
    let is_constructor = elf::runtime().loader.contains(caller) && is_mapping_code(outermost);
    // libstdc++ takes its emergency pool before any library that needs it can run.
    let is_pool =
        Object::containing(caller).is_some_and(|object| object.file_name().starts_with(b"libstdc++"));
    !(is_constructor || is_pool || callers.any(is_recorder))
}
