//! Damaged files lose names, and never bring the reader down.

use std::fs;

use memline_symbols::{Detail, OpenError};

use crate::workshop::{Workshop, assert_noted};

#[test]
fn damaged_dwarf_is_noted_and_the_symbol_table_takes_over() {
    let shop = Workshop::new();
    let program = shop.build("gcc -g", "inlined.c");
    shop.sh("cp bin/app sound; echo this is not DWARF > junk");
    for section in [".debug_info", ".debug_abbrev", ".debug_line"] {
        shop.sh(&format!("objcopy --update-section {section}=junk sound bin/app"));
        let symbols = shop.open(&program);
        assert_eq!(program.names(&symbols, 1), "outer");
        assert_noted(&symbols, "is damaged");
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.sh("head -c 3000 app.debug > bin/app.debug");
    let symbols = shop.open(&program);
    assert_eq!(symbols.detail(), Detail::ExportsOnly);
    assert_noted(&symbols, "damaged");
    drop(symbols);

    let whole = fs::read(&program.module.path).unwrap();
    for length in (0..whole.len()).step_by(211) {
        fs::write(&program.module.path, &whole[..length]).unwrap();
        assert!(matches!(shop.locator().open(&program.module), Err(OpenError::Unreadable(_))), "{length}");
    }
}

#[test]
fn no_overwritten_byte_causes_a_panic() {
    for (compiler, victim) in
        [("gcc -g", "app.debug"), ("gcc -g -gz", "app.debug"), ("gcc -g -gsplit-dwarf", "app.dwo")]
    {
        let shop = Workshop::new();
        let program = shop.build(compiler, "inlined.c");
        shop.sh("objcopy --only-keep-debug bin/app app.debug; ln -s ../app.debug bin; rm bin/app");
        let (locator, sound) = (shop.locator(), fs::read(shop.path(victim)).unwrap());
        let file = fs::File::options().write(true).open(shop.path(victim)).unwrap();
        let write = |byte, at| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], at).unwrap();
        let mut degraded = 0;
        for (at, &byte) in (0..).zip(&sound) {
            write(!byte, at);
            let names = locator.open(&program.module).map(|symbols| program.names(&symbols, 1));
            degraded += usize::from(!names.is_ok_and(|names| names == "innermost < middle < outer"));
            write(byte, at);
        }
        assert!(0 < degraded && degraded < sound.len(), "{compiler}: the damage did not reach the reader");
    }
}
