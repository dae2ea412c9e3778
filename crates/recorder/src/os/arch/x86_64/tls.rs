//! Finding a thread-local symbol, in the initial-exec model.

/// The address of the calling thread's `$symbol`. This needs an `unsafe` block, and the symbol must be thread-local.
macro_rules! thread_local_address {
    ($symbol:literal) => {{
        let address: *mut u8;
        // The thread pointer and the entry of our own GOT are both constant within a thread.
        core::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
            out(reg) address,
            options(nostack, pure, nomem),
        );
        address
    }};
}

pub(crate) use thread_local_address;
