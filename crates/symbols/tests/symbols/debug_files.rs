//! Where separate debug files are found, and which are refused.

use memline_symbols::{Detail, Locator};

use crate::workshop::{Workshop, assert_noted};

#[test]
fn a_debug_file_is_found_in_each_documented_place() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.sh("mv app.debug linked.dbg; objcopy --add-gnu-debuglink=linked.dbg bin/app");
    assert_eq!(shop.open(&program).detail(), Detail::ExportsOnly);
    let mirror = format!("debug{}", shop.path("bin").display());
    for place in [
        &format!("debug/{}", shop.build_id_entry("bin/app")),
        &format!("{mirror}/linked.dbg"),
        &format!("{mirror}/app.debug"),
        &format!("{mirror}/app"),
        "debug/linked.dbg",
        "debug/app.debug",
        "debug/app",
        "debug/any-other-name",
        "bin/linked.dbg",
        "bin/.debug/linked.dbg",
    ] {
        for file in ["linked.dbg", "unstripped"] {
            shop.put(file, place);
            let symbols = shop.open(&program);
            assert_eq!((symbols.detail(), symbols.notes()), (Detail::Lines, vec![]), "{file} at {place}");
            program.assert_fully_named(&symbols);
            shop.put(place, file);
        }
    }
}

#[test]
fn a_debug_file_is_enough_when_the_module_is_gone_or_rebuilt() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.put("app.debug", "debug/linked.dbg");
    shop.build_other("bin/app");
    program.assert_fully_named(&shop.open(&program));
    shop.sh("rm -r bin");
    program.assert_fully_named(&shop.open(&program));
}

#[test]
fn a_debug_file_of_another_build_is_passed_over() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.build_other("other");
    shop.put("other", &format!("debug/{}", shop.build_id_entry("bin/app")));
    let symbols = shop.open(&program);
    assert_eq!((symbols.detail(), symbols.frames_at(program.site(1))), (Detail::ExportsOnly, vec![]));
    assert_noted(&symbols, "from another build");

    shop.put("app.debug", "debug/app.debug");
    program.assert_fully_named(&shop.open(&program));
}

#[test]
fn the_sysroot_and_its_debug_directory_are_searched() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    let locator = Locator::with_variables(vec![], Some(shop.path("root")), |_| None);
    let entry = shop.build_id_entry("bin/app");

    shop.put("unstripped", &format!("root{}", shop.path("bin/app").display()));
    program.assert_fully_named(&locator.open(&program.module).unwrap());

    shop.sh("rm -r root");
    shop.put("app.debug", &format!("root/usr/lib/debug/{entry}"));
    program.assert_fully_named(&locator.open(&program.module).unwrap());
}

#[test]
fn glibc_has_public_names_and_the_lines_that_elfutils_gives() {
    let shop = Workshop::new();
    let libc = shop.sh("realpath $(gcc -print-file-name=libc.so.6)").trim().to_owned();
    let symbols = shop.locator().open(&shop.identify(&libc)).unwrap();
    assert_eq!(symbols.detail(), Detail::Lines, "this test needs glibc's debug package");
    for function in ["strdup", "malloc", "fopen", "getdelim", "__libc_start_main", "pthread_create"] {
        let start = shop.sh(&format!("nm -D {libc} | sed -n 's/ . {function}@@.*//p'"));
        let svma = u64::from_str_radix(start.trim(), 16).unwrap() + 4;
        let frames = symbols.frames_at(svma);
        assert_eq!(frames.last().unwrap().function.as_deref(), Some(function));

        let places =
            shop.sh(&format!("eu-addr2line --inlines --basenames -e {libc} {svma:#x} | cut -d: -f1,2"));
        let ours = frames.iter().map(|frame| {
            format!("{}:{}\n", frame.file.as_ref().unwrap().rsplit('/').next().unwrap(), frame.line.unwrap())
        });
        assert_eq!(ours.collect::<String>(), places);
    }
    assert_eq!(symbols.notes(), [""; 0]);
}
