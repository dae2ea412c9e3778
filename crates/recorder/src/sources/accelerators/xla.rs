//! JAX's tensors, which are the chunks of XLA's `BFCAllocator`. Its entries have no exported names, so they are patched.

use core::mem::transmute;

use memline_layout::{Framework, MemoryKind};

use super::tensors::{self, Cache};
use crate::os::arch::{Call, Decision, Then};
use crate::tracker::process;

/// Serves `AllocateRaw(this, alignment, size, attributes)`.
///
/// # Safety
/// `call` must be the program's own call of `real`, and `size_of` that allocator's `AllocatedSize`.
pub unsafe fn allocate(call: &Call, real: usize, size_of: usize) -> Decision {
    let &Call { arguments: [this, alignment, size, attributes, ..], caller, .. } = call;
    // SAFETY: that is its type, and these are the program's own arguments.
    let block = unsafe {
        transmute::<usize, unsafe extern "C" fn(usize, usize, usize, usize) -> u64>(real)(
            this, alignment, size, attributes,
        )
    };
    let known = Cache::find(Framework::Jax, this as u64);
    if block != 0 {
        // XLA uses the same allocator for memory of the host, whose chunks are no tensors.
        let location =
            process::current().and_then(|process| process.sources.accelerators.location_around(block));
        let device = location
            .filter(|it| matches!(it.kind, MemoryKind::Device | MemoryKind::Managed))
            .map(|it| it.device);
        let cache = device.and_then(|device| {
            let same = known.filter(|cache| cache.device.number == device.number);
            same.or_else(|| Cache::add(Framework::Jax, this as u64, device))
        });
        if let Some(cache) = cache {
            // SAFETY: that is its type, and the allocator has just given the block.
            let bytes =
                unsafe { transmute::<usize, unsafe extern "C" fn(usize, u64) -> u64>(size_of)(this, block) };
            cache.allocated(block, bytes, caller);
        }
    // SAFETY: the attributes begin with `retry_on_failure`, which is false for a request that the caller can do without.
    } else if let Some(cache) = known.filter(|_| size != 0 && unsafe { *(attributes as *const u8) } != 0) {
        cache.refused(size as u64, 0, caller);
    }
    Decision(block as usize, Then::Return)
}

/// Serves `DeallocateRaw(this, block)`, which is the function `real`.
pub fn free(call: &Call, real: usize) -> Decision {
    tensors::freeing(call.arguments[1] as u64);
    Decision(real, Then::Jump)
}
