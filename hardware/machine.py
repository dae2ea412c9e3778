"""What the checks share: building a program, and profiling it on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from frameworks import NO_GPU

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "crates/cli/tests/accelerators/programs"
MIB = 2**20
TIME_LIMIT_SECONDS = 600

Json = dict[str, Any]


class Skipped(Exception):
    """The machine lacks something that the check needs."""


class Failed(Exception):
    """memline, or the program under it, went wrong."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failed(problem)


def run(command: list[str], environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )


def find_toolkit() -> Path | None:
    """A CUDA toolkit, or NVIDIA's wheels for one."""
    nvcc = shutil.which("nvcc")
    places = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    places += [Path(folder, "nvidia", name) for folder in sys.path for name in ("cu13", "cuda_runtime")]
    return next((Path(place) for place in places if place and Path(place, "include/cuda.h").exists()), None)


class Machine:
    """Builds and profiles programs in a folder."""

    def __init__(self, memline: str, toolkit: Path | None, folder: Path) -> None:
        self.memline, self.toolkit = memline, toolkit
        self.program, self.profile = str(folder / "program"), str(folder / "profile")
        self.doctor = run([memline, "doctor"])
        self.devices = dict(re.findall(r"^(\S+)\n +driver +yes +(.*)", self.doctor.stdout, re.MULTILINE))
        self.recording = [memline, "run", "--overwrite", "-o", self.profile, "--"]

    def build(self, api: str, source: str, flags: list[str]) -> None:
        if api not in self.devices:
            raise Skipped(f"there is no {api} device")
        if not shutil.which("cc"):
            raise Skipped("there is no cc")
        roots = [str(self.toolkit or "/usr"), os.environ.get("ROCM_PATH", "/opt/rocm")]
        libraries = [f"{root}/{name}" for root in roots for name in ("lib64", "lib")]
        search = [f"-I{root}/include" for root in roots] + [f"-L{folder}" for folder in libraries]
        if api == "hip":
            search += ["-D__HIP_PLATFORM_AMD__", f"-Wl,-rpath,{roots[1]}/lib"]
        command = ["cc", "-g", "-O1", "-w", *search, "-o", self.program, str(PROGRAMS / source)]
        built = run([*command, *flags, "-ldl", "-lrt", "-pthread"], {"LC_ALL": "C"})
        if missing := re.search(r"\S+\.h: No such file|cannot find -l\S+", built.stderr):
            raise Skipped(missing[0])
        require(built.returncode == 0, f"cannot build {source}: {built.stderr}")

    def report(self, kind: str = "gpu") -> Json:
        ran = run([self.memline, "report", self.profile, "--format", "json", "--top", "all", "--kind", kind])
        require(ran.returncode == 0, ran.stderr)
        report: Json = json.loads(ran.stdout)
        return report

    def record(self, command: list[str], environment: dict[str, str] | None = None) -> tuple[str, Json]:
        ran = run(self.recording + command, environment)
        if ran.returncode == NO_GPU:
            raise Skipped("it finds no GPU")
        require(ran.returncode == 0, f"it exited with {ran.returncode}: {ran.stderr}")
        return ran.stdout, self.report()


def devices_in(report: Json) -> Iterator[Json]:
    return (device for process in report["processes"] for device in process["devices"])


def blind_spots(report: Json) -> list[str]:
    codes = (warning["code"] for warning in report["warnings"])
    return [code for code in codes if code.startswith(("accelerator_", "graph_"))]
