//! Each API's calls, in programs that state their own figures.

use super::lab::{Lab, StandIn, figures};
use crate::support::{functions, list, number};

const MIB: u64 = 1 << 20;

#[test]
fn cuda_is_exact_by_every_route() {
    let lab = Lab::with(&[StandIn::Cuda]);
    for route in [
        "-lcuda",
        "-lcuda -Wl,-z,now -fno-plt",
        "-lcuda -no-pie -fno-pic",
        "-DBY_DLSYM",
        "-DBY_LOOK_UP=0",
        "-DBY_LOOK_UP=2",
    ] {
        let report = lab.check(&format!("build cuda.c {route} && profile ./program"), 19);
        assert_eq!(report.assert_complete().0["failed_allocations"], serde_json::json!([]), "{route}");
    }
}

#[test]
fn a_driver_that_answers_no_questions_and_shares_code_between_names_is_exact() {
    let lab = Lab::with(&[StandIn::BareCuda]);
    for route in ["-l:libcuda.so.1", "-l:libcuda.so.1 -Wl,-z,now", "-DBY_DLSYM"] {
        lab.check(&format!("build bare_cuda.c {route} && profile ./program"), 3).assert_complete();
    }
}

#[test]
fn a_primary_context_that_was_retained_unseen_still_frees_its_blocks() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("build cuda_stories.c -lcuda && profile ./program retained-privately");
    assert_eq!(figures(&lab.report().assert_complete().processes()[0], "device"), [2, 1020, 0, 1000]);
}

#[test]
fn an_invalid_request_for_shared_memory_is_no_failed_allocation() {
    let lab = Lab::with(&[]);
    lab.ok("build opencl_refusals.c -lOpenCL && profile ./program");
    let report = lab.report();
    let sizes: Vec<_> =
        list(&report.0["failed_allocations"]).iter().map(|one| number(&one["largest_bytes"])).collect();
    assert_eq!(sizes, [MIB * MIB]);
}

#[test]
fn hip_is_exact_and_keeps_its_last_error() {
    let report = Lab::with(&[StandIn::Hip]).check("build hip.c -lamdhip64 && profile ./program", 13);
    assert_eq!(report.assert_complete().0["failed_allocations"][0]["largest_bytes"], 1u64 << 50);
}

#[test]
fn a_hip_graph_on_the_threads_own_stream_shows_what_it_reserved() {
    let lab = Lab::with(&[StandIn::Hip]);
    lab.ok("build hip_graph.c -lamdhip64 && profile ./program");
    let report = lab.report();
    assert_eq!(
        report.assert_misses("graph_memory").processes()[0]["devices"][0]["graph_peak_bytes"],
        32 * MIB
    );
}

#[test]
fn the_real_hip_library_fails_as_it_does_without_memline() {
    let lab = Lab::with(&[]);
    let script = r#"export HIP_VISIBLE_DEVICES=-1; $PROFILE $PYTHON -c 'import ctypes
hip, address = ctypes.CDLL("libamdhip64.so"), ctypes.c_void_p()
for allocate in hip.hipMalloc, hip.hipHostMalloc: print(allocate(ctypes.byref(address), 100, 0), hip.hipGetLastError())'"#;
    let native = lab.ok(script);
    assert!(native.lines().count() == 2 && !native.starts_with('0'), "{native}");
    assert_eq!(lab.ok(&format!("PROFILE=profile; {script}")), native);
    assert!(lab.report().processes()[0]["memory"]["gpu"].is_null());
}

#[test]
fn level_zero_is_exact_through_the_real_loader() {
    let report =
        Lab::with(&[StandIn::LevelZero]).check("build level_zero.c -lze_loader && profile ./program all", 8);
    let devices = list(&report.assert_complete().processes()[0]["devices"]);
    let names: Vec<_> = devices.iter().map(|device| device["name"].as_str()).collect();
    assert_eq!(names, [Some("Stand-in 0"), Some("Stand-in 1"), None]);
    assert_eq!(
        report.0["failed_allocations"][0]["device"],
        serde_json::json!({"api": "level-zero", "index": 0})
    );
}

#[test]
fn level_zeros_tables_are_counted_and_are_no_bypass() {
    let lab = Lab::with(&[StandIn::LevelZero]);
    lab.ok("build level_zero.c -DBY_TABLES -lze_loader");
    // The loader puts its own functions in the tables where there is a layer, or more than one driver.
    for setting in ["", "THEN_DLSYM=1", "ZE_ENABLE_LOADER_INTERCEPT=1", "ZE_ENABLE_TRACING_LAYER=1"] {
        let report = lab.check(&format!("{setting} profile ./program all"), 8);
        assert_eq!(report.assert_complete().processes()[0]["devices"][1]["name"], "Stand-in 1");
    }
    lab.ok("TABLES_FROM=./libstand-in-ze.so profile ./program");
    lab.report().assert_misses("accelerator_bypassed");
}

