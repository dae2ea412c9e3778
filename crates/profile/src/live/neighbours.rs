//! How the ranks of a job that share a machine find each other's live files.
//!
//! Each links to its live directory from one meeting place beside them, which stays off the shared file system.

use std::fs::{self, DirBuilder, File};
use std::hash::BuildHasher;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

use super::LiveDirectory;
use super::directory::PREFIX;
use crate::Run;

/// A link from a live directory to its meeting place.
const BACK_LINK: &str = "neighbours";
/// A rank that ends removes the place if it is empty, perhaps just as another arrives.
const MAX_ATTEMPTS: usize = 8;

/// The runs that watch one machine for one profile.
pub struct Neighbours {
    own: PathBuf,
    /// The meeting place. Whoever holds its lock watches for all.
    place: Option<(PathBuf, File)>,
}

impl Neighbours {
    /// The neighbours of `run`, which has its live files in `live`. A run that is no rank, or cannot meet others, is alone.
    /// `profile` is the [identity](crate::Store::identity) of their profile.
    pub fn meet(live: &LiveDirectory, profile: Option<PathBuf>, run: &Run) -> Self {
        let join = || {
            let user = rustix::process::geteuid().as_raw();
            let profile = profile?;
            let outer = live.path().parent()?;
            let key = FxBuildHasher.hash_one((user, &run.host, profile));
            let place = outer.with_file_name(format!("{PREFIX}node-{key:016x}"));
            symlink(&place, live.path().join(BACK_LINK)).ok()?;
            (0..MAX_ATTEMPTS).find_map(|_| {
                let _ = DirBuilder::new().mode(0o700).create(&place);
                let status = fs::symlink_metadata(&place).ok()?;
                (status.is_dir() && status.uid() == user).then_some(())?;
                symlink(live.path(), place.join(outer.file_name()?)).ok()
            })?;
            File::open(&place).ok().map(|handle| (place, handle))
        };
        Self { own: live.path().to_owned(), place: run.rank.and_then(|_| join()) }
    }

    /// Whether this run is the one to watch. Once it is, it stays so until it ends.
    pub fn take_watch(&self) -> bool {
        self.place.as_ref().is_none_or(|(_, handle)| handle.try_lock().is_ok())
    }

    /// Whether this run has no meeting place, and so will never have a neighbour.
    pub fn is_alone(&self) -> bool {
        self.place.is_none()
    }

    /// How many runs there are, this one included.
    pub fn count(&self) -> usize {
        self.place.as_ref().and_then(|(place, _)| fs::read_dir(place).ok()).map_or(1, Iterator::count).max(1)
    }

    /// The live directory of each, this run's included.
    pub fn directories(&self) -> impl Iterator<Item = LiveDirectory> {
        let paths = match &self.place {
            Some((place, _)) => fs::read_dir(place)
                .into_iter()
                .flatten()
                .flatten()
                .flat_map(|entry| fs::read_link(entry.path()))
                .collect(),
            None => vec![self.own.clone()],
        };
        paths.into_iter().filter_map(|path| LiveDirectory::open(&path))
    }
}

/// Takes `live` out of its meeting place, and removes that if it was the last.
pub(super) fn leave(live: &LiveDirectory) {
    let outer = live.path().parent().unwrap_or(Path::new(""));
    if let (Ok(place), Some(name)) = (fs::read_link(live.path().join(BACK_LINK)), outer.file_name())
        && fs::remove_file(place.join(name)).is_ok()
    {
        let _ = fs::remove_dir(place);
    }
}
