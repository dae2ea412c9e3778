//! Starts a program with the recorder in it, and stands between it and the outside world unnoticed.

pub mod annotations;
mod launcher;
pub mod library;
mod program;
#[allow(unsafe_code)]
pub mod seccomp;
mod supervisor;
pub mod witness;

pub use launcher::Membership;
pub use program::Program;
pub use supervisor::{Outcome, Supervisor, allow_interruption};
