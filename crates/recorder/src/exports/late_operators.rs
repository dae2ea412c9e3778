//! `operator new` of a C++ runtime that a program with none loads later, as Python does for an extension.
//!
//! The exported hooks have been withdrawn by then. Through `malloc` alone, a request for 0 bytes would count as 1, and
//! an aligned one would be rounded up. So the runtime's own two basic forms are pointed at hooks before anything is
//! bound to them. A library that replaces them still comes first.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use memline_layout::BlindSpot;

use super::{malloc, operators};
use crate::elf::{self, CXX_RUNTIMES, Real};
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::tracker::process;

const FORMS: [Real; 2] = [Real::New, Real::NewAligned];

/// For each of [`CXX_RUNTIMES`], its own [`FORMS`]. They deal with failure, by that runtime's new-handler.
static ORIGINALS: [[AtomicUsize; FORMS.len()]; CXX_RUNTIMES.len()] =
    [const { [const { AtomicUsize::new(0) }; _] }; _];
/// How many objects the loader had ever loaded when we last looked.
static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);

macro_rules! hooks {
    ($($runtime:literal: $plain:ident, $aligned:ident;)*) => {
        $(export_observer!(with [] $plain => before_new::<$runtime, 0>);
        export_observer!(with [] $aligned => before_new::<$runtime, 1>);)*

        const HOOKS: [[unsafe extern "C" fn(); FORMS.len()]; CXX_RUNTIMES.len()] = [$([$plain, $aligned],)*];
    };
}

hooks! {
    0: gnu_new, gnu_new_aligned;
    1: llvm_new, llvm_new_aligned;
    2: llvm_abi_new, llvm_abi_new_aligned;
}

extern "C" fn before_new<const RUNTIME: usize, const FORM: usize>(
    &Call { arguments: [size, alignment, ..], caller, .. }: &Call,
) -> Decision {
    let block = operators::allocate_as(FORMS[FORM], size, alignment);
    match block.is_null() {
        true => Decision(ORIGINALS[RUNTIME][FORM].load(Acquire), Then::Jump),
        false => Decision(malloc::count(block, size, caller) as usize, Then::Return),
    }
}

/// Hooks the C++ runtimes among the objects that the loader has mapped and not yet bound.
pub(super) fn notice_loads() {
    // A runtime that is bound deeply may free its blocks into another allocator than the hooks'.
    let is_hookable = process::current().is_some_and(|process| {
        process.file.header.blind_spots.load(Relaxed) & BlindSpot::DeepBinding.bit() == 0
    });
    if Real::New.address() != 0 || !is_hookable || elf::runtime().is_injected {
        return;
    }
    elf::for_each_new_object(&SEEN_LOADS, |object| {
        let Some(runtime) = CXX_RUNTIMES.iter().position(|name| object.file_name().starts_with(name)) else {
            return;
        };
        let range = object.range();
        for map in elf::link_maps().filter(|map| range.contains(map.inner_address())) {
            for ((form, original), hook) in FORMS.iter().zip(&ORIGINALS[runtime]).zip(HOOKS[runtime]) {
                let definition =
                    map.symbols().find_function(form.name()).filter(|found| !found.is_indirect());
                if let Some(definition) = definition.filter(|found| range.contains(found.address() as u64)) {
                    original.store(definition.address(), Release);
                    // SAFETY: nothing is unloaded while the list is locked, and the hook does as the original.
                    let _ = unsafe { elf::redirect(definition, hook as usize) };
                }
            }
        }
    });
}
