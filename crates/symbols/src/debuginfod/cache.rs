//! The debuginfod client cache, in the layout that elfutils, and so gdb, uses.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::Variables;
use crate::search_path::hex;

const DEFAULT_MISS_LIFETIME: Duration = Duration::from_secs(600);

pub(super) struct Cache {
    root: PathBuf,
}

impl Cache {
    /// `None` when no variable says where the cache could be.
    pub fn configured_by(variable: Variables) -> Option<Self> {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = path("DEBUGINFOD_CACHE_PATH")
            .or_else(|| Some(path("HOME")?.join(".debuginfod_client_cache")).filter(|old| old.is_dir()))
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("debuginfod_client")))
            .or_else(|| Some(path("HOME")?.join(".cache/debuginfod_client")))?;
        Some(Self { root })
    }

    pub fn entry(&self, id: &[u8]) -> PathBuf {
        self.root.join(hex(id)).join("debuginfo")
    }

    /// A file beside the entry, to be renamed once it is complete and checked.
    pub fn start_entry(&self, id: &[u8]) -> io::Result<NamedTempFile> {
        let dir = self.root.join(hex(id));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        tempfile::Builder::new().prefix("debuginfo.").tempfile_in(dir)
    }

    /// An empty entry records that no server had the file. It expires, since servers gain files.
    pub fn is_recent_miss(&self, id: &[u8]) -> bool {
        let entry = self.entry(id);
        let Some(marker) = fs::metadata(&entry).ok().filter(|found| found.len() == 0) else { return false };
        let age = marker.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let is_recent = age < self.miss_lifetime();
        if !is_recent {
            // If this fails the servers are merely asked again next time.
            let _ = fs::remove_file(entry);
        }
        is_recent
    }

    pub fn record_miss(&self, id: &[u8]) {
        // Never replaces a file that another client has just stored. A failure only costs a request.
        let _ = self.start_entry(id).and_then(|_| File::create_new(self.entry(id)));
    }

    fn miss_lifetime(&self) -> Duration {
        let setting = Some(self.root.join("cache_miss_s")).filter(|path| path.is_file());
        let seconds = setting.and_then(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
        seconds.map_or(DEFAULT_MISS_LIFETIME, Duration::from_secs)
    }
}
