//! Names the addresses of one module, taking from DWARF and the symbol table what each knows best.

use std::ops::Range;
use std::sync::Arc;

use crate::demangle::{self, Language};
use crate::dwarf::{DebugInfo, Definitions, FORTRAN_MAIN, RawFrame};
use crate::notes::Notes;
use crate::symbol_table::SymbolTable;
use crate::thunk::thunk_target;

/// The names of one module, from [`Locator::open`](crate::Locator::open).
pub struct Symbols {
    dwarf: Option<DebugInfo>,
    table: SymbolTable,
    notes: Notes,
}

/// How much is known about a module, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail {
    /// Only exported functions have names.
    ExportsOnly,
    /// Functions have names, from `.symtab` or MiniDebugInfo.
    Functions,
    /// DWARF gives files, lines and inlined calls.
    Lines,
}

/// One function, inlined or not, that is active at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file, joined to the compilation directory.
    pub file: Option<String>,
    /// The line in `file`, counted from 1.
    pub line: Option<u32>,
}

/// What is known about one address.
#[derive(Debug, Default)]
pub struct Location {
    /// The frames there, innermost first, each with its other names.
    pub frames: Vec<(Frame, OtherNames)>,
    /// Functions that share their machine code with the outermost frame's.
    pub folded: Vec<String>,
    /// Whether the DWARF of its unit leaves out the calls that may be inlined here.
    pub lacks_inlined_calls: bool,
}

/// The names that go with a frame, beside the one that is shown.
#[derive(Debug, Default)]
pub struct OtherNames {
    /// Other names of the same function, such as `__GI___strdup`.
    pub aliases: Vec<String>,
    /// The return type, where it is part of the mangled name.
    pub return_type: Option<String>,
    /// Identical functions that the frame may be instead.
    pub identical: Vec<String>,
}

/// The function that the source names in a call.
#[derive(Debug, PartialEq, Eq)]
pub struct Called {
    /// Its demangled name.
    pub function: String,
    /// Whether the caller's unit defines it, so that it is no mere alias of another function.
    pub is_defined: bool,
    /// The functions that were inlined into it, unless it is the first of the candidates.
    pub inlined: Vec<String>,
}

impl OtherNames {
    fn of(raw: &Option<String>, shown: &Option<String>) -> Self {
        let Some((raw, shown)) = raw.as_ref().zip(shown.as_ref()) else { return Self::default() };
        Self {
            aliases: Vec::from_iter(raw.starts_with("__GI_").then(|| raw.clone())),
            return_type: demangle::return_type(raw, shown),
            identical: Vec::new(),
        }
    }
}

impl Called {
    /// The function that a call of the dynamic symbol `name` reaches.
    pub fn through_symbol(name: &str) -> Self {
        Self { function: demangle::readable(name, Language::Unknown), is_defined: false, inlined: Vec::new() }
    }
}

impl Symbols {
    pub(crate) fn new(dwarf: Option<DebugInfo>, table: SymbolTable, notes: Notes) -> Self {
        Self { dwarf, table, notes }
    }

    /// The frames at `svma`, an address as the ELF file states it and already inside the call instruction.
    ///
    /// The innermost comes first, and every frame but the last is inlined. Empty when nothing is known.
    pub fn frames_at(&self, svma: u64) -> Vec<Frame> {
        self.location_at(svma, false).frames.into_iter().map(|(frame, _)| frame).collect()
    }

