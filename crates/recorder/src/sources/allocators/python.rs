//! CPython's objects, through the hooks that `PyMem_SetAllocator` offers.
//!
//! The hooks go in before the interpreter starts. `PYTHONMALLOC` and `-X dev` then replace them, so they go in again when an
//! interpreter that has never called them maps an arena.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use memline_layout::BlindSpot;
use memline_layout::HeapAllocator::Python;

use super::Resized;
use crate::elf::{LinkMap, Object, Real};
use crate::os::arch::{Caller, private_stub};
use crate::tracker::{environment, index, process};

/// The values of `PyMemAllocatorDomain`. The raw domain ends in `malloc`, and is not hooked.
const RAW_DOMAIN: c_int = 0;
const DOMAINS: [c_int; 2] = [1, 2];
/// The size of an arena until version 3.9, and since.
const ARENA_BYTES: [u64; 2] = [256 << 10, 1 << 20];

/// `PyMemAllocatorEx`: a context, which each function takes first, and `malloc`, `calloc`, `realloc` and `free`.
#[derive(Default)]
#[repr(C)]
struct Functions {
    context: usize,
    addresses: [usize; 4],
}

/// The addresses of `PyMem_GetAllocator` and `PyMem_SetAllocator`, or 0.
static GET: AtomicU64 = AtomicU64::new(0);
static SET: AtomicU64 = AtomicU64::new(0);
/// The address of the type of strings.
static STRING_TYPE: AtomicU64 = AtomicU64::new(0);
/// The functions that the hooks of each of the [`DOMAINS`] call.
static REAL: [[AtomicUsize; 4]; 2] = [const { [const { AtomicUsize::new(0) }; _] }; _];
/// Whether the hooks have gone in at all, and whether one has been called.
static WAS_HOOKED: AtomicBool = AtomicBool::new(false);
static WAS_CALLED: AtomicBool = AtomicBool::new(false);

/// Whether other hooks, such as tracemalloc's, had been put around these when they were to be taken out.
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);

/// The address of the arena at whose mapping the hooks went in, 0, or [`AWAITED`].
static LATE_ARENA: AtomicU64 = AtomicU64::new(0);
const AWAITED: u64 = u64::MAX;

macro_rules! hooks {
    ($($domain:literal: $malloc:ident, $calloc:ident, $realloc:ident, $free:ident;)*) => {
        $(private_stub!(with_caller $malloc(2) => malloc::<$domain>);
        private_stub!(with_caller $calloc(3) => calloc::<$domain>);
        private_stub!(with_caller $realloc(3) => realloc::<$domain>);
        private_stub!(with_caller $free(2) => free::<$domain>);)*

        const HOOKS: [[unsafe extern "C" fn(); 4]; 2] = [$([$malloc, $calloc, $realloc, $free],)*];
    };
}

hooks! {
    0: memory_malloc, memory_calloc, memory_realloc, memory_free;
    1: object_malloc, object_calloc, object_realloc, object_free;
}

/// Calls function number `index` of a `domain`.
///
/// # Safety
/// The `arguments` must be the interpreter's own for that function. Those that it does not take are ignored.
#[inline(always)]
unsafe fn forward(domain: usize, index: usize, [first, second, third]: [usize; 3]) -> usize {
    type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;
    // SAFETY: a hook only goes in once its real function has been stored.
    unsafe {
        core::mem::transmute::<usize, Function>(REAL[domain][index].load(Relaxed))(first, second, third)
    }
}

