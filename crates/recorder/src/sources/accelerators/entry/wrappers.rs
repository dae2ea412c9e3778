//! The wrappers: numbered stubs, each of which stands for one library's function.
//!
//! They are bound and released only under the loader's lock on its list of objects. A forked child
//! inherits them.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::Library;
use crate::os::arch::{Call, Decision, NUMBERED_STUB_BYTES, Then, numbered_stubs};
use crate::sources::accelerators::apis::Function;
use crate::sources::accelerators::request::Request;
use crate::tracker::{process, thread};

/// Enough for every function of each API in three libraries.
const COUNT: usize = 512;

struct Wrapper {
    /// The function that it calls, or 0 if it is free. It is stored last.
    real: AtomicUsize,
    function: AtomicPtr<Function>,
    library: AtomicPtr<Library>,
}

static WRAPPERS: [Wrapper; COUNT] = [const {
    Wrapper {
        real: AtomicUsize::new(0),
        function: AtomicPtr::new(ptr::null_mut()),
        library: AtomicPtr::new(ptr::null_mut()),
    }
}; COUNT];
/// No wrapper from this one on has ever been bound.
static USED: AtomicUsize = AtomicUsize::new(0);

numbered_stubs!(stubs[COUNT] => dispatch);

unsafe extern "C" fn dispatch(call: &Call) -> Decision {
    let wrapper = &WRAPPERS[call.number];
    let real = wrapper.real.load(Acquire);
    // One API may be built on another, or call its own exported functions. Only the outermost call counts.
    let Some(process) = process::current().filter(|_| !thread::current().is_in_driver.get()) else {
        return Decision(real, Then::Jump);
    };
    // SAFETY: a wrapper is only given out once it refers to these two statics.
    let (function, library) = unsafe { (&*wrapper.function.load(Relaxed), &*wrapper.library.load(Relaxed)) };
    // SAFETY: the program is calling `real`, which is the library's function of that name.
    (function.rule)(&unsafe { Request::new(call, real, library, process) })
}

fn used() -> impl Iterator<Item = (usize, &'static Wrapper)> {
    let addresses = (0..).map(|number| stubs as *const () as usize + number * NUMBERED_STUB_BYTES);
    addresses.zip(&WRAPPERS[..USED.load(Acquire)])
}

/// The function that the wrapper at `address` calls, if that is one.
pub fn real_behind(address: usize) -> Option<usize> {
    let number = address.wrapping_sub(stubs as *const () as usize) / NUMBERED_STUB_BYTES;
    Some(WRAPPERS.get(number)?.real.load(Acquire))
}

/// A wrapper that calls `real`, and what it takes that for.
pub fn wrapper_for(real: usize) -> Option<(usize, &'static Function)> {
    let (address, wrapper) = used().find(|(_, wrapper)| real != 0 && wrapper.real.load(Acquire) == real)?;
    // SAFETY: a bound wrapper refers to a static.
    Some((address, unsafe { &*wrapper.function.load(Relaxed) }))
}

/// The address of a wrapper for `real` as the `function` of `library`. `None` if all are taken.
pub(super) fn bind(real: usize, function: &'static Function, library: &'static Library) -> Option<usize> {
    let (function, library) = (ptr::from_ref(function).cast_mut(), ptr::from_ref(library).cast_mut());
    let is_same = |wrapper: &Wrapper| {
        (wrapper.real.load(Relaxed), wrapper.function.load(Relaxed), wrapper.library.load(Relaxed))
            == (real, function, library)
    };
    if let Some((address, _)) = used().find(|(_, wrapper)| is_same(wrapper)) {
        return Some(address);
    }
    let free = || used().find(|(_, wrapper)| wrapper.real.load(Relaxed) == 0);
    let (address, wrapper) = free().or_else(|| {
        USED.store(COUNT.min(USED.load(Relaxed) + 1), Release);
        free()
    })?;
    wrapper.function.store(function, Relaxed);
    wrapper.library.store(library, Relaxed);
    wrapper.real.store(real, Release);
    Some(address)
}

/// Frees the wrappers of a library that has been unloaded.
pub(super) fn release(library: &Library) {
    for (_, wrapper) in used().filter(|(_, wrapper)| ptr::eq(wrapper.library.load(Relaxed), library)) {
        wrapper.real.store(0, Release);
    }
}
