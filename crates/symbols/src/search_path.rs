//! Lists the places where each kind of file may be, best first. It does not look at any of them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::identity::ModuleIdentity;

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

#[derive(Clone)]
pub(crate) struct SearchPath {
    pub debug_dirs: Vec<PathBuf>,
    pub sysroot: Option<PathBuf>,
}

impl SearchPath {
    /// A path of the profiled machine: under the sysroot, then as it stands.
    pub fn rooted(&self, path: &Path) -> Vec<PathBuf> {
        self.sysroot.iter().map(|root| under(root, path)).chain([path.to_owned()]).collect()
    }

    /// Copies of `path` in the user's debug directories, mirrored or lying at the top.
    pub fn copies(&self, path: &Path) -> Vec<PathBuf> {
        self.debug_dirs.iter().flat_map(|dir| [under(dir, path), dir.join(file_name(path))]).collect()
    }

    pub fn debug_files(&self, module: &ModuleIdentity, link_name: Option<&Path>) -> Vec<PathBuf> {
        let own_name = file_name(&module.path);
        let dot_debug = with_suffix(own_name, ".debug");
        let names: Vec<&Path> = link_name.into_iter().chain([&*dot_debug, own_name]).collect();
        let module_dir = parent(&module.path);

        let mut dirs = Vec::new();
        for dir in &self.debug_dirs {
            dirs.extend([under(dir, module_dir), dir.clone()]);
        }
        for dir in self.rooted(module_dir) {
            dirs.extend([dir.clone(), dir.join(".debug")]);
        }
        dirs.extend(self.rooted(&under(Path::new(SYSTEM_DEBUG_DIR), module_dir)));

        let mut places = self.by_build_id(&module.build_id);
        places.extend(dirs.iter().flat_map(|dir| names.iter().map(|name| under(dir, name))));
        let module_itself = self.rooted(&module.path);
        places.retain(|place| !module_itself.contains(place));
        distinct(places)
    }

    /// `linked` is the path that the debug file at `referrer` gives for its dwz file.
    pub fn supplements(&self, referrer: &Path, linked: &Path, id: &[u8]) -> Vec<PathBuf> {
        let mut places = self.by_build_id(id);
        if linked.is_absolute() {
            places.extend(self.rooted(linked));
        } else {
            places.push(parent(referrer).join(linked));
        }
        let in_debug_tree = linked.strip_prefix(SYSTEM_DEBUG_DIR).unwrap_or(linked);
        places.extend(self.copies(in_debug_tree));
        places.extend(self.debug_dirs.iter().map(|dir| dir.join(".dwz").join(file_name(linked))));
        places.push(parent(referrer).join(file_name(linked)));
        distinct(places)
    }

    /// The `.dwp` files of a module whose skeleton DWARF is in `debug_file`.
    pub fn packages(&self, module: &Path, debug_file: &Path) -> Vec<PathBuf> {
        let package = with_suffix(module, ".dwp");
        let mut places = self.copies(&package);
        places.extend(self.rooted(&package));
        places.extend([with_suffix(debug_file, ".dwp"), parent(debug_file).join(file_name(&package))]);
        places.extend(self.rooted(&under(Path::new(SYSTEM_DEBUG_DIR), &package)));
        distinct(places)
    }

    /// The `.dwo` file that the compiler, running in `compile_dir`, wrote to `name`.
    pub fn split_objects(&self, compile_dir: &Path, name: &Path, debug_file: &Path) -> Vec<PathBuf> {
        let written = compile_dir.join(name);
        let mut places = self.rooted(&written);
        places.extend(self.copies(&written));
        places.extend(self.copies(name));
        places.extend([under(parent(debug_file), name), parent(debug_file).join(file_name(name))]);
        distinct(places)
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let Some((first, rest)) = id.split_first() else { return Vec::new() };
        let entry = format!(".build-id/{first:02x}/{}.debug", hex(rest));
        let system = self.rooted(Path::new(SYSTEM_DEBUG_DIR));
        self.debug_dirs.iter().chain(&system).map(|dir| dir.join(&entry)).collect()
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Unlike `join`, this keeps `root` when `path` is absolute.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn file_name(path: &Path) -> &Path {
    Path::new(path.file_name().unwrap_or_default())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn distinct(mut places: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    places.retain(|place| seen.insert(place.clone()));
    places
}
