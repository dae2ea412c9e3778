//! Reads files, lines and inlined calls from a module's DWARF.

mod contexts;
mod definitions;
mod sections;
mod split;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use self::contexts::Contexts;
pub(crate) use self::definitions::Definitions;
use self::sections::{Slice, Storage};
use self::split::SplitDwarf;
use crate::demangle::Language;
use crate::elf::{Elf, SectionError};
use crate::notes::Notes;
use crate::search_path::SearchPath;

/// The linker name that Fortran compilers give to every main program.
pub(crate) const FORTRAN_MAIN: &str = "MAIN__";

/// The checked files that hold a module's DWARF, and what is needed to find its split parts.
pub(crate) struct DwarfFiles {
    pub main: Arc<Elf>,
    pub supplement: Option<Elf>,
    pub module: PathBuf,
    pub search_path: SearchPath,
}

/// A frame whose name is still as DWARF spells it.
#[derive(Default)]
pub(crate) struct RawFrame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Its function's entry in the unit.
    pub entry: Option<UnitOffset>,
}

struct Owner {
    files: DwarfFiles,
    storage: Storage,
}

struct Lookup<'a> {
    contexts: Contexts<'a>,
    split: SplitDwarf<'a>,
    /// By the address of the parsed unit, which never moves.
    definitions: RefCell<FxHashMap<usize, Arc<Definitions>>>,
}

self_cell::self_cell!(
    pub(crate) struct DebugInfo {
        owner: Owner,
        #[not_covariant]
        dependent: Lookup,
    }
);

impl DebugInfo {
    pub fn load(files: DwarfFiles, notes: &Notes) -> Option<Self> {
        let path = files.main.path().to_owned();
        let loaded =
            Self::try_new(Owner { files, storage: Storage::default() }, |Owner { files, storage }| {
                let mut dwarf = storage.dwarf(&files.main)?;
                if let Some(supplement) = &files.supplement {
                    dwarf.set_sup(storage.dwarf(supplement)?);
                }
                Ok::<_, SectionError>(Lookup {
                    contexts: Contexts::new(dwarf)?,
                    split: SplitDwarf::default(),
                    definitions: RefCell::default(),
                })
            });
        loaded.inspect_err(|error| notes.damaged(&path, error)).ok()
    }

    /// The frames at `svma`, innermost first, and the language of their compilation unit.
    pub fn frames_at(&self, svma: u64, notes: &Notes) -> (Vec<RawFrame>, Language) {
        // addr2line adds one to the address.
        let svma = svma.min(u64::MAX - 1);
        self.with_dependent(|owner, lookup| {
            let query = Query { owner, split: &lookup.split, notes };
            lookup.contexts.covering(svma).and_then(|context| query.frames(context, svma)).unwrap_or_else(
                |error| {
                    notes.damaged(owner.files.main.path(), error);
                    (Vec::new(), Language::Unknown)
                },
            )
        })
    }

    /// The functions and calls of the unit that covers `svma`. Damage is reported by [`DebugInfo::frames_at`].
    pub fn definitions_around(&self, svma: u64, notes: &Notes) -> Option<Arc<Definitions>> {
        let svma = svma.min(u64::MAX - 1);
        self.with_dependent(|owner, lookup| {
            let query = Query { owner, split: &lookup.split, notes };
            let unit = query.complete(lookup.contexts.covering(svma).ok()?.find_dwarf_and_unit(svma))?;
            let mut known = lookup.definitions.borrow_mut();
            let read = || Arc::new(Definitions::read(unit).unwrap_or_default());
            Some(known.entry(std::ptr::from_ref(unit.unit).addr()).or_insert_with(read).clone())
        })
    }
}

struct Query<'a, 'q> {
    owner: &'a Owner,
    split: &'q SplitDwarf<'a>,
    notes: &'q Notes,
}

impl<'a> Query<'a, '_> {
    fn frames(&self, context: &Context<Slice<'a>>, svma: u64) -> gimli::Result<(Vec<RawFrame>, Language)> {
        let mut found = self.complete(context.find_frames(svma))?;
        let unit = self.complete(context.find_dwarf_and_unit(svma));
        let mut frames = Vec::new();
        let mut entry = None;
        while let Some(frame) = found.next()? {
            entry = unit.zip(frame.dw_die_offset);
            let mut name = frame.function.map(|function| function.name.to_string_lossy().into_owned());
            if name.as_deref() == Some(FORTRAN_MAIN) {
                name = entry.and_then(|(unit, at)| source_name(unit, at)).or(name);
            }
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            frames.push(RawFrame {
                name: name.filter(|name| !name.is_empty()),
                file: file.map(tidy_path).filter(|file| !file.is_empty()),
                line: line.filter(|&line| line != 0),
                entry: frame.dw_die_offset,
            });
        }
        if entry.and_then(|(unit, at)| start_of(unit, at)) == Some(0) {
            // The linker discarded this function and left its DWARF at zero, lying over other code.
            return Ok((Vec::new(), Language::Unknown));
        }
        Ok((frames, unit.and_then(language_of).unwrap_or(Language::Unknown)))
    }

    /// Runs a lookup to its end, loading the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Slice<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split.unit(&load, &self.owner.files, &self.owner.storage, self.notes);
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }
}

/// addr2line reports the language of the skeleton, which has none under split DWARF.
fn language_of(unit: UnitRef<Slice>) -> Option<Language> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    let AttributeValue::Language(language) = root.attr_value(gimli::DW_AT_language)? else { return None };
    let is_fortran = language.static_string()?.starts_with("DW_LANG_Fortran");
    Some(if is_fortran { Language::Fortran } else { Language::Other })
}

fn start_of(unit: UnitRef<Slice>, function: UnitOffset) -> Option<u64> {
    Some(unit.die_ranges(&unit.entry(function).ok()?).ok()?.next().ok()??.begin)
}

/// A function's `DW_AT_name`, which addr2line withholds when there is a linkage name.
fn source_name(unit: UnitRef<Slice>, offset: UnitOffset) -> Option<String> {
    let mut entry = unit.entry(offset).ok()?;
    if let Some(AttributeValue::UnitRef(origin)) = entry.attr_value(gimli::DW_AT_abstract_origin) {
        entry = unit.entry(origin).ok()?;
    }
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy().into_owned())
}

/// Drops `.` and empty pieces. `..` stays, as removing it is wrong after a symbolic link.
fn tidy_path(path: &str) -> String {
    let pieces: Vec<_> = path.split('/').filter(|piece| !matches!(*piece, "" | ".")).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, pieces.join("/"))
}
