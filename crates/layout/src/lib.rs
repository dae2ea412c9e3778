//! What the recorder inside a program and `memline` outside it must agree on.
//!
//! Each process image maps one *live file*: a [`Header`], then chunks that each have one writer and hold
//! [`Row`]s of counters, a log of [`Record`]s, or entries such as [`Span`]s. The file is consistent after
//! any single store, because counters only rise and a length is published after what it covers.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod words;

mod blind_spot;
pub mod csv;
mod devices;
pub mod environment;
mod file;
mod ids;
pub mod index;
pub mod kept;
mod kinds;
mod logs;
pub mod mounts;
mod obstacle;
pub mod pool;
mod record;
mod regions;
pub mod runtimes;
pub mod secrets;
pub mod status;

pub use blind_spot::BlindSpot;
pub use devices::*;
pub use file::*;
pub use ids::*;
pub use kinds::*;
pub use logs::*;
pub use obstacle::Obstacle;
pub use record::*;
pub use regions::*;
