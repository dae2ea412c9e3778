//! The variables that carry the recorder into the programs that this one starts.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use memline_layout::control::{CONTROL_FILE, Control, Settings};
use memline_process::environment::{ADDED, LAUNCHER_VARIABLES, LIVE, PRELOAD, after_first, value};
use rustix::fs::{self, Access};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::elf::{self, AddressRange};
use crate::os::pages::{Pages, Text};
use crate::os::{arch, sys};

/// A null-terminated array of C strings, or null for an empty one.
pub type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: Strings;
}

/// Copies of the live directory's path and of its settings. Programs overwrite their environment to retitle
/// themselves, and the control block's file may be truncated.
struct Directory {
    known: AtomicBool,
    path: UnsafeCell<[u8; libc::PATH_MAX as usize]>,
    settings: UnsafeCell<Option<Settings>>,
}

// SAFETY: the cells are written by the one thread that starts a recording, and then only read.
unsafe impl Sync for Directory {}

static DIRECTORY: Directory = Directory {
    known: AtomicBool::new(false),
    path: UnsafeCell::new([0; _]),
    settings: UnsafeCell::new(None),
};
/// The mapped control block, or null.
static CONTROL: AtomicPtr<Control<AtomicU64>> = AtomicPtr::new(ptr::null_mut());

/// The program's environment.
pub fn current() -> Strings {
    // SAFETY: a plain read, as racy as `getenv`.
    unsafe { environ }
}

/// The environment that the program started with, for use before the C library has set `environ`.
fn initial() -> Strings {
    // SAFETY: the loader points this at `argc`, which the arguments and a null pointer follow.
    unsafe {
        let count = crate::elf::initial_stack_pointer() as *const usize;
        count.add(*count + 2).cast()
    }
}

fn current_or_initial() -> Strings {
    if current().is_null() { initial() } else { current() }
}

/// Whether the program is setuid or the like. It may be linked with this library, and its user must not
/// choose the files that it writes.
fn is_privileged() -> bool {
    // SAFETY: any type may be asked for.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The path in the variable `name`, to be used at once. `is_first_call` says that `environ` may not be set yet.
pub fn path_in(name: &str, is_first_call: bool) -> Option<&'static [u8]> {
    // SAFETY: the C library's own array, or the kernel's.
    unsafe { get(if is_first_call { current_or_initial() } else { current() }, name) }
        .filter(|path| !path.is_empty() && !is_privileged())
}

/// The entries of `strings`.
///
/// # Safety
/// `strings` must be valid for as long as the entries are used.
pub unsafe fn entries<'a>(strings: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: the caller vouches for the array, and the walk stops at its terminator.
    (0..).map_while(move |index| unsafe {
        let entry = *strings.as_ref().map(|_| &*strings.add(index))?;
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    })
}

/// The value of `name` in `strings`. Of several entries the last counts, as for the loader.
///
/// # Safety
/// As for [`entries`].
pub unsafe fn get<'a>(strings: Strings, name: &str) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { entries(strings) }.filter_map(|entry| value(entry.to_bytes(), name)).last()
}

/// Takes note of where the environment says that live files go. Only the thread that is starting the first image may call this.
pub fn remember_live_directory() {
    // SAFETY: both arrays are the C library's.
    let find =
        |strings| unsafe { get(strings, LIVE).or_else(|| get(strings, ADDED)) }.filter(|_| !is_privileged());
    find(current()).or_else(|| find(initial())).into_iter().for_each(use_live_directory);
}

/// Has live files go to `directory`. Only the thread that is starting a recording may call this.
pub(super) fn use_live_directory(directory: &[u8]) {
    // SAFETY: nothing reads the cells until `known` is set. A path that was read in an earlier session is only used in calls
    // that fail if it has changed, and its last byte is always 0.
    unsafe {
        if let Some((end, path)) =
            (&mut *DIRECTORY.path.get()).get_mut(..=directory.len()).and_then(<[u8]>::split_last_mut)
        {
            path.copy_from_slice(directory);
            *end = 0;
            *DIRECTORY.settings.get() = open_control(directory);
            DIRECTORY.known.store(true, Release);
        }
    }
}

