//! The start of a thread or a coroutine, and the joining or detaching of a thread.

use core::ffi::{c_int, c_void};

use libc::{pthread_attr_t, pthread_t};
use rustix::process::{Resource, getrlimit};

use crate::elf::Real;
use crate::observers::{census, regions};
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::tracker::threads::{self, Routine, StackBounds};
use crate::tracker::{environment, give_way, process};

/// Has `create` start a thread that runs `routine`, and takes the calling thread's regions.
fn start(
    routine: Routine,
    argument: *mut c_void,
    supplied: Option<StackBounds>,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    regions::start_thread(routine, argument, |routine, argument| {
        start_measured(routine, argument, supplied, create)
    })
}

/// Has `create` start a thread that begins in the recorder, and goes on to `routine`.
fn start_measured(
    routine: Routine,
    argument: *mut c_void,
    supplied: Option<StackBounds>,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    let Some(process) = process::profiled() else { return create(routine, argument) };
    let Some(entry) = process.threads.expect(routine, argument, supplied) else {
        return create(routine, argument);
    };
    let error = create(threads::run, core::ptr::from_ref(entry).cast_mut().cast());
    if error != 0 {
        process.threads.cancel(entry);
    }
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;
    process::current();
    // SAFETY: the program's own arguments go to the real function, which has this type.
    unsafe {
        // With no stack given, glibc reports one that ends at address 0.
        let supplied = attributes.as_ref().and_then(threads::stack_in).filter(|stack| stack.high != 0);
        // Without attributes the size comes from the limit, which `memline run` has set.
        let to_resize = attributes.as_ref().filter(|_| supplied.is_none()).zip(environment::stack_size());
        let resized = to_resize.and_then(|(attributes, size)| with_stack_size(*attributes, size));
        let attributes = resized.as_ref().map_or(attributes, core::ptr::from_ref);
        start(routine, argument, supplied, |routine, argument| {
            let create = || Real::PthreadCreate.get::<Create>()(thread, attributes, routine, argument);
            let error = match create() {
                libc::EAGAIN
                    if supplied.is_none() && give_way::make_room(stack_bytes(attributes.as_ref())) =>
                {
                    create()
                }
                error => error,
            };
            census::count_start(attributes.as_ref(), error)
        })
    }
}

/// The size of the stack that glibc maps for a thread with these `attributes`.
fn stack_bytes(attributes: Option<&pthread_attr_t>) -> u64 {
    /// glibc's default on x86-64 and aarch64, where the main thread's stack has no limit.
    const DEFAULT_BYTES: u64 = 2 << 20;
    let asked = attributes.and_then(threads::stack_in).map(|stack| stack.high.wrapping_sub(stack.low));
    asked.filter(|&bytes| bytes != 0).or_else(|| getrlimit(Resource::Stack).current).unwrap_or(DEFAULT_BYTES)
}

/// glibc starts these without passing `pthread_create`. Their result is an `int`, in the same register.
#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(thread: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int {
    type Create = unsafe extern "C" fn(*mut pthread_t, Routine, *mut c_void) -> c_int;
    // SAFETY: the program's own arguments go to the real function, which has this type.
    start(routine, argument, None, |routine, argument| unsafe {
        census::count_start(None, Real::ThrdCreate.get::<Create>()(thread, routine, argument))
    })
}

/// The `copy` of some attributes, asking for a stack of `size`. It shares what they point to, so it must not
/// be destroyed.
fn with_stack_size(mut copy: pthread_attr_t, size: usize) -> Option<pthread_attr_t> {
    type SetSize = unsafe extern "C" fn(&mut pthread_attr_t, usize) -> c_int;
    // SAFETY: that is its type, and it only stores the size.
    unsafe { (Real::PthreadAttrSetstacksize.get::<SetSize>()(&mut copy, size) == 0).then_some(copy) }
}

export_observer!(makecontext => before_makecontext);

unsafe extern "C" fn before_makecontext(&Call { arguments: [context, ..], caller, .. }: &Call) -> Decision {
    // SAFETY: the program's own argument, whose stack the real function reads too.
    let stack = unsafe { (*(context as *const libc::ucontext_t)).uc_stack };
    threads::note_coroutine(stack.ss_sp as u64..stack.ss_sp as u64 + stack.ss_size as u64, caller.sp());
    Decision(Real::Makecontext.address(), Then::Jump)
}

macro_rules! export_release {
    ($($name:ident($($argument:ident: $type:ty),*) => $real:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(thread: pthread_t, $($argument: $type),*) -> c_int {
            type Release = unsafe extern "C" fn(pthread_t, $($type),*) -> c_int;
            // SAFETY: the program's own arguments go to the real function, which has this type.
            let error = census::count_release(|| unsafe { Real::$real.get::<Release>()(thread, $($argument),*) });
            process::current().filter(|_| error == 0).inspect(|process| process.threads.ended.release(thread));
            error
        }
    )*};
}

export_release! {
    pthread_join(result: *mut c_void) => PthreadJoin;
    pthread_tryjoin_np(result: *mut c_void) => PthreadTryjoin;
    pthread_timedjoin_np(result: *mut c_void, until: *const c_void) => PthreadTimedjoin;
    pthread_clockjoin_np(result: *mut c_void, clock: c_int, until: *const c_void) => PthreadClockjoin;
    pthread_detach() => PthreadDetach;
    thrd_join(result: *mut c_void) => ThrdJoin;
    thrd_detach() => ThrdDetach;
}
