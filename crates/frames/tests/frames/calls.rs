//! Where calls and jumps lead. aarch64 code is read on whatever the host is.

use memline_frames::{Callee, Calls};

use crate::builds::CLANG_AARCH64;
use crate::workshop::Workshop;

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

#[test]
fn tail_calls_are_told_from_calls_and_switches() {
    let shop = Workshop::new();
    shop.sh(&format!(r#"{CLANG_AARCH64} -O2 -mbranch-protection=standard -shared "$S/jumps.c" -o lib.so"#));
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

#[test]
fn the_large_code_models_tail_calls_are_followed() {
    for compiler in ["gcc", "gcc -fno-plt", "clang"] {
        let shop = Workshop::new();
        shop.sh(&format!(r#"{compiler} -O2 -mcmodel=large -fPIC -shared "$S/jumps.c" -o lib.so"#));
        let address = |name: &str| hex(&shop.sh(&format!("nm lib.so | sed -n 's/ [tT] {name}$//p'")));
        let mut calls = Calls::open(&shop.path("lib.so")).unwrap();
        let mut first_exit = |name| calls.exits(address(name)).jumps.first().map(|jump| jump.to.clone());
        assert_eq!(first_exit("to_local"), Some(Callee::Local(address("local"))), "{compiler}");
        assert_eq!(first_exit("to_pointer"), Some(Callee::Pointer), "{compiler}");
        assert_eq!([first_exit("switches"), first_exit("calls")], [None, None], "{compiler}");
        assert!(calls.is_address_taken(address("callback")), "{compiler}");
    }
}
