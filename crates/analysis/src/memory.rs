//! The totals of one kind of memory, in a process or on a device.

use std::collections::BTreeMap;

use crate::{Backing, Totals};

/// One process's figures for one kind of memory.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The sum over its sites. Their bytes at the peak add up to the peak.
    pub totals: Totals,
    /// How much higher the true peak may be; for a sampled heap, also how much lower.
    pub peak_error_bytes: u64,
    /// For mappings, the sum over the sites of each backing.
    pub by_backing: BTreeMap<Backing, Totals>,
}
