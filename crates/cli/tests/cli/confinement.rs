//! Programs that memline cannot see, or that run short of something. They must still run.

use crate::support::{Report, Scratch, source};

#[test]
fn a_static_child_is_listed_as_unseen_and_never_as_zero_bytes() {
    let scratch = Scratch::new();
    scratch.compile(&source("cases/static_program.c"), &["-static", "-o", "alone"]);
    scratch.profile("sh -c './alone; exit 0'").said(0, "alone (pid");
    let report = scratch.report_with("--command alone");
    report.assert_misses("static_program");
    assert_eq!(report.endings(), ["exit 6"]);
    assert_eq!(
        (&report.processes()[0]["seen"], &report.processes()[0]["memory"]),
        (&false.into(), &serde_json::json!({}))
    );
    let text = scratch.sh("memline report profile --command alone").stdout;
    assert!(text.contains("not seen") && !text.replace("memline adds 0 B", "").contains(" 0 B"), "{text}");
}

#[test]
fn musl_is_known_in_a_rewritten_file_and_by_its_loader() {
    let scratch = Scratch::new();
    let source = source("cases/static_program.c");
    scratch.sh(&format!("musl-gcc {} -o plain && cp plain patched", source.display())).succeeded();
    scratch.sh("patchelf --set-rpath '$ORIGIN/../lib' patched").succeeded();
    for command in
        ["./patched", "env ./patched", "/lib/ld-musl-*.so.1 ./plain", "env /lib/ld-musl-*.so.1 ./plain"]
    {
        let ran = scratch.profile(command);
        assert_eq!((ran.status, ran.stdout.as_str()), (6, "static\n"), "{}", ran.stderr);
        scratch.report().assert_misses("other_libc");
        scratch.sh("rm -r profile");
    }
    scratch.profile("./plain");
    let checked = scratch.sh("memline check profile --max heap.peak=1MiB");
    assert_eq!((checked.status, checked.stdout.contains(" 0 bytes")), (2, false), "{}", checked.stdout);
}

#[test]
fn programs_whose_loader_would_choke_on_the_library_run_without_it() {
    for (compiler, code) in [("musl-gcc", "other_libc"), ("gcc -m32", "other_machine")] {
        for launcher in ["", "env"] {
            let scratch = Scratch::new();
            scratch
                .sh(&format!("{compiler} {} -o other", source("cases/static_program.c").display()))
                .succeeded();
            let ran = scratch.profile(&format!("{launcher} ./other"));
            assert_eq!((ran.status, ran.stdout.as_str()), (6, "static\n"));
            assert!(!ran.stderr.contains("ERROR") && !ran.stderr.contains("Error"), "{}", ran.stderr);
            scratch.report().assert_misses(code);
        }
    }
}

#[test]
fn a_setuid_program_runs_with_its_privileges_and_is_reported_unseen() {
    let scratch = Scratch::new();
    let ran =
        scratch.sh_as_root("install -o 65534 -m 4755 /usr/bin/id id && memline run -o profile -- ./id -u");
    assert_eq!(ran.succeeded().stdout, "65534\n");
    scratch.report().assert_misses("privileged_program");
}

#[test]
fn descendants_are_followed_after_privileges_are_dropped() {
    let scratch = Scratch::with("confined.c");
    scratch.sh_as_root("umask 077; memline run -o profile -- ./program").succeeded();
    let report = scratch.report();
    report.assert_complete();
    assert_eq!([report.sum("site_parent", "live_bytes"), report.sum("site_child", "live_bytes")], [100, 200]);
    assert_eq!(report.processes().len(), 3);
}

#[test]
fn settings_reach_a_program_that_starts_as_another_user() {
    let scratch = Scratch::with("many_sites.c");
    let run = "memline run -o profile --sample-bytes 1GiB -- setpriv --reuid 65534 ./program 12 1";
    scratch.sh_as_root(&format!("umask 077; {run}")).succeeded();
    let report = scratch.report();
    // Each sample of these small blocks would stand for millions of them.
    assert_eq!(report.assert_complete().processes().len(), 2);
    assert_ne!(report.sum("site_leaf", "allocations"), 4096);
}

#[test]
fn a_control_block_that_is_lost_harms_no_process_and_is_reported() {
    for damage in ["rm", "truncate -s 0", "truncate -s 30"] {
        let scratch = Scratch::with("many_sites.c");
        // The shell has the block mapped when it is damaged, and forks afterwards.
        let script = format!("{damage} $MEMLINE_LIVE/control; (./program 12 1); true");
        let ran = scratch.sh(&format!("memline run -o profile --sample-bytes 4KiB -- sh -c '{script}'"));
        assert_eq!(ran.said(0, "--sample-bytes had no effect").stdout, "done\n");
        assert_eq!(scratch.report().assert_misses("lost_settings").sum("site_leaf", "allocations"), 4096);
    }
}

