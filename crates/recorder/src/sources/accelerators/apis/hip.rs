//! HIP. Its contexts are only names for devices, and destroying one frees nothing.

use memline_layout::MemoryKind::{Device, Managed, Pinned};

use super::arrays::Shape;
use super::cuda_and_hip::{self as shared, Stream};
use super::{Function, row, torch, unfollowed};
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::Space;
use crate::sources::accelerators::request::Request;

pub static FUNCTIONS: &[Function] = &[
    row(c"hipGetProcAddress", shared::look_up),
    row(c"hipMalloc", |request| shared::allocate(request, Device)),
    row(c"hipExtMallocWithFlags", |request| shared::allocate(request, Device)),
    row(c"hipMallocPitch", shared::allocate_pitched),
    row(c"hipMemAllocPitch", shared::allocate_pitched),
    row(c"hipMalloc3D", allocate_3d),
    row(c"hipMallocManaged", |request| shared::allocate(request, Managed)),
    row(c"hipHostMalloc", |request| shared::allocate(request, Pinned)),
    row(c"hipHostAlloc", |request| shared::allocate(request, Pinned)),
    row(c"hipExtHostAlloc", |request| shared::allocate(request, Pinned)),
    row(c"hipMallocHost", |request| shared::allocate(request, Pinned)),
    row(c"hipMemAllocHost", |request| shared::allocate(request, Pinned)),
    row(c"hipFree", shared::free),
    row(c"hipHostFree", shared::free),
    row(c"hipFreeHost", shared::free),
    row(c"hipHostRegister", shared::register),
    row(c"hipHostUnregister", shared::unregister),
    row(c"hipDeviceReset", reset_device),
    // Pools.
    row(c"hipMallocAsync", |request| {
        torch::allocate_in_order(request, c"hipGetDevice", |request| {
            shared::allocate_in_order(request, Stream::Legacy)
        })
    }),
    row(c"hipMallocFromPoolAsync", |request| shared::allocate_from_pool(request, Stream::Legacy)),
    row(c"hipFreeAsync", |request| torch::free_in_order(request, shared::free)),
    row(c"hipMemPoolCreate", shared::create_pool),
    row(c"hipMemPoolDestroy", shared::destroy_pool),
    row(c"hipDeviceGetDefaultMemPool", shared::get_device_pool),
    row(c"hipDeviceGetMemPool", shared::get_device_pool),
    row(c"hipMemGetDefaultMemPool", shared::get_located_pool),
    row(c"hipMemGetMemPool", shared::get_located_pool),
    // Virtual memory.
    row(c"hipMemCreate", create_physical),
    row(c"hipMemRelease", shared::release_physical),
    row(c"hipMemRetainAllocationHandle", shared::retain_physical),
    row(c"hipMemMap", shared::map),
    row(c"hipMemUnmap", shared::unmap),
    row(c"hipMemMapArrayAsync", unfollowed),
    // Arrays.
    row(c"hipArrayCreate", shared::create_array),
    row(c"hipArray3DCreate", |request| shared::create_3d_array(request, 1)),
    row(c"hipMipmappedArrayCreate", |request| shared::create_3d_array(request, request.argument(2) as u32)),
    row(c"hipMallocArray", |request| {
        allocate_array(request, [request.argument(2), request.argument(3), 0], 1, request.argument(4))
    }),
    row(c"hipMalloc3DArray", |request| {
        // SAFETY: that argument is a `hipExtent`.
        let (extent, [flags, _]) = unsafe { request.structure(2) };
        allocate_array(request, extent, 1, flags)
    }),
    row(c"hipMallocMipmappedArray", |request| {
        // SAFETY: that argument is a `hipExtent`.
        let (extent, [levels, flags]) = unsafe { request.structure(2) };
        allocate_array(request, extent, levels as u32, flags)
    }),
    row(c"hipArrayDestroy", shared::destroy_array),
    row(c"hipMipmappedArrayDestroy", shared::destroy_array),
    row(c"hipFreeArray", shared::destroy_array),
    row(c"hipFreeMipmappedArray", shared::destroy_array),
    // Graphs.
    row(c"hipGraphAddMemAllocNode", shared::add_allocation_node),
    row(c"hipGraphAddNode", |request| shared::add_node(request, 4)),
    row(c"hipGraphLaunch", shared::launch_graph),
    row(c"hipGraphLaunch_spt", shared::launch_graph),
];

/// `(address and pitch out, extent)`.
fn allocate_3d(request: &Request) -> Decision {
    // SAFETY: that argument is a `hipExtent`.
    let ([width, height, depth], _) = unsafe { request.structure(1) };
    let bytes = |pitch: u64| pitch.saturating_mul(height).saturating_mul(depth);
    request.allocate(Space::Pointer, shared::current_location(request, Device), bytes(width), || {
        let [address, pitch] = request.read(request.argument(0))?;
        Some((address, bytes(pitch)))
    })
}

/// `(array out, the bits of each channel, ...)`.
fn allocate_array(request: &Request, extent: [u64; 3], levels: u32, flags: u64) -> Decision {
    let channels = request.read::<[u32; 4]>(request.argument(1));
    let bits = channels.map(|channels| channels.map(u64::from).iter().sum());
    shared::create_shaped(request, bits.map(|bits| Shape::with_flags(extent, bits, levels, flags as u32)))
}

/// Early versions of ROCm 5 have the location second in the properties, and the type, which is 1, fourth.
fn create_physical(request: &Request) -> Decision {
    let is_early = matches!(request.read::<[u32; 5]>(request.argument(2)), Some([_, 1, _, _, 1]));
    shared::create_physical(request, if is_early { 4 } else { shared::PROPERTIES_LOCATION_OFFSET })
}

/// Unlike CUDA's reset, it also destroys the device's pools, with the blocks that are in use.
fn reset_device(request: &Request) -> Decision {
    let current = shared::current_location(request, Device);
    request.allocations().ending(|ending| {
        request.then(|| {
            ending.end_context(request.api(), current.context);
            ending.end_pooled(request.api(), current.device)
        })
    })
}
