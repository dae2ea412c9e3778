//! Accelerators in the JSON report.

use std::collections::BTreeMap;

use memline_analysis::{Device, DeviceId, DriverUse, Holders};
use serde::Serialize;

use super::process::MemoryEntry;
use super::stack::{Stack, Stacks};

const LISTED_HOLDERS: usize = 5;

#[derive(Serialize)]
pub(super) struct DeviceName {
    api: &'static str,
    index: Option<u32>,
}

impl From<DeviceId> for DeviceName {
    fn from(DeviceId { api, index }: DeviceId) -> Self {
        Self { api: api.name(), index }
    }
}

#[derive(Serialize)]
pub(super) struct DeviceEntry<'a> {
    #[serde(flatten)]
    id: DeviceName,
    name: Option<&'a str>,
    memory: BTreeMap<&'static str, MemoryEntry>,
    graph_peak_bytes: Option<u64>,
    reserved_peak_bytes: Option<u64>,
    driver: Option<DriverEntry>,
}

#[derive(Serialize)]
struct DriverEntry {
    peak_bytes: u64,
    unexplained_bytes: u64,
}

impl<'a> DeviceEntry<'a> {
    pub(super) fn new(device: &'a Device) -> Self {
        let driver = |used: DriverUse| DriverEntry {
            peak_bytes: used.bytes,
            unexplained_bytes: used.unexplained_bytes(),
        };
        Self {
            id: device.id.into(),
            name: device.name.as_deref(),
            memory: device.memory.iter().map(|(kind, memory)| (kind.name(), memory.into())).collect(),
            graph_peak_bytes: device.graph_peak_bytes,
            reserved_peak_bytes: device.reserved_peak_bytes,
            driver: device.driver.map(driver),
        }
    }
}

/// What a refused request has beside its own figures.
#[derive(Serialize)]
pub(super) struct HoldersEntry<'a> {
    live_bytes: u64,
    reserved_bytes: Option<u64>,
    owners: Vec<HolderEntry<'a>>,
}

#[derive(Serialize)]
struct HolderEntry<'a> {
    live_bytes: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

impl<'a> HoldersEntry<'a> {
    pub(super) fn new(holders: Holders, stacks: &'a Stacks<'a>) -> Self {
        let entry = |(stack, live_bytes)| HolderEntry { live_bytes, stack: stacks.of(stack) };
        let owners = holders.largest().take(LISTED_HOLDERS).map(entry).collect();
        Self { live_bytes: holders.live_bytes, reserved_bytes: holders.reserved_bytes, owners }
    }
}
