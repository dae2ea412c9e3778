//! A file as the dynamic loader sees it: bytes at addresses, the slots that it fills, and symbols.

use std::ops::Range;

use memline_symbols::elf::Elf;
use memline_symbols::elf::{is_defined_function, without_version};
use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolIndex, SymbolKind, elf};
use rustc_hash::FxHashMap;

use crate::convention::{Convention, Fill};
use crate::error::FileProblem;

/// The deepest of the functions that glibc puts in a TLS descriptor. No file exports it.
const TLS_DESCRIPTOR_FUNCTION: &str = "_dl_tlsdesc_dynamic";

pub(crate) struct Image<'a> {
    pub convention: &'static Convention,
    /// Sorted, and disjoint.
    pub sections: Vec<Section<'a>>,
    /// The defined functions, by address, and the most public name of each first.
    pub symbols: Vec<Symbol<'a>>,
    /// Tables that assembly code keeps among its instructions.
    pub data_in_code: Vec<Range<u64>>,
    /// The stretches of the code sections that mapping symbols mark as data, inside functions too.
    pub mapped_data: Vec<Range<u64>>,
    pub imports: Vec<&'a str>,
    slots: FxHashMap<u64, Slot<'a>>,
}

pub(crate) struct Section<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub role: SectionRole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SectionRole {
    Code,
    /// The PLT in its several forms.
    Stubs,
    /// The GOT: pointers that only the loader writes.
    Slots,
    Data,
}

pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    pub is_exported: bool,
    /// An IFUNC: the code at `address` chooses the function that the name stands for.
    pub is_resolver: bool,
    is_local: bool,
}

/// What a pointer in the file holds once it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Slot<'a> {
    Address(u64),
    /// Whatever the IFUNC resolver at this address returns.
    Resolved(u64),
    Import {
        name: &'a str,
        is_lazy: bool,
    },
}

impl Section<'_> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }
}

impl<'a> Image<'a> {
    pub fn read(file: &'a Elf, convention: &'static Convention) -> Result<Self, FileProblem> {
        let object::File::Elf64(elf) = file.object() else {
            return Err(FileProblem::Architecture("a 32-bit processor".into()));
        };
        let sections = loaded_sections(elf)?;
        if !sections.iter().any(|section| section.role == SectionRole::Code) {
            return Err(FileProblem::NoCode);
        }
        let object = file.object();
        let imports = object
            .dynamic_symbols()
            .filter(|symbol| symbol.is_undefined() && symbol.kind() != SymbolKind::Data);
        let mut image = Self {
            convention,
            sections,
            symbols: functions(object),
            data_in_code: Vec::new(),
            mapped_data: Vec::new(),
            imports: imports
                .filter_map(|symbol| symbol.name().ok())
                .filter(|name| !name.is_empty())
                .collect(),
            slots: slots(elf, convention)?,
        };
        image.data_in_code = (object.symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Data)
            .filter(|symbol| image.role_at(symbol.address()) == Some(SectionRole::Code))
            .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
            .collect();
        image.mapped_data = image.find_mapped_data(object);
        Ok(image)
    }

    /// Arm's tools put `$d` where data begins and `$x` where instructions do, each perhaps with a suffix.
    fn find_mapped_data(&self, object: &object::File) -> Vec<Range<u64>> {
        let mut marks: Vec<_> = (object.symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Unknown && symbol.is_local())
            .filter(|symbol| {
                // The addresses in sections that are not loaded, such as DWARF's, overlap those of the code.
                let section = symbol.section_index().and_then(|index| object.section_by_index(index).ok());
                section.is_some_and(|section| section.kind() == SectionKind::Text)
            })
            .filter_map(|symbol| match symbol.name().ok()?.split('.').next()? {
                "$d" => Some((symbol.address(), false)),
                "$x" => Some((symbol.address(), true)),
                _ => None,
            })
            .collect();
        marks.sort_unstable();
        let ends = marks.iter().skip(1).map(|&(address, _)| address).chain([u64::MAX]);
        (marks.iter().zip(ends))
            .filter(|&(&(_, is_code), _)| !is_code)
            .map(|(&(start, _), end)| start..end.min(start + self.bytes_from(start).len() as u64))
            .collect()
    }

    fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let before = self.sections.partition_point(|section| section.start <= address);
        self.sections[..before].last().filter(|section| section.range().contains(&address))
    }

    pub fn role_at(&self, address: u64) -> Option<SectionRole> {
        self.section_at(address).map(|section| section.role)
    }

    /// The bytes from `address` to the end of its section; empty where nothing is loaded.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.section_at(address).map_or(&[], |section| &section.bytes[(address - section.start) as usize..])
    }

    pub fn pointer_at(&self, address: u64) -> Option<Slot<'a>> {
        let stored = || Some(Slot::Address(u64::from_le_bytes(*self.bytes_from(address).first_chunk()?)));
        self.slots.get(&address).copied().or_else(stored)
    }

    /// The addresses in this file that the loader writes to its pointers.
    pub fn relocated_addresses(&self) -> impl Iterator<Item = u64> {
        self.slots.values().filter_map(|slot| if let Slot::Address(to) = slot { Some(*to) } else { None })
    }

    pub fn symbols_at(&self, address: u64) -> &[Symbol<'a>] {
        let from = &self.symbols[self.symbols.partition_point(|symbol| symbol.address < address)..];
        &from[..from.partition_point(|symbol| symbol.address == address)]
    }
}

