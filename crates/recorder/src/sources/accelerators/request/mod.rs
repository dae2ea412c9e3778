//! One call of the program's to an accelerator's API: reading it, making it, and asking the driver about it.

mod counting;

use core::ffi::CStr;

use memline_layout::Api;

use super::apis::Function;
use super::entry::Library;
use crate::os::arch::{ARGUMENT_REGISTERS, Call, Caller, Decision, PASSES_STRUCTURES_BY_ADDRESS, Then};
use crate::os::sys;
use crate::tracker::process::Process;
use crate::tracker::thread;

/// `clCreateImage3D` has the most. No function takes a floating-point number, and each ignores any extra words.
const MAX_ARGUMENTS: usize = 10;

/// A type for which any bytes are a value.
///
/// # Safety
/// Every pattern of bytes must be a valid value of the type.
pub unsafe trait Plain: Copy + Default {}

// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: an array has no bytes but its elements'.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] where Self: Default {}

/// A call in progress.
pub struct Request<'a> {
    call: &'a Call,
    real: usize,
    library: &'static Library,
    process: &'static Process,
}

/// Calls a function of a library.
///
/// # Safety
/// The words must begin with valid arguments for it.
unsafe fn call_function(function: usize, [a, b, c, d, e, f, g, h, i, j]: [u64; MAX_ARGUMENTS]) -> u64 {
    type Any = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: passed on to the caller.
    unsafe { core::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, g, h, i, j) }
}

/// Calls a function of a driver, whose own calls to any API are not counted.
///
/// # Safety
/// The words must begin with valid arguments for it.
unsafe fn call_driver(function: usize, words: [u64; MAX_ARGUMENTS]) -> u64 {
    let in_driver = &thread::current().is_in_driver;
    let outer = in_driver.replace(true);
    // SAFETY: passed on to the caller.
    let result = unsafe { call_function(function, words) };
    in_driver.set(outer);
    result
}

fn finished(result: u64) -> Decision {
    Decision(result as usize, Then::Return)
}

impl<'a> Request<'a> {
    /// # Safety
    /// `call` must be the program's own call of `real`, a function that `library` has given it.
    pub unsafe fn new(
        call: &'a Call,
        real: usize,
        library: &'static Library,
        process: &'static Process,
    ) -> Self {
        Self { call, real, library, process }
    }

    /// The API.
    pub fn api(&self) -> Api {
        self.library.api()
    }

    /// The program's frame.
    pub fn caller(&self) -> Caller {
        self.call.caller
    }

    /// The word of argument number `index`. Of an `int`, only the low half means anything.
    pub fn argument(&self, index: usize) -> u64 {
        match index.checked_sub(ARGUMENT_REGISTERS) {
            None => self.call.arguments[index] as u64,
            Some(_) if index >= MAX_ARGUMENTS => 0,
            // SAFETY: a few words into the frames of the callers, which are on the stack.
            Some(word) => unsafe { *(self.call.caller.sp() as *const u64).add(word) },
        }
    }

    /// Argument number `index`, which is the call's only structure and has over two words, and the two arguments after it.
    ///
    /// # Safety
    /// The function must take a structure of `WORDS` words there.
    pub unsafe fn structure<const WORDS: usize>(&self, index: usize) -> ([u64; WORDS], [u64; 2]) {
        const { assert!(PASSES_STRUCTURES_BY_ADDRESS || ARGUMENT_REGISTERS + WORDS <= MAX_ARGUMENTS) };
        let (words, next) = match PASSES_STRUCTURES_BY_ADDRESS {
            // SAFETY: the caller's code has made the copy, whatever else is wrong with the call.
            true => (unsafe { *(self.argument(index) as *const [u64; WORDS]) }, index + 1),
            false => (core::array::from_fn(|word| self.argument(ARGUMENT_REGISTERS + word)), index),
        };
        (words, [next, next + 1].map(|index| self.argument(index)))
    }

    /// What is at `address`, if that can be read: the driver may refuse a call before it looks at a bad pointer.
    pub fn read<T: Plain>(&self, address: u64) -> Option<T> {
        let last = address.checked_add(size_of::<T>() as u64 - 1)?;
        let is_readable = |address: u64| address >= 8 && sys::is_readable(address as usize & !7);
        // SAFETY: the value is smaller than a page, and both its ends can be read.
        (is_readable(address) && is_readable(last)).then(|| unsafe { (address as *const T).read_unaligned() })
    }

