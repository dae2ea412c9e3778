//! Worst cases against the stack that a running program really writes.

use crate::builds::function;
use crate::workshop::Workshop;

/// The red zone, and padding at the bottom of the last frame that nothing writes.
const SLACK_BYTES: u64 = 128 + 64;

#[derive(PartialEq)]
enum Link {
    Shared,
    Stripped,
    Static,
}

/// `unknowable` are the entries in which this build passes a code or stack address through memory, or has one
/// call for several targets.
#[track_caller]
fn assert_bounds_real_use(compiler: &str, link: Link, unknowable: &[&str]) {
    let workshop = Workshop::new();
    let sources = r#""$S/painter.c" "$S/shapes.c""#;
    let library = r#""$S/library.c""#;
    let files: &[&str] = if link == Link::Static {
        workshop.sh(&format!("{compiler} -static {sources} {library} -o app"));
        &["app"]
    } else {
        let strip = if link == Link::Stripped { "-s -rdynamic" } else { "" };
        workshop.sh(&format!(
            "{compiler} {strip} -fPIC {library} -shared -o lib.so
            {compiler} {strip} {sources} ./lib.so -o app"
        ));
        &["app", "lib.so"]
    };
    let analysis = workshop.analyse(files);
    let emulator = if compiler.contains("aarch64") { "qemu-aarch64 -L /usr/aarch64-linux-gnu" } else { "" };
    let measured = workshop.sh(&format!("env -u LD_BIND_NOW {emulator} ./app"));
    assert_eq!(measured.lines().count(), 18);
    let mut faults = Vec::new();
    for (name, used) in measured.lines().map(|line| line.split_once(' ').unwrap()) {
        let (entry, used) = (function(&analysis, name), used.parse::<u64>().unwrap());
        let steps = analysis.path(entry);
        assert_eq!(steps.iter().map(|step| step.bytes).sum::<u64>(), entry.worst_case_bytes);
        let has_allowance = steps.iter().any(|step| step.function.is_none());
        let is_tight = has_allowance || entry.worst_case_bytes <= used + SLACK_BYTES;
        if entry.unknown.is_empty() == unknowable.contains(&name)
            || entry.worst_case_bytes < used
            || !is_tight
        {
            faults
                .push(format!("{name} used {used}, against {} {:?}", entry.worst_case_bytes, entry.unknown));
        }
    }
    assert!(faults.is_empty(), "{compiler}: {faults:#?}");
}

macro_rules! builds {
    ($($(#[$attribute:meta])* $name:ident: $compiler:literal, $link:ident $(, except $entry:literal)?;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            assert_bounds_real_use($compiler, Link::$link, &[$($entry)?]);
        }
    )*};
}

builds! {
    bounds_gcc_unoptimised: "gcc -O0", Shared;
    bounds_gcc_optimised: "gcc -O2", Shared;
    bounds_gcc_stripped: "gcc -O2", Stripped;
    bounds_frame_pointers_and_probes: "gcc -O2 -fno-omit-frame-pointer -fstack-clash-protection", Stripped;
    bounds_calls_without_a_plt: "gcc -O2 -fno-plt", Shared;
    bounds_calls_through_a_second_plt: "gcc -O2 -fcf-protection -Wl,-z,ibtplt", Shared;
    bounds_fixed_address_code: "gcc -O2 -fno-pie -no-pie", Stripped;
    bounds_unoptimised_fixed_address_code: "gcc -O0 -fno-pie -no-pie", Shared;
    bounds_the_large_code_model: "gcc -O2 -mcmodel=large -fuse-ld=lld", Shared, except "ifunc";
    bounds_the_large_code_model_unoptimised: "gcc -O0 -mcmodel=large -fno-plt -fuse-ld=lld", Shared, except "ifunc";
    bounds_the_large_code_model_at_fixed_addresses: "gcc -O2 -mcmodel=large -fno-pie -no-pie", Stripped;
    bounds_clangs_large_code_model: "clang -O2 -mcmodel=large -fuse-ld=lld", Shared, except "cold_case";
    bounds_a_static_executable: "gcc -Os", Static;
    bounds_code_without_unwind_rules: "gcc -O2 -fno-asynchronous-unwind-tables", Shared, except "realigned";
    bounds_bare_instructions: "gcc -O2 -fno-asynchronous-unwind-tables", Stripped, except "realigned";
    bounds_clang_unoptimised: "clang -O0", Shared, except "computed_goto";
    bounds_clang_with_lld_and_probes: "clang -O2 -fuse-ld=lld -fstack-clash-protection", Stripped;
    bounds_clang_without_a_plt: "clang -Os -fno-plt -fno-omit-frame-pointer", Shared;
}

/// `scripts/test-aarch64` runs these, which need its cross compiler and emulator.
mod emulated {
    use super::{Link, assert_bounds_real_use};

    builds! {
        #[ignore] gcc_unoptimised: "aarch64-linux-gnu-gcc-12 -O0", Shared;
        #[ignore] gcc_optimised: "aarch64-linux-gnu-gcc-12 -O2", Shared;
        #[ignore] gcc_hardened: "aarch64-linux-gnu-gcc-12 -O2 -mbranch-protection=standard -fstack-clash-protection", Stripped;
        #[ignore] small_probes: "aarch64-linux-gnu-gcc-12 -O2 -fstack-clash-protection --param stack-clash-protection-guard-size=12", Shared;
        #[ignore] cold_parts: "aarch64-linux-gnu-gcc-12 -O2 -freorder-blocks-and-partition", Stripped;
        #[ignore] calls_without_a_plt: "aarch64-linux-gnu-gcc-12 -O2 -fno-plt -fomit-frame-pointer", Shared;
        #[ignore] fixed_address_code: "aarch64-linux-gnu-gcc-12 -O2 -fno-pie -no-pie", Stripped;
        #[ignore] a_static_executable: "aarch64-linux-gnu-gcc-12 -Os", Static;
        #[ignore] bare_instructions: "aarch64-linux-gnu-gcc-12 -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables", Stripped;
        #[ignore] clang_unoptimised: "clang --target=aarch64-linux-gnu -O0 -fuse-ld=lld", Shared, except "computed_goto";
        #[ignore] clang_with_lld: "clang --target=aarch64-linux-gnu -O2 -fuse-ld=lld", Stripped;
        #[ignore] clang_outlined: "clang --target=aarch64-linux-gnu -Oz", Shared;
    }
}
