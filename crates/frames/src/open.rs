//! Opens a file for analysis, or says precisely why it is of no use.

use std::path::Path;

use memline_symbols::elf::Elf;
use memline_symbols::elf::map_regular_file;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::FileHeader;
use object::{Endianness, Object, ObjectKind};

use crate::error::FileProblem;

const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

/// The result is a linked file with section headers.
pub(crate) fn open(path: &Path) -> Result<Elf, FileProblem> {
    let (bytes, _) = map_regular_file(path).map_err(|error| FileProblem::Unreadable(error.to_string()))?;
    if bytes.starts_with(ARCHIVE_MAGIC) {
        return Err(FileProblem::NotLinked);
    }
    if !bytes.starts_with(&ELFMAG) {
        return Err(FileProblem::NotElf);
    }
    let (size, needed) = (bytes.len() as u64, stated_size(&bytes));
    if size < needed {
        return Err(FileProblem::CutShort { size, needed });
    }
    let object = object::File::parse(&*bytes)?;
    if !matches!(object.kind(), ObjectKind::Executable | ObjectKind::Dynamic) {
        return Err(FileProblem::NotLinked);
    }
    if object.sections().next().is_none() {
        return Err(FileProblem::NoSections);
    }
    Elf::open(path).map_err(|error| FileProblem::Unreadable(error.to_string()))
}

/// Linkers write the section headers last, so their end is the file's.
fn stated_size(bytes: &[u8]) -> u64 {
    let end_of_section_headers = || {
        let header = FileHeader64::<Endianness>::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let table = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
        Some(header.e_shoff(endian).saturating_add(table))
    };
    end_of_section_headers().unwrap_or(size_of::<FileHeader64<Endianness>>() as u64)
}
