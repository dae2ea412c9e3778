#!/usr/bin/env python3
"""Times each workload under memline and its peers, interleaved, as a ratio to the unprofiled run.

Each figure is the best of the runs, for the whole command: start-up, the program, and writing the result.
The yardsticks are floor.c with and without stack prediction. Sampling is timed over glibc's allocator,
and over each of --allocators against that allocator alone.
Needs the Debian packages sqlite3, perl, python3, g++, libjemalloc2 and libtcmalloc-minimal4, and
`cargo build --release`. The peers need heaptrack, libgoogle-perftools4, valgrind and libc-devtools.
Exits with 1 if memline misses a target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
MIB = 2**20
YARDSTICKS = {"floor": [], "floor-predict": ["-DPREDICT"]}
ALLOCATORS = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}
# The most time that memline may take, as a multiple of the faster yardstick's.
TIME_TARGETS = {"sqlite": 1.12, "python": 1.15, "perl": 1.08, "churn": 1.4}
# The same when sampling, as a multiple of the unprofiled time. Churn does nothing but allocate, and has none.
SAMPLED_TARGET = 1.03


class Figures(NamedTuple):
    """What one command cost. `rss` is that of its largest process."""

    seconds: float
    cpu_seconds: float
    rss: float
    written: float


def build_programs(build: Path) -> None:
    """Makes `churn` and a library for each yardstick there."""
    churn = ["c++", "-O2", "-g", "-pthread", f"{HERE}/workloads/churn.cpp", "-o", f"{build}/churn"]
    subprocess.run(churn, check=True)
    floor = ["cc", "-O2", "-shared", "-fPIC", "-fno-omit-frame-pointer", f"{HERE}/floor.c"]
    for name, flags in YARDSTICKS.items():
        subprocess.run([*floor, *flags, "-o", f"{build}/{name}.so"], check=True)


def workloads(build: Path) -> dict[str, list[str]]:
    return {
        "sqlite": ["sqlite3", ":memory:", f".read {HERE.parent}/examples/workload.sql"],
        "python": ["/usr/bin/python3", f"{HERE}/workloads/python_ast.py"],
        "perl": ["perl", f"{HERE}/workloads/perl_hash.pl"],
        "churn": [f"{build}/churn", "2", "5000000"],
    }


def tools(build: Path, memline: Path) -> dict[str, list[str]]:
    sampled = [str(memline), "run", "--sample-bytes", "512KiB", "-o", "profile", "--"]
    allocators = {name: ["env", f"LD_PRELOAD={library}"] for name, library in ALLOCATORS.items()}
    return {
        "native": [],
        "memline": [str(memline), "run", "-o", "profile", "--"],
        "sampled": sampled,
        **{name: ["env", f"LD_PRELOAD={build}/{name}.so"] for name in YARDSTICKS},
        **allocators,
        **{f"sampled-{name}": prefix + sampled for name, prefix in allocators.items()},
        "heaptrack": ["heaptrack", "-o", "profile"],
        "jeprof": ["env", "LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true,prof_final:true"],
        "gperftools": ["env", "LD_PRELOAD=libtcmalloc.so.4", "HEAPPROFILE=profile"],
        "massif": ["valgrind", "-q", "--tool=massif"],
        "memusage": ["memusage"],
    }


def measure(command: list[str]) -> tuple[Figures, bytes]:
    """Runs a command in an empty folder, and returns its figures and its output."""
    environment = {**os.environ, "PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status != 0:
            sys.exit(f"{command} failed")
        written = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        output.seek(0)
        return Figures(
            seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, written
        ), output.read()


def compare(command: list[str], prefixes: dict[str, list[str]], runs: int) -> dict[str, Figures]:
    """Returns each tool's best figures on one workload."""
    _, expected = measure(command)
    samples: dict[str, list[Figures]] = {name: [] for name in prefixes}
    for _ in range(runs):
        for name, prefix in prefixes.items():
            figures, output = measure(prefix + command)
            if expected not in output:
                sys.exit(f"{name} changed the output of {command}")
            samples[name].append(figures)
    return {name: Figures(*map(min, zip(*rows, strict=True))) for name, rows in samples.items()}


