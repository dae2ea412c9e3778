//! What a process holds of every API: blocks, and the handles, pools and contexts that decide when they end.
//!
//! As with mappings, a call is counted after it is made, and no lock is held across it. By then another thread
//! may have been given the same handle. So an [`Ending`] only affects entries from before its call began, and a
//! new entry ends whatever it finds in its place.

mod entries;
mod keys;

use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use memline_layout::{Api, MemoryKind};

use self::entries::{Entry, Locked};
pub use self::keys::{HandleKey, Location, Space};
use super::devices::{Description, Device, Devices};
use super::owners;
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::sources::labelling::Labelling;
use crate::tracker::keyed::{self, Keyed};
use crate::tracker::record::{self, Amount};
use crate::tracker::{Resources, thread_state};

struct Tables {
    /// Each entry, with its serial number.
    entries: Keyed<(u64, Entry)>,
    devices: Devices,
}

/// The accelerator memory of a process. A forked child starts afresh.
pub struct DeviceAllocations {
    tables: Lock<Tables>,
    serial: AtomicU64,
    /// How many calls that may end something are in progress.
    endings: AtomicU32,
}

/// A call that may end something, from before it is made.
pub struct Ending<'a> {
    allocations: &'a DeviceAllocations,
    serial: u64,
}

impl DeviceAllocations {
    /// A process that holds nothing.
    pub fn new(resources: Resources) -> Self {
        let tables =
            Lock::new(Tables { entries: Keyed::new(resources.memory), devices: Devices::new(resources) });
        Self { tables, serial: AtomicU64::new(0), endings: AtomicU32::new(0) }
    }

    fn with_locked<T>(&self, work: impl FnOnce(&mut Locked) -> Option<T>) -> Option<T> {
        self.tables.with(|tables| {
            // A signal handler may have forked since the wrapper found this process.
            let mut state = thread_state::enter()
                .filter(|state| core::ptr::eq(&state.process.sources.accelerators, self))?;
            work(&mut Locked { allocations: self, entries: &mut tables.entries, state: &mut state })
        })
    }

    fn change(&self, work: impl FnOnce(&mut Locked)) {
        self.with_locked(|locked| {
            work(locked);
            None::<()>
        });
    }

    /// Adds a device under `key`, unless another thread just has.
    pub fn add_device(&self, key: HandleKey, api: Api, description: &Description) -> Device {
        self.tables.with(|tables| {
            if let Some((_, Entry::Location(location))) =
                tables.entries.get(key.raw()).map(|entry| entry.get())
            {
                return location.device;
            }
            let device = tables.devices.add(api, description);
            // Without its entry, the device is only described again.
            let _ = tables.entries.insert(
                key.raw(),
                (0, Entry::Location(Location { kind: MemoryKind::Device, device, context: 0 })),
            );
            device
        })
    }

    /// Where the memory of a pool or a device is.
    pub fn location(&self, key: HandleKey) -> Option<Location> {
        let Entry::Location(location) = self.with_locked(|locked| locked.get(key.raw()))? else {
            return None;
        };
        Some(location)
    }

    /// Notes where the memory of a pool or a device is.
    pub fn note_location(&self, key: HandleKey, location: Location) {
        self.change(|locked| locked.put(key.raw(), Entry::Location(location)));
    }

    /// The kind and size of the block that `key` stands for.
    pub fn block(&self, key: HandleKey) -> Option<(MemoryKind, u64)> {
        self.with_locked(|locked| locked.block(key.raw()))
    }

    /// Whether the address in `key` is inside a block.
    pub fn is_inside_block(&self, key: HandleKey) -> bool {
        self.with_locked(|locked| locked.around(key)).is_some()
    }

