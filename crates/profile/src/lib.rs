//! Profiles: what is stored, how it is stored, and how it is made from a program's live files.
//!
//! A profile is a [`Store`]: a directory with an [`Image`] for each process image, and a [`Run`] and
//! [`Names`] for each `memline run`. A [`Recording`] fills one while the program runs, and [`read`]
//! gives its contents back, finishing it first if the run could not. `docs/format.md` has the bytes.

#![forbid(unsafe_code)]

mod call_edges;
mod column;
mod container;
mod contents;
mod error;
mod identity;
mod image_encoder;
mod live;
mod model;
mod observations;
mod reading;
mod recording;
mod recovery;
mod snapshot;
pub mod store;
mod symbolizer;

pub use column::Column;
pub use contents::{Contents, Gap};
pub use error::Error;
pub use identity::identity;
pub use live::{Head, LiveDirectory, LiveName, LiveView, Neighbours, pid_namespace};
pub use memline_layout::Unwinding;
pub use memline_layout::{Api, BlindSpot, MAX_STACK_DEPTH, Misuse, PreloadBlocker};
pub use memline_unwind::StackEnd;
pub use model::*;
pub use observations::Observations;
pub use reading::{read, symbolize};
pub use recording::Recording;
pub use snapshot::{Snapshot, freeze};
pub use store::Store;
pub use symbolizer::Symbolizer;

/// Hears what slow work is under way, as a short phrase.
pub type Status<'a> = &'a (dyn Fn(&str) + Sync);
