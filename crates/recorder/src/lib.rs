//! `libmemline.so`: the library that `memline run` preloads into a program, and that a program may link.
//!
//! A call enters through [`hooks`], takes its thread's [`slot`], has its call stack captured by
//! [`stacks`], and is counted by [`accounts`] in the process's [`live`] file. [`sdk`] has the functions of
//! `memline.h`. Without `memline run` the file is private memory, and no stacks are taken.
//!
//! The library must be safe to enter at any moment: before any initialiser, in a signal handler,
//! in the child of a threaded fork. So the heap's hooks take no lock, and the others only with signals
//! held back. It never allocates from the heap, leaves `errno` alone, and keeps no descriptor or thread.
//! When it runs out of anything it skips the call and marks a blind spot in the live file.
//!
//! Without the `hooks` feature the crate is empty; the command line's build script turns it on.

#![no_std]
#![cfg(feature = "hooks")]

mod accelerators;
mod accounts;
mod arch;
mod environment;
mod hooks;
mod keyed;
mod live;
mod loader;
mod lock;
mod memory;
mod pages;
mod process;
mod resident;
mod sdk;
mod slot;
mod stacks;
mod sys;
mod thread;
mod threads;

#[link(name = "c")]
unsafe extern "C" {}

/// A panic here is a bug in the recorder. Stop where a debugger shows it.
#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