#[test]
fn opencl_is_exact_on_pocl_whose_heap_is_shown_as_its_own() {
    let report = Lab::with(&[]).check("build opencl.c -lOpenCL && profile ./program", 10);
    assert_eq!(report.assert_complete().processes()[0]["memory"]["device"]["peak_bytes"], 12 * MIB);
    // PoCL backs a buffer at its first use, and shared memory at once.
    let is_in = |site: &&serde_json::Value, function| functions(site).contains(&function);
    let (drivers, others): (Vec<_>, Vec<_>) =
        report.sites("heap").into_iter().partition(|site| site["driver"] == "opencl");
    assert!(drivers.iter().any(|site| number(&site["allocated_bytes"]) == 8 * MIB));
    assert!(
        drivers.iter().any(|site| is_in(site, "shared") && number(&site["allocated_bytes"]) == 4096 * 63)
    );
    assert!(!others.iter().any(|site| is_in(site, "shared")));
    assert!(others.iter().any(|site| is_in(site, "held_by_command")), "printf's buffer is the program's");
}

#[test]
fn opencl_pipes_and_extensions_are_exact_through_the_real_loader() {
    let report =
        Lab::with(&[StandIn::OpenCl]).check("build opencl_extensions.c -lOpenCL && profile ./program", 6);
    assert_eq!(report.assert_complete().0["failed_allocations"][0]["live_bytes"], 2002);
}

#[test]
fn nvidias_bindings_and_the_pyopencl_wheel_are_seen() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("profile $PYTHON $PROGRAMS/cuda_bindings.py");
    let report = lab.report_with("--top 1");
    let python = report.processes().iter().find(|process| !list(&process["devices"]).is_empty()).unwrap();
    let all = ["device", "pinned", "managed"].map(|kind| figures(python, kind));
    assert_eq!(all, [[2, 3003, 2002, 2002], [1, 3003, 3003, 3003], [1, 4004, 4004, 4004]]);

    lab.ok("profile $PYTHON $PROGRAMS/opencl_wheel.py");
    let report = lab.report_with("--top 1");
    let all = ["device", "managed"].map(|kind| figures(&report.processes()[0], kind));
    assert_eq!(all, [[2, 3003, 0, 2002], [1, 3003, 0, 3003]]);
}

#[test]
fn clpeak_frees_all_that_it_allocates() {
    let lab = Lab::with(&[]);
    assert!(lab.ok("profile clpeak --kernel-latency").contains("Kernel launch latency"));
    // Its source makes an input and an output buffer of one size.
    let [allocations, allocated, live, peak] = figures(&lab.report().processes()[0], "device");
    assert_eq!((allocations, live, peak), (2, 0, allocated));
}

#[test]
fn threads_that_reuse_addresses_forks_and_failed_frees_are_exact() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("build cuda_stories.c -lcuda");
    let story = |name: &str| {
        lab.ok(&format!(
            "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1 profile ./program {name}"
        ));
        let report = lab.report();
        report.assert_complete().processes().iter().map(|process| figures(process, "gpu")).collect::<Vec<_>>()
    };
    assert!(matches!(story("threads")[..], [[20_000, 2_000_000, 0, 100..=400]]));
    assert_eq!(story("forked"), [[1, 1000, 1000, 1000], [1, 7, 7, 7]]);
    assert_eq!(story("failed-free"), [[1, 1000, 1000, 1000]]);
}

#[test]
fn what_cannot_be_followed_makes_the_profile_incomplete() {
    let lab = Lab::with(&[StandIn::Cuda, StandIn::OpenCl]);
    lab.ok("build cuda_stories.c -lcuda && profile ./program empty-node");
    lab.report().assert_complete();
    for (story, code) in [
        ("old-version", "accelerator_call"),
        ("new-version", "accelerator_call"),
        ("unseen-free", "accelerator_call"),
        ("allocation-node", "graph_memory"),
        ("captured-per-thread", "graph_memory"),
    ] {
        lab.ok(&format!("profile ./program {story}"));
        lab.report().assert_misses(code);
    }
    lab.ok("build own_loader.c && profile ./program ./libstand-in-opencl.so");
    lab.report().assert_misses("accelerator_bypassed");
}
