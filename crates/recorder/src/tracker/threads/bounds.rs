//! Finds where a thread's stack lies.

use core::ffi::c_int;
use core::mem;

use rustix::process::{Resource, getrlimit};

use super::page_size;
use crate::elf::{self, Real};

/// How far a main thread's stack is taken to reach when it has no limit.
pub(super) const UNLIMITED_STACK_BYTES: u64 = 1 << 40;

/// Where a thread's stack is.
#[derive(Clone, Copy)]
pub struct StackBounds {
    /// The lowest address that it may reach.
    pub low: u64,
    /// One past the highest address of the stack.
    pub high: u64,
    /// Whether it is the one that the kernel grows on demand, up to a limit that may change.
    pub(super) grows: bool,
    /// What its words hold until they are written, if the program supplied it.
    pub(super) supplied_blank: Option<u64>,
}

pub(super) fn main_stack() -> StackBounds {
    // The kernel puts the program's path at the very top.
    let path = elf::executed_path().to_bytes_with_nul();
    let high = (path.as_ptr_range().end as u64).next_multiple_of(page_size());
    let size = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(UNLIMITED_STACK_BYTES);
    StackBounds { low: high.saturating_sub(size), high, grows: true, supplied_blank: None }
}

/// The stack that `attributes` describe.
pub fn stack_in(attributes: &libc::pthread_attr_t) -> Option<StackBounds> {
    type Get = unsafe extern "C" fn(&libc::pthread_attr_t, &mut u64, &mut u64) -> c_int;
    let (mut low, mut size) = (0, 0);
    // SAFETY: that is its type.
    let error = unsafe { Real::PthreadAttrGetstack.get::<Option<Get>>()?(attributes, &mut low, &mut size) };
    (error == 0).then_some(StackBounds {
        low,
        high: low.wrapping_add(size),
        grows: false,
        supplied_blank: None,
    })
}

/// The stack of a thread that glibc has started.
///
/// `pthread_getattr_np` fills the stack in and then allocates, which would give a thread that never uses
/// the heap an arena of 64 MiB. So its allocation is refused, and the caller checks the answer.
pub(super) fn own_stack() -> Option<StackBounds> {
    own_attributes().map(|(stack, _)| stack)
}

/// As [`own_stack`], with the thread's detach state.
pub(super) fn own_attributes() -> Option<(StackBounds, c_int)> {
    type Get = unsafe extern "C" fn(libc::pthread_t, &mut libc::pthread_attr_t) -> c_int;
    type GetState = unsafe extern "C" fn(&libc::pthread_attr_t, &mut c_int) -> c_int;
    // SAFETY: those are their types. The first initialises the attributes, which are destroyed if it has not done so.
    unsafe {
        let (get, mut attributes) = (Real::PthreadGetattr.get::<Option<Get>>()?, mem::zeroed());
        let error = elf::refusing_heap(|| get(libc::pthread_self(), &mut attributes));
        let (stack, mut state) = (stack_in(&attributes), libc::PTHREAD_CREATE_JOINABLE);
        Real::PthreadAttrGetdetachstate.get::<GetState>()(&attributes, &mut state);
        if error == 0 {
            libc::pthread_attr_destroy(&mut attributes);
        }
        Some((stack?, state))
    }
}