    /// The word that argument `index` points to.
    pub fn output(&self, index: usize) -> Option<u64> {
        self.read(self.argument(index))
    }

    /// The name that argument `index` points to.
    ///
    /// # Safety
    /// The argument must be a C string, if it can be read at all.
    pub unsafe fn text(&self, index: usize) -> Option<&CStr> {
        let address = self.argument(index) as usize;
        // SAFETY: the caller vouches for the string, which outlives the call.
        (address >= 8 && sys::is_readable(address & !7)).then(|| unsafe { CStr::from_ptr(address as _) })
    }

    /// Leaves the call to the real function, with no frame of ours.
    pub fn pass(&self) -> Decision {
        Decision(self.real, Then::Jump)
    }

    /// Makes the call.
    pub fn forward(&self) -> u64 {
        // SAFETY: the program's own arguments.
        unsafe { call_driver(self.real, core::array::from_fn(|index| self.argument(index))) }
    }

    /// Makes a call to a library that is no driver. Its calls to a driver are counted.
    pub fn relay(&self) -> Decision {
        // SAFETY: the program's own arguments.
        finished(unsafe { call_function(self.real, core::array::from_fn(|index| self.argument(index))) })
    }

    /// Makes a call whose argument `index` is an optional place for its error, and returns that too.
    pub fn forward_with_error(&self, index: usize) -> (u64, i32) {
        let (mut words, mut own) = (core::array::from_fn(|index| self.argument(index)), 0i32);
        if words[index] == 0 {
            words[index] = &raw mut own as u64;
        }
        // SAFETY: the program's own arguments, but for a place that outlives the call.
        let result = unsafe { call_driver(self.real, words) };
        (result, if result == 0 { self.read::<u32>(words[index]).unwrap_or(0) as i32 } else { 0 })
    }

    /// Makes a call that returns a status, and does `work` if it succeeded.
    pub fn then<T>(&self, work: impl FnOnce() -> T) -> Decision {
        let status = self.forward();
        if status as i32 == 0 {
            work();
        }
        finished(status)
    }

    /// Calls another function of the library, and says whether that is there and returned 0.
    ///
    /// # Safety
    /// The arguments must be valid for it.
    pub unsafe fn ask<const N: usize>(&self, name: &CStr, arguments: [u64; N]) -> bool {
        let words = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: the library is being called, and the caller vouches for the rest.
        unsafe {
            self.library.function(name).is_some_and(|function| call_driver(function, words) as i32 == 0)
        }
    }

    /// Calls another function of the library for an answer. `arguments` is given the address for that.
    ///
    /// # Safety
    /// The arguments must be valid for the function, and the answer must be no larger than a `T`.
    pub unsafe fn query<T: Plain, const N: usize>(
        &self,
        name: &CStr,
        arguments: impl FnOnce(u64) -> [u64; N],
    ) -> Option<T> {
        let mut answer = T::default();
        // SAFETY: passed on to the caller.
        unsafe { self.ask(name, arguments(&raw mut answer as u64)) }.then_some(answer)
    }

    /// A wrapper for `address`, which a look-up has given for `function`. Null stays null.
    pub fn wrap(&self, address: u64, function: &'static Function) -> u64 {
        if address == 0 { 0 } else { self.library.wrap(address as usize, function) as u64 }
    }

    /// Replaces the pointer to `function` that is at `address` with one to its wrapper.
    ///
    /// # Safety
    /// The word must be one that the driver has been given to write.
    pub unsafe fn wrap_at(&self, address: u64, function: &'static Function) {
        if let Some(real) = self.read(address) {
            // SAFETY: passed on to the caller.
            unsafe { (address as *mut u64).write_unaligned(self.wrap(real, function)) };
        }
    }

    /// Whether the library that is being called has a function `name` of its own.
    pub fn library_defines(&self, name: &CStr) -> bool {
        // SAFETY: the library is being called.
        unsafe { self.library.own_function(name) }.is_some()
    }
}
