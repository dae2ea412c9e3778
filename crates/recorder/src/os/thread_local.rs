//! Thread-local storage in the initial-exec model.
//!
//! `thread_local!` in a shared library goes through `__tls_get_addr`, which may call `malloc`.

/// Defines `$name()`, which returns the calling thread's `$type`. The value starts as all zero bytes, and is never
/// dropped. `$symbol` must be unique in the library. A type with a `Cell` is not `Sync`, so its reference cannot leave
/// the thread.
macro_rules! zeroed_thread_local {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident() -> $type:ty = $symbol:literal;) => {
        core::arch::global_asm!(
            concat!(".pushsection .tbss.", $symbol, ",\"awT\",@nobits"),
            ".p2align 3",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!(".type ", $symbol, ",@object"),
            concat!(".size ", $symbol, ",{bytes}"),
            concat!($symbol, ": .zero {bytes}"),
            ".popsection",
            bytes = const $crate::os::pages::zeroed_bytes::<$type>(),
        );

        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name() -> &'static $type {
            const { assert!(align_of::<$type>() <= 8) };
            // SAFETY: the symbol is thread-local, aligned, as large as the type and zeroed, which the type allows.
            unsafe { &*$crate::os::arch::thread_local_address!($symbol).cast() }
        }
    };
}

pub(crate) use zeroed_thread_local;
