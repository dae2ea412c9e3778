//! Accelerators: each device's figures, and who held its memory when a request was refused.

use std::collections::BTreeMap;
use std::fmt;

use memline_profile::{Api, DeviceNumber, DriverUse, Image, StackPair};

use crate::text::text;
use crate::{Kind, Memory, StackId, Totals};

/// The recorder keeps no more.
const MAX_HOLDERS: usize = 5;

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
}

/// The devices that `image` used, or was refused by.
pub(crate) fn of_image(image: &Image) -> Vec<Device> {
    let mut sums = BTreeMap::<DeviceNumber, BTreeMap<Kind, Totals>>::new();
    for table in image.memory.iter().filter(|table| table.kind().is_part_of_gpu()) {
        for memline_profile::Site { key, totals, .. } in table.sites() {
            let kinds = sums.entry(DeviceNumber(key.allocator.device)).or_default();
            [table.kind(), Kind::Gpu].into_iter().for_each(|kind| *kinds.entry(kind).or_default() += totals);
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
    largest: [Option<(StackId, u64)>; MAX_HOLDERS],
}

impl Holders {
    pub(crate) fn new(
        stored: &memline_profile::Holders,
        mut stack: impl FnMut(StackPair) -> StackId,
    ) -> Self {
        let mut largest = stored.largest().map(|(node, bytes)| (stack(node), bytes));
        Self { live_bytes: stored.live_bytes, largest: std::array::from_fn(|_| largest.next()) }
    }

    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.largest.iter_mut().flatten().map(|(stack, _)| stack)
    }

    /// The largest sites, in order, with their bytes.
    pub fn largest(&self) -> impl Iterator<Item = (StackId, u64)> + Clone {
        self.largest.iter().flatten().copied()
    }
}
