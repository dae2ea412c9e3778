//! The entry points of the hooks that need more than a Rust function can see or do.
//!
//! Each begins with a landing pad, and jumps only through `x16`, which the pads of guarded code accept. Each saves
//! the return address just below the program's stack pointer, where [`Caller`](crate::os::arch::Caller) expects it.

/// Opens a stub's call-frame information, and gives its first instruction: `bti c`.
macro_rules! begin_stub {
    () => {
        ".cfi_startproc\n hint #34"
    };
}

/// Pushes a frame record, and makes room for `$bytes` below it.
macro_rules! push_frame {
    ($bytes:literal) => {
        concat!(
            "stp x29, x30, [sp, #-16]!\n .cfi_def_cfa_offset 16\n .cfi_offset x29, -16\n .cfi_offset x30, -8\n",
            "mov x29, sp\n",
            ".if ", $bytes, "\n sub sp, sp, #", $bytes, "\n .cfi_def_cfa_offset 16 + ", $bytes, "\n .endif",
        )
    };
}

/// Undoes [`push_frame`], and leaves the flags alone.
macro_rules! pop_frame {
    ($bytes:literal) => {
        concat!(
            ".if ",
            $bytes,
            "\n add sp, sp, #",
            $bytes,
            "\n .endif\n .cfi_def_cfa sp, 16\n",
            "ldp x29, x30, [sp], #16\n .cfi_def_cfa_offset 0\n .cfi_restore x29\n .cfi_restore x30",
        )
    };
}

