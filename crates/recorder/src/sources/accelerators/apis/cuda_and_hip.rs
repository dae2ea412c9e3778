//! The rules that CUDA and HIP share, since HIP copies CUDA's calls.
//!
//! Questions are put to the driver before the program's call: every HIP call overwrites the last error.

use core::ffi::CStr;

use memline_layout::MemoryKind::{self, Device, Managed, Pinned, Registered};
use memline_layout::{Api, BlindSpot};

use super::arrays::{self, Shape};
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::{Location, Space};
use crate::sources::accelerators::devices::{self, Description};
use crate::sources::accelerators::request::Request;

/// Where the location is in the properties of a pool, or of physical memory. The type comes first.
pub const PROPERTIES_LOCATION_OFFSET: u64 = 8;
const PER_THREAD_FLAG: u64 = 2;
const PER_THREAD_STREAM: u64 = 2;
const MANAGED_TYPE: u32 = 2;
const ALLOCATION_NODE: u32 = 10;
const GRAPH_RESERVED_HIGH: u64 = 3;

/// What a null stream means.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Legacy,
    PerThread,
}

fn name(request: &Request, cuda: &'static CStr, hip: &'static CStr) -> &'static CStr {
    if request.api() == Api::Cuda { cuda } else { hip }
}

fn device(request: &Request, ordinal: Option<u32>) -> devices::Device {
    request.device(ordinal.map(u64::from), |ordinal| {
        let mut description = Description::with_index(ordinal);
        let (text, length) = (description.name.as_mut_ptr() as u64, description.name.len() as u64);
        // SAFETY: the first takes a buffer, its length and a device, and the others a place for 16 bytes.
        unsafe {
            request.ask(name(request, c"cuDeviceGetName", c"hipDeviceGetName"), [text, length, ordinal]);
            let mut forms = [c"cuDeviceGetUuid_v2", c"cuDeviceGetUuid"].into_iter();
            let uuid =
                |form| (request.api() == Api::Cuda).then(|| request.query(form, |out| [out, ordinal]))?;
            description.uuid = forms.find_map(uuid).unwrap_or_default();
        }
        description
    })
}

/// Memory of `kind` in the calling thread's context.
pub fn current_location(request: &Request, kind: MemoryKind) -> Location {
    // SAFETY: each takes only the place for its answer.
    let (ordinal, context) = unsafe {
        let ordinal = request.query::<u32, _>(name(request, c"cuCtxGetDevice", c"hipGetDevice"), |out| [out]);
        match request.api() {
            Api::Cuda => (ordinal, request.query(c"cuCtxGetCurrent", |out| [out])),
            _ => (ordinal, ordinal.map(|ordinal| u64::from(ordinal) + 1)),
        }
    };
    Location { kind, device: device(request, ordinal), context: context.unwrap_or(Location::ONLY_CONTEXT) }
}

/// Memory at the location that `address` holds. It belongs to no context.
fn located_location(request: &Request, address: u64, allocation_type: Option<u32>) -> Location {
    let (kind, ordinal) = match request.read::<[u32; 2]>(address) {
        Some([1, ordinal]) => (Device, Some(ordinal)),
        Some([2..=4, _]) => (Pinned, None),
        // A part of a device, with the device in the first byte.
        Some([6, ordinal]) => (Device, Some(ordinal & 0xff)),
        _ => (Device, None),
    };
    let kind = if allocation_type == Some(MANAGED_TYPE) { Managed } else { kind };
    Location { kind, device: device(request, ordinal), context: 0 }
}

/// `(name, function out, version, flags, ...)`.
pub fn look_up(request: &Request) -> Decision {
    request.then(|| {
        let (version, per_thread) = (request.argument(2) as u32, request.argument(3) & PER_THREAD_FLAG != 0);
        // SAFETY: the first argument is a name, and the driver has just written the word that the second points to.
        unsafe {
            let function =
                request.text(0).and_then(|name| super::looked_up(request.api(), name, version, per_thread));
            function.map(|function| request.wrap_at(request.argument(1), function))
        }
    })
}

