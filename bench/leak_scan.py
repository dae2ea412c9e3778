#!/usr/bin/env python3
"""Times the leak scan against LeakSanitizer's check, on heaps of 1 GiB in several shapes.

A time runs from the end of `main` to the end of the process, with the check on less the same with it off.
Each is the best of the runs, which are interleaved. Every shape also runs with a tenth of the blocks.
Needs gcc with its LeakSanitizer, `cargo build --release`, and 3 GiB of free memory.
Exits with 1 if memline misses a target.
"""

import argparse
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOST_BYTES = 1000
# The shape's name in leak_shapes.c, and the bytes of a block.
SHAPES = {
    "list of 64-byte blocks in random order": ("list", 64),
    "list of 1 KiB blocks in random order": ("list", 1024),
    "binary tree of 128-byte blocks": ("tree", 128),
    "array of 1 MiB blocks": ("large", 2**20),
}
# The most time that the scan may take, as a multiple of LeakSanitizer's.
RATIO_TARGET = 2.0
# The same for ten times the blocks, as a multiple of its own. Ten is linear, but caches favour small heaps.
GROWTH_TARGET = 15.0


def exit_seconds(command: list[str], options: str = "") -> tuple[float, str]:
    """The time that the program in `command` takes to end after `main`, and the command's standard error."""
    environment = {**os.environ, "LSAN_OPTIONS": f"exitcode=0:{options}"}
    with tempfile.TemporaryFile("w+") as errors:
        pipes = subprocess.PIPE
        with subprocess.Popen(command, env=environment, stdin=pipes, stdout=pipes, stderr=errors) as process:
            assert process.stdin and process.stdout
            # The program waits until its end can be watched.
            watcher = os.pidfd_open(int(process.stdout.readline()))
            started = time.perf_counter()
            process.stdin.close()
            select.select([watcher], [], [])
            seconds = time.perf_counter() - started
            os.close(watcher)
        errors.seek(0)
        if process.returncode != 0:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return seconds, errors.read()


def sanitizer_seconds(build: Path, heap: list[str], checks: bool) -> float:
    seconds, errors = exit_seconds([f"{build}/sanitized", *heap], f"leak_check_at_exit={int(checks)}")
    if checks and f"{LOST_BYTES} byte(s) leaked" not in errors:
        sys.exit(f"LeakSanitizer did not find the {LOST_BYTES} lost bytes:\n{errors}")
    return seconds


def memline_seconds(memline: Path, build: Path, heap: list[str], scans: bool) -> float:
    profile, mode = f"{build}/profile", "always" if scans else "never"
    prefix = [str(memline), "run", "--leak-scan", mode, "--overwrite", "-o", profile, "--"]
    seconds, _ = exit_seconds([*prefix, f"{build}/plain", *heap])
    report = json.loads(subprocess.check_output([memline, "report", profile, "--format=json", "--top=1"]))
    lost_bytes = report["processes"][0]["memory"]["heap"]["lost_bytes"]
    if scans and lost_bytes != LOST_BYTES:
        sys.exit(f"memline found {lost_bytes} lost bytes, and not {LOST_BYTES}")
    return seconds


def compare(memline: Path, build: Path, heap: list[str], runs: int) -> tuple[float, float]:
    """The seconds of memline's scan and of LeakSanitizer's check."""
    rows = [
        [memline_seconds(memline, build, heap, is_on) for is_on in (True, False)]
        + [sanitizer_seconds(build, heap, is_on) for is_on in (True, False)]
        for _ in range(runs)
    ]
    ours, ours_off, theirs, theirs_off = map(min, zip(*rows, strict=True))
    return ours - ours_off, theirs - theirs_off


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the larger heap")
    arguments = parser.parse_args()
    memline, meets_targets = arguments.memline.resolve(), True
    print("| Heap | Blocks | memline | LeakSanitizer | Ratio | Growth of memline | of LeakSanitizer |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in {"plain": [], "sanitized": ["-fsanitize=leak"]}.items():
            source = f"{HERE}/workloads/leak_shapes.c"
            subprocess.run(["gcc", "-O2", "-g", *flags, source, "-o", f"{folder}/{name}"], check=True)
        for title, (shape, block_bytes) in SHAPES.items():
            blocks = arguments.mib * 2**20 // block_bytes
            (ours, theirs), (our_tenth, their_tenth) = (
                compare(memline, Path(folder), [shape, str(count), str(block_bytes)], arguments.runs)
                for count in (blocks, blocks // 10)
            )
            ratio, growth = ours / theirs, ours / our_tenth
            meets_targets &= ratio <= RATIO_TARGET and growth <= GROWTH_TARGET
            times = f"{ours:.2f} s | {theirs:.2f} s | {ratio:.2f}"
            print(
                f"| {title} | {blocks:,} | {times} | {growth:.1f} | {theirs / their_tenth:.1f} |", flush=True
            )
    sys.exit(0 if meets_targets else 1)


if __name__ == "__main__":
    main()
