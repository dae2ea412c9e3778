//! What hands out memory. Each source knows which of its blocks are live, and counts them through
//! [`tracker::record`](crate::tracker::record).

pub mod accelerators;
pub mod allocator_ranges;
pub mod allocators;
pub mod arenas;
pub mod heap;
pub mod labelling;
pub mod mappings;
pub mod resident;

use memline_layout::Api;

use crate::elf::Object;
use crate::tracker::process::{self, Process};
use crate::tracker::{self, Resources};

/// What a process holds of each source but the heap, whose index is the tracker's.
pub struct Sources {
    /// What the process has mapped.
    pub mappings: mappings::Mappings,
    /// What allocators other than glibc's have mapped.
    pub allocator_ranges: allocator_ranges::AllocatorRanges,
    /// The heap's further allocators.
    pub allocators: allocators::Allocators,
    /// What the process remembers between its looks at how much is resident.
    pub resident: resident::ResidentState,
    /// What the process holds of accelerators.
    pub accelerators: accelerators::DeviceAllocations,
    /// What frameworks have handed out of that.
    pub tensors: accelerators::Tensors,
    /// The allocators of the program's own.
    pub arenas: arenas::Arenas,
}

impl tracker::Sources for Sources {
    fn new(resources: Resources) -> Option<Self> {
        Some(Self {
            mappings: mappings::Mappings::new(resources)?,
            allocator_ranges: allocator_ranges::AllocatorRanges::new(resources.memory),
            allocators: allocators::Allocators::default(),
            resident: resident::ResidentState::default(),
            accelerators: accelerators::DeviceAllocations::new(resources),
            tensors: accelerators::Tensors::new(resources.memory),
            arenas: arenas::Arenas::new(resources)?,
        })
    }

    fn attached(process: &'static Process, forked: bool) {
        if !forked {
            accelerators::notice_first_libraries();
        }
        if process.file.is_shared {
            resident::begin(process, forked);
        }
    }

    fn first_logged(process: &'static Process) {
        allocators::notice_first_libraries(process);
    }

    fn will_shrink() {
        process::current().into_iter().for_each(resident::before_index_shrinks);
    }

    fn driver_in(object: &Object) -> Option<Api> {
        accelerators::driver_in(object)
    }
}
