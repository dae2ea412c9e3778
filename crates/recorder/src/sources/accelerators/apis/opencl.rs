//! OpenCL, at its loader.
//!
//! A memory object outlives its last release while commands or sub-buffers use it, so its end is learned from
//! the driver, by a destructor callback. Sub-buffers and other views own nothing, and are not in the table.

use core::ops::RangeInclusive;

use memline_layout::MemoryKind::{self, Device, Managed, Pinned, Registered};
use memline_layout::{Api, BlindSpot};

use super::arrays::{self, Shape};
use super::{Function, row};
use crate::os::arch::{Decision, Then};
use crate::sources::accelerators::allocations::{HandleKey, Location, Space};
use crate::sources::accelerators::devices::{self, Description};
use crate::sources::accelerators::request::Request;
use crate::tracker::process;

const USE_HOST_PTR: u64 = 1 << 3;
const ALLOC_HOST_PTR: u64 = 1 << 4;
const ACCESS_FLAGS: u64 = 0b111;
const FINE_GRAIN: u64 = 1 << 10;
const ATOMICS: u64 = 1 << 11;
const ALL_DEVICE_TYPES: u64 = 0xffff_ffff;
const DEVICE_NAME: u64 = 0x102b;
const DEVICE_PLATFORM: u64 = 0x1031;
const DEVICE_PARENT: u64 = 0x1042;
const DEVICE_SVM_CAPABILITIES: u64 = 0x1053;
const CONTEXT_DEVICES: u64 = 0x1081;
const CONTEXT_DEVICE_COUNT: u64 = 0x1083;
const MEM_SIZE: u64 = 0x1102;
const DEVICE_HANDLE_LIST: u64 = 0x2051;
const EXTERNAL_HANDLES: RangeInclusive<u64> = 0x2060..=0x2067;
const OUT_OF_RESOURCES: i32 = -5;
const MAX_DEVICES: usize = 64;

pub static FUNCTIONS: &[Function] = &[
    row(c"clGetExtensionFunctionAddress", |request| look_up(request, 0)),
    row(c"clGetExtensionFunctionAddressForPlatform", |request| look_up(request, 1)),
    row(c"clCreateBuffer", |request| create_buffer(request, 1)),
    row(c"clCreateBufferWithProperties", |request| unless_imported(request, create_buffer)),
    row(c"clCreateBufferWithPropertiesINTEL", |request| unless_imported(request, create_buffer)),
    row(c"clCreateImage", |request| create_image(request, 1)),
    row(c"clCreateImageWithProperties", |request| unless_imported(request, create_image)),
    row(c"clCreateImageWithPropertiesINTEL", |request| unless_imported(request, create_image)),
    row(c"clCreateImage2D", |request| create_old_image(request, 0, 6)),
    row(c"clCreateImage3D", |request| create_old_image(request, request.argument(5), 8)),
    row(c"clCreatePipe", create_pipe),
    row(c"clSVMAlloc", allocate_shared),
    row(c"clSVMAllocARM", allocate_shared),
    row(c"clSVMFree", free_shared),
    row(c"clSVMFreeARM", free_shared),
    row(c"clEnqueueSVMFree", enqueue_free),
    row(c"clEnqueueSVMFreeARM", enqueue_free),
    row(c"clHostMemAllocINTEL", |request| allocate_unified(request, Pinned, 0, 2)),
    row(c"clDeviceMemAllocINTEL", |request| allocate_unified(request, Device, request.argument(1), 3)),
    row(c"clSharedMemAllocINTEL", |request| allocate_unified(request, Managed, request.argument(1), 3)),
    row(c"clMemFreeINTEL", |request| request.free(Space::Pointer, request.argument(1))),
    row(c"clMemBlockingFreeINTEL", |request| request.free(Space::Pointer, request.argument(1))),
];

/// A word of information about an object, by one of the `clGet...Info` functions.
fn info(request: &Request, function: &core::ffi::CStr, object: u64, name: u64) -> Option<u64> {
    // SAFETY: they all take an object, a name, a size, a buffer and an optional place for the size.
    unsafe { request.query(function, |out| [object, name, 8, out, 0]) }.filter(|&word| word != 0)
}

/// The device of the context that is the first argument, unless it has several.
fn only_device(request: &Request) -> Option<u64> {
    let of_context = |name| info(request, c"clGetContextInfo", request.argument(0), name);
    (of_context(CONTEXT_DEVICE_COUNT)? == 1).then(|| of_context(CONTEXT_DEVICES))?
}

