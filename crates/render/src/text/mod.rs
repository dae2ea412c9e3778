//! The text report, and the shorter summary that `run` prints.
//!
//! The text is styled with ANSI codes, which the caller's stream strips where they are not wanted.

mod breakdown;
pub mod check;
mod costs;
mod devices;
pub mod diff;
mod entries;
mod failures;
mod footprint;
pub mod frames;
mod job;
mod kill;
mod leaks;
mod overview;
mod page;
mod regions;
mod report;
mod sites;
mod summary;
mod timeline;
pub mod top;
mod tree;
mod warnings;

pub use self::page::{Page, Screen};
pub use self::report::{Options, View, report};
pub use self::summary::summary;