/// `(address out, size, ...)`.
pub fn allocate(request: &Request, kind: MemoryKind) -> Decision {
    request.allocate_into(0, Space::Pointer, current_location(request, kind), request.argument(1))
}

/// `(address out, pitch out, width, height, ...)`.
pub fn allocate_pitched(request: &Request) -> Decision {
    let bytes = |pitch: u64| pitch.saturating_mul(request.argument(3));
    request.allocate(Space::Pointer, current_location(request, Device), bytes(request.argument(2)), || {
        Some((request.output(0)?, bytes(request.output(1)?)))
    })
}

/// `(address, ...)`.
pub fn free(request: &Request) -> Decision {
    request.free(Space::Pointer, request.argument(0))
}

/// `(address, size, flags)`.
pub fn register(request: &Request) -> Decision {
    let (address, bytes) = (request.argument(0), request.argument(1));
    request.allocate(Space::Registration, current_location(request, Registered), bytes, || {
        Some((address, bytes))
    })
}

/// `(address)`.
pub fn unregister(request: &Request) -> Decision {
    request.free(Space::Registration, request.argument(0))
}

/// `(address out, size, stream)`.
pub fn allocate_in_order(request: &Request, null_stream: Stream) -> Decision {
    allocate_on_stream(request, request.argument(2), null_stream, None)
}

/// `(address out, size, pool, stream)`.
pub fn allocate_from_pool(request: &Request, null_stream: Stream) -> Decision {
    let location = request.allocations().location(request.key(Space::Pool, request.argument(2)));
    allocate_on_stream(request, request.argument(3), null_stream, location)
}

fn allocate_on_stream(
    request: &Request,
    stream: u64,
    null_stream: Stream,
    pool: Option<Location>,
) -> Decision {
    let stream = if stream == 0 && null_stream == Stream::PerThread { PER_THREAD_STREAM } else { stream };
    let ask = |least_stream, cuda, hip| {
        (stream >= least_stream).then_some(())?;
        // SAFETY: both questions take a stream and the place for an `int`.
        unsafe { request.query::<u32, _>(name(request, cuda, hip), |out| [stream, out]) }
    };
    // The legacy stream is never captured, and the default streams are the current device's.
    if ask(PER_THREAD_STREAM, c"cuStreamIsCapturing", c"hipStreamIsCapturing")
        .is_some_and(|status| status != 0)
    {
        return add_allocation_node(request);
    }
    let location = pool.unwrap_or_else(|| {
        match ask(PER_THREAD_STREAM + 1, c"cuStreamGetDevice", c"hipStreamGetDevice") {
            Some(ordinal) => Location { kind: Device, device: device(request, Some(ordinal)), context: 0 },
            None => Location { context: 0, ..current_location(request, Device) },
        }
    });
    request.allocate_into(0, Space::Pointer, location, request.argument(1))
}

fn note_pool(request: &Request, location: Location) -> Decision {
    request.then(|| {
        request
            .output(0)
            .map(|pool| request.allocations().note_location(request.key(Space::Pool, pool), location))
    })
}

/// `(pool out, properties)`.
pub fn create_pool(request: &Request) -> Decision {
    let properties = request.argument(1);
    let location = properties.wrapping_add(PROPERTIES_LOCATION_OFFSET);
    note_pool(request, located_location(request, location, request.read(properties)))
}

/// `(pool out, device)`.
pub fn get_device_pool(request: &Request) -> Decision {
    note_pool(
        request,
        Location { kind: Device, device: device(request, Some(request.argument(1) as u32)), context: 0 },
    )
}

/// `(pool out, location, type)`.
pub fn get_located_pool(request: &Request) -> Decision {
    note_pool(request, located_location(request, request.argument(1), Some(request.argument(2) as u32)))
}

