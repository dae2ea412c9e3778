//! The functions that NVTX calls once a tool has been injected, as `nvtxDetail/nvtxTypes.h` declares them.

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::Annotation::Nvtx;

use super::text;
use crate::observers::annotations::Range;
use crate::observers::labels::Label;
use crate::tracker::process;

/// `NVTX_ETID_CALLBACKS`.
const CALLBACKS: u32 = 1;
/// `NVTX_CB_MODULE_CORE` and `NVTX_CB_MODULE_CORE2`.
const MODULES: [c_int; 2] = [1, 5];
/// `NVTX_NO_PUSH_POP_TRACKING`, which the program also gets without a tool.
const NO_LEVEL: c_int = -2;
/// A name that has a domain, or was given in wide characters, is cut to this.
const MAX_BUILT_BYTES: usize = 256;

/// What a handle of a domain or of a registered string points to.
type Handle = Option<&'static &'static [u8]>;
type Wide = *const u32;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub(super) struct Callbacks {
    _size: usize,
    function_table: unsafe extern "C" fn(c_int, &mut *const *mut usize, &mut c_uint) -> c_int,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    _others: [u64; 4],
    message_type: c_int,
    message: usize,
}

/// Puts the recorder's functions in the tables of one copy of NVTX. Returns 0 if that has none.
pub(super) unsafe extern "C" fn initialize(
    export_table: unsafe extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> c_int {
    // Each with its `NVTX_CBID_` number.
    let functions: [&[(c_uint, *const ())]; 2] = [
        &[
            (4, start_event as _),
            (5, start_narrow as _),
            (6, start_wide as _),
            (7, end as _),
            (8, push_event as _),
            (9, push_narrow as _),
            (10, push_wide as _),
            (11, pop as _),
        ],
        &[
            (2, start_in as _),
            (3, end_in as _),
            (4, push_in as _),
            (5, pop_in as _),
            (10, register_narrow as _),
            (11, register_wide as _),
            (12, create_narrow as _),
            (13, create_wide as _),
        ],
    ];
    // SAFETY: NVTX passes its own function, and each table that it gives has `count` pointers to its variables, or nulls.
    unsafe {
        let Some(callbacks) = export_table(CALLBACKS) else { return 0 };
        for (module, functions) in MODULES.into_iter().zip(functions) {
            let (mut table, mut count) = (core::ptr::null(), 0);
            (callbacks.function_table)(module, &mut table, &mut count);
            for &(id, function) in functions.iter().filter(|(id, _)| *id < count) {
                if let Some(variable) = table.add(id as usize).read().as_mut() {
                    *variable = function as usize;
                }
            }
        }
    }
    1
}

/// A name, in one of the forms that NVTX takes. Its pointer is null, or points to a string that lasts for the call.
#[derive(Clone, Copy)]
enum Name {
    Narrow(*const c_char),
    Wide(Wide),
    Registered(Handle),
}

impl Name {
    fn of(attributes: Option<&Attributes>) -> Self {
        match attributes {
            Some(&Attributes { message_type: 1, message, .. }) => Self::Narrow(message as _),
            Some(&Attributes { message_type: 2, message, .. }) => Self::Wide(message as _),
            Some(&Attributes { message_type: 3, message, .. }) => {
                // SAFETY: such a message is a handle that `keep` has made, or null.
                Self::Registered(unsafe { (message as *const &[u8]).as_ref() })
            }
            _ => Self::Registered(None),
        }
    }

    /// Gives `work` the name as UTF-8, after the name of its `domain` and a colon.
    fn with_text<T>(self, domain: Handle, work: impl FnOnce(&[u8]) -> T) -> T {
        let (narrow, wide) = match self {
            // SAFETY: the program has passed a C string.
            Self::Narrow(pointer) => (unsafe { text(pointer) }, core::ptr::null()),
            Self::Wide(pointer) => (&b""[..], pointer),
            Self::Registered(handle) => (handle.copied().unwrap_or_default(), core::ptr::null()),
        };
        if domain.is_none() && wide.is_null() {
            return work(narrow);
        }
        let (mut buffer, mut length) = ([0; MAX_BUILT_BYTES], 0);
        let mut append = |piece: &[u8]| {
            buffer.get_mut(length..length + piece.len())?.copy_from_slice(piece);
            length += piece.len();
            Some(())
        };
        let pieces = domain.into_iter().flat_map(|domain| [*domain, b":"]).chain([narrow]);
        let characters = pieces.flat_map(<[u8]>::utf8_chunks).flat_map(|chunk| chunk.valid().chars());
        // SAFETY: the program has passed a wide string, and reading stops at its end.
        let points = (0..)
            .map_while(|index| (!wide.is_null()).then(|| unsafe { *wide.add(index) }).filter(|&it| it != 0));
        characters
            .chain(points.filter_map(char::from_u32))
            .try_for_each(|it| append(it.encode_utf8(&mut [0; 4]).as_bytes()));
        work(&buffer[..length])
    }

    /// A handle that lasts, in a forked child too.
    fn keep(self) -> Handle {
        let memory = process::current()?.memory;
        self.with_text(None, |name| memory.keep(memory.keep_bytes(name)?))
    }

    fn push(self, domain: Handle) -> c_int {
        self.with_text(domain, |name| pushed(domain).begin(name));
        NO_LEVEL
    }

    fn start(self, domain: Handle) -> u64 {
        static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = LAST_NUMBER.fetch_add(1, Relaxed) + 1;
        self.with_text(domain, |name| Range::Numbered(Nvtx, number).begin(name));
        number
    }
}

/// The stack of ranges of `domain`. Each copy of NVTX makes its own handle for a domain, so the name decides.
fn pushed(domain: Handle) -> Range {
    Range::Pushed(Nvtx, domain.map_or(0, |name| Label::new(name).fingerprint))
}

extern "C" fn start_event(attributes: Option<&Attributes>) -> u64 {
    Name::of(attributes).start(None)
}

unsafe extern "C" fn start_narrow(name: *const c_char) -> u64 {
    Name::Narrow(name).start(None)
}

unsafe extern "C" fn start_wide(name: Wide) -> u64 {
    Name::Wide(name).start(None)
}

extern "C" fn start_in(domain: Handle, attributes: Option<&Attributes>) -> u64 {
    Name::of(attributes).start(domain)
}

extern "C" fn end(number: u64) {
    Range::Numbered(Nvtx, number).end();
}

extern "C" fn end_in(_domain: Handle, number: u64) {
    end(number);
}

extern "C" fn push_event(attributes: Option<&Attributes>) -> c_int {
    Name::of(attributes).push(None)
}

unsafe extern "C" fn push_narrow(name: *const c_char) -> c_int {
    Name::Narrow(name).push(None)
}

unsafe extern "C" fn push_wide(name: Wide) -> c_int {
    Name::Wide(name).push(None)
}

extern "C" fn push_in(domain: Handle, attributes: Option<&Attributes>) -> c_int {
    Name::of(attributes).push(domain)
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    pushed(domain).end();
    NO_LEVEL
}

unsafe extern "C" fn register_narrow(_domain: Handle, name: *const c_char) -> Handle {
    Name::Narrow(name).keep()
}

unsafe extern "C" fn register_wide(_domain: Handle, name: Wide) -> Handle {
    Name::Wide(name).keep()
}

unsafe extern "C" fn create_narrow(name: *const c_char) -> Handle {
    Name::Narrow(name).keep()
}

unsafe extern "C" fn create_wide(name: Wide) -> Handle {
    Name::Wide(name).keep()
}
