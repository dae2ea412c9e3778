//! The real functions behind those that are interposed, and what they say about the program's allocator.

use core::cell::{Cell, UnsafeCell};
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use memline_layout::HeapAllocator;
use memline_layout::requests::FILE_PREFIX;
use rustix::io::Errno;
use rustix::mm::{self, MprotectFlags};

use super::functions::{COUNT, NAMES, OPERATORS, Real, STANDALONE};
use super::object::{AddressRange, Object, file_name};
use super::symbols::{self, Definition, LinkMap};
use super::{bootstrap, directory};
use crate::os::arch::page_bytes;
use crate::os::{sys, zeroed_thread_local};

/// How the names of the C++ runtimes' files begin.
pub const CXX_RUNTIMES: [&[u8]; 3] = [b"libstdc++.so", b"libc++.so", b"libc++abi.so"];
pub(super) const C_RUNTIMES: [&[u8]; 3] = [b"libc.so", b"libpthread.so", b"libdl.so"];
/// What a program that is linked with this library asks for.
const SONAME: &CStr = c"libmemline.so";
/// A function that only a copy of this library defines.
const OWN_SYMBOL: &CStr = c"memline_trace_start";

/// What the loaded objects mean for the hooks.
pub struct Runtime {
    /// For each allocation function, the library that replaces the standard one, if any does.
    replacements: [Option<AddressRange>; OPERATORS.end],
    /// This library's addresses.
    pub recorder: AddressRange,
    /// The path that this library was loaded by.
    pub recorder_path: &'static CStr,
    /// The dynamic loader's code.
    pub loader: AddressRange,
    /// Another `malloc` comes before ours: the program's own, or any if this library was loaded late.
    pub executable_has_malloc: bool,
    /// The program's calls to `munmap` come here.
    pub sees_mappings: bool,
    /// Another copy of this library comes first, and does all the work.
    pub is_spare: bool,
    /// `memline attach` has loaded this library into a running process, so calls only come here through [`binding`](super::binding).
    pub is_injected: bool,
    /// Every block comes from glibc, so no two are closer than 32 bytes.
    pub only_glibc_allocates: bool,
    /// The program break before any allocator had moved it.
    pub initial_break: u64,
    /// glibc's flag that no second thread has been started, from version 2.32.
    pub single_threaded: &'static AtomicU8,
}

struct Once {
    state: AtomicU8,
    runtime: UnsafeCell<Runtime>,
}

// SAFETY: the value is written by one thread before `state` is `RESOLVED`, and only read afterwards.
unsafe impl Sync for Once {}

const UNRESOLVED: u8 = 0;
const RESOLVING: u8 = 1;
const RESOLVED: u8 = 2;

static ADDRESSES: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
static NEVER_SINGLE: AtomicU8 = AtomicU8::new(0);
static ONCE: Once = Once { state: AtomicU8::new(UNRESOLVED), runtime: UnsafeCell::new(Runtime::UNKNOWN) };
static UNKNOWN: Runtime = Runtime::UNKNOWN;
/// The code whose calls are not [plain](is_plain_call): its first address, and its size.
static SPECIAL_CALLERS: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(u64::MAX)];

/// The address of a `malloc` that comes before ours, until that is patched. Otherwise 0.
static UNSEEN_MALLOC: AtomicUsize = AtomicUsize::new(0);

/// Whether the program's calls of `malloc` pass no hook.
pub fn has_unseen_malloc() -> bool {
    runtime().executable_has_malloc && UNSEEN_MALLOC.load(Relaxed) != 0
}

/// Notes that the function at `address` has been patched. The exported hooks will call its `original` code.
pub fn notice_patch(address: usize, original: usize) {
    let _ = UNSEEN_MALLOC.compare_exchange(address, 0, Relaxed, Relaxed);
    ADDRESSES
        .iter()
        .filter(|real| real.load(Relaxed) == address)
        .for_each(|real| real.store(original, Relaxed));
}

/// The allocator behind the exported `malloc`, if that is known.
pub fn malloc_allocator() -> Option<HeapAllocator> {
    match runtime().replacement(Real::Malloc) {
        Some(library) => HeapAllocator::of_library(Object::containing(library.start)?.file_name()),
        None => Some(HeapAllocator::Glibc),
    }
}

/// Whether a call that will return to `return_address` needs none of the hooks' rarer steps: the real functions have been
/// looked up, they are glibc's, and the caller is not the dynamic loader.
#[inline(always)]
pub fn is_plain_call(return_address: u64) -> bool {
    let bytes = SPECIAL_CALLERS[1].load(Acquire);
    return_address.wrapping_sub(SPECIAL_CALLERS[0].load(Relaxed)) > bytes
}

zeroed_thread_local! {
    fn looking_up() -> Cell<bool> = "memline_looking_up";
}

/// Whether the calling thread is looking up the real functions, and so cannot call them.
pub fn is_looking_up() -> bool {
    looking_up().get()
}

