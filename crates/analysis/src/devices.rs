//! Accelerators: each device's figures, and who held its memory when a request was refused.

use std::collections::BTreeMap;
use std::fmt;

use memline_profile::{Api, DeviceNumber, DriverUse, Image, MAX_HOLDERS, StackPair};

use crate::text::text;
use crate::{Kind, Memory, StackId, Totals};

/// A device, as a process knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    /// The API.
    pub api: Api,
    /// Its place in that API's list, or `None` for memory that belongs to no one device.
    pub index: Option<u32>,
}

impl DeviceId {
    /// Device number `number` of `image`.
    pub(crate) fn in_image(image: &Image, number: DeviceNumber) -> Option<Self> {
        let device = image.device(number)?;
        Some(Self { api: device.known_api()?, index: device.index })
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.api.name())?;
        self.index.map_or(Ok(()), |index| write!(out, " {index}"))
    }
}

/// One process's figures for one device.
#[derive(Clone, Debug)]
pub struct Device {
    /// Its API and its place in that API's list.
    pub id: DeviceId,
    /// Its name, if the driver gave one.
    pub name: Option<String>,
    /// For each kind that was used there. The peaks are the device's own.
    pub memory: BTreeMap<Kind, Memory>,
    /// The most that the driver reserved for graphs that allocate.
    pub graph_peak_bytes: Option<u64>,
    /// The highest sample of what the driver held for the process.
    pub driver: Option<DriverUse>,
    /// The most that a framework's cache held for tensors, if the framework says so.
    pub reserved_peak_bytes: Option<u64>,
    /// Whether a framework refused a tensor there.
    was_tensor_refused: bool,
}

impl Device {
    /// Whether a framework's requests for tensors were followed there.
    pub(crate) fn has_tensors(&self) -> bool {
        self.was_tensor_refused || self.memory.contains_key(&Kind::Tensor)
    }
}

/// The devices that `image` used, or was refused by.
pub(crate) fn of_image(image: &Image) -> Vec<Device> {
    let mut sums = BTreeMap::<DeviceNumber, BTreeMap<Kind, Totals>>::new();
    for table in image.memory.iter().filter(|table| table.kind().is_of_accelerator()) {
        for memline_profile::Site { key, totals, .. } in table.sites() {
            let kinds = sums.entry(DeviceNumber(key.allocator.device)).or_default();
            table.kind().with_total().for_each(|kind| *kinds.entry(kind).or_default() += totals);
        }
    }
    image
        .failures
        .iter()
        .for_each(|failure| _ = sums.entry(DeviceNumber(failure.key().allocator.device)).or_default());
    let device = |(stored, number): (&memline_profile::Device, DeviceNumber)| {
        let graph_peak_bytes = Some(stored.graph_peak_bytes).filter(|&bytes| bytes != 0);
        let kinds = sums.remove(&number).or_else(|| graph_peak_bytes.map(|_| BTreeMap::new()))?;
        let memory = |(kind, totals)| {
            (
                kind,
                Memory { totals: Totals { at_peak_bytes: stored.peak(kind), ..totals }, ..Memory::default() },
            )
        };
        Some(Device {
            id: DeviceId::in_image(image, number)?,
            name: Some(text(&stored.name)).filter(|name| !name.is_empty()),
            memory: kinds.into_iter().map(memory).collect(),
            graph_peak_bytes,
            driver: image.observed.drivers.get(&number.0).copied(),
            reserved_peak_bytes: Some(stored.reserved_peak_bytes).filter(|&bytes| bytes != 0),
            was_tensor_refused: (image.failures.iter())
                .any(|failure| failure.kind() == Kind::Tensor && failure.key().allocator.device == number.0),
        })
    };
    let mut devices: Vec<_> = image.devices.iter().zip((1..).map(DeviceNumber)).filter_map(device).collect();
    devices.sort_by_key(|device| (device.id.api, device.id.index.is_none(), device.id.index));
    devices
}

/// Who held an accelerator's memory when a request for more was refused.
#[derive(Clone, Copy, Debug)]
pub struct Holders {
    /// The live bytes of the kind: on that device, or on all for memory of the host.
    pub live_bytes: u64,
    /// For tensors, what their cache had reserved, if the framework says so.
    pub reserved_bytes: Option<u64>,
    largest: [Option<(StackId, u64)>; MAX_HOLDERS],
}

impl Holders {
    pub(crate) fn new(
        stored: &memline_profile::Holders,
        mut stack: impl FnMut(StackPair) -> StackId,
    ) -> Self {
        let mut largest = stored.largest().map(|(node, bytes)| (stack(node), bytes));
        let reserved_bytes = Some(stored.reserved_bytes).filter(|&bytes| bytes != 0);
        Self {
            live_bytes: stored.live_bytes,
            reserved_bytes,
            largest: std::array::from_fn(|_| largest.next()),
        }
    }

    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.largest.iter_mut().flatten().map(|(stack, _)| stack)
    }

    /// The largest sites, in order, with their bytes.
    pub fn largest(&self) -> impl Iterator<Item = (StackId, u64)> + Clone {
        self.largest.iter().flatten().copied()
    }
}
