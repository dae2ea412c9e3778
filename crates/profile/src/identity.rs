//! Says which file a module was loaded from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memline_binary::{FileStamp, ModuleIdentity};

use crate::Module;

/// The build of `module`, as a [`Locator`](memline_binary::Locator) looks for it.
pub fn identity(module: &Module) -> ModuleIdentity {
    let path = if module.outer_path.is_empty() { &module.path } else { &module.outer_path };
    ModuleIdentity {
        path: Path::new(OsStr::from_bytes(path)).to_owned(),
        build_id: module.build_id.clone(),
        stamp: (module.size_bytes != 0)
            .then_some(FileStamp { size: module.size_bytes, modified_ns: module.modified_ns }),
    }
}
