//! The exec and spawn families: carries the recorder into the new program, and logs the launch so that
//! a program that never reports is known to be missing.
//!
//! These run in `vfork` children too, on the parent's memory. So nothing is left mapped or busy when the
//! real call is made, apart from a rewritten environment, which the parent frees later.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, pid_t};
use memline_layout::Record;

use super::endings;
use crate::elf::Real;
use crate::os::arch::export_variadic;
use crate::os::pages::Pages;
use crate::os::pidfd;
use crate::os::{sys, zeroed_thread_local};
use crate::tracker::environment::{self, Strings};
use crate::tracker::exec_target::{Named, Target};
use crate::tracker::{process, thread_state};

zeroed_thread_local! {
    /// The environment made for an exec. A `vfork` child leaves it behind for its parent to free.
    fn exec_environment() -> Cell<Option<Pages<*const c_char>>> = "memline_exec_environment";
}

type Name = *const c_char;
type Spawn = unsafe extern "C" fn(*mut c_int, Name, *const c_void, *const c_void, Strings, Strings) -> c_int;

/// Examines the program, and returns it with the environment to give it.
///
/// # Safety
/// The name and `variables` must be valid, if they can be read at all.
unsafe fn prepare(named: Named, variables: Strings) -> (Option<Target>, Strings) {
    process::current();
    if environment::live_directory().is_none()
        || !(variables.is_null() || sys::is_readable(variables as usize))
    {
        return (None, variables);
    }
    // SAFETY: passed on to the caller.
    unsafe {
        let Some(target) = Target::examine(named) else { return (None, variables) };
        // Under `ldd` the loader only lists the libraries, and no program runs.
        let is_listed = environment::get(variables, "LD_TRACE_LOADED_OBJECTS").is_some();
        let wanted = !is_listed && !target.blocker.is_some_and(|blocker| blocker.forbids_preload());
        let as_it_is = wanted && environment::carries_recorder(variables);
        let copy = if as_it_is { None } else { environment::rewrite(variables, wanted, &[]) };
        let variables = copy.as_ref().map_or(variables, |copy| copy.as_ptr());
        exec_environment().set(copy);
        (Some(target), variables)
    }
}

/// Logs that process `pid` starts `target`.
pub(super) fn log_launch(target: &Target, pid: u32, at_ns: u64) {
    thread_state::log(&Record::Launch {
        pid,
        at_ns,
        path: target.path.as_c_str().to_bytes(),
        blocker: target.blocker,
    });
}

/// Has `exec` replace the process, given the environment.
///
/// # Safety
/// As for [`prepare`].
pub(super) unsafe fn replace<T>(named: Named, variables: Strings, exec: impl FnOnce(Strings) -> T) -> T {
    // SAFETY: passed on to the caller.
    let (Some(target), variables) = (unsafe { prepare(named, variables) }) else { return exec(variables) };
    let (pid, at_ns) = (sys::process_id(), sys::now_ns());
    log_launch(&target, pid, at_ns);
    drop(target);
    endings::settle();
    let failure = exec(variables);
    endings::carry_on();
    thread_state::log(&Record::LaunchFailed { pid, at_ns });
    exec_environment().set(None);
    failure
}

/// # Safety
/// As for `execve`; `function` must take the same arguments.
unsafe fn replace_by_name(function: Real, named: Named, arguments: Strings, variables: Strings) -> c_int {
    let (Named::At(_, name) | Named::Searched(name)) = named;
    // SAFETY: passed on to the caller.
    unsafe {
        let real = function.get::<unsafe extern "C" fn(Name, Strings, Strings) -> c_int>();
        replace(named, variables, |variables| real(name, arguments, variables))
    }
}

/// Calls `plain`, which another library may have wrapped too, unless the environment must be another than
/// `environ`. Then it calls `explicit`.
///
/// # Safety
/// As for `execv`; `plain` must take the same arguments, and `explicit` an environment too.
unsafe fn replace_with_environ([plain, explicit]: [Real; 2], named: Named, arguments: Strings) -> c_int {
    let (Named::At(_, name) | Named::Searched(name), environ) = (named, environment::current());
    // SAFETY: passed on to the caller.
    unsafe {
        replace(named, environ, |variables| match variables == environ {
            true => plain.get::<unsafe extern "C" fn(Name, Strings) -> c_int>()(name, arguments),
            false => explicit.get::<unsafe extern "C" fn(Name, Strings, Strings) -> c_int>()(
                name, arguments, variables,
            ),
        })
    }
}

