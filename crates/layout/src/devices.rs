//! Accelerators: their APIs, and each device's entry in the live file.

use crate::GAUGE_COUNT;

/// An interface to accelerators. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Api {
    /// NVIDIA's driver API, which its runtime and libraries go through.
    Cuda = 1,
    /// AMD's runtime.
    Hip = 2,
    /// oneAPI Level Zero.
    LevelZero = 3,
    /// OpenCL.
    OpenCl = 4,
}

impl Api {
    /// Every API.
    pub const ALL: [Self; 4] = [Self::Cuda, Self::Hip, Self::LevelZero, Self::OpenCl];

    /// The API with this number.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&api| api as u64 == number)
    }

    /// Its name in reports and options.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::LevelZero => "level-zero",
            Self::OpenCl => "opencl",
        }
    }
}

/// The [index](DeviceEntry::index) under which memory of no one device is counted.
pub const NO_DEVICE_INDEX: u64 = u64::MAX;

/// The most sites that are kept of those which held memory when a request was refused.
pub const MAX_HOLDERS: usize = 128;

/// The most that is kept of a device's name.
pub const DEVICE_NAME_BYTES: usize = 64;

/// One device, as one API sees it. Devices are numbered from 1, in the order of their entries.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct DeviceEntry<W = u64> {
    /// The number of its [`Api`]. It is stored last.
    pub api: W,
    /// Its index in its API's list of devices.
    pub index: W,
    /// What NVML knows it by, or zeros.
    pub uuid: [W; 2],
    /// Its name, padded with zeros.
    pub name: [W; DEVICE_NAME_BYTES / 8],
    /// Its live bytes of each kind.
    pub level_bytes: [W; GAUGE_COUNT],
    /// The most live bytes of each kind.
    pub peak_bytes: [W; GAUGE_COUNT],
    /// The most that the driver says it has reserved for graphs.
    pub graph_peak_bytes: W,
    /// The most that a framework says it has reserved for tensors.
    pub reserved_peak_bytes: W,
}

impl DeviceEntry {
    /// The size in the file, padding included.
    pub const BYTES: usize = size_of::<Self>();

    /// Decodes a copy of the bytes in the file.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let mut next = |_| words.next().unwrap_or(0);
        Self {
            api: next(0),
            index: next(0),
            uuid: core::array::from_fn(&mut next),
            name: core::array::from_fn(&mut next),
            level_bytes: core::array::from_fn(&mut next),
            peak_bytes: core::array::from_fn(&mut next),
            graph_peak_bytes: next(0),
            reserved_peak_bytes: next(0),
        }
    }
}