fn loaded_sections<'a>(file: &ElfFile64<'a, Endianness>) -> Result<Vec<Section<'a>>, FileProblem> {
    let mut sections = Vec::new();
    for section in file.sections() {
        let flags = section.elf_section_header().sh_flags(file.endian());
        if !flags.contains(elf::SHF_ALLOC) {
            continue;
        }
        let role = match (section.name()?, flags.contains(elf::SHF_EXECINSTR)) {
            (".plt" | ".plt.got" | ".plt.sec" | ".plt.bnd" | ".iplt", true) => SectionRole::Stubs,
            (_, true) => SectionRole::Code,
            (".got" | ".got.plt", false) => SectionRole::Slots,
            (_, false) => SectionRole::Data,
        };
        let (start, bytes) = (section.address(), section.data()?);
        // Keeping to the lower half lets all later arithmetic on addresses go unchecked.
        if start > i64::MAX as u64 {
            return Err(FileProblem::Damaged("a section lies outside a process's address space".into()));
        }
        if !bytes.is_empty() {
            sections.push(Section { start, bytes, role });
        }
    }
    sections.sort_by_key(|section| section.start);
    if sections.windows(2).any(|pair| pair[0].range().end > pair[1].start) {
        return Err(FileProblem::Damaged("its sections overlap".into()));
    }
    Ok(sections)
}

fn functions<'a>(object: &'a object::File<'a>) -> Vec<Symbol<'a>> {
    let tables = object.dynamic_symbols().map(|symbol| (symbol, true));
    let mut symbols: Vec<_> = (tables.chain(object.symbols().map(|symbol| (symbol, false))))
        .filter(|(symbol, _)| is_defined_function(symbol))
        .map(|(symbol, is_dynamic)| Symbol {
            name: without_version(symbol.name().unwrap_or_default()),
            address: symbol.address(),
            size: symbol.size(),
            is_exported: is_dynamic && !symbol.is_local(),
            is_resolver: matches!(symbol.flags(),
                object::SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC),
            is_local: symbol.is_local(),
        })
        .filter(|symbol| !symbol.name.is_empty())
        .collect();
    symbols.sort_by_key(|symbol| {
        let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
        (symbol.address, symbol.is_local, underscores, symbol.name.len(), symbol.name)
    });
    // The sort is stable, so of a symbol that is in both tables the exported copy stays.
    symbols.dedup_by_key(|symbol| (symbol.address, symbol.name));
    symbols
}

/// Reads the sections themselves, because a static executable has IFUNC slots but no dynamic table.
fn slots<'a>(
    file: &ElfFile64<'a, Endianness>,
    convention: &Convention,
) -> Result<FxHashMap<u64, Slot<'a>>, FileProblem> {
    let (endian, symbols) = (file.endian(), file.elf_dynamic_symbol_table());
    let binds_now = binds_now(file)?;
    let mut slots = FxHashMap::default();
    for header in file.elf_section_table().iter() {
        if !header.sh_flags(endian).contains(elf::SHF_ALLOC) {
            continue;
        }
        let Some((relocations, _)) = header.rela(endian, file.data())? else { continue };
        for relocation in relocations {
            let addend = relocation.r_addend(endian) as u64;
            let slot = match (convention.fill)(relocation.r_type(endian, false)) {
                None => continue,
                Some(Fill::Address) => Slot::Address(addend),
                Some(Fill::Resolved) => Slot::Resolved(addend),
                Some(Fill::TlsDescriptor) => Slot::Import { name: TLS_DESCRIPTOR_FUNCTION, is_lazy: false },
                Some(fill @ (Fill::Symbol | Fill::SymbolAtFirstCall)) => {
                    let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(endian, false) as usize))?;
                    if symbol.st_type() == elf::STT_OBJECT {
                        continue;
                    }
                    let name = str::from_utf8(symbols.symbol_name(endian, symbol)?).unwrap_or("?");
                    Slot::Import { name, is_lazy: fill == Fill::SymbolAtFirstCall && !binds_now }
                }
            };
            slots.insert(relocation.r_offset(endian), slot);
        }
    }
    Ok(slots)
}

fn binds_now(file: &ElfFile64<'_, Endianness>) -> object::Result<bool> {
    Ok(file.elf_dynamic_table()?.iter().any(|entry| match entry.tag {
        elf::DT_BIND_NOW => true,
        elf::DT_FLAGS => entry.val & elf::DF_BIND_NOW.0 != 0,
        elf::DT_FLAGS_1 => entry.val & elf::DF_1_NOW.0 != 0,
        _ => false,
    }))
}
