//! The callbacks of Kokkos's tool interface, as `Kokkos_Profiling_C_Interface.h` declares them.

use core::ffi::c_char;

use memline_layout::Annotation;

use super::text;
use crate::observers::annotations::Range;
use crate::observers::labels::Label;
use crate::os::arch::{Call, Decision, PASSES_STRUCTURES_BY_ADDRESS, Then, private_stub};
use crate::sources::heap;
use crate::sources::labelling::Labelling;
use crate::tracker::process;

const REGIONS: Range = Range::Pushed(Annotation::Kokkos, 0);

/// The callback with this `name`, which lacks the prefix `kokkosp_`.
pub(super) fn callback(name: &[u8]) -> Option<usize> {
    Some(match name {
        b"push_profile_region" => push as *const (),
        b"pop_profile_region" => pop as *const (),
        b"allocate_data" => allocate_stub as *const (),
        b"request_tool_settings" => request_settings as *const (),
        _ => return None,
    } as usize)
}

unsafe extern "C" fn push(name: *const c_char) {
    // SAFETY: Kokkos passes a C string.
    REGIONS.begin(unsafe { text(name) });
}

extern "C" fn pop() {
    REGIONS.end();
}

/// The first setting is `requires_global_fencing`. Without this, Kokkos would wait for every device at each region.
extern "C" fn request_settings(count: u32, first: Option<&mut bool>) {
    if let Some(requires_fencing) = first.filter(|_| count != 0) {
        *requires_fencing = false;
    }
}

private_stub!(observer allocate_stub => allocated);

/// `(space, label, address, size)`, after the block has been allocated. The space is a structure of 64 bytes.
unsafe extern "C" fn allocated(call: &Call) -> Decision {
    let arguments = &call.arguments[usize::from(PASSES_STRUCTURES_BY_ADDRESS)..];
    if let Some(process) = process::profiled()
        // SAFETY: Kokkos passes a C string.
        && let Some(label) = unsafe { Label::given(process, arguments[0] as *const c_char) }
    {
        let (address, bytes) = (arguments[1] as u64, arguments[2] as u64);
        let labelling = Labelling { address, bytes, label, caller: call.caller };
        heap::label(labelling).or_else(|| process.sources.accelerators.label(labelling));
    }
    Decision(0, Then::Return)
}
