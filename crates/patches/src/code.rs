//! A file's functions and their machine code.

use std::cell::OnceCell;
use std::ops::Range;

use memline_layout::patches::Detour;
use memline_symbols::elf::{Elf, is_defined_function};
use object::{Architecture, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind};

use crate::obstacle::Obstacle;
use crate::stretch::{Entry, Stretch};
use crate::{aarch64, x86_64};

/// The most padding between two functions that is looked at.
const MAX_PADDING_BYTES: u64 = 16;

/// A function's symbol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Function<'a> {
    pub(crate) svma: u64,
    pub(crate) bytes: u64,
    pub(crate) name: &'a [u8],
}

impl Function<'_> {
    pub(crate) fn range(&self) -> Range<u64> {
        self.svma..self.svma.saturating_add(self.bytes)
    }
}

/// What depends on the instruction set.
pub(crate) struct Machine {
    pub(crate) detour: fn(Entry) -> Result<Detour, Obstacle>,
    calls: fn(Stretch, &[u64]) -> Vec<u64>,
    stubs: fn(Stretch, &[u64]) -> Vec<u64>,
}

pub(crate) struct Code<'a> {
    pub(crate) machine: Machine,
    pub(crate) binary: &'a Elf,
    /// The file with the symbols.
    named: &'a Elf,
    /// In no order. A function that is exported may be here twice.
    pub(crate) functions: Vec<Function<'a>>,
    /// Those that are in no namespace of C++ or Rust, and so may be an allocator's entries. In a large file they are few.
    pub(crate) plain_functions: Vec<Function<'a>>,
    /// Whether functions that are not exported have symbols too.
    pub(crate) has_symtab: bool,
    /// Where the functions start, in order.
    starts: OnceCell<Vec<u64>>,
}

