//! The lowest layer: architectures, system calls, pages and locks.

pub mod arch;
pub mod lock;
pub mod once;
pub mod page_map;
pub mod pages;
pub mod pidfd;
pub mod seccomp;
pub mod smaps;
pub mod sys;
mod thread_local;

pub(crate) use self::thread_local::zeroed_thread_local;
