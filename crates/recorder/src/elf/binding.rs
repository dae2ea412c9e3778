//! Binds the names of a running process to the hooks, and back, for `memline attach`.
//!
//! The symbol tables that define those names are changed first, which covers lazy binding, `dlsym` and libraries that come later.
//! Then each reference that is already bound is changed. Every step leaves the process able to run.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::io::Errno;

use super::interposition::lasting_libraries;
use super::patching::overwrite;
use super::{AddressRange, Object, Real, directory, link_maps, own_map, rebind, redirect, runtime};

/// How the names of the exports begin that are no hooks, or that only serve a process which is followed from its start.
const LEFT_ALONE: [&str; 10] =
    ["memline_", "__asan", "__lsan", "pthread_", "thrd_", "sig", "__sysv_signal", "open", "__open", "fopen"];
const MAX_HOOKS: usize = 160;

/// For each of the [`hooks`], the function that its name was bound to, or 0.
static ORIGINALS: [AtomicUsize; MAX_HOOKS] = [const { AtomicUsize::new(0) }; _];
static IS_BOUND: AtomicBool = AtomicBool::new(false);

fn hooks() -> impl Iterator<Item = ((&'static CStr, usize), &'static AtomicUsize)> {
    let is_hook = |(name, _): &(&CStr, usize)| {
        !LEFT_ALONE.iter().any(|start| name.to_bytes().starts_with(start.as_bytes()))
    };
    own_map().into_iter().flat_map(|map| map.symbols().functions()).filter(is_hook).zip(&ORIGINALS)
}

/// Whether any name may lead to a hook.
pub fn is_bound() -> bool {
    IS_BOUND.load(Relaxed)
}

/// Points every name at its hook.
///
/// # Safety
/// No object may be loaded or unloaded meanwhile.
pub unsafe fn bind() -> Result<(), Errno> {
    for ((name, _), original) in hooks().filter(|(_, original)| original.load(Relaxed) == 0) {
        let definition = lasting_libraries().find_map(|map| map.symbols().find_function(name));
        original.store(definition.filter(|it| !it.is_indirect()).map_or(0, |it| it.address()), Relaxed);
    }
    IS_BOUND.store(true, Relaxed);
    if Real::FindObject.address() == 0 && !runtime().executable_has_malloc {
        directory::open();
    }
    // SAFETY: passed on to the caller. A hook calls the original.
    unsafe { replace(|original, hook| [original, hook]) }
}

/// Undoes [`bind`].
///
/// # Safety
/// No object may be loaded or unloaded meanwhile.
pub unsafe fn unbind() -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { replace(|original, hook| [hook, original]) }?;
    directory::close();
    IS_BOUND.store(false, Relaxed);
    Ok(())
}

/// Replaces one address of each hooked name by the other. `order` is given the original and the hook, and puts the old one first.
///
/// # Safety
/// No object may be loaded or unloaded meanwhile.
unsafe fn replace(order: fn(usize, usize) -> [usize; 2]) -> Result<(), Errno> {
    let (mut changes, mut count) = ([(c"", [0; 2]); MAX_HOOKS], 0);
    for ((name, hook), original) in hooks().filter(|(_, original)| original.load(Relaxed) != 0) {
        (changes[count], count) = ((name, order(original.load(Relaxed), hook)), count + 1);
    }
    let (changes, mut outcome) = (&mut changes[..count], Ok(()));
    changes.sort_unstable_by_key(|&(_, [old, _])| old);
    for map in lasting_libraries() {
        let symbols = map.symbols();
        for &(name, [old, new]) in &*changes {
            symbols.for_each_version(name, |definition| {
                if !definition.is_indirect() && definition.address() == old {
                    // SAFETY: the library stays loaded, and the two functions stand in for each other.
                    outcome = outcome.and(unsafe { redirect(definition, new) });
                }
            });
        }
    }
    let named = |address: usize, is_wanted: &dyn Fn(&CStr) -> bool| {
        let alike = changes[changes.partition_point(|&(_, [old, _])| old < address)..].iter();
        alike
            .take_while(|(_, [old, _])| *old == address)
            .find(|(name, _)| is_wanted(name))
            .map(|&(_, [_, new])| new)
    };
    for map in link_maps().filter(|map| !map.is_recorder()) {
        // SAFETY: passed on to the caller.
        outcome =
            outcome.and(unsafe { rebind(map, |address, name| named(address, &|hooked| hooked == name())) });
    }
    // The loader keeps the allocator's functions in variables, and its calls of them are how loads and unloads are heard of.
    let is_loaders = |name: &CStr| [c"malloc", c"calloc", c"realloc", c"free"].contains(&name);
    let AddressRange { start, end } = loaders_constants().unwrap_or(AddressRange::EMPTY);
    for place in (start.next_multiple_of(8)..end / 8 * 8).step_by(8) {
        // SAFETY: that is an aligned word of the loader's data, and it holds the function that is replaced.
        unsafe {
            if let Some(new) = named(*(place as *const usize), &is_loaders) {
                outcome = outcome.and(overwrite(place, new as u64));
            }
        }
    }
    outcome
}

/// The loader's data that it makes read-only once the program is bound.
fn loaders_constants() -> Option<AddressRange> {
    let loader = Object::containing(runtime().loader.start)?;
    let segment = loader.segments().iter().find(|segment| segment.p_type == libc::PT_GNU_RELRO)?;
    Some((loader.start_of(segment)..loader.start_of(segment) + segment.p_memsz).into())
}
