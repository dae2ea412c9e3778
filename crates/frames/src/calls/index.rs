//! One pass over a whole file, for what a call through a pointer may have run first.

use memline_symbols::elf::Elf;
use object::{Object, ObjectKind, ObjectSection, SectionKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Callee;
use super::disassembly::Disassembly;
use crate::code::{Destination, Transfer};

#[derive(Default)]
pub(super) struct Index {
    /// The parts that jump to each import, into each other part, and through pointers.
    pub jumpers: FxHashMap<Callee, Vec<u64>>,
    /// The addresses in the code that instructions or data hold.
    pub taken: FxHashSet<u64>,
}

impl Index {
    pub fn new(file: &Elf, code: &Disassembly) -> Self {
        let mut index = Self::default();
        let (Some(first), Some(last)) = (code.extents.all.first(), code.extents.all.last()) else {
            return index;
        };
        let (text, is_fixed) = (first.start..last.end, file.object().kind() == ObjectKind::Executable);
        let is_entry = |address: &u64| {
            text.contains(address) && code.extents.at(*address).is_some_and(|part| part.start == *address)
        };
        for &extent in &code.extents.all {
            code.transfers(extent, &mut |_, transfer| match transfer {
                Transfer::Jump(Destination::Address(target))
                    if (extent.start..extent.end).contains(&target) => {}
                Transfer::Jump(destination) => {
                    let target = match code.callee(destination) {
                        Callee::Local(address) => {
                            code.extents.at(address).map(|part| Callee::Local(part.start))
                        }
                        other => Some(other),
                    };
                    let jumpers = target.map(|target| index.jumpers.entry(target).or_default());
                    if let Some(jumpers) = jumpers.filter(|jumpers| jumpers.last() != Some(&extent.start)) {
                        jumpers.push(extent.start);
                    }
                }
                Transfer::Address(address) if is_entry(&address) => _ = index.taken.insert(address),
                Transfer::Constant(address) if is_fixed && is_entry(&address) => {
                    _ = index.taken.insert(address)
                }
                _ => {}
            });
        }

        index.taken.extend(code.image.relocated_addresses().filter(is_entry));
        // Packed relocations, and files that are loaded at a fixed address, have their pointers in place.
        let has_pointers = |section: &object::Section| match section.kind() {
            SectionKind::Data => true,
            SectionKind::ReadOnlyData => is_fixed,
            _ => section.name().is_ok_and(|name| name.ends_with("_array")),
        };
        for section in file.object().sections().filter(has_pointers) {
            let bytes = section.data().unwrap_or_default();
            let aligned = bytes.get(section.address().wrapping_neg() as usize % 8..).unwrap_or_default();
            let words = aligned.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            index.taken.extend(words.filter(is_entry));
        }
        index
    }
}
