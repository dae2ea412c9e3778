//! Says which build of a module was profiled, and decides whether a file is that build.

use std::path::{Path, PathBuf};

use crate::elf::{Elf, FileStamp, OpenError};

/// An executable or shared library as it was when the profile was recorded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModuleIdentity {
    /// Where the profiled process loaded it from.
    pub path: PathBuf,
    /// The GNU build-id; empty if the module has none.
    pub build_id: Vec<u8>,
    /// Consulted only when `build_id` is empty. A module with neither is refused.
    pub stamp: Option<FileStamp>,
}

impl ModuleIdentity {
    /// Opens `path` if it holds this build of the module.
    pub(crate) fn open_at(&self, path: &Path) -> Result<Elf, OpenError> {
        let elf = Elf::open(path)?;
        if elf.build_id() != self.build_id {
            return Err(OpenError::Changed);
        }
        if self.build_id.is_empty() {
            let Some(recorded) = self.stamp else {
                return Err(OpenError::Unreadable(
                    "the profile has no build-id or time to check it by".into(),
                ));
            };
            if !elf.stamp().is_some_and(|found| found.matches(recorded)) {
                return Err(OpenError::Changed);
            }
        }
        Ok(elf)
    }
}
