//! What MPI and the GPU drivers keep is no leak, and an object that the program never freed is one.

use serde_json::Value;

use super::{check, check_budget, program};
use crate::accelerators::lab::{Lab, StandIn};
use crate::jobs::{MPICH, Mpi, OPEN_MPI, launch};
use crate::support::{Scratch, list, number};

const NO_LEAKS: &str = "--max heap.leaked=0 --max heap.lost=0";

/// Builds `./program` with all its code in a shared library, where only the stack tells it from a dependency of MPI's.
fn build_as_library(compiler: &str, name: &str, libraries: &str) -> String {
    format!(
        "{compiler} -g -O1 -fno-inline -shared -fPIC {} {libraries} -o libprogram.so &&
        gcc -L. -lprogram -Wl,-rpath,$PWD -o program",
        program(name)
    )
}

#[track_caller]
fn assert_clean(scratch: &Scratch, rule: &str) {
    let answer = check(scratch, &format!("profile {NO_LEAKS}"));
    let has_rule = list(&answer["suppressed"]).iter().any(|entry| entry["rule"] == rule);
    assert!(answer["verdict"] == "within" && has_rule, "{answer:#}");
}

/// The figure of `metric` in each of `functions`.
fn figures<const N: usize>(scratch: &Scratch, metric: &str, functions: [&str; N]) -> [u64; N] {
    let budgets = functions.map(|function| format!("function = '{function}'\n{metric} = 0"));
    let answer: Value = check_budget(scratch, &budgets.join("\n[[budget]]\n"));
    std::array::from_fn(|index| number(&answer["checks"][index]["figure"]))
}

fn run_job(scratch: &Scratch, mpi: Mpi, arguments: &str) {
    let command = format!("memline run --leak-scan always --overwrite -o profile -- ./program {arguments}");
    launch(scratch, &format!("OMPI_MCA_osc=pt2pt {} -n 2 {command}", mpi.local)).succeeded();
}

/// `objects` are the functions of `clean_mpi.c` whose objects this MPI does not free in `MPI_Finalize`. It keeps no
/// pointer to that of `lost`.
fn only_the_programs_objects_leak<const N: usize>(mpi: Mpi, objects: [&str; N], lost: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&build_as_library(mpi.compiler, "clean_mpi.c", "")).succeeded();
    run_job(&scratch, mpi, "");
    assert_clean(&scratch, "MPI's own state");

    let callbacks = ["reduction", "attribute_deletion"];
    run_job(&scratch, mpi, &[objects.join(" "), callbacks.join(" ")].join(" "));
    let leaked = figures(&scratch, "heap.leaked", objects);
    assert!(!leaked.contains(&0), "{objects:?}: {leaked:?}");
    assert_ne!(figures(&scratch, "heap.lost", [lost]), [0]);
    for metric in ["heap.leaked", "heap.lost"] {
        assert_eq!(figures(&scratch, metric, callbacks), [1, 1], "{metric}");
    }
    scratch
}

#[test]
fn under_mpich_only_the_programs_objects_leak() {
    let objects = ["duplicate", "split", "cartesian", "datatype", "group", "info", "memory", "file"];
    let scratch = only_the_programs_objects_leak(MPICH, objects, "file");
    // The requests' pool is freed in any case, but they keep MPI_COMM_WORLD.
    run_job(&scratch, MPICH, "persistent_requests");
    assert_eq!(check(&scratch, "profile --max heap.leaked=0")["verdict"], "over");
}

#[test]
fn under_open_mpi_only_the_programs_objects_leak() {
    let objects = ["duplicate", "datatype", "group", "info", "memory", "operation", "attribute"];
    only_the_programs_objects_leak(OPEN_MPI, objects, "memory");
}

#[test]
fn fortran_and_the_launchers_are_clean_too() {
    for mpi in [MPICH, OPEN_MPI] {
        let (scratch, compiler) = (Scratch::new(), mpi.compiler.replace("mpicc", "mpif90"));
        scratch.sh(&format!("{compiler} -g {} -o program", program("clean_mpi.f90"))).succeeded();
        let profile = |argument: &str| {
            let options = "--leak-scan always --overwrite -o profile";
            launch(&scratch, &format!("memline run {options} -- {} -n 1 ./program {argument}", mpi.local))
        };
        profile("").succeeded();
        assert_clean(&scratch, "MPI's own state");
        profile("leak").succeeded();
        assert_eq!(check(&scratch, "profile --max heap.leaked=0")["verdict"], "over", "{compiler}");
    }
}

/// The first run finds PoCL's cache empty, so LLVM and a linker are at work.
#[test]
fn under_pocl_only_the_programs_objects_leak() {
    let lab = Lab::with(&[]);
    lab.ok(&build_as_library("gcc", "clean_opencl.c", "-lOpenCL"));
    let profile = |arguments| {
        lab.ok(&format!("memline run --leak-scan always --overwrite -o profile -- ./program {arguments}"))
    };
    profile("");
    assert_clean(&lab, "a GPU driver's own state");
    profile("callback context event kernel");
    let creations =
        ["clCreateContext", "clEnqueueNDRangeKernel", "clCreateKernel", "clCreateProgramWithSource"];
    for metric in ["heap.leaked", "heap.lost"] {
        assert!(!figures(&lab, metric, creations).contains(&0), "{metric}");
        assert_eq!(figures(&lab, metric, ["completed"]), [1], "{metric}");
    }
}

/// The stand-in keeps its handles and its device's memory on the heap, and frees no handle.
#[test]
fn a_drivers_heap_is_forgiven_and_the_programs_device_memory_is_not() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("build cuda.c -lcuda && profile ./program");
    // The program loses one block of its own.
    let answer = check(&lab, &format!("profile {NO_LEAKS}"));
    assert_eq!([0, 1].map(|index| number(&answer["checks"][index]["figure"])), [8192; 2]);
    let live_bytes = lab.report().processes()[0]["memory"]["gpu"]["live_bytes"].clone();
    assert_ne!(live_bytes, 0);
    assert_eq!(check(&lab, "profile --max gpu.leaked=0")["checks"][0]["figure"], live_bytes);
    assert_eq!(check_budget(&lab, "heap.leaked = 20_000\n[leaks]\nbuiltin = false")["verdict"], "over");
}

/// Its constructor allocates 24 bytes.
#[test]
fn tcmallocs_own_blocks_are_no_leaks() {
    let scratch = Scratch::new();
    let build = format!("gcc -g -fno-builtin {} -ltcmalloc_minimal -o program", program("lost_holders.c"));
    scratch.sh(&format!("{build} && memline run -o profile -- ./program strdup")).succeeded();
    let answer = check(&scratch, &format!("profile {NO_LEAKS}"));
    assert_eq!([0, 1].map(|index| number(&answer["checks"][index]["figure"])), [8; 2], "{answer:#}");
}
