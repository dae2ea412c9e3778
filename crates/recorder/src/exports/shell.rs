//! `system`, `popen` and `wordexp`, which start their shell inside glibc, past the exec hooks.
//!
//! They always pass `environ`. Where that no longer carries the recorder, the command is wrapped so
//! that the shell adds it and starts over; changing `environ` would race with other threads. A shell that will run
//! unseen all the same is logged as a launch with no process number.

use core::ffi::{CStr, c_char, c_int};

use libc::FILE;
use memline_process::environment::{ADDED, PRELOAD};

use super::{endings, exec};
use crate::elf::{self, Real};
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::os::pages::Text;
use crate::os::sys;
use crate::tracker::exec_target::{Named, Target};
use crate::tracker::{environment, process};

/// Linux's limit on one argument.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;
/// From `<wordexp.h>`: commands are refused.
const WRDE_NOCMD: usize = 4;
const SHELL: &CStr = c"/bin/sh";

/// The command to run in place of `command`, if it needs another.
///
/// # Safety
/// `command` must be a C string or null.
unsafe fn wrap(command: *const c_char) -> Option<Text> {
    process::current();
    let directory = environment::live_directory().filter(|_| !command.is_null())?;
    // SAFETY: the C library's own array, a literal, and the caller's string.
    let (command, others) = unsafe {
        let shell = Target::examine(Named::Searched(SHELL.as_ptr()))?;
        if shell.blocker.is_some() {
            exec::log_launch(&shell, 0, sys::now_ns());
        }
        if environment::carries_recorder(environment::current())
            || shell.blocker.is_some_and(|blocker| blocker.forbids_preload())
        {
            return None;
        }
        (CStr::from_ptr(command), environment::get(environment::current(), PRELOAD))
    };
    let mut text = Text::with_capacity(MAX_COMMAND_BYTES)?;
    text.push(&[b"export ", ADDED.as_bytes(), b"="]).ok()?;
    text.push_quoted(directory.to_bytes()).ok()?;
    text.push(&[b" ", PRELOAD.as_bytes(), b"="]).ok()?;
    text.push_quoted(elf::runtime().recorder_path.to_bytes()).ok()?;
    if let Some(others) = others {
        text.push(&[b":"]).ok()?;
        text.push_quoted(others).ok()?;
    }
    text.push(&[b"; exec ", SHELL.to_bytes(), b" -c "]).ok()?;
    text.push_quoted(command.to_bytes()).ok()?;
    text.push(&[b" sh"]).ok()?;
    Some(text)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: *const c_char) -> c_int {
    // SAFETY: the program's own argument, or its wrapped form, goes to the real function.
    let status = unsafe {
        let wrapped = wrap(command);
        let real = Real::System.get::<unsafe extern "C" fn(*const c_char) -> c_int>();
        real(wrapped.as_ref().map_or(command, |text| text.as_c_str().as_ptr()))
    };
    if !command.is_null() && status != -1 {
        endings::note_reaped(0, status);
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: as in `system`.
    unsafe {
        let wrapped = wrap(command);
        let real = Real::Popen.get::<unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE>();
        real(wrapped.as_ref().map_or(command, |text| text.as_c_str().as_ptr()), mode)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pclose(stream: *mut FILE) -> c_int {
    // SAFETY: the program's own argument goes to the real function.
    let status = unsafe { Real::Pclose.get::<unsafe extern "C" fn(*mut FILE) -> c_int>()(stream) };
    if status != -1 {
        endings::note_reaped(0, status);
    }
    status
}

export_observer!(wordexp => before_wordexp);

/// Its commands are pieces of the text that it expands, and so cannot be wrapped.
unsafe extern "C" fn before_wordexp(&Call { arguments: [words, _, flags, ..], .. }: &Call) -> Decision {
    // SAFETY: `wordexp` takes a C string. The others are a literal and the C library's own array.
    unsafe {
        if process::profiled().is_some()
            && flags & WRDE_NOCMD == 0
            && has_command(CStr::from_ptr(words as _).to_bytes())
            && let Some(shell) = Target::examine(Named::Searched(SHELL.as_ptr()))
            && (shell.blocker.is_some() || !environment::carries_recorder(environment::current()))
        {
            exec::log_launch(&shell, 0, sys::now_ns());
        }
    }
    Decision(Real::Wordexp.address(), Then::Jump)
}

/// Whether `words` have a command substitution outside single quotes.
fn has_command(mut words: &[u8]) -> bool {
    let (mut in_single, mut in_double) = (false, false);
    while let Some((&byte, rest)) = words.split_first() {
        words = rest;
        match byte {
            b'\'' if !in_double => in_single = !in_single,
            _ if in_single => {}
            b'"' => in_double = !in_double,
            b'\\' => words = rest.get(1..).unwrap_or_default(),
            b'`' => return true,
            b'$' if rest.starts_with(b"(") && !rest.starts_with(b"((") => return true,
            _ => {}
        }
    }
    false
}
