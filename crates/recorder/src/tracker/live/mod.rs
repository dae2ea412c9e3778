//! The writing side of the live file.

mod file;
mod writers;

pub use file::{LiveFile, RowFinder, RowId, SharedRow, Writer};
pub use writers::{EntrySupply, Log, RowSupply};
