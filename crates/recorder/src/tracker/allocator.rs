//! The descriptor of an allocator: anything that hands out blocks of one kind, from `malloc` to a GPU's driver.

use core::sync::atomic::AtomicU64;

use memline_layout::{AllocatorId, AllocatorInfo, BlindSpot, Gauge, MemoryKind};
use memline_unwind::extend_fingerprint;

use super::Resources;

/// What [`record`](super::record) needs to count an allocator's blocks. Which blocks are live is kept by its source.
#[derive(Clone, Copy)]
pub struct Allocator {
    /// The kind, the backing and the device of its blocks.
    pub info: AllocatorInfo,
    /// What its sites know it by, or why it could not be logged.
    pub(super) id: Result<AllocatorId, BlindSpot>,
    /// A hash of the id, which goes into its sites' fingerprints.
    pub(super) hash: u64,
    /// The live bytes of its kind.
    pub(super) gauge: &'static Gauge<AtomicU64>,
    /// The live bytes of the total that its kind is a part of, if there is one.
    pub(super) total_gauge: Option<&'static Gauge<AtomicU64>>,
}

impl Allocator {
    /// Logs a new allocator.
    pub fn new(Resources { file, registry, .. }: Resources, info: AllocatorInfo) -> Self {
        debug_assert!(info.kind != MemoryKind::Gpu);
        let id = registry.with(|tables| tables.add_allocator(info));
        Self {
            info,
            id,
            hash: extend_fingerprint(1, id.map_or(u64::MAX, |id| id.0.into())),
            gauge: file.gauge(info.kind),
            total_gauge: info.kind.with_total().nth(1).map(|total| file.gauge(total)),
        }
    }

    /// Logs a new allocator of host memory that is no mapping.
    pub fn of_kind(resources: Resources, kind: MemoryKind) -> Self {
        Self::new(resources, AllocatorInfo::of_kind(kind))
    }
}