#[test]
fn a_process_is_followed_into_a_chroot_and_its_lost_child_is_reported() {
    let scratch = Scratch::with("confined.c");
    scratch.sh_as_root("mkdir jail; memline run -o profile -- ./program jail").succeeded();
    assert_eq!(scratch.report().assert_misses("lost_process").sum("site_parent", "live_bytes"), 100);
}

#[test]
fn a_tight_limit_on_address_space_leaves_the_profile_whole() {
    let scratch = Scratch::with("many_sites.c");
    scratch.profile("sh -c 'ulimit -v 20000; exec ./program 12 1'").succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4096);
}

#[test]
fn no_limit_on_address_space_that_the_program_survives_makes_it_crash_or_go_unremarked() {
    let scratch = Scratch::with("many_sites.c");
    // The program needs 2.4 MiB by itself, and the loader maps the recorder before any of its code runs.
    for kibibytes in (4200..9600).step_by(300) {
        let ran = scratch.sh(&format!(
            "memline run -o profile --overwrite -- sh -c 'ulimit -v {kibibytes}; exec ./program 14 1'"
        ));
        let report = scratch.report();
        assert_eq!(ran.status, 0, "{kibibytes}: {ran:#?}");
        assert!(
            report.0["complete"] == false || report.sum("site_leaf", "allocations") == 1 << 14,
            "{kibibytes}"
        );
    }
}

#[test]
fn a_limit_on_file_size_ends_the_recording_and_not_the_program() {
    for (kibibytes, code) in [(64, "file_size_limit"), (0, "lost_process")] {
        let scratch = Scratch::with("many_sites.c");
        scratch.profile("true").succeeded();
        let ran = scratch
            .sh(&format!("ulimit -f {kibibytes}; memline run -o profile --overwrite -- ./program 14 1"));
        assert_eq!(ran.said(0, "ulimit -f").stdout, "done\n");
        scratch.report().assert_misses(code).assert_consistent();
    }
}

#[test]
fn a_full_disk_under_the_live_files_is_no_sigbus() {
    for (filler, code) in [("0", "disk_full"), ("256k", "lost_process")] {
        let scratch = Scratch::with("many_sites.c");
        let script = format!(
            "mkdir small; mount -t tmpfs -o size=256k none small; head -c {filler} /dev/zero > small/filler
             memline run -o profile --live-dir small -- ./program 14 1"
        );
        assert_eq!(scratch.sh(&format!("unshare -rm sh -c '{script}'")).said(0, "full").stdout, "done\n");
        scratch.report().assert_misses(code).assert_consistent();
    }
}

#[test]
fn a_full_disk_under_the_profile_loses_nothing() {
    let scratch = Scratch::with("many_sites.c");
    let script = "mkdir small; mount -t tmpfs -o size=4k none small; head -c 4k /dev/zero > small/filler
        memline run -o small/profile -- ./program 4 1 && mount -o remount,size=1m small
        memline report small/profile > /dev/null && cp -r small/profile .";
    scratch.sh(&format!("unshare -rm sh -c '{script}'")).said(0, "No space left on device");
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 16);
    assert_eq!(scratch.find("memline-live-*"), [""; 0]);
}

#[test]
fn a_copy_of_an_unfinished_profile_leaves_the_live_files_to_the_original() {
    let scratch = Scratch::with("many_sites.c");
    let script = "mkdir small; mount -t tmpfs -o size=4k none small; head -c 4k /dev/zero > small/filler
        memline run -o small/profile -- ./program 4 1; cp -r small/profile copy; memline report copy | grep site_leaf &&
        memline run -o copy --overwrite true && mount -o remount,size=1m small &&
        memline report small/profile > /dev/null && cp -r small/profile .";
    scratch.sh(&format!("unshare -rm sh -c '{script}'")).succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 16);
}

#[test]
fn runs_that_overwrite_one_profile_at_once_never_mix() {
    let scratch = Scratch::new();
    for _ in 0..20 {
        scratch.sh("for run in 1 2 3 4; do memline run -o profile --overwrite --no-symbols -- sleep 0.02 & done; wait");
        assert_eq!(scratch.report().endings(), ["exit 0"]);
    }
}

#[test]
fn a_program_that_overwrites_its_live_file_gets_a_warning() {
    for offset in [0, 4096, 4096 + 64] {
        let scratch = Scratch::with("scribbler.c");
        scratch.profile(&format!("./program {offset}")).succeeded();
        assert_eq!(scratch.report().0["complete"], false, "at {offset}");
    }
}

#[test]
fn a_read_only_disk_is_named_before_the_program_starts() {
    let scratch = Scratch::new();
    for options in ["-o fixed/profile", "-o profile --live-dir fixed"] {
        let script =
            format!("mkdir -p fixed; mount -t tmpfs -o ro none fixed; memline run {options} -- echo ran");
        assert_eq!(
            scratch.sh(&format!("unshare -rm sh -c '{script}'")).said(125, "Read-only file system").stdout,
            ""
        );
    }
}

