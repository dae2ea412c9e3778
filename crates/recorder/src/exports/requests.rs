//! Serves the [requests](memline_layout::requests) of `memline attach` and `memline snapshot`.
//!
//! The calling thread was diverted at a point where it held no lock of the allocator or the loader, and has signals blocked.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::fmt::Write;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_layout::requests::{CodeWrite, SERVED, Verb};

use super::endings;
use crate::elf::{self, Real, binding};
use crate::leaks;
use crate::os::pages::{Pages, Text, Zeroable};
use crate::os::sys;
use crate::sources::allocators::{self, CodeChange, python};
use crate::tracker::process::sessions::{self, Obstacle};
use crate::tracker::process::{self, Process};
use crate::tracker::stacks;

// SAFETY: integers.
unsafe impl Zeroable for CodeWrite {}

/// The request that is being served, or that was served last. Its answer stays until the next.
struct Job {
    verb: Verb,
    directory: &'static [u8],
    outcome: Result<(), &'static CStr>,
    writes: Option<Pages<CodeWrite>>,
    answer: Option<Text>,
}

struct SharedJob(UnsafeCell<Job>);

// SAFETY: only the thread that has set `SERVER` uses it.
unsafe impl Sync for SharedJob {}

static JOB: SharedJob = SharedJob(UnsafeCell::new(Job {
    verb: Verb::Scan,
    directory: &[],
    outcome: Ok(()),
    writes: None,
    answer: None,
}));
/// The process in which a request is being served, or 0. A forked child may have its parent's number here.
static SERVER: AtomicU32 = AtomicU32::new(0);

const NO_MEMORY: &CStr = c"the process could not map memory for memline";

/// Serves `request`. The thread's own registers have been saved at `stack_pointer`.
#[unsafe(no_mangle)]
unsafe extern "C" fn memline_serve_request(request: *const c_char, stack_pointer: u64) -> *const c_char {
    if SERVER.swap(sys::process_id(), Acquire) == sys::process_id() {
        return c"the process is serving another request of memline; try again".as_ptr();
    }
    // SAFETY: the stub passes a C string that outlasts this call, and this thread has set `SERVER`.
    let answer = unsafe { serve(CStr::from_ptr(request).to_bytes(), stack_pointer) };
    SERVER.store(0, Release);
    answer.unwrap_or_else(|reason| reason).as_ptr()
}

/// # Safety
/// The calling thread must have set [`SERVER`].
unsafe fn serve(request: &'static [u8], stack_pointer: u64) -> Result<&'static CStr, &'static CStr> {
    let (verb, directory) = request
        .split_first()
        .and_then(|(&byte, rest)| Some((Verb::from_byte(byte)?, rest)))
        .ok_or(c"the process has another version of memline's library")?;
    // SAFETY: passed on to the caller. The reference is not used across the call of `dlsym`, whose look-up runs `under_lock`.
    let job = unsafe {
        *JOB.0.get() = Job {
            verb,
            directory,
            outcome: Err(c"the loader did not call memline back"),
            writes: None,
            answer: None,
        };
        if verb == Verb::Scan {
            (*JOB.0.get()).outcome = scan(stack_pointer);
        } else if let Some(own) = elf::own_map() {
            // Only an object that was opened has a scope of its own. A preloaded one is in the default scope.
            let scope = elf::runtime().is_injected.then_some(own);
            Real::Dlsym.get::<unsafe extern "C" fn(Option<&elf::LinkMap>, *const c_char) -> usize>()(
                scope,
                c"memline_under_lock".as_ptr(),
            );
        }
        &mut *JOB.0.get()
    };
    job.outcome?;
    let writes = job.writes.as_deref().unwrap_or_default();
    let count = writes.iter().take_while(|write| write.length != 0).count();
    let answer = job.answer.insert(Text::with_capacity(64).ok_or(NO_MEMORY)?);
    write!(answer, "{SERVED}{:x} {count:x}", writes.as_ptr() as usize).map_err(|_| NO_MEMORY)?;
    Ok(answer.as_c_str())
}

/// The resolver of an indirect function that nothing calls. `dlsym` runs it under the lock that keeps every other thread from
/// loading or unloading an object, which no other interface of glibc offers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memline_under_lock() -> usize {
    // SAFETY: the directive emits no code. Only `serve` looks this name up, and the loader's lock is held.
    unsafe {
        core::arch::asm!(".type {}, %gnu_indirect_function", sym memline_under_lock, options(nomem, nostack, preserves_flags));
        if SERVER.load(Relaxed) == sys::process_id() {
            let job = &mut *JOB.0.get();
            let writes = if job.verb == Verb::Attach { attach(job.directory) } else { leave() };
            job.outcome = writes.map(|writes| job.writes = Some(writes));
        }
    }
    0
}

