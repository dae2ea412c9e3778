//! Brings the hooks to libraries that are opened with `RTLD_DEEPBIND`.
//!
//! Such a library looks a name up in its own dependencies first, and so finds the C library's function. The C library's symbol
//! table is therefore pointed at the hooks, which still call its functions.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::interposition::{C_RUNTIMES, CXX_RUNTIMES, is_one_of};
use super::symbols::{self, LinkMap};
use super::{redirect, runtime, with_list_locked};

static IS_REDIRECTED: AtomicBool = AtomicBool::new(false);

/// Whether a look-up in the C library may give a hook.
pub fn is_redirected() -> bool {
    IS_REDIRECTED.load(Relaxed) || runtime().is_injected
}

/// Points the C library's names at the hooks, and returns whether all of them now lead there. It does not if some other
/// library stands between a hook and the C library, since a deeply bound library must still pass that by.
pub fn redirect_c_library() -> bool {
    if runtime().is_injected {
        return runtime().only_glibc_allocates && !runtime().executable_has_malloc;
    }
    let work = |_| {
        let later = symbols::link_maps().skip_while(|map| !map.is_recorder());
        let (own, later) = (later.clone().next()?.symbols(), later.skip(1));
        let is_standard = |map: &LinkMap| is_one_of(map, C_RUNTIMES) || is_one_of(map, CXX_RUNTIMES);
        let mut hooks = own.functions().filter(|(name, _)| !name.to_bytes().starts_with(b"memline_"));
        let is_next_standard =
            |(name, _)| later.clone().find(|map| map.symbols().find(name).is_some()).is_none_or(is_standard);
        (runtime().sees_mappings && hooks.clone().all(is_next_standard)).then_some(())?;
        IS_REDIRECTED.store(true, Relaxed);
        hooks.try_for_each(|(name, hook)| {
            let mut outcome = Some(());
            for map in later.clone().filter(|map| is_one_of(map, C_RUNTIMES)) {
                map.symbols().for_each_version(name, |definition| {
                    // SAFETY: the C library stays loaded, and every other library is given the hook for each version of the name.
                    let redirected =
                        (!definition.is_indirect()).then(|| unsafe { redirect(definition, hook) }.ok());
                    outcome = outcome.and(redirected.flatten());
                });
            }
            outcome
        })
    };
    is_redirected() || with_list_locked(work).flatten().is_some()
}
