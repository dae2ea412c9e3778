//! The functions that this library exports in place of the C and C++ runtimes'.
//!
//! Each forwards to the real function, and holds no thread state while it does.

mod clear_refs;
mod endings;
mod exec;
mod inner_mappings;
mod kills;
mod late_operators;
mod libc_names;
mod libraries;
mod lifecycle;
mod lsan;
mod malloc;
mod mapping_events;
mod mappings;
mod operators;
mod requests;
mod sdk;
mod shell;
mod signals;
mod syscall;
mod threads;
mod tools;
