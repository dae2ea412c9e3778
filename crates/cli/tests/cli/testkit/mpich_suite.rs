//! MPICH's own tests, with the kit in place of their `mtest_common.c` and `dtpools`.

use std::path::Path;

use super::FLAGS;
use crate::jobs::{MPICH, launch};
use crate::sdk::with_sdk;
use crate::support::Scratch;

/// `scripts/test` unpacks `test/mpi` of Debian's source package here.
const SUITE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/mpich-tests");
/// What the suite's `configure` would find.
const CONFIGURATION: &str = "#define HAVE_STRING_H 1\n#define HAVE_UNISTD_H 1\n#define HAVE_STDARG_H 1\n\
                             #define HAVE_IOSTREAM 1\n#define HAVE_NAMESPACE_STD 1\n\
                             #define THREAD_PACKAGE_NAME THREAD_PACKAGE_NONE\n";
const ONCE: &str = "-type=MPI_INT -count=1 -seed=1 -testsize=8";
const SWEEP: &str = "-typelist=MPI_INT,MPI_INT:4+MPI_DOUBLE:8 -counts=1,17 -seed=1 -testsizes=2";
const BASIC_SWEEP: &str = "-typelist=MPI_INT -counts=17 -seed=1 -testsizes=2";

/// Each test's source and definitions, its ranks, and its arguments.
const TESTS: [(&str, u32, &str); 18] = [
    ("attr/fkeyvaltype.c", 1, ONCE),
    ("cxx/attr/fkeyvaltypex.cxx", 1, ONCE),
    ("cxx/datatype/packsizex.cxx", 1, ONCE),
    ("pt2pt/sendself.c", 1, SWEEP),
    ("pt2pt/sendrecv1.c", 2, SWEEP),
    ("pt2pt/pingping.c", 2, BASIC_SWEEP),
    ("part/pingping.c", 2, "-type=MPI_INT -sendcnt=17 -recvcnt=17 -seed=1 -testsize=2"),
    ("coll/bcast.c -DBCAST_COMM_WORLD_ONLY", 2, SWEEP),
    ("coll/reduce.c", 2, "-count=10"),
    ("coll/allred2.c", 2, "-count=10"),
    ("coll/op_coll.c", 2, ""),
    ("rma/accfence1.c", 2, BASIC_SWEEP),
    ("rma/accpscw1.c", 2, BASIC_SWEEP),
    ("rma/putpscw1.c", 2, SWEEP),
    ("rma/epochtest.c", 2, BASIC_SWEEP),
    ("rma/fence.c -DUSE_GET", 2, SWEEP),
    ("rma/fence.c -DUSE_PUT", 2, SWEEP),
    (
        "rma/lock_x_dt.c -DSINGLE_ORIGIN -DSINGLE_TARGET -DUSE_FLUSH_NONE -DUSE_FLUSH_LOCAL_NONE",
        2,
        BASIC_SWEEP,
    ),
];

/// Compiles the suite's drivers, with its headers but those that are `left_out`.
fn with_drivers(left_out: &str) -> Scratch {
    assert!(Path::new(SUITE).exists(), "scripts/test unpacks {SUITE}");
    let scratch = with_sdk();
    scratch.sh(&format!("cp -r {SUITE}/include . && cd include && rm -f {left_out}")).succeeded();
    std::fs::write(scratch.path("include/mpitestconf.h"), CONFIGURATION).unwrap();
    let drivers = format!("{SUITE}/util/mtest.c {SUITE}/util/mtest_single.c {SUITE}/util/mtest_cxx.cxx");
    scratch.sh(&format!("{} -w -c -Iinclude -Isdk/include {drivers}", MPICH.compiler)).succeeded();
    scratch
}

fn assert_passes(scratch: &Scratch, (source, ranks, arguments): (&str, u32, &str)) {
    let compiler = match source.starts_with("cxx/") {
        true => "mpicxx.mpich mtest_cxx.o",
        false => "mpicc.mpich mtest.o mtest_single.o",
    };
    scratch.sh(&format!("{compiler} -w -Iinclude {SUITE}/{source} {FLAGS} -lm -o program")).succeeded();
    let ran = launch(
        scratch,
        &format!("MPITEST_MAXBUFFER=1000000 {} -n {ranks} ./program {arguments}", MPICH.local),
    );
    assert!(ran.status == 0 && ran.stdout.contains(" No Errors"), "{source}: {ran:#?}");
}

#[test]
fn mpichs_tests_pass_with_the_kits_headers() {
    let scratch = with_drivers("mtest_common.h");
    TESTS.into_iter().for_each(|test| assert_passes(&scratch, test));
}

/// `mpitest.h` finds that header beside itself, unless it is removed.
#[test]
fn they_also_pass_with_mpichs_own_mtest_common_h() {
    assert_passes(&with_drivers(""), ("rma/fence.c -DUSE_PUT", 2, SWEEP));
}
