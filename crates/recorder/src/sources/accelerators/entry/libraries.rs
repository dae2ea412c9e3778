//! Finds the loaded libraries that define an API's functions, and points those names at wrappers.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use memline_layout::{Api, BlindSpot};

use super::wrappers::{self, real_behind, wrapper_for};
use crate::elf::{self, Definition, LinkMap, Object, SymbolTable};
use crate::sources::accelerators::apis::{self, Function, Interface};
use crate::tracker::process;

const MAX_LIBRARIES: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// A loaded library with one [`Interface`], such as an API's loader, a driver or a layer.
pub struct Library {
    /// Null if this entry is free.
    map: AtomicPtr<LinkMap>,
    /// An address inside it, which can be read after it is unloaded.
    inner_address: AtomicU64,
    interface: AtomicPtr<Interface>,
}

static LIBRARIES: [Library; MAX_LIBRARIES] = [const {
    Library {
        map: AtomicPtr::new(ptr::null_mut()),
        inner_address: AtomicU64::new(0),
        interface: AtomicPtr::new(ptr::null_mut()),
    }
}; MAX_LIBRARIES];
/// How many objects the loader had ever loaded when we last looked.
static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);

/// Wraps the functions of the objects that came with the program, and binds again what the loader has bound to
/// them. Only for the first hooked call.
pub fn notice_first_libraries() {
    SEEN_LOADS.store(elf::first_load_count(), Relaxed);
    wrap_libraries(0);
    // A linker may give functions with the same code one address, so the name decides.
    let wrapper = |real, name: &dyn Fn() -> &'static CStr| {
        wrapper_for(real)?;
        let definitions = elf::link_maps().filter_map(|map| map.symbols().find_function(name()));
        let mut addresses = definitions.filter(|found| !found.is_indirect()).map(|found| found.address());
        addresses.find(|&address| real_behind(address) == Some(real))
    };
    // SAFETY: nothing can be unloaded yet, and a wrapper calls the original.
    let rebind = |map| unsafe { elf::rebind(map, wrapper) };
    if loaded().next().is_some() && elf::link_maps().try_for_each(rebind).is_err() {
        process::mark(BlindSpot::UnwrappedDriver);
    }
}

/// Wraps the functions of the objects that have been loaded since. For all references to them to be seen, it must
/// be called while the loader is between mapping them and binding them.
#[cold]
#[inline(never)]
pub fn notice_libraries() {
    if process::current().is_none() {
        return;
    }
    elf::with_new_objects(&SEEN_LOADS, |old_count| {
        for library in loaded() {
            let is_it = |(index, map)| library.is(map) && (index < old_count || library.is_wrapped(map));
            if !elf::link_maps().enumerate().any(is_it) {
                wrappers::release(library);
                library.map.store(ptr::null_mut(), Release);
            }
        }
        wrap_libraries(old_count);
    });
}

fn wrap_libraries(skipped: usize) {
    // A function in the executable is called directly, whatever its symbol says.
    for map in elf::link_maps().skip(skipped).filter(|map| !map.name().is_empty()) {
        let symbols = map.symbols();
        if apis::interfaces().filter(|interface| wrap_library(map, &symbols, interface).is_err()).count() != 0
        {
            process::mark(BlindSpot::UnwrappedDriver);
        }
    }
}

/// The API of which `object` is a part, if any.
pub fn driver_in(object: &Object) -> Option<Api> {
    let range = object.range();
    let inside = loaded().filter(|library| range.contains(library.inner_address.load(Relaxed)));
    inside.filter_map(Library::interface).find(|interface| interface.is_driver).map(|interface| interface.api)
}

fn loaded() -> impl Iterator<Item = &'static Library> {
    LIBRARIES.iter().filter(|library| !library.map.load(Acquire).is_null())
}

fn definitions(
    symbols: &SymbolTable,
    interface: &'static Interface,
) -> impl Iterator<Item = (&'static Function, Definition)> {
    let likely = interface.functions.iter().filter(|function| symbols.may_define(function.hash));
    likely.filter_map(|function| Some((function, symbols.find_function(function.name)?)))
}

/// Why a library's functions could not all be wrapped.
enum WrapError {
    /// `memline attach` could not take the wrappers out again, since programs keep the addresses that a driver gives them.
    Attached,
    TooManyLibraries,
    TooManyFunctions,
    /// An indirect function's resolver cannot run before its library is bound.
    IndirectFunction,
    /// The library's symbol table cannot be made writable.
    Unwritable,
}

