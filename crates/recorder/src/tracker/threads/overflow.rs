//! Recognises a stack overflow, under `--thread-stack` only. From outside it is a SIGSEGV like any other.
//!
//! Each thread gets an alternate signal stack, and the process a handler. The program goes on seeing and
//! setting its own action for SIGSEGV, which the handler then carries out.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use core::{mem, ptr};

use libc::{SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV};

use super::SharedEntry;
use crate::elf::Real;
use crate::os::arch::{self, Caller};
use crate::os::{pages, sys};
use crate::tracker::{environment, record, thread_state};

/// The program's own handler runs here too.
const SIGNAL_STACK_BYTES: usize = 1 << 20;
/// How far below the stack pointer a function may write: the red zone, and a probe of the next page.
const BELOW_POINTER_BYTES: u64 = 128 + 4096;
/// The largest guard that glibc makes by default.
const GUARD_BYTES: u64 = 64 << 10;
/// How far past the end of its stack one frame is taken to be able to move the stack pointer.
const MAX_FRAME_BYTES: u64 = 1 << 30;

static WATCHING: AtomicBool = AtomicBool::new(false);
static PROGRAM_HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static PROGRAM_FLAGS: AtomicI32 = AtomicI32::new(0);

/// Installs the handler, if `--thread-stack` was given. For the main thread to call once.
pub fn watch_process() {
    if environment::stack_size().is_some() {
        exchange_action(Some(kernel_action(None)));
        WATCHING.store(true, Release);
        super::own().entry.get().inspect(|entry| watch_thread(entry));
    }
}

/// Whether the program's action for signal `number` is kept here, and not by the kernel.
pub fn stands_in_for(number: c_int) -> bool {
    number == SIGSEGV && WATCHING.load(Acquire)
}

fn kernel_action(new: Option<&libc::sigaction>) -> libc::sigaction {
    type Sigaction = unsafe extern "C" fn(c_int, Option<&libc::sigaction>, &mut libc::sigaction) -> c_int;
    // SAFETY: that is its type, and zeros are a valid action.
    unsafe {
        let mut old = mem::zeroed();
        Real::Sigaction.get::<Sigaction>()(SIGSEGV, new, &mut old);
        old
    }
}

/// Returns the program's action for SIGSEGV, and replaces it if there is a `new` one. The kernel gets its
/// mask and flags, so they work as they would have.
pub fn exchange_action(new: Option<libc::sigaction>) -> libc::sigaction {
    let handler = fault_handler as *const () as usize;
    let ours = new.map(|new| libc::sigaction {
        sa_sigaction: handler,
        sa_flags: new.sa_flags | SA_ONSTACK | SA_SIGINFO,
        ..new
    });
    let previous = (PROGRAM_HANDLER.load(Acquire), PROGRAM_FLAGS.load(Relaxed));
    if let Some(new) = new {
        PROGRAM_FLAGS.store(new.sa_flags, Relaxed);
        PROGRAM_HANDLER.store(new.sa_sigaction, Release);
    }
    let mut old = kernel_action(ours.as_ref());
    if old.sa_sigaction == handler {
        (old.sa_sigaction, old.sa_flags) = previous;
    }
    old
}

/// Gives the calling thread a signal stack, if `--thread-stack` was given and it has none.
pub(super) fn watch_thread(entry: &SharedEntry) {
    if environment::stack_size().is_some()
        && sys::signal_stack().ss_flags & libc::SS_DISABLE != 0
        && let Some(start) = pages::map(SIGNAL_STACK_BYTES)
    {
        entry.signal_stack.store(start.as_ptr() as u64, Relaxed);
        // SAFETY: the mapping is new, and stays until `unwatch_thread` has taken it out of use.
        unsafe {
            sys::replace_signal_stack(Some(&libc::stack_t {
                ss_sp: start.as_ptr().cast(),
                ss_flags: 0,
                ss_size: SIGNAL_STACK_BYTES,
            }))
        };
    }
}

