//! Level Zero, at its loader: the functions that it exports, and the same functions in its dispatch tables.

use core::ffi::CStr;

use memline_layout::BlindSpot;
use memline_layout::MemoryKind::{self, Device, Managed, Pinned, Registered};

use super::arrays::{self, Shape};
use super::{Function, row};
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::{Location, Space};
use crate::sources::accelerators::devices::{self, Description};
use crate::sources::accelerators::request::Request;

const DEVICE_PROPERTIES: u64 = 0x3;
/// The words in a `ze_device_properties_t`, and where its name starts.
const PROPERTIES_WORDS: usize = 46;
const NAME_WORD: usize = 14;
/// The extensions by which a descriptor names memory that exists already: another's, and the program's own.
const IMPORTS: [u32; 2] = [0x19, 0x22];
const SYSTEM_MEMORY: u32 = 0x0002_0037;
/// The extension that lays an image over a block from `zeMemAllocDevice`.
const PITCHED_IMAGE: u32 = 0x0002_001f;
/// The version of the API that added `zeMemFreeExt`. An older caller's table ends before that entry.
const FREE_EXT_VERSION: u32 = 1 << 16 | 3;
const MAX_EXTENSIONS: usize = 32;
const PHYSICAL_ON_HOST: u32 = 2;

pub static FUNCTIONS: &[Function] = &[
    row(c"zeDeviceGet", |request| list_devices(request, None)),
    row(c"zeDeviceGetSubDevices", |request| list_devices(request, Some(request.argument(0)))),
    row(c"zeMemAllocDevice", |request| allocate(request, Device, request.argument(4), 2, 5)),
    row(c"zeMemAllocShared", |request| allocate(request, Managed, request.argument(5), 3, 6)),
    row(c"zeMemAllocHost", |request| allocate(request, Pinned, 0, 2, 4)),
    row(c"zeMemFree", |request| request.free(Space::Pointer, request.argument(1))),
    row(c"zeMemFreeExt", |request| request.free(Space::Pointer, request.argument(2))),
    row(c"zeImageCreate", create_image),
    row(c"zeImageDestroy", |request| request.free(Space::Object, request.argument(0))),
    row(c"zePhysicalMemCreate", create_physical),
    row(c"zePhysicalMemDestroy", |request| request.free(Space::Object, request.argument(1))),
    row(c"zeContextDestroy", |request| request.tear_down(|| Some(request.argument(0)))),
    // Dispatch tables, with the index of each counted function in ze_ddi.h.
    row(c"zeGetDeviceProcAddrTable", |request| {
        get_table(request, [(0, c"zeDeviceGet"), (1, c"zeDeviceGetSubDevices")])
    }),
    row(c"zeGetMemProcAddrTable", |request| {
        get_table(
            request,
            [
                (0, c"zeMemAllocShared"),
                (1, c"zeMemAllocDevice"),
                (2, c"zeMemAllocHost"),
                (3, c"zeMemFree"),
                (9, c"zeMemFreeExt"),
            ],
        )
    }),
    row(c"zeGetImageProcAddrTable", |request| {
        get_table(request, [(1, c"zeImageCreate"), (2, c"zeImageDestroy")])
    }),
    row(c"zeGetPhysicalMemProcAddrTable", |request| {
        get_table(request, [(0, c"zePhysicalMemCreate"), (1, c"zePhysicalMemDestroy")])
    }),
    row(c"zeGetContextProcAddrTable", |request| get_table(request, [(1, c"zeContextDestroy")])),
];

/// `(version, table out)`. Puts wrappers in the table's `entries`, so that calls through it count too. The static
/// loader in Intel's SYCL runtime fetches every table, and then replaces each entry by `dlsym`.
fn get_table<const N: usize>(request: &Request, entries: [(u64, &CStr); N]) -> Decision {
    // A driver that exports only tables cannot be asked about its devices, and a loader would misread its handles.
    if request.is_from_driver() || !request.library_defines(c"zeDeviceGetProperties") {
        return request.only_for_loaders();
    }
    let is_asked_for =
        |&(_, name): &(_, &CStr)| name != c"zeMemFreeExt" || request.argument(0) as u32 >= FREE_EXT_VERSION;
    request.then(|| {
        for (index, name) in entries.into_iter().filter(is_asked_for) {
            let Some(function) = super::named(request.api(), name) else { break };
            let address = request.argument(1).wrapping_add(index * 8);
            // SAFETY: the entry is inside the table that the loader has just written.
            unsafe { request.wrap_at(address, function) };
        }
    })
}

