//! The form that each language's names take.

use crate::workshop::{Workshop, frame};

const CPP_NAMES: &[(u32, &str)] = &[
    (1, "ns::Grid<int>::grow(unsigned long)"),
    (2, "ns::twice<long>(long)"),
    (3, "ns::file_local(int)"),
    (4, "(anonymous namespace)::Hidden::run(double) const"),
    (6, "plain"),
    (7, "operator new[](unsigned long)"),
    (9, "checked(int)"),
    (10, "ns::call<void (int)>(ns::Callback<void (int)>)"),
];

#[test]
fn cpp_names_are_qualified_with_parameters_and_no_return_type() {
    for (compiler, lambda) in [
        ("g++ -g", "main::{lambda(int)#1}::operator()(int) const"),
        ("g++", "main::{lambda(int)#1}::operator()(int) const"),
        ("clang++ -g", "main::$_0::operator()(int) const"),
        ("clang++ -gline-tables-only", "main::$_0::operator()(int) const"),
    ] {
        let shop = Workshop::new();
        let program = shop.build(compiler, "names.cpp");
        let symbols = shop.open(&program);
        for &(site, name) in CPP_NAMES.iter().chain(&[(5, lambda)]) {
            assert_eq!(program.names(&symbols, site), name, "{compiler}");
        }
        if compiler.ends_with("-g") {
            assert_eq!(program.names(&symbols, 8), "ns::folded(char) < main", "{compiler}");
        }
    }
}

#[test]
fn rust_names_have_no_hash_in_either_mangling() {
    for (flags, method) in [
        ("-g", "names::store::Table::insert"),
        ("-g -Csymbol-mangling-version=v0", "<names::store::Table>::insert"),
        ("-Cdebuginfo=line-tables-only -Csymbol-mangling-version=v0", "<names::store::Table>::insert"),
    ] {
        let shop = Workshop::new();
        shop.sh(&format!(
            r#"mkdir bin; gcc -fPIE -c "$S/mark.c"
            rustc --edition 2024 {flags} -Clink-arg=mark.o -Clink-arg=-lc -Clink-arg=-Wl,--build-id \
                "$S/names.rs" -o bin/app"#
        ));
        let program = shop.run();
        let symbols = shop.open(&program);
        let mut found = symbols.frames_at(program.site(1));
        if flags == "-g" {
            // The default mangling depends on the compiler's version, and only v0 has the brackets.
            found[0].function = found[0].function.take().map(|name| name.replace(['<', '>'], ""));
        }
        assert_eq!(found, [frame(method, "names.rs", "mark(1)")]);
        if flags.starts_with("-g") {
            assert_eq!(program.names(&symbols, 2), "names::store::folded < names::main");
        }
    }
}

#[test]
fn fortran_names_are_as_the_source_spells_them() {
    for compiler in ["gfortran -g -O0", "gfortran -g -O0 -gsplit-dwarf"] {
        let shop = Workshop::new();
        let program = shop.build(compiler, "names.f90");
        let symbols = shop.open(&program);
        let names = [1, 2, 3, 4, 5].map(|site| program.names(&symbols, site));
        assert_eq!(names, ["mesh::refine", "mesh::hidden", "solve", "weather", "nested"], "{compiler}");
    }
}

#[test]
fn an_inlined_fortran_program_keeps_its_name() {
    let shop = Workshop::new();
    let program = shop.build("gfortran -g", "names.f90");
    assert_eq!(program.names(&shop.open(&program), 4), "weather < main");
}

#[test]
fn without_dwarf_only_unmistakable_fortran_names_are_decoded() {
    let shop = Workshop::new();
    let program = shop.build("gfortran -O0", "names.f90");
    let symbols = shop.open(&program);
    assert_eq!([1, 3, 4].map(|site| program.names(&symbols, site)), ["mesh::refine", "solve_", "MAIN__"]);
}

#[test]
fn clone_suffixes_go_and_names_that_do_not_decode_stay_raw() {
    let shop = Workshop::new();
    let program = shop.build("gcc -O0", "spellings.c");
    let symbols = shop.open(&program);
    let names = [1, 2, 3, 4, 5, 6].map(|site| program.names(&symbols, site));
    assert_eq!(names, ["mesh::refine", "trailing_", "_Znot_mangled", "ns::work(int)", "work", "f"]);
}

#[test]
fn c_functions_are_not_taken_for_fortran() {
    let shop = Workshop::new();
    let program = shop.build("gcc -g -O0", "spellings.c");
    let symbols = shop.open(&program);
    assert_eq!([1, 2].map(|site| program.names(&symbols, site)), ["mesh_mp_refine_", "trailing_"]);
}
