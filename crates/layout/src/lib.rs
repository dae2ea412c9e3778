//! The live file, which the recorder inside a program writes and `memline` outside it reads.
//!
//! Each process image maps one *live file*: a [`Header`], then chunks that each have one writer and hold
//! [`Row`]s of counters, a log of [`Record`]s, or entries such as [`Span`]s. The file is consistent after
//! any single store, because counters only rise and a length is published after what it covers. A block that gets a label
//! is the exception: it enters its new row before it leaves the old one.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod words;

mod annotations;
mod blind_spot;
pub mod control;
mod devices;
mod file;
mod framework;
mod heap_allocator;
mod ids;
pub mod index;
mod kinds;
pub mod leaks;
mod misuse;
pub mod patches;
mod peak_source;
mod preload_blocker;
mod record;
mod regions;
pub mod requests;
mod site;
mod tally;
mod unwinding;

pub use annotations::{Annotation, Annotations};
pub use blind_spot::BlindSpot;
pub use devices::*;
pub use file::*;
pub use framework::Framework;
pub use heap_allocator::HeapAllocator;
pub use ids::*;
pub use kinds::*;
pub use misuse::Misuse;
pub use peak_source::PeakSource;
pub use preload_blocker::PreloadBlocker;
pub use record::*;
pub use regions::*;
pub use site::*;
pub use tally::*;
pub use unwinding::Unwinding;
