//! Finding a thread-local symbol, in the initial-exec model.

/// The address of the calling thread's `$symbol`. This needs an `unsafe` block, and the symbol must be thread-local.
macro_rules! thread_local_address {
    ($symbol:literal) => {{
        let address: *mut u8;
        // The thread pointer and the entry of our own GOT are both constant within a thread.
        core::arch::asm!(
            "mrs {0}, tpidr_el0",
            concat!("adrp {1}, :gottprel:", $symbol),
            concat!("ldr {1}, [{1}, :gottprel_lo12:", $symbol, "]"),
            "add {0}, {0}, {1}",
            out(reg) address, out(reg) _,
            options(nostack, pure, nomem, preserves_flags),
        );
        address
    }};
}

pub(crate) use thread_local_address;
