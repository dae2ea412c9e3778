//! Holds the manual's list of system calls true, by running under a filter that allows no others.

use std::collections::BTreeSet;

use crate::support::{Scratch, source};

/// The names in the second column of the table in "System calls".
fn documented_calls() -> BTreeSet<String> {
    let page = std::fs::read_to_string(source("../../../docs/limits.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("System calls")).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

/// Builds `./program` with a filter that allows memline `ours`, and other code `theirs` too.
fn build(scratch: &Scratch, ours: &BTreeSet<String>, theirs: &BTreeSet<String>) {
    // Each architecture lacks some calls, and no call has the number -1.
    let define = |name| format!("#ifndef SYS_{name}\n#define SYS_{name} -1\n#endif\n");
    let list =
        |names: &BTreeSet<String>| names.iter().map(|name| format!(" ALLOW(SYS_{name})")).collect::<String>();
    let defined: String = ours.union(theirs).map(define).collect();
    let header = format!("{defined}#define OURS{}\n#define THEIRS{}\n", list(ours), list(theirs));
    std::fs::write(scratch.path("lists.h"), header).unwrap();
    scratch.compile(&source("programs/allow_list.c"), &["-I.", "-pthread", "-o", "program"]);
}

#[test]
fn the_recorder_makes_only_the_system_calls_that_the_manual_lists() {
    let (scratch, mut documented) = (Scratch::new(), documented_calls());
    scratch.compile(
        &source("programs/quiet_libraries.c"),
        &["-shared", "-DLIBRARY", "-Wl,--build-id=none", "-o", "plugin.so"],
    );
    build(&scratch, &documented, &BTreeSet::new());
    let traced =
        scratch.sh(r"strace -f -o trace ./program && sed -nE 's/^[0-9]+ +([a-z0-9_]+)\(.*/\1/p' trace");
    let own: BTreeSet<_> = traced.succeeded().stdout.lines().map(str::to_owned).collect();
    build(&scratch, &documented, &own);

    let sandbox = "bwrap --dev-bind / / --tmpfs /mnt sh -c 'cp program /mnt; exec /mnt/program'";
    for command in ["./program", "--sample-bytes 4KiB ./program", "--thread-stack 1MiB ./program", sandbox] {
        scratch.sh(&format!("memline run --overwrite --no-symbols -o profile {command}")).succeeded();
        scratch.report().assert_complete();
    }

    // The C library makes this call too, and the filter must still miss it in the list.
    assert!(documented.remove("prlimit64") && own.contains("prlimit64"));
    build(&scratch, &documented, &own);
    assert_eq!(scratch.sh("memline run --overwrite -o profile ./program").status, 128 + 31);
}