/// Has this process make no more live files, and give the recorder to no program.
pub(super) fn forget_live_directory() {
    DIRECTORY.known.store(false, Release);
    CONTROL.store(ptr::null_mut(), Release);
}

/// Maps the control block of the live `directory`, and returns its settings.
fn open_control(directory: &[u8]) -> Option<Settings> {
    let mut path = Text::for_path()?;
    path.push(&[directory, b"/", CONTROL_FILE.as_bytes()]).ok()?;
    let (file, mut bytes) = (sys::open_to_read(path.as_c_str())?, [0; Control::BYTES]);
    // Unlike a load from the mapping, a read cannot fault. A short one leaves the block without its last word.
    sys::read_all(&file, &mut bytes)?;
    let settings = Control::from_bytes(&bytes).settings()?;
    // SAFETY: a new mapping at an address of the kernel's choice affects nothing else.
    let page =
        unsafe { mm::mmap(ptr::null_mut(), Control::BYTES, ProtFlags::READ, MapFlags::SHARED, &file, 0) };
    CONTROL.store(page.ok()?.cast(), Release);
    Some(settings)
}

/// The control block, for one `Relaxed` load at once: the page is read-only, and it faults if its file is truncated.
/// Ruling that out takes a system call, so this is for slow paths.
pub fn control() -> Option<&'static Control<AtomicU64>> {
    // SAFETY: the page is never unmapped, and any bytes are valid atomics.
    unsafe { CONTROL.load(Acquire).as_ref() }
        .filter(|&control| sys::is_readable(ptr::from_ref(control) as usize))
}

/// Where the control block is mapped. That page is the recorder's, and not the program's.
pub fn control_range() -> Option<AddressRange> {
    let start = ptr::from_ref(control()?) as u64;
    Some(AddressRange { start, end: start + arch::page_bytes() as u64 })
}

/// Where live files go, if this program was started by `memline run`.
pub fn live_directory() -> Option<&'static CStr> {
    // SAFETY: the path is not written while it is known.
    let path = DIRECTORY.known.load(Acquire).then(|| unsafe { &*DIRECTORY.path.get() })?;
    CStr::from_bytes_until_nul(path).ok()
}

/// Whether there is a live directory that this process can no longer write to, as in a sandbox.
pub fn is_live_directory_hidden() -> bool {
    live_directory().is_some_and(|directory| {
        matches!(fs::access(directory, Access::WRITE_OK), Err(Errno::NOENT | Errno::ROFS | Errno::ACCESS))
    })
}

/// The entries that tell this process its place in a job.
pub fn launcher_variables() -> impl Iterator<Item = &'static [u8]> {
    const MAX_ENTRY_BYTES: usize = 1024;
    // SAFETY: the C library's own array, or the kernel's.
    unsafe { entries(current_or_initial()) }.map(CStr::to_bytes).filter(|entry| {
        entry.len() <= MAX_ENTRY_BYTES && LAUNCHER_VARIABLES.iter().any(|name| value(entry, name).is_some())
    })
}

/// The settings in the control block, if there was a whole one when the program started.
pub fn given_settings() -> Option<Settings> {
    // SAFETY: the settings are not written while they are known.
    DIRECTORY.known.load(Acquire).then(|| unsafe { *DIRECTORY.settings.get() })?
}

/// What `memline run` has asked for.
pub fn settings() -> Settings {
    given_settings().unwrap_or_default()
}

/// The size that `--thread-stack` asks every stack to have.
pub fn stack_size() -> Option<usize> {
    settings().stack_bytes.map(|bytes| bytes as usize)
}

/// Whether a program started with `strings` would load a recorder and know where to write.
///
/// # Safety
/// As for [`entries`].
pub unsafe fn carries_recorder(strings: Strings) -> bool {
    // SAFETY: passed on to the caller.
    let (preload, directory) =
        unsafe { (get(strings, PRELOAD), get(strings, LIVE).or_else(|| get(strings, ADDED))) };
    let leads = preload.and_then(|list| after_first(list, elf::runtime().recorder_path.to_bytes())).is_some();
    // Another directory is the work of a `memline run` inside this one, which has its own library.
    directory.is_some_and(|directory| leads || Some(directory) != live_directory().map(CStr::to_bytes))
}

