//! LeakSanitizer's interface, for programs that look for it by a weak reference or with `dlsym`.
//!
//! Where the sanitizer is loaded too, it gets each call as well.

use crate::elf::Real;
use crate::observers::ignored;
use crate::os::arch::{Call, Decision, Then, export_observer};
use crate::tracker::process::{self, Process};

export_observer!(__lsan_ignore_object => before_ignore);
export_observer!(__lsan_disable => before_disable);
export_observer!(__lsan_enable => before_enable);

/// This process, if it knows every block.
fn scannable() -> Option<&'static Process> {
    process::current().filter(|process| process.sample_bytes == 0)
}

fn go_on(real: Real) -> Decision {
    Decision(real.address(), if real.address() == 0 { Then::Return } else { Then::Jump })
}

extern "C" fn before_ignore(call: &Call) -> Decision {
    scannable().inspect(|process| ignored::ignore(process, call.arguments[0] as u64));
    go_on(Real::LsanIgnoreObject)
}

extern "C" fn before_disable(_: &Call) -> Decision {
    scannable().inspect(|process| ignored::disable(process));
    go_on(Real::LsanDisable)
}

extern "C" fn before_enable(_: &Call) -> Decision {
    ignored::enable();
    go_on(Real::LsanEnable)
}
