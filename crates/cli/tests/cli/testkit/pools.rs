//! `dtpools.h`, and the arguments of `mtest_common.h`.

use super::built;
use crate::jobs::{MPICH, OPEN_MPI, launch};

#[test]
fn ten_thousand_layouts_agree_with_each_mpi() {
    for mpi in [OPEN_MPI, MPICH] {
        let ran = launch(&built(mpi.compiler, &["oracle.c"]), &format!("{} -n 1 ./program", mpi.local));
        assert_eq!(ran.succeeded().stdout, "10000 layouts agree, with 11 common constructors\n");
    }
}

#[test]
fn pools_keep_their_contract_in_c_and_cxx_across_translation_units() {
    for (mpi, language) in [OPEN_MPI, MPICH].into_iter().flat_map(|mpi| [(mpi, "c"), (mpi, "c++")]) {
        let compiler = match language {
            "c" => format!("{} -std=gnu99", mpi.compiler),
            _ => format!("{} -DOMPI_SKIP_MPICXX -x c++", mpi.compiler.replace("mpicc", "mpicxx")),
        };
        let scratch =
            built(&format!("{compiler} -Wall -Wextra -Wpedantic -Werror"), &["pools.c", "second_unit.c"]);
        let ran = launch(&scratch, &format!("{} -n 1 ./program", mpi.local))
            .said(0, "DTP_pool_create: bad type string \"MPI_INT,MPI_CHAR\"")
            .said(0, "DTP_pool_create: the size of 9223372036854775807 of MPI_INT overflows");
        let wrong_element = ", but found -5\n  on rank 0, in element 4 (MPI_INT), at byte 4 of the buffer\n  \
             seed 77, count 6, a custom layout\n  nesting levels: 1\n  0: vector [numblks 2, blklen 3, stride -6]\n";
        let counts = ["expected ", "in a gap, at byte 12", "\nexpected 18 at 0x", wrong_element];
        assert_eq!(counts.map(|text| ran.stdout.matches(text).count()), [9, 1, 8, 8], "{}", ran.stdout);
    }
}

#[test]
fn arguments_and_lists_are_read_and_bad_ones_are_named() {
    let scratch = built(MPICH.compiler, &["arguments.c"]);
    assert_eq!(
        scratch.sh("./program && ./program -other '-key=a b' -key=c").succeeded().stdout,
        "no mask\na b\n"
    );
    scratch.sh("./program -Key=1").said(255, "Error: argument -key= has not been defined!\n");
    scratch.sh("./program --key=1").said(255, "argument \"--key=1\" is not of the form -key or -key=value");
    scratch.sh("./program key").said(255, "argument \"key\" is not of the form");
}

#[test]
fn each_rank_gets_its_affinity_mask() {
    let scratch = built(MPICH.compiler, &["arguments.c"]);
    let masks = |mode: &str, devices: i32, parts: i32, rank: &str| {
        scratch.sh(&format!(
            "export MTEST_GPU_VISIBILITY_{{AFFINITY={mode},DEVICE_COUNT={devices},SUBDEVICE_COUNT={parts}}}
             for rank in 0 1 2 3; do env {rank}=$rank ./program || exit; done"
        ))
    };
    for (mode, devices, parts, rank, expected) in [
        ("CONTIGUOUS_DEVICE", 3, 0, "MPI_LOCALRANKID", "0 1 2 0"),
        ("contiguous_subdevice", 2, 2, "OMPI_COMM_WORLD_LOCAL_RANK", "0.0 0.1 1.0 1.1"),
        ("CONTIGUOUS_SUBDEVICE", 1, 3, "MPI_LOCALRANKID", "0.0 0.1 0.2 0.0"),
        ("CONTIGUOUS_SINGLE_SUBDEVICE", 3, 2, "MPI_LOCALRANKID", "0.0 1.0 2.0 0.0"),
        ("CONTIGUOUS_MULTI_SUBDEVICE", 3, 2, "MPI_LOCALRANKID", "0.0,0.1 1.0,1.1 2.0,2.1 0.0,0.1"),
        ("CONTIGUOUS_DEVICE", 3, 0, "NO_RANK", "0 0 0 0"),
        ("CONTIGUOUS_DEVICE", 2, -1, "MPI_LOCALRANKID", "0 1 0 1"),
        ("CONTIGUOUS_DEVICE", -1, 0, "MPI_LOCALRANKID", "no mask no mask no mask no mask"),
        ("CONTIGUOUS_DEVICE", 0, 0, "MPI_LOCALRANKID", "no mask no mask no mask no mask"),
    ] {
        assert_eq!(masks(mode, devices, parts, rank).succeeded().stdout.trim().replace('\n', " "), expected);
    }
    masks("CONTIGUOUS_SUBDEVICE", 2, 0, "NO_RANK")
        .said(1, "Unrecognized device affinity CONTIGUOUS_SUBDEVICE\n");
    masks("Contiguous_Device", 2, 0, "NO_RANK").said(1, "Unrecognized device affinity Contiguous_Device\n");
}

#[test]
fn predefined_datatypes_are_basic_under_both_mpis() {
    for (mpi, definition) in [MPICH, OPEN_MPI].into_iter().flat_map(|mpi| [(mpi, ""), (mpi, "-DDECLARED")]) {
        let scratch = built(&format!("{} -Wall -Werror {definition}", mpi.compiler), &["basic_types.c"]);
        launch(&scratch, &format!("{} -n 1 ./program", mpi.local)).succeeded();
    }
}
