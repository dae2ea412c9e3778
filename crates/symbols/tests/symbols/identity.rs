//! Which file counts as the module that was profiled.

use std::fs;
use std::os::unix::fs::MetadataExt;

use memline_symbols::{Detail, FileStamp, Locator, OpenError, Symbols};

use crate::workshop::{Program, Workshop, assert_noted};

fn stamp(shop: &Workshop, program: &mut Program) {
    shop.sh("touch -d @1700000000.25 bin/app");
    let size = fs::metadata(&program.module.path).unwrap().size();
    program.module.stamp = Some(FileStamp { size, modified_ns: 1_700_000_000_250_000_000 });
}

#[test]
fn errors_tell_a_rebuilt_module_from_a_missing_or_unreadable_one() {
    let shop = Workshop::new();
    let program = shop.build("gcc -g", "inlined.c");
    let open = || shop.locator().open(&program.module);
    shop.build_other("bin/app");
    assert!(matches!(open(), Err(OpenError::Changed)));
    shop.sh("echo text > bin/app");
    assert!(matches!(open(), Err(OpenError::Unreadable(_))));
    shop.sh("rm bin/app");
    assert!(matches!(open(), Err(OpenError::Missing)));
}

#[test]
fn without_a_build_id_the_size_and_the_second_must_match() {
    let shop = Workshop::new();
    let mut program = shop.build("gcc -g -Wl,--build-id=none", "inlined.c");
    assert!(matches!(shop.locator().open(&program.module), Err(OpenError::Unreadable(_))));

    stamp(&shop, &mut program);
    shop.sh("touch -d @1700000000 bin/app");
    program.assert_fully_named(&shop.open(&program));
    for change in ["touch -d @1700000001 bin/app", "echo >> bin/app; touch -d @1700000000.25 bin/app"] {
        shop.sh(change);
        assert!(matches!(shop.locator().open(&program.module), Err(OpenError::Changed)), "{change}");
    }
}

#[test]
fn a_file_with_a_build_id_is_not_a_module_that_had_none() {
    let shop = Workshop::new();
    let mut program = shop.build("gcc -g", "inlined.c");
    program.module.build_id.clear();
    stamp(&shop, &mut program);
    assert!(matches!(shop.locator().open(&program.module), Err(OpenError::Changed)));
}

#[test]
fn without_a_build_id_the_debuglink_checksum_decides() {
    let shop = Workshop::new();
    let mut program = shop.build("gcc -g -Wl,--build-id=none", "inlined.c");
    shop.sh("cd bin; objcopy --only-keep-debug app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg app");
    stamp(&shop, &mut program);
    program.assert_fully_named(&shop.open(&program));

    shop.sh("echo >> bin/app.dbg");
    let symbols = shop.open(&program);
    assert_eq!(symbols.detail(), Detail::ExportsOnly);
    assert_noted(&symbols, "app.dbg, which is from another build");
}

#[test]
fn a_fifo_is_refused_without_waiting_for_a_writer() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.sh("mkdir debug; mkfifo debug/app.debug");
    assert_noted(&shop.open(&program), "not a regular file");
    shop.sh("rm bin/app; mkfifo bin/app");
    assert!(matches!(shop.locator().open(&program.module), Err(OpenError::Unreadable(_))));
}

/// Checked when this file compiles.
const _: () = {
    const fn usable_from_threads<Moved: Send, Shared: Sync>() {}
    usable_from_threads::<Symbols, Locator>();
};
