//! The entries of a process's accelerator memory, and what it means for the totals when one ends.

use core::sync::atomic::Ordering::SeqCst;

use memline_layout::{BlindSpot, MemoryKind};

use super::{DeviceAllocations, HandleKey, Location};
use crate::tracker::keyed::{self, Keyed};
use crate::tracker::record::{self, Allocation, Amount};
use crate::tracker::thread_state::ThreadState;

#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// Memory. Physical memory has a reference for each count of the links to it, and other blocks have one.
    Block {
        allocation: Allocation,
        bytes: u64,
        location: Location,
        references: u64,
    },
    /// A handle or a mapping of `bytes`.
    Link {
        physical: keyed::Key,
        count: u64,
        bytes: u64,
    },
    /// A pool or a device.
    Location(Location),
    Context {
        handle: u64,
        count: u64,
    },
}

/// The entries while they are locked, with the thread state that counts.
pub(super) struct Locked<'a> {
    pub(super) allocations: &'a DeviceAllocations,
    pub(super) entries: &'a mut Keyed<(u64, Entry)>,
    pub(super) state: &'a mut ThreadState,
}

impl Locked<'_> {
    pub(super) fn get(&self, key: keyed::Key) -> Option<Entry> {
        Some(self.entries.get(key)?.get().1)
    }

    /// Changes an entry, which keeps its age.
    pub(super) fn set(&self, key: keyed::Key, entry: Entry) {
        self.entries.get(key).inspect(|cell| cell.set((cell.get().0, entry)));
    }

    /// Adds an entry in place of any other. A lack of memory is marked as a blind spot.
    pub(super) fn put(&mut self, key: keyed::Key, entry: Entry) {
        self.evict(key);
        if let Err(cause) = self.entries.insert(key, (self.allocations.serial.fetch_add(1, SeqCst), entry)) {
            self.state.process.file.mark(cause);
        }
    }

    /// Ends what has had a handle that has been given out again.
    pub(super) fn evict(&mut self, key: keyed::Key) {
        let holds_memory = matches!(self.get(key), Some(Entry::Block { .. } | Entry::Link { .. }));
        if holds_memory && self.allocations.endings.load(SeqCst) == 0 {
            self.state.process.file.mark(BlindSpot::UnfollowedCall);
        }
        self.remove(key);
    }

    pub(super) fn remove(&mut self, key: keyed::Key) {
        let Some((_, entry)) = self.entries.remove(key) else { return };
        match entry {
            Entry::Block { allocation, bytes, location, .. } => {
                record::record_free(self.state, allocation, Amount::block(bytes), false);
                location.device.change(location.kind, bytes.wrapping_neg());
            }
            Entry::Link { physical, count, .. } => self.refer(physical, -(count as i64)),
            Entry::Location(_) | Entry::Context { .. } => {}
        }
    }

    /// Changes the number of references to physical memory, which ends with the last.
    pub(super) fn refer(&mut self, physical: keyed::Key, change: i64) {
        let Some(Entry::Block { allocation, bytes, location, references }) = self.get(physical) else {
            return;
        };
        match references.saturating_add_signed(change) {
            0 => self.remove(physical),
            references => self.set(physical, Entry::Block { allocation, bytes, location, references }),
        }
    }

    pub(super) fn block(&self, key: keyed::Key) -> Option<(MemoryKind, u64)> {
        match self.get(key)? {
            Entry::Block { bytes, location, .. } => Some((location.kind, bytes)),
            Entry::Link { physical, .. } => self.block(physical),
            _ => None,
        }
    }

    /// The block or mapping that has the address in `key`.
    pub(super) fn around(&self, key: HandleKey) -> Option<Entry> {
        let ((space, start), (_, entry)) = self.entries.at_or_below(key.raw())?;
        let (Entry::Block { bytes, .. } | Entry::Link { bytes, .. }) = entry else { return None };
        (space == key.raw().0 && key.2 - start < bytes).then_some(entry)
    }
}
