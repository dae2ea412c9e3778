//! Says which file a module was loaded from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memline_symbols::{FileStamp, ModuleIdentity};

use crate::Module;

/// The build of `module`, as a [`Locator`](memline_symbols::Locator) looks for it.
pub fn identity(module: &Module) -> ModuleIdentity {
    let [inner, outer] = [&module.path, &module.outer_path].map(|path| Path::new(OsStr::from_bytes(path)));
    ModuleIdentity {
        // A copy in the live directory lasts only for the run, and the same build may be at the process's own path.
        path: if outer.exists() { outer } else { inner }.to_owned(),
        build_id: module.build_id.clone(),
        stamp: (module.size_bytes != 0)
            .then_some(FileStamp { size: module.size_bytes, modified_ns: module.modified_ns }),
    }
}