    /// The frames at `svma` with their other names. Unless the module `may_fold` functions, all symbols at one
    /// address are taken for aliases, which spares a pass over the unit's DWARF.
    pub fn location_at(&self, svma: u64, may_fold: bool) -> Location {
        let (mut raw_frames, language) = match &self.dwarf {
            Some(dwarf) => dwarf.frames_at(svma, &self.notes),
            None => (Vec::new(), Language::Unknown),
        };
        let unit = may_fold.then(|| self.definitions_around(svma)).flatten();
        let unit = unit.as_deref();
        let identical = |raw: &RawFrame, is_inlined| {
            let names = unit.map(|unit| self.identical_functions(unit, raw, is_inlined)).unwrap_or_default();
            names.into_iter().map(|name| demangle::readable(name, language)).collect()
        };
        let outermost = raw_frames.pop().unwrap_or_default();
        let symbols = self.table.names_at(svma);
        // With line tables only, LLVM leaves out each function that has no inlined calls. That hides nothing.
        let is_undescribed =
            |unit: &Definitions| unit.is_skeleton() || symbols.iter().any(|name| unit.is_codeless(name));
        let lacks_inlined_calls = outermost.entry.is_none() && unit.is_some_and(is_undescribed);
        let mut location = Location { lacks_inlined_calls, ..Location::default() };
        for raw in raw_frames {
            let function = raw.name.as_deref().map(|name| demangle::readable(name, language));
            let others =
                OtherNames { identical: identical(&raw, true), ..OtherNames::of(&raw.name, &function) };
            location.frames.push((Frame { function, file: raw.file, line: raw.line }, others));
        }

        let function = outermost_name(outermost.name.as_deref(), &symbols, language);
        let linker_name = outermost.name.clone().or_else(|| symbols.first().map(|&name| name.to_owned()));
        let mut others =
            OtherNames { identical: identical(&outermost, false), ..OtherNames::of(&linker_name, &function) };
        let in_dwarf =
            unit.zip(outermost.entry).into_iter().flat_map(|(unit, at)| unit.sharing_code_with(at));
        for name in symbols.iter().copied().chain(in_dwarf).map(|name| demangle::readable(name, language)) {
            let Some(shown) = function.as_deref().filter(|shown| !is_same_function(shown, &name)) else {
                continue;
            };
            let is_alias = !may_fold || name == FORTRAN_MAIN || stem(shown) == stem(&name);
            let list = if is_alias { &mut others.aliases } else { &mut location.folded };
            if !list.iter().any(|known| is_same_function(known, &name)) {
                list.push(name);
            }
        }
        let outermost = Frame { function, file: outermost.file, line: outermost.line };
        if !location.frames.is_empty() || outermost != Frame::default() {
            location.frames.push((outermost, others));
        }
        location
    }

    /// The demangled name of the global or static variable that holds `svma`, and its addresses.
    pub fn variable_at(&self, svma: u64) -> Option<(String, Range<u64>)> {
        self.table.variable_at(svma).map(|(name, svmas)| (demangle::readable(name, Language::Unknown), svmas))
    }

    /// Which of the functions called `candidates` the source calls at `svma`, the last byte of a call or a jump.
    /// In C it may be none of them, since a linker can drop the symbol of a function that it folds.
    pub fn called_at(&self, svma: u64, candidates: &[&str]) -> Option<Called> {
        let unit = self.definitions_around(svma)?;
        let (callee, raw, is_defined) = unit.called_at(svma)?;
        let name = demangle::readable(raw, unit.language);
        let is_it = |is_same: fn(&str, &str) -> bool| candidates.iter().find(|known| is_same(known, &name));
        let known = is_it(|a, b| a == b).or_else(|| is_it(is_same_function)).map(|&known| known.to_owned());
        let function = known.or((is_defined && unit.is_c).then_some(name))?;
        let inlined = unit.inlined_into(callee).filter(|_| candidates.first() != Some(&function.as_str()));
        let inlined = inlined.map(|name| demangle::readable(name, unit.language)).collect();
        Some(Called { function, is_defined, inlined })
    }

    /// The function called `function`, if the unit around `svma` defines it.
    pub fn defined_near(&self, svma: u64, function: &str) -> Option<Called> {
        let unit = self.definitions_around(svma)?;
        let readable = |name: &str| demangle::readable(name, unit.language);
        let inlined =
            unit.inlined_into(unit.find(|name| readable(name) == function)?).map(readable).collect();
        Some(Called { function: function.to_owned(), is_defined: true, inlined })
    }

