//! Finds the split half of a compilation unit in a `.dwp` package or a `.dwo` file.
//!
//! These files have no build-id. The unit's own id, a hash of its contents, ties them to the build.

use std::cell::OnceCell;
use std::path::Path;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage};

use super::DwarfFiles;
use super::sections::{Slice, Storage, unit_alone};
use crate::elf::{Elf, SectionError, path_from_bytes, uncompressed};
use crate::notes::Notes;

#[derive(Default)]
pub(super) struct SplitDwarf<'a> {
    /// Opened when the first split unit is wanted.
    packages: OnceCell<Vec<(&'a Path, DwarfPackage<Slice<'a>>)>>,
}

impl<'a> SplitDwarf<'a> {
    pub fn unit(
        &self,
        wanted: &SplitDwarfLoad<Slice<'a>>,
        files: &DwarfFiles,
        storage: &'a Storage,
        notes: &Notes,
    ) -> Option<Dwarf<Slice<'a>>> {
        let packages = self.packages.get_or_init(|| open_packages(files, storage, notes));
        for (path, package) in packages {
            match package.find_cu(wanted.dwo_id, &wanted.parent) {
                Ok(Some(unit)) => return Some(unit),
                Ok(None) => {}
                Err(error) => notes.damaged(path, error),
            }
        }

        let as_path = |text: Option<Slice<'a>>| path_from_bytes(text.map_or(&[], |text| text.slice()));
        let (compile_dir, name) = (as_path(wanted.comp_dir), as_path(wanted.path));
        for path in files.search_path.split_objects(compile_dir, name, files.main.path()) {
            let Some(file) = notes.open_candidate(&path) else { continue };
            match unit_in_object(storage.keep_file(file), wanted, storage) {
                Ok(Some(unit)) => return Some(unit),
                Ok(None) => notes.other_build(&path),
                Err(error) => notes.damaged(&path, error),
            }
        }
        for (path, _) in packages {
            notes.add(format!("{} is incomplete or from another build", path.display()));
        }
        notes.add(format!("the split DWARF file {} is missing", compile_dir.join(name).display()));
        None
    }
}

fn open_packages<'a>(
    files: &DwarfFiles,
    storage: &'a Storage,
    notes: &Notes,
) -> Vec<(&'a Path, DwarfPackage<Slice<'a>>)> {
    let open = |path: &Path| {
        let file = storage.keep_file(notes.open_candidate(path)?);
        Some((file.path(), storage.package(file).inspect_err(|error| notes.damaged(path, error)).ok()?))
    };
    files
        .search_path
        .packages(&files.module, files.main.path())
        .iter()
        .filter_map(|path| open(path))
        .collect()
}

/// Type units may come first, in sections of their own, and addr2line reads only the first unit it is given.
fn unit_in_object<'a>(
    file: &'a Elf,
    wanted: &SplitDwarfLoad<Slice<'a>>,
    storage: &'a Storage,
) -> Result<Option<Dwarf<Slice<'a>>>, SectionError> {
    let mut dwarf = storage.split_dwarf_without_units(file)?;
    dwarf.make_dwo(&wanted.parent);
    for section in file.sections_named(".debug_info.dwo") {
        dwarf.debug_info = storage.keep_bytes(file, uncompressed(&section)?).into();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            if dwarf.unit(header)?.dwo_id == Some(wanted.dwo_id) {
                return Ok(unit_alone(&dwarf, &header).map(|debug_info| Dwarf { debug_info, ..dwarf }));
            }
        }
    }
    Ok(None)
}
