//! The directory in which a run's processes make their live files.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use memline_layout::Header;
use memline_layout::control::{CONTROL_FILE, Control, Detail, Settings};
use memline_layout::patches::PLAN_DIRECTORY;
use memline_process::mounts::{ROOT_LINK, TABLE_FILE, VIEW_LINK, View};
use rustix::fs::{Access, Mode, OFlags, StatFs};
use rustix::io::Errno;

use super::neighbours;
use crate::Error;

pub(super) const PREFIX: &str = "memline-live-";
const PROFILE_LINK: &str = "profile";
const TMPFS: u32 = 0x0102_1994;
/// File systems on which a committed page of a mapped file can always be written again: ext4, XFS, tmpfs
/// and overlayfs. Those that copy on write, or live across a network, may fail later with SIGBUS.
const DEPENDABLE_FILE_SYSTEMS: [u32; 4] = [0xef53, 0x5846_5342, TMPFS, 0x794c_7630];
/// Enough for a million sites.
const WANTED_FREE_BYTES: u64 = 128 << 20;

/// A live file's name: its process, and when its image began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveName {
    /// When the image began.
    pub started_ns: u64,
    /// The process, by its number in its own namespace.
    pub pid: u32,
}

/// One run's live directory. Whoever holds its lock moves its files into the profile.
pub struct LiveDirectory {
    path: PathBuf,
    handle: File,
}

impl LiveDirectory {
    /// Where live directories go unless the user says otherwise.
    pub fn default_parent() -> PathBuf {
        let candidates = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
        // A container with a read-only root has only a small `/dev/shm`.
        let is_writable = |path: &&PathBuf| rustix::fs::access(*path, Access::WRITE_OK) != Err(Errno::ROFS);
        let best = candidates
            .iter()
            .find(|path| Self::is_good_parent(path))
            .or_else(|| candidates.iter().find(is_writable));
        best.unwrap_or(&candidates[0]).clone()
    }

    /// Whether the directory at `path` can be written, has room, and is on a file system that live files can depend on.
    pub fn is_good_parent(path: &Path) -> bool {
        let has_room =
            |status: &StatFs| status.f_bavail.saturating_mul(status.f_bsize as u64) >= WANTED_FREE_BYTES;
        rustix::fs::access(path, Access::WRITE_OK).is_ok()
            && rustix::fs::statfs(path).is_ok_and(|status| {
                DEPENDABLE_FILE_SYSTEMS.contains(&(status.f_type as u32)) && has_room(&status)
            })
    }

    /// Makes a new one under `parent`, and owns it. Its control block gives the recorder its `settings`.
    ///
    /// It lies inside a directory that others cannot list, under a name that they cannot guess. So root
    /// can open it to all users, which its processes need once they have dropped their privileges.
    pub fn create(parent: &Path, settings: Settings) -> Result<Self, Error> {
        let resolved = fs::create_dir_all(parent).and_then(|()| fs::canonicalize(parent));
        Self::create_in(&resolved.map_err(Error::io("make a directory for live files in", parent))?, settings)
    }

    /// As [`LiveDirectory::create`], under a `parent` that exists and whose absolute path is to be used as it stands.
    pub fn create_in(parent: &Path, settings: Settings) -> Result<Self, Error> {
        let modes = if rustix::process::geteuid().is_root() { [0o711, 0o1733] } else { [0o700, 0o700] };
        let create = || {
            let outer = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
            fs::set_permissions(&outer, Permissions::from_mode(modes[0]))?;
            let inner = tempfile::Builder::new().prefix("").rand_bytes(16).tempdir_in(&outer)?;
            fs::set_permissions(&inner, Permissions::from_mode(modes[1]))?;
            let handle = File::open(&inner)?;
            handle.lock()?;
            // On a full disk the program must still run. A recorder that finds no control block says so.
            let _ = publish(&inner.path().join(CONTROL_FILE), &Control::encode(settings));
            // Without this, only the files of a process with other mounts go unnamed.
            let _ = describe_mounts(inner.path());
            let _ = outer.keep();
            Ok(Self { path: inner.keep(), handle })
        };
        create().map_err(Error::io("make a directory for live files in", parent))
    }

    /// Opens the one at `path`, if that is one.
    pub fn open(path: &Path) -> Option<Self> {
        let is_ours = Self::is_path_of_one(path) && path.is_dir();
        is_ours.then(|| File::open(path).ok())?.map(|handle| Self { path: path.to_owned(), handle })
    }

    /// Whether `path` has the form of a live directory's.
    pub fn is_path_of_one(path: &Path) -> bool {
        path.parent()
            .and_then(|cover| cover.file_name()?.to_str())
            .is_some_and(|name| name.starts_with(PREFIX))
    }

    /// Opens the one whose [cover](Self::cover) is at `path`, if we may list that.
    pub(crate) fn open_inside(path: &Path) -> Option<Self> {
        path.file_name()?.to_str().filter(|name| name.starts_with(PREFIX))?;
        fs::read_dir(path).ok()?.flatten().find_map(|entry| Self::open(&entry.path()))
    }

