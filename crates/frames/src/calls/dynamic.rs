//! The dynamic symbols that a file defines, and those whose addresses it takes.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::path::Path;

use memline_symbols::elf::Elf;
use memline_symbols::elf::is_defined_function;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use rustc_hash::{FxBuildHasher, FxHashSet};

/// The dynamic symbols of one file. They are far quicker to read than its [`Calls`](super::Calls).
pub struct DynamicSymbols {
    file: Elf,
    /// Hashes of names.
    exported: OnceCell<FxHashSet<u64>>,
    /// `None` if the file can look up any symbol.
    taken: OnceCell<Option<FxHashSet<Box<str>>>>,
}

impl DynamicSymbols {
    /// The dynamic symbols of the file at `path`.
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self { file: Elf::open(path).ok()?, exported: OnceCell::new(), taken: OnceCell::new() })
    }

    /// Whether the file may export a function called `name`. [`Calls::export`](super::Calls::export) is certain.
    pub fn may_export(&self, name: &str) -> bool {
        let exported = self.exported.get_or_init(|| {
            let defined = self.file.object().dynamic_symbols().filter(is_defined_function);
            defined.filter_map(|symbol| Some(FxBuildHasher.hash_one(symbol.name().ok()?))).collect()
        });
        exported.contains(&FxBuildHasher.hash_one(name))
    }

    /// The symbols that the file can get a pointer to, or `None` if it calls `dlsym` and so can get any.
    pub fn taken(&self) -> Option<&FxHashSet<Box<str>>> {
        self.taken.get_or_init(|| taken(self.file.object())).as_ref()
    }
}

fn taken(file: &object::File) -> Option<FxHashSet<Box<str>>> {
    let mut names = FxHashSet::default();
    for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_undefined) {
        match symbol.name() {
            Ok("dlsym" | "dlvsym") => return None,
            // An executable at a fixed address has its PLT entry stand for the function.
            Ok(name) if symbol.address() != 0 => _ = names.insert(name.into()),
            _ => {}
        }
    }
    let table = file.dynamic_symbol_table();
    for (_, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let is_for_calls = matches!(relocation.flags(),
            RelocationFlags::Elf { r_type } if r_type == elf::R_X86_64_JUMP_SLOT || r_type == elf::R_AARCH64_JUMP_SLOT);
        if let (RelocationTarget::Symbol(index), false) = (relocation.target(), is_for_calls) {
            let name = table.as_ref().and_then(|table| table.symbol_by_index(index).ok()?.name().ok());
            names.extend(name.filter(|name| !names.contains(*name)).map(Box::from));
        }
    }
    Some(names)
}
