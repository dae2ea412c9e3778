//! The reading side of the live files.
//!
//! They are read with `pread` and never mapped, and nothing in them is trusted: the program can
//! overwrite or truncate its own.

mod chunks;
mod directory;
mod folding;
mod log;
mod neighbours;
mod perf_map;
pub mod pid_namespace;
mod presence;
mod python;
mod python_scopes;
mod reader;
mod regions;
mod requests;
mod rows;
mod scans;
mod sites;
mod tallies;
mod threads;
mod users;
mod view;

pub use directory::{LiveDirectory, LiveName};
pub use neighbours::Neighbours;
pub(crate) use presence::oversees;
pub(crate) use reader::{LiveReader, Progress};
pub(crate) use users::Users;
pub use view::{Head, LiveView};

/// Part of a live file makes no sense.
struct Overwritten;

impl From<std::io::Error> for Overwritten {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}
