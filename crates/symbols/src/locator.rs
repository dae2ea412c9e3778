//! Finds the files that describe a module, and checks that each belongs to the profiled build.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::debuginfod::Debuginfod;
use crate::dwarf::{DebugInfo, DwarfFiles};
use crate::elf::{DebugLink, Elf, OpenError};
use crate::identity::ModuleIdentity;
use crate::notes::Notes;
use crate::search_path::SearchPath;
use crate::symbol_table::SymbolTable;
use crate::symbols::Symbols;

/// Knows where to look for modules and their debug files. Threads can share one.
pub struct Locator {
    search_path: SearchPath,
    debuginfod: Option<Debuginfod>,
    /// The files at the top of the debug directories, by build-id. Built when names have not sufficed.
    loose_files: OnceLock<HashMap<Vec<u8>, Vec<PathBuf>>>,
}

impl Locator {
    /// Reads the `DEBUGINFOD_*` variables. `/usr/lib/debug` is always searched, under the sysroot too.
    pub fn new(debug_dirs: Vec<PathBuf>, sysroot: Option<PathBuf>) -> Self {
        Self::with_variables(debug_dirs, sysroot, |name| std::env::var_os(name))
    }

    /// Like [`new`](Self::new), but asks `variable` in place of the environment.
    /// With `|_| None` the locator never uses the network.
    pub fn with_variables(
        debug_dirs: Vec<PathBuf>,
        sysroot: Option<PathBuf>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Self {
        Self {
            search_path: SearchPath { debug_dirs, sysroot },
            debuginfod: Debuginfod::configured_by(&variable),
            loose_files: OnceLock::new(),
        }
    }

    /// Gathers the best names to be had for `module`.
    ///
    /// # Errors
    /// When there is neither the module nor a debug file of the same build. The error describes what is
    /// at the module's own path.
    pub fn open(&self, module: &ModuleIdentity) -> Result<Symbols, OpenError> {
        let notes = Notes::default();
        let binary = self.find_binary(module);
        let debug_file = match &binary {
            Ok(binary) if binary.has_dwarf() => None,
            _ => self.find_debug_file(module, binary.as_ref().ok().and_then(Elf::debug_link), &notes),
        };
        let files: Vec<Arc<Elf>> = match debug_file {
            Some(debug_file) => [debug_file].into_iter().chain(binary).map(Arc::new).collect(),
            None => vec![Arc::new(binary?)],
        };
        let table = SymbolTable::best_of(&files, &notes);
        let dwarf = files.into_iter().find(|file| file.has_dwarf()).and_then(|main| {
            let supplement = self.find_supplement(&main, &notes);
            let search_path = self.search_path.clone();
            DebugInfo::load(DwarfFiles { main, supplement, module: module.path.clone(), search_path }, &notes)
        });
        Ok(Symbols::new(dwarf, table, notes))
    }

    /// The file that holds the very build of `module`.
    ///
    /// # Errors
    /// When there is none. The error describes what is at the module's own path.
    pub fn binary_path(&self, module: &ModuleIdentity) -> Result<PathBuf, OpenError> {
        self.find_binary(module).map(|binary| binary.path().to_owned())
    }

    /// The file of `module`, and a debug file with its symbols if it has been stripped of those.
    ///
    /// # Errors
    /// As for [`Locator::binary_path`].
    pub fn with_symbols(&self, module: &ModuleIdentity) -> Result<(Elf, Option<Elf>), OpenError> {
        let binary = self.find_binary(module)?;
        let find = || self.find_debug_file(module, binary.debug_link(), &Notes::default());
        let debug_file = (!binary.has_symtab()).then(find).flatten().filter(Elf::has_symtab);
        Ok((binary, debug_file))
    }

    fn find_binary(&self, module: &ModuleIdentity) -> Result<Elf, OpenError> {
        let mut failure = OpenError::Missing;
        for path in self.search_path.rooted(&module.path) {
            match module.open_at(&path) {
                Ok(binary) => return Ok(binary),
                Err(error) if matches!(failure, OpenError::Missing) => failure = error,
                Err(_) => {}
            }
        }
        self.search_path.copies(&module.path).iter().find_map(|path| module.open_at(path).ok()).ok_or(failure)
    }

    /// The first file of this build that has DWARF, or failing that the first with a full symbol table.
    fn find_debug_file(
        &self,
        module: &ModuleIdentity,
        link: Option<DebugLink>,
        notes: &Notes,
    ) -> Option<Elf> {
        let id = module.build_id.as_slice();
        if id.is_empty() && link.is_none() {
            return None;
        }
        let belongs = |file: &Elf| match file.build_id() {
            [] => link.as_ref().is_some_and(|link| link.crc == file.crc()),
            found => found == id,
        };
        let named = self.search_path.debug_files(module, link.as_ref().map(|link| link.name));
        let loose = std::iter::once_with(|| self.loose_files_with(id)).flatten();
        let mut symbols_only = None;
        for file in named.iter().chain(loose).filter_map(|path| notes.open_candidate(path)) {
            if !belongs(&file) {
                notes.other_build(file.path());
            } else if file.has_dwarf() {
                return Some(file);
            } else if file.has_symtab() {
                symbols_only.get_or_insert(file);
            }
        }
        self.download(id, Elf::build_id, notes).or(symbols_only)
    }

    fn find_supplement(&self, debug_file: &Elf, notes: &Notes) -> Option<Elf> {
        let link = debug_file.supplement_link()?;
        // A relative link starts from the real file, and entries in `.build-id` are often symbolic links.
        let referrer = fs::canonicalize(debug_file.path()).unwrap_or_else(|_| debug_file.path().to_owned());
        for path in self.search_path.supplements(&referrer, link.path, link.id) {
            match notes.open_candidate(&path) {
                Some(file) if file.supplement_id() == link.id => return Some(file),
                Some(_) => notes.other_build(&path),
                None => {}
            }
        }
        let downloaded = self.download(link.id, Elf::supplement_id, notes);
        if downloaded.is_none() {
            notes.add(format!("the dwz file {} is missing", link.path.display()));
        }
        downloaded
    }

    fn download(&self, id: &[u8], id_of: fn(&Elf) -> &[u8], notes: &Notes) -> Option<Elf> {
        self.debuginfod.as_ref().filter(|_| !id.is_empty())?.debug_file(id, id_of, notes)
    }

    /// The debuglink is lost with the module, so then only the build-id can pick out the debug file.
    fn loose_files_with(&self, id: &[u8]) -> &[PathBuf] {
        let index = self.loose_files.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for path in self.search_path.debug_dirs.iter().flat_map(|dir| sorted_entries(dir)) {
                if let Ok(file) = Elf::open(&path)
                    && !file.build_id().is_empty()
                {
                    index.entry(file.build_id().to_vec()).or_default().push(path);
                }
            }
            index
        });
        index.get(id).map_or(&[], Vec::as_slice)
    }
}

fn sorted_entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
