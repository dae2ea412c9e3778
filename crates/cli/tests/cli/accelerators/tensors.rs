//! The kind `tensor`: PyTorch's real caching allocator over stand-ins for the driver, and a stand-in for XLA's.

use std::sync::LazyLock;

use serde_json::json;

use super::lab::{Lab, StandIn, figures};
use crate::gate::{assert_doubts, check, culprit};
use crate::support::{Ran, Report, functions, list, number};

const MIB: u64 = 1 << 20;

/// A lab with `torch_cache.cpp` as its program. `scripts/test` fetches PyTorch's libraries.
pub fn with_torch() -> Lab {
    /// The program takes long to compile, so the tests share one build.
    static BUILT: LazyLock<String> = LazyLock::new(|| {
        let (lab, folder) = (Lab::with(&[StandIn::Cuda]), concat!(env!("CARGO_TARGET_TMPDIR"), "/torch"));
        lab.ok(&format!(
            r#"TORCH={folder}/torch
            others=$(nm -D $TORCH/lib/libc10_cuda.so | grep -oP ' U \Kcuda\w+' | while read -r name; do
                grep -q " $name(" $STAND_INS/torch_cudart.c || echo "-Wl,--defsym,$name=succeed"; done)
            echo 'libcudart.so.13 {{ global: *; }};' > versions
            library libcudart.so.13 $STAND_INS/torch_cudart.c -lcuda $others -Wl,--version-script=versions &&
            g++ -std=c++17 -g $PROGRAMS/torch_cache.cpp -I$TORCH/include -I$CUDA/include -L$TORCH/lib -lc10 -lc10_cuda \
                -Wl,-rpath,$TORCH/lib -o program && mkdir -p {folder}/built && cp program *.so.* {folder}/built"#
        ));
        format!("cp {folder}/built/* .")
    });
    let lab = Lab::with(&[]);
    lab.ok(&BUILT);
    lab
}

fn tell(lab: &Lab, setting: &str, story: &str) -> (Ran, Report) {
    (lab.run(&format!("export PYTORCH_CUDA_ALLOC_CONF={setting}; profile ./program {story}")), lab.report())
}

fn is_in(site: &serde_json::Value, function: &str) -> bool {
    functions(site).iter().any(|name| name.starts_with(function))
}

#[test]
fn the_peaks_are_pytorchs_own_in_each_mode_of_its_allocator() {
    let lab = with_torch();
    for setting in ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"] {
        let (ran, report) = tell(&lab, setting, "churn");
        let ran = ran.succeeded();
        let printed = Vec::from_iter(ran.stdout.split_whitespace().map(|word| word.parse::<u64>().unwrap()));
        let (process, is_cached) = (&report.assert_complete().processes()[0], !setting.ends_with("Async"));
        let ([device], peak) = (list(&process["devices"]), printed[usize::from(is_cached)]) else {
            panic!("{process}")
        };
        for holder in [process, device] {
            let [allocations, _, live_bytes, peak_bytes] = figures(holder, "tensor");
            assert_eq!([allocations, live_bytes, peak_bytes], [3001, 0, peak], "{setting}");
            // Tensors lie inside the driver's blocks, and `gpu` has only those.
            assert_eq!(figures(holder, "gpu")[3], if is_cached { printed[2] } else { peak }, "{setting}");
        }
        assert_eq!(device["reserved_peak_bytes"], json!(is_cached.then_some(printed[2])), "{setting}");
        let weights = report.sites("tensor").into_iter().find(|site| is_in(site, "load_weights")).unwrap();
        assert_eq!((&weights["allocator"], number(&weights["at_peak_bytes"])), (&json!("pytorch"), 8 * MIB));
        assert!(
            ran.stderr.contains("Owners of the tensor peak")
                && !ran.stderr.contains("Owners of the device peak")
        );
        assert_eq!(
            (ran.stderr.contains("their cache reserved"), report.warns("framework_cache")),
            (is_cached, false)
        );
    }
}

#[test]
fn a_retry_that_succeeds_is_no_failure() {
    let (ran, report) = tell(&with_torch(), "backend:native", "retry");
    assert_eq!((ran.succeeded().stdout.as_str(), &report.0["failed_allocations"]), ("retried\n", &json!([])));
}

#[test]
fn the_report_opens_with_the_request_that_was_refused_and_who_held_the_rest() {
    let lab = with_torch();
    for (setting, cache) in [("backend:native", ", in a cache of 130 MiB"), ("backend:cudaMallocAsync", "")] {
        let (ran, report) = tell(&lab, setting, "run-out");
        let [failure] = list(&report.0["failed_allocations"]) else {
            panic!("{}", report.0["failed_allocations"])
        };
        assert!(
            failure["kind"] == "tensor" && failure["live_bytes"] == 130 * MIB && is_in(failure, "grow_cache")
        );
        for text in [ran.said(1, "").stderr, lab.ok("memline report profile")] {
            let opening = Vec::from_iter(text[..text.find("exited").unwrap()].split_whitespace()).join(" ");
            let parts = [
                "Out of memory on cuda 0: a tensor of 130 MiB was refused asked for by grow_cache",
                &format!("130 MiB of tensor memory was held then{cache}, by 100 MiB 77% load_weights"),
                "30.0 MiB 23% run_layer",
            ];
            assert!(parts.iter().all(|part| opening.contains(part)), "{text}");
        }
    }
}

#[test]
fn a_budget_holds_tensors_and_cannot_pass_without_them() {
    let lab = with_torch();
    tell(&lab, "backend:native", "retry").0.succeeded();
    assert_eq!(check(&lab, "profile --max tensor.peak=200MiB --max tensor.leaked=0")["verdict"], "within");
    assert!(
        culprit(&check(&lab, "profile --max tensor.peak=199MiB"))["function"]
            .as_str()
            .unwrap()
            .starts_with("run_layer")
    );
    // A baseline from before tensors were seen has only their cache.
    lab.ok("memline baseline profile -o saved && sed -i '/tensor/d' saved");
    assert_eq!(check(&lab, "profile --baseline saved")["verdict"], "within");
    lab.ok("profile true");
    assert_doubts(&check(&lab, "profile --max tensor.peak=1GiB"), "kind_not_seen", "no `tensor` memory");
}

#[test]
fn the_chunks_of_xla_on_a_device_are_tensors_at_their_rounded_size() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("g++ -g -O1 -shared -fPIC -fvisibility=hidden -DPLUGIN -I$CUDA/include $PROGRAMS/xla.cpp -lcuda -o xla_cuda_plugin.so &&
        g++ -I$CUDA/include $PROGRAMS/xla.cpp -o program && profile ./program xla_cuda_plugin.so");
    let report = lab.report();
    assert_eq!(
        figures(&report.assert_complete().processes()[0], "tensor"),
        [2, 3 * MIB + 1024, 3 * MIB, 3 * MIB + 1024]
    );
    let is_right = |site: &&serde_json::Value| {
        site["allocator"] == "jax" && site["device"]["index"] == 1 && is_in(site, "make_table")
    };
    assert!(report.sites("tensor").iter().all(is_right) && !report.warns("framework_cache"));
    let [failure] = list(&report.0["failed_allocations"]) else {
        panic!("{}", report.0["failed_allocations"])
    };
    assert_eq!([&failure["kind"], &failure["largest_bytes"]], [&json!("tensor"), &json!(6 * MIB)]);
}
