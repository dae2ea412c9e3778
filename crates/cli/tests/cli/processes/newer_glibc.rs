//! The calls of glibc 2.39, on that glibc. `scripts/test` fetches it.

use crate::support::{Scratch, source};

const SYSROOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/glibc/x86_64-conda-linux-gnu/sysroot");

#[test]
fn a_child_of_pidfd_spawn_is_followed_to_its_end_or_known_to_be_unseen() {
    let scratch = Scratch::new();
    let link = format!("-Wl,--dynamic-linker={SYSROOT}/lib64/ld-linux-x86-64.so.2,-rpath,{SYSROOT}/lib64");
    let (root, libraries) = (format!("--sysroot={SYSROOT}"), format!("-B{SYSROOT}/lib64"));
    // It comes without the kernel's headers.
    let headers = ["-idirafter/usr/include", "-idirafter/usr/include/x86_64-linux-gnu"];
    let flags = [&root, &libraries, &link, headers[0], headers[1], "-o", "program"];
    scratch.compile(&source("programs/pidfd_spawner.c"), &flags);
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    assert_eq!(report.assert_complete().endings(), ["exit 0", "exit 5", "exit 5", "signal 15"]);
    assert_eq!(report.sum("site_child", "live_bytes"), 1400);
    assert_eq!(report.processes()[3]["dismissed"], true);

    scratch.compile(&source("cases/static_program.c"), &["-static", "-o", "alone"]);
    scratch.sh("memline run --overwrite -o profile -- ./program ./alone").succeeded();
    assert_eq!(scratch.report().assert_misses("static_program").endings(), ["exit 0", "exit 6"]);
}