/// The facts about this program, gathered at the first call.
#[inline(always)]
pub fn runtime() -> &'static Runtime {
    if !is_resolved() {
        return &UNKNOWN;
    }
    // SAFETY: it is resolved, and so never written again.
    unsafe { &*ONCE.runtime.get() }
}

/// Resolves everything if that has not been done. It is false only for a call from inside the look-up.
#[inline(always)]
fn is_resolved() -> bool {
    ONCE.state.load(Acquire) == RESOLVED || resolve_once()
}

impl Runtime {
    const UNKNOWN: Self = Self {
        replacements: [None; OPERATORS.end],
        recorder: AddressRange::EMPTY,
        recorder_path: c"",
        loader: AddressRange::EMPTY,
        executable_has_malloc: false,
        sees_mappings: false,
        is_spare: false,
        is_injected: false,
        only_glibc_allocates: false,
        initial_break: 0,
        single_threaded: &NEVER_SINGLE,
    };

    /// Whether no other thread can be running.
    #[inline(always)]
    pub fn is_single_threaded(&self) -> bool {
        self.single_threaded.load(Relaxed) != 0
    }

    /// The library that supplies an allocation function in place of the C or C++ runtime.
    #[inline(always)]
    pub fn replacement(&'static self, function: Real) -> Option<&'static AddressRange> {
        self.replacements.get(function as usize)?.as_ref()
    }
}

impl Real {
    /// The function's name.
    pub fn name(self) -> &'static CStr {
        NAMES[self as usize]
    }

    /// The function's address, or 0 if nothing defines it.
    #[inline(always)]
    pub fn address(self) -> usize {
        let stand_in = if is_resolved() { None } else { bootstrap::stand_in(self) };
        stand_in.map_or_else(|| ADDRESSES[self as usize].load(Relaxed), |function| function as usize)
    }

    /// The function itself.
    ///
    /// # Safety
    /// `F` must be its pointer type, in an `Option` unless every glibc defines it.
    #[inline(always)]
    pub unsafe fn get<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller vouches for the type.
        unsafe { core::mem::transmute_copy(&self.address()) }
    }

    /// As [`Real::get`], without asking whether the look-up is over.
    ///
    /// # Safety
    /// `F` must be as for [`Real::get`], and the calling thread must know that the look-up is over.
    #[inline(always)]
    pub unsafe fn get_resolved<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller vouches for the type, and that the address is there.
        unsafe { core::mem::transmute_copy(&ADDRESSES[self as usize].load(Relaxed)) }
    }
}

#[cold]
#[inline(never)]
fn resolve_once() -> bool {
    let is_looking_up = looking_up();
    if is_looking_up.get() {
        return false;
    }
    sys::without_signals(|| {
        if ONCE.state.compare_exchange(UNRESOLVED, RESOLVING, Acquire, Relaxed).is_ok() {
            is_looking_up.set(true);
            // SAFETY: the exchange made this thread the only one to touch it, and it sees only `UNKNOWN`.
            resolve(unsafe { &mut *ONCE.runtime.get() });
            is_looking_up.set(false);
            ONCE.state.store(RESOLVED, Release);
            if runtime().only_glibc_allocates {
                let AddressRange { start, end } = runtime().loader;
                SPECIAL_CALLERS[0].store(start, Relaxed);
                SPECIAL_CALLERS[1].store(end - start, Release);
            }
        }
        while ONCE.state.load(Acquire) != RESOLVED {
            rustix::thread::sched_yield();
        }
    });
    true
}

