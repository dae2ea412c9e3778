//! Finds the profile of a running process, and the running processes of a profile.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use memline_attach::Target;
use memline_profile::{LiveDirectory, LiveName, LiveView};

/// The files that process `pid` has mapped, by its own paths, each with whether any of it is code. One may come several times.
pub fn mapped_files(pid: u32) -> std::io::Result<Vec<(PathBuf, bool)>> {
    let maps = fs::read(format!("/proc/{pid}/maps"))?;
    let file = |line: &[u8]| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        Some((OsStr::from_bytes(path).into(), fields.contains(&b'x')))
    };
    Ok(maps.split(|&byte| byte == b'\n').filter_map(file).collect())
}

/// The live directory that process `pid` records into, with the path that it has for that.
pub fn live_directory_of(pid: u32) -> Option<(LiveDirectory, PathBuf)> {
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    mapped_files(pid).ok()?.into_iter().find_map(|(file, _)| {
        let (inner, name) = (file.parent()?, file.file_name()?);
        let live = LiveDirectory::open(inner)
            .or_else(|| LiveDirectory::open(&root.join(inner.strip_prefix("/").ok()?)))?;
        let head = LiveView::new(live.path().join(name)).head()?;
        (head.header.detached == 0).then(|| (live, inner.to_owned()))
    })
}

/// The profile that process `pid` feeds, and the number that it has there if it is a profiled program and no memline.
pub fn profile_of(pid: u32) -> anyhow::Result<(PathBuf, Option<u32>)> {
    mapped_files(pid).with_context(|| format!("cannot look at process {pid}"))?;
    let own_number =
        memline_profile::pid_namespace::numbers_of(pid).ok().and_then(|numbers| numbers.last().copied());
    let of_program = live_directory_of(pid)
        .and_then(|(live, _)| live.profile())
        .map(|path| (path, own_number.or(Some(pid))));
    // The descriptor itself leads to a directory in a container, and the text of its link does not.
    let profile = |descriptor: &Path| {
        LiveDirectory::is_path_of_one(&fs::read_link(descriptor).ok()?)
            .then(|| LiveDirectory::profile_at(descriptor))?
    };
    // `memline attach` leaves its work to a child.
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let is_same_program = |child: &&str| {
        fs::read_link(format!("/proc/{child}/exe")).ok() == fs::read_link(format!("/proc/{pid}/exe")).ok()
    };
    let own = pid.to_string();
    let holders = [own.as_str()].into_iter().chain(children.split_whitespace().filter(is_same_program));
    let mut open =
        holders.flat_map(|holder| fs::read_dir(format!("/proc/{holder}/fd")).into_iter().flatten().flatten());
    let of_memline = || open.find_map(|entry| profile(&entry.path())).map(|path| (path, None));
    of_program.or_else(of_memline).with_context(|| {
        format!("process {pid} is not being profiled; start it with `memline run`, or use `memline attach`")
    })
}

/// The images in `live` that are still recording, with their processes.
pub fn recording_images(live: &LiveDirectory) -> Vec<(LiveName, Target)> {
    let target = |name| {
        let mut view = LiveView::new(live.file(name));
        let head = view.head().filter(|head| view.is_running(head))?;
        Some((name, Target::find(view.local_pid(&head)?)?))
    };
    live.names().unwrap_or_default().into_iter().filter_map(target).collect()
}
