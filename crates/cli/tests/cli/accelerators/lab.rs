//! A scratch folder with stand-in drivers, and the check of a known-answer program.

use std::ops::Deref;
use std::path::Path;

use crate::support::{Ran, Report, Scratch, functions, list, number, source};

/// `scripts/test` installs NVIDIA's headers and libraries in this virtual environment.
pub const TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/wheels");
pub const GPU_KINDS: [&str; 4] = ["device", "pinned", "managed", "registered"];

const BUILD_CUDA: &str =
    "library libcuda.so.1 $STAND_INS/cuda.c -Wl,-Bsymbolic && ln -s libcuda.so.1 libcuda.so";
const BUILD_BARE_CUDA: &str = "library libcuda.so.1 $STAND_INS/bare_cuda.c";
const BUILD_NVML: &str = "library libnvidia-ml.so.1 $STAND_INS/nvml.c";
const BUILD_HIP: &str = "library libamdhip64.so $STAND_INS/hip.c";
const BUILD_OPENCL: &str = "library libstand-in-opencl.so $STAND_INS/opencl.c -Wl,-Bsymbolic";
/// The loader insists on every table that it has itself.
const BUILD_LEVEL_ZERO: &str = r#"
    tables=$(nm -D $(gcc -print-file-name=libze_loader.so) | grep -o 'ze[st]*Get.*ProcAddrTable')
    empty=$(for name in $tables; do grep -q "^TABLE($(sed 's/^zeGet//; s/Proc.*//' <<<$name)," $STAND_INS/level_zero.c ||
        echo -n "EMPTY($name) "; done)
    library libstand-in-ze.so $STAND_INS/level_zero.c "-DEMPTY_TABLES=$empty""#;

#[derive(Clone, Copy)]
pub enum StandIn {
    Cuda,
    Nvml,
    Hip,
    LevelZero,
    OpenCl,
    BareCuda,
}

pub struct Lab(Scratch);

impl Deref for Lab {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Lab {
    /// Without the OpenCL stand-in, OpenCL is PoCL.
    pub fn with(stand_ins: &[StandIn]) -> Self {
        assert!(Path::new(TOOLS).exists(), "scripts/test installs {TOOLS}");
        let lab = Self(Scratch::new());
        for stand_in in stand_ins {
            lab.ok([BUILD_CUDA, BUILD_NVML, BUILD_HIP, BUILD_LEVEL_ZERO, BUILD_OPENCL, BUILD_BARE_CUDA]
                [*stand_in as usize]);
        }
        lab
    }

    /// Runs a script in which the stand-ins are found first, and `build` and `library` compile.
    pub fn run(&self, script: &str) -> Ran {
        let folder = source("accelerators");
        let folder = folder.display();
        self.sh(&format!(
            r#"STAND_INS={folder}/stand-ins PROGRAMS={folder}/programs PYTHON={TOOLS}/bin/python
            CUDA=$(echo {TOOLS}/lib/python*/site-packages/nvidia/cu13)
            export LD_LIBRARY_PATH=$PWD LIBRARY_PATH=$PWD C_INCLUDE_PATH=$CUDA/include XDG_CACHE_HOME=$PWD/cache
            export OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd POCL_MAX_PTHREAD_COUNT=1
            if [ -e libstand-in-opencl.so ]; then OCL_ICD_VENDORS=$PWD/libstand-in-opencl.so; fi
            if [ -e libstand-in-ze.so ]; then export ZE_ENABLE_ALT_DRIVERS=$PWD/libstand-in-ze.so; fi
            compile() {{ gcc -g -O1 -L. -D__HIP_PLATFORM_AMD__ -Wno-deprecated-declarations -o "$@" -pthread; }}
            build() {{ compile program $PROGRAMS/"$@"; }}
            library() {{ compile "$@" -shared -fPIC -Wl,-soname,$1; }}
            profile() {{ memline run --overwrite -o profile -- "$@"; }}
            {script}"#
        ))
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script).succeeded().stdout
    }

    /// Runs a script that profiles a known-answer program, which must state `count` answers, and returns the report.
    #[track_caller]
    pub fn check(&self, script: &str, count: usize) -> Report {
        let (output, report) = (self.ok(script), self.report());
        let (mut answers, mut allocations) = (0, 0);
        for line in output.lines().filter_map(|line| line.strip_prefix("expect ")) {
            let [function, kind, device, figures @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let mut sites = report.sites(kind);
            sites.retain(|site| functions(site).contains(function));
            let sums = ["allocations", "allocated_bytes", "live_bytes"]
                .map(|field| sites.iter().map(|site| number(&site[field])).sum::<u64>());
            assert_eq!(sums.map(|sum| sum.to_string()), figures, "{kind} in {function}");
            for site in sites {
                assert_eq!(site["device"]["index"].as_u64(), device.parse().ok(), "{kind} in {function}");
            }
            (answers, allocations) = (answers + 1, allocations + sums[0]);
        }
        assert_eq!(answers, count, "{output}");
        let process = &report.processes()[0];
        assert_eq!(process["memory"]["gpu"]["allocations"].as_u64().unwrap_or(0), allocations);
        for (kind, field) in
            GPU_KINDS.iter().flat_map(|kind| ["allocated_bytes", "live_bytes"].map(|field| (kind, field)))
        {
            let on_devices =
                list(&process["devices"]).iter().filter_map(|device| device["memory"][kind][field].as_u64());
            assert_eq!(on_devices.reduce(|sum, bytes| sum + bytes), process["memory"][kind][field].as_u64());
        }
        report
    }
}

/// The allocations, allocated bytes, live bytes and peak of `kind` in a process or a device.
pub fn figures(holder: &serde_json::Value, kind: &str) -> [u64; 4] {
    ["allocations", "allocated_bytes", "live_bytes", "peak_bytes"]
        .map(|field| number(&holder["memory"][kind][field]))
}
