//! Modules of an aarch64 program, read on whatever the host is.

use memline_symbols::{Frame, allocator_symbols};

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
    let shop = library("", "../../../frames/tests/programs/aarch64.s");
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
