//! The entry points by which NVTX and Kokkos call a tool.
//!
//! None is exported, since a preloaded name would take the place of another tool's. `dlsym` gives them to whoever has opened this
//! library as its tool.

mod kokkos;
mod nvtx;

use core::ffi::{CStr, c_char};
use core::ptr;

use memline_layout::Annotation;

use crate::elf;
use crate::observers::annotations::is_wanted;

/// The entry point called `name`, if `handle` is this library's and that annotation has been asked for.
pub(super) fn entry_point(handle: usize, name: &CStr) -> Option<usize> {
    let (annotation, address) = match name.to_bytes() {
        b"InitializeInjectionNvtx2" => (Annotation::Nvtx, nvtx::initialize as *const () as usize),
        name => (Annotation::Kokkos, kokkos::callback(name.strip_prefix(b"kokkosp_")?)?),
    };
    // glibc's handles are its link maps.
    let is_ours = |_| elf::link_maps().any(|map| ptr::from_ref(map) as usize == handle && map.is_recorder());
    (is_wanted(annotation) && elf::with_list_locked(is_ours)?).then_some(address)
}

/// The text at `pointer`, which is empty if that is null.
///
/// # Safety
/// `pointer` must be null or a C string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    if pointer.is_null() { b"" } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}