#[inline(always)]
fn note_call() {
    if !WAS_CALLED.load(Relaxed) {
        WAS_CALLED.store(true, Relaxed);
    }
}

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: usize, size: usize, caller: Caller) -> usize {
    note_call();
    // SAFETY: the interpreter's own call.
    super::allocate(Python, size, caller, || unsafe { forward(DOMAIN, 0, [context, size, 0]) })
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(
    context: usize,
    count: usize,
    size: usize,
    caller: Caller,
) -> usize {
    note_call();
    // SAFETY: the interpreter's own call.
    super::allocate(Python, count.saturating_mul(size), caller, || unsafe {
        forward(DOMAIN, 1, [context, count, size])
    })
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(
    context: usize,
    old: usize,
    size: usize,
    caller: Caller,
) -> usize {
    note_call();
    // SAFETY: the interpreter's own call.
    let call = || unsafe { forward(DOMAIN, 2, [context, old, size]) };
    super::resize(Python, old, caller, call, |new| Resized::by_realloc(new, size))
}

unsafe extern "C" fn free<const DOMAIN: usize>(context: usize, block: usize, _: Caller) {
    // SAFETY: the interpreter's own call.
    super::free(block, || unsafe { forward(DOMAIN, 3, [context, block, 0]) });
}

/// Takes note of the first object that has CPython 3.5 or later, whose structure has `calloc`. It may not be relocated yet.
pub(super) fn notice(map: &'static LinkMap) {
    let symbols = map.symbols();
    let address =
        |name| symbols.find(name).filter(|found| !found.is_indirect()).map(|found| found.address() as u64);
    // An extension that is linked with libpython brings a second copy, to which nothing is bound.
    if environment::settings().python_objects
        && let Some(set) = address(c"PyMem_SetAllocator")
        && let Some(get) = address(c"PyMem_GetAllocator").filter(|_| address(c"PyMem_RawCalloc").is_some())
        && (SET.load(Relaxed) == set || interpreter().is_none())
    {
        let string_type = crate::elf::link_maps().find_map(|map| map.symbols().find(c"PyUnicode_Type"));
        STRING_TYPE.store(string_type.map_or(0, |found| found.address() as u64), Relaxed);
        [&WAS_HOOKED, &WAS_CALLED].into_iter().for_each(|flag| flag.store(false, Relaxed));
        index::expect_objects();
        GET.store(get, Relaxed);
        SET.store(set, Release);
    }
}

/// The object that has the interpreter, if that is loaded. From glibc 2.35 it has been relocated too.
fn interpreter() -> Option<Object> {
    Object::containing(Some(SET.load(Acquire)).filter(|&address| address != 0)?)
}

/// The functions that `domain` has now.
///
/// # Safety
/// The interpreter must be loaded and relocated.
unsafe fn functions_of(domain: c_int) -> Functions {
    type Get = unsafe extern "C" fn(c_int, &mut Functions);
    let mut functions = Functions::default();
    // SAFETY: that is its type. It may be called before the interpreter has started.
    unsafe { core::mem::transmute::<u64, Get>(GET.load(Relaxed))(domain, &mut functions) };
    functions
}

/// # Safety
/// The interpreter must be loaded and relocated, and none of its allocators may lead to the hooks by another way.
unsafe fn hook() {
    WAS_HOOKED.store(true, Relaxed);
    super::note_hook();
    for ((domain, real), hooks) in DOMAINS.into_iter().zip(&REAL).zip(HOOKS) {
        // SAFETY: passed on to the caller. The context stays, so a thread that sees a mix of old and new functions is right too.
        unsafe {
            let (Functions { context, addresses }, hooks) =
                (functions_of(domain), hooks.map(|hook| hook as usize));
            // Hooks that are inside others would call themselves.
            let may_be_inside = IS_WRAPPED.load(Relaxed) && addresses[0] != real[0].load(Relaxed);
            if addresses[0] != hooks[0] && !may_be_inside {
                real.iter().zip(addresses).for_each(|(place, address)| place.store(address, Release));
                set_functions(domain, &Functions { context, addresses: hooks });
            }
        }
    }
}

/// # Safety
/// The interpreter must be loaded and relocated, and the `functions` must take the blocks of those that they replace.
unsafe fn set_functions(domain: c_int, functions: &Functions) {
    type Set = unsafe extern "C" fn(c_int, &Functions);
    // SAFETY: that is its type, and the caller vouches for the rest.
    unsafe { core::mem::transmute::<u64, Set>(SET.load(Relaxed))(domain, functions) }
}

/// Takes the hooks out, and forgets the interpreter.
pub fn unhook() {
    if WAS_HOOKED.swap(false, Relaxed) && interpreter().is_some() {
        IS_WRAPPED.store(false, Relaxed);
        for ((domain, real), hooks) in DOMAINS.into_iter().zip(&REAL).zip(HOOKS) {
            // SAFETY: the interpreter has been hooked, and the hooks only passed each call on to these functions.
            unsafe {
                let Functions { context, addresses } = functions_of(domain);
                match addresses[0] == hooks[0] as usize {
                    true => set_functions(
                        domain,
                        &Functions { context, addresses: real.each_ref().map(|it| it.load(Relaxed)) },
                    ),
                    false => IS_WRAPPED.store(true, Relaxed),
                }
            }
        }
    }
    SET.store(0, Release);
}

/// Hooks an interpreter that came with the program. Only for the recorder's constructor or an attach, which follow every relocation.
pub fn hook_at_start() {
    if !WAS_CALLED.load(Relaxed) && interpreter().is_some() {
        // SAFETY: it is relocated, and the hooks are new.
        unsafe { hook() }
    }
}

/// Hooks an interpreter that `dlopen` has loaded, before the program can have looked up a function of it.
pub fn hook_if_loaded() {
    if !WAS_HOOKED.load(Relaxed) && Real::FindObject.address() != 0 && interpreter().is_some() {
        // SAFETY: `_dl_find_object` only finds what is relocated, and the hooks are new.
        unsafe { hook() }
    }
}

/// Whether the interpreter has gone back to the allocator that the hooks wrapped, as when it is started a second time. That is
/// then noted as a blind spot, since blocks may have come and gone meanwhile.
///
/// # Safety
/// The interpreter must be loaded and relocated.
unsafe fn note_if_dropped() -> bool {
    // SAFETY: passed on to the caller.
    let is_dropped = unsafe { functions_of(DOMAINS[1]) }.addresses[0] == REAL[1][0].load(Relaxed);
    if is_dropped {
        process::mark(BlindSpot::UnfollowedAllocatorCall);
    }
    is_dropped
}

/// Notes, as the process ends, whether its interpreter has stopped calling the hooks.
pub fn check_at_exit() {
    if WAS_CALLED.load(Relaxed) && interpreter().is_some() {
        // SAFETY: it is loaded, and has run.
        unsafe { note_if_dropped() };
    }
}

/// Hooks an interpreter that is mapping `bytes` for an arena without having passed the hooks. Returns whether it is.
pub(super) fn hook_at_arena(caller: Caller, bytes: u64) -> bool {
    // SAFETY: its code is running.
    let is_unhooked = || unsafe {
        match WAS_CALLED.load(Relaxed) {
            true => note_if_dropped(),
            // With `PYTHONMALLOC=malloc` the domains are alike, and there are no arenas.
            false => functions_of(DOMAINS[1]).addresses != functions_of(RAW_DOMAIN).addresses,
        }
    };
    let is_arena = ARENA_BYTES.contains(&bytes)
        && interpreter().is_some_and(|object| object.range().contains(caller.return_address()))
        && is_unhooked();
    if is_arena {
        LATE_ARENA.store(AWAITED, Relaxed);
        // SAFETY: its code is running, and its allocator does not lead to the hooks.
        unsafe { hook() }
    }
    is_arena
}

/// Notes that an allocator has mapped memory at `address`.
pub fn note_mapping(address: u64) {
    let _ = LATE_ARENA.compare_exchange(AWAITED, address, Relaxed, Relaxed);
}

/// The addresses among which lies the one object that was being allocated as the hooks went in: its arena's first aligned pool.
pub fn uncounted_range() -> Option<core::ops::Range<u64>> {
    const POOL_BYTES: u64 = 16 << 10;
    Some(LATE_ARENA.load(Relaxed))
        .filter(|address| ![0, AWAITED].contains(address))
        .map(|start| start..start + 2 * POOL_BYTES)
}

/// Whether the heap may have [immortal strings](is_immortal_string).
pub fn has_immortal_strings() -> bool {
    STRING_TYPE.load(Relaxed) != 0
}

/// Whether an object whose first `words` these are is a string that is never freed. From version 3.12, the interpreter leaves
/// its interned strings behind at exit.
pub fn is_immortal_string([count, kind]: [u64; 2]) -> bool {
    (count as i32) < 0 && kind == STRING_TYPE.load(Relaxed)
}
