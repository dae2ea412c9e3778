//! Loads the DWARF sections that naming needs, and keeps their bytes alive.

use std::borrow::Cow;

use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use typed_arena::Arena;

use crate::elf::{Elf, SectionError};

pub(super) type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// The others, above all the location lists, are large and are never inflated.
const NEEDED: &[SectionId] = &[
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Arenas, because split units are added while earlier ones are borrowed.
#[derive(Default)]
pub(super) struct Storage {
    files: Arena<Elf>,
    inflated: Arena<Vec<u8>>,
}

impl Storage {
    pub fn keep_file(&self, file: Elf) -> &Elf {
        self.files.alloc(file)
    }

    pub fn keep_bytes<'a>(&'a self, file: &Elf, bytes: Cow<'a, [u8]>) -> Slice<'a> {
        let bytes = match bytes {
            Cow::Borrowed(mapped) => mapped,
            Cow::Owned(inflated) => self.inflated.alloc(inflated),
        };
        Slice::new(bytes, file.endian())
    }

    pub fn dwarf<'a>(&'a self, file: &'a Elf) -> Result<Dwarf<Slice<'a>>, SectionError> {
        Dwarf::load(|id| self.section(file, id, Some(id.name())))
    }

    /// All of a `.dwo` file but `.debug_info.dwo`, of which there can be several to choose from.
    pub fn split_dwarf_without_units<'a>(&'a self, file: &'a Elf) -> Result<Dwarf<Slice<'a>>, SectionError> {
        Dwarf::load(|id| self.section(file, id, id.dwo_name().filter(|_| id != SectionId::DebugInfo)))
    }

    pub fn package<'a>(&'a self, file: &'a Elf) -> Result<DwarfPackage<Slice<'a>>, SectionError> {
        // gimli cuts each unit's share from every section, so none can be left out here.
        let section = |id: SectionId| {
            let bytes = id.dwo_name().map(|name| file.section(name)).transpose()?;
            Ok(self.keep_bytes(file, bytes.unwrap_or_default()))
        };
        DwarfPackage::load(section, Slice::new(&[], file.endian()))
    }

    fn section<'a>(
        &'a self,
        file: &'a Elf,
        id: SectionId,
        name: Option<&str>,
    ) -> Result<Slice<'a>, SectionError> {
        let bytes = name.filter(|_| NEEDED.contains(&id)).map(|name| file.section(name)).transpose()?;
        Ok(self.keep_bytes(file, bytes.unwrap_or_default()))
    }
}

/// The bytes of the one unit that `header` opens, as a `.debug_info` section of their own.
pub(super) fn unit_alone<'a>(
    dwarf: &Dwarf<Slice<'a>>,
    header: &gimli::UnitHeader<Slice<'a>>,
) -> Option<gimli::DebugInfo<Slice<'a>>> {
    let section = gimli::Section::reader(&dwarf.debug_info);
    let bytes =
        section.slice().get(header.debug_info_offset()?.0..)?.get(..header.length_including_self())?;
    Some(gimli::DebugInfo::new(bytes, gimli::Reader::endian(section)))
}
