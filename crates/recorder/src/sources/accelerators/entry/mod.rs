//! How calls get in.
//!
//! This library exports none of the APIs' names: an exported `cuMemAlloc_v2` would make every probe for a
//! driver succeed. Instead, when a library that defines such a function is loaded, the entry in that library's
//! own symbol table is pointed at a wrapper. The loader then finds the name exactly where it would have, by
//! any route and in any scope, and each library's function has a wrapper of its own.

mod libraries;
mod wrappers;

use core::ffi::CStr;

use memline_layout::Api;

pub use self::libraries::{Library, driver_in, notice_first_libraries, notice_libraries};
use self::wrappers::real_behind;
use super::apis;
use crate::elf::{self, Real};

/// The real CUDA function that a look-up of `name` would give a wrapper for. UCX writes a jump over the code
/// that it is given.
///
/// # Safety
/// `handle` must be valid for `dlsym`.
pub unsafe fn unwrapped(handle: usize, name: &CStr) -> Option<usize> {
    let interfaces = apis::interfaces().filter(|interface| interface.api == Api::Cuda);
    interfaces.flat_map(|interface| interface.functions).find(|function| function.name == name)?;
    if [libc::RTLD_DEFAULT as usize, libc::RTLD_NEXT as usize].contains(&handle) {
        return real_behind(elf::first_definition(name)?);
    }
    // SAFETY: that is its type. With the caller's handle the answer does not depend on who asks.
    real_behind(unsafe {
        Real::Dlsym.get::<unsafe extern "C" fn(usize, usize) -> usize>()(handle, name.as_ptr() as usize)
    })
}
