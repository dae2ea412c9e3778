//! The functions that this library exports in place of the C and C++ runtimes'.
//!
//! Each forwards to the real function, and holds no slot while it does.

mod endings;
mod exec;
mod kills;
mod late_operators;
mod libraries;
mod lifecycle;
mod malloc;
mod mapping_events;
mod mappings;
mod operators;
mod pidfd;
mod shell;
mod signals;
mod syscall;
mod target;
mod threads;

pub use malloc::is_malloc_ours;
pub use mappings::is_overwritten;
pub use shell::quote;
