#!/usr/bin/env python3
"""Checks memline's accelerator figures on this machine's own drivers. It needs no network.

It builds the known-answer programs with `cc` and the vendors' headers, and also compares with NVML and with
any PyTorch, JAX or CuPy that this Python has. What is not installed is listed as skipped. The exit status is
1 if a check failed, and 2 if none could be made.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jobs
from machine import HERE, MIB, Failed, Machine, Skipped, blind_spots, devices_in, find_toolkit, require, run

KIT_PROGRAM = "../../programs/testkit/buffers.c"
# What libraries such as cuBLAS and cuDNN may allocate beside a framework's cache.
LIBRARY_BYTES = 128 * MIB


def doctor(machine: Machine) -> str:
    require(machine.doctor.returncode == 0, machine.doctor.stdout + machine.doctor.stderr)
    if not machine.devices:
        raise Skipped("it finds no device")
    return "; ".join(f"{api}: {name}" for api, name in machine.devices.items())


def known_answers(api: str, source: str, flags: list[str], machine: Machine) -> str:
    machine.build(api, source, flags)
    output, report = machine.record([machine.program])
    answers = [line.split()[1:] for line in output.splitlines() if line.startswith("expect ")]
    problems = blind_spots(report)
    for function, kind, device, *expected in answers:
        sites = [
            site
            for site in report["sites"]
            if site["kind"] == kind and any(frame["function"] == function for frame in site["frames"])
        ]
        fields = ("allocations", "allocated_bytes", "live_bytes")
        found = [str(sum(site[field] for site in sites)) for field in fields]
        if found != expected:
            problems.append(f"{function} has {kind} {'/'.join(found)}, not {'/'.join(expected)}")
        if any(site["device"]["index"] != (None if device == "-1" else int(device)) for site in sites):
            problems.append(f"{function} has {kind} on the wrong device")
    require(answers and not problems, "; ".join(problems) or "the program stated no answers")
    return f"{len(answers)} answers are exact"


def graph(machine: Machine) -> str:
    machine.build("cuda", "cuda_runtime.c", ["-lcudart_static"])
    _, report = machine.record([machine.program, "graph"])
    require(blind_spots(report) == ["graph_memory"], f"the warnings are {blind_spots(report)}")
    reserved = sum(device["graph_peak_bytes"] or 0 for device in devices_in(report))
    require(reserved >= 16 * MIB and not report["sites"], f"{reserved} bytes, and sites {report['sites']}")
    return f"{reserved // MIB} MiB reserved for 16 MiB"


def unexplained_while_holding(mebibytes: int, machine: Machine) -> int:
    shutil.rmtree(machine.profile, ignore_errors=True)
    command = [*machine.recording, machine.program, "hold", str(mebibytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        deadline, drivers = time.monotonic() + 30, []
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            try:
                drivers = [device["driver"] for device in devices_in(machine.report()) if device["driver"]]
            except Failed:
                continue
            if drivers and drivers[0]["peak_bytes"] - drivers[0]["unexplained_bytes"] == mebibytes * MIB:
                return int(drivers[0]["unexplained_bytes"])
        require(process.poll() is None, f"the program exited with {process.returncode}")
    require(not drivers, f"the sites do not explain {mebibytes} MiB of {drivers}")
    raise Skipped("NVML does not list the process, as in a container with its own process numbers")


def nvml(machine: Machine) -> str:
    """Whatever else the driver holds, it must hold 256 MiB more when the program does."""
    machine.build("cuda", "cuda_runtime.c", ["-lcudart_static"])
    if not re.search(r"NVML +yes", machine.doctor.stdout):
        raise Skipped("there is no NVML")
    small, large = (unexplained_while_holding(mebibytes, machine) for mebibytes in (64, 320))
    require(abs(large - small) <= 4 * MIB, f"{small} bytes are unexplained, and then {large}")
    return f"the driver holds {small // MIB} MiB beside the sites"


def framework(name: str, environment: dict[str, str], machine: Machine) -> str:
    if not find_spec(name):
        raise Skipped(f"{name} is not installed")
    output, report = machine.record([sys.executable, str(HERE / "frameworks.py"), name], environment)
    held, own_peak, is_exact = map(int, output.rpartition("holds ")[2].split()[:3])
    seen = sum(device["memory"].get("device", {}).get("live_bytes", 0) for device in devices_in(report))
    figures = f"it holds {held} bytes, and memline saw {seen}"
    require(0 < held <= seen <= held + LIBRARY_BYTES, figures)
    require(not blind_spots(report), f"the warnings are {blind_spots(report)}")
    peak = jobs.tensor_peak(report)
    require(
        own_peak == peak or not is_exact, f"its tensors peaked at {own_peak} bytes, and memline saw {peak}"
    )
    require(peak or not own_peak, "memline saw no tensors")
    return f"{figures}; tensors peaked at {peak}"


def kit(api: str, machine: Machine) -> str:
    """The test kit's buffers must carry data, and show in their kinds."""
    sdk = Path(machine.program).with_name("sdk")
    run([machine.memline, "sdk", str(sdk)])
    machine.build(api, KIT_PROGRAM, [f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-lmemline-testkit"])
    size, environment = 6 * MIB, {"MEMLINE_TESTKIT_BACKEND": api}
    # By the number of each memory type, how many blocks of each kind the program makes.
    for number, blocks in {2: {"pinned": 1}, 4: {"managed": 1}, 3: {"device": 2, "pinned": 1}}.items():
        command = [machine.program, str(number), str(size), "0"]
        complaint = run(command, environment).stderr
        if lack := re.search("the device does not offer it|OpenCL gives no address.*", complaint):
            raise Skipped(f"memory type {number}: {lack[0]}")
        memory = machine.record(command, environment)[1]["processes"][0]["memory"]
        for kind, count in blocks.items():
            found = [memory.get(kind, {}).get(field) for field in ("allocated_bytes", "live_bytes")]
            require(found == [count * size, 0], f"memory type {number} has {kind} allocated and live {found}")
    return "reg_host, shared and device buffers carry data"


def torch(setting: str) -> Callable[[Machine], str]:
    return partial(framework, "torch", {f"PYTORCH_{api}_ALLOC_CONF": setting for api in ("CUDA", "HIP")})


CHECKS: dict[str, Callable[[Machine], str]] = {
    "doctor": doctor,
    "cuda-linked": partial(known_answers, "cuda", "cuda.c", ["-l:libcuda.so.1"]),
    "cuda-look-up": partial(known_answers, "cuda", "cuda.c", ["-DBY_LOOK_UP=0"]),
    "runtime": partial(known_answers, "cuda", "cuda_runtime.c", ["-lcudart_static"]),
    "runtime-per-thread": partial(
        known_answers, "cuda", "cuda_runtime.c", ["-lcudart_static", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]
    ),
    "graph": graph,
    "nvml": nvml,
    "torch-native": torch("backend:native"),
    "torch-expandable": torch("expandable_segments:True"),
    "torch-async": torch("backend:cudaMallocAsync"),
    "jax": partial(framework, "jax", {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}),
    "cupy": partial(framework, "cupy", {}),
    "train": jobs.train,
    "train-time": partial(jobs.step_time, "train.py", "step_ms", ["torch"]),
    "decode-time": partial(jobs.step_time, "decode.py", "token_ms", ["torch", "transformers"]),
    "clean": jobs.clean,
    "out-of-memory": jobs.out_of_memory,
    **{f"job-{name}": partial(jobs.ordinary, name) for name in jobs.ORDINARY},
    "hip": partial(known_answers, "hip", "hip.c", ["-lamdhip64"]),
    "level-zero": partial(known_answers, "level-zero", "level_zero.c", ["-lze_loader"]),
    "opencl": partial(known_answers, "opencl", "opencl.c", ["-l:libOpenCL.so.1"]),
    **{f"kit-{api}": partial(kit, api) for api in ("cuda", "hip", "level-zero", "opencl")},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = HERE.parent / "target/release/memline"
    parser.add_argument("--memline", default=str(built) if built.exists() else "memline")
    parser.add_argument("--cuda", type=Path, default=find_toolkit(), help="the CUDA toolkit's folder")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, metavar="CHECK")
    args = parser.parse_args()
    if not shutil.which(args.memline):
        parser.error(f"cannot run {args.memline}; build it with `cargo build --release`, or give --memline")

    verdicts = set()
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(args.memline, args.cuda, Path(folder))
        for name in args.only:
            try:
                verdict, detail = "passed", CHECKS[name](machine)
            except Skipped as reason:
                verdict, detail = "skipped", str(reason)
            except (Failed, subprocess.TimeoutExpired) as problem:
                verdict, detail = "FAILED", str(problem)
            verdicts.add(verdict)
            print(f"{verdict:9}{name:20}{detail}", flush=True)
    return 1 if "FAILED" in verdicts else 0 if "passed" in verdicts else 2


if __name__ == "__main__":
    sys.exit(main())