/// Frees the calling thread's signal stack, as it ends.
///
/// # Safety
/// `entry` must be the calling thread's own.
pub(super) unsafe fn unwatch_thread(entry: &SharedEntry) {
    let start = entry.signal_stack.swap(0, Relaxed) as *mut c_void;
    if start.is_null() {
        return;
    }
    let current = sys::signal_stack();
    if current.ss_sp == start {
        // SAFETY: this gives the kernel no stack.
        unsafe {
            sys::replace_signal_stack(Some(&libc::stack_t {
                ss_sp: ptr::null_mut(),
                ss_flags: libc::SS_DISABLE,
                ss_size: 0,
            }))
        };
    }
    if current.ss_flags & libc::SS_ONSTACK == 0 {
        // SAFETY: `watch_thread` mapped it for this thread, which is not on it and no longer will be.
        let _ = unsafe { rustix::mm::munmap(start, SIGNAL_STACK_BYTES) };
    }
}

arch::export_with_caller!(with [] fault_handler(3) => on_fault);

unsafe extern "C" fn on_fault(
    number: c_int,
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
    signal_frame: Caller,
) {
    // SAFETY: the kernel passes both, and a fault has an address.
    let (is_fault, address, interrupted) =
        unsafe { ((*info).si_code > 0, (*info).si_addr() as u64, &*context) };
    let overflowed = is_fault && note_overflow(address, interrupted, signal_frame);
    let (handler, flags) = (PROGRAM_HANDLER.load(Acquire), PROGRAM_FLAGS.load(Relaxed));
    // The kernel could not have run a handler that needs the stack which has just run out.
    if handler != SIG_DFL && handler != SIG_IGN && (!overflowed || flags & SA_ONSTACK != 0) {
        type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);
        // SAFETY: the program's handler. The kernel passes all three arguments to either form of one.
        unsafe { mem::transmute::<usize, Handler>(handler)(number, info, context) };
    } else if is_fault || handler != SIG_IGN {
        // SAFETY: zeros are the default action.
        kernel_action(Some(&unsafe { mem::zeroed() }));
        // A fault happens again on return, with the same effect. A signal that was sent must be sent again.
        if !is_fault {
            let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::SEGV);
        }
    }
}

/// TagIndex the thread's entry if the fault at `address` is in memory that its stack would have needed.
fn note_overflow(address: u64, context: &libc::ucontext_t, signal_frame: Caller) -> bool {
    let (thread, sp) = (super::own(), arch::interrupted_stack_pointer(context));
    let stack = thread.stack.get();
    // A pointer below the stack, in memory that can be read, is on a coroutine's stack. Or one large frame has
    // taken it past the guard, and then the fault is in the guard.
    let hit_guard = (stack.low.saturating_sub(GUARD_BYTES)..stack.low).contains(&address);
    let is_below = (stack.low.saturating_sub(MAX_FRAME_BYTES)..stack.low).contains(&sp)
        && (hit_guard || !sys::is_readable(sp as usize));
    let is_on_stack = is_below || (stack.low..stack.high).contains(&sp);
    let Some(entry) = thread.entry.get() else { return false };
    if !is_on_stack || !(sp.saturating_sub(BELOW_POINTER_BYTES)..stack.high).contains(&address) {
        // The program has recovered from any earlier overflow.
        entry.overflowed.store(0, Relaxed);
        return false;
    }
    super::store_own_name(entry);
    entry.peak_bytes.fetch_max(stack.high - address.max(stack.low), Relaxed);
    let site = thread_state::enter().and_then(|mut state| record::record_overflow(&mut state, signal_frame));
    entry.deepest_site.store(site.map_or(0, |site| u64::from(site.0) + 1), Relaxed);
    entry.deepest_bytes.store(stack.high - sp, Relaxed);
    thread.headroom_bytes.set(0);
    entry.overflowed.store(1, Release);
    true
}