fn scan(stack_pointer: u64) -> Result<(), &'static CStr> {
    let process = process::profiled().ok_or(c"the process is not being profiled")?;
    leaks::on_request(process, stack_pointer).map_err(|_| c"the process is in the middle of another scan")
}

/// Starts a session, and returns the writes that complete it.
///
/// # Safety
/// No object may be loaded or unloaded meanwhile.
unsafe fn attach(directory: &[u8]) -> Result<Pages<CodeWrite>, &'static CStr> {
    match process::current() {
        _ if elf::runtime().is_spare => {
            return Err(c"the process has another copy of memline's library; restart it under `memline run`");
        }
        // Whoever asks has seen that nobody follows that session any more.
        Some(process) if elf::runtime().is_injected => stop(process),
        Some(_) => {
            return Err(
                c"the process is being profiled already; `memline snapshot --pid` freezes that profile",
            );
        }
        None => {}
    }
    let process = sessions::begin(directory).map_err(|obstacle| match obstacle {
        Obstacle::NoDirectory => {
            c"the process cannot read the live directory; choose another with --live-dir"
        }
        Obstacle::WasSampled => {
            c"the process has been sampled before, so it can only be attached with --sample-bytes"
        }
        Obstacle::NoLiveFile => {
            c"the process cannot make its live file; choose another directory with --live-dir"
        }
    })?;
    python::hook_at_start();
    // SAFETY: passed on to the caller.
    let bound = if elf::runtime().is_injected { unsafe { binding::bind() } } else { Ok(()) };
    let pause = sessions::pause_word(process);
    let resumption = CodeWrite { address: pause.as_ptr() as u64, length: 8, bytes: 0 };
    let writes = list_writes(|change| change.jump, Some(resumption));
    let writes = bound.map_err(|_| c"the process may not change its own symbol tables").and(writes);
    match &writes {
        Ok(writes) if writes[0].length == 0 => pause.store(0, Release),
        Ok(_) => {}
        // SAFETY: passed on to the caller.
        Err(_) => _ = unsafe { leave() },
    }
    writes
}

/// Ends the session, and returns the writes that take the last hooks out.
///
/// # Safety
/// No object may be loaded or unloaded meanwhile.
unsafe fn leave() -> Result<Pages<CodeWrite>, &'static CStr> {
    process::profiled().into_iter().for_each(stop);
    if binding::is_bound() {
        // SAFETY: passed on to the caller.
        unsafe { binding::unbind() }.map_err(|_| c"the process may not change its own symbol tables")?;
    }
    list_writes(|change| change.original, None)
}

fn stop(process: &Process) {
    endings::settle();
    sessions::end(process, unhook_python);
}

fn unhook_python() {
    python::unhook();
    stacks::forget_interpreter();
}

/// The writes that give each entry of an allocator its `wanted` bytes, and then `last` if there are any. A length of 0 ends them.
fn list_writes<const N: usize>(
    wanted: fn(&CodeChange) -> [u8; N],
    last: Option<CodeWrite>,
) -> Result<Pages<CodeWrite>, &'static CStr> {
    let changes = || allocators::code_changes().filter(|change| change.current[..] != wanted(change));
    let write = |change: CodeChange| {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&wanted(&change));
        CodeWrite { address: change.address, length: N as u64, bytes: u64::from_ne_bytes(bytes) }
    };
    let count = changes().count();
    let mut writes = Pages::new(count + 1).ok_or(NO_MEMORY)?;
    let all = changes().map(write).chain(last.filter(|_| count != 0));
    writes.iter_mut().zip(all).for_each(|(place, write)| *place = write);
    Ok(writes)
}

/// Takes out the hooks that a forked child has inherited and has no use for.
///
/// # Safety
/// The process must have no other thread.
pub(super) unsafe fn unhook_alone() {
    // Another thread of the parent may have been changing the loader's list.
    if elf::is_consistent() {
        unhook_python();
        // SAFETY: passed on to the caller.
        unsafe {
            let _ = binding::is_bound().then(|| binding::unbind());
            allocators::remove_jumps_alone();
        }
    }
}
