//! The command line that the program was started with.
//!
//! Servers write a title over their arguments, some from a library's constructor, which runs before ours. So the
//! arguments are copied while the loader relocates this library, by the resolver of an indirect function. Forked
//! children inherit the copy.

use core::arch::asm;
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use memline_layout::Record;
use memline_process::secrets;

use crate::elf;
use crate::os::arch::system_call;
use crate::os::pages::Pages;
use crate::tracker::memory::Memory;
use crate::tracker::thread_state;

/// The most that is kept of a command line.
const MAX_BYTES: usize = 32 << 10;

struct Arguments(UnsafeCell<[u8; MAX_BYTES]>);

// SAFETY: they are written before any other code of this library can run, and then only read.
unsafe impl Sync for Arguments {}

static ARGUMENTS: Arguments = Arguments(UnsafeCell::new([0; _]));
static LENGTH: AtomicUsize = AtomicUsize::new(0);
/// The arguments as they are logged, once the first image has masked them.
static MASKED: AtomicPtr<&[u8]> = AtomicPtr::new(ptr::null_mut());

/// The loader calls the resolver to fill this in. Nothing reads it.
#[used]
static RESOLVED: extern "C" fn() -> usize = save;

/// Other libraries may not be relocated yet, so this calls nothing but the kernel.
#[inline(never)]
extern "C" fn save() -> usize {
    // SAFETY: the directive emits no code. The kernel reads a C string, and writes within the array.
    unsafe {
        asm!(".type {}, %gnu_indirect_function", sym save, options(nomem, nostack, preserves_flags));
        let (path, flags) = (c"/proc/self/cmdline".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        let file = system_call(libc::SYS_openat, [libc::AT_FDCWD as usize, path as usize, flags as usize, 0]);
        if file >= 0 {
            let length =
                system_call(libc::SYS_read, [file as usize, ARGUMENTS.0.get() as usize, MAX_BYTES, 0]);
            LENGTH.store(length.max(0) as usize, Relaxed);
            system_call(libc::SYS_close, [file as usize, 0, 0, 0]);
        }
    }
    0
}

/// Logs the command line with its credentials masked, or without `/proc` the program's path.
pub(super) fn log(memory: &Memory) {
    // SAFETY: only memory that is kept for good is stored there.
    if let Some(arguments) = unsafe { MASKED.load(Relaxed).as_ref() }.or_else(|| mask(memory)) {
        thread_state::log(&Record::Command { arguments });
    }
}

fn mask(memory: &Memory) -> Option<&'static &'static [u8]> {
    // SAFETY: `save` has run.
    let saved = unsafe { &*ARGUMENTS.0.get() }.get(..LENGTH.load(Relaxed))?;
    let arguments = if saved.is_empty() { elf::executed_path().to_bytes() } else { saved };
    let (mut buffer, mut length) = (Pages::<u8>::new(2 * arguments.len())?, 0);
    secrets::mask(arguments, |piece| {
        if let Some(place) = buffer.get_mut(length..length + piece.len()) {
            place.copy_from_slice(piece);
            length += piece.len();
        }
    });
    let masked = memory.keep(memory.keep_bytes(&buffer[..length])?)?;
    memory.pin();
    MASKED.store(ptr::from_ref(masked).cast_mut(), Relaxed);
    Some(masked)
}
