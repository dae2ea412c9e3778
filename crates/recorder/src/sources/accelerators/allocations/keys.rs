//! What the entries are known by, and where their memory is.

use memline_layout::{Api, MemoryKind};

use crate::sources::accelerators::devices::Device;
use crate::tracker::keyed;

/// A set of handles of one API, in which each means one thing.
#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    /// Blocks, by their address.
    Pointer,
    /// The program's memory, by its address.
    Registration,
    /// Arrays, images and memory objects.
    Object,
    /// Physical memory, by a number of our own: it may outlive its handle.
    Physical,
    /// Handles of physical memory.
    Handle,
    /// Where physical memory is mapped.
    Mapping,
    /// Pools.
    Pool,
    /// Devices.
    Device,
    /// Primary contexts, by their device.
    PrimaryContext,
    /// Contexts that have been attached to.
    Attachments,
}

/// A handle of one API, with the space in which it has a meaning.
#[derive(Clone, Copy)]
pub struct HandleKey(pub(super) Api, pub(super) Space, pub(super) u64);

impl HandleKey {
    /// `handle` in one space of `api`.
    pub fn new(api: Api, space: Space, handle: u64) -> Self {
        Self(api, space, handle)
    }

    pub(super) fn raw(self) -> keyed::Key {
        ((self.0 as u64) << 8 | self.1 as u64, self.2)
    }

    pub(super) fn physical(self, number: u64) -> keyed::Key {
        Self(self.0, Space::Physical, number).raw()
    }
}

/// Where memory is.
#[derive(Clone, Copy)]
pub struct Location {
    /// The kind of memory.
    pub kind: MemoryKind,
    /// The device that it belongs to.
    pub device: Device,
    /// The context whose end frees it, or 0.
    pub context: u64,
}

impl Location {
    /// The context of a driver that cannot say which is current. It is taken to have only one.
    pub const ONLY_CONTEXT: u64 = u64::MAX;
}
