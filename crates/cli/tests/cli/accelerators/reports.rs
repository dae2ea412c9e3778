//! What reports say of devices, refusals, graphs and frameworks.

use serde_json::json;

use super::lab::{Lab, StandIn, figures};
use crate::support::{Report, Scratch, list, owner};

const MIB: u64 = 1 << 20;

/// The story `out-of-memory` in `cuda_stories.c`.
fn assert_ran_out_of_memory(report: &Report) {
    let (process, failure) = (&report.processes()[0], &report.0["failed_allocations"][0]);
    let [first, second] = list(&process["devices"]) else { panic!("{process}") };
    assert_eq!(
        [&first["api"], &first["index"], &second["name"]],
        [&json!("cuda"), &json!(0), &json!("Stand-in 1")]
    );
    assert_eq!(figures(first, "device"), [4, 54 * MIB, 24 * MIB, 54 * MIB]);
    assert_eq!(figures(first, "gpu"), [5, 55 * MIB, 25 * MIB, 55 * MIB]);
    assert_eq!(figures(second, "device"), [1, 50 * MIB, 0, 50 * MIB]);
    assert_eq!([figures(process, "device")[3], figures(process, "gpu")[3]], [74 * MIB, 75 * MIB]);
    assert!(first["driver"].is_null());

    assert_eq!((owner(failure), &failure["largest_bytes"]), ("grow_batch", &json!(2048 * MIB)));
    assert_eq!(failure["live_bytes"], 54 * MIB);
    let owners: Vec<_> =
        list(&failure["owners"]).iter().map(|one| (owner(one), one["live_bytes"].as_u64())).collect();
    assert_eq!(owners, [("make_scratch", Some(30 * MIB)), ("load_weights", Some(24 * MIB))]);
}

#[test]
fn the_devices_in_a_profile_of_format_version_1_read_as_they_did() {
    assert_ran_out_of_memory(Scratch::with_sample("version-1-devices").report().assert_complete());
}

#[test]
fn each_device_has_its_own_peak_and_a_refusal_names_the_owners_then() {
    let lab = Lab::with(&[StandIn::Cuda]);
    let summary =
        lab.run("build cuda_stories.c -lcuda && profile ./program out-of-memory").succeeded().stderr;
    assert_ran_out_of_memory(&lab.report());
    let text = lab.ok("memline report profile --kind device");
    for part in
        ["gpu peak     75.0 MiB", "2147483648 bytes on cuda 0", "grow_batch", "30.0 MiB  56%  make_scratch"]
    {
        assert!(summary.contains(part) && text.contains(part), "{part}: {summary}{text}");
    }
    assert!(text.contains("50.0 MiB       cuda 1        Stand-in 1"), "{text}");
}

#[test]
fn the_summary_names_the_one_kind_that_matters() {
    let lab = Lab::with(&[StandIn::Cuda]);
    let script = r#"profile $PYTHON -c 'import ctypes
cuda, out = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.retain_privately(), cuda.cuMemAlloc_v2(ctypes.byref(out), 8 << 20), cuda.cuMemHostAlloc(ctypes.byref(out), 8, 0)'"#;
    lab.run(script).said(0, "gpu peak     8.00 MiB, nearly all device");
}

#[test]
fn graph_memory_is_reported_apart() {
    let lab = Lab::with(&[StandIn::Cuda]);
    let report = lab.check("build cuda_runtime.c $STAND_INS/cudart.c && profile ./program graph", 1);
    assert_eq!(
        report.assert_misses("graph_memory").processes()[0]["devices"][0]["graph_peak_bytes"],
        32 * MIB
    );
}

#[test]
fn nvml_shows_what_the_sites_do_not_explain() {
    let lab = Lab::with(&[StandIn::Cuda, StandIn::Nvml]);
    lab.ok("build cuda_runtime.c $STAND_INS/cudart.c
        for _ in {1..300}; do memline report profile --format json | grep -Eq 'unexplained_bytes.: ?314572800' &&
            break; sleep 0.1; done 2>/dev/null |
            STAND_IN_USAGE=usage profile ./program hold 100");
    let driver = &lab.report().0["processes"][0]["devices"][0]["driver"];
    assert_eq!(driver, &json!({"peak_bytes": 400 * MIB, "unexplained_bytes": 300 * MIB}));
    assert!(lab.ok("memline report profile").contains("300 MiB"));
}

#[test]
fn users_of_a_framework_are_told_of_its_cache() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("mkdir -p cupy/cuda");
    for (library, framework) in [
        ("libc10_cuda.so", Some("PyTorch")),
        ("xla_cuda_plugin.so", Some("JAX")),
        ("./cupy/cuda/memory.abi3.so", Some("CuPy")),
        ("libonnxruntime_providers_cuda.so", Some("ONNX")),
        ("plain.so", None),
    ] {
        lab.ok(&format!("library {library} $PROGRAMS/plugins.c -DPLUGIN -lcuda && build plugins.c && profile ./program {library}"));
        let report = lab.report();
        let note = list(&report.assert_complete().0["warnings"])
            .iter()
            .find(|warning| warning["code"] == "framework_cache");
        assert_eq!(note.and_then(|note| note["message"].as_str()?.split(' ').next()), framework);
    }
}
