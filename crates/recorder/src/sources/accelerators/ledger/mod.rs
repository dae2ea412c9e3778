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

use memline_layout::{Api, MemoryKind, Record};

use self::entries::{Entry, Open};
pub use self::keys::{Key, Place, Space};
use super::devices::{Description, Device, Devices};
use super::owners::Owners;
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::tracker::keyed::{self, Keyed};
use crate::tracker::record::{self, Allocation, Amount};
use crate::tracker::{Resources, thread_state};

struct Books {
    /// Each entry, with its place in the order of all.
    entries: Keyed<(u64, Entry)>,
    devices: Devices,
}

/// The accelerator memory of a process. A forked child starts afresh.
pub struct DeviceAllocations {
    books: Lock<Books>,
    serial: AtomicU64,
    /// How many calls that may end something are in progress.
    endings: AtomicU32,
}

/// A call that may end something, from before it is made.
pub struct Ending<'a> {
    ledger: &'a DeviceAllocations,
    serial: u64,
}

const EVERYTHING: RangeInclusive<keyed::Key> = (0, 0)..=(u64::MAX, u64::MAX);

impl DeviceAllocations {
    /// Nothing.
    pub fn new(resources: Resources) -> Self {
        let books =
            Lock::new(Books { entries: Keyed::new(resources.memory), devices: Devices::new(resources) });
        Self { books, serial: AtomicU64::new(0), endings: AtomicU32::new(0) }
    }

    fn open<T>(&self, work: impl FnOnce(&mut Open) -> Option<T>) -> Option<T> {
        self.books.with(|books| {
            // A signal handler may have forked since the wrapper found this process.
            let mut state = thread_state::enter()
                .filter(|state| core::ptr::eq(&state.process.sources.accelerators, self))?;
            work(&mut Open { ledger: self, entries: &mut books.entries, state: &mut state })
        })
    }

    /// Adds a device under `key`, unless another thread just has.
    pub fn add_device(&self, key: Key, api: Api, description: &Description) -> Device {
        self.books.with(|books| {
            if let Some((_, Entry::Place(place))) = books.entries.get(key.raw()).map(|entry| entry.get()) {
                return place.device;
            }
            let device = books.devices.add(api, description);
            books
                .entries
                .insert(key.raw(), (0, Entry::Place(Place { kind: MemoryKind::Device, device, context: 0 })));
            device
        })
    }

    /// Where the memory of a pool or a device is.
    pub fn place(&self, key: Key) -> Option<Place> {
        let Entry::Place(place) = self.open(|open| open.get(key.raw()))? else { return None };
        Some(place)
    }

    /// Notes that.
    pub fn note_place(&self, key: Key, place: Place) -> Option<()> {
        self.open(|open| open.put(key.raw(), Entry::Place(place)))
    }

    /// The kind and size of the block that `key` stands for.
    pub fn block(&self, key: Key) -> Option<(MemoryKind, u64)> {
        self.open(|open| open.block(key.raw()))
    }

    /// Whether the address in `key` is inside a block.
    pub fn is_inside_block(&self, key: Key) -> bool {
        self.open(|open| open.around(key)).is_some()
    }

    /// Counts a new block of `bytes`, which is not 0.
    pub fn allocated(&self, key: Key, bytes: u64, place: Place, caller: Caller) {
        self.open(|open| {
            open.evict(key.raw());
            let (allocator, amount) = (place.device.allocator(place.kind)?, Amount::block(bytes));
            let allocation = record::record_alloc(open.state, allocator, amount, caller, ()).ok()?;
            place.device.change(place.kind, bytes);
            let block = Entry::Block { allocation, bytes, place, references: 1 };
            if key.1 != Space::Handle {
                return open.put(key.raw(), block);
            }
            let physical = key.physical(self.serial.load(Relaxed));
            open.put(physical, block)?;
            open.put(key.raw(), Entry::Link { physical, count: 1, bytes: 0 })
        });
    }

    /// Counts a refused request. The largest from each site has the owners of that moment logged.
    pub fn refused(&self, bytes: u64, place: Place, caller: Caller) {
        self.open(|Open { entries, state, .. }| {
            let site = record::record_refusal(state, place.device.allocator(place.kind)?, bytes, caller)?;
            let mut visit = |visit: &mut dyn FnMut(Allocation, u64)| {
                entries.remove_where(EVERYTHING, |_, (_, entry)| {
                    // Host memory runs out for all devices together.
                    if let Entry::Block { allocation, bytes, place: other, .. } = entry
                        && other.kind == place.kind
                        && (place.kind != MemoryKind::Device || other.device.number == place.device.number)
                    {
                        visit(allocation, bytes);
                    }
                    false
                });
            };
            let (mut count, mut live_bytes) = (0, 0);
            visit(&mut |_, bytes| (count, live_bytes) = (count + 1, live_bytes + bytes));
            let mut owners = Owners::new(count)?;
            visit(&mut |allocation, bytes| {
                allocation.site(state.process).into_iter().for_each(|site| owners.add(site, bytes))
            });
            let largest = owners.largest();
            let owners = largest.as_flattened().as_flattened();
            state.log.append(&Record::Refused { site, bytes, live_bytes, owners }).ok()
        });
    }

