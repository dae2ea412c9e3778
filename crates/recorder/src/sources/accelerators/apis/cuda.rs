//! CUDA's driver API. The runtime, linked statically or not, gets these functions from `cuGetProcAddress`.

use memline_layout::MemoryKind::{Device, Managed, Pinned};

use super::cuda_and_hip::{self as shared, Stream};
use super::{Function, row, unfollowed};
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::{Location, Space};
use crate::sources::accelerators::request::Request;

pub static FUNCTIONS: &[Function] = &[
    row(c"cuGetProcAddress", shared::look_up),
    row(c"cuGetProcAddress_v2", shared::look_up).since(12000),
    row(c"cuMemAlloc_v2", |request| shared::allocate(request, Device)).since(3020),
    row(c"cuMemAllocPitch_v2", shared::allocate_pitched).since(3020),
    row(c"cuMemAllocManaged", |request| shared::allocate(request, Managed)),
    row(c"cuMemAllocHost_v2", |request| shared::allocate(request, Pinned)).since(3020),
    row(c"cuMemHostAlloc", |request| shared::allocate(request, Pinned)),
    row(c"cuMemFree_v2", shared::free).since(3020),
    row(c"cuMemFreeHost", shared::free),
    row(c"cuMemHostRegister", shared::register),
    row(c"cuMemHostRegister_v2", shared::register).since(6050),
    row(c"cuMemHostUnregister", shared::unregister),
    row(c"cuModuleGetGlobal_v2", announce_global).since(3020),
    row(c"cuLibraryGetGlobal", announce_global),
    // Pools.
    row(c"cuMemAllocAsync", |request| shared::allocate_in_order(request, Stream::Legacy)),
    row(c"cuMemAllocAsync_ptsz", |request| shared::allocate_in_order(request, Stream::PerThread)),
    row(c"cuMemAllocFromPoolAsync", |request| shared::allocate_from_pool(request, Stream::Legacy)),
    row(c"cuMemAllocFromPoolAsync_ptsz", |request| shared::allocate_from_pool(request, Stream::PerThread)),
    row(c"cuMemFreeAsync", shared::free),
    row(c"cuMemFreeAsync_ptsz", shared::free),
    row(c"cuMemPoolCreate", shared::create_pool),
    row(c"cuMemPoolDestroy", shared::destroy_pool),
    row(c"cuDeviceGetDefaultMemPool", shared::get_device_pool),
    row(c"cuDeviceGetMemPool", shared::get_device_pool),
    row(c"cuMemGetDefaultMemPool", shared::get_located_pool),
    row(c"cuMemGetMemPool", shared::get_located_pool),
    // Virtual memory.
    row(c"cuMemCreate", |request| shared::create_physical(request, shared::PROPERTIES_LOCATION_OFFSET)),
    row(c"cuMemRelease", shared::release_physical),
    row(c"cuMemRetainAllocationHandle", shared::retain_physical),
    row(c"cuMemMap", shared::map),
    row(c"cuMemUnmap", shared::unmap),
    row(c"cuMemMapArrayAsync", unfollowed),
    row(c"cuMemMapArrayAsync_ptsz", unfollowed),
    // Arrays.
    row(c"cuArrayCreate_v2", shared::create_array).since(3020),
    row(c"cuArray3DCreate_v2", |request| shared::create_3d_array(request, 1)).since(3020),
    row(c"cuMipmappedArrayCreate", |request| shared::create_3d_array(request, request.argument(2) as u32)),
    row(c"cuArrayDestroy", shared::destroy_array),
    row(c"cuMipmappedArrayDestroy", shared::destroy_array),
    // Graphs.
    row(c"cuGraphAddMemAllocNode", shared::add_allocation_node),
    row(c"cuGraphAddNode", |request| shared::add_node(request, 4)),
    row(c"cuGraphAddNode_v2", |request| shared::add_node(request, 5)).since(12030),
    row(c"cuGraphAddNode_v3", |request| shared::add_node(request, 5)).since(13040),
    row(c"cuGraphLaunch", shared::launch_graph),
    row(c"cuGraphLaunch_ptsz", shared::launch_graph),
    // Contexts.
    row(c"cuCtxDestroy", destroy_context),
    row(c"cuCtxDestroy_v2", destroy_context).since(4000),
    row(c"cuCtxAttach", attach_context),
    row(c"cuCtxDetach", detach_context),
    row(c"cuDevicePrimaryCtxRetain", retain_primary),
    row(c"cuDevicePrimaryCtxRelease", release_primary),
    row(c"cuDevicePrimaryCtxRelease_v2", release_primary).since(11000),
    row(c"cuDevicePrimaryCtxReset", reset_primary),
    row(c"cuDevicePrimaryCtxReset_v2", reset_primary).since(11000),
    // Before CUDA 3.2, sizes and addresses had 32 bits.
    row(c"cuMemAlloc", unfollowed),
    row(c"cuMemAllocPitch", unfollowed),
    row(c"cuMemAllocHost", unfollowed),
    row(c"cuArrayCreate", unfollowed),
    row(c"cuArray3DCreate", unfollowed),
];