fn device(request: &Request, handle: u64) -> devices::Device {
    let listed = request.allocations().location(request.key(Space::Device, handle));
    listed.map_or_else(|| request.device(None, Description::with_index), |location| location.device)
}

/// Memory of `kind` on the device `handle`, in the context that is every call's first argument.
fn location(request: &Request, kind: MemoryKind, handle: u64) -> Location {
    Location { kind, device: device(request, handle), context: request.argument(0) }
}

/// `(driver or parent, count out, devices out)`. A part of a device counts as that device.
fn list_devices(request: &Request, parent: Option<u64>) -> Decision {
    request.then(|| {
        for index in 0..request.read::<u32>(request.argument(1)).map_or(0, u64::from) {
            let Some(handle) = request.read(request.argument(2).wrapping_add(index * 8)) else { break };
            match parent {
                Some(parent) => request
                    .allocations()
                    .note_location(request.key(Space::Device, handle), location(request, Device, parent)),
                None => _ = request.device(Some(handle), |_| describe(request, handle, index)),
            }
        }
    })
}

fn describe(request: &Request, handle: u64, index: u64) -> Description {
    let (mut description, mut properties) = (Description::with_index(index), [0; PROPERTIES_WORDS]);
    properties[0] = DEVICE_PROPERTIES;
    // SAFETY: it takes a device, and a structure of this size that begins with its type.
    unsafe { request.ask(c"zeDeviceGetProperties", [handle, properties.as_mut_ptr() as u64]) };
    description.set_name(properties.map(u64::to_ne_bytes)[NAME_WORD..].as_flattened());
    description
}

/// Whether the descriptor at `address` is extended by a structure of one of these types.
fn is_extended(request: &Request, address: u64, types: &[u32]) -> bool {
    let chain = core::iter::successors(request.read::<[u64; 2]>(address), |&[_, next]| request.read(next));
    chain.take(MAX_EXTENSIONS).any(|[structure_type, _]| types.contains(&(structure_type as u32)))
}

/// `(context, descriptor, ...)`, with the size and the place for the address at these indices.
fn allocate(
    request: &Request,
    kind: MemoryKind,
    handle: u64,
    size_index: usize,
    out_index: usize,
) -> Decision {
    if is_extended(request, request.argument(1), &IMPORTS) {
        return request.pass();
    }
    let kind = if is_extended(request, request.argument(1), &[SYSTEM_MEMORY]) { Registered } else { kind };
    request.allocate_into(
        out_index,
        Space::Pointer,
        location(request, kind, handle),
        request.argument(size_index),
    )
}

/// `(context, device, descriptor, image out)`.
fn create_image(request: &Request) -> Decision {
    let descriptor = request.argument(2);
    if is_extended(request, descriptor, &IMPORTS) || is_extended(request, descriptor, &[PITCHED_IMAGE]) {
        return request.pass();
    }
    let shape = request.read::<[u32; 18]>(descriptor).and_then(|words| {
        let [.., image_type, layout, _, _, _, _, _, width_low, width_high, height, depth, layers, levels] =
            words;
        let width = u64::from(width_high) << 32 | u64::from(width_low);
        // The types are 1D, its array, 2D, its array, 3D and buffer. Each ignores the other lengths.
        let only = |types: &[u32], length: u32| if types.contains(&image_type) { length.into() } else { 0 };
        let (extent, layers) = ([width, only(&[2, 3, 4], height), only(&[4], depth)], only(&[1, 3], layers));
        Some(Shape { extent, layers, element_bits: arrays::level_zero_bits(layout)?, levels })
    });
    match shape {
        Some(shape) => request.allocate_into(
            3,
            Space::Object,
            location(request, Device, request.argument(1)),
            shape.bytes(),
        ),
        None => request.then_mark(BlindSpot::UnfollowedCall),
    }
}

/// `(context, device, descriptor, handle out)`.
fn create_physical(request: &Request) -> Decision {
    let descriptor = request.argument(2);
    match request.read::<[u64; 4]>(descriptor).filter(|_| !is_extended(request, descriptor, &IMPORTS)) {
        Some([_, _, flags, bytes]) => {
            let kind = if flags as u32 & PHYSICAL_ON_HOST == 0 { Device } else { Pinned };
            request.allocate_into(3, Space::Object, location(request, kind, request.argument(1)), bytes)
        }
        None => request.pass(),
    }
}
