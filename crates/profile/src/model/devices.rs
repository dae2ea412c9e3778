//! Accelerators, and what is known of each beside its sites.

pub use memline_layout::MAX_HOLDERS;
use memline_layout::{Api, DeviceEntry, NO_DEVICE_INDEX};

use super::{Kind, NodeId, StackPair};

memline_ids::index_types! {
    /// A place in [`Image::devices`](super::Image::devices), counted from 1. The default, 0, is no device.
    pub DeviceNumber;
}

/// One device, as one API sees it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Device {
    /// The number of its [`Api`].
    #[prost(uint32, tag = "1")]
    pub api: u32,
    /// Its place in that API's list. Without one, it stands for the memory that belongs to no one device.
    #[prost(uint32, optional, tag = "2")]
    pub index: Option<u32>,
    /// Its name, if the driver gave one.
    #[prost(bytes = "vec", tag = "3")]
    pub name: Vec<u8>,
    /// Its own peak of each [`Kind`].
    #[prost(uint64, repeated, tag = "4")]
    pub peak_bytes: Vec<u64>,
    /// The most that the driver says it has reserved for graphs.
    #[prost(uint64, tag = "5")]
    pub graph_peak_bytes: u64,
    /// The most that a framework says it has reserved for tensors, or 0.
    #[prost(uint64, tag = "6")]
    pub reserved_peak_bytes: u64,
}

impl Device {
    pub(crate) fn new(entry: &DeviceEntry) -> Self {
        Self {
            api: entry.api as u32,
            index: (entry.index != NO_DEVICE_INDEX).then_some(entry.index as u32),
            name: entry.name.into_iter().flat_map(u64::to_ne_bytes).take_while(|&byte| byte != 0).collect(),
            peak_bytes: entry.peak_bytes.to_vec(),
            graph_peak_bytes: entry.graph_peak_bytes,
            reserved_peak_bytes: entry.reserved_peak_bytes,
        }
    }

    /// Its API, if this version knows it.
    pub fn known_api(&self) -> Option<Api> {
        Api::from_number(self.api.into())
    }

    /// Its own peak of `kind`.
    pub fn peak(&self, kind: Kind) -> u64 {
        self.peak_bytes.get(kind as usize).copied().unwrap_or(0)
    }
}

/// What a driver held for a process on one device, at one moment.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct DriverUse {
    /// The bytes that the driver says the process holds.
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    /// What the sites of the kind `device` held on the device at that moment.
    #[prost(uint64, tag = "2")]
    pub explained_bytes: u64,
}

impl DriverUse {
    /// The driver's bytes that are in no site.
    pub fn unexplained_bytes(self) -> u64 {
        self.bytes.saturating_sub(self.explained_bytes)
    }
}

/// Who held an accelerator's memory when a request for more was refused.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Holders {
    /// The live bytes of the kind: on that device, or on all for memory of the host.
    #[prost(uint64, tag = "1")]
    pub live_bytes: u64,
    /// The [`NodeId`] of the stack of each of the largest sites, in order.
    #[prost(uint32, repeated, tag = "2")]
    pub(crate) nodes: Vec<u32>,
    /// The live bytes of each of the largest sites.
    #[prost(uint64, repeated, tag = "3")]
    pub(crate) bytes: Vec<u64>,
    /// The [`NodeId`] of the interpreted stack of each, or 0. Profiles of version 0.1.0 have none.
    #[prost(uint32, repeated, tag = "4")]
    pub(crate) interpreted_nodes: Vec<u32>,
    /// For tensors, what their cache had reserved, if the framework says so. Otherwise 0.
    #[prost(uint64, tag = "5")]
    pub reserved_bytes: u64,
}

impl Holders {
    /// The stack and the live bytes of each of the largest sites, in order.
    pub fn largest(&self) -> impl Iterator<Item = (StackPair, u64)> {
        self.nodes.iter().zip(&self.bytes).enumerate().map(|(place, (&node, &bytes))| {
            let interpreted =
                self.interpreted_nodes.get(place).filter(|&&node| node != 0).copied().map(NodeId);
            (StackPair { native: NodeId(node), interpreted }, bytes)
        })
    }
}
