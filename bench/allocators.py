#!/usr/bin/env python3
"""Compares memline's heap peak with each allocator's own statistics, on real programs.

Each program runs plainly and under memline. Its last line of output is the allocator's own figure in bytes,
and the other lines must be the same in both runs. The figure is set against the bytes that this allocator's
sites held at the heap's peak. Needs `cargo build --release`, python3-venv, and a way to PyPI and crates.io.
Exits with 1 if an output differs, a profile is incomplete, or a figure is more than 5 % off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "workloads"
TOLERANCE = 0.05


class Workload(NamedTuple):
    """A Python script with the wheels that it needs, or a feature of the Rust program."""

    allocators: list[str]
    script: str | None = None
    wheels: str = ""
    argument: str = ""


WORKLOADS = {
    "pyarrow-mimalloc": Workload(["mimalloc"], "arrow_pools.py", "pyarrow", "mimalloc"),
    "pyarrow-jemalloc": Workload(["jemalloc"], "arrow_pools.py", "pyarrow", "jemalloc"),
    "polars": Workload(["jemalloc"], "polars_frame.py", "polars"),
    "duckdb": Workload(["jemalloc"], "duckdb_table.py", "duckdb"),
    "pandas": Workload(["python", "glibc"], "pandas_objects.py", "pandas"),
    "rust-jemalloc": Workload(["jemalloc"], argument="jemalloc"),
    "rust-mimalloc": Workload(["mimalloc"], argument="mimalloc"),
}


def prepare(workload: Workload, folder: Path) -> list[str]:
    """Installs or builds what the workload needs, and returns its command."""
    if workload.script is None:
        manifest = PROGRAMS / "rust_maps/Cargo.toml"
        build = ["cargo", "build", "--quiet", "--release", "--locked", "--example=maps"]
        build += ["--features", workload.argument]
        subprocess.check_call([*build, "--manifest-path", str(manifest), "--target-dir", str(folder)])
        return [str(folder / "release/examples/maps")]
    if not (folder / "venv").exists():
        subprocess.check_call([sys.executable, "-m", "venv", str(folder / "venv")])
    install = [str(folder / "venv/bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
    subprocess.check_call([*install, workload.wheels])
    return [str(folder / "venv/bin/python"), "-B", str(PROGRAMS / workload.script), workload.argument]


def compare(memline: Path, name: str, folder: Path) -> bool:
    """Prints the workload's row, and says whether it is as it should be."""
    workload, profile = WORKLOADS[name], str(folder / "profile")
    command = prepare(workload, folder)
    # tracemalloc's own tables are heap too, so it only traces the plain run.
    tracing = ["env", "PYTHONTRACEMALLOC=1"] if "python" in workload.allocators else []
    *expected, own = subprocess.check_output(tracing + command).splitlines()
    run = [str(memline), "run", "--overwrite", "-o", profile, "--", *command]
    *output, _ = subprocess.check_output(run, stderr=subprocess.DEVNULL).splitlines()
    report = json.loads(subprocess.check_output([memline, "report", profile, "--format=json", "--top=5000"]))
    seen = sum(site["at_peak_bytes"] for site in report["sites"] if site["allocator"] in workload.allocators)
    error = seen / int(own) - 1
    faults = ["other output"] * (output != expected) + ["incomplete"] * (not report["complete"])
    print(f"| {name} | {int(own):,} | {seen:,} | {error:+.2%} | {', '.join(faults)}", flush=True)
    return not faults and abs(error) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="install and build in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print("| Program | Its own figure | memline's | Difference |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        results = [
            compare(arguments.memline.resolve(), name, folder) for name in arguments.names or WORKLOADS
        ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
