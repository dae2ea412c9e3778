//! The profile's directory and the files in it.

mod file_names;
mod messages;

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::file_names::{FIRST_GENERATION, JOB, MARK, RUN, rank_stem};
use self::file_names::{GENERATION_MARK, PARTIAL, is_ours, split_generation};
pub(crate) use self::file_names::{IMAGE, LIVE, NAMES, image_stem, stem};
use crate::live::LiveDirectory;
use crate::{Error, Image, Names, Run};

/// Keeps the profile, which has command lines and paths, from being committed by accident.
const IGNORE_FILE: &str = ".gitignore";
const IGNORE_ALL: &str = "# Made by memline, and not meant to be committed.\n*\n";

/// A directory that holds a profile.
#[derive(Clone)]
pub struct Store {
    path: PathBuf,
    generation: u32,
    /// The lock of a new profile, which keeps other runs out until it links to a live directory.
    pub(crate) claim: Option<Arc<File>>,
}

impl Store {
    /// Makes an empty profile at `path`. With `overwrite`, a profile that is there is removed first.
    pub fn create(path: &Path, overwrite: bool) -> Result<Self, Error> {
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(Error::io("create", parent))?;
        }
        let taken = || if overwrite { Error::InUse(path.to_owned()) } else { Error::Exists(path.to_owned()) };
        match fs::create_dir(path) {
            Ok(()) => {}
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(Error::io("create", path)(error));
            }
            Err(_) if !overwrite => return Err(taken()),
            Err(_) if !path.is_dir() => return Err(Error::NotReplaceable(path.to_owned())),
            Err(_) => {}
        }
        let claim = File::open(path).map_err(Error::io("read", path))?;
        // Some file systems have no locks.
        if matches!(claim.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(taken());
        }
        let store = Self { claim: Some(Arc::new(claim)), ..Self::at(path) };
        // Even a new directory may have been taken by now, by a run that overwrites.
        let names = store.file_names()?;
        if !overwrite && !names.is_empty() {
            return Err(taken());
        }
        store.check_replaceable(&names)?;
        store.remove(&names)?;
        Ok(store)
    }

    /// Opens the profile at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let store = Self::at(path);
        match store.file_names() {
            Ok(names) if names.iter().any(|name| is_ours(name)) => {
                Ok(store.of_generation(Self::latest_generation(&names)))
            }
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                Err(Error::Missing(store.path))
            }
            Err(Error::Io { action, path, cause }) if cause.kind() != ErrorKind::NotADirectory => {
                Err(Error::Io { action, path, cause })
            }
            _ => Err(Error::NotAProfile(store.path)),
        }
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path that is equal for the ranks of one job, and differs for another profile or generation. It names no file.
    pub fn identity(&self) -> Option<PathBuf> {
        Some(fs::canonicalize(&self.path).ok()?.join(self.file("", RUN).file_name()?))
    }

    /// A place for files in the profile's format that is not a profile.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), generation: FIRST_GENERATION, claim: None }
    }

    /// The files of `generation` in the same directory.
    pub fn of_generation(&self, generation: u32) -> Self {
        Self { generation, ..self.clone() }
    }

    /// The highest generation among the files called `names`.
    pub fn latest_generation(names: &[impl AsRef<str>]) -> u32 {
        names.iter().map(|name| split_generation(name.as_ref()).0).max().unwrap_or(FIRST_GENERATION)
    }

    /// Whether `name` is that of a file that is still being written.
    pub fn is_partial(name: &str) -> bool {
        name.starts_with('.') && name.ends_with(PARTIAL)
    }

    /// Whether it holds anything of `run`.
    pub fn has(&self, run: &Run) -> bool {
        [RUN, LIVE].iter().any(|extension| self.file(&run.stem(), extension).symlink_metadata().is_ok())
    }

    /// Whether rank `number` has joined it.
    pub fn has_rank(&self, number: u32) -> bool {
        self.file(&rank_stem(number), RUN).exists()
    }

    /// Stores a whole run at once.
    pub fn add(&self, mut run: Run, images: &[Image], names: &Names) -> Result<(), Error> {
        for image in images {
            self.write(&image_stem(image), IMAGE, image)?;
            run.image_files.push(image_stem(image));
        }
        self.write(&run.stem(), NAMES, names)?;
        self.write(&run.stem(), RUN, &run)
    }

    /// Checks that the files called `names` are all a profile's, and that no run is writing it.
    pub fn check_replaceable(&self, names: &[String]) -> Result<(), Error> {
        if !names.iter().all(|name| is_ours(name)) {
            return Err(Error::NotReplaceable(self.path.clone()));
        }
        match names.iter().filter_map(|name| self.linked_from(name)).any(|live| live.is_owned()) {
            true => Err(Error::InUse(self.path.clone())),
            false => Ok(()),
        }
    }

    /// Whether the run called `stem` is still at work on this machine.
    pub fn is_being_written(&self, stem: &str) -> bool {
        self.live_directory(stem).is_some_and(|live| live.is_owned())
    }

    /// Removes those of the files called `names` that are a profile's, and the live files that they link to.
    pub fn remove(&self, names: &[String]) -> Result<(), Error> {
        names.iter().filter(|name| is_ours(name)).try_for_each(|name| {
            if let Some(live) = self.linked_from(name).filter(|live| !live.is_owned() && !self.is_copy(live))
            {
                live.discard();
            }
            let path = self.path.join(name);
            fs::remove_file(&path).map_err(Error::io("remove", &path))
        })
    }

    fn linked_from(&self, name: &str) -> Option<LiveDirectory> {
        name.ends_with(LIVE)
            .then(|| LiveDirectory::open_inside(&fs::read_link(self.path.join(name)).ok()?))?
    }

    /// Whether this is a copy of the profile that `live` feeds, and that one is still waiting for its files.
    pub(crate) fn is_copy(&self, live: &LiveDirectory) -> bool {
        let identity = |path: &Path| fs::metadata(path).map(|status| (status.dev(), status.ino())).ok();
        live.profile().filter(|path| identity(path) != identity(&self.path)).is_some_and(|path| {
            let original = Self::at(&path);
            let names = original.file_names().unwrap_or_default();
            names
                .iter()
                .filter_map(|name| original.linked_from(name))
                .any(|other| other.path() == live.path())
        })
    }

    /// Has Git ignore the directory, unless that has its own rules. Git will do without, so failure is no error.
    pub(crate) fn ignore_in_git(&self) {
        let path = self.path.join(IGNORE_FILE);
        if File::create_new(&path).is_ok_and(|mut file| file.write_all(IGNORE_ALL.as_bytes()).is_err()) {
            let _ = fs::remove_file(path);
        }
    }

    /// Removes the directory if it has nothing but what [`Store::ignore_in_git`] wrote.
    pub(crate) fn remove_if_empty(&self) {
        let path = self.path.join(IGNORE_FILE);
        let is_ours = fs::read(&path).is_ok_and(|rules| rules == IGNORE_ALL.as_bytes());
        if is_ours && self.file_names().is_ok_and(|names| names.is_empty()) {
            let _ = fs::remove_file(path);
        }
        let _ = fs::remove_dir(&self.path);
    }

    /// The names in the directory, apart from Git's rules.
    pub fn file_names(&self) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(&self.path).map_err(Error::io("read", &self.path))?;
        let names = entries.map(|entry| entry.map(|entry| entry.file_name().to_string_lossy().into_owned()));
        let names = names.filter(|name| !name.as_ref().is_ok_and(|name| name == IGNORE_FILE));
        names.collect::<Result<_, _>>().map_err(Error::io("read", &self.path))
    }

    /// The names, without the extension, of the files that have `extension`, in order.
    pub fn stems(&self, extension: &str) -> Result<Vec<String>, Error> {
        let stem = |name: &String| {
            let (generation, name) = split_generation(name);
            (generation == self.generation).then_some(())?;
            Some(name.strip_suffix(extension)?.strip_suffix('.')?.to_owned())
        };
        // macOS leaves a `._NAME` beside each file that it copies.
        let mut stems: Vec<_> =
            self.file_names()?.iter().filter(|name| !name.starts_with('.')).filter_map(stem).collect();
        stems.sort();
        Ok(stems)
    }

    /// The path of the file with this `stem` and `extension`, in this generation.
    pub fn file(&self, stem: &str, extension: &str) -> PathBuf {
        self.path.join(match self.generation {
            FIRST_GENERATION => format!("{stem}.{extension}"),
            generation => format!("{generation}{GENERATION_MARK}{stem}.{extension}"),
        })
    }

    /// The live directory of the run called `stem`, if it is still there.
    pub(crate) fn live_directory(&self, stem: &str) -> Option<LiveDirectory> {
        LiveDirectory::open_inside(&fs::read_link(self.file(stem, LIVE)).ok()?)
    }
}
