//! `syscall`, through which some runtimes make the calls that other hooks watch, and `prctl`.

use core::ffi::{c_char, c_int, c_long};

use libc::AT_FDCWD;

use super::exec::replace;
use super::{endings, kills, mappings};
use crate::elf::Real;
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::os::seccomp;
use crate::tracker::environment::Strings;
use crate::tracker::exec_target::Named;

type Name = *const c_char;
type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

export_observer!(syscall => before_syscall);

unsafe extern "C" fn before_syscall(
    call @ &Call { arguments: [number, first, second, ..], .. }: &Call,
) -> Decision {
    unsafe extern "C" fn raw_execve(
        number: c_long,
        path: Name,
        arguments: Strings,
        variables: Strings,
    ) -> c_long {
        // SAFETY: the program's own arguments go to the real function.
        unsafe {
            let real = Real::Syscall.get::<Syscall>();
            replace(Named::At(AT_FDCWD, path), variables, |variables| {
                real(number, path, arguments, variables)
            })
        }
    }

    unsafe extern "C" fn raw_execveat(
        number: c_long,
        directory: c_int,
        path: Name,
        arguments: Strings,
        variables: Strings,
        flags: c_int,
    ) -> c_long {
        // SAFETY: as above.
        unsafe {
            let real = Real::Syscall.get::<Syscall>();
            replace(Named::At(directory, path), variables, |variables| {
                real(number, directory, path, arguments, variables, flags)
            })
        }
    }

    match c_long::from(number as c_int) {
        libc::SYS_execve => return Decision(raw_execve as *const () as usize, Then::Jump),
        libc::SYS_execveat => return Decision(raw_execveat as *const () as usize, Then::Jump),
        libc::SYS_exit_group => endings::leave(first as c_int),
        libc::SYS_kill => kills::note(first as c_int, second as c_int),
        libc::SYS_pidfd_send_signal => kills::note_by_descriptor(first as c_int, second as c_int),
        libc::SYS_seccomp => seccomp::note_filter(),
        libc::SYS_prctl if first as c_int == libc::PR_SET_SECCOMP => seccomp::note_filter(),
        number => {
            // SAFETY: the program's own call, which the stub is in the middle of.
            if let Some(decision) = unsafe { mappings::through_syscall(number, call) } {
                return decision;
            }
        }
    }
    Decision(Real::Syscall.address(), Then::Jump)
}

export_observer!(prctl => before_prctl);

extern "C" fn before_prctl(&Call { arguments: [option, ..], .. }: &Call) -> Decision {
    if option as c_int == libc::PR_SET_SECCOMP {
        seccomp::note_filter();
    }
    Decision(Real::Prctl.address(), Then::Jump)
}