    /// Where the memory at `address` is, if that is in a block or a mapping of any API.
    pub fn location_around(&self, address: u64) -> Option<Location> {
        self.with_locked(|locked| {
            let mut keys = Api::ALL
                .into_iter()
                .flat_map(|api| [Space::Pointer, Space::Mapping].map(|space| HandleKey(api, space, address)));
            let block = match keys.find_map(|key| locked.around(key))? {
                Entry::Link { physical, .. } => locked.get(physical)?,
                block => block,
            };
            let Entry::Block { location, .. } = block else { return None };
            Some(location)
        })
    }

    /// Gives its label to the block that `labelling` is about, if that is one of these.
    pub fn label(&self, labelling: Labelling) -> Option<()> {
        self.with_locked(|locked| {
            Api::ALL.into_iter().find_map(|api| {
                let wanted = HandleKey(api, Space::Pointer, labelling.address).raw();
                let (key, (_, entry)) =
                    locked.entries.at_or_below(wanted).filter(|(key, _)| key.0 == wanted.0)?;
                let Entry::Block { mut allocation, bytes, location, references } = entry else { return None };
                allocation.row = labelling.apply(locked.state, allocation, [key.1, bytes], 1)?;
                locked.set(key, Entry::Block { allocation, bytes, location, references });
                Some(())
            })
        })
    }

    /// Counts a new block of `bytes`, which is not 0.
    pub fn allocated(&self, key: HandleKey, bytes: u64, location: Location, caller: Caller) {
        self.change(|locked| {
            locked.evict(key.raw());
            // Either failure has been marked as a blind spot.
            let Some(allocator) = location.device.allocator(location.kind) else { return };
            let counted = record::record_alloc(locked.state, allocator, Amount::block(bytes), caller, ());
            let Ok(allocation) = counted else { return };
            location.device.change(location.kind, bytes);
            let block = Entry::Block { allocation, bytes, location, references: 1 };
            if key.1 != Space::Handle {
                return locked.put(key.raw(), block);
            }
            let physical = key.physical(self.serial.load(Relaxed));
            locked.put(physical, block);
            locked.put(key.raw(), Entry::Link { physical, count: 1, bytes: 0 })
        });
    }

    /// Counts a refused request. The largest from each site has the owners of that moment logged.
    pub fn refused(&self, bytes: u64, location: Location, caller: Caller) {
        self.with_locked(|Locked { entries, state, .. }| {
            let refusal =
                record::record_refusal(state, location.device.allocator(location.kind)?, bytes, caller)?;
            let rivals = entries.values().filter_map(|(_, entry)| {
                let Entry::Block { allocation, bytes, location: other, .. } = entry else { return None };
                // Host memory runs out for all devices together.
                let is_same_device =
                    location.kind != MemoryKind::Device || other.device.number == location.device.number;
                (other.kind == location.kind && is_same_device).then_some((allocation, bytes))
            });
            owners::log(state, refusal.largest_at?, [bytes, 0], rivals)
        });
    }

    /// Notes that `bytes` of the memory of `handle` are mapped, and returns its kind if it is ours.
    pub fn map(&self, mapping: HandleKey, bytes: u64, handle: HandleKey) -> Option<MemoryKind> {
        self.with_locked(|locked| {
            let Entry::Link { physical, .. } = locked.get(handle.raw())? else { return None };
            locked.refer(physical, 1);
            locked.put(mapping.raw(), Entry::Link { physical, count: 1, bytes });
            Some(locked.block(physical)?.0)
        })
    }

    /// Notes another reference by `handle` to the memory that is mapped around `inside`.
    pub fn retain_mapped(&self, handle: HandleKey, inside: HandleKey) {
        self.change(|locked| {
            let Some(Entry::Link { physical, .. }) = locked.around(inside) else { return };
            locked.refer(physical, 1);
            match locked.get(handle.raw()) {
                Some(Entry::Link { physical: same, count, bytes }) if same == physical => {
                    locked.set(handle.raw(), Entry::Link { physical, count: count + 1, bytes })
                }
                _ => locked.put(handle.raw(), Entry::Link { physical, count: 1, bytes: 0 }),
            }
        })
    }