    /// Notes that `bytes` of the memory of `handle` are mapped, and returns its kind if it is ours.
    pub fn map(&self, mapping: Key, bytes: u64, handle: Key) -> Option<MemoryKind> {
        self.open(|open| {
            let Entry::Link { physical, .. } = open.get(handle.raw())? else { return None };
            open.refer(physical, 1);
            open.put(mapping.raw(), Entry::Link { physical, count: 1, bytes })?;
            Some(open.block(physical)?.0)
        })
    }

    /// Notes another reference by `handle` to the memory that is mapped around `inside`.
    pub fn retain_mapped(&self, handle: Key, inside: Key) -> Option<()> {
        self.open(|open| {
            let Entry::Link { physical, .. } = open.around(inside)? else { return None };
            open.refer(physical, 1);
            match open.get(handle.raw()) {
                Some(Entry::Link { physical: same, count, bytes }) if same == physical => {
                    open.set(handle.raw(), Entry::Link { physical, count: count + 1, bytes })
                }
                _ => open.put(handle.raw(), Entry::Link { physical, count: 1, bytes: 0 }),
            }
        })
    }

    /// The context that was last retained under `key`.
    pub fn context(&self, key: Key) -> Option<u64> {
        let Entry::Context { handle, .. } = self.open(|open| open.get(key.raw()))? else { return None };
        Some(handle)
    }

    /// Counts a reference to a context.
    pub fn retain_context(&self, key: Key, handle: u64) -> Option<()> {
        self.open(|open| {
            let count = if let Some(Entry::Context { count, .. }) = open.get(key.raw()) { count } else { 0 };
            open.put(key.raw(), Entry::Context { handle, count: count + 1 })
        })
    }

    /// Takes one away, if there is one, and returns how many are left.
    pub fn release_context(&self, key: Key) -> Option<u64> {
        self.open(|open| {
            let Entry::Context { handle, count } = open.get(key.raw())? else { return None };
            let count = count.checked_sub(1)?;
            open.set(key.raw(), Entry::Context { handle, count }).map(|()| count)
        })
    }

    /// Runs `work`, which makes a call that may end something and then says what it has.
    pub fn ending<T>(&self, work: impl FnOnce(&Ending) -> T) -> T {
        self.endings.fetch_add(1, SeqCst);
        let result = work(&Ending { ledger: self, serial: self.serial.load(SeqCst) });
        self.endings.fetch_sub(1, Release);
        result
    }
}

impl Ending<'_> {
    /// Ends `key`, or one reference by it.
    pub fn end(&self, key: Key) -> Option<()> {
        self.ledger.open(|open| match open.entries.get(key.raw())?.get() {
            (serial, _) if serial >= self.serial => None,
            (_, Entry::Link { physical, count: count @ 2.., bytes }) => {
                open.refer(physical, -1);
                open.set(key.raw(), Entry::Link { physical, count: count - 1, bytes })
            }
            _ => open.remove(key.raw()),
        })
    }

    /// Ends what starts in the `bytes` from `first` on.
    pub fn end_range(&self, first: Key, bytes: u64) -> Option<()> {
        let last = Key(first.0, first.1, first.2.saturating_add(bytes.checked_sub(1)?));
        self.end_all(first.raw()..=last.raw(), |_| true)
    }

    /// Ends the blocks that belong to a context.
    pub fn end_context(&self, api: Api, context: u64) -> Option<()> {
        let keys = Key(api, Space::Pointer, 0).raw()..=Key(api, Space::Object, u64::MAX).raw();
        let is_in_it =
            |place: Place| place.context != 0 && [context, Place::ONLY_CONTEXT].contains(&place.context);
        self.end_all(keys, |entry| matches!(entry, Entry::Block { place, .. } if is_in_it(place)))
    }

    /// Ends the blocks that came from the pools of a device. They are those with an address and no context.
    pub fn end_pooled(&self, api: Api, device: Device) -> Option<()> {
        let keys = Key(api, Space::Pointer, 0).raw()..=Key(api, Space::Pointer, u64::MAX).raw();
        let is_in_them = |place: Place| place.context == 0 && place.device.number == device.number;
        self.end_all(keys, |entry| matches!(entry, Entry::Block { place, .. } if is_in_them(place)))
    }

    fn end_all(&self, keys: RangeInclusive<keyed::Key>, is_affected: impl Fn(Entry) -> bool) -> Option<()> {
        self.ledger.open(|open| {
            let mut next = *keys.start();
            while let Some((key, (serial, entry))) =
                open.entries.at_or_above(next).filter(|(key, _)| keys.contains(key))
            {
                if serial < self.serial && is_affected(entry) {
                    open.remove(key);
                }
                next = key.1.checked_add(1).map_or((key.0 + 1, 0), |handle| (key.0, handle));
            }
            Some(())
        })
    }
}
