//! Chooses the smallest addr2line context that can answer for an address.
//!
//! A context parses the abbreviations and the line header of every unit when it is made. glibc has
//! thousands of units and a profile touches a few, so a unit that refers to no other gets a context of
//! its own, found through `.debug_aranges`. The context of the whole module is made only for the rest.

use std::cell::OnceCell;
use std::sync::Arc;

use addr2line::Context;
use gimli::{Abbreviations, DebugInfoOffset, Dwarf, Range};

use super::sections::{Slice, unit_alone};

pub(super) struct Contexts<'a> {
    dwarf: Arc<Dwarf<Slice<'a>>>,
    /// Address ranges, sorted by start, each with its index in `units`.
    ranges: Vec<(Range, usize)>,
    units: Vec<LazyUnit<'a>>,
    whole: OnceCell<gimli::Result<Context<Slice<'a>>>>,
}

struct LazyUnit<'a> {
    offset: DebugInfoOffset,
    /// Holds `None` once the unit has turned out to need the others.
    context: OnceCell<gimli::Result<Option<Box<Context<Slice<'a>>>>>>,
}

impl<'a> Contexts<'a> {
    pub fn new(dwarf: Dwarf<Slice<'a>>) -> gimli::Result<Self> {
        // DWARF that is unreadable from the start must not be announced as giving lines.
        dwarf.units().next()?;
        let (mut ranges, mut units) = (Vec::new(), Vec::new());
        // With a dwz file, each context would parse all of that file's units again.
        if dwarf.sup.is_none() {
            let mut headers = dwarf.debug_aranges.headers();
            while let Ok(Some(header)) = headers.next() {
                let mut entries = header.entries();
                while let Ok(Some(entry)) = entries.next() {
                    // Linkers move the ranges of discarded functions to address zero.
                    if entry.address() != 0 && entry.length() != 0 {
                        ranges.push((entry.range(), units.len()));
                    }
                }
                units.push(LazyUnit { offset: header.debug_info_offset(), context: OnceCell::new() });
            }
            ranges.sort_by_key(|(range, _)| range.begin);
            // Every unit that uses an inline function may claim the one copy, which is the first unit's.
            ranges.dedup_by_key(|(range, _)| *range);
        }
        Ok(Self { dwarf: Arc::new(dwarf), ranges, units, whole: OnceCell::new() })
    }

    pub fn covering(&self, svma: u64) -> gimli::Result<&Context<Slice<'a>>> {
        if let Some(unit) = self.unit_covering(svma) {
            match unit.context.get_or_init(|| self.isolate(unit.offset)) {
                Ok(Some(context)) => return Ok(context),
                Ok(None) => {}
                Err(error) => return Err(*error),
            }
        }
        self.whole
            .get_or_init(|| Context::from_arc_dwarf(self.dwarf.clone()))
            .as_ref()
            .map_err(|error| *error)
    }

    fn unit_covering(&self, svma: u64) -> Option<&LazyUnit<'a>> {
        let (range, index) =
            self.ranges[..self.ranges.partition_point(|(range, _)| range.begin <= svma)].last()?;
        (svma < range.end).then(|| &self.units[*index])
    }

    fn isolate(&self, offset: DebugInfoOffset) -> gimli::Result<Option<Box<Context<Slice<'a>>>>> {
        let whole = &*self.dwarf;
        // addr2line would skip a damaged unit in silence, so it is parsed here first.
        let unit = whole.unit(whole.debug_info.header_from_offset(offset)?)?;
        let Some(debug_info) =
            unit_alone(whole, &unit.header).filter(|_| is_self_contained(&unit.abbreviations))
        else {
            return Ok(None);
        };
        let alone = Dwarf {
            debug_info,
            debug_abbrev: whole.debug_abbrev,
            debug_addr: whole.debug_addr,
            debug_line: whole.debug_line,
            debug_line_str: whole.debug_line_str,
            debug_str: whole.debug_str,
            debug_str_offsets: whole.debug_str_offsets,
            ranges: whole.ranges,
            ..Dwarf::default()
        };
        Ok(Some(Box::new(Context::from_dwarf(alone)?)))
    }
}

/// gimli cannot list abbreviations, but compilers number them from one without gaps.
fn is_self_contained(abbreviations: &Abbreviations) -> bool {
    let mut attributes = (1..).map_while(|code| abbreviations.get(code)).flat_map(|entry| entry.attributes());
    abbreviations.get(1).is_some() && attributes.all(|attribute| attribute.form() != gimli::DW_FORM_ref_addr)
}
