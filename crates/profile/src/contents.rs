//! What reading a profile gives, besides its images.

use crate::{Names, Run};

/// Something that a profile should have and does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// This file was written and is gone.
    MissingFile(String),
    /// No record of `memline run` itself is there.
    NoRun,
    /// A run on this host never finished the profile, and its live files are not to be found.
    LiveFilesGone(String),
    /// A live file could not be read, for this reason.
    Unreadable(String),
    /// Descendants of the program were left, which may not have made their live files yet.
    Survivors,
}

/// A profile, apart from its images.
#[derive(Default)]
pub struct Contents {
    /// Each `memline run` that wrote to the profile.
    pub runs: Vec<Run>,
    /// The names of the addresses in the images.
    pub names: Names,
    /// What the profile lacks.
    pub gaps: Vec<Gap>,
    /// Whether this is one rank's part of a job, and the others were left out on purpose.
    pub is_excerpt: bool,
}
