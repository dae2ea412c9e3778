//! Finds the program, prepares its environment and starts it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::anyhow;
use memline_layout::{Annotations, PreloadBlocker};
use memline_process::environment::{DEFAULT_PATH, LIVE, PRELOAD};
use memline_process::preload;
use memline_profile::{Launch, LiveDirectory};
use rustix::process::Pid;

use super::library;
use crate::console;
use crate::os::{self, InheritedSignals};

/// The program cannot be run.
pub struct LaunchError {
    name: OsString,
    cause: io::Error,
}

impl LaunchError {
    /// Says so, and returns the exit status that env(1) would.
    pub fn report(self) -> u8 {
        console::error(&anyhow!("cannot run {}: {}", self.name.display(), self.cause));
        if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// A program that is ready to start.
pub struct Program<'a> {
    command: &'a [OsString],
    path: PathBuf,
    blocker: Option<PreloadBlocker>,
}

impl<'a> Program<'a> {
    /// Finds the program of `command`, so that a mistyped name does not cost the user an old profile.
    pub fn find(command: &'a [OsString]) -> Result<Self, LaunchError> {
        let name = &command[0];
        let path = locate(name).map_err(|cause| LaunchError { name: name.clone(), cause })?;
        Ok(Self { command, blocker: blocker_in(&path, true), path })
    }

    /// Arranges for `library` to be loaded, to write to `live` and to hear of `annotations`, unless that would harm the program.
    pub fn preload(
        mut self,
        library: anyhow::Result<PathBuf>,
        live: &Path,
        annotations: Annotations,
    ) -> Self {
        let library =
            library.or_else(|error| match LiveDirectory::open(live).and_then(|live| live.profile()) {
                Some(profile) => library::extract_beside(&profile)
                    .map_err(|last| anyhow!("{error}, nor beside the profile ({last:#})")),
                None => Err(error),
            });
        match library {
            _ if self.blocker.is_some_and(PreloadBlocker::forbids_preload) => {}
            Ok(library) => {
                super::annotations::point_at(&library, annotations);
                let mut list = library.into_os_string();
                if let Some(others) = std::env::var_os(PRELOAD) {
                    list.extend([OsStr::new(":"), &others]);
                }
                os::set_variable(PRELOAD, &list);
                os::set_variable(LIVE, live.as_os_str());
            }
            Err(error) => {
                console::error(&error.context("the program will run unseen"));
                self.blocker = Some(PreloadBlocker::LibraryOutOfReach);
            }
        }
        self
    }

    /// Starts it with the `signals` that memline was started with, and on a stack of `stack_bytes`.
    pub(super) fn start(
        self,
        signals: InheritedSignals,
        stack_bytes: Option<u64>,
    ) -> Result<(Launch, Pid), LaunchError> {
        // Orphans come to us, so we learn how they end, and whether any are left.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let mut command = Command::new(&self.path);
        command.arg0(&self.command[0]).args(&self.command[1..]);
        signals.give_to(&mut command);
        stack_bytes.into_iter().for_each(|bytes| os::limit_stack(&mut command, bytes));
        let at_ns = memline_sampler::now_ns();
        let child = command.spawn().map_err(|cause| LaunchError { name: self.command[0].clone(), cause })?;
        let (path, blocker) =
            (self.path.as_os_str().as_bytes().to_vec(), self.blocker.map_or(0, |blocker| blocker as u32));
        Ok((Launch { pid: child.id(), at_ns, path, blocker }, Pid::from_child(&child)))
    }
}

/// The file that `execvp` would run, or the error that it would give.
fn locate(name: &OsStr) -> io::Result<PathBuf> {
    let runnable = |path: PathBuf| {
        rustix::fs::access(&path, rustix::fs::Access::EXEC_OK)?;
        if path.is_file() { Ok(path) } else { Err(rustix::io::Errno::ACCESS.into()) }
    };
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let mut error = io::Error::new(ErrorKind::NotFound, "it is not in PATH");
    for directory in std::env::split_paths(&std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())) {
        match runnable(Path::new(".").join(directory).join(name)) {
            Ok(path) => return Ok(path),
            Err(denied) if denied.kind() == ErrorKind::PermissionDenied => error = denied,
            Err(_) => {}
        }
    }
    Err(error)
}

fn blocker_in(path: &Path, follow_script: bool) -> Option<PreloadBlocker> {
    let mode = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.mode();
    let mut head = Vec::new();
    // A file that may be run and not read can still be setuid.
    let file = File::open(path).ok();
    let _ = file.as_ref().map(|file| file.take(preload::HEAD_BYTES as u64).read_to_end(&mut head));
    match preload::interpreter(&head).filter(|_| follow_script) {
        Some(interpreter) => blocker_in(Path::new(OsStr::from_bytes(interpreter)), false),
        None => preload::blocker_in_file(path.as_os_str().as_bytes(), &head, mode, |bytes, offset| {
            file.as_ref().ok_or(std::io::ErrorKind::PermissionDenied)?.read_exact_at(bytes, offset)
        }),
    }
}
