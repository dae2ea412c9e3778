#!/usr/bin/env python3
"""Runs real programs and test suites plainly, exactly and sampled, and compares their results.

Each run is an ordinary user's, in a network namespace of its own with only `lo`. Needs user namespaces,
`cargo build --release`, and the Debian packages libpython3.11-testsuite, g++, make, postgresql, redis-server,
default-jdk-headless, nodejs, golang-go and iproute2. Exits with 1 if a result differs, or if a profile has a
warning that is not expected of its program.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
MODES = {"plain": None, "exact": [], "sampled": ["--sample-bytes", "512KiB"]}
# PostgreSQL refuses to run as root, so a second namespace makes the first one's root into `nobody`.
ISOLATED = [
    *shlex.split("unshare --map-root-user --net sh -ec"),
    'PATH=$PATH:/usr/sbin ip link set lo up; exec unshare --map-user=65534 --map-group=65534 "$@"',
    "sh",
]
# These leave a profile complete. They depend on debug packages, generated code and the programs' own pools.
NOTES = {"missing_symbols", "debug_info", "cut_stacks", "outside_heap"}
MANAGED = frozenset({"managed_runtime"})
TEST_RESULTS = "results.xml"


class Workload(NamedTuple):
    """A command whose output, or whose file of test results, must be the same in every mode."""

    command: list[str]
    warnings: frozenset[str] = frozenset()


class Outcome(NamedTuple):
    status: int
    results: set[str]
    processes: int
    warnings: dict[str, str]


def cpython(suite: str, *warnings: str) -> Workload:
    command = f"/usr/bin/python3.11 -m test --use=none --junit-xml {TEST_RESULTS} {suite}"
    return Workload(command.split(), frozenset(warnings))


def script(name: str, *warnings: str) -> Workload:
    return Workload(["sh", f"{HERE}/workloads/{name}"], frozenset(warnings))


WORKLOADS = {
    "test_threading": cpython("test_threading"),
    "test_thread": cpython("test_thread"),
    "test_threadsignals": cpython("test_threadsignals"),
    "test_fork1": cpython("test_fork1"),
    # Some children start with no free descriptor, and some are left running on purpose.
    "test_subprocess": cpython("test_subprocess", "lost_process", "still_running"),
    "test_signal": cpython("test_signal"),
    "test_ctypes": cpython("test_ctypes", "static_program"),  # ldconfig
    "test_mmap": cpython("test_mmap"),
    "make": script("parallel_build.sh"),
    "postgresql": script("pgbench.sh", "failed_allocation"),  # It tries for huge pages first.
    "redis": script("redis_saves.sh"),
    "java": Workload(["java", "-Xmx64m", f"{HERE}/workloads/Threads.java"], MANAGED),
    "node": Workload(["node", f"{HERE}/workloads/workers.mjs"], MANAGED),
    "go": script("cgo.sh", "unhooked_exit", *MANAGED),
}


def test_results(path: Path) -> set[str]:
    """Each test's name and verdict."""
    verdicts = {"failure", "error", "skipped"}
    return {
        f"{case.get('name')}: {next((part.tag for part in case if part.tag in verdicts), 'passed')}"
        for case in ElementTree.parse(path).iter("testcase")
    }


def run(memline: Path, command: list[str], options: list[str] | None, folder: Path) -> Outcome:
    """Runs a command in `folder`, which also gets its output and its profile."""
    work, profile = folder / "work", folder / "profile"
    work.mkdir(parents=True)
    prefix = [] if options is None else [str(memline), "run", *options, "-o", str(profile), "--"]
    with (folder / "stdout").open("w") as output, (folder / "stderr").open("w") as errors:
        status = subprocess.call(
            ISOLATED + prefix + command, cwd=work, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
    if (work / TEST_RESULTS).exists():
        results = test_results(work / TEST_RESULTS)
    else:
        results = set((folder / "stdout").read_text().splitlines())
    if options is None:
        return Outcome(status, results, 0, {})
    report = json.loads(subprocess.check_output([memline, "report", profile, "--format=json", "--top=1"]))
    warnings = {warning["code"]: warning["message"] for warning in report["warnings"]}
    return Outcome(status, results, len(report["processes"]), warnings)


def differences(workload: Workload, plain: Outcome, profiled: Outcome) -> list[str]:
    found = [f"only in the plain run: {line}" for line in sorted(plain.results - profiled.results)]
    found += [f"only under memline: {line}" for line in sorted(profiled.results - plain.results)]
    if profiled.status != plain.status:
        found.append(f"exit status {profiled.status}, not {plain.status}")
    expected = NOTES | workload.warnings
    return found + [f"{code}: {text}" for code, text in profiled.warnings.items() if code not in expected]


def compare(memline: Path, name: str, workload: Workload, folder: Path) -> bool:
    """Runs the modes side by side, prints what they gave, and says whether they agree."""
    with ThreadPoolExecutor() as pool:
        plain, *others = pool.map(
            lambda mode: run(memline, workload.command, MODES[mode], folder / name / mode), MODES
        )
    print(f"{name}: {len(plain.results)} results, exit status {plain.status}")
    # A test suite may have failures of its own; a script that fails has shown nothing.
    agree = bool(plain.results) and (plain.status == 0 or TEST_RESULTS in workload.command)
    for mode, outcome in zip(list(MODES)[1:], others, strict=True):
        found = differences(workload, plain, outcome)
        warnings = ", ".join(sorted(outcome.warnings)) or "no warnings"
        print(f"  {mode}: {'DIFFERS' if found else 'the same'}; {outcome.processes} processes; {warnings}")
        print(*(f"    {line}\n" for line in found), sep="", end="", flush=True)
        agree &= not found
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--match", metavar="TEST", help="run only this test of CPython's, as after a flake")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave outputs and profiles in a new folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    agree = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        for name in arguments.names or WORKLOADS:
            workload = WORKLOADS[name]
            if arguments.match and TEST_RESULTS in workload.command:
                workload = workload._replace(command=[*workload.command, "--match", arguments.match])
            agree &= compare(arguments.memline.resolve(), name, workload, folder)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
