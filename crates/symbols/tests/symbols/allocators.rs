//! What symbol tables show of allocators that bypass `malloc`.

use memline_symbols::{AllocatorSymbols, allocator_symbols};

use crate::workshop::Workshop;

#[test]
fn imported_and_defined_allocator_functions_are_listed_for_the_profiled_build_only() {
    let shop = Workshop::new();
    shop.sh(r#"gcc -shared -fPIC -Wl,--build-id "$S/allocators.c" -o lib.so"#);
    let mut module = shop.identify("lib.so");
    let found = allocator_symbols(&module);
    assert_eq!(found.imported, ["__libc_malloc", "mallocx", "mi_free"]);
    assert_eq!(found.defined, ["_rjem_malloc", "mi_malloc_aligned"]);

    module.build_id[0] ^= 1;
    assert_eq!(allocator_symbols(&module), AllocatorSymbols::default());
}

#[test]
fn an_ordinary_program_shows_none() {
    let shop = Workshop::new();
    let program = shop.build("g++", "names.cpp");
    assert_eq!(allocator_symbols(&program.module), AllocatorSymbols::default());
}
