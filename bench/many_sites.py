#!/usr/bin/env python3
"""Measures the memory that many sites take, in `memline run` and in `memline report`.

Each command runs in a memory cgroup of its own, which also caps it. A run's figure is the cgroup's peak less
that of the unprofiled program, so it counts `memline run` and the live file's pages. The sites either free
their blocks at once or keep them, which gives the summary more to do. They come in the order of the call
tree or scattered over it, which makes the recorder log more nodes.
Needs root, cc and `cargo build --release`. Exits with 1 if memline misses a target.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from overhead import HERE, MIB

CAP_BYTES = 4 * 2**30
RUN_TARGET_MIB = 150
REPORT_TARGET_MIB = 1024
# Of ten times the sites, as a multiple of the time for REPORT_SITES.
REPORT_TIME_TARGET = 11
REPORT_SITES = 500_000
# The last arguments of workloads/sites.c.
SHAPES = ("free ordered", "keep ordered", "free scattered", "keep scattered")

# What was measured, the figure, and the most that it may be.
Row = tuple[str, float, float]


class Cost(NamedTuple):
    """What one command took. The peak is its cgroup's, and the RSS is that of its largest process."""

    seconds: float
    peak_mib: float
    rss_mib: float


@contextmanager
def new_cgroup() -> Iterator[tuple[Path, Path]]:
    """A memory cgroup with a cap, and the file that has its peak."""
    name = f"memline-bench-{os.getpid()}"
    version_1 = re.search(r"^\d+:memory:(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if version_1:
        group = Path(f"/sys/fs/cgroup/memory{version_1[1]}", name)
        limit, peak = "memory.limit_in_bytes", "memory.max_usage_in_bytes"
    else:
        group, limit, peak = Path("/sys/fs/cgroup", name), "memory.max", "memory.peak"
    group.mkdir()
    try:
        (group / limit).write_text(str(CAP_BYTES))
        yield group, group / peak
    finally:
        # A process leaves its cgroup a moment after it has been waited for.
        while (group / "cgroup.procs").read_text():
            time.sleep(0.01)
        group.rmdir()


def measure(command: list[str]) -> Cost:
    with new_cgroup() as (group, peak):
        # Joining a cgroup can take many milliseconds, so the clock starts once the shell has.
        enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && echo && exec "$@" > /dev/null', str(group)]
        with subprocess.Popen(enter + command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            process.stdout.readline()
            started = time.perf_counter()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        if status != 0:
            sys.exit(f"{command} failed")
        return Cost(seconds, int(peak.read_text()) / MIB, usage.ru_maxrss * 1024 / MIB)


class Bench:
    """The program, and a folder for its profiles."""

    def __init__(self, memline: Path, folder: Path, runs: int) -> None:
        self.memline, self.folder, self.runs = str(memline.resolve()), folder, runs
        self.program = str(folder / "sites")
        subprocess.run(
            ["cc", "-O2", "-g", "-pthread", HERE / "workloads/sites.c", "-o", self.program], check=True
        )
        # Files that are read for the first time would be charged to the trial.
        self.record(2, 1, SHAPES[0])

    def record(self, sites: int, threads: int, shape: str) -> tuple[str, Cost]:
        """Makes a profile, and checks that memline saved no memory by keeping less."""
        profile = str(self.folder / f"{sites}-{threads}-{shape}")
        command = [self.program, str(sites), str(threads), *shape.split()]
        cost = measure([self.memline, "run", "--overwrite", "-o", profile, "--", *command])
        query = [self.memline, "report", profile, "--format", "json", "--top", "1", "--function", "descend"]
        report = json.loads(subprocess.run(query, capture_output=True, check=True).stdout)
        if not report["complete"] or report["omitted_sites"] + 1 != sites:
            sys.exit(f"the profile of {command} lacks sites")
        return profile, cost

    def added_mib(self, sites: int, threads: int, shape: str) -> float:
        """The most that profiling added to the cgroup's peak in any run."""
        native = measure([self.program, str(sites), str(threads), *shape.split()])
        return max(self.record(sites, threads, shape)[1].peak_mib for _ in range(self.runs)) - native.peak_mib

    def run_rows(self) -> Iterator[Row]:
        for shape in SHAPES:
            yield (
                f"MiB added, a million sites ({shape})",
                self.added_mib(1_000_000, 1, shape),
                RUN_TARGET_MIB,
            )
        yield (
            "MiB added, 100 threads that share 20,000 sites",
            self.added_mib(20_000, 100, SHAPES[0]),
            RUN_TARGET_MIB,
        )

    def report_rows(self, formats: list[str]) -> Iterator[Row]:
        for shape in SHAPES:
            profiles = [self.record(sites, 1, shape)[0] for sites in (REPORT_SITES, REPORT_SITES * 10)]
            for form in formats:
                commands = [[self.memline, "report", profile, "--format", form] for profile in profiles]
                small, large = zip(
                    *([measure(command) for command in commands] for _ in range(self.runs)), strict=True
                )
                seconds = min(cost.seconds for cost in large)
                what = f"{form} report, 5 million sites ({shape})"
                yield f"MiB of RSS, {what}", max(cost.rss_mib for cost in large), REPORT_TARGET_MIB
                ratio = seconds / min(cost.seconds for cost in small)
                yield f"  its {seconds:.2f} s, times that of 500,000", ratio, REPORT_TIME_TARGET


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--formats", default="text", help="the reports to measure, such as text,json,html")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.memline, Path(folder), args.runs)
        print(f"{'':66}{'figure':>8}{'at most':>9}")
        for rows in (bench.run_rows(), bench.report_rows(args.formats.split(","))):
            for what, figure, most in rows:
                print(f"{what:66}{figure:8.1f}{most:9.0f}", flush=True)
                missed |= figure > most
    sys.exit(missed)


if __name__ == "__main__":
    main()
