//! Each device's entry in the live file. Entries are made and changed under the lock of the allocations, and their
//! figures for tensors under that of the tensors.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{
    AllocatorInfo, Api, BlindSpot, DEVICE_NAME_BYTES, DEVICES, DeviceEntry, MemoryKind, NO_DEVICE_INDEX,
};

use crate::tracker::allocator::Allocator;
use crate::tracker::live::EntrySupply;
use crate::tracker::{self, Resources};

const KINDS: [MemoryKind; 4] =
    [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Managed, MemoryKind::Registered];

/// What a driver says of a device.
pub struct Description {
    index: u64,
    /// Its name, padded with zeros.
    pub name: [u8; DEVICE_NAME_BYTES],
    /// What NVML knows it by, or zeros.
    pub uuid: [u64; 2],
}

impl Description {
    /// For memory that belongs to no one device.
    pub const NONE: Self = Self::with_index(NO_DEVICE_INDEX);

    /// A device of which only its index in the API's list is known.
    pub const fn with_index(index: u64) -> Self {
        Self { index, name: [0; _], uuid: [0; _] }
    }

    /// Takes as much of `name` as fits.
    pub fn set_name(&mut self, name: &[u8]) {
        self.name.iter_mut().zip(name).for_each(|(own, &byte)| *own = byte);
    }
}

/// A device, unless the live file had no room for it.
#[derive(Clone, Copy, Default)]
pub struct Device {
    /// What its sites know it by, from 1.
    pub number: u32,
    entry: Option<&'static DeviceEntry<AtomicU64>>,
    /// An allocator for each of [`KINDS`].
    allocators: Option<&'static [Allocator; KINDS.len()]>,
}

impl Device {
    /// The allocator of the device's blocks of `kind`.
    pub fn allocator(self, kind: MemoryKind) -> Option<&'static Allocator> {
        self.allocators?.iter().find(|allocator| allocator.info.kind == kind)
    }

    /// Its index in the API's list.
    pub fn index(self) -> Option<u64> {
        Some(self.entry?.index.load(Relaxed)).filter(|&index| index != NO_DEVICE_INDEX)
    }

    /// Adds `delta`, which may wrap, to its live bytes of `kind`.
    pub fn change(self, kind: MemoryKind, delta: u64) {
        let Some(entry) = self.entry else { return };
        for kind in kind.with_total().map(|kind| kind as usize) {
            tracker::add(&entry.level_bytes[kind], delta);
            entry.peak_bytes[kind].fetch_max(entry.level_bytes[kind].load(Relaxed), Release);
        }
    }

    /// Notes what a framework has reserved for tensors.
    pub fn note_reserve(self, bytes: u64) {
        self.entry.inspect(|entry| _ = entry.reserved_peak_bytes.fetch_max(bytes, Release));
    }

    /// Notes what the driver has reserved for graphs.
    pub fn note_graphs(self, bytes: u64) {
        self.entry.inspect(|entry| _ = entry.graph_peak_bytes.fetch_max(bytes, Release));
    }
}

/// Where a process gets devices.
pub struct Devices {
    entries: EntrySupply<DeviceEntry<AtomicU64>>,
    count: u32,
    resources: Resources,
}

impl Devices {
    /// A supply that has made no device yet.
    pub fn new(resources: Resources) -> Self {
        // SAFETY: an entry is atomic words, aligned as a chunk's header is.
        Self { entries: unsafe { EntrySupply::new(resources.file, DEVICES) }, count: 0, resources }
    }

    /// A new device.
    pub fn add(&mut self, api: Api, description: &Description) -> Device {
        let Some(entry) = self.entries.take() else { return Device::default() };
        let name = description.name.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let words = entry.name.iter().zip(name).chain(entry.uuid.iter().zip(description.uuid));
        words.for_each(|(own, word)| own.store(word, Relaxed));
        entry.index.store(description.index, Relaxed);
        entry.api.store(api as u64, Release);
        self.count += 1;
        let allocator = |kind| {
            Allocator::new(
                self.resources,
                AllocatorInfo { device: self.count, ..AllocatorInfo::of_kind(kind) },
            )
        };
        let allocators = self.resources.memory.keep(KINDS.map(allocator));
        if allocators.is_none() {
            self.resources.file.mark(BlindSpot::OutOfMemory);
        }
        Device { number: self.count, entry: Some(entry), allocators }
    }
}
