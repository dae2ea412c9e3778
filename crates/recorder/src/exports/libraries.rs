//! The dynamic loader's interface.
//!
//! Some ways of loading a library take its allocations out of sight, and are noted. Whoever asks `dlsym` for
//! glibc's allocator is given the hook. And MPI libraries write jumps over the mapping functions that `dlsym`
//! gives them, so they must be given the C library's, and likewise the real CUDA driver's.

use core::ffi::{CStr, c_char, c_int};

use memline_layout::BlindSpot;

use super::{late_operators, mappings, tools};
use crate::elf::{self, Object, Real, deep_binding};
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::sources::{accelerators, allocators};
use crate::tracker::{process, stacks};

type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// UCX's and Open MPI's memory hooks.
pub(super) const PATCHERS: [&[u8]; 2] = [b"libucm", b"libopen-pal"];

const ALLOCATOR: [Real; 7] = [
    Real::Malloc,
    Real::Calloc,
    Real::Realloc,
    Real::Free,
    Real::PosixMemalign,
    Real::AlignedAlloc,
    Real::Memalign,
];

// The loader knows the caller by its return address: for `RUNPATH`, `$ORIGIN` and `RTLD_NEXT`.
export_observer!(dlopen => before_dlopen);
export_observer!(dlmopen => before_dlmopen);
export_observer!(dlsym => before_dlsym);

/// Deals with the objects that `dlopen` has mapped and not yet bound.
#[cold]
#[inline(never)]
pub(super) fn notice_loads() {
    elf::notice_loads();
    accelerators::notice_libraries();
    late_operators::notice_loads();
    stacks::notice_loads();
    allocators::notice_loads();
}

extern "C" fn before_dlopen(&Call { arguments: [path, mode, ..], .. }: &Call) -> Decision {
    note_mode(path, mode as c_int);
    Decision(Real::Dlopen.address(), Then::Jump)
}

extern "C" fn before_dlmopen(&Call { arguments: [namespace, path, mode, ..], .. }: &Call) -> Decision {
    if namespace as libc::Lmid_t == libc::LM_ID_BASE {
        note_mode(path, mode as c_int);
    } else {
        process::mark(BlindSpot::OtherNamespace);
    }
    Decision(Real::Dlmopen.address(), Then::Jump)
}

unsafe extern "C" fn before_dlsym(&Call { arguments: [handle, name, ..], caller, .. }: &Call) -> Decision {
    let is_patcher = |object: Object| PATCHERS.iter().any(|patcher| object.file_name().starts_with(patcher));
    let from_patcher = || Object::containing(caller.return_address()).is_some_and(is_patcher);
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name as _) };
    // Without our `malloc`, this is the first that we hear of a library.
    if elf::runtime().executable_has_malloc {
        accelerators::notice_libraries();
        stacks::notice_loads();
    }
    allocators::python::hook_if_loaded();
    let answer = if let Some(entry_point) = tools::entry_point(handle, name) {
        Some(entry_point)
    } else if name.to_bytes().starts_with(b"cu") && from_patcher() {
        // SAFETY: the program's own handle.
        unsafe { accelerators::unwrapped(handle, name) }
    } else if handle == libc::RTLD_DEFAULT as usize {
        mappings::real_function(name).filter(|_| from_patcher()).map(Real::address)
    } else if let Some(function) = mappings::real_function(name).filter(|_| deep_binding::is_redirected()) {
        // The caller may be about to write over the function, so it must not be given the hook in the C library's place.
        let finds_hook = match handle == libc::RTLD_NEXT as usize {
            true => Object::containing(caller.return_address()).is_some_and(mappings::is_patcher),
            false => {
                // SAFETY: that is its type, and the program's own arguments.
                Some(unsafe { Real::Dlsym.get::<Dlsym>()(handle, name.as_ptr()) }) == elf::hook_address(name)
            }
        };
        finds_hook.then(|| function.address())
    } else if name.to_bytes().starts_with(b"memline_") && handle != libc::RTLD_NEXT as usize {
        // The program may have opened another copy of this library, which does nothing.
        // SAFETY: that is its type, and the program's own arguments.
        elf::hook_address(name).filter(|_| unsafe { Real::Dlsym.get::<Dlsym>()(handle, name.as_ptr()) } != 0)
    } else {
        let function = ALLOCATOR.into_iter().find(|function| function.name() == name);
        // SAFETY: the program's own handle.
        function
            .filter(|&function| !from_patcher() && unsafe { finds_glibcs(handle, function) })
            .and_then(|_| elf::hook_address(name))
    };
    let Some(address) = answer else { return Decision(Real::Dlsym.address(), Then::Jump) };
    // SAFETY: that is its type. The look-up succeeds, and so leaves `dlerror` as this one should.
    unsafe { Real::Dlsym.get::<Dlsym>()(libc::RTLD_DEFAULT as usize, Real::Dlsym.name().as_ptr()) };
    Decision(address, Then::Return)
}

/// Whether a look-up of `function` would give glibc's own, which is also what our hook calls.
///
/// # Safety
/// `handle` must be valid for `dlsym`.
unsafe fn finds_glibcs(handle: usize, function: Real) -> bool {
    // With no replacement, whoever asks for the next one gets glibc's. Other handles do not depend on the caller.
    elf::runtime().only_glibc_allocates
        // SAFETY: that is its type, and the caller vouches for the handle.
        && (handle == libc::RTLD_NEXT as usize || unsafe { Real::Dlsym.get::<Dlsym>()(handle, function.name().as_ptr()) } == function.address())
}

fn note_mode(path: usize, mode: c_int) {
    if path != 0
        && mode & (libc::RTLD_DEEPBIND | libc::RTLD_NOLOAD) == libc::RTLD_DEEPBIND
        && !deep_binding::redirect_c_library()
    {
        process::mark(BlindSpot::DeepBinding);
    }
}
