//! Under `--thread-stack`, keeps the overflow handler in place and unblocked. Otherwise these only jump.

use core::ffi::c_int;
use core::mem;

use crate::elf::Real;
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::os::sys;
use crate::tracker::threads::overflow;

export_observer!(sigaction => before_sigaction);
export_observer!(signal => before_signal);
export_observer!(__sysv_signal => before_strict_signal);
export_observer!(sigprocmask => before_sigprocmask);
export_observer!(pthread_sigmask => before_pthread_sigmask);

unsafe extern "C" fn before_sigaction(&Call { arguments: [number, new, old, ..], .. }: &Call) -> Decision {
    if !overflow::stands_in_for(number as c_int) {
        return Decision(Real::Sigaction.address(), Then::Jump);
    }
    // SAFETY: the program's own arguments, each null or an action.
    unsafe {
        let previous = overflow::exchange_action((new as *const libc::sigaction).as_ref().copied());
        if let Some(old) = (old as *mut libc::sigaction).as_mut() {
            *old = previous;
        }
    }
    Decision(0, Then::Return)
}

extern "C" fn before_signal(call: &Call) -> Decision {
    set_handler(call, Real::Signal, libc::SA_RESTART)
}

/// What `signal` is in strict ISO C.
extern "C" fn before_strict_signal(call: &Call) -> Decision {
    set_handler(call, Real::StrictSignal, libc::SA_RESETHAND | libc::SA_NODEFER)
}

fn set_handler(
    &Call { arguments: [number, handler, ..], .. }: &Call,
    real: Real,
    sa_flags: c_int,
) -> Decision {
    if !overflow::stands_in_for(number as c_int) || handler == libc::SIG_ERR {
        return Decision(real.address(), Then::Jump);
    }
    // SAFETY: zeros are the default action.
    let action = libc::sigaction { sa_sigaction: handler, sa_flags, ..unsafe { mem::zeroed() } };
    Decision(overflow::exchange_action(Some(action)).sa_sigaction, Then::Return)
}

unsafe extern "C" fn before_sigprocmask(call: &Call) -> Decision {
    // SAFETY: the program's own call.
    unsafe { set_mask(call, Real::Sigprocmask) }
}

unsafe extern "C" fn before_pthread_sigmask(call: &Call) -> Decision {
    // SAFETY: the program's own call.
    unsafe { set_mask(call, Real::PthreadSigmask) }
}

/// Worker threads often block every signal, and the kernel then ends the process at a fault with no handler.
///
/// # Safety
/// The arguments must be the program's own for `real`.
unsafe fn set_mask(&Call { arguments: [how, new, old, ..], .. }: &Call, real: Real) -> Decision {
    if !overflow::stands_in_for(libc::SIGSEGV) {
        return Decision(real.address(), Then::Jump);
    }
    // SAFETY: both functions take these three.
    let result = unsafe { real.get::<unsafe extern "C" fn(usize, usize, usize) -> usize>()(how, new, old) };
    sys::unblock(libc::SIGSEGV);
    Decision(result, Then::Return)
}
