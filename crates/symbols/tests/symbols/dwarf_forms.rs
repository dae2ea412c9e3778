//! The ways in which toolchains store DWARF: versions, compression, split units and dwz.

use memline_symbols::Detail;

use crate::workshop::{FLAGS, Program, Workshop, assert_noted};

#[test]
fn inlined_calls_have_their_own_names_and_lines() {
    for compiler in
        ["gcc -gdwarf-4", "gcc -gdwarf-5", "gcc -g -flto", "clang -gdwarf-4", "clang -gdwarf-5 -fuse-ld=lld"]
    {
        let shop = Workshop::new();
        let program = shop.build(compiler, "inlined.c");
        let symbols = shop.open(&program);
        program.assert_fully_named(&symbols);
        assert_eq!(program.names(&symbols, 2), "local");
        assert_eq!((symbols.detail(), symbols.notes()), (Detail::Lines, vec![]));
        assert_eq!([0, u64::MAX].map(|svma| symbols.frames_at(svma)), [[], []]);
    }
}

#[test]
fn a_relative_source_path_is_joined_to_the_compilation_directory() {
    let shop = Workshop::new();
    shop.sh(&format!(
        r#"mkdir bin src; cp "$S/inlined.c" src; gcc {FLAGS} -g ./src/./inlined.c "$S/mark.c" -o bin/app"#
    ));
    let program = shop.run();
    let file = shop.open(&program).frames_at(program.site(1)).remove(0).file.unwrap();
    assert_eq!(file, shop.path("src/inlined.c").canonicalize().unwrap().to_str().unwrap());
}

#[test]
fn code_that_the_linker_discarded_lends_no_names() {
    for compiler in ["gcc", "clang", "gcc -fuse-ld=lld"] {
        let shop = Workshop::new();
        shop.sh(&format!(
            r#"mkdir bin; {compiler} {FLAGS} -g -ffunction-sections -Wl,--gc-sections \
            "$S/discarded.c" "$S/inlined.c" "$S/mark.c" -o bin/app"#
        ));
        let program = shop.run();
        let symbols = shop.open(&program);
        program.assert_fully_named(&symbols);
        let start = shop.sh("nm bin/app | sed -n 's/ T _start$//p'");
        let frames = symbols.frames_at(u64::from_str_radix(start.trim(), 16).unwrap());
        assert_eq!((frames[0].function.as_deref(), frames[0].line), (Some("_start"), None), "{compiler}");
    }
}

#[test]
fn compressed_sections_are_read() {
    let shop = Workshop::new();
    let program = shop.build("gcc -g", "inlined.c");
    shop.sh("cp bin/app plain");
    for (format, sign) in [("zlib", "ZLIB"), ("zlib-gnu", ".zdebug_info"), ("zstd", "ZSTD")] {
        let sections = shop
            .sh(&format!("objcopy --compress-debug-sections={format} plain bin/app; readelf -tW bin/app"));
        assert!(sections.contains(sign), "{format} was not applied");
        program.assert_fully_named(&shop.open(&program));
    }
}

#[test]
fn split_units_are_read_from_dwo_files() {
    for compiler in [
        "gcc -gdwarf-4",
        "gcc -gdwarf-5",
        "gcc -g -fdebug-types-section",
        "clang -gdwarf-4",
        "clang -gdwarf-5",
    ] {
        let shop = Workshop::new();
        let program = shop.build(&format!("{compiler} -gsplit-dwarf"), "inlined.c");
        program.assert_fully_named(&shop.open(&program));
        shop.put("app.dwo", "debug/app.dwo");
        program.assert_fully_named(&shop.open(&program));
    }
}

#[test]
fn split_units_are_read_from_a_package() {
    for (compiler, packer) in [("gcc -gdwarf-4", "dwp"), ("clang -gdwarf-5", "llvm-dwp")] {
        let shop = Workshop::new();
        let program = shop.build(&format!("{compiler} -gsplit-dwarf"), "inlined.c");
        shop.sh(&format!("{packer} app.dwo -o bin/app.dwp; rm app.dwo"));
        program.assert_fully_named(&shop.open(&program));
        shop.put("bin/app.dwp", "debug/app.dwp");
        program.assert_fully_named(&shop.open(&program));
    }
}

#[test]
fn a_missing_or_rebuilt_dwo_file_is_noted_and_costs_only_the_inlined_names() {
    let shop = Workshop::new();
    let program = shop.build("gcc -g -gsplit-dwarf", "inlined.c");
    for (change, note) in [
        ("rm app.dwo", "app.dwo is missing"),
        (
            r#"gcc -O2 -g -gsplit-dwarf -Dmiddle=renamed -c "$S/inlined.c" -o app.o"#,
            "app.dwo, which is from another build",
        ),
    ] {
        shop.sh(change);
        let symbols = shop.open(&program);
        assert_eq!(program.names(&symbols, 1), "outer");
        assert_noted(&symbols, note);
    }
}

fn build_with_dwz(shop: &Workshop, flags: &str) -> Program {
    let program = shop.build("gcc -g", "inlined.c");
    shop.build_other("other");
    shop.sh(&format!("dwz -m common.dwz {flags} bin/app other"));
    program
}

#[test]
fn names_moved_out_by_dwz_are_found() {
    for flags in ["-r", "-r --dwarf-5", r#"-M "$PWD/common.dwz""#] {
        let shop = Workshop::new();
        let program = build_with_dwz(&shop, flags);
        program.assert_fully_named(&shop.open(&program));
        shop.put("common.dwz", "debug/common.dwz");
        program.assert_fully_named(&shop.open(&program));
    }
}

#[test]
fn a_relative_dwz_link_starts_from_the_target_of_a_build_id_link() {
    let shop = Workshop::new();
    let program = build_with_dwz(&shop, "-r");
    shop.sh(r#"mv bin/app bin/real; ln -s "$PWD/bin/real" link"#);
    shop.put("link", &format!("debug/{}", shop.build_id_entry("bin/real")));
    program.assert_fully_named(&shop.open(&program));
}

#[test]
fn a_dwz_file_of_another_build_is_noted_and_not_used() {
    let shop = Workshop::new();
    let program = build_with_dwz(&shop, "-r");
    shop.build_other("common.dwz");
    let symbols = shop.open(&program);
    assert_eq!(program.names(&symbols, 1), "? < ? < outer");
    assert_noted(&symbols, "common.dwz, which is from another build");
    assert_noted(&symbols, "common.dwz is missing");
}
