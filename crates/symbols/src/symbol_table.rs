//! Finds the symbols that cover an address, and ranks their aliases.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolIndex, SymbolKind};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::elf::{Elf, is_defined_function, without_version};
use crate::notes::Notes;

pub(crate) struct SymbolTable {
    sources: Vec<Source>,
    /// The functions, sorted by start.
    entries: Vec<Entry>,
    /// Places in `entries`, by the hash of the name. Few modules need it.
    by_name: OnceCell<FxHashMap<u64, usize>>,
    /// The variables, sorted by start. Only a leak scan's roots need them.
    variables: OnceCell<Vec<Entry>>,
}

enum Source {
    Symtab(Arc<Elf>),
    Dynsym(Arc<Elf>),
}

/// Names stay in the file until asked for, as a profile needs few of them.
struct Entry {
    start_svma: u64,
    end_svma: u64,
    /// The highest end among this entry and all before it, which bounds the search for enclosing symbols.
    reach_svma: u64,
    source: u32,
    index: u32,
}

impl SymbolTable {
    /// `files` are all of one build, with the module itself last.
    pub fn best_of(files: &[Arc<Elf>], notes: &Notes) -> Self {
        let full = files.iter().find(|file| file.has_symtab()).cloned().or_else(|| {
            files.iter().find_map(|file| {
                let unpacked = file.mini_debug_info().inspect_err(|error| notes.damaged(file.path(), error));
                unpacked.ok()?.map(Arc::new)
            })
        });
        // MiniDebugInfo leaves out the exports, and so can a partly stripped `.symtab`.
        let exports = files.last().cloned().map(Source::Dynsym);
        let sources: Vec<_> = full.map(Source::Symtab).into_iter().chain(exports).collect();

        let entries = entries_of(&sources, is_defined_function);
        Self { sources, entries, by_name: OnceCell::new(), variables: OnceCell::new() }
    }

    /// Whether functions that are not exported have names too.
    pub fn is_full(&self) -> bool {
        matches!(self.sources.first(), Some(Source::Symtab(_)))
    }

    /// The module itself, or its debug file if that is all there is.
    pub fn module(&self) -> Option<&Elf> {
        self.sources.last().map(|(Source::Symtab(file) | Source::Dynsym(file))| &**file)
    }

    /// The code of a function whose symbol is `name`.
    pub fn code_of(&self, name: &str) -> Option<Range<u64>> {
        let name_of = |entry: &Entry| self.sources[entry.source as usize].symbol(entry.index)?.name().ok();
        let by_name = self.by_name.get_or_init(|| {
            let hashed = |(index, entry)| Some((FxBuildHasher.hash_one(name_of(entry)?), index));
            self.entries.iter().enumerate().filter_map(hashed).collect()
        });
        let entry = &self.entries[*by_name.get(&FxBuildHasher.hash_one(name))?];
        (name_of(entry) == Some(name)).then_some(entry.start_svma..entry.end_svma)
    }

    /// The raw names of the innermost function around `svma`, without versions, the most public first.
    pub fn names_at(&self, svma: u64) -> Vec<&str> {
        self.symbols_at(&self.entries, svma).into_iter().map(|(name, _)| name).collect()
    }

    /// The most public raw name of the variable that holds `svma`, and its addresses.
    pub fn variable_at(&self, svma: u64) -> Option<(&str, Range<u64>)> {
        // A thread-local symbol is of another kind, since its value is no address.
        let is_variable =
            |symbol: &object::Symbol| symbol.kind() == SymbolKind::Data && !symbol.is_undefined();
        let variables = self.variables.get_or_init(|| entries_of(&self.sources, is_variable));
        let (name, entry) = *self.symbols_at(variables, svma).first()?;
        Some((name, entry.start_svma..entry.end_svma))
    }

    /// The innermost of `entries` around `svma`, with their raw names, the most public first.
    fn symbols_at<'a>(&'a self, entries: &'a [Entry], svma: u64) -> Vec<(&'a str, &'a Entry)> {
        let before = &entries[..entries.partition_point(|entry| entry.start_svma <= svma)];
        let mut covering = before
            .iter()
            .rev()
            .take_while(|entry| entry.reach_svma > svma)
            .filter(|entry| entry.end_svma > svma)
            .peekable();
        let Some(start_svma) = covering.peek().map(|entry| entry.start_svma) else { return Vec::new() };
        let mut ranked: Vec<_> = covering
            .take_while(|entry| entry.start_svma == start_svma)
            .filter_map(|entry| {
                let symbol = self.sources[entry.source as usize].symbol(entry.index)?;
                let name = without_version(symbol.name().ok()?);
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                (!name.is_empty()).then_some(((symbol.is_local(), underscores, name.len(), name), entry))
            })
            .collect();
        ranked.sort_unstable_by_key(|&(rank, _)| rank);
        ranked.dedup_by_key(|&mut (rank, _)| rank);
        ranked.into_iter().map(|((.., name), entry)| (name, entry)).collect()
    }
}

/// The symbols of `sources` that have a size and that `is_wanted` accepts, sorted by start.
fn entries_of(sources: &[Source], is_wanted: fn(&object::Symbol) -> bool) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (source, table) in (0..).zip(sources) {
        let symbols = table.symbols().filter(|symbol| is_wanted(symbol) && symbol.size() > 0);
        entries.extend(symbols.map(|symbol| Entry {
            start_svma: symbol.address(),
            end_svma: symbol.address().saturating_add(symbol.size()),
            reach_svma: 0,
            source,
            index: symbol.index().0 as u32,
        }));
    }
    entries.sort_unstable_by_key(|entry| entry.start_svma);
    let mut reach_svma = 0;
    for entry in &mut entries {
        reach_svma = reach_svma.max(entry.end_svma);
        entry.reach_svma = reach_svma;
    }
    entries
}

impl Source {
    fn symbols(&self) -> object::SymbolIterator<'_, '_> {
        match self {
            Self::Symtab(file) => file.object().symbols(),
            Self::Dynsym(file) => file.object().dynamic_symbols(),
        }
    }

    fn symbol(&self, index: u32) -> Option<object::Symbol<'_, '_>> {
        let table = match self {
            Self::Symtab(file) => file.object().symbol_table(),
            Self::Dynsym(file) => file.object().dynamic_symbol_table(),
        };
        object::ObjectSymbolTable::symbol_by_index(&table?, SymbolIndex(index as usize)).ok()
    }
}
