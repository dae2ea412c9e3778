//! `libmemline.so`: the library that `memline run` preloads into a program, and that a program may link.
//!
//! The library has layers, and no layer imports from one above it:
//!
//! | Layer | What it has |
//! |---|---|
//! | `exports` | The C symbols: the functions that are interposed, and those of `memline.h` |
//! | `leaks` | The scan for lost blocks |
//! | `sources`, `observers` | What hands out memory, and what listens to that: regions, traces and assertions |
//! | `tracker` | The core: thread states, stacks, sites, counters and the block index |
//! | `elf` | Loaded objects, their symbols, and patching |
//! | `os` | Architectures, system calls, pages and locks |
//!
//! The library must be safe to enter at any moment: before any initialiser, in a signal handler, in the child of a
//! threaded fork. So a lock is only waited for if its holder has blocked signals, or with a timeout. The library never
//! allocates from the heap, leaves `errno` alone, and keeps no descriptor or thread. When it runs out of anything it
//! skips the call and marks a blind spot in the live file. Without `memline run` that file is private memory, and no
//! stacks are taken.
//!
//! Without the `hooks` feature the crate is empty; the command line's build script turns it on. Unit tests have the
//! layers up to `tracker`, and interpose nothing.

#![cfg_attr(not(test), no_std)]
#![cfg(any(test, feature = "hooks"))]
#![cfg_attr(test, allow(dead_code, unused_imports, unused_macros, reason = "the upper layers are left out"))]

mod elf;
#[cfg(not(test))]
mod exports;
#[cfg(not(test))]
mod leaks;
#[cfg(not(test))]
mod observers;
mod os;
#[cfg(not(test))]
mod sources;
mod tracker;

/// What the tracker's [`Observers`](tracker::Observers) are.
#[cfg(not(test))]
type AllObservers = observers::Observers;
/// What the tracker's [`Sources`](tracker::Sources) are.
#[cfg(not(test))]
type AllSources = sources::Sources;
#[cfg(test)]
use tracker::testing::{NoObservers as AllObservers, NoSources as AllSources};

#[link(name = "c")]
unsafe extern "C" {}

/// A panic here is a bug in the recorder. Stop where a debugger shows it.
#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
