//! Finds the live directories that some process is using, or may yet use.
//!
//! A live file shows only the image that made it. A process that is between two images, or has just been forked, or
//! is a static program that will start others, has none. But the directory is in its environment or its mappings.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use memline_process::mounts::COPY_PREFIX;

use super::LiveDirectory;
use super::directory::PREFIX;

/// How often a process that is in the middle of an exec is asked again, a millisecond apart.
const MAX_ATTEMPTS: usize = 200;

/// The live directories that processes referred to at one moment. Those that we may not look into are left out.
pub(crate) struct Users {
    /// The name of the directory around each.
    covers: BTreeSet<Vec<u8>>,
}

impl Users {
    /// Looks at every process.
    pub(crate) fn find() -> Self {
        let is_process = |entry: &fs::DirEntry| entry.file_name().as_bytes().iter().all(u8::is_ascii_digit);
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_process);
        let mut covers = BTreeSet::new();
        for text in processes.filter_map(|entry| paths_of(&entry.path())) {
            let names = text.split(|&byte| byte == b'/').filter(|name| name.starts_with(PREFIX.as_bytes()));
            covers.extend(names.map(<[u8]>::to_vec));
        }
        Self { covers }
    }

    /// Whether any referred to `live`.
    pub(crate) fn of(&self, live: &LiveDirectory) -> bool {
        live.cover().file_name().is_some_and(|name| self.covers.contains(name.as_bytes()))
    }
}

/// The mappings and then the environment of `process`. In that order, an exec in between hides neither.
fn paths_of(process: &Path) -> Option<Vec<u8>> {
    let read = |name| fs::read(process.join(name)).ok();
    let mappings = read("maps").filter(|mappings| !mappings.is_empty())?;
    // The copies of a sandbox's files are mapped by whoever reads their names, and by no program.
    let is_copy = |line: &[u8]| {
        line.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(COPY_PREFIX.as_bytes()))
    };
    let lines = mappings.split_inclusive(|&byte| byte == b'\n').filter(|line| !is_copy(line));
    let mappings: Vec<u8> = lines.flatten().copied().collect();
    for _ in 0..MAX_ATTEMPTS {
        let environment = read("environ")?;
        // During an exec the kernel shows a file, and for a moment neither arguments nor an environment.
        if !environment.is_empty() || !read("cmdline")?.is_empty() {
            let environment = if environment.is_empty() { read("environ")? } else { environment };
            return Some([mappings, environment].concat());
        }
        fs::read_link(process.join("exe")).ok()?;
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(mappings)
}
