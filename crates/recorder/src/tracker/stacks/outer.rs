//! Lets `memline run` reach the files of a process that has other mounts or another root, as in a sandbox.
//!
//! The process may be gone, and its mounts with it, before `memline run` has heard of it. So it works out for itself
//! where each file is outside, and copies one that is nowhere outside into the live directory.

use core::ffi::CStr;
use core::fmt::Write;

use memline_process::mounts::{self, COPY_PREFIX, ROOT_LINK, TABLE_FILE, VIEW_LINK, View};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, Access, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

use crate::os::pages::{Pages, Text};
use crate::os::sys;
use crate::tracker::environment;
use crate::tracker::memory::Memory;

/// Room for some thousands of mounts. Only what is used takes memory.
const TABLE_BYTES: usize = 1 << 20;
const PATH_BYTES: usize = libc::PATH_MAX as usize;
/// A copy takes no more than one in so many of the free bytes, which the live files need.
const FREE_SPACE_DIVISOR: u64 = 4;

/// The mounts of this process and of `memline run`, which differ.
pub(super) struct Mounts {
    /// A table that could not be read is empty.
    tables: Pages<u8>,
    lengths: [usize; 2],
}

fn in_live_directory(name: &str) -> Option<Text> {
    let mut path = Text::for_path()?;
    path.push(&[environment::live_directory()?.to_bytes(), b"/", name.as_bytes()]).ok()?;
    Some(path)
}

impl Mounts {
    /// Reads them, unless this process sees the files that `memline run` does.
    pub(super) fn if_different() -> Option<Self> {
        let mut text = [0; 64];
        let length = fs::readlinkat_raw(CWD, in_live_directory(VIEW_LINK)?.as_c_str(), &mut text[..]).ok()?;
        let root = fs::stat(c"/").ok()?;
        let namespace = fs::stat(c"/proc/thread-self/ns/mnt").map_or(0, |status| status.st_ino);
        (View { namespace, root: [root.st_dev, root.st_ino] } != View::parse(&text[..length])?)
            .then_some(())?;

        let mut tables = Pages::new(2 * TABLE_BYTES)?;
        let (inner, outer) = tables.split_at_mut(TABLE_BYTES);
        let inner = sys::read_file(c"/proc/thread-self/mountinfo", inner);
        let outer = sys::read_file(in_live_directory(TABLE_FILE)?.as_c_str(), outer);
        let lengths = [inner, outer].map(|table| table.map_or(0, <[u8]>::len));
        Some(Self { tables, lengths })
    }

    /// Where `memline run` finds the file at `path`, unless that is the same path or there is no way.
    /// `identity` tells it from other files.
    pub(super) fn outer_path(&self, path: &CStr, identity: u64, memory: &Memory) -> Option<&'static [u8]> {
        let (file, mut buffer) = (sys::open_to_read(path)?, Pages::new(4 * PATH_BYTES)?);
        let (scratch, buffer) = buffer.split_at_mut(2 * PATH_BYTES);
        let Some((real_path, mount_id)) = place_of(&file, scratch) else {
            return memory.keep_bytes(
                under_root(path.to_bytes()).or_else(|| copy(&file, identity))?.as_c_str().to_bytes(),
            );
        };
        let tables = [&self.tables[..self.lengths[0]], &self.tables[TABLE_BYTES..][..self.lengths[1]]];
        match mounts::outer_path(real_path, mount_id, tables, buffer) {
            Some(outer) if outer == path.to_bytes() => None,
            Some(outer) => memory.keep_bytes(outer),
            None => memory
                .keep_bytes(under_root(real_path).or_else(|| copy(&file, identity))?.as_c_str().to_bytes()),
        }
    }
}

/// Where `memline attach` finds the file at `path`. It holds the process's root open, so that no thread waits for a copy.
fn under_root(path: &[u8]) -> Option<Text> {
    let (mut root, mut outer) = ([0; 64], Text::for_path()?);
    let length = fs::readlinkat_raw(CWD, in_live_directory(ROOT_LINK)?.as_c_str(), &mut root[..]).ok()?;
    outer.push(&[&root[..length], path]).ok().map(|()| outer)
}

/// The path of `file` without symbolic links, and the number of its mount.
fn place_of<'a>(file: &OwnedFd, buffer: &'a mut [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let ((real_path, details), mut link) = (buffer.split_at_mut(PATH_BYTES), Text::for_path()?);
    write!(link, "/proc/thread-self/fd/{}", file.as_raw_fd()).ok()?;
    let length = fs::readlinkat_raw(CWD, link.as_c_str(), &mut *real_path).ok()?;
    link.set(&[]).ok()?;
    write!(link, "/proc/thread-self/fdinfo/{}", file.as_raw_fd()).ok()?;
    let mut lines = sys::read_file(link.as_c_str(), details)?.split(|&byte| byte == b'\n');
    Some((&real_path[..length], lines.find_map(|line| line.strip_prefix(b"mnt_id:\t"))?))
}

/// The path of a copy of `file` in the live directory, which is made unless another process has made it.
fn copy(file: &OwnedFd, identity: u64) -> Option<Text> {
    let (status, mut path) = (fs::fstat(file).ok()?, in_live_directory(COPY_PREFIX)?);
    write!(path, "{identity:x}.{:x}", status.st_mtime).ok()?;
    if fs::access(path.as_c_str(), Access::EXISTS).is_ok() {
        return Some(path);
    }
    let (size_bytes, disk) = (status.st_size as u64, fs::statfs(environment::live_directory()?).ok()?);
    let room_bytes = disk.f_bavail.saturating_mul(disk.f_bsize as u64) / FREE_SPACE_DIVISOR;
    // To write past the limit would raise SIGXFSZ.
    (size_bytes <= room_bytes.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX))).then_some(())?;

    let mut partial = in_live_directory(COPY_PREFIX)?;
    write!(partial, "partial.{}.{}", sys::thread_id(), sys::now_ns()).ok()?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let copy = fs::open(partial.as_c_str(), flags, Mode::RUSR).ok()?;
    let fill = || {
        fs::fchmod(&copy, Mode::RUSR).ok()?;
        while fs::sendfile(&copy, file, None, 1 << 30).ok()? != 0 {}
        // A file with no build-id is known by its size and time.
        let time = Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ };
        fs::futimens(&copy, &Timestamps { last_access: time, last_modification: time }).ok()?;
        fs::renameat(CWD, partial.as_c_str(), CWD, path.as_c_str()).ok()
    };
    if fill().is_none() {
        let _ = fs::unlinkat(CWD, partial.as_c_str(), fs::AtFlags::empty());
        return None;
    }
    Some(path)
}
