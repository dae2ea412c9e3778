//! What can go wrong with a profile.

use std::io;
use std::path::{Path, PathBuf};

/// A profile could not be made or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or directory could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// There is nothing at the path.
    #[error("there is no profile at {}; `memline run -o PROFILE -- PROGRAM` makes one", .0.display())]
    Missing(PathBuf),
    /// There is something else at the path.
    #[error("{} is not a memline profile, which is a directory made by `memline run`", .0.display())]
    NotAProfile(PathBuf),
    /// A new profile would mix with an old one.
    #[error("{} already exists; name another profile with -o, or replace it with --overwrite", .0.display())]
    Exists(PathBuf),
    /// Overwriting would destroy something that is no profile.
    #[error("{} is not a memline profile, or holds other files too, so it is not overwritten", .0.display())]
    NotReplaceable(PathBuf),
    /// Another `memline run` is writing the profile.
    #[error("{} is being written by a `memline run` that has not ended", .0.display())]
    InUse(PathBuf),
    /// A snapshot was asked of a profile whose programs are over, or run elsewhere.
    #[error("no process of {} is running on this machine; a finished profile needs no snapshot", .0.display())]
    NotRunning(PathBuf),
    /// A profile was given in the place of a snapshot.
    #[error("{} is no snapshot; only `memline snapshot` marks which blocks come later, and a copy does not", .0.display())]
    NoSnapshot(PathBuf),
    /// A live file could not be read for a snapshot.
    #[error("{0}")]
    Unreadable(String),
    /// A file is not as it was written.
    #[error("{} is damaged: {reason}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file comes from a later release.
    #[error("{} has format version {version}, which needs a newer memline", path.display())]
    TooNew {
        /// The file.
        path: PathBuf,
        /// The version of the format that the file states.
        version: u32,
    },
}

impl Error {
    /// Makes an [`Error::Io`] of a cause, for `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
