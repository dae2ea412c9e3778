//! Files that cannot be analysed get an error that says why.

use std::fs;

use memline_frames::Assumptions;

use crate::builds::CLANG_AARCH64;
use crate::workshop::Workshop;

#[test]
fn each_kind_of_unusable_file_has_its_own_message() {
    let workshop = Workshop::with_library("gcc -O2 -fPIC -g", "library.c");
    workshop.sh(
        r"echo text > text; : > empty; mkdir folder; head -c 5000 lib.so > half; head -c 20 lib.so > stub
        ar rc archive lib.o; objcopy --only-keep-debug lib.so debug-only
        patch() { cp lib.so $1; printf $3 | dd of=$1 bs=1 seek=$2 conv=notrunc status=none; }
        patch riscv 18 '\363'; patch headless 40 '\0\0\0\0\0\0\0\0'",
    );
    workshop.sh(&format!(
        r#"{CLANG_AARCH64} -shared "$S/library.c" -o arm
        {CLANG_AARCH64} -mbig-endian -shared "$S/library.c" -o big-endian"#
    ));
    for (file, expected) in [
        ("absent", "No such file"),
        ("folder", "not a regular file"),
        ("text", "not an ELF file"),
        ("empty", "not an ELF file"),
        ("half", "cut short: it has 5000 bytes"),
        ("stub", "cut short: it has 20 bytes"),
        ("lib.o", "not a linked program"),
        ("archive", "not a linked program"),
        ("debug-only", "holds no code"),
        ("riscv", "for riscv64"),
        ("arm", "for aarch64, but "),
        ("big-endian", "for big-endian aarch64"),
        ("headless", "section headers were removed"),
    ] {
        let Err(error) = workshop.try_analyse(&["lib.so", file], &Assumptions::default()) else {
            panic!("{file} was accepted")
        };
        let message = error.to_string();
        assert!(message.contains(&format!("{file}: ")) && message.contains(expected), "{message}");
    }
}

#[test]
fn damage_anywhere_gives_an_error_or_consistent_figures() {
    assert_survives_damage("gcc -O2 -fPIC -Wl,-z,noseparate-code");
    assert_survives_damage(&format!("{CLANG_AARCH64} -O2"));
}

fn assert_survives_damage(compiler: &str) {
    let workshop = Workshop::with_library(compiler, "shapes.c");
    let intact = fs::read(workshop.path("lib.so")).unwrap();
    let mut accepted = 0;
    for at in (0..intact.len()).step_by(7) {
        let mut damaged = intact.clone();
        damaged[at] ^= [0xff, 0x80, 0x01][at % 3];
        fs::write(workshop.path("damaged.so"), damaged).unwrap();
        if let Ok(analysis) = workshop.try_analyse(&["damaged.so"], &Assumptions::default()) {
            accepted += 1;
            assert!(
                analysis.functions().iter().all(|function| function.worst_case_bytes >= function.frame_bytes)
            );
        }
    }
    assert!(accepted > 0);
}
