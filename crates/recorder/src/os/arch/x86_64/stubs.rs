//! The entry points of the hooks that need more than a Rust function can see or do.

/// Exports `$name`, which jumps to `$target` with its own arguments and then a
/// [`Caller`](crate::os::arch::Caller). The unwinder thus starts at the program's frame, not ours.
macro_rules! export_with_caller {
    ($name:ident($count:tt) => $target:path) => {
        $crate::os::arch::export_with_caller!(with [#[unsafe(no_mangle)]] $name($count) => $target);
    };
    (with $with:tt $name:ident(1) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "rsi", "rdx"); };
    (with $with:tt $name:ident(2) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "rdx", "rcx"); };
    (with $with:tt $name:ident(3) => $target:path) => { $crate::os::arch::export_with_caller!($with $name, $target, "rcx", "r8"); };
    ([$(#[$attribute:meta])*] $name:ident, $target:path, $sp:literal, $fp:literal) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                concat!("lea ", $sp, ", [rsp + 8]"),
                concat!("mov ", $fp, ", rbp"),
                "jmp {target}",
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
                ".cfi_startproc",
                "lea r11, [rsp + 8]",
                "sub rsp, 72",
                ".cfi_def_cfa_offset 80",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "mov [rsp + 48], r11", "mov [rsp + 56], rbp", "mov [rsp + 64], rax",
                "mov rdi, rsp",
                "call {chooser}",
                "test edx, edx",
                "jz 2f",
                "mov r11, rax",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]", "mov rax, [rsp + 64]",
                "add rsp, 72",
                ".cfi_def_cfa_offset 8",
                "jmp r11",
                "2:",
                ".cfi_def_cfa_offset 80",
                "add rsp, 72",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                chooser = sym $chooser,
            )
        }
    };
}

/// The distance from one of the [`numbered_stubs`] to the next.
pub const NUMBERED_STUB_BYTES: usize = 16;

/// Defines `$name`, the first of `$count` stubs that are as [`export_observer`] makes them, and not exported. They
/// cannot stand in for a variadic function, since their number takes the place of its count of vectors.
macro_rules! numbered_stubs {
    ($name:ident[$count:expr] => $chooser:path) => {
        $crate::os::arch::export_observer!(with [] numbered_observer => $chooser);

        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "2:",
                ".set .Lnumber, 0",
                ".rept {count}",
                "mov eax, offset .Lnumber",
                "jmp {observer}",
                ".set .Lnumber, .Lnumber + 1",
                ".org 2b + .Lnumber * {bytes}, 0xcc",
                ".endr",
                ".cfi_endproc",
                count = const $count,
                bytes = const $crate::os::arch::NUMBERED_STUB_BYTES,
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
            // The arguments in registers are stored just below those on the stack, which takes the
            // place of the return address.
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov r11, [rsp]",
                "sub rsp, 40",
                ".cfi_def_cfa_offset 48",
                "mov [rsp], r11",
                ".cfi_offset rip, -48",
                "mov [rsp + 8], rsi", "mov [rsp + 16], rdx", "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "lea rsi, [rsp + 8]",
                "call {target}",
                "mov r11, [rsp]",
                "mov [rsp + 40], r11",
                ".cfi_offset rip, -8",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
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
        $crate::os::arch::export_throwing!([#[unsafe(no_mangle)]] $name, "mov esi, {form}", $form => $($hooks),*);
    };
    (detour $name:ident => $($hooks:path),*) => {
        $crate::os::arch::export_throwing!([] $name, "lea rsi, [r11 + {form}]", 0 => $($hooks),*);
    };
    ([$(#[$attribute:meta])*] $name:ident, $pass_form:literal, $form:expr => $before:path, $after:path, $personality:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_personality 0x1b, {personality}",
                "lea rax, [rsp + 8]",
                "sub rsp, 72",
                ".cfi_def_cfa_offset 80",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rax", "mov [rsp + 32], rbp",
                "mov rdi, rsp",
                $pass_form,
                "call {before}",
                "test edx, edx",
                "jz 2f",
                "cmp edx, 1",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "je 3f",
                "call rax",
                "mov rdi, rsp",
                "mov rsi, rax",
                "call {after}",
                "2:",
                "add rsp, 72",
                ".cfi_def_cfa_offset 8",
                "ret",
                "3:",
                ".cfi_def_cfa_offset 80",
                "add rsp, 72",
                ".cfi_def_cfa_offset 8",
                "jmp rax",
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
    assert!(size_of::<crate::os::arch::Call>() == 72 && size_of::<crate::os::arch::ThrowingCall>() == 72);

pub(crate) use {export_observer, export_throwing, export_variadic, export_with_caller, numbered_stubs};