    /// The directory around it. Others may learn this path, which keeps the name secret.
    pub(crate) fn cover(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Notes which profile it feeds, for whoever knows only a process.
    pub(crate) fn link_to_profile(&self, profile: &Path) {
        let _ = fs::canonicalize(profile).and_then(|path| symlink(path, self.path.join(PROFILE_LINK)));
    }

    /// The profile that it feeds.
    pub fn profile(&self) -> Option<PathBuf> {
        Self::profile_at(&self.path)
    }

    /// The profile that the one at `path` feeds.
    pub fn profile_at(path: &Path) -> Option<PathBuf> {
        fs::read_link(path.join(PROFILE_LINK)).ok()
    }

    /// Takes the lock, unless a `memline run` or another reader has it.
    pub(crate) fn try_own(&self) -> bool {
        self.handle.try_lock().is_ok()
    }

    /// Whether a `memline run` or a reader has the lock. Any number may ask at once.
    pub fn is_owned(&self) -> bool {
        self.handle.try_lock_shared().is_err()
    }

    /// Whether it is on a disk that no other machine can be using.
    pub(crate) fn is_local(&self) -> bool {
        rustix::fs::fstatfs(&self.handle)
            .is_ok_and(|status| DEPENDABLE_FILE_SYSTEMS.contains(&(status.f_type as u32)))
    }

    /// Whether its files are in memory that the kernel cannot reclaim without swap.
    pub fn is_in_memory(&self) -> bool {
        rustix::fs::fstatfs(&self.handle).is_ok_and(|status| status.f_type as u32 == TMPFS)
    }

    /// Asks every recorder of the run to keep no more than `detail`, which must be less than they were last asked for.
    pub fn ask_to_give_way(&self, detail: Detail) -> Result<(), Error> {
        self.write_control(Control::GIVE_WAY_OFFSET, detail as u64)
    }

    /// Tells every recorder of the run how many more `bytes` its cgroup can be charged, or 0 if there is no limit.
    pub fn tell_room(&self, bytes: u64) -> Result<(), Error> {
        self.write_control(Control::ROOM_OFFSET, bytes)
    }

    /// Has no further process of the run start to record.
    pub fn announce_leaving(&self) -> Result<(), Error> {
        self.write_control(Control::LEAVING_OFFSET, 1)
    }

    /// Tells a process with other mounts that this one reaches its root by the path `root`.
    pub fn link_to_root(&self, root: &Path) -> Result<(), Error> {
        symlink(root, self.path.join(ROOT_LINK)).map_err(Error::io("write", &self.path))
    }

    /// Gives the image called `name` a new `epoch`, so that its later blocks get new sites.
    pub(crate) fn begin_epoch(&self, name: LiveName, epoch: u64) -> Result<(), Error> {
        write_word(&self.file(name), Header::EPOCH_OFFSET, epoch)
    }

    fn write_control(&self, offset: u64, word: u64) -> Result<(), Error> {
        write_word(&self.path.join(CONTROL_FILE), offset, word)
    }

    /// The live files in it, oldest first.
    pub fn names(&self) -> Result<Vec<LiveName>, Error> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (pid, started_ns) = name.to_str()?.split_once('-')?;
            entry.file_type().ok()?.is_file().then_some(())?;
            Some(LiveName { started_ns: started_ns.parse().ok()?, pid: pid.parse().ok()? })
        };
        let entries = fs::read_dir(&self.path).map_err(Error::io("read", &self.path))?;
        let mut names: Vec<_> = entries.flatten().filter_map(parse).collect();
        names.sort();
        Ok(names)
    }

    /// The path of one of them.
    pub fn file(&self, name: LiveName) -> PathBuf {
        self.path.join(format!("{}-{}", name.pid, name.started_ns))
    }

    /// Removes the directory if it is empty, and says whether it is gone.
    pub(crate) fn remove_if_empty(&self) -> bool {
        let _ = fs::remove_dir(&self.path);
        let _ = fs::remove_dir(self.cover());
        !self.path.exists()
    }

    /// Removes it with its files.
    pub fn discard(self) {
        neighbours::leave(&self);
        let _ = fs::remove_dir_all(self.path.join(PLAN_DIRECTORY));
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
        self.remove_if_empty();
    }
}

fn write_word(path: &Path, offset: u64, word: u64) -> Result<(), Error> {
    // The program may have put something else in its place.
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let write = || {
        File::from(rustix::fs::open(path, flags, Mode::empty())?).write_all_at(&word.to_ne_bytes(), offset)
    };
    write().map_err(Error::io("write", path))
}

/// Tells the processes in the live `directory` where this one's paths lead.
fn describe_mounts(directory: &Path) -> std::io::Result<()> {
    const PATH_FIELDS: usize = 5;
    let (root, namespace) =
        (fs::metadata("/")?, fs::metadata("/proc/self/ns/mnt").map_or(0, |status| status.ino()));
    symlink(View { namespace, root: [root.dev(), root.ino()] }.to_string(), directory.join(VIEW_LINK))?;
    // The later fields have the mounts' options, which may name users and servers.
    let paths =
        |line: &[u8]| line.split(|&byte| byte == b' ').take(PATH_FIELDS).collect::<Vec<_>>().join(&b' ');
    let table: Vec<_> = fs::read("/proc/self/mountinfo")?.split(|&byte| byte == b'\n').map(paths).collect();
    publish(&directory.join(TABLE_FILE), &table.join(&b'\n'))
}

/// Writes a file that processes can still read once they run as another user.
pub(super) fn publish(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o644).open(path)?;
    // The umask may have taken bits away.
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(contents)
}
