//! Finds where each function lies, and reads unwind rules only for the addresses that are asked about.

use std::borrow::Cow;

use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, UnwindContext, UnwindSection};
use memline_symbols::elf::Elf;
use object::ObjectSection;

use crate::cfi::disguise_arm_flags;
use crate::convention::Convention;
use crate::image::{Image, SectionRole};

type Table<'a> = EhFrame<gimli::EndianSlice<'a, gimli::LittleEndian>>;

/// The code of a function, or of a cold part of one.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub start: u64,
    pub end: u64,
    /// Its entry in `.eh_frame`.
    description: Option<usize>,
}

pub(super) struct Extents<'a> {
    /// Sorted by start.
    pub all: Vec<Extent>,
    eh_frame: Cow<'a, [u8]>,
    bases: BaseAddresses,
    convention: &'static Convention,
}

impl<'a> Extents<'a> {
    pub fn read(file: &'a Elf, image: &Image) -> Self {
        let section = file.sections_named(".eh_frame").next();
        let (address, bytes) =
            section.map_or((0, &[][..]), |section| (section.address(), section.data().unwrap_or_default()));
        let mut eh_frame = Cow::from(bytes);
        disguise_arm_flags(&mut eh_frame);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut extents = Self { all: Vec::new(), eh_frame, bases, convention: image.convention };

        let (table, mut all) = (extents.table(), Vec::new());
        let mut entries = table.entries(&extents.bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            {
                let (start, end) = (entry.initial_address(), entry.end_address());
                all.push(Extent { start, end, description: Some(entry.offset()) });
            }
        }
        all.retain(|extent| {
            extent.start < extent.end && image.role_at(extent.start) == Some(SectionRole::Code)
        });
        all.sort_unstable_by_key(|extent| extent.start);
        extents.all = all;

        let undescribed: Vec<_> = (image.symbols.iter())
            .filter(|symbol| symbol.size != 0 && extents.at(symbol.address).is_none())
            .map(|symbol| Extent {
                start: symbol.address,
                end: symbol.address.saturating_add(symbol.size),
                description: None,
            })
            .collect();
        extents.all.extend(undescribed);
        extents.all.sort_by_key(|extent| extent.start);
        extents.all.dedup_by_key(|extent| extent.start);
        extents
    }

    fn table(&self) -> Table<'_> {
        let mut table = EhFrame::new(&self.eh_frame, gimli::LittleEndian);
        table.set_vendor(self.convention.vendor);
        table
    }

    pub fn at(&self, address: u64) -> Option<Extent> {
        let before = &self.all[..self.all.partition_point(|extent| extent.start <= address)];
        before.last().filter(|extent| address < extent.end).copied()
    }

    /// A function that tells whether `extent` is known to have its frame in place at an address.
    pub fn frame_in(&self, extent: Extent) -> impl Fn(u64) -> bool + use<> {
        let (table, mut rules) = (self.table(), Vec::new());
        let mut read = || {
            let offset = EhFrameOffset(extent.description?);
            let entry = table.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
            let mut context = UnwindContext::new();
            let mut rows = entry.rows(&table, &self.bases, &mut context).ok()?;
            while let Some(row) = rows.next_row().ok()? {
                let at_entry = CfaRule::RegisterAndOffset {
                    register: self.convention.stack_pointer,
                    offset: self.convention.return_address_bytes,
                };
                rules.push((row.start_address(), *row.cfa() != at_entry));
            }
            Some(())
        };
        read();
        move |address| {
            rules[..rules.partition_point(|&(from, _)| from <= address)].last().is_some_and(|&(_, has)| has)
        }
    }
}
