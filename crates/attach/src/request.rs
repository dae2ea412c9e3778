//! What a process is asked to do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use memline_layout::requests::Verb;

/// A file or directory, by the paths that lead to it here and in the target, which may have other mounts.
#[derive(Clone, Debug)]
pub struct SharedPath {
    /// The path for this process.
    pub outer: PathBuf,
    /// The path for the target.
    pub inner: PathBuf,
}

/// What a process is asked to do.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// What the recorder is to do.
    pub verb: Verb,
    /// The recorder's file, as the target sees it. Without one, the recorder must be loaded already.
    pub library: Option<&'a Path>,
    /// The live directory, in which the answer comes too.
    pub live: &'a SharedPath,
    /// Whether to go on if the target has a seccomp filter that is not known to allow the recorder's calls.
    pub ignores_seccomp: bool,
    /// How long to look for a thread at a safe point.
    pub patience: Duration,
}
