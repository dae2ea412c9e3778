"""Checks of whole jobs on a GPU: their owners, their speed, and that they run as usual."""

import json
import shutil
import sys
from importlib.util import find_spec

from machine import MIB, PROGRAMS, Json, Machine, Skipped, devices_in, require, run

JOBS = PROGRAMS / "jobs"
# The package that each job of others.py needs.
ORDINARY = {"compiled": "torch", "loader": "torch", "jax": "jax", "cupy": "cupy", "numba": "numba"}
STEPS = 200
MOST_SLOWDOWN = 1.15
TIMED_RUNS = 3


def need(machine: Machine, packages: list[str]) -> None:
    if not {"cuda", "hip"} & machine.devices.keys():
        raise Skipped("there is no CUDA or HIP device")
    for name in packages:
        if not find_spec(name):
            raise Skipped(f"{name} is not installed")


def tensor_peak(report: Json) -> int:
    return sum(device["memory"].get("tensor", {}).get("peak_bytes", 0) for device in devices_in(report))


def is_in(site: Json, function: str) -> bool:
    return any(frame["function"] == function for frame in site["frames"])


def last_line(output: str) -> Json:
    figures: Json = json.loads(output.splitlines()[-1])
    return figures


def train(machine: Machine) -> str:
    """The peaks must be PyTorch's own, and the leak must be named as growing."""
    need(machine, ["torch"])
    own = last_line(machine.record([sys.executable, str(JOBS / "train.py"), str(STEPS)])[0])
    report = machine.report("tensor")
    seen = [tensor_peak(report), sum(device["reserved_peak_bytes"] or 0 for device in devices_in(report))]
    require(seen == [own["max_allocated"], own["max_reserved"]], f"PyTorch has {own}, and memline saw {seen}")
    leaked = sum(site["allocated_bytes"] for site in report["sites"] if is_in(site, "remember_metrics"))
    # The cache does not split off a rest of 1 MiB or less.
    require(4 * MIB <= leaked / STEPS < 4.25 * MIB, f"remember_metrics took {leaked} bytes in {STEPS} steps")
    require(
        any(is_in(site, "remember_metrics") for site in report["growing_sites"]), "it is not named as growing"
    )
    return f"remember_metrics grows by {leaked / STEPS / MIB:.2f} MiB a step"


def step_time(script: str, field: str, packages: list[str], machine: Machine) -> str:
    """A step must be hardly slower than usual, and faster than with PyTorch's own history."""
    need(machine, packages)
    command = [sys.executable, str(JOBS / script)]
    ways = [(command, {}), (machine.recording + command, {}), (command, {"TORCH_HISTORY": "all"})]
    best = [float("inf")] * len(ways)
    for _ in range(TIMED_RUNS):
        for index, way in enumerate(ways):
            ran = run(*way)
            require(ran.returncode == 0, f"it exited with {ran.returncode}: {ran.stderr}")
            best[index] = min(best[index], last_line(ran.stdout)[field])
    plain, profiled, history = best
    figures = f"{plain} ms plainly, {profiled / plain:.2f} times that under memline"
    figures += f", {history / plain:.2f} with its history"
    require(profiled <= MOST_SLOWDOWN * plain and profiled < history, figures)
    return figures


def clean(machine: Machine) -> str:
    """A correct program must pass the gate, and fail it with one leak."""
    nvcc = shutil.which("nvcc") or shutil.which(f"{machine.toolkit}/bin/nvcc")
    if "cuda" not in machine.devices or not nvcc:
        raise Skipped("there is no CUDA device, or no nvcc")
    built = run([nvcc, "-g", "-arch=native", str(JOBS / "clean.cu"), "-lcublas", "-o", machine.program])
    require(built.returncode == 0, f"cannot build clean.cu: {built.stderr}")
    limits = ["--max", "gpu.leaked=0", "--max", "heap.lost=0"]
    gate = [machine.memline, "run", "--overwrite", "-o", machine.profile, *limits, "--", machine.program]
    correct, leaking = run(gate), run([*gate, "leak"])
    require(correct.returncode == 0, correct.stderr)
    require(leaking.returncode == 121 and "forget_halo" in leaking.stderr, leaking.stderr)
    return "it passes, and forget_halo is named when it leaks"


def out_of_memory(machine: Machine) -> str:
    need(machine, ["torch"])
    ran = run([*machine.recording, sys.executable, str(JOBS / "others.py"), "oom"])
    opening = ran.stderr.partition("Out of memory on")[2].partition("exited with")[0]
    parts = ["4.00 GiB was refused", "grow_cache", "10.0 GiB", "load_weights"]
    require(ran.returncode == 1 and all(part in opening for part in parts), ran.stderr)
    return "the report opens with the request and its owners"


def ordinary(name: str, machine: Machine) -> str:
    """A job must print the same under memline, and have its memory seen."""
    need(machine, [ORDINARY[name]])
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
    command = [sys.executable, *(launcher if name == "loader" else []), str(JOBS / "others.py"), name]
    plain = run(command)
    require(plain.returncode == 0, f"it fails without memline: {plain.stderr}")
    output, report = machine.record(command)
    require(output == plain.stdout, f"it printed {output!r} in place of {plain.stdout!r}")
    require(report["sites"], "no accelerator memory was seen")
    return output.strip()
