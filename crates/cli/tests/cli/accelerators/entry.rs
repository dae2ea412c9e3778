//! How calls get in, and what a program can tell of that.

use super::lab::{Lab, StandIn, figures};

#[test]
fn every_probe_for_a_driver_gets_the_answer_that_it_gets_without_memline() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("library libbundled-1a2b.so $STAND_INS/cuda.c && library plugin.so $PROGRAMS/probes.c -DPLUGIN");
    for linked in ["", "-Wl,--no-as-needed -lcuda -lOpenCL"] {
        let native = lab.ok(&format!("build probes.c -fPIC {linked} && ./program"));
        let expected = if linked.is_empty() {
            ["local: weak 0 0 0", "global: weak 1 0 0"]
        } else {
            ["before: weak 1 0 1"; 2]
        };
        assert!(
            expected.iter().chain(&["unloaded 1", "undefined symbol"]).all(|line| native.contains(line)),
            "{native}"
        );
        assert_eq!(lab.ok("profile ./program"), native);
    }
}

#[test]
fn two_drivers_that_come_and_go_with_plugins_are_seen_from_their_constructors() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("library libbundled-1a2b.so $STAND_INS/cuda.c -Wl,--hash-style=sysv,-z,noseparate-code
        library first.so $PROGRAMS/plugins.c -DPLUGIN -lcuda
        library second.so $PROGRAMS/plugins.c -DPLUGIN -l:libbundled-1a2b.so
        build plugins.c");
    for setting in ["", "DEEP=1"] {
        lab.ok(&format!("{setting} profile ./program ./first.so ./second.so"));
        let report = lab.report();
        assert_eq!(figures(&report.processes()[0], "device"), [400, 204_800, 4800, 5776], "{setting}");
        assert!(!report.warns("accelerator_bypassed") && !report.warns("accelerator_call"));
    }
    lab.ok("build plugins.c -Wl,--no-as-needed -l:first.so && profile ./program");
    assert_eq!(figures(&lab.report().assert_complete().processes()[0], "device"), [2, 1024, 24, 1000]);
}

#[test]
fn a_program_with_its_own_malloc_still_shows_what_it_looks_up() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.check("build cuda.c -DBY_LOOK_UP=0 -l:libjemalloc_pic.a -lm && objcopy -N mallocx -N sdallocx -N mallctl program && profile ./program", 19)
        .assert_misses("own_allocator");
}

#[test]
fn a_variable_with_a_functions_name_is_left_alone() {
    let lab = Lab::with(&[StandIn::Cuda]);
    for build in
        ["library libmain.so $PROGRAMS/variables.c && compile program -lmain", "build variables.c -rdynamic"]
    {
        lab.ok(&format!("{build} && ./program && profile ./program"));
        assert_eq!(figures(&lab.report().assert_complete().processes()[0], "device"), [2, 55, 55, 55]);
    }
}

#[test]
fn ucx_is_given_the_drivers_own_code_to_patch() {
    let lab = Lab::with(&[StandIn::Cuda]);
    let script = "library libucm_cuda.so $PROGRAMS/patcher.c -Wl,--no-as-needed -lcuda && build plugins.c &&
        profile ./program ./libucm_cuda.so | sort -u";
    assert_eq!(lab.ok(script), "libcuda.so.1\n");
}

/// It resolves every function, and then gives up for want of the driver's private tables.
#[test]
fn the_real_cuda_runtime_looks_functions_up_as_it_does_without_memline() {
    let lab = Lab::with(&[StandIn::Cuda]);
    for runtime in ["$CUDA/lib/libcudart_static.a", "$CUDA/lib/libcudart.so.13 -Wl,-rpath,$CUDA/lib"] {
        let native = lab.run(&format!("build cuda_runtime.c {runtime} && STAND_IN_LOOK_UPS=1 ./program"));
        assert!(native.stdout.split(' ').next().unwrap().parse::<u32>().unwrap() > 400, "{native:?}");
        let profiled = lab.run("STAND_IN_LOOK_UPS=1 profile ./program").said(native.status, &native.stderr);
        assert_eq!(profiled.stdout, native.stdout);
        assert!(!lab.report().warns("accelerator_bypassed"));
    }
}