def base_of(tool: str, rows: dict[str, Figures]) -> str | None:
    """The row against which the target of `tool` is set, if it has one."""
    if tool == "memline":
        measured = [name for name in YARDSTICKS if name in rows]
        return min(measured, key=lambda name: rows[name].seconds, default=None)
    if tool.startswith("sampled"):
        return tool.partition("-")[2] or "native"
    return None


def misses(workload: str, rows: dict[str, Figures]) -> Iterator[str]:
    """The targets that memline missed, among those whose peers were measured."""
    for tool, row in rows.items():
        base = base_of(tool, rows)
        if base is None or (workload == "churn" and tool != "memline"):
            continue
        target = TIME_TARGETS[workload] if tool == "memline" else SAMPLED_TARGET
        if row.seconds > target * rows[base].seconds:
            yield f"{tool} takes more than {target} times the time of {base}"
    ours, floor, heaptrack = rows["memline"], rows.get("floor"), rows.get("heaptrack")
    if floor and ours.rss > 1.25 * floor.rss + 32 * MIB:
        yield "more than 1.25 times the floor's RSS plus 32 MiB"
    if heaptrack and ours.seconds >= heaptrack.seconds:
        yield "no faster than heaptrack"
    if heaptrack and ours.written > heaptrack.written + 100 * 1024:
        yield "a profile larger than heaptrack's plus 100 KiB"


def describe(tool: str, rows: dict[str, Figures]) -> str:
    """The line of the table for `tool`, without its workload."""
    row, native, base = rows[tool], rows["native"], base_of(tool, rows)
    ratios = f"{row.seconds / native.seconds:7.2f}x{row.cpu_seconds / native.cpu_seconds:7.2f}x"
    sizes = f"{row.rss / MIB:9.0f}{row.written / 1024:13.0f}"
    against = f"  {row.seconds / rows[base].seconds:.3f}x {base}" if base else ""
    return f"{tool:17}{row.seconds:8.2f}{ratios}{sizes}{against}"


def names(text: str) -> list[str]:
    """The items of a list with commas, which may be empty."""
    return [name for name in text.split(",") if name]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument(
        "--peers",
        type=names,
        default=list(YARDSTICKS),
        help="floor, floor-predict (the default), heaptrack, jeprof, gperftools, massif, memusage",
    )
    parser.add_argument(
        "--allocators", type=names, default=list(ALLOCATORS), help="jemalloc, tcmalloc (the default), or ''"
    )
    parser.add_argument("--workloads", default=",".join(TIME_TARGETS))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    missed: list[str] = []
    print(f"{'workload':9}{'tool':17}{'seconds':>8}{'wall':>8}{'cpu':>8}{'RSS MiB':>9}{'written KiB':>13}")
    with tempfile.TemporaryDirectory() as folder:
        build = Path(folder)
        build_programs(build)
        known = tools(build, args.memline.resolve())
        chosen = ["native", "memline", "sampled", *args.peers]
        for allocator in args.allocators:
            # The loader only warns of a missing library, and would leave the C library's allocator.
            if subprocess.run([*known[allocator], "true"], capture_output=True, check=True).stderr:
                sys.exit(f"{ALLOCATORS[allocator]} is not installed")
            chosen += [allocator, f"sampled-{allocator}"]
        for workload in args.workloads.split(","):
            rows = compare(workloads(build)[workload], {name: known[name] for name in chosen}, args.runs)
            for name in rows:
                print(f"{workload:9}{describe(name, rows)}", flush=True)
            missed += [f"{workload}: {miss}" for miss in misses(workload, rows)]
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