/// The device `handle`, or else the context's only one. A buffer belongs to all of its context's devices.
fn device(request: &Request, handle: u64) -> devices::Device {
    let only = || only_device(request);
    let parent = |&device: &u64| info(request, c"clGetDeviceInfo", device, DEVICE_PARENT);
    let root = core::iter::successors(Some(handle).filter(|&handle| handle != 0).or_else(only), parent);
    request.device(root.take(MAX_DEVICES).last(), |handle| {
        let (mut all, mut name) = ([0; MAX_DEVICES], [0u8; 256]);
        // SAFETY: each is given a buffer with its true length.
        unsafe {
            if let Some(platform) = info(request, c"clGetDeviceInfo", handle, DEVICE_PLATFORM) {
                let list = all.as_mut_ptr() as u64;
                request.ask(c"clGetDeviceIDs", [platform, ALL_DEVICE_TYPES, MAX_DEVICES as u64, list, 0]);
            }
            request.ask(
                c"clGetDeviceInfo",
                [handle, DEVICE_NAME, name.len() as u64, name.as_mut_ptr() as u64, 0],
            );
        }
        let mut description =
            Description::with_index(all.iter().position(|&one| one == handle).unwrap_or(0) as u64);
        description.set_name(&name);
        description
    })
}

/// Every object holds its context, so none goes with it.
fn location(request: &Request, kind: MemoryKind, handle: u64) -> Location {
    Location { kind, device: device(request, handle), context: 0 }
}

/// The name is argument `index`. A loader begins by asking a driver for its platforms.
fn look_up(request: &Request, index: usize) -> Decision {
    // SAFETY: that argument is the name of a function.
    let name = unsafe { request.text(index) };
    if name == Some(c"clIcdGetPlatformIDsKHR") {
        return request.only_for_loaders();
    }
    match name.and_then(|name| super::named(Api::OpenCl, name)) {
        Some(function) => Decision(request.wrap(request.forward(), function) as usize, Then::Return),
        None => request.pass(),
    }
}

/// `(context, properties, flags, ...)`. Memory that another API has exported is that API's.
fn unless_imported(request: &Request, create: fn(&Request, usize) -> Decision) -> Decision {
    let mut words =
        (0..).map_while(|index: u64| request.read::<u64>(request.argument(1).wrapping_add(index * 8)));
    while let Some(property) = words.next().filter(|&property| property != 0) {
        if EXTERNAL_HANDLES.contains(&property) {
            return request.pass();
        }
        words.find(|&value| property != DEVICE_HANDLE_LIST || value == 0);
    }
    create(request, 2)
}

/// From argument `first` on: `(flags, size, host memory, error out)`.
fn create_buffer(request: &Request, first: usize) -> Decision {
    create(request, kind_of(request, first, first + 2), request.argument(first + 1), first + 3)
}

/// From argument `first` on: `(flags, format, descriptor, host memory, error out)`.
fn create_image(request: &Request, first: usize) -> Decision {
    let Some([image_type, width, height, depth, layers, .., 0]) =
        request.read::<[u64; 9]>(request.argument(first + 2))
    else {
        // The descriptor names the buffer or image that this is a view of.
        return request.pass();
    };
    let only = |types: &[u32], length| if types.contains(&(image_type as u32)) { length } else { 0 };
    let extent = [width, only(&[0x10f1, 0x10f2, 0x10f3], height), only(&[0x10f2], depth)];
    let bytes = image_bytes(request, first + 1, extent, only(&[0x10f3, 0x10f5], layers));
    create(request, kind_of(request, first, first + 3), bytes, first + 4)
}

/// `(context, flags, format, width, height, ..., host memory, error out)`.
fn create_old_image(request: &Request, depth: u64, host_index: usize) -> Decision {
    let bytes = image_bytes(request, 2, [request.argument(3), request.argument(4), depth], 0);
    create(request, kind_of(request, 1, host_index), bytes, host_index + 1)
}

fn image_bytes(request: &Request, format_index: usize, extent: [u64; 3], layers: u64) -> u64 {
    let element_bits = request.read(request.argument(format_index)).map_or(0, arrays::opencl_bits);
    Shape { extent, layers, element_bits, levels: 1 }.bytes()
}

