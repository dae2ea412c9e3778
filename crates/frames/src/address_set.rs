//! A set of addresses at one bit each, for facts about every instruction of a large file.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::image::{Image, SectionRole};

/// Holds only addresses in code sections, and ignores any other.
#[derive(Clone)]
pub(crate) struct AddressSet(Vec<(Range<u64>, FixedBitSet)>);

impl AddressSet {
    pub fn new(image: &Image) -> Self {
        let code = image.sections.iter().filter(|section| section.role == SectionRole::Code);
        Self(code.map(|section| (section.range(), FixedBitSet::with_capacity(section.bytes.len()))).collect())
    }

    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        let section = self.0.partition_point(|(range, _)| range.end <= address);
        Some((section, address.checked_sub(self.0.get(section)?.0.start)? as usize))
    }

    pub fn insert(&mut self, address: u64) {
        self.insert_range(address..address.saturating_add(1));
    }

    /// The range must lie in one section.
    pub fn insert_range(&mut self, range: Range<u64>) {
        if let Some((section, bit)) = self.locate(range.start) {
            let bits = &mut self.0[section].1;
            bits.insert_range(bit..bits.len().min(bit + (range.end - range.start) as usize));
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.locate(address).is_some_and(|(section, bit)| self.0[section].1.contains(bit))
    }
}
