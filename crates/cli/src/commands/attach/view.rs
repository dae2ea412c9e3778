//! Finds places that both memline and a running process can reach, though that may be in a container.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use memline_attach::{SharedPath, Target};
use memline_profile::LiveDirectory;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::launch::library;

/// The directories that nearly every file system has for passing files.
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The files as a process sees them. Paths into that view work for as long as this is kept, even once the process has ended.
pub(super) struct View {
    root: OwnedFd,
    /// Whether the process has our own mounts and root.
    is_ours: bool,
    opened: Vec<OwnedFd>,
}

fn path_of(descriptor: &OwnedFd) -> PathBuf {
    // Other commands follow this path too, so it does not go through `/proc/self`.
    let own = fs::canonicalize("/proc/self").unwrap_or_else(|_| "/proc/self".into());
    own.join(format!("fd/{}", descriptor.as_raw_fd()))
}

impl View {
    pub(super) fn of(target: &Target) -> anyhow::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(target.path("root"), flags, Mode::empty())
            .context("cannot open the process's root")?;
        let identity = |path: PathBuf| fs::metadata(path).map(|status| (status.dev(), status.ino())).ok();
        let is_same = |name| identity(target.path(name)) == identity(Path::new("/proc/self").join(name));
        Ok(Self { root, is_ours: is_same("root") && is_same("ns/mnt"), opened: Vec::new() })
    }

    /// Our path for the process's root, if that is not ours.
    pub(super) fn foreign_root(&self) -> Option<PathBuf> {
        (!self.is_ours).then(|| path_of(&self.root))
    }

    /// Our path for the process's file at the absolute path `inner`, which has no symbolic links.
    pub(super) fn outer(&self, inner: &Path) -> PathBuf {
        self.foreign_root()
            .map_or(inner.to_owned(), |root| root.join(inner.strip_prefix("/").unwrap_or(inner)))
    }

    /// The directory that the process has at `inner`.
    fn directory(&mut self, inner: &Path) -> anyhow::Result<SharedPath> {
        let context = || inner.display().to_string();
        if self.is_ours {
            let outer =
                fs::create_dir_all(inner).and_then(|()| fs::canonicalize(inner)).with_context(context)?;
            return Ok(SharedPath { inner: outer.clone(), outer });
        }
        // A symbolic link there must not lead to one of our own directories.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = rustix::fs::openat2(&self.root, inner, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        let opened = opened.with_context(context)?;
        let outer = path_of(&opened);
        self.opened.push(opened);
        Ok(SharedPath { outer, inner: Path::new("/").join(inner) })
    }

    /// Where the live directory is to be made: in the `chosen` directory of the process's, or else in the best that it has.
    pub(super) fn live_parent(&mut self, chosen: Option<&Path>) -> anyhow::Result<SharedPath> {
        if let Some(chosen) = chosen {
            return self.directory(chosen).context("cannot use the --live-dir");
        }
        // Another user cannot reach our own `$TMPDIR`.
        let usable = Vec::from_iter(TEMPORARY.iter().filter_map(|path| self.directory(path.as_ref()).ok()));
        let is_writable =
            |place: &&SharedPath| rustix::fs::access(&place.outer, rustix::fs::Access::WRITE_OK).is_ok();
        let best = usable
            .iter()
            .find(|place| LiveDirectory::is_good_parent(&place.outer))
            .or(usable.iter().find(is_writable));
        best.cloned().context("the process has no /tmp, /var/tmp or /dev/shm to write in; name one of its directories with --live-dir")
    }

    /// Writes the recorder where the process can load it, and returns the process's path for it. `chosen` is tried last.
    pub(super) fn place_library(&mut self, chosen: Option<&Path>) -> anyhow::Result<PathBuf> {
        let (folder, mut reasons) = (format!("memline-{}", rustix::process::geteuid().as_raw()), Vec::new());
        for parent in TEMPORARY.iter().map(Path::new).chain(chosen) {
            let placed = self.directory(parent).and_then(|SharedPath { outer, inner }| {
                let file = library::extract_to(&outer.join(&folder))
                    .with_context(|| parent.display().to_string())?;
                Ok(inner.join(&folder).join(file.file_name().unwrap_or_default()))
            });
            match placed {
                Ok(path) => return Ok(path),
                Err(reason) => reasons.push(format!("{reason:#}")),
            }
        }
        Err(anyhow!(
            "the process has no place for memline's library ({}); name one with --live-dir",
            reasons.join("; ")
        ))
    }
}
