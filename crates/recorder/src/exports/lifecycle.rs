//! The start of an image: the library's constructor, and forks.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use super::{endings, inner_mappings, requests};
use crate::elf::{self, Real};
use crate::observers;
use crate::sources::allocators;
use crate::tracker::{environment, process, stacks, threads};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __register_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
        library: *mut c_void,
    ) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

/// Other libraries' constructors run first, so hooks may have been called already.
extern "C" fn start() {
    extern "C" fn exiting(code: c_int, _: *mut c_void) {
        allocators::python::check_at_exit();
        observers::at_exit();
        // Without our `malloc` no load was heard of. In a forked child the loader's lock may be held for good.
        let is_original = |process: &process::Process| process.ancestor.is_none();
        if elf::runtime().executable_has_malloc && process::profiled().is_some_and(is_original) {
            stacks::notice_loads();
        }
        endings::leave(code);
    }
    process::current();
    if elf::runtime().is_spare {
        return;
    }
    if environment::live_directory().is_some() {
        environment::restore_as_given();
        threads::overflow::watch_process();
        allocators::python::hook_at_start();
    }
    elf::is_mmap_overwritten();
    if !elf::runtime().is_injected {
        inner_mappings::replace_if_wanted();
    }
    // SAFETY: the handlers stay loaded. With no library named, they are never unregistered, so a fork
    // after our destructors is still seen.
    unsafe {
        on_exit(exiting, ptr::null_mut());
        __register_atfork(None, None, Some(after_fork), ptr::null_mut());
    }
}

extern "C" fn after_fork() {
    process::after_fork();
    if elf::runtime().is_injected && process::current().is_none() {
        // SAFETY: a forked child has one thread.
        unsafe { requests::unhook_alone() };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Fork() -> libc::pid_t {
    // SAFETY: that is its type. Where glibc lacks it this hook is withdrawn.
    let pid = unsafe { Real::ForkWithoutHandlers.get::<unsafe extern "C" fn() -> libc::pid_t>()() };
    if pid == 0 {
        after_fork();
    }
    pid
}

/// Without this, AddressSanitizer's runtime refuses to start behind a preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
