//! PyTorch's tensors.
//!
//! Its own cache reports each block to a function of `libc10`, with or without expandable segments and graphs. Its back end
//! `cudaMallocAsync` reports nothing, and asks the runtime for each tensor.

use core::ffi::CStr;

use memline_layout::{Api, Framework};

use super::{Function, row};
use crate::elf::Object;
use crate::os::arch::Decision;
use crate::sources::accelerators::allocations::{HandleKey, Space};
use crate::sources::accelerators::devices::Description;
use crate::sources::accelerators::request::Request;
use crate::sources::accelerators::tensors::{self, Cache};

/// `c10::DeviceType::CUDA` and `HIP`. A build for ROCm may use either.
const DEVICE_TYPES: [u8; 2] = [1, 6];
/// `cudaErrorMemoryAllocation` and `hipErrorOutOfMemory`.
const OUT_OF_MEMORY: i32 = 2;

pub static FUNCTIONS: &[Function] = &[
    row(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", report_block),
    row(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", report_refusal),
    row(c"cudaMallocAsync", |request| {
        allocate_in_order(request, c"cudaGetDevice", |request| request.relay())
    }),
    row(c"cudaFreeAsync", |request| free_in_order(request, |request| request.pass())),
];

/// The API of the library of PyTorch's that has made the call, if one has.
fn callers_api(request: &Request) -> Option<Api> {
    let name = Object::containing(request.caller().return_address())?.file_name();
    let libraries = [(&b"libc10_cuda"[..], Api::Cuda), (b"libc10_hip", Api::Hip)];
    libraries.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, api)| api)
}

/// The cache on the device with this `index`.
fn cache(request: &Request, index: u64) -> Option<Cache> {
    Cache::find(Framework::PyTorch, index).or_else(|| {
        let api = callers_api(request).unwrap_or(Api::Cuda);
        let key = HandleKey::new(api, Space::Device, index);
        let device = request.allocations().add_device(key, api, &Description::with_index(index));
        Cache::add(Framework::PyTorch, index, device)
    })
}

/// The cache on the `c10::Device` in argument `index`, which has a byte for its type and one for its index.
fn reported_cache(request: &Request, index: usize) -> Option<Cache> {
    let [device_type, index, ..] = request.argument(index).to_le_bytes();
    DEVICE_TYPES.contains(&device_type).then(|| cache(request, index.into()))?
}

/// `(address, signed size, all allocated, all reserved, device)`, under the cache's lock.
fn report_block(request: &Request) -> Decision {
    if let Some(cache) = reported_cache(request, 4) {
        cache.device.note_reserve(request.argument(3));
        match request.argument(1).cast_signed() {
            1.. => cache.allocated(request.argument(0), request.argument(1), request.caller()),
            _ => tensors::freeing(request.argument(0)),
        }
    }
    request.pass()
}

/// `(size, all allocated, all reserved, device)`, once the cache has freed what it could and tried again.
fn report_refusal(request: &Request) -> Decision {
    reported_cache(request, 3)
        .inspect(|cache| cache.refused(request.argument(0), request.argument(2), request.caller()));
    request.pass()
}

/// `(address out, size, stream)`. `rule` must make the call itself, and `get_device` names the runtime's question for the device.
pub fn allocate_in_order(request: &Request, get_device: &CStr, rule: fn(&Request) -> Decision) -> Decision {
    // SAFETY: the function takes only the place for its answer.
    let index =
        callers_api(request).and_then(|_| unsafe { request.query::<u32, _>(get_device, |out| [out]) });
    let (decision, bytes) = (rule(request), request.argument(1));
    match index
        .filter(|_| bytes != 0)
        .and_then(|index| cache(request, index.into()))
        .zip(Some(decision.0 as i32))
    {
        Some((cache, 0)) => {
            _ = request.output(0).map(|address| cache.allocated(address, bytes, request.caller()))
        }
        Some((cache, OUT_OF_MEMORY)) => cache.refused(bytes, 0, request.caller()),
        _ => {}
    }
    decision
}

/// `(address, stream)`, which `rule` deals with.
pub fn free_in_order(request: &Request, rule: fn(&Request) -> Decision) -> Decision {
    if callers_api(request).is_some() {
        tensors::freeing(request.argument(0));
    }
    rule(request)
}
