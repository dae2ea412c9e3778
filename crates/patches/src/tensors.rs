//! Finds the allocator of tensors in a plugin of XLA's.

use memline_layout::patches::{Action, Step};

use crate::apis;
use crate::code::Code;

/// `tsl::BFCAllocator::AllocateRaw(size_t, size_t, const AllocationAttributes&)`. The shorter form calls this one.
const ALLOCATE: &[u8] = b"_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE";
/// `tsl::BFCAllocator::DeallocateRaw(void*)`.
const FREE: &[u8] = b"_ZN3tsl12BFCAllocator13DeallocateRawEPv";
/// `tsl::BFCAllocator::AllocatedSize(const void*) const`, which gives the size that XLA's own statistics count.
const SIZE: &[u8] = b"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv";

/// The steps that patch both of its entries, if `code` is such a plugin and that is safe.
pub(crate) fn steps(code: &Code) -> Option<[Step; 2]> {
    code.defines("GetPjrtApi").then_some(())?;
    let named = |name| code.functions.iter().find(|function| function.name == name);
    let functions = [*named(ALLOCATE)?, *named(FREE)?, *named(SIZE)?];
    let ([allocate, free, size], false) = (&functions, code.has_internalised(&functions)) else {
        return None;
    };
    let step = |action, function, other_svma| {
        let detour = (code.machine.detour)(code.entry_of(function)).ok()?;
        Some(Step {
            allocator: None,
            signature: apis::plain(action),
            svma: function.svma,
            other_svma,
            detour,
        })
    };
    Some([step(Action::AllocateTensor, allocate, size.svma)?, step(Action::FreeTensor, free, 0)?])
}