#[test]
fn a_disk_that_turns_read_only_under_the_profile_loses_nothing() {
    let scratch = Scratch::with("many_sites.c");
    let script = r#"mkdir disk; mount -t tmpfs none disk
        memline run -o disk/profile -- sh -c "until mount -o remount,ro disk; do :; done; ./program 4 1" &&
        memline report disk/profile --format json --top all > report.json"#;
    let ran = scratch.sh(&format!("unshare -rm sh -c '{script}'")).said(0, "Read-only file system");
    let report =
        Report(serde_json::from_slice(&std::fs::read(scratch.path("report.json")).unwrap()).unwrap());
    assert_eq!((ran.stdout.as_str(), report.sum("site_leaf", "allocations")), ("done\n", 16));
}

#[test]
fn no_limit_on_descriptors_stops_a_program_that_has_started_or_goes_unremarked() {
    let scratch = Scratch::with("many_sites.c");
    for limit in 4..20 {
        let _ = std::fs::remove_dir_all(scratch.path("profile"));
        let ran = scratch.sh(&format!("ulimit -n {limit}; memline run -o profile -- ./program 4 1"));
        assert!(!ran.stderr.contains("panicked"), "{limit}: {ran:#?}");
        if ran.stdout.is_empty() {
            assert!(ran.status >= 125 && ran.stderr.contains("Too many open files"), "{limit}: {ran:#?}");
            continue;
        }
        assert_eq!((ran.status, ran.stdout.as_str()), (0, "done\n"), "{limit}: {ran:#?}");
        let report = scratch.report();
        assert_eq!(report.heap()["allocations"], 17, "{limit}");
        let is_named = report.sum("site_leaf", "allocations") == 16;
        assert!(is_named || ran.stderr.contains("Too many open files"), "{limit}: {ran:#?}");
    }
}

#[test]
fn of_runs_that_start_together_on_one_profile_only_one_gets_it() {
    let scratch = Scratch::new();
    let script = "for n in 1 2 3 4 5 6; do (memline run -o profile -- echo ran; echo $?) & done; wait";
    let mut lines: Vec<_> = scratch.sh(script).said(0, "exists").stdout.lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["0", "125", "125", "125", "125", "125", "ran"]);
    assert_eq!(scratch.report().assert_complete().processes().len(), 1);
}

#[test]
fn another_user_can_neither_read_live_files_nor_change_the_library() {
    let scratch = Scratch::new();
    let probe = r#"live=$(grep -om1 '/.*memline-live-.*[0-9]$' /proc/$$/maps); library=${LD_PRELOAD%%:*}
        other() { setpriv --reuid 65534 --regid 65534 --clear-groups sh -c "$1" 2> /dev/null && echo "could $1"; }
        test -f "$live" -a -f "$library" || exit 1
        other "head -c 1 $live"; other "ls ${live%/*}"; other "ls ${live%/*/*}"; other "rm -f $live"
        other "test -w ${live%/*}/control"; other "rm -f ${live%/*}/control"
        link=$(readlink profile/*.live); other "ls $link"; other "touch $link/file"
        other "test -w $library"; other "test -w ${library%/*}"; other true"#;
    std::fs::write(scratch.path("probe"), probe).unwrap();
    assert_eq!(
        scratch.sh_as_root("umask 0; memline run -o profile -- sh probe").succeeded().stdout,
        "could true\n"
    );
}

#[test]
fn a_profile_holds_nothing_of_the_environment_or_of_the_programs_memory() {
    let scratch = Scratch::new();
    let program = "/usr/bin/python3 -c 'import os; kept = [os.environ[\"TOKEN\"] * 9 for _ in range(999)]; os.system(\"true\")'";
    scratch.sh(&format!("TOKEN=swordfish memline run -o profile -- {program}")).succeeded();
    let unpacked =
        |file: &String| zstd::decode_all(&std::fs::read(scratch.path(file)).unwrap()[16..]).unwrap();
    let all: Vec<u8> = ["*.image", "*.names", "*.run"]
        .map(|name| scratch.find(name))
        .concat()
        .iter()
        .flat_map(unpacked)
        .collect();
    let all = String::from_utf8_lossy(&all);
    assert!(all.contains("import os") && !all.contains("swordfish") && !all.contains("PATH="));
}

#[test]
fn under_a_limit_on_address_space_memlines_threads_reserve_no_arenas() {
    // glibc reserves an arena as 64 MiB without access, and opens only what the thread uses.
    let script = "ulimit -v 4000000; memline run -o profile -- sh -c 'sleep 0.5; cat /proc/$PPID/maps'";
    let maps = Scratch::new().sh(script).succeeded().stdout;
    let bytes = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap()
    };
    assert!(maps.contains("/memline\n"), "{maps}");
    assert!(maps.lines().filter(|line| line.contains(" ---p ")).all(|line| bytes(line) < 32 << 20), "{maps}");
}