/// `(context, flags, a packet's size, packets, properties, error out)`.
fn create_pipe(request: &Request) -> Decision {
    let [size, count] = [2, 3].map(|index| u64::from(request.argument(index) as u32));
    create(request, Some(Device), size * count, 5)
}

/// What an object with the flags and host memory at these indices is. Over shared memory it is only a view.
fn kind_of(request: &Request, flags_index: usize, host_index: usize) -> Option<MemoryKind> {
    let flags = request.argument(flags_index);
    if flags & USE_HOST_PTR != 0 {
        let host = request.key(Space::Pointer, request.argument(host_index));
        return (!request.allocations().is_inside_block(host)).then_some(Registered);
    }
    Some(if flags & ALLOC_HOST_PTR == 0 { Device } else { Pinned })
}

fn create(request: &Request, kind: Option<MemoryKind>, requested_bytes: u64, error_index: usize) -> Decision {
    extern "C" fn destroyed(object: u64, _: u64) {
        if let Some(process) = process::current() {
            process
                .sources
                .accelerators
                .ending(|ending| ending.end(HandleKey::new(Api::OpenCl, Space::Object, object)));
        }
    }
    let Some(kind) = kind else { return request.pass() };
    let (object, error) = request.forward_with_error(error_index);
    if object == 0 {
        request.refused(error, requested_bytes, || location(request, kind, 0));
    // SAFETY: it takes an object, a callback of this type and the callback's second argument.
    } else if unsafe {
        request.ask(c"clSetMemObjectDestructorCallback", [object, destroyed as *const () as u64, 0])
    } {
        let bytes = info(request, c"clGetMemObjectInfo", object, MEM_SIZE).unwrap_or(requested_bytes);
        request.allocated(Space::Object, object, bytes, location(request, kind, 0));
    } else {
        request.mark(BlindSpot::UnfollowedCall);
    }
    Decision(object as usize, Then::Return)
}

fn count_pointer(
    request: &Request,
    (address, error): (u64, i32),
    bytes: u64,
    location: impl FnOnce() -> Location,
) -> Decision {
    match address {
        0 => request.refused(error, bytes, location),
        _ => request.allocated(Space::Pointer, address, bytes, location()),
    }
    Decision(address as usize, Then::Return)
}

/// `(context, flags, size, alignment)`. It gives no reason for failing.
fn allocate_shared(request: &Request) -> Decision {
    let address = request.forward();
    let error = if address == 0 && could_be_shared(request) { OUT_OF_RESOURCES } else { 0 };
    count_pointer(request, (address, error), request.argument(2), || location(request, Managed, 0))
}

/// Whether such a request is valid, and for a sort of memory that the device offers. Programs try it to find out.
fn could_be_shared(request: &Request) -> bool {
    let (flags, alignment) = (request.argument(1), request.argument(3) as u32);
    let needed = match flags & !ACCESS_FLAGS {
        0 => 0b0001,
        FINE_GRAIN => 0b0010,
        both if both == FINE_GRAIN | ATOMICS => 0b1010,
        _ => return false,
    };
    let offered = || {
        let device = only_device(request)?;
        // SAFETY: as in `info`, but here 0 is an answer.
        unsafe {
            request.query::<u64, _>(c"clGetDeviceInfo", |out| [device, DEVICE_SVM_CAPABILITIES, 8, out, 0])
        }
    };
    request.argument(0) != 0
        && (flags & ACCESS_FLAGS).count_ones() <= 1
        && alignment.count_ones() <= 1
        && offered().is_none_or(|offered| offered & needed == needed)
}

/// From argument `size_index` on: `(size, alignment, error out)`.
fn allocate_unified(request: &Request, kind: MemoryKind, handle: u64, size_index: usize) -> Decision {
    let outcome = request.forward_with_error(size_index + 2);
    count_pointer(request, outcome, request.argument(size_index), || location(request, kind, handle))
}

/// `(context, address)`. It returns nothing, and does nothing without a context.
fn free_shared(request: &Request) -> Decision {
    request.free_all([request.argument(1)].into_iter(), |_| request.argument(0) != 0)
}

/// `(queue, count, addresses, callback, ...)`. A callback must free them itself.
fn enqueue_free(request: &Request) -> Decision {
    if request.argument(3) != 0 {
        return request.pass();
    }
    let address = |index: u64| request.read(request.argument(2).wrapping_add(index * 8));
    request.free_all((0..u64::from(request.argument(1) as u32)).map_while(address), |status| status == 0)
}
