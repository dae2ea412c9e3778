#!/usr/bin/env python3
"""Compares memline with memray: the five largest lines of real programs, and the time for many small objects.

A line's figure is the heap that it and its callees held at the peak.
Each time is the best of the runs, interleaved.
Needs `cargo build --release`, micromamba, and a way to conda-forge, PyPI and Hugging Face.
Exits with 1 if memline misses a target.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "workloads"
PREFIX = HERE.parent / "target/tools/memray"
PYTHON = str(PREFIX / "bin/python")
MEMRAY = [PYTHON, "-m", "memray", "run", "--quiet", "--force", "--trace-python-allocators"]
TOLERANCE = 0.02
UNITS = ["B", "KiB", "MiB", "GiB"]
# Each is the most time that one command may take, as a multiple of another's.
TIME_TARGETS = [("memline", "native", 2.2), ("memline", "memray", 1 / 3), ("sampled", "native", 1.1)]
# Prints the line of the script and the size of each of memray's records at the peak. Mappings are no heap.
READ_MEMRAY = """
import json, sys, memray
records = memray.FileReader(sys.argv[1]).get_high_watermark_allocation_records()
heap = [record for record in records if record.allocator != memray.AllocatorType.MMAP]
lines = ([line for _, file, line in record.stack_trace() if file == sys.argv[2]] for record in heap)
print(json.dumps([(own[0], record.size) for own, record in zip(lines, heap) if own]))
"""


def install() -> str:
    """Installs the programs, and returns the path of the model."""
    packages = ["python=3.12", "pip", "pytorch-cpu", "numpy"]
    subprocess.check_call([HERE.parent / "scripts/need-conda", PREFIX, *packages])
    wheels = ["memray", "onnxruntime", "huggingface_hub"]
    subprocess.check_call([PYTHON, "-m", "pip", "install", "--quiet", "--root-user-action=ignore", *wheels])
    model = "'Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'"
    fetch = f"import huggingface_hub as hub; print(hub.hf_hub_download({model}))"
    return subprocess.check_output([PYTHON, "-c", fetch], text=True).strip()


def compare_lines(memline: str, script: Path, arguments: list[str], folder: Path) -> bool:
    """Prints memray's five largest lines of `script` beside memline's, and says whether they agree."""
    capture, profile = str(folder / "capture"), str(folder / "profile")
    subprocess.check_output([*MEMRAY, "--aggregate", "-o", capture, script, *arguments])
    theirs: Counter[int] = Counter()
    for line, size in json.loads(subprocess.check_output([PYTHON, "-c", READ_MEMRAY, capture, script])):
        theirs[line] += size
    run = [memline, "run", "--overwrite", "-o", profile, "--", PYTHON, str(script), *arguments]
    subprocess.check_output(run, stderr=subprocess.DEVNULL)
    ours: Counter[int] = Counter()
    report = subprocess.check_output(
        [memline, "report", profile, "--kind=heap", "--at=peak", "--top=50"], text=True
    )
    for number, unit, line in re.findall(
        rf"^ *([\d.]+) (\w+) +<?\d+%  \S+  {script.name}:(\d+)", report, re.MULTILINE
    ):
        ours[int(line)] += round(float(number) * 1024 ** UNITS.index(unit))
    agrees = {line for line, _ in theirs.most_common(5)} == {line for line, _ in ours.most_common(5)}
    for line, size in theirs.most_common(5):
        error = ours[line] / size - 1
        agrees &= abs(error) <= TOLERANCE
        print(f"| {script.name}:{line} | {size:,} | {ours[line]:,} | {error:+.2%} |", flush=True)
    return agrees


def compare_times(memline: str, runs: int, folder: Path) -> bool:
    """Prints the time of each tool on `python_objects.py`, and says whether memline meets its targets."""
    script, record = str(PROGRAMS / "python_objects.py"), [memline, "run", "--overwrite", "-o", "profile"]
    commands = {
        "native": [PYTHON, script],
        "memline": [*record, "--", PYTHON, script],
        "sampled": [*record, "--sample-bytes", "512KiB", "--", PYTHON, script],
        "memray": [*MEMRAY, "--native", "-o", "capture", script],
    }
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(runs):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
            best[name] = min(best[name], time.perf_counter() - started)
    print(", ".join(f"{name} {seconds:.2f} s" for name, seconds in best.items()))
    for tool, base, target in TIME_TARGETS:
        print(
            f"{tool} takes {best[tool] / best[base]:.2f} times the time of {base}; the target is {target:.2f}"
        )
    return all(best[tool] <= target * best[base] for tool, base, target in TIME_TARGETS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=["lines", "times"])
    arguments = parser.parse_args()
    memline, model, results = str(arguments.memline.resolve()), install(), []
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "times":
            print("| Line | memray | memline | Difference |\n|---|---|---|---|")
            results.append(compare_lines(memline, PROGRAMS / "onnx_embedding.py", [model], Path(scratch)))
            results.append(compare_lines(memline, PROGRAMS / "torch_step.py", [], Path(scratch)))
        if arguments.only != "lines":
            results.append(compare_times(memline, arguments.runs, Path(scratch)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