unsafe extern "C" fn by_path(path: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments, as for `execv`.
    unsafe { replace_with_environ([Real::Execv, Real::Execve], Named::At(AT_FDCWD, path), arguments) }
}

unsafe extern "C" fn by_search(file: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments, as for `execvp`.
    unsafe { replace_with_environ([Real::Execvp, Real::Execvpe], Named::Searched(file), arguments) }
}

unsafe extern "C" fn by_path_with_variables(path: Name, arguments: Strings) -> c_int {
    // SAFETY: the environment of `execle` follows the null pointer that ends its arguments.
    unsafe {
        let variables = arguments.add(environment::entries(arguments).count() + 1).cast::<Strings>().read();
        replace_by_name(Real::Execve, Named::At(AT_FDCWD, path), arguments, variables)
    }
}

export_variadic!(execl => by_path);
export_variadic!(execlp => by_search);
export_variadic!(execle => by_path_with_variables);

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { by_path(path, arguments) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: Name, arguments: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { by_search(file, arguments) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: Name, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { replace_by_name(Real::Execve, Named::At(AT_FDCWD, path), arguments, variables) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(file: Name, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { replace_by_name(Real::Execvpe, Named::Searched(file), arguments, variables) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the program's own arguments go to the real function, which has this type.
    unsafe {
        let real = Real::Fexecve.get::<unsafe extern "C" fn(c_int, Strings, Strings) -> c_int>();
        replace(Named::At(file, c"".as_ptr()), variables, |variables| real(file, arguments, variables))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    directory: c_int,
    path: Name,
    arguments: Strings,
    variables: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: as above. Where glibc lacks it this hook is withdrawn.
    unsafe {
        let real =
            Real::Execveat.get::<unsafe extern "C" fn(c_int, Name, Strings, Strings, c_int) -> c_int>();
        replace(Named::At(directory, path), variables, |variables| {
            real(directory, path, arguments, variables, flags)
        })
    }
}

macro_rules! export_spawn {
    ($name:ident => $real:ident, $named:expr, $pid_of:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            child: *mut c_int,
            name: Name,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Strings,
            variables: Strings,
        ) -> c_int {
            // SAFETY: the program's own arguments go to the real function, which has this type.
            unsafe {
                let real = Real::$real.get::<Spawn>();
                spawn($named(name), child, $pid_of, variables, |child, variables| {
                    real(child, name, actions, attributes, arguments, variables)
                })
            }
        }
    };
}

export_spawn!(posix_spawn => PosixSpawn, |path| Named::At(AT_FDCWD, path), Some);
export_spawn!(posix_spawnp => PosixSpawnp, Named::Searched, Some);
// These came with glibc 2.39, and give a descriptor in place of a number. Where it lacks them they are withdrawn.
export_spawn!(pidfd_spawn => PidfdSpawn, |path| Named::At(AT_FDCWD, path), pidfd::process_of);
export_spawn!(pidfd_spawnp => PidfdSpawnp, Named::Searched, pidfd::process_of);

/// # Safety
/// As for [`prepare`], and when `start` returns 0 it must have stored what `pid_of` takes.
unsafe fn spawn(
    named: Named,
    child: *mut c_int,
    pid_of: fn(c_int) -> Option<pid_t>,
    variables: Strings,
    start: impl FnOnce(*mut c_int, Strings) -> c_int,
) -> c_int {
    let mut own = 0;
    let child = if child.is_null() { &raw mut own } else { child };
    // SAFETY: passed on to the caller.
    unsafe {
        let (target, variables) = prepare(named, variables);
        let (_copy, at_ns) = (exec_environment().take(), sys::now_ns());
        let error = start(child, variables);
        if let (0, Some(target)) = (error, target) {
            // With no number, only a launch that is known to go unseen says anything.
            let pid = pid_of(*child).or(target.blocker.map(|_| 0));
            pid.into_iter().for_each(|pid| log_launch(&target, pid as u32, at_ns));
        }
        error
    }
}
