//! The CPython that the process has loaded, and the way from a thread to its innermost frame.

use core::ffi::{CStr, c_int};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, fence};

use memline_layout::Record;
use memline_unwind::python::Layout;

use super::{freed_code, word};
use crate::elf::{self, AddressRange, LinkMap, Object};
use crate::tracker::memory::Memory;

/// From this version the thread's state is in thread-local storage, whose first use in a library may allocate.
const FIRST_WITH_TLS: u8 = 15;
/// The low byte of the version of a release, but for its serial number.
const FINAL_RELEASE: u64 = 0xf0;

/// The interpreter, or null. A forked child inherits it.
static CURRENT: AtomicPtr<Interpreter> = AtomicPtr::new(ptr::null_mut());

/// A loaded CPython.
pub struct Interpreter {
    /// The addresses of its object.
    pub range: AddressRange,
    /// How to read its frames, if that is known.
    reader: Option<Reader>,
    /// Whether it has been on a stack, and so has been relocated.
    has_run: AtomicBool,
    /// Whether its code objects have turned out to have the expected size.
    is_readable: AtomicBool,
}

/// What reading an interpreter's frames takes.
pub struct Reader {
    pub layout: Layout,
    /// The 11 of version 3.11.
    pub minor_version: u8,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
    /// `PyGILState_GetThisThreadState`, which takes no lock.
    thread_state: unsafe extern "C" fn() -> u64,
    /// `Py_IsFinalizing`.
    is_finalizing: unsafe extern "C" fn() -> c_int,
}

/// The interpreter, if one is loaded.
#[inline(always)]
pub fn current() -> Option<&'static Interpreter> {
    // SAFETY: only complete values are stored there, and they are never unmapped.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Whether `address` is in the file that has the interpreter.
pub fn is_in_interpreter(address: u64) -> bool {
    current().is_some_and(|interpreter| interpreter.range.contains(address))
}

/// Forgets the interpreter if it has been unloaded.
pub fn notice_unloads() {
    let is_loaded = |it: &Interpreter| {
        Object::containing(it.range.start).is_some_and(|object| object.range().end == it.range.end)
    };
    if current().is_some_and(|it| it.has_run.load(Relaxed) && !is_loaded(it)) {
        CURRENT.store(ptr::null_mut(), Release);
    }
}

/// Forgets the interpreter, and takes the hook out of it.
pub fn forget() {
    notice_unloads();
    if let Some(reader) = current().and_then(Interpreter::reader) {
        // SAFETY: that is the slot, and the interpreter is loaded.
        unsafe { freed_code::unhook(reader.code_type + reader.layout.type_dealloc()) };
    }
    CURRENT.store(ptr::null_mut(), Release);
}

/// Takes note of the first object that has CPython. It may not be relocated yet.
pub fn notice(map: &'static LinkMap, memory: &'static Memory) -> Option<()> {
    let evaluate = map.symbols().find_function(c"PyEval_EvalFrameEx")?;
    notice_unloads();
    // An extension that is linked with libpython brings a second copy, to which nothing is bound.
    current().is_none_or(|it| Object::by_iteration(it.range.start).is_none()).then_some(())?;
    let range = Object::by_iteration(evaluate.address() as u64)?.range();
    let (has_run, is_readable) = Default::default();
    let interpreter = memory.keep(Interpreter { range, reader: Reader::of(map), has_run, is_readable })?;
    CURRENT.store(ptr::from_ref(interpreter).cast_mut(), Release);
    Some(())
}

impl Interpreter {
    /// Whether it has been on a stack.
    pub fn has_run(&self) -> bool {
        self.has_run.load(Acquire)
    }

    /// Prepares for reading, once the interpreter is on a stack. Returns what to log if its frames cannot be read.
    #[cold]
    pub fn note_run(&self) -> Option<Record<'static>> {
        let is_as_expected = |reader: &&Reader| {
            // SAFETY: a type object is larger than that in every build.
            unsafe { word(reader.code_type + reader.layout.type_basic_size()) == reader.layout.code_bytes }
        };
        let reader = self.reader.as_ref().filter(is_as_expected);
        if let Some(reader) = reader {
            // SAFETY: that is the slot, and the loader has filled it in.
            unsafe { freed_code::hook(reader.code_type + reader.layout.type_dealloc()) };
        }
        self.is_readable.store(reader.is_some(), Release);
        self.has_run.store(true, Release);
        reader.is_none().then_some(Record::Python { minor_version: 0 })
    }

    /// How to read its frames, if it has run and they can be read.
    #[inline(always)]
    pub fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref().filter(|_| self.is_readable.load(Acquire))
    }
}

impl Reader {
    fn of(map: &'static LinkMap) -> Option<Self> {
        let symbols = map.symbols();
        let address = |name: &CStr| symbols.find(name).map(|found| found.address());
        address(c"_PyEval_EvalFrameDefault")?;
        let minor = match address(c"Py_Version") {
            // SAFETY: it is a constant `unsigned long`.
            Some(version) => Some(unsafe { word(version as u64) })
                .filter(|version| version >> 24 == 3 && version & FINAL_RELEASE == FINAL_RELEASE)
                .map(|version| (version >> 16) as u8)?,
            // These functions came with those versions.
            None => {
                [(c"PyIter_Send", 10), (c"PyFrame_GetCode", 9)].iter().find(|it| address(it.0).is_some())?.1
            }
        };
        (minor < FIRST_WITH_TLS || map.name().is_empty()).then_some(())?;
        // An executable that refers to the type has the copy that is used.
        let code_type = elf::link_maps().find_map(|map| map.symbols().find(c"PyCode_Type"))?.address() as u64;
        let layout = Layout::of(minor, address(c"_Py_DecRefShared").is_some())?;
        let thread_state = address(c"PyGILState_GetThisThreadState")?;
        let is_finalizing = address(c"Py_IsFinalizing").or_else(|| address(c"_Py_IsFinalizing"))?;
        // SAFETY: those are their types.
        Some(unsafe {
            Self {
                layout,
                minor_version: minor,
                code_type,
                thread_state: core::mem::transmute::<usize, unsafe extern "C" fn() -> u64>(thread_state),
                is_finalizing: core::mem::transmute::<usize, unsafe extern "C" fn() -> c_int>(is_finalizing),
            }
        })
    }

    /// The address of the calling thread's innermost frame, if it has one.
    ///
    /// # Safety
    /// No signal may have interrupted the interpreter. `is_attached` may only be true if the thread may run Python code.
    #[inline(always)]
    pub unsafe fn innermost_frame(&self, is_attached: bool) -> Option<u64> {
        // Shutting down frees the states of the threads that are left, but not their frames. So a pointer is sound if it was
        // read before that began.
        let if_sound = |pointer: u64| {
            fence(Acquire);
            // SAFETY: the function only reads a global.
            (pointer != 0 && (is_attached || unsafe { (self.is_finalizing)() } == 0)).then_some(pointer)
        };
        // SAFETY: the function may be called at any time, and each pointer has been found sound.
        unsafe {
            let first = if_sound(word(if_sound((self.thread_state)())? + self.layout.thread_frame))?;
            self.layout
                .cframe_frame
                .map_or(Some(first), |offset| Some(word(first + offset)).filter(|&frame| frame != 0))
        }
    }
}
