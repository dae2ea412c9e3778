//! Names for modules that have no DWARF.

use memline_symbols::{Detail, Frame};

use crate::workshop::Workshop;

#[test]
fn a_symbol_table_gives_functions_without_lines() {
    let shop = Workshop::new();
    let program = shop.build("gcc", "inlined.c");
    assert!(shop.sh("nm bin/app").contains("local.constprop"));
    let symbols = shop.open(&program);
    assert_eq!(symbols.detail(), Detail::Functions);
    let local = Frame { function: Some("local".into()), file: None, line: None };
    assert_eq!(symbols.frames_at(program.site(2)), [local]);
}

#[test]
fn a_stripped_function_does_not_borrow_the_name_of_the_export_before_it() {
    let shop = Workshop::new();
    let program = shop.build("gcc -O0 -rdynamic -s", "inlined.c");
    assert!(program.site(3) < program.site(2));
    let symbols = shop.open(&program);
    assert_eq!(symbols.detail(), Detail::ExportsOnly);
    assert_eq!(program.names(&symbols, 3), "exported");
    assert_eq!(symbols.frames_at(program.site(2)), []);
}

#[test]
fn mini_debug_info_adds_local_functions_to_the_exports() {
    let shop = Workshop::new();
    let program = shop.build("gcc -O0 -rdynamic", "inlined.c");
    shop.sh("objcopy --only-keep-debug bin/app mini; objcopy -S --keep-symbol=local mini; xz mini
        objcopy -S --add-section .gnu_debugdata=mini.xz bin/app");
    let symbols = shop.open(&program);
    assert_eq!(symbols.detail(), Detail::Functions);
    assert_eq!([2, 3].map(|site| program.names(&symbols, site)), ["local", "exported"]);
}

#[test]
fn a_32_bit_big_endian_module_is_read_on_any_host() {
    let shop = Workshop::new();
    shop.sh(r#"clang --target=powerpc-linux-gnu -g -O2 -fPIC -shared -nostdlib -fuse-ld=lld -Wl,--build-id \
        "$S/inlined.c" -o foreign.so"#);
    let start = shop.sh("llvm-nm foreign.so | sed -n 's/ T exported$//p'");
    let symbols = shop.locator().open(&shop.identify("foreign.so")).unwrap();
    let frames = symbols.frames_at(u64::from_str_radix(start.trim(), 16).unwrap());
    assert_eq!(frames, [crate::workshop::frame("exported", "inlined.c", "exported(void)")]);
}
