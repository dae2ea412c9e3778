//! The roots that one thread has: its registers, the live part of its stack, and its thread-local storage.

use core::ops::Range;

use memline_unwind::{RegisterSet, Registers};

use crate::elf::{self, AddressRange, Real};
use crate::os::arch::{self, SystemCall};
use crate::os::pages::Zeroable;
use crate::os::sys;
use crate::tracker::{stacks, threads};

/// glibc's `exit` is no longer than this.
const MAX_EXIT_BYTES: u64 = 128;

/// What a thread has said of itself.
#[derive(Clone, Copy)]
pub struct ThreadRoots {
    /// The thread's number.
    pub tid: u32,
    /// Its general registers.
    pub registers: [u64; 32],
    /// The lowest address that its frames may be using.
    pub live_from: u64,
    /// Whether it may be on a stack that lies inside its own, with suspended frames below.
    pub may_be_nested: bool,
    /// Its own stack, or nothing if that is not known. The thread may be on another.
    pub stack: AddressRange,
    /// Its alternate signal stack, or nothing.
    pub signal_stack: AddressRange,
    /// Where the kernel has saved its vector registers, or nothing if those are dead.
    pub vectors: AddressRange,
    /// Its `pthread_t`.
    pub descriptor: u64,
}

// SAFETY: integers, and a `bool`.
unsafe impl Zeroable for ThreadRoots {}

impl ThreadRoots {
    fn new(registers: [u64; 32], live_from: u64, signal_stack: libc::stack_t, vectors: Range<u64>) -> Self {
        let start = signal_stack.ss_sp as u64;
        let signal_stack = AddressRange::from(start..start + signal_stack.ss_size as u64);
        Self {
            tid: sys::thread_id(),
            registers,
            live_from,
            stack: threads::own_stack_range().into(),
            may_be_nested: signal_stack.contains(live_from) || threads::may_be_in_inner_stack(live_from),
            signal_stack,
            vectors: vectors.into(),
            // SAFETY: it only reads the thread pointer.
            descriptor: unsafe { libc::pthread_self() },
        }
    }

    /// The calling thread, whose signal handler has `context`.
    pub fn interrupted(context: &libc::ucontext_t) -> Self {
        // The calling convention keeps no vector across a call, and what is left in them would hide leaks.
        let vectors = if SystemCall::may_be_in(context) { 0..0 } else { arch::saved_vectors(context) };
        let live_from = arch::interrupted_stack_pointer(context) - arch::RED_ZONE_BYTES;
        Self::new(arch::saved_registers(context), live_from, context.uc_stack, vectors)
    }

    /// The calling thread, as it was when the program called the recorder or `exit`. A frame of the recorder's, which is
    /// still live, has `registers`. The frames in between are left out, since their unused slots have stale pointers.
    pub fn calling(mut registers: Registers) -> Self {
        let is_exit = |pc: u64| pc.wrapping_sub(Real::Exit.address() as u64) < MAX_EXIT_BYTES;
        registers = leave_own(registers);
        // `exit` runs its handlers from one further function.
        let exit = stacks::caller_of(registers).filter(|outer| is_exit(outer.pc()));
        registers = exit.and_then(stacks::caller_of).map_or(registers, leave_own);
        let mut preserved = [0; 32];
        preserved.iter_mut().zip(registers.preserved()).for_each(|(place, value)| *place = value);
        preserved[31] = registers.sp();
        Self::new(preserved, registers.sp(), sys::signal_stack(), 0..0)
    }
}

/// The first frame outside the recorder, from the one with `registers` outward.
fn leave_own(mut registers: Registers) -> Registers {
    let is_own = |pc: u64| elf::runtime().recorder.contains(pc);
    while let Some(outer) = is_own(registers.pc()).then(|| stacks::caller_of(registers)).flatten() {
        registers = outer;
    }
    registers
}

/// The static thread-local storage and the descriptor of the thread with the `pthread_t` `descriptor`.
pub fn storage_of(descriptor: u64) -> Range<u64> {
    let (mut bytes, mut alignment) = (0, 0);
    // SAFETY: that is its type. It only stores two sizes that the loader has settled.
    unsafe {
        if let Some(get) = Real::StaticStorageInfo.get::<Option<unsafe extern "C" fn(&mut u64, &mut u64)>>() {
            get(&mut bytes, &mut alignment);
        }
    }
    arch::thread_storage(descriptor, descriptor_bytes(), bytes)
}

/// The size of glibc's `struct pthread`, which it tells debuggers from 2.34.
pub fn descriptor_bytes() -> u64 {
    // SAFETY: the symbol is a constant of that type.
    let told = unsafe { Real::DescriptorBytes.get::<Option<&u32>>() };
    told.map_or(arch::OLD_DESCRIPTOR_BYTES, |&bytes| bytes.into())
}
