//! Programs that a profiled process starts with other mounts.

use crate::support::{Report, Scratch, source};

/// A folder with `./program`, which keeps 5,000 bytes in `inside` and exits at once.
fn with_program(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let path = source("programs/sandboxed.c");
    scratch.sh(&format!("mkdir live; gcc -g {} {flags} -o program", path.display())).succeeded();
    scratch
}

#[track_caller]
fn profile(scratch: &Scratch, command: &str) -> Report {
    scratch.sh(&format!("memline run --overwrite --live-dir live -o profile -- {command}")).succeeded();
    scratch.report()
}

#[test]
fn a_program_has_its_names_wherever_it_is_mounted_and_even_if_it_is_only_inside() {
    for flags in ["", "-Wl,--build-id=none"] {
        let scratch = with_program(flags);
        for rest in [
            "--ro-bind program '/mnt/a tool' '/mnt/a tool'",
            "--unshare-pid --proc /proc --ro-bind . /mnt/work /mnt/work/program",
            "sh -c 'cp program /mnt/copy && exec /mnt/copy'",
            "--tmpfs /proc sh -c 'cp program /mnt/copy && exec /mnt/copy'",
        ] {
            let report = profile(&scratch, &format!("bwrap --dev-bind / / --tmpfs /mnt {rest}"));
            assert_eq!(report.assert_complete().sum("inside", "live_bytes"), 5000, "{flags} {rest}");
            assert!(report.processes().last().unwrap()["executable"].as_str().unwrap().starts_with("/mnt/"));
        }
        assert_eq!(scratch.find("memline-live-*"), [""; 0]);
    }
}

#[test]
fn a_program_that_is_bound_into_a_sandbox_can_be_named_later() {
    let scratch = with_program("");
    let sandbox = "bwrap --dev-bind / / --tmpfs /mnt --ro-bind program /mnt/program /mnt/program";
    scratch
        .sh(&format!("memline run --no-symbols -o profile -- {sandbox} && memline symbolize profile"))
        .succeeded();
    assert_eq!(scratch.report().assert_complete().sum("inside", "live_bytes"), 5000);
}

#[test]
fn a_sandbox_that_hides_the_live_directory_or_the_library_is_named() {
    let scratch = with_program("");
    let library = scratch.profile("printenv LD_PRELOAD").succeeded().stdout;
    let hidden_library = format!("--dev-bind / / --tmpfs {}", library.rsplit_once('/').unwrap().0);
    for mounts in
        ["--ro-bind / /", "--dev-bind / / --tmpfs $PWD/live", "--ro-bind / / --unshare-pid", &hidden_library]
    {
        profile(&scratch, &format!("bwrap {mounts} ./program")).assert_misses("sandboxed");
    }
    profile(&scratch, "bwrap --ro-bind / / --bind live $PWD/live ./program").assert_complete();
}

#[test]
fn a_shell_that_is_started_after_the_live_directory_was_hidden_is_missed() {
    let scratch = with_program("");
    profile(&scratch, "unshare -rm ./program live").assert_misses("sandboxed");
}
