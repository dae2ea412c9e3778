//! `memline doctor`, and the hardware checks.

use super::lab::{GPU_KINDS, Lab, StandIn};

/// The verdict and detail of a line of the doctor's answer.
fn finding<'a>(answer: &'a str, section: &str, subject: &str) -> (&'a str, &'a str) {
    let lines =
        answer.lines().skip_while(|&line| line != section).skip(1).take_while(|line| line.starts_with(' '));
    let rest = lines.filter_map(|line| line.strip_prefix(&format!("  {subject:12}"))).next();
    let rest = rest.unwrap_or_else(|| panic!("no {subject} under {section} in {answer}"));
    rest.split_once(' ').map_or((rest, ""), |(verdict, detail)| (verdict, detail.trim()))
}

#[test]
fn the_doctor_sees_each_kind_through_each_api() {
    let lab = Lab::with(&[StandIn::Cuda, StandIn::Nvml, StandIn::Hip, StandIn::LevelZero]);
    let answer = lab
        .ok("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=77 memline doctor --live-dir live");
    for (api, kind) in
        ["cuda", "hip", "level-zero", "opencl"].iter().flat_map(|api| GPU_KINDS.map(|kind| (*api, kind)))
    {
        let is_offered = (api, kind) != ("level-zero", "registered");
        let expected = if is_offered { ("yes", "") } else { ("no", "the device does not offer it") };
        assert_eq!(finding(&answer, api, kind), expected, "{api} {kind}");
    }
    assert_eq!(
        [finding(&answer, "hip", "driver"), finding(&answer, "cuda", "NVML")],
        [
            ("yes", "Stand-in 0"),
            ("yes", "but it gave no figure for the process, as is common in a container")
        ]
    );
    assert_eq!(
        ["heap", "mapped", "stacks", "RSS"].map(|subject| finding(&answer, "host", subject).0),
        ["yes"; 4]
    );
    assert_eq!(finding(&answer, "host", "launcher"), ("yes", "rank 1 of 4 in job 77"));
    assert!(finding(&answer, "host", "live files").1.starts_with("live, with"));
}

#[test]
fn the_doctor_looks_for_a_block_that_cannot_be_copied_to() {
    let answer = Lab::with(&[StandIn::BareCuda]).ok("memline doctor");
    assert_eq!(finding(&answer, "cuda", "device"), ("yes", "but a copy failed: its library has no cuMemcpy"));
    assert_eq!(finding(&answer, "cuda", "pinned"), ("no", "its library has no cuMemHostAlloc"));
}

#[test]
fn the_doctor_says_what_is_missing_and_why() {
    let lab = Lab::with(&[]);
    let answer =
        lab.ok("echo 'no library' >libcuda.so.1; mkdir none; OCL_ICD_VENDORS=$PWD/none memline doctor");
    assert!(
        matches!(finding(&answer, "cuda", "driver"), ("no", reason) if reason.contains("libcuda.so.1: file too short"))
    );
    assert_eq!(finding(&answer, "opencl", "driver"), ("no", "it has 0 devices"));

    let crashed = lab.run(
        "echo 'int cuInit(void) { __builtin_trap(); }' >bad.c; library libcuda.so.1 bad.c; memline doctor",
    );
    assert_eq!((crashed.status, finding(&crashed.stdout, "cuda", "driver").0), (2, "MISSED"));
    assert_eq!(finding(&crashed.stdout, "opencl", "device").0, "yes");
    lab.run("memline doctor --live-dir bad.c").said(2, "cannot make a directory for live files");
}

#[test]
fn the_hardware_checks_pass_on_the_stand_ins_and_fail_on_a_wrong_figure() {
    let lab = Lab::with(&[StandIn::Cuda, StandIn::Nvml, StandIn::Hip, StandIn::LevelZero]);
    let check = format!(
        "ROCM_PATH=$PWD/rocm STAND_IN_USAGE=$PWD/usage PYTHONPATH=$STAND_INS/python $PYTHON -B {}/../../hardware/check.py --memline memline \
         --cuda cuda",
        env!("CARGO_MANIFEST_DIR")
    );
    // The other checks train real models, which the stand-in for PyTorch cannot do.
    let expected = "doctor cuda-linked cuda-look-up runtime runtime-per-thread graph nvml torch-native torch-expandable torch-async hip level-zero opencl \
                    kit-cuda kit-hip kit-level-zero kit-opencl";
    let answer = lab.ok(&format!(
        "mkdir -p cuda/lib rocm; ln -s .. rocm/lib; ln -s $CUDA/include cuda; compile legacy.o -c $STAND_INS/cudart.c
        compile per-thread.o -c $STAND_INS/cudart.c -DCUDA_API_PER_THREAD_DEFAULT_STREAM; objcopy --weaken per-thread.o
        ar r cuda/lib/libcudart_static.a legacy.o per-thread.o; {check} --only {expected}"
    ));
    let passed: Vec<_> =
        answer.lines().filter_map(|line| line.strip_prefix("passed")?.split_whitespace().next()).collect();
    assert_eq!(passed.join(" "), expected, "{answer}");

    let wrong = lab.run(&format!("STAND_IN_EXAGGERATES=1 {check} --only torch-native"));
    assert!(wrong.status == 1 && wrong.stdout.starts_with("FAILED"), "{wrong:?}");
}
