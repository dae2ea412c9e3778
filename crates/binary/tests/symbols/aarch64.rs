//! Modules of an aarch64 program, read on whatever the host is.

use memline_binary::{Callee, Calls, Frame, allocator_symbols};

use crate::workshop::{Workshop, frame};

fn library(flags: &str, source: &str) -> Workshop {
    let shop = Workshop::new();
    shop.sh(&format!(
        r#"clang --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -shared -fPIC -Wl,--build-id {flags} \
        "$S/{source}" -o lib.so"#
    ));
    shop
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

#[test]
fn a_call_has_its_names_lines_and_inlined_frames() {
    let shop = library("-g -O2 -fno-optimize-sibling-calls -mbranch-protection=standard", "inlined.c");
    let call = hex(&shop.sh(r"llvm-objdump --disassemble-symbols=outer lib.so | sed -n 's/:.*\sbl\s.*//p'"));
    shop.sh("llvm-objcopy --only-keep-debug lib.so lib.so.debug; llvm-strip lib.so");
    let symbols = shop.locator().open(&shop.identify("lib.so")).unwrap();
    let calls = [("innermost", "mark(1);"), ("middle", "innermost();"), ("outer", "middle();")];
    assert_eq!(symbols.frames_at(call + 3), calls.map(|(function, call)| frame(function, "inlined.c", call)));
}

#[test]
fn a_mapping_symbol_is_never_a_name() {
    let shop = library("", "frames/aarch64.s");
    let symbols = shop.locator().open(&shop.identify("lib.so")).unwrap();
    let marks = shop.sh(r"llvm-nm --special-syms lib.so | sed -n 's/ t \$[xd].*//p'");
    let names: Vec<_> = marks
        .lines()
        .flat_map(|mark| symbols.frames_at(hex(mark)))
        .map(|Frame { function, .. }| function.unwrap())
        .collect();
    assert!(names.iter().all(|name| !name.starts_with('$')), "{names:?}");
    for owner in ["falls_through", "through_literal", "holds_data"] {
        assert!(names.iter().any(|name| name == owner), "{names:?}");
    }
}

#[test]
fn allocators_are_listed() {
    let found = allocator_symbols(&library("", "allocators.c").identify("lib.so"));
    assert_eq!(found.imported, ["__libc_malloc", "mallocx", "mi_free"]);
    assert_eq!(found.defined, ["_rjem_malloc", "mi_malloc_aligned"]);
}

#[test]
fn tail_calls_are_told_from_calls_and_switches() {
    let shop = library("-O2 -mbranch-protection=standard", "jumps.c");
    let address = |name: &str| hex(&shop.sh(&format!("llvm-nm lib.so | sed -n 's/ [tT] {name}$//p'")));
    let mut calls = Calls::open(&shop.path("lib.so")).unwrap();
    let mut exits = |name| {
        let mut targets: Vec<_> =
            calls.exits(address(name)).jumps.iter().map(|jump| jump.to.clone()).collect();
        targets.dedup();
        targets
    };
    assert_eq!(exits("to_local"), [Callee::Local(address("local"))]);
    assert_eq!(exits("to_import"), [Callee::Import("imported".into())]);
    assert_eq!(exits("to_pointer"), [Callee::Pointer]);
    assert_eq!([exits("switches"), exits("calls")], [[], []]);

    let call = hex(&shop.sh(r"llvm-objdump --disassemble-symbols=calls lib.so | sed -n 's/:.*\sbl\s.*//p'"));
    assert_eq!(calls.callee_at(call + 3), Callee::Import("imported".into()));
    assert_eq!(calls.jumping_to(&Callee::Local(address("local"))), [address("to_local")]);
    assert_eq!(["local", "callback"].map(|name| calls.is_address_taken(address(name))), [false, true]);
}
