//! Gets the scan's signal to a thread, on a stack that can take it.
//!
//! The signal is the one with which glibc makes every thread change its user. No function of glibc's lets a program
//! block, ignore or catch that signal, and sending it needs no privilege. glibc's own handler ignores one that was queued.

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::tasks::SIGNAL;
use crate::os::{arch, sys};
use crate::tracker::process::Process;

/// Room for what the kernel saves of a thread that uses no matrix unit, and for the handler.
const SIGNAL_FRAME_BYTES: u64 = 8 << 10;

/// glibc's handler for the signal.
static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// The stack that the handler runs on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The one that the thread is on.
    OwnStack,
    /// The thread's alternate signal stack, if it has one.
    SignalStack,
}

impl Delivery {
    /// What suits a thread that may be on any stack. A runtime whose own stacks are too small for a signal, such as Go's,
    /// handles faults on alternate ones. In any other program an alternate stack may be too small, or long gone.
    pub fn of_program() -> Self {
        let [_, flags, ..] = sys::signal_action(libc::SIGSEGV);
        if flags & libc::SA_ONSTACK as usize == 0 { Self::OwnStack } else { Self::SignalStack }
    }

    /// Gives the signal to `handler` for good, since a thread that was given up may get the signal at any later time.
    pub fn install(self, handler: usize) {
        /// From `<asm/signal.h>`.
        const SA_RESTORER: usize = 0x0400_0000;
        let on_stack = if self == Self::SignalStack { libc::SA_ONSTACK } else { 0 };
        let flags = (libc::SA_SIGINFO | libc::SA_RESTART | on_stack) as usize | SA_RESTORER;
        let action = [handler, flags, arch::return_from_signal as *const () as usize, usize::MAX];
        let [old, ..] = sys::signal_action(SIGNAL);
        if old != handler {
            GLIBC_HANDLER.store(old, Release);
        }
        // SAFETY: the kernel reads one action, and the recorder is never unloaded.
        unsafe {
            arch::system_call(libc::SYS_rt_sigaction, [SIGNAL as usize, &raw const action as usize, 0, 8])
        };
    }
}

/// Whether `sp` is in the stack that some thread began on.
pub fn is_on_own_stack(process: &Process, sp: u64) -> bool {
    process.threads.running_stacks().any(|stack| stack.contains(&sp))
}

/// Whether a signal's frame fits below `sp`, as far as that is known. Beyond a stack lies a guard, or another block.
pub fn has_room(process: &Process, sp: u64) -> bool {
    let Some(lowest) = sp.checked_sub(SIGNAL_FRAME_BYTES) else { return true };
    let is_past_end = |stack: Range<u64>| stack.contains(&sp) && lowest < stack.start;
    let mapping = process.sources.mappings.range_at(sp);
    !(process.threads.running_stacks().chain(mapping).any(is_past_end)
        || process.blocks.last_in(lowest..=sp).is_some())
}

/// Sends the signal to thread `tid`, with `value`. An error comes back negated.
pub fn queue(tid: u32, value: usize) -> isize {
    // The kernel's `siginfo_t`: the signal and an error, the code, the sender and its user, and the value.
    let (pid, mut info) = (sys::process_id() as usize, [0; 16]);
    info[..4].copy_from_slice(&[SIGNAL as usize, libc::SI_QUEUE as u32 as usize, pid, value]);
    let arguments = [pid, tid as usize, SIGNAL as usize, &raw const info as usize];
    // SAFETY: the kernel reads one `siginfo_t`.
    unsafe { arch::system_call(libc::SYS_rt_tgsigqueueinfo, arguments) }
}

/// Has glibc handle a signal that is not the scan's.
///
/// # Safety
/// The arguments must be those that the kernel has given to a handler that is still running.
pub unsafe fn pass_to_glibc(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    type Handler = unsafe extern "C" fn(c_int, &libc::siginfo_t, &mut libc::ucontext_t);
    let handler = GLIBC_HANDLER.load(Acquire);
    if handler != libc::SIG_DFL && handler != libc::SIG_IGN {
        // SAFETY: glibc's handler takes these three, which the caller vouches for.
        unsafe { core::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
    }
}
