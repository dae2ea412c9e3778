//! The modules that a slot has met on its stacks.

use memline_layout::Record;

use super::loaded;
use super::outer::Mounts;
use crate::arch::MIN_PAGE_BYTES;
use crate::live::Log;
use crate::loader::Object;
use crate::memory::{Memory, Table};

/// The [identity](loaded::identity) of each module that the slot has logged, in order.
pub struct Modules {
    identities: Table<u64>,
    count: usize,
    memory: &'static Memory,
}

impl Modules {
    /// No modules.
    pub fn new(memory: &'static Memory) -> Option<Self> {
        Some(Self { identities: Table::new(memory, MIN_PAGE_BYTES / 8)?, count: 0, memory })
    }

    /// The hash of module number `module`.
    pub fn identity(&self, module: u32) -> u64 {
        self.identities[module as usize]
    }

    /// The log's number for `object`. It is logged first if need be.
    pub fn number_of(&mut self, object: &Object, log: &mut Log) -> Option<u32> {
        let identity = loaded::identity(object);
        if let Some(known) = self.identities[..self.count].iter().position(|&known| known == identity) {
            return Some(known as u32);
        }
        if self.count == self.identities.len() {
            let mut larger = self.identities.twice_as_large()?;
            larger[..self.count].copy_from_slice(&self.identities);
            self.identities = larger;
        }

        let file = loaded::find(identity)
            .or_else(|| loaded::add(object, Mounts::if_different().as_ref(), self.memory))?;
        log.append(&Record::Module { file })?;
        self.identities[self.count] = identity;
        self.count += 1;
        Some(self.count as u32 - 1)
    }
}
