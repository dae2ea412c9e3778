//! The frameworks whose caches hand out tensors.

/// A framework that keeps a device's memory in a cache. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Framework {
    /// PyTorch, on CUDA or HIP.
    PyTorch = 1,
    /// JAX, or another user of one of XLA's plugins.
    Jax = 2,
}

impl Framework {
    /// The framework with this `number`.
    pub fn from_number(number: u64) -> Option<Self> {
        [Self::PyTorch, Self::Jax].into_iter().find(|&framework| framework as u64 == number)
    }

    /// Its name as the allocator of a site.
    pub const fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "pytorch",
            Self::Jax => "jax",
        }
    }
}