/// Exports `$name`, which calls `$target` with its own arguments and then a
/// [`Caller`](crate::os::arch::Caller). The unwinder thus starts at the program's frame, not ours.
macro_rules! export_with_caller {
    ($name:ident($count:tt) => $target:path) => {
        $crate::os::arch::export_with_caller!(with [#[unsafe(no_mangle)]] $name($count) => $target);
    };
    (with $with:tt $name:ident(1) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "x1", "x2"); };
    (with $with:tt $name:ident(2) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "x2", "x3"); };
    (with $with:tt $name:ident(3) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "x3", "x4"); };
    ([$(#[$attribute:meta])*] $name:ident, $target:path, $sp:literal, $fp:literal) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                $crate::os::arch::begin_stub!(),
                concat!("mov ", $sp, ", sp"),
                concat!("mov ", $fp, ", x29"),
                $crate::os::arch::push_frame!(0),
                "bl {target}",
                $crate::os::arch::pop_frame!(0),
                "ret",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}

/// Exports `$name`, which shows the [`Call`](crate::os::arch::Call) to `$chooser`, and then returns or jumps as that
/// decides. A function that is jumped to sees the program's return address and stack, as `dlopen` must.
macro_rules! export_observer {
    ($name:ident => $chooser:path) => { $crate::os::arch::export_observer!(with [#[unsafe(no_mangle)]] $name => $chooser); };
    (with [$(#[$attribute:meta])*] $name:ident => $chooser:path) => {
        const _: unsafe extern "C" fn(&$crate::os::arch::Call) -> $crate::os::arch::Decision = $chooser;

        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                $crate::os::arch::begin_stub!(),
                "mov x10, sp", "mov x11, x29",
                $crate::os::arch::push_frame!(96),
                "stp x0, x1, [sp]", "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
                "stp x10, x11, [sp, #64]", "stp x9, x8, [sp, #80]",
                "mov x0, sp",
                "bl {chooser}",
                "mov x16, x0",
                "cmp x1, #0",
                "b.eq 2f",
                "ldp x0, x1, [sp]", "ldp x2, x3, [sp, #16]", "ldp x4, x5, [sp, #32]", "ldp x6, x7, [sp, #48]",
                "ldr x8, [sp, #88]",
                "2:",
                $crate::os::arch::pop_frame!(96),
                "b.ne 3f",
                "ret",
                "3:",
                "br x16",
                ".cfi_endproc",
                chooser = sym $chooser,
            )
        }
    };
}

/// The distance from one of the [`numbered_stubs`] to the next.
pub const NUMBERED_STUB_BYTES: usize = 12;

/// Defines `$name`, the first of `$count` stubs that are as [`export_observer`] makes them, and not exported.
macro_rules! numbered_stubs {
    ($name:ident[$count:expr] => $chooser:path) => {
        $crate::os::arch::export_observer!(with [] numbered_observer => $chooser);

        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".set .Lnumber, 0",
                ".rept {count}",
                "hint #34",
                "mov x9, #.Lnumber",
                "b {observer}",
                ".set .Lnumber, .Lnumber + 1",
                ".endr",
                ".cfi_endproc",
                count = const $count,
                observer = sym numbered_observer,
            )
        }
    };
}

/// Exports the variadic `$name(first, ...)`, which calls `$target(first, array_of_the_rest)`.
macro_rules! export_variadic {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            // The arguments in registers are stored just below those on the stack, so the frame record goes lower.
            core::arch::naked_asm!(
                $crate::os::arch::begin_stub!(),
                "stp x29, x30, [sp, #-80]!",
                ".cfi_def_cfa_offset 80", ".cfi_offset x29, -80", ".cfi_offset x30, -72",
                "mov x29, sp",
                "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {target}",
                "ldp x29, x30, [sp], #80",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}

/// Exports `$name`, a hook on a function that may throw. No Rust frame is on the stack while that
/// function runs, and `$personality` is told when an exception passes.
///
/// It calls `$before(&mut ThrowingCall, $form) -> Decision`, and then, if that asks for a call,
/// `$after(&mut ThrowingCall, result) -> result`. A `detour` is not exported, and has the address of its
/// [code](super::detour_to) in the place of a form.
macro_rules! export_throwing {
    ($name:ident($form:expr) => $($hooks:path),*) => {
        $crate::os::arch::export_throwing!([#[unsafe(no_mangle)]] $name, "mov w1, #{form}", $form => $($hooks),*);
    };
    (detour $name:ident => $($hooks:path),*) => {
        $crate::os::arch::export_throwing!([] $name, "add x1, x9, #{form}", 0 => $($hooks),*);
    };
    ([$(#[$attribute:meta])*] $name:ident, $pass_form:literal, $form:expr => $before:path, $after:path, $personality:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                $crate::os::arch::begin_stub!(),
                ".cfi_personality 0x1b, {personality}",
                "mov x10, sp", "mov x11, x29",
                $crate::os::arch::push_frame!(80),
                "stp x0, x1, [sp]", "stp x2, x10, [sp, #16]", "str x11, [sp, #32]",
                "mov x0, sp",
                $pass_form,
                "bl {before}",
                "cbz x1, 2f",
                "cmp x1, #1",
                "mov x16, x0",
                "ldp x0, x1, [sp]", "ldr x2, [sp, #16]",
                "b.eq 3f",
                "blr x16",
                "mov x1, x0",
                "mov x0, sp",
                "bl {after}",
                "2:",
                ".cfi_remember_state",
                $crate::os::arch::pop_frame!(80),
                "ret",
                "3:",
                ".cfi_restore_state",
                $crate::os::arch::pop_frame!(80),
                "br x16",
                ".cfi_endproc",
                form = const $form,
                before = sym $before,
                after = sym $after,
                personality = sym $personality,
            )
        }
    };
}

const _: () =
    assert!(size_of::<crate::os::arch::Call>() == 88 && size_of::<crate::os::arch::ThrowingCall>() == 72);

pub(crate) use {
    begin_stub, export_observer, export_throwing, export_variadic, export_with_caller, numbered_stubs,
    pop_frame, push_frame,
};

// Rust's prebuilt `compiler_builtins` names the personality routine of `std`, which this library lacks. No exception
// starts inside those functions, so one that answers `_URC_CONTINUE_UNWIND` will do.
core::arch::global_asm!(
    ".pushsection .text.rust_eh_personality,\"ax\",@progbits",
    ".p2align 2",
    ".weak rust_eh_personality",
    ".hidden rust_eh_personality",
    ".type rust_eh_personality,@function",
    "rust_eh_personality:",
    "bti c",
    "mov w0, #8",
    "ret",
    ".popsection",
);