/// A copy of `strings` with the recorder added, or with it taken out of the preload list. The words of
/// `trailer` follow its terminator.
///
/// # Safety
/// As for [`entries`]. The copy refers to the same strings.
pub unsafe fn rewrite(
    strings: Strings,
    with_recorder: bool,
    trailer: &[usize],
) -> Option<Pages<*const c_char>> {
    let (library, directory) = (elf::runtime().recorder_path.to_bytes(), live_directory()?.to_bytes());
    // SAFETY: passed on to the caller.
    let (old, preload) = unsafe { (entries(strings), get(strings, PRELOAD)) };
    let list: Option<[&[u8]; 3]> = match (with_recorder, preload) {
        (true, None) => Some([library, b"", b""]),
        (true, Some(others)) => Some([library, b":", others]),
        (false, None) => None,
        (false, Some(list)) => {
            after_first(list, library).map_or(Some(list), |rest| rest.get(1..)).map(|rest| [rest, b"", b""])
        }
    };

    // The two new entries are stored behind the array.
    let pointer_count = old.clone().count() + 3 + trailer.len();
    let text_bytes =
        PRELOAD.len() + library.len() + preload.map_or(0, <[u8]>::len) + ADDED.len() + directory.len() + 5;
    let mut copy = Pages::<*const c_char>::new(pointer_count + text_bytes.div_ceil(size_of::<usize>()))?;
    let (pointers, text) = copy.split_at_mut(pointer_count);
    // SAFETY: the same zeroed memory, seen as bytes.
    let mut text =
        unsafe { core::slice::from_raw_parts_mut(text.as_mut_ptr().cast::<u8>(), size_of_val(text)) };
    let mut store = |name: &str, pieces: &[&[u8]]| {
        let start = text.as_ptr().cast::<c_char>();
        for piece in [name.as_bytes(), b"="].iter().chain(pieces).chain(&[&[0u8][..]]) {
            text.split_off_mut(..piece.len())?.copy_from_slice(piece);
        }
        Some(start)
    };
    let mut preload_entry = list.and_then(|list| store(PRELOAD, &list));
    let added_entry = with_recorder.then(|| store(ADDED, &[directory])).flatten();

    let mut pointers = pointers.iter_mut();
    for entry in old.filter(|entry| value(entry.to_bytes(), ADDED).is_none()) {
        let kept = if value(entry.to_bytes(), PRELOAD).is_some() {
            preload_entry.take()
        } else {
            Some(entry.as_ptr())
        };
        if let Some(kept) = kept {
            *pointers.next()? = kept;
        }
    }
    let ending = [0].iter().chain(trailer).map(|&word| word as *const c_char);
    for entry in preload_entry.into_iter().chain(added_entry).chain(ending) {
        *pointers.next()? = entry;
    }
    Some(copy)
}

/// The auxiliary vector, which some programs find by walking past the end of their environment.
fn auxiliary_vector() -> &'static [usize] {
    // SAFETY: the kernel puts it after the initial environment: pairs of words, up to a type of 0. An
    // `unsetenv` leaves further null pointers before it.
    unsafe {
        let mut start = initial().add(entries(initial()).count()).cast::<usize>();
        while *start == 0 {
            start = start.add(1);
        }
        let pairs = (0..).take_while(|pair| *start.add(2 * pair) != 0).count();
        core::slice::from_raw_parts(start, 2 * (pairs + 1))
    }
}

/// If the recorder was added to this program's environment against its parent's wishes, leaves the
/// program the environment that its parent gave it.
pub fn restore_as_given() {
    // SAFETY: called from the library's constructor, before the program's own code can use `environ`.
    // The copy is kept for good.
    unsafe {
        if get(environ, ADDED).is_some()
            && let Some(copy) = rewrite(environ, false, auxiliary_vector())
        {
            environ = copy.as_ptr();
            core::mem::forget(copy);
        }
    }
}