impl<'a> Code<'a> {
    /// The code of `binary`, unless that is for another machine than the recorder's two.
    pub(crate) fn new(binary: &'a Elf, debug_file: Option<&'a Elf>) -> Option<Self> {
        let machine = match binary.object().architecture() {
            Architecture::X86_64 => {
                Machine { detour: x86_64::detour, calls: x86_64::possible_calls, stubs: x86_64::stubs }
            }
            Architecture::Aarch64 => {
                Machine { detour: aarch64::detour, calls: aarch64::calls, stubs: aarch64::stubs }
            }
            _ => return None,
        };
        let named = debug_file.unwrap_or(binary);
        let symbols = named.object().symbols().chain(binary.object().dynamic_symbols());
        let functions = Vec::from_iter(symbols.filter(is_defined_function).filter_map(|symbol| {
            Some(Function { svma: symbol.address(), bytes: symbol.size(), name: symbol.name_bytes().ok()? })
        }));
        let plain = functions
            .iter()
            .filter(|it| !matches!(it.name, [b'_', b'Z', b'N' | b'Z' | b'T', ..] | [b'_', b'R', ..]));
        let without_version = |function: &Function<'a>| {
            let end = memchr::memchr(b'@', function.name).unwrap_or(function.name.len());
            Function { name: &function.name[..end], ..*function }
        };
        let plain_functions = plain.map(without_version).collect();
        Some(Self {
            machine,
            binary,
            named,
            functions,
            plain_functions,
            has_symtab: named.has_symtab(),
            starts: OnceCell::new(),
        })
    }

    /// Whether LLVM's link-time optimisation has made one of `functions` private. It may then drop arguments, and keep the name.
    pub(crate) fn has_internalised(&self, functions: &[Function]) -> bool {
        let mut is_merged_module = false;
        self.named.object().symbols().filter(ObjectSymbol::is_local).any(|symbol| {
            if symbol.kind() == SymbolKind::File {
                is_merged_module = symbol.name() == Ok("ld-temp.o");
            }
            is_merged_module
                && is_defined_function(&symbol)
                && functions.iter().any(|it| it.svma == symbol.address())
        })
    }

    pub(crate) fn defines(&self, name: &str) -> bool {
        self.plain_functions.iter().any(|function| function.name == name.as_bytes())
    }

    /// The name that the file has as a shared library.
    pub(crate) fn soname(&self) -> Option<&'a [u8]> {
        let object::File::Elf64(file) = self.binary.object() else { return None };
        let table = file.elf_dynamic_table().ok()?;
        table.string(table.iter().find(|entry| entry.tag == object::elf::DT_SONAME)?).ok()
    }

    /// The sections that hold code.
    pub(crate) fn sections(&self) -> impl Iterator<Item = Stretch<'a>> {
        self.named_sections().map(|(_, section)| section)
    }

    fn named_sections(&self) -> impl Iterator<Item = (&'a [u8], Stretch<'a>)> {
        let sections = self.binary.object().sections().filter(|section| section.kind() == SectionKind::Text);
        sections.filter_map(|it| {
            Some((it.name_bytes().ok()?, Stretch { svma: it.address(), bytes: it.data().ok()? }))
        })
    }

    /// Whether any code but the `is_own` functions calls one of those which are `inner`, directly or through the linkage table.
    pub(crate) fn has_foreign_caller(&self, inner: &[Function], is_own: impl Fn(&Function) -> bool) -> bool {
        let (file, mut targets) =
            (self.binary.object(), Vec::from_iter(inner.iter().map(|function| function.svma)));
        let exported = file.dynamic_symbols().filter(|symbol| targets.contains(&symbol.address()));
        let exported = Vec::from_iter(exported.map(|symbol| RelocationTarget::Symbol(symbol.index())));
        let relocations = file.dynamic_relocations().filter(|_| !exported.is_empty()).into_iter().flatten();
        targets.extend(relocations.filter(|(_, it)| exported.contains(&it.target())).map(|(slot, _)| slot));
        let (tables, texts): (Vec<_>, Vec<_>) =
            self.named_sections().partition(|(name, _)| name.starts_with(b".plt"));
        let stubs =
            Vec::from_iter(tables.into_iter().flat_map(|(_, table)| (self.machine.stubs)(table, &targets)));
        targets.extend(stubs);

        let calls = texts
            .into_iter()
            .filter(|_| !targets.is_empty())
            .flat_map(|(_, text)| (self.machine.calls)(text, &targets));
        let mut calls = Vec::from_iter(calls.map(|call| (call, false)));
        calls.sort_unstable();
        for function in &self.functions {
            let [first, end] = [function.svma, function.range().end]
                .map(|svma| calls.partition_point(|&(call, _)| call < svma));
            if first != end && is_own(function) {
                calls[first..end].iter_mut().for_each(|(_, is_own)| *is_own = true);
            }
        }
        calls.iter().any(|&(_, is_own)| !is_own)
    }

    /// The bytes at `range`, as far as one section has them.
    fn at(&self, range: Range<u64>) -> Stretch<'a> {
        let within = |section: Stretch<'a>| {
            let rest = section.bytes.get(range.start.checked_sub(section.svma)? as usize..)?;
            Some(&rest[..rest.len().min(range.end.saturating_sub(range.start) as usize)])
                .filter(|bytes| !bytes.is_empty())
        };
        Stretch { svma: range.start, bytes: self.sections().find_map(within).unwrap_or_default() }
    }

    pub(crate) fn entry_of(&self, function: &Function) -> Entry<'a> {
        let starts = self.starts.get_or_init(|| {
            let mut starts = Vec::from_iter(self.functions.iter().map(|function| function.svma));
            starts.sort_unstable();
            starts
        });
        let (end, next) =
            (function.range().end, starts.get(starts.partition_point(|&start| start <= function.svma)));
        let padding =
            self.at(end..end.saturating_add(MAX_PADDING_BYTES).min(*next.unwrap_or(&u64::MAX))).bytes;
        let is_cold_part = |other: &&Function| {
            let (stem, suffix) = other.name.split_at_checked(function.name.len()).unwrap_or_default();
            matches!(suffix, [b'.', b'c', b'o', b'l', b'd', ..]) && stem == function.name
        };
        let cold_parts =
            self.plain_functions.iter().filter(is_cold_part).map(|part| self.at(part.range())).collect();
        Entry { body: self.at(function.range()), padding, cold_parts }
    }
}