/// `(pool)`. Its blocks live on until they are freed.
pub fn destroy_pool(request: &Request) -> Decision {
    request.free(Space::Pool, request.argument(0))
}

/// `(handle out, size, properties, flags)`.
pub fn create_physical(request: &Request, location_offset: u64) -> Decision {
    let location = located_location(request, request.argument(2).wrapping_add(location_offset), None);
    request.allocate_into(0, Space::Handle, location, request.argument(1))
}

/// `(handle)`.
pub fn release_physical(request: &Request) -> Decision {
    request.free(Space::Handle, request.argument(0))
}

/// `(handle out, an address that is mapped)`.
pub fn retain_physical(request: &Request) -> Decision {
    let inside = request.key(Space::Mapping, request.argument(1));
    request.then(|| {
        request
            .output(0)
            .map(|handle| request.allocations().retain_mapped(request.key(Space::Handle, handle), inside))
    })
}

/// `(address, size, offset, handle, flags)`.
pub fn map(request: &Request) -> Decision {
    let (address, bytes, handle) = (request.argument(0), request.argument(1), request.argument(3));
    request.then(|| {
        let kind = request.allocations().map(
            request.key(Space::Mapping, address),
            bytes,
            request.key(Space::Handle, handle),
        );
        request.announce(address, bytes, kind.unwrap_or(Device))
    })
}

/// `(address, size)`.
pub fn unmap(request: &Request) -> Decision {
    request.unmap(request.argument(0), request.argument(1))
}

/// `(array out, descriptor)`.
pub fn create_array(request: &Request) -> Decision {
    let shape = request.read(request.argument(1)).and_then(|[width, height, format]: [u64; 3]| {
        Some(Shape::with_flags([width, height, 0], arrays::cuda_bits(format as u32, format >> 32)?, 1, 0))
    });
    create_shaped(request, shape)
}

/// `(array out, descriptor, ...)`.
pub fn create_3d_array(request: &Request, levels: u32) -> Decision {
    let shape =
        request.read(request.argument(1)).and_then(|[width, height, depth, format, flags]: [u64; 5]| {
            let bits = arrays::cuda_bits(format as u32, format >> 32)?;
            Some(Shape::with_flags([width, height, depth], bits, levels, flags as u32))
        });
    create_shaped(request, shape)
}

/// `(array out, ...)`.
pub fn create_shaped(request: &Request, shape: Option<Shape>) -> Decision {
    match shape {
        Some(shape) => {
            request.allocate_into(0, Space::Object, current_location(request, Device), shape.bytes())
        }
        None => request.then_mark(BlindSpot::UnfollowedCall),
    }
}

/// `(array)`.
pub fn destroy_array(request: &Request) -> Decision {
    request.free(Space::Object, request.argument(0))
}

/// A graph's allocation has an address from now on, but memory only as its launches need it.
pub fn add_allocation_node(request: &Request) -> Decision {
    request.then_mark(BlindSpot::GraphMemory)
}

/// A node of any type, which begins the parameters at argument `index`.
pub fn add_node(request: &Request, index: usize) -> Decision {
    match request.read(request.argument(index)) {
        Some(ALLOCATION_NODE) => add_allocation_node(request),
        _ => request.pass(),
    }
}

/// Asks the driver what graphs have taken, once any allocates.
pub fn launch_graph(request: &Request) -> Decision {
    if !request.is_marked(BlindSpot::GraphMemory) {
        return request.pass();
    }
    request.then(|| {
        let device = current_location(request, Device).device;
        let (ordinal, question) = (
            device.index()?,
            name(request, c"cuDeviceGetGraphMemAttribute", c"hipDeviceGetGraphMemAttribute"),
        );
        // SAFETY: it takes a device, an attribute, and the place for this attribute's 64 bits.
        unsafe { request.query(question, |out| [ordinal, GRAPH_RESERVED_HIGH, out]) }
            .map(|bytes| device.note_graphs(bytes))
    })
}
