//! Every form of C++ `new` and `delete`.
//!
//! The C++ runtime's own forms all come down to two, which come down to `malloc` and `aligned_alloc`.
//! Those two are done here, with the size as the program asked for it, and the runtime is left the rest:
//! failures, and forms that must reach an operator that the program may have replaced.
//! The forms of a replacement library, such as jemalloc, are called and counted one by one.

use core::ffi::{c_int, c_void};

use super::malloc::{self, Block};
use crate::elf::{self, AddressRange, Real, bootstrap, watched_frees};
use crate::os::arch::{
    Caller, Decision, Then, ThrowingCall, export_throwing, export_with_caller, pass_exception,
};
use crate::sources::heap;
use crate::tracker::thread;

macro_rules! export_new {
    ($($name:ident => $form:ident,)*) => {
        $(export_throwing!($name(Real::$form as u32) => before_new, after_new, when_new_throws);)*
    };
}

macro_rules! export_delete {
    ($($name:ident => $form:ident,)*) => {$(
        const _: () = {
            unsafe extern "C" fn hook(block: Block, second: usize, third: usize, caller: Caller) {
                // SAFETY: these are the program's arguments for that form.
                unsafe { delete(Real::$form, block, second, third, caller) }
            }
            export_with_caller!($name(3) => hook);
        };
    )*};
}

export_new! {
    _Znwm => New,
    _Znam => NewArray,
    _ZnwmRKSt9nothrow_t => NewNothrow,
    _ZnamRKSt9nothrow_t => NewArrayNothrow,
    _ZnwmSt11align_val_t => NewAligned,
    _ZnamSt11align_val_t => NewArrayAligned,
    _ZnwmSt11align_val_tRKSt9nothrow_t => NewAlignedNothrow,
    _ZnamSt11align_val_tRKSt9nothrow_t => NewArrayAlignedNothrow,
}

export_delete! {
    _ZdlPv => Delete,
    _ZdaPv => DeleteArray,
    _ZdlPvm => DeleteSized,
    _ZdaPvm => DeleteArraySized,
    _ZdlPvRKSt9nothrow_t => DeleteNothrow,
    _ZdaPvRKSt9nothrow_t => DeleteArrayNothrow,
    _ZdlPvSt11align_val_t => DeleteAligned,
    _ZdaPvSt11align_val_t => DeleteArrayAligned,
    _ZdlPvmSt11align_val_t => DeleteSizedAligned,
    _ZdaPvmSt11align_val_t => DeleteArraySizedAligned,
    _ZdlPvSt11align_val_tRKSt9nothrow_t => DeleteAlignedNothrow,
    _ZdaPvSt11align_val_tRKSt9nothrow_t => DeleteArrayAlignedNothrow,
}

/// What a thread was inside when it entered a replacement's `operator new`.
struct Outer {
    allocator: Option<&'static AddressRange>,
    pending_new: (usize, Caller),
}

const _: () = assert!(size_of::<Outer>() <= size_of::<[usize; 4]>());

extern "C" fn before_new(call: &mut ThrowingCall, form: Real) -> Decision {
    let ([size, alignment, _], caller) = (call.arguments, call.caller);
    let (runtime, real) = (elf::runtime(), form.address());
    if let Some(allocator) = runtime.replacement(form) {
        if heap::is_inner(caller) {
            return Decision(real, Then::Jump);
        }
        let thread = thread::current();
        let outer = Outer {
            allocator: thread.inside_allocator.replace(Some(allocator)),
            pending_new: thread.pending_new.replace((size, caller)),
        };
        // SAFETY: `saved` is large enough, as asserted above.
        unsafe { call.saved.as_mut_ptr().cast::<Outer>().write(outer) };
        return Decision(real, Then::Call);
    }
    // With no C++ runtime, only a weak reference that was bound before the hook was withdrawn gets here.
    let alone = real == 0;
    if alone || (matches!(form, Real::New | Real::NewAligned) && !runtime.executable_has_malloc) {
        let block = allocate_as(form, size, alignment);
        if alone || !block.is_null() {
            return Decision(malloc::count(block, size, caller) as usize, Then::Return);
        }
    }
    Decision(real, Then::Jump)
}

/// Allocates as the runtime's `form` of `operator new` first tries to.
#[inline(always)]
pub(super) fn allocate_as(form: Real, size: usize, alignment: usize) -> Block {
    if form >= Real::NewAligned { allocate_aligned(size, alignment) } else { allocate(size) }
}

#[inline(always)]
fn allocate(size: usize) -> Block {
    // SAFETY: `malloc` takes one size.
    unsafe { malloc::by_size(Real::Malloc, size.max(1)) }
}

fn allocate_aligned(size: usize, alignment: usize) -> Block {
    match size.max(1).checked_next_multiple_of(alignment).filter(|_| alignment.is_power_of_two()) {
        // SAFETY: `aligned_alloc` takes two sizes.
        Some(padded) => unsafe { malloc::by_two_sizes(Real::AlignedAlloc, [alignment, padded], padded) },
        None => core::ptr::null_mut(),
    }
}

extern "C" fn after_new(call: &mut ThrowingCall, block: Block) -> Block {
    // SAFETY: `before_new` stored it before it asked for the call.
    let Outer { allocator, pending_new } = unsafe { call.saved.as_ptr().cast::<Outer>().read() };
    thread::current().inside_allocator.set(allocator);
    thread::current().pending_new.set(pending_new);
    malloc::count(block, call.arguments[0], call.caller)
}

/// The personality routine of the stubs.
extern "C" fn when_new_throws(
    _version: c_int,
    actions: c_int,
    _class: u64,
    _: *mut c_void,
    _: *mut c_void,
) -> c_int {
    pass_exception(actions, || {
        let thread = thread::current();
        if thread.inside_allocator.take().is_some() {
            let (size, caller) = thread.pending_new.get();
            heap::refused(size as u64, caller);
        }
    })
}

/// # Safety
/// The arguments must be the program's own for `form`; those that it does not take are ignored.
#[inline(always)]
unsafe fn delete(form: Real, block: Block, second: usize, third: usize, caller: Caller) {
    // The runtime's own forms end in `free`, which counts.
    if !block.is_null()
        && elf::runtime().replacement(form).is_some()
        && !watched_frees::is_unwatched(block as u64)
    {
        malloc::count_free(block);
    }
    // SAFETY: every form takes up to three arguments in registers. With no C++ runtime, see `before_new`.
    unsafe {
        match form.get::<Option<unsafe extern "C" fn(Block, usize, usize)>>() {
            Some(real) if !bootstrap::holds(block.cast()) => real(block, second, third),
            _ => malloc::free_hook(block, caller),
        }
    }
}