    /// The context that was last retained under `key`.
    pub fn context(&self, key: HandleKey) -> Option<u64> {
        let Entry::Context { handle, .. } = self.with_locked(|locked| locked.get(key.raw()))? else {
            return None;
        };
        Some(handle)
    }

    /// Counts a reference to a context.
    pub fn retain_context(&self, key: HandleKey, handle: u64) {
        self.change(|locked| {
            let count =
                if let Some(Entry::Context { count, .. }) = locked.get(key.raw()) { count } else { 0 };
            locked.put(key.raw(), Entry::Context { handle, count: count + 1 })
        })
    }

    /// Takes away a reference to a context, if it has one, and returns how many are left.
    pub fn release_context(&self, key: HandleKey) -> Option<u64> {
        self.with_locked(|locked| {
            let Entry::Context { handle, count } = locked.get(key.raw())? else { return None };
            let count = count.checked_sub(1)?;
            locked.set(key.raw(), Entry::Context { handle, count });
            Some(count)
        })
    }

    /// Runs `work`, which makes a call that may end something and then says what it has.
    pub fn ending<T>(&self, work: impl FnOnce(&Ending) -> T) -> T {
        self.endings.fetch_add(1, SeqCst);
        let result = work(&Ending { allocations: self, serial: self.serial.load(SeqCst) });
        self.endings.fetch_sub(1, Release);
        result
    }
}

impl Ending<'_> {
    /// Ends `key`, or one reference by it.
    pub fn end(&self, key: HandleKey) {
        self.allocations.change(|locked| match locked.entries.get(key.raw()).map(|entry| entry.get()) {
            Some((serial, _)) if serial >= self.serial => {}
            Some((_, Entry::Link { physical, count: count @ 2.., bytes })) => {
                locked.refer(physical, -1);
                locked.set(key.raw(), Entry::Link { physical, count: count - 1, bytes })
            }
            _ => locked.remove(key.raw()),
        })
    }

    /// Ends what starts in the `bytes` from `first` on.
    pub fn end_range(&self, first: HandleKey, bytes: u64) {
        let Some(more) = bytes.checked_sub(1) else { return };
        let last = HandleKey(first.0, first.1, first.2.saturating_add(more));
        self.end_all(first.raw()..=last.raw(), |_| true)
    }

    /// Ends the blocks that belong to a context.
    pub fn end_context(&self, api: Api, context: u64) {
        let keys = HandleKey(api, Space::Pointer, 0).raw()..=HandleKey(api, Space::Object, u64::MAX).raw();
        let is_in_it = |location: Location| {
            location.context != 0 && [context, Location::ONLY_CONTEXT].contains(&location.context)
        };
        self.end_all(keys, |entry| matches!(entry, Entry::Block { location, .. } if is_in_it(location)))
    }

    /// Ends the blocks that came from the pools of a device. They are those with an address and no context.
    pub fn end_pooled(&self, api: Api, device: Device) {
        let keys = HandleKey(api, Space::Pointer, 0).raw()..=HandleKey(api, Space::Pointer, u64::MAX).raw();
        let is_in_them =
            |location: Location| location.context == 0 && location.device.number == device.number;
        self.end_all(keys, |entry| matches!(entry, Entry::Block { location, .. } if is_in_them(location)))
    }

    fn end_all(&self, keys: RangeInclusive<keyed::Key>, is_affected: impl Fn(Entry) -> bool) {
        self.allocations.change(|locked| {
            let mut next = *keys.start();
            while let Some((key, (serial, entry))) =
                locked.entries.at_or_above(next).filter(|(key, _)| keys.contains(key))
            {
                if serial < self.serial && is_affected(entry) {
                    locked.remove(key);
                }
                next = key.1.checked_add(1).map_or((key.0 + 1, 0), |handle| (key.0, handle));
            }
        })
    }
}
