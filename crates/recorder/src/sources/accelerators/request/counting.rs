//! The steps that every API's rules count a call with.

use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{Api, BlindSpot, MemoryKind};

use super::{Request, finished};
use crate::elf::Object;
use crate::observers::events::{self, Change};
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::{DeviceAllocations, HandleKey, Location, Space};
use crate::sources::accelerators::devices::{Description, Device};
use crate::sources::accelerators::entry;

impl Request<'_> {
    /// The process's accelerator memory.
    pub fn allocations(&self) -> &'static DeviceAllocations {
        &self.process.sources.accelerators
    }

    /// The key of `handle` among the allocations.
    pub fn key(&self, space: Space, handle: u64) -> HandleKey {
        HandleKey::new(self.api(), space, handle)
    }

    /// The device that the API knows by `handle`, or the stand-in for none. A new one is `describe`d.
    pub fn device(&self, handle: Option<u64>, describe: impl FnOnce(u64) -> Description) -> Device {
        let key = self.key(Space::Device, handle.unwrap_or(u64::MAX));
        match self.allocations().location(key) {
            Some(location) => location.device,
            None => {
                self.allocations().add_device(key, self.api(), &handle.map_or(Description::NONE, describe))
            }
        }
    }

    /// Notes a blind spot.
    pub fn mark(&self, blind_spot: BlindSpot) {
        self.process.file.mark(blind_spot);
    }

    /// Whether `blind_spot` has been noted.
    pub fn is_marked(&self, blind_spot: BlindSpot) -> bool {
        self.process.file.header.blind_spots.load(Relaxed) & blind_spot.bit() != 0
    }

    /// Makes the call, whose success is a blind spot.
    pub fn then_mark(&self, blind_spot: BlindSpot) -> Decision {
        self.then(|| self.mark(blind_spot))
    }

    /// Whether the caller is itself a loader, a layer or a driver.
    pub fn is_from_driver(&self) -> bool {
        Object::containing(self.call.caller.return_address())
            .is_some_and(|object| entry::driver_in(&object).is_some())
    }

    /// Passes a call by which a loader gets a driver's functions. Any other caller bypasses the loader, and us.
    pub fn only_for_loaders(&self) -> Decision {
        if !self.is_from_driver() {
            self.mark(BlindSpot::UnwrappedDriver);
        }
        self.pass()
    }

    /// Tells subscribers of new memory.
    pub fn announce(&self, address: u64, bytes: u64, kind: MemoryKind) {
        if address != 0 {
            events::publish(Change::Allocated, kind, address, bytes);
        }
    }

    /// Counts a new block.
    pub fn allocated(&self, space: Space, handle: u64, bytes: u64, location: Location) {
        if bytes != 0 && (handle != 0 || space == Space::Handle) {
            self.allocations().allocated(self.key(space, handle), bytes, location, self.call.caller);
            if space == Space::Pointer {
                self.announce(handle, bytes, location.kind);
            }
        }
    }

    /// Counts a request that failed, if `status` says that it was for want of memory.
    pub fn refused(&self, status: i32, bytes: u64, location: impl FnOnce() -> Location) {
        let for_want_of_memory: &[i32] = match self.api() {
            Api::Cuda | Api::Hip => &[2],
            // These two also have a code for a size above the device's limit.
            Api::LevelZero => &[0x7000_0002, 0x7000_0003, 0x7800_0009],
            Api::OpenCl => &[-4, -5, -6, -61],
        };
        if bytes != 0 && for_want_of_memory.contains(&status) {
            self.allocations().refused(bytes, location(), self.call.caller);
        }
    }

    /// Makes a call that asks for `bytes`. After a success, `outcome` has the block's handle and size.
    pub fn allocate(
        &self,
        space: Space,
        location: Location,
        bytes: u64,
        outcome: impl FnOnce() -> Option<(u64, u64)>,
    ) -> Decision {
        let status = self.forward();
        if status as i32 != 0 {
            self.refused(status as i32, bytes, || location);
        } else if let Some((handle, bytes)) = outcome() {
            self.allocated(space, handle, bytes, location);
        }
        finished(status)
    }

    /// Makes a call that asks for `bytes`, and stores the handle where argument `index` points.
    pub fn allocate_into(&self, index: usize, space: Space, location: Location, bytes: u64) -> Decision {
        self.allocate(space, location, bytes, || Some((self.output(index)?, bytes)))
    }

    /// Makes a call that ends `handle`.
    pub fn free(&self, space: Space, handle: u64) -> Decision {
        if space == Space::Pointer {
            return self.free_all([handle].into_iter(), |status| status == 0);
        }
        self.allocations().ending(|ending| self.then(|| ending.end(self.key(space, handle))))
    }

    /// Makes a call that frees the blocks at `addresses`, if its status says that it `succeeded`.
    pub fn free_all(
        &self,
        addresses: impl Iterator<Item = u64> + Clone,
        succeeded: impl FnOnce(i32) -> bool,
    ) -> Decision {
        let keys = addresses
            .filter(|&address| address != 0)
            .map(|address| (address, self.key(Space::Pointer, address)));
        for (address, key) in keys.clone() {
            // Another process's memory is not among the allocations. UCX too says 1 when it does not know.
            let (kind, bytes) = self.allocations().block(key).unwrap_or((MemoryKind::Device, 1));
            events::publish(Change::Freeing, kind, address, bytes);
        }
        self.allocations().ending(|ending| {
            let status = self.forward();
            if succeeded(status as i32) {
                keys.for_each(|(_, key)| ending.end(key));
            }
            finished(status)
        })
    }

    /// Makes a call that ends every mapping in a range of addresses.
    pub fn unmap(&self, address: u64, bytes: u64) -> Decision {
        let first = self.key(Space::Mapping, address);
        let (kind, _) = self.allocations().block(first).unwrap_or((MemoryKind::Device, 0));
        events::publish(Change::Freeing, kind, address, bytes);
        self.allocations().ending(|ending| self.then(|| ending.end_range(first, bytes)))
    }

    /// Makes a call after whose success `context` says which context is gone, if any is.
    pub fn tear_down(&self, context: impl FnOnce() -> Option<u64>) -> Decision {
        self.allocations()
            .ending(|ending| self.then(|| context().map(|context| ending.end_context(self.api(), context))))
    }
}