/// Fills in `runtime`, and returns this library. It stops early if the C library or the loader's list is not as expected.
fn resolve(runtime: &mut Runtime) -> Option<Object> {
    runtime.initial_break = sys::program_break() as u64;
    let first = |name: &CStr| symbols::link_maps().find_map(|map| map.symbols().find(name));
    let find_object = first(NAMES[Real::FindObject as usize]).map_or(0, |definition| definition.address());
    // SAFETY: that is the address of `_dl_find_object`, or 0.
    let object_at = |address: u64| unsafe { Object::containing_with(find_object, address) };
    let libc = first(c"gnu_get_libc_version")?.map;

    let mut maps = symbols::link_maps();
    let own = maps.find(|map| map.is_recorder())?;
    // A library that is loaded late, or only by another library, comes after the C library.
    let earlier =
        symbols::link_maps().take_while(|map| !map.is_recorder()).filter(|map| is_one_of(map, C_RUNTIMES));
    let is_injected =
        earlier.clone().next().is_some() && file_name(own.name()).starts_with(FILE_PREFIX.as_bytes());
    let usual = maps.chain(earlier).filter(|_| !is_injected);
    let mut definitions = [None; COUNT];
    for map in lasting_libraries().filter(|_| is_injected).chain(usual) {
        let table = map.symbols();
        if table.find(OWN_SYMBOL).is_some() {
            continue;
        }
        for (index, known) in definitions.iter_mut().enumerate().filter(|(_, known)| known.is_none()) {
            *known = table.find(NAMES[index]);
            if known.is_none() {
                continue;
            }
            let standard = if OPERATORS.contains(&index) {
                is_one_of(map, CXX_RUNTIMES)
            } else {
                core::ptr::eq(map, libc)
            };
            if let Some(replacement) = runtime.replacements.get_mut(index).filter(|_| !standard) {
                *replacement = object_at(map.inner_address()).map(|object| object.range());
            }
        }
    }

    // The resolver of an indirect function may call any of the others.
    for indirect in [false, true] {
        for (address, definition) in ADDRESSES.iter().zip(&definitions) {
            if let Some(definition) = definition.filter(|definition| definition.is_indirect() == indirect) {
                address.store(definition.address(), Relaxed);
            }
        }
    }

    let recorder = object_at(own.inner_address())?;
    runtime.recorder = recorder.range();
    runtime.recorder_path = own.name();
    runtime.loader = object_at(symbols::address_in_loader())?.code_range();
    let reaches_hook = |name| {
        Some(first(name)?.map).map(|map| if is_injected { !map.name().is_empty() } else { map.is_recorder() })
    };
    symbols::remember_own(own);
    runtime.is_injected = is_injected;
    runtime.executable_has_malloc = !reaches_hook(c"malloc")?;
    UNSEEN_MALLOC.store(first(c"malloc")?.address(), Relaxed);
    if find_object == 0 && !runtime.executable_has_malloc && first(c"free")?.map.is_recorder() {
        directory::open();
    }
    runtime.sees_mappings = reaches_hook(c"munmap")?;
    runtime.is_spare = !first(OWN_SYMBOL)?.map.is_recorder();
    runtime.only_glibc_allocates = runtime.replacements.iter().all(Option::is_none);
    if let Some(flag) = first(c"__libc_single_threaded") {
        // SAFETY: the symbol is one byte that lives as long as the process.
        runtime.single_threaded = unsafe { AtomicU8::from_ptr(flag.address() as *mut u8) };
    }
    let own_table = own.symbols();
    // A linker that finds `operator new` here may leave the C++ runtime out.
    let linkers = || symbols::link_maps().filter(|map| map.needs(SONAME));
    let is_linked = linkers().next().is_some();
    let is_needed = |index: usize| {
        STANDALONE.contains(&index)
            || (is_linked
                && OPERATORS.contains(&index)
                && linkers().any(|map| map.symbols().requires(NAMES[index])))
    };
    let missing = (0..COUNT).filter(|&index| definitions[index].is_none() && !is_needed(index));
    // Under a policy that refuses this, the hooks stay.
    let _ = withdraw(&recorder, missing.filter_map(|index| own_table.find(NAMES[index])));
    Some(recorder)
}

/// The libraries that a name of the C or C++ runtime may be bound to, in the loader's order. None of them is ever unloaded.
pub(super) fn lasting_libraries() -> impl Iterator<Item = &'static LinkMap> + Clone {
    let is_before_libc = |map: &&LinkMap| !is_one_of(map, [C_RUNTIMES[0]; 3]);
    let is_system =
        |map: &&'static LinkMap| is_one_of(map, C_RUNTIMES) || map.symbols().find(c"_rtld_global").is_some();
    let libraries =
        symbols::link_maps().skip(1).filter(|map| !file_name(map.name()).starts_with(b"linux-vdso"));
    libraries.clone().take_while(is_before_libc).chain(libraries.skip_while(is_before_libc).filter(is_system))
}

pub(super) fn is_one_of(map: &LinkMap, libraries: [&[u8]; 3]) -> bool {
    libraries.iter().any(|library| file_name(map.name()).starts_with(library))
}

/// Takes hooks that have no real function behind them out of this library's symbol table.
///
/// A probe for the function then fails as it should, and a C++ library that a C program loads later
/// binds to the `operator new` that it would have had. The loader skips a symbol whose value is 0.
fn withdraw(recorder: &Object, hooks: impl Iterator<Item = Definition>) -> Result<(), Errno> {
    let mut hooks = hooks.peekable();
    let Some(first) = hooks.peek() else { return Ok(()) };
    let segment = recorder.segment_with(first.symbol as u64).ok_or(Errno::FAULT)?;
    let start = recorder.start_of(segment) as usize / page_bytes() * page_bytes();
    let length = (recorder.start_of(segment) + segment.p_memsz) as usize - start;
    let mut access = MprotectFlags::READ;
    access.set(MprotectFlags::EXEC, segment.p_flags & libc::PF_X != 0);
    // SAFETY: the segment is this library's own. It only gains write access, and only while we change it.
    unsafe {
        mm::mprotect(start as _, length, access | MprotectFlags::WRITE)?;
        hooks.for_each(|hook| (*hook.symbol.cast_mut()).st_value = 0);
        mm::mprotect(start as _, length, access)
    }
}