    fn definitions_around(&self, svma: u64) -> Option<Arc<Definitions>> {
        self.dwarf.as_ref()?.definitions_around(svma, &self.notes)
    }

    /// The functions that GCC may have merged into that of `frame`, leaving no trace at their calls.
    ///
    /// Such a function keeps its definition in the DWARF, without code. Its symbol, if it has one, is an alias of
    /// the survivor, a jump to it or a copy of it. Calls of an alias still name it, unless they were inlined.
    fn identical_functions<'u>(
        &self,
        unit: &'u Definitions,
        frame: &RawFrame,
        is_inlined: bool,
    ) -> Vec<&'u str> {
        let own = || self.table.code_of(frame.name.as_deref()?);
        let is_identical = |name: &&str| match (self.table.code_of(name), own()) {
            (Some(theirs), Some(own)) if theirs.start == own.start => is_inlined,
            (Some(theirs), own) => match self.table.module().and_then(|file| thunk_target(file, &theirs)) {
                Some(target) => own.is_some_and(|own| own.start == target),
                None => own.map_or(is_inlined, |own| own.end - own.start == theirs.end - theirs.start),
            },
            // C++ units have many trivial functions that merely vanished.
            (None, _) => is_inlined && unit.is_c,
        };
        frame.entry.into_iter().flat_map(|entry| unit.codeless_like(entry)).filter(is_identical).collect()
    }

    /// The best kind of information that was found. Parts of the module may have less.
    pub fn detail(&self) -> Detail {
        match self.dwarf {
            Some(_) => Detail::Lines,
            None if self.table.is_full() => Detail::Functions,
            None => Detail::ExportsOnly,
        }
    }

    /// Problems worth telling the user, one clause each.
    ///
    /// DWARF and `.dwo` files are read as addresses need them, so ask after the last lookup.
    pub fn notes(&self) -> Vec<String> {
        self.notes.list()
    }
}

/// Names the function that owns the machine code. `symbols` are its aliases, the most public first.
fn outermost_name(in_dwarf: Option<&str>, symbols: &[&str], language: Language) -> Option<String> {
    let Some(name) = in_dwarf else {
        return symbols.first().map(|symbol| demangle::readable(symbol, language));
    };
    if let Some(qualified) = demangle::qualified(name, language) {
        return Some(qualified);
    }
    // Compilers omit the linkage name of local functions. Linkers fold identical functions, so among
    // several symbols only one that spells the same name is the function whose lines DWARF gave.
    let mut qualified = symbols.iter().filter_map(|symbol| demangle::qualified(symbol, language));
    if let Some(same) = qualified.find(|full| symbols.len() == 1 || is_qualified_form(full, name)) {
        return Some(same);
    }
    let is_internal_alias = name.starts_with('_') && symbols.contains(&name);
    Some(demangle::readable(if is_internal_alias { symbols[0] } else { name }, language))
}

/// Whether two names differ at most in that one is the short name of a local C++ function.
fn is_same_function(a: &str, b: &str) -> bool {
    a == b || (!b.contains('(') && is_qualified_form(a, b)) || (!a.contains('(') && is_qualified_form(b, a))
}

/// What is left of `name` without the decorations of aliases: underscores, capitals and MPI's profiling prefix.
fn stem(name: &str) -> String {
    let name = name.trim_matches('_').to_ascii_lowercase();
    name.strip_prefix("pmpi").map(|rest| format!("mpi{rest}")).unwrap_or(name)
}

fn is_qualified_form(full: &str, short: &str) -> bool {
    // Compilers and demanglers spell template arguments differently.
    let stem = short.split_once('<').map_or(short, |(stem, _)| stem);
    full.match_indices(stem).any(|(at, _)| {
        let (scope, rest) = (&full[..at], &full[at + stem.len()..]);
        (scope.is_empty() || scope.ends_with("::"))
            && (rest.is_empty() || rest.starts_with(['(', '<', '[']) || rest.starts_with("::<"))
    })
}
