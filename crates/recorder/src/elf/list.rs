//! The list of loaded objects, once other threads may be changing it.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libc::dl_phdr_info;

use super::{Object, Real, symbols};

/// Whether the loader is in the middle of loading objects.
pub fn is_adding() -> bool {
    const RT_ADD: c_int = 1;
    symbols::loader_state() == RT_ADD
}

/// Whether the loader is neither loading nor unloading objects.
pub fn is_consistent() -> bool {
    symbols::loader_state() == 0
}

/// How many objects the loader has ever loaded. Only for the first hooked call, or for a request of `memline attach`.
pub fn first_load_count() -> u64 {
    let counted = super::runtime().is_injected.then(|| with_list_locked(|loads| loads)).flatten();
    counted.unwrap_or_else(|| symbols::link_maps().count() as u64)
}

/// Runs `work` while no object can be added or unloaded, and tells it how many have ever been loaded. The lock
/// is the one of `dl_iterate_phdr`, which a thread may take again.
pub fn with_list_locked<T>(work: impl FnOnce(u64) -> T) -> Option<T> {
    let (mut work, mut result) = (Some(work), None);
    iterate(&mut |info| {
        result = work.take().map(|work| work(info.dlpi_adds));
        true
    });
    result
}

/// Runs `work` under the lock of [`with_list_locked`] if objects have been loaded since `seen_loads` was last passed here. `work` is
/// told how many of the list to skip. Some new objects may have been unloaded already, so the rest can take in a few old ones.
pub fn with_new_objects(seen_loads: &AtomicU64, work: impl FnOnce(usize)) {
    with_list_locked(|loads| old_object_count(seen_loads, loads).map(work));
}

/// Notes that `loads` objects have ever been loaded. If that is news, returns how many of the list are known to be old.
fn old_object_count(seen_loads: &AtomicU64, loads: u64) -> Option<usize> {
    let new_count = loads.saturating_sub(seen_loads.swap(loads, Relaxed)) as usize;
    (new_count != 0).then(|| symbols::link_maps().count().saturating_sub(new_count))
}

/// Gives `visit` each object that has been loaded since `seen_loads` was last passed here, and perhaps a few older
/// ones. It takes the lock of [`with_list_locked`].
pub fn for_each_new_object(seen_loads: &AtomicU64, mut visit: impl FnMut(&Object)) {
    let mut old_count = None;
    iterate(&mut |info| {
        old_count = old_count.or_else(|| old_object_count(seen_loads, info.dlpi_adds));
        match &mut old_count {
            None => return true,
            // SAFETY: the loader describes a loaded object.
            Some(0) => visit(&unsafe { Object::described_by(info) }),
            Some(left) => *left -= 1,
        }
        false
    });
}

/// Gives `visit` the loader's description of each object, until it returns true.
fn iterate(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    type Callback = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;
    type Iterate = unsafe extern "C" fn(Callback, *mut c_void) -> c_int;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `visit` is the closure below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info) }.into()
    }
    // ThreadSanitizer's, which comes before a library that is linked, crashes while it is still calling `dlsym`.
    // SAFETY: that is its type, and `callback` expects this argument.
    unsafe { Real::IteratePhdr.get::<Option<Iterate>>().map(|real| real(callback, (&raw mut visit).cast())) };
}

/// The address of the function `name` in the first object that defines it, in any scope.
pub fn first_definition(name: &CStr) -> Option<usize> {
    with_list_locked(|_| {
        Some(symbols::link_maps().find_map(|map| map.symbols().find_function(name))?.address())
    })?
}