fn wrap_library(
    map: &'static LinkMap,
    symbols: &SymbolTable,
    interface: &'static Interface,
) -> Result<(), WrapError> {
    if definitions(symbols, interface).next().is_none() {
        return Ok(());
    }
    (!elf::runtime().is_injected).then_some(()).ok_or(WrapError::Attached)?;
    let library = Library::enter(map, interface).ok_or(WrapError::TooManyLibraries)?;
    let wrap = |function, definition: Definition| {
        let real =
            (!definition.is_indirect()).then(|| definition.address()).ok_or(WrapError::IndirectFunction)?;
        if real_behind(real).is_some() {
            return Ok(());
        }
        let wrapper = wrappers::bind(real, function, library).ok_or(WrapError::TooManyFunctions)?;
        // SAFETY: nothing is unloaded while the list is locked, and the wrapper calls the original.
        unsafe { elf::redirect(definition, wrapper) }.map_err(|_| WrapError::Unwritable)
    };
    definitions(symbols, interface).try_for_each(|(function, definition)| {
        let mut buffer = [0; MAX_NAME_BYTES];
        let successor = function
            .successor(&mut buffer)
            .filter(|&name| interface.is_driver && apis::named(interface.api, name).is_none());
        if let Some(definition) = successor.and_then(|name| symbols.find_function(name)) {
            wrap(&apis::UNKNOWN_VERSION, definition)?;
        }
        wrap(function, definition)
    })
}

impl Library {
    fn enter(map: &'static LinkMap, interface: &'static Interface) -> Option<&'static Self> {
        let interface = ptr::from_ref(interface).cast_mut();
        loaded().find(|library| library.is(map) && library.interface.load(Relaxed) == interface).or_else(
            || {
                let library = LIBRARIES.iter().find(|library| library.map.load(Relaxed).is_null())?;
                library.inner_address.store(map.inner_address(), Relaxed);
                library.interface.store(interface, Relaxed);
                library.map.store(ptr::from_ref(map).cast_mut(), Release);
                Some(library)
            },
        )
    }

    fn is(&self, map: &LinkMap) -> bool {
        ptr::eq(self.map.load(Relaxed), map) && self.inner_address.load(Relaxed) == map.inner_address()
    }

    /// A library that is unloaded and loaded again often has the same addresses, and a fresh symbol table.
    fn is_wrapped(&self, map: &'static LinkMap) -> bool {
        let is_wrapper = |(_, definition): (_, Definition)| {
            !definition.is_indirect() && real_behind(definition.address()).is_some()
        };
        self.interface().is_some_and(|interface| definitions(&map.symbols(), interface).any(is_wrapper))
    }

    fn interface(&self) -> Option<&'static Interface> {
        // SAFETY: only references to statics are stored there.
        unsafe { self.interface.load(Relaxed).as_ref() }
    }

    /// Its API.
    pub fn api(&self) -> Api {
        self.interface().map_or(Api::Cuda, |interface| interface.api)
    }

    /// Its function `name`. One that only wraps another library leaves most functions to that.
    ///
    /// # Safety
    /// It must be loaded, as it is during a call to it.
    pub unsafe fn function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: passed on to the caller.
        unsafe { self.own_function(name) }.or_else(|| elf::first_definition(name))
    }

    /// Its function `name`, if it defines that itself.
    ///
    /// # Safety
    /// It must be loaded, as it is during a call to it.
    pub unsafe fn own_function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the loader keeps the map for as long as the library.
        Some(unsafe { self.map.load(Acquire).as_ref() }?.symbols().find_function(name)?.address())
    }

    /// What to give the program in place of `address`, which this library has said is `function`.
    pub fn wrap(&'static self, address: usize, function: &'static Function) -> usize {
        let real = real_behind(address).unwrap_or(address);
        let is_unknown = |(_, known): &(_, &Function)| ptr::eq(*known, &apis::UNKNOWN_VERSION);
        let wrapper = elf::with_list_locked(|_| match wrapper_for(real).filter(is_unknown) {
            Some((wrapper, _)) => Some(wrapper),
            None => wrappers::bind(real, function, self),
        });
        wrapper.flatten().unwrap_or_else(|| {
            process::mark(BlindSpot::UnwrappedDriver);
            address
        })
    }
}
