//! Lists the functions that a compilation unit defines and the calls that it makes, which tell folded functions apart.

use std::hash::{Hash, Hasher};

use gimli::{AttributeValue, EntriesRaw, UnitOffset, UnitRef};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::language_of;
use super::sections::Slice;
use crate::demangle::Language;

/// A concrete function leads to its abstract one, and that to its declaration. More links are damage.
const MAX_LINKS: usize = 4;
/// No direct jump is longer.
const MAX_JUMP_BYTES: u64 = 6;

/// The functions and calls of one unit.
#[derive(Default)]
pub(crate) struct Definitions {
    pub language: Language,
    pub is_c: bool,
    is_split: bool,
    /// Every subprogram, and every inlined call.
    functions: FxHashMap<UnitOffset, Function>,
    /// The definitions that have no code and were never inlined, by signature.
    codeless: FxHashMap<u64, Vec<UnitOffset>>,
    by_start: FxHashMap<u64, Vec<UnitOffset>>,
    /// The inlined calls in each function, by the entry that calls name it by.
    inlined: FxHashMap<UnitOffset, Vec<UnitOffset>>,
    /// The function that each call names, by return address.
    calls: FxHashMap<u64, UnitOffset>,
    /// The function that each call names, by the address of the instruction, which is all that Clang gives for a tail call.
    jumps: FxHashMap<u64, UnitOffset>,
}

#[derive(Default)]
struct Function {
    /// The linkage name if there is one.
    name: Option<Box<str>>,
    origin: Option<UnitOffset>,
    specification: Option<UnitOffset>,
    start: Option<u64>,
    is_declaration: bool,
    /// Whether it has code, or is the abstract form of inlined code.
    is_emitted: bool,
    /// A hash of the types of its result and parameters.
    signature: u64,
}

/// The attributes of one entry that matter here.
#[derive(Default)]
struct Attributes {
    function: Function,
    type_entry: Option<UnitOffset>,
    return_pc: Option<u64>,
    call_pc: Option<u64>,
}

