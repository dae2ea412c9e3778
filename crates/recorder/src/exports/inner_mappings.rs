//! The mapping calls that glibc makes for itself, as behind `malloc`, for a program that subscribes to memory events.
//!
//! Those calls pass no symbol. So glibc's own functions are replaced by jumps to these, which make the system calls. That is
//! only done while the process has one thread, and never over another library's replacement.

use core::ffi::{CStr, c_int, c_long};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::mapping_events;
use super::mappings::{FAILED, is_in_mapping_call, is_patcher};
use crate::elf::{self, Object, Real};
use crate::observers::events;
use crate::os::arch::{self, page_bytes};

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

const REPLACEMENTS: [(Real, Function); 5] = [
    (Real::Mmap, stand_in::<{ libc::SYS_mmap }>),
    (Real::Munmap, stand_in::<{ libc::SYS_munmap }>),
    (Real::Mremap, stand_in::<{ libc::SYS_mremap }>),
    (Real::Madvise, stand_in::<{ libc::SYS_madvise }>),
    (Real::Brk, stand_in::<{ libc::SYS_brk }>),
];

static IS_REPLACED: AtomicBool = AtomicBool::new(false);
/// The address of glibc's `__curbrk`, which its `sbrk` goes by.
static KNOWN_BREAK: AtomicUsize = AtomicUsize::new(0);

/// Replaces glibc's functions if one of the objects that came with the program may subscribe. Only for the constructor.
pub(super) fn replace_if_wanted() {
    let mut may_subscribe = false;
    elf::with_list_locked(|_| {
        for map in elf::link_maps().filter(|map| map.needs(c"libmemline.so")) {
            elf::for_each_import(map, |name| may_subscribe |= name == c"memline_events_subscribe");
        }
    });
    if may_subscribe {
        replace();
    }
}

/// Replaces glibc's functions, if that is safe and has not been done.
pub(super) fn replace() {
    if elf::runtime().is_single_threaded() && !IS_REPLACED.swap(true, Relaxed) {
        crate::os::sys::without_signals(|| elf::with_list_locked(|_| replace_functions()));
    }
}

fn replace_functions() -> Option<()> {
    let first = |name: &CStr| elf::link_maps().find_map(|map| map.symbols().find(name));
    if elf::link_maps().filter_map(|map| Object::containing(map.inner_address())).any(is_patcher) {
        return None;
    }
    let c_library =
        elf::link_maps().find(|map| map.symbols().find(c"gnu_get_libc_version").is_some())?.symbols();
    let object = Object::containing(c_library.find(c"gnu_get_libc_version")?.address() as u64)?;
    KNOWN_BREAK.store(first(c"__curbrk")?.address(), Relaxed);

    let sites = REPLACEMENTS
        .map(|(function, _)| c_library.find_function(function.name()).map_or(0, |found| found.address()));
    let is_intact =
        |&site: &usize| object.bytes_from(site as u64).is_some_and(|code| !arch::starts_with_jump(code));
    sites.iter().all(is_intact).then_some(())?;
    let code = *sites.iter().min()?..sites.iter().max()? + arch::FAR_JUMP_BYTES;
    let jumps = REPLACEMENTS.map(|(_, replacement)| arch::far_jump(replacement as usize));
    // SAFETY: no thread is in those functions, each of which is longer than a jump, and the replacements do what they did.
    unsafe { elf::write_jumps(code, sites.into_iter().zip(jumps)) }.ok()
}

/// Does what glibc's function for the system call `NUMBER` does, and tells subscribers unless an exported hook does that.
unsafe extern "C" fn stand_in<const NUMBER: c_long>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let function = match NUMBER {
        libc::SYS_mmap => Real::Mmap,
        libc::SYS_munmap => Real::Munmap,
        libc::SYS_mremap => Real::Mremap,
        libc::SYS_madvise => Real::Madvise,
        _ => Real::Brk,
    };
    // The new address of `mremap` is an optional argument, and so may be anything.
    let is_stray =
        function == Real::Mremap && d as c_int & libc::MREMAP_FIXED == 0 && !e.is_multiple_of(page_bytes());
    let e = if is_stray { 0 } else { e };
    // SAFETY: the caller's own arguments go to the kernel. `__curbrk` is a word that `brk` may write, and `errno` is the thread's.
    let call = || unsafe {
        let result =
            Real::Syscall.get::<unsafe extern "C" fn(c_long, ...) -> usize>()(NUMBER, a, b, c, d, e, f);
        if function != Real::Brk {
            return result;
        }
        *(KNOWN_BREAK.load(Relaxed) as *mut usize) = result;
        if result >= a {
            return 0;
        }
        *libc::__errno_location() = libc::ENOMEM;
        FAILED
    };
    if events::has_subscribers() && !is_in_mapping_call().get() {
        mapping_events::around(function, [a, b, c, d, e, f], call)
    } else {
        call()
    }
}
