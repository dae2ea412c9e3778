#!/usr/bin/env python3
"""Times LAMMPS and HPCC on a rank for each core, with and without memline, interleaved.

Each figure is the best of the runs, for the whole of mpirun. Each job has its own network namespace.
Needs the Debian packages lammps, hpcc and iproute2, and `cargo build --release`.
Exits with 1 if memline changes a result or misses the target.
"""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from overhead import HERE, measure

TARGET = 1.05
RANKS = len(os.sched_getaffinity(0))
HPCC_EXAMPLE = "/usr/share/doc/hpcc/examples/_hpccinf.txt"
MPIRUN = (
    f"mpirun.openmpi --allow-run-as-root --use-hwthread-cpus -n {RANKS} --mca oob_tcp_if_include lo "
    "--mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none"
)


class Workload(NamedTuple):
    """A job. `results` finds the output that does not depend on time, and `size` the count of ranks."""

    before: str
    command: str
    after: str
    results: bytes
    size: bytes


WORKLOADS = {
    "lammps": Workload(
        ":",
        f"lmp -log none -in {shlex.quote(str(HERE))}/workloads/melt.lammps",
        ":",
        rb"(?m)^ +\d+(?: +[-\d.e]+){5} *$",
        rb"on (\d+) procs",
    ),
    "hpcc": Workload(
        f"sed -E 's/^[0-9]+( +Ns)/2400\\1/; s/^[0-9]+( +Ps)/1\\1/; s/^[0-9]+( +Qs)/{RANKS}\\1/' "
        f"{HPCC_EXAMPLE} > hpccinf.txt",
        "hpcc",
        "cat hpccoutf.txt",
        rb"(?m)^(?:Success|HPL_(?:Rnorm|Anorm|Xnorm)\w+|\w+_Errors|PTRANS_residual|MPIFFT_maxErr)=.*$",
        rb"CommWorldProcs=(\d+)",
    ),
}


def run(workload: Workload, prefix: str) -> tuple[float, list[bytes]]:
    """Returns the job's time and its results."""
    settings = "ip link set lo up; export HWLOC_COMPONENTS=-gl,-opencl OMP_NUM_THREADS=1"
    script = f"{settings}; {workload.before}; {MPIRUN} {prefix} {workload.command} && {workload.after}"
    figures, output = measure(["unshare", "-rn", "sh", "-c", script])
    results = re.findall(workload.results, output)
    if not results or re.findall(workload.size, output) != [b"%d" % RANKS]:
        sys.exit(f"{workload.command} gave no results on {RANKS} ranks")
    return figures.seconds, results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    profiled = f"{shlex.quote(str(args.memline.resolve()))} run --"

    missed: list[str] = []
    print(f"{'workload':9}{'ranks':>6}{'native s':>10}{'memline s':>11}{'ratio':>7}")
    for name in args.workloads.split(","):
        pairs = [(run(WORKLOADS[name], ""), run(WORKLOADS[name], profiled)) for _ in range(args.runs)]
        native, ours = (min(seconds for seconds, _ in side) for side in zip(*pairs, strict=True))
        print(f"{name:9}{RANKS:6}{native:10.2f}{ours:11.2f}{ours / native:7.2f}", flush=True)
        if any(alone[1] != watched[1] for alone, watched in pairs):
            missed.append(f"{name}: the results differ")
        if ours > TARGET * native:
            missed.append(f"{name}: more than {TARGET} times its usual time")
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
