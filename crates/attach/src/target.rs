//! A running process, as `/proc` shows it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use memline_process::status;
use rustix::io::Errno;

use crate::{Error, permission};

/// A running process.
pub struct Target {
    pid: u32,
    /// When it was forked, which tells it from a later process with its number.
    start_ticks: Option<String>,
}

/// The memory of one program of a process. It cannot be read after an exec.
pub(crate) struct Memory(File);

impl Target {
    /// The process that has the process or thread number `pid`, if there is one.
    pub fn find(pid: u32) -> Option<Self> {
        let pid = Self { pid, start_ticks: None }.status_number(pid, "Tgid:")? as u32;
        let start_ticks = Self { pid, start_ticks: None }.start_ticks();
        Some(Self { pid, start_ticks }).filter(Self::is_alive)
    }

    /// The process's number here.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The path of `name` in the process's directory of `/proc`.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// The contents of `name` in the process's directory of `/proc`.
    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path(name))
    }

    /// Whether any of its threads has yet to exit.
    pub fn is_alive(&self) -> bool {
        self.start_ticks() == self.start_ticks
            && (self.is_thread_alive(self.pid)
                || self.threads().into_iter().any(|tid| self.is_thread_alive(tid)))
    }

    fn is_thread_alive(&self, tid: u32) -> bool {
        self.state(tid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
    }

    fn start_ticks(&self) -> Option<String> {
        const FIELDS_AFTER_NAME: usize = 19;
        let text = self.read("stat").ok()?;
        Some(
            String::from_utf8_lossy(&text).rsplit_once(") ")?.1.split(' ').nth(FIELDS_AFTER_NAME)?.to_owned(),
        )
    }

    /// Its threads, oldest first.
    pub(crate) fn threads(&self) -> Vec<u32> {
        let entries = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// The `status` of its thread `tid`, or nothing.
    pub(crate) fn status(&self, tid: u32) -> Vec<u8> {
        self.read(&format!("task/{tid}/status")).unwrap_or_default()
    }

    /// The first number after `label` in that.
    pub(crate) fn status_number(&self, tid: u32, label: &str) -> Option<u64> {
        status::field(&self.status(tid), label)?.next()?.parse().ok()
    }

    /// The letter for the state of its thread `tid`.
    pub(crate) fn state(&self, tid: u32) -> Option<char> {
        status::field(&self.status(tid), "State:")?.next()?.chars().next()
    }

    /// Opens its memory, which takes the same right as tracing it.
    pub(crate) fn memory(&self) -> Result<Memory, Error> {
        // The first thread's file is empty once that thread has exited.
        let alive = self.threads().into_iter().filter(|&tid| self.is_thread_alive(tid));
        let open = |tid| File::options().read(true).write(true).open(self.path(&format!("task/{tid}/mem")));
        // A thread that is exiting loses its memory while it still seems alive.
        let is_exiting =
            |cause: &io::Error| matches!(Errno::from_io_error(cause), Some(Errno::SRCH | Errno::NOENT));
        let opened =
            alive.map(open).find(|opened| !opened.as_ref().is_err_and(is_exiting)).ok_or(Error::Gone)?;
        opened.map(Memory).map_err(|cause| self.explain("open the process's memory", cause))
    }

    /// The error for a failure to do `action`, which needs the right to trace.
    pub(crate) fn explain(&self, action: &'static str, cause: io::Error) -> Error {
        match cause.kind() {
            _ if !self.is_alive() => Error::Gone,
            io::ErrorKind::PermissionDenied => Error::Forbidden(permission::obstacle(&self.path(""))),
            _ => Error::Io(action, cause),
        }
    }

    /// Checks that its memory may be opened.
    pub fn check_access(&self) -> Result<(), Error> {
        self.memory().map(drop)
    }
}

impl Memory {
    pub(crate) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub(crate) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    /// Writes `bytes`, even to a page of code.
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all_at(bytes, address).map_err(Error::io("write to the process's memory"))
    }
}

impl memline_unwind::Memory for &Memory {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    unsafe fn reread(&self, address: u64) -> u64 {
        self.array(address).map_or(0, u64::from_ne_bytes)
    }
}