/// `(address out, size out, ...)`. A module's variable is no allocation, but subscribers hear of it.
fn announce_global(request: &Request) -> Decision {
    request.then(|| request.announce(request.output(0).unwrap_or(0), request.output(1).unwrap_or(1), Device))
}

/// `(context)`.
fn destroy_context(request: &Request) -> Decision {
    request.tear_down(|| Some(request.argument(0)))
}

/// `(context out, flags)`.
fn attach_context(request: &Request) -> Decision {
    request.then(|| {
        request.output(0).map(|context| {
            request.allocations().retain_context(request.key(Space::Attachments, context), context)
        })
    })
}

/// `(context)`. The one who made the context has not attached, so it goes at the first detach too many.
fn detach_context(request: &Request) -> Decision {
    let context = request.argument(0);
    request.tear_down(|| {
        request
            .allocations()
            .release_context(request.key(Space::Attachments, context))
            .is_none()
            .then_some(context)
    })
}

/// `(context out, device)`.
fn retain_primary(request: &Request) -> Decision {
    let key = request.key(Space::PrimaryContext, request.argument(1) as u32 as u64);
    request.then(|| request.output(0).map(|context| request.allocations().retain_context(key, context)))
}

/// Whether the primary context of `device` is in use, if the driver says.
fn is_active(request: &Request, device: u64) -> Option<bool> {
    let mut flags = 0u32;
    let arguments = |out| [device, &raw mut flags as u64, out];
    // SAFETY: the function takes a device, and two places for an `int`.
    unsafe { request.query::<u32, _>(c"cuDevicePrimaryCtxGetState", arguments) }.map(|active| active != 0)
}

/// The primary context of `device`, which the runtime may have retained by a private route.
fn primary_context(request: &Request, device: u64) -> u64 {
    let borrowed = || {
        // To retain one that is not in use would create it.
        is_active(request, device)?.then_some(())?;
        // SAFETY: the first takes the place for a context and a device, and the second gives the reference back.
        unsafe {
            let context = request.query(c"cuDevicePrimaryCtxRetain", |out| [out, device])?;
            request.ask(c"cuDevicePrimaryCtxRelease_v2", [device]);
            Some(context)
        }
    };
    let retained = request.allocations().context(request.key(Space::PrimaryContext, device));
    retained.or_else(borrowed).unwrap_or(Location::ONLY_CONTEXT)
}

/// `(device)`.
fn release_primary(request: &Request) -> Decision {
    let device = request.argument(0) as u32 as u64;
    let context = primary_context(request, device);
    request.tear_down(|| {
        let left = request.allocations().release_context(request.key(Space::PrimaryContext, device));
        // There may be references that we have not seen, so the driver has the last word.
        (!is_active(request, device).unwrap_or(left != Some(0))).then_some(context)
    })
}

/// `(device)`.
fn reset_primary(request: &Request) -> Decision {
    let context = primary_context(request, request.argument(0) as u32 as u64);
    request.tear_down(|| Some(context))
}
