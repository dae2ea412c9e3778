//! Puts the recorder, which this executable carries, where the dynamic loader can load it.
//!
//! The file stays after the run, since a daemon may go on starting programs.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use memline_layout::requests::FILE_PREFIX;
use rustix::fs::StatVfsMountFlags;

/// The recorder's file.
pub static LIBRARY: &[u8] = include_bytes!(env!("MEMLINE_RECORDER"));

/// The recorder's path, in the first place that will do.
pub fn extract() -> anyhow::Result<PathBuf> {
    let user = rustix::process::geteuid();
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let mut places: Vec<_> =
        shared.iter().map(|parent| parent.join(format!("memline-{}", user.as_raw()))).collect();
    if user.is_root() {
        // Root's processes may drop their privileges, and then cannot read its home or its own TMPDIR.
        places.swap(0, 1);
    }
    if let Some(cache) = cache {
        places.insert(if user.is_root() { places.len() } else { 0 }, cache.join("memline"));
    }
    let mut reasons = Vec::new();
    for place in places {
        match extract_to(&place) {
            Ok(path) => return Ok(path),
            Err(reason) => reasons.push(format!("{}: {reason:#}", place.display())),
        }
    }
    reasons.dedup();
    Err(anyhow!("there is no place for memline's library ({})", reasons.join("; ")))
}

/// The recorder's path in a hidden folder beside `profile`. A container with a read-only root may have no other
/// place that can be both written and run from.
pub(super) fn extract_beside(profile: &Path) -> anyhow::Result<PathBuf> {
    let directory = profile.with_file_name(format!(".memline-{}", rustix::process::geteuid().as_raw()));
    let path = extract_to(&directory).with_context(|| directory.display().to_string())?;
    fs::write(directory.join(".gitignore"), "*\n")?;
    Ok(path)
}

/// The recorder's path in `directory`, which is made if need be.
pub fn extract_to(directory: &Path) -> anyhow::Result<PathBuf> {
    // The loader splits its list at spaces and colons, and expands dollar signs.
    let is_expressible =
        directory.is_absolute() && !directory.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    ensure!(is_expressible, "LD_PRELOAD cannot name it");
    if !directory.exists() {
        fs::create_dir_all(directory)?;
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    let status = fs::symlink_metadata(directory)?;
    let is_private =
        status.is_dir() && status.uid() == rustix::process::geteuid().as_raw() && status.mode() & 0o022 == 0;
    ensure!(is_private, "another user could replace it");
    ensure!(
        !rustix::fs::statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
        "it is mounted noexec"
    );

    let path = directory.join(format!("{FILE_PREFIX}{:08x}.so", crc32fast::hash(LIBRARY)));
    if !fs::read(&path).is_ok_and(|found| found == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path).context("cannot rename it into place")?;
    }
    Ok(path)
}