impl Definitions {
    pub(super) fn read(unit: UnitRef<Slice>) -> gimli::Result<Self> {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        let is_c = matches!(
            unit.entry(unit.header.root_offset())?.attr_value(gimli::DW_AT_language),
            Some(AttributeValue::Language(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17))
        );
        let mut found = Self { language: language_of(unit).unwrap_or_default(), is_c, ..Self::default() };
        found.is_split = unit.dwo_id.is_some();
        let mut entries = unit.entries_raw(None)?;
        // The subprogram whose parameters come next, and their depth.
        let mut open = None;
        // The latest subprogram with code, which the inlined calls that follow are in.
        let mut outermost = None;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let specs = abbreviation.attributes();
            open = open.filter(|&(_, inside)| depth >= inside);
            match (abbreviation.tag(), open) {
                (tag @ (gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine), _) => {
                    let Attributes { mut function, type_entry, .. } = read(unit, &mut entries, specs)?;
                    function.signature = extended(0, type_entry);
                    if tag == gimli::DW_TAG_subprogram {
                        open = Some((offset, depth + 1));
                        if function.is_emitted {
                            outermost = Some(function.origin.unwrap_or(offset));
                        }
                        if let Some(start) = function.start.filter(|&start| start != 0) {
                            found.by_start.entry(start).or_default().push(offset);
                        }
                    } else if let Some(outermost) = outermost {
                        found.inlined.entry(outermost).or_default().push(offset);
                    }
                    found.functions.insert(offset, function);
                }
                (gimli::DW_TAG_formal_parameter, Some((owner, inside))) if depth == inside => {
                    let type_entry = read(unit, &mut entries, specs)?.type_entry;
                    found
                        .functions
                        .entry(owner)
                        .and_modify(|function| function.signature = extended(function.signature, type_entry));
                }
                (gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site, _) => {
                    let Attributes { function, return_pc, call_pc, .. } = read(unit, &mut entries, specs)?;
                    // Before DWARF 5 the return address was the entry's low address.
                    found.calls.extend(return_pc.or(function.start).zip(function.origin));
                    found.jumps.extend(call_pc.zip(function.origin));
                }
                _ => entries.skip_attributes(specs)?,
            }
        }
        found.find_codeless();
        Ok(found)
    }

    fn find_codeless(&mut self) {
        let origins: FxHashSet<_> = self.functions.values().filter_map(|function| function.origin).collect();
        for (offset, function) in &self.functions {
            if !(function.is_emitted || function.is_declaration || origins.contains(offset)) {
                self.codeless.entry(function.signature).or_default().push(*offset);
            }
        }
        self.codeless.values_mut().for_each(|offsets| offsets.sort_unstable());
    }

    /// Whether this is what a module keeps of a split unit, whose other half is missing.
    pub fn is_skeleton(&self) -> bool {
        self.is_split && self.functions.is_empty()
    }

    /// Whether the function called `name` is defined without code, as GCC leaves one that it makes a copy of another.
    pub fn is_codeless(&self, name: &str) -> bool {
        self.codeless.values().flatten().any(|&offset| self.name(offset) == Some(name))
    }

    /// The entry at `offset`, and those that it completes.
    fn chain(&self, offset: UnitOffset) -> impl Iterator<Item = &Function> {
        let next = |function: &&Function| self.functions.get(&function.origin.or(function.specification)?);
        std::iter::successors(self.functions.get(&offset), next).take(MAX_LINKS)
    }

    fn name(&self, offset: UnitOffset) -> Option<&str> {
        self.chain(offset).find_map(|function| function.name.as_deref())
    }

    /// The function that this unit defines, and whose name `is_named` accepts.
    pub fn find(&self, is_named: impl Fn(&str) -> bool) -> Option<UnitOffset> {
        let defined = self
            .functions
            .iter()
            .filter(|(_, function)| !function.is_declaration && function.origin.is_none());
        defined.map(|(&offset, _)| offset).filter(|&offset| self.name(offset).is_some_and(&is_named)).min()
    }

    /// The names of the functions that were inlined into the one at `offset`.
    pub fn inlined_into(&self, offset: UnitOffset) -> impl Iterator<Item = &str> {
        let key = self.functions.get(&offset).and_then(|function| function.origin).unwrap_or(offset);
        self.inlined.get(&key).into_iter().flatten().filter_map(|&inlined| self.name(inlined))
    }

    /// The names of the other functions that start where the one at `offset` does, and of those inlined into them.
    pub fn sharing_code_with(&self, offset: UnitOffset) -> impl Iterator<Item = &str> {
        let all = self.functions.get(&offset).and_then(|function| self.by_start.get(&function.start?));
        let others = all.into_iter().flatten().filter(move |&&other| other != offset);
        others.flat_map(|&other| self.name(other).into_iter().chain(self.inlined_into(other)))
    }

    /// The names of the definitions without code that have the signature of the function at `offset`.
    pub fn codeless_like(&self, offset: UnitOffset) -> impl Iterator<Item = &str> {
        let definition = self.chain(offset).find(|function| function.origin.is_none());
        let alike = definition.and_then(|function| self.codeless.get(&function.signature));
        alike.into_iter().flatten().filter_map(|&other| self.name(other))
    }

    /// The function in the call or jump whose last byte is at `svma`, its name, and whether this unit defines it.
    pub fn called_at(&self, svma: u64) -> Option<(UnitOffset, &str, bool)> {
        let jump = || (0..MAX_JUMP_BYTES).find_map(|back| self.jumps.get(&svma.checked_sub(back)?));
        let callee = *self.calls.get(&svma.checked_add(1)?).or_else(jump)?;
        Some((callee, self.name(callee)?, !self.functions.get(&callee)?.is_declaration))
    }
}

fn read<'a>(
    unit: UnitRef<Slice<'a>>,
    entries: &mut EntriesRaw<Slice<'a>>,
    specs: &[gimli::AttributeSpecification],
) -> gimli::Result<Attributes> {
    let mut found = Attributes::default();
    for &spec in specs {
        let attribute = entries.read_attribute(spec)?;
        let entry =
            || if let AttributeValue::UnitRef(entry) = attribute.value() { Some(entry) } else { None };
        let address = || unit.attr_address(attribute.value()).ok().flatten();
        let text = || Some(unit.attr_string(attribute.value()).ok()?.to_string_lossy().into());
        let function = &mut found.function;
        match attribute.name() {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => function.name = text(),
            gimli::DW_AT_name if function.name.is_none() => function.name = text(),
            gimli::DW_AT_abstract_origin | gimli::DW_AT_call_origin => {
                (function.origin, function.is_emitted) = (entry(), true)
            }
            gimli::DW_AT_specification => function.specification = entry(),
            gimli::DW_AT_low_pc => (function.start, function.is_emitted) = (address(), true),
            gimli::DW_AT_ranges | gimli::DW_AT_inline => function.is_emitted = true,
            gimli::DW_AT_declaration => function.is_declaration = true,
            gimli::DW_AT_type => found.type_entry = entry(),
            gimli::DW_AT_call_return_pc => found.return_pc = address(),
            gimli::DW_AT_call_pc => found.call_pc = address(),
            _ => {}
        }
    }
    Ok(found)
}

fn extended(signature: u64, type_entry: Option<UnitOffset>) -> u64 {
    let mut hasher = FxHasher::default();
    (signature, type_entry.map(|entry| entry.0)).hash(&mut hasher);
    hasher.finish()
}
