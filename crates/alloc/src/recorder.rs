//! The functions of memline's library, if that is in the process.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// A function that is looked up once.
struct Function {
    name: &'static CStr,
    address: AtomicUsize,
}

const NOT_LOOKED_UP: usize = usize::MAX;

static CALL: Function = Function::new(c"memline_allocator_call");
static BEGIN: Function = Function::new(c"memline_region_begin");
static END: Function = Function::new(c"memline_region_end");

impl Function {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(NOT_LOOKED_UP) }
    }

    fn address(&self) -> Option<usize> {
        if self.address.load(Relaxed) == NOT_LOOKED_UP {
            self.address.store(look_up(self.name), Relaxed);
        }
        Some(self.address.load(Relaxed)).filter(|&address| address != 0)
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"), not(miri)))]
fn look_up(name: &CStr) -> usize {
    #[link(name = "dl")]
    unsafe extern "C" {
        fn dlsym(handle: usize, name: *const c_char) -> usize;
        fn dlerror() -> *const c_char;
    }
    // SAFETY: 0 is `RTLD_DEFAULT`, and the name is a C string. A failure is not left for the program to find.
    unsafe {
        let address = dlsym(0, name.as_ptr());
        dlerror();
        address
    }
}

/// memline cannot enter such a program.
#[cfg(not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"), not(miri))))]
fn look_up(_: &CStr) -> usize {
    0
}

/// The library's number for the allocator with this `type_name`, unless the library is absent or sees its `malloc` anyway.
pub(crate) fn number_of(type_name: &str) -> Option<u8> {
    const KNOWN: [(&str, u8); 3] = [("jemalloc", 2), ("mimalloc", 3), ("tcmalloc", 4)];
    const OTHER: u8 = 7;
    CALL.address().filter(|_| type_name != "std::alloc::System")?;
    Some(KNOWN.into_iter().find(|(name, _)| type_name.contains(name)).map_or(OTHER, |(_, number)| number))
}

/// What `memline_allocator_call` takes.
#[repr(C)]
struct Request<'a> {
    old: *mut u8,
    size: usize,
    call: extern "C" fn(&&dyn Fn() -> *mut u8) -> *mut u8,
    context: &'a &'a dyn Fn() -> *mut u8,
    allocator: u64,
}

/// Has the library make and count the `call` of `allocator` that gives `old` the `size`.
#[inline(always)]
pub(crate) fn through(allocator: u8, old: *mut u8, size: usize, call: &dyn Fn() -> *mut u8) -> *mut u8 {
    extern "C" fn enter(call: &&dyn Fn() -> *mut u8) -> *mut u8 {
        call()
    }
    let Some(address) = CALL.address() else { return call() };
    let request = Request { old, size, call: enter, context: &call, allocator: allocator.into() };
    // SAFETY: that is its type. It makes the call once, and keeps nothing of the request.
    unsafe { transmute::<usize, unsafe extern "C" fn(&Request) -> *mut u8>(address)(&request) }
}

fn with_label(function: &Function, label: &CStr) {
    if let Some(address) = function.address() {
        // SAFETY: both functions of regions take a C string, which they copy.
        unsafe { transmute::<usize, unsafe extern "C" fn(*const c_char)>(address)(label.as_ptr()) }
    }
}

pub(crate) fn begin_region(label: &CStr) {
    with_label(&BEGIN, label);
}

pub(crate) fn end_region(label: &CStr) {
    with_label(&END, label);
}
