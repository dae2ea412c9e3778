#!/usr/bin/env python3
"""Measures the gate's steadiness and speed.

steady  Runs SQLite 100 times under a budget whose heap limits are its exact figures. Fails if a verdict or
        a figure varies.
speed   Times `check` and `diff` on two profiles of the Python workload, interleaved with `report`, and keeps
        the best of 5 runs. Fails if one takes more than twice as long as `report`.

Needs the Debian packages sqlite3 and python3, and `cargo build --release`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
QUERY = """create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
select i, hex(i * 7919) as text from n; create index by_text on t(text); select count(distinct text) from t"""
HEAP = ["heap.peak", "heap.leaked", "heap.allocations", "heap.allocated"]
BUDGET = """[[budget]]
heap.peak = 0
heap.leaked = 0
heap.allocations = 0
rss.peak = 0
[[budget]]
module = "python3*"
heap.at_peak = 0
"""
TIMED = {
    "report": "report new",
    "check": "check new --budget plain.toml",
    "check, all limits failing": "check new --budget failing.toml",
    "check --baseline, saved": "check new --baseline memline.baseline",
    "check --baseline, a profile": "check new --baseline old",
    "diff": "diff old new",
}


def steady(memline: str) -> bool:
    def figures(limits: list[str]) -> tuple[int, tuple[int, ...]]:
        run = [memline, "run", "--overwrite", "-o", "profile", *limits, "--", "sqlite3", ":memory:", QUERY]
        status = subprocess.run(run, capture_output=True, check=False).returncode
        check = [memline, "check", "profile", "--format", "json", *(f"--max={metric}=0" for metric in HEAP)]
        checks = json.loads(subprocess.run(check, capture_output=True, check=False).stdout)["checks"]
        return status, tuple(check["figure"] for check in checks)

    _, first = figures([])
    limits = [f"--max={metric}={figure}" for metric, figure in zip(HEAP, first, strict=True)]
    results = Counter(
        figures([*limits, "--max=rss.peak=64MiB", "--max=stack.peak=256KiB"]) for _ in range(100)
    )
    for (status, found), count in results.items():
        print(f"{count} runs: status {status}, {dict(zip(HEAP, found, strict=True))}")
    return list(results) == [(0, first)]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def speed(memline: str) -> bool:
    # Another seed moves the peak and changes many owners, which is the harder case for a diff.
    for seed, name in enumerate(["old", "new"]):
        environment = {**os.environ, "PYTHONMALLOC": "malloc", "PYTHONHASHSEED": str(seed)}
        run = [memline, "run", "-o", name, "--", "/usr/bin/python3", f"{HERE}/workloads/python_ast.py"]
        subprocess.run(run, env=environment, capture_output=True, check=True)
    subprocess.run([memline, "baseline", "old"], capture_output=True, check=True)
    Path("plain.toml").write_text(
        '[[budget]]\nheap.peak = "1 GiB"\nheap.leaked = "1 GiB"\nrss.peak = "2 GiB"\n'
    )
    Path("failing.toml").write_text(BUDGET)
    best = dict.fromkeys(TIMED, float("inf"))
    least_cpu = best.copy()
    for _ in range(5):
        for name, words in TIMED.items():
            started, cpu_before = time.perf_counter(), cpu_seconds()
            ran = subprocess.run([memline, *words.split()], capture_output=True, check=False)
            best[name] = min(best[name], time.perf_counter() - started)
            least_cpu[name] = min(least_cpu[name], cpu_seconds() - cpu_before)
            # Any verdict will do, even "could not tell".
            if ran.returncode not in (0, 1) and b"could not tell" not in ran.stdout:
                sys.exit(f"{words}: {ran.stdout.decode()}{ran.stderr.decode()}")
    for name, seconds in best.items():
        cpu = f"CPU{least_cpu[name]:6.2f} s{least_cpu[name] / least_cpu['report']:6.2f}x"
        print(f"{name:30}{seconds:6.2f} s{seconds / best['report']:6.2f}x    {cpu}")
    print(f"the saved baseline has {Path('memline.baseline').stat().st_size} bytes")
    return max(best.values()) <= 2 * best["report"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["steady", "speed"])
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    args = parser.parse_args()
    memline = str(args.memline.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(0 if {"steady": steady, "speed": speed}[args.part](memline) else 1)


if __name__ == "__main__":
    main()
