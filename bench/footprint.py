#!/usr/bin/env python3
"""Measures the memory that memline adds to a program, and the CPU time that watching it takes.

A program reads its own RSS and address space, with and without memline. Watching is timed by the CPU
clock of `memline run`, over a stretch that holds one checkpoint. Needs a C compiler and
`cargo build --release`. Exits with 1 if memline misses a target.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from overhead import HERE, MIB, measure, names

HEAP_BYTES = 200_000_000
# The size of each block, or 0 for mixed sizes; and of how many blocks one stays, or 0 for none.
HEAPS = {
    "24-byte blocks": (24, 1),
    "64-byte blocks": (64, 1),
    "1,000-byte blocks": (1000, 1),
    "16,000-byte blocks": (16_000, 1),
    "1 MiB blocks": (MIB, 1),
    "mixed sizes": (0, 1),
    "64-byte blocks, all freed": (64, 0),
    "1,000-byte blocks, all freed": (1000, 0),
    "64-byte blocks, 9 in 10 freed": (64, 10),
    "mixed sizes, 9 in 10 freed": (0, 10),
}
# What memline may add to a heap: for each live block, as a part of the heap, and to any RSS.
BLOCK_BYTES, HEAP_PART, FIXED_RSS_BYTES = 16, 0.005, 2 * MIB
THREADS, THREAD_BYTES = 2000, 24 * 1024
SETTLE_SECONDS, WATCH_SECONDS = 4, 10

# What was measured, the figure, and the most that it may be.
Row = tuple[str, float, float]


class Added(NamedTuple):
    """What memline added to a program, and what the program held."""

    rss: int
    address_space: int
    blocks: int
    heap: int


class Bench(NamedTuple):
    """The executables."""

    memline: str
    program: str

    def added(self, *arguments: object) -> Added:
        command = [self.program, *map(str, arguments)]
        alone, watched = (
            [int(word) for word in measure(prefix + command)[1].split()]
            for prefix in ([], [self.memline, "run", "-o", "profile", "--"])
        )
        return Added(watched[0] - alone[0], watched[1] - alone[1], *alone[2:])

    def percent_of_core(self, options: list[str], *arguments: object) -> float:
        """What `memline run` uses once the program, whose last argument is its time, has settled."""
        program = [self.program, *map(str, arguments), str(SETTLE_SECONDS + WATCH_SECONDS + 1)]
        with tempfile.TemporaryDirectory() as folder:
            command = [self.memline, "run", *options, "-o", "profile", "--", *program]
            run = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            clock = ctypes.c_int()
            ctypes.CDLL(None).clock_getcpuclockid(run.pid, ctypes.byref(clock))
            time.sleep(SETTLE_SECONDS)
            before = time.clock_gettime(clock.value)
            time.sleep(WATCH_SECONDS)
            used = time.clock_gettime(clock.value) - before
            if run.wait() != 0:
                sys.exit(f"{command} failed")
        return 100 * used / WATCH_SECONDS


def heaps(bench: Bench) -> Iterator[Row]:
    empty = bench.added("heap", 0, 64, 1)
    yield "MiB of RSS, no heap", empty.rss / MIB, FIXED_RSS_BYTES / MIB
    for name, (size, one_in) in HEAPS.items():
        added = bench.added("heap", HEAP_BYTES, size, one_in)
        # A heap with holes is as large as it was.
        most = BLOCK_BYTES * added.blocks + HEAP_PART * (HEAP_BYTES if added.blocks else 0)
        yield f"MiB of RSS, {name}", added.rss / MIB, (most + FIXED_RSS_BYTES) / MIB
        more_space = added.address_space - empty.address_space
        yield "MiB of further address space, the same", more_space / MIB, (most + FIXED_RSS_BYTES) / MIB


def threads(bench: Bench) -> Iterator[Row]:
    one, many = bench.added("threads", 1), bench.added("threads", THREADS + 1)
    yield "KiB of RSS for a thread", (many.rss - one.rss) / THREADS / 1024, THREAD_BYTES / 1024


def watching(bench: Bench) -> Iterator[Row]:
    yield "% of a core beside 200 sleeping processes", bench.percent_of_core([], "idle", 200), 3
    yield "% of a core beside one steady program", bench.percent_of_core([], "steady"), 1
    yield "the same, sampled", bench.percent_of_core(["--sample-bytes", "512KiB"], "steady"), 1


PARTS = {"heaps": heaps, "threads": threads, "watching": watching}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--parts", type=names, default=list(PARTS), help=", ".join(PARTS))
    args = parser.parse_args()

    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(str(args.memline.resolve()), f"{folder}/footprint")
        source = HERE / "workloads/footprint.c"
        subprocess.run(["cc", "-O2", "-g", "-pthread", source, "-o", bench.program], check=True)
        print(f"{'':52}{'figure':>8}{'at most':>9}")
        for part in args.parts:
            for what, figure, most in PARTS[part](bench):
                print(f"{what:52}{figure:8.2f}{most:9.2f}", flush=True)
                missed |= figure > most
    sys.exit(missed)


if __name__ == "__main__":
    main()
