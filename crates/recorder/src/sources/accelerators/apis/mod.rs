//! What each API's calls mean: a table of functions for each, with a rule for each function.

mod arrays;
mod cuda;
mod cuda_and_hip;
mod hip;
mod level_zero;
mod opencl;
mod roctx;
mod torch;

use core::ffi::CStr;

use memline_layout::{Annotation, Api, BlindSpot};

use super::request::Request;
use crate::elf;
use crate::observers::annotations;
use crate::os::arch::Decision;

const PER_THREAD_SUFFIX: &[u8] = b"_ptsz";

/// A function of an API.
pub struct Function {
    /// The name that a library exports it by.
    pub name: &'static CStr,
    /// The hash of the name in a symbol table.
    pub hash: u32,
    /// The first version of CUDA for which a look-up of the name without its suffixes gives this function.
    since: u32,
    /// Makes the call, and counts it.
    pub rule: fn(&Request) -> Decision,
}

const fn row(name: &'static CStr, rule: fn(&Request) -> Decision) -> Function {
    Function { name, hash: elf::symbol_hash(name), since: 0, rule }
}

/// A later version of a function in a table. Its arguments may have changed.
pub static UNKNOWN_VERSION: Function = row(c"", unfollowed);

/// The rule for a call that allocates or frees in a way that we cannot count.
fn unfollowed(request: &Request) -> Decision {
    request.mark(BlindSpot::UnfollowedCall);
    request.pass()
}

/// Functions that a library may define.
pub struct Interface {
    /// The API that they belong to, or are used with.
    pub api: Api,
    /// Whether such a library is that API's loader, driver or layer.
    pub is_driver: bool,
    /// Their rows.
    pub functions: &'static [Function],
}

/// The interfaces whose functions are wrapped in this run.
pub fn interfaces() -> impl Iterator<Item = &'static Interface> {
    const fn driver(api: Api) -> Interface {
        Interface { api, is_driver: true, functions: functions(api) }
    }
    static DRIVERS: [Interface; 4] =
        [driver(Api::Cuda), driver(Api::Hip), driver(Api::LevelZero), driver(Api::OpenCl)];
    static TORCH: Interface = Interface { api: Api::Cuda, is_driver: false, functions: torch::FUNCTIONS };
    static ROCTX: Interface = Interface { api: Api::Hip, is_driver: false, functions: roctx::FUNCTIONS };
    DRIVERS.iter().chain([&TORCH]).chain(annotations::is_wanted(Annotation::Roctx).then_some(&ROCTX))
}

/// The table of `api`.
const fn functions(api: Api) -> &'static [Function] {
    match api {
        Api::Cuda => cuda::FUNCTIONS,
        Api::Hip => hip::FUNCTIONS,
        Api::LevelZero => level_zero::FUNCTIONS,
        Api::OpenCl => opencl::FUNCTIONS,
    }
}

/// The function that is exported as `name`.
pub fn named(api: Api, name: &CStr) -> Option<&'static Function> {
    functions(api).iter().find(|function| function.name == name)
}

/// The function that an API's own look-up means by `name`, for a program built against `version`.
fn looked_up(api: Api, name: &CStr, version: u32, per_thread: bool) -> Option<&'static Function> {
    let forms = functions(api).iter().filter(|function| function.parts().0 == name.to_bytes());
    forms
        .filter(|function| function.since <= version && (per_thread || function.parts().2.is_empty()))
        .max_by_key(|function| (function.since, function.parts().2.len()))
        .or_else(|| named(api, name))
}

impl Function {
    const fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    /// Splits `cuName_v2_ptsz` into the name, the version's digit and the last suffix.
    fn parts(&self) -> (&'static [u8], u8, &'static [u8]) {
        let name = self.name.to_bytes();
        let (name, suffix) = name.split_at(name.strip_suffix(PER_THREAD_SUFFIX).unwrap_or(name).len());
        match name {
            [base @ .., b'_', b'v', digit] => (base, *digit, suffix),
            _ => (name, b'1', suffix),
        }
    }

    /// The name that its next version would have.
    pub fn successor<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a CStr> {
        let (base, digit, suffix) = self.parts();
        let mut rest = &mut *buffer;
        for piece in [base, b"_v", &[digit + 1], suffix, &[0]] {
            rest.split_off_mut(..piece.len())?.copy_from_slice(piece);
        }
        CStr::from_bytes_until_nul(buffer).ok()
    }
}
