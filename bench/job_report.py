#!/usr/bin/env python3
"""Times the reports of generated jobs with 5,000 sites in each rank.

One real process is profiled, and its files are copied to every rank with other numbers and sizes.
Needs a C compiler, and `cargo build --release --bins --examples`. Exits with 1 if memline misses a target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from overhead import HERE, MIB, measure

FAN_OUT = (5, 10, 10, 10)
SITES = 5000
TARGET_RANKS, TARGET_SECONDS, TARGET_BYTES = 4096, 20, 1024 * MIB
# The most that a rank may cost in the largest job, as a multiple of its cost in the smallest.
LINEARITY = 1.25


def function(name: str, fan_out: tuple[int, ...]) -> str:
    """C for a tree of functions, each leaf of which keeps a block."""
    if not fan_out:
        return f"void {name}(void) {{ *next++ = malloc(1000 + __LINE__); usleep(100); }}\n"
    children = [f"{name}_{index}" for index in range(fan_out[0])]
    calls = "".join(f"  {child}();\n" for child in children)
    return "".join(function(child, fan_out[1:]) for child in children) + f"void {name}(void) {{\n{calls}}}\n"


def profile_model(memline: Path, folder: Path) -> Path:
    head = f"#include <stdlib.h>\n#include <unistd.h>\nvoid *kept[{SITES}], **next = kept;\n"
    source = head + function("assemble_the_operator", FAN_OUT) + "int main(void) { assemble_the_operator(); }"
    (folder / "solver.c").write_text(source)
    subprocess.run(["cc", "-g", "solver.c", "-o", "solver"], cwd=folder, check=True)
    subprocess.run([memline, "run", "-o", "model", "./solver"], cwd=folder, check=True, capture_output=True)
    return folder / "model"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=HERE.parent / "target/release")
    parser.add_argument("--ranks", default=f"512,{TARGET_RANKS}")
    args = parser.parse_args()
    memline = args.build.resolve() / "memline"

    missed: list[str] = []
    seconds_per_rank: list[float] = []
    print(f"{'ranks':>7}{'files':>8}{'disk MiB':>10}{'text s':>8}{'JSON s':>8}{'RSS MiB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        model = profile_model(memline, Path(folder))
        for ranks in map(int, args.ranks.split(",")):
            job = Path(folder) / f"job-{ranks}"
            subprocess.run([args.build / "examples/clone_rank", model, str(ranks), job], check=True)
            # A child's RSS starts from its parent's, so the JSON is not read until all is measured.
            report = [str(memline), "report", str(job)]
            text, _ = measure(report)
            data, _ = measure([*report, "--format", "json", "--top", "all", "-o", f"{job}.json"])
            sizes = [path.stat().st_size for path in job.iterdir()]
            seconds, rss = max(text.seconds, data.seconds), max(text.rss, data.rss)
            times = f"{text.seconds:8.2f}{data.seconds:8.2f}"
            print(f"{ranks:7}{len(sizes):8}{sum(sizes) / MIB:10.0f}{times}{rss / MIB:9.0f}", flush=True)
            seconds_per_rank.append(seconds / ranks)
            if ranks <= TARGET_RANKS and (seconds > TARGET_SECONDS or rss > TARGET_BYTES):
                missed.append(f"{ranks} ranks: more than {TARGET_SECONDS} s or 1 GiB")
        for path in Path(folder).glob("job-*.json"):
            found = json.loads(path.read_bytes())
            counts = [site["allocations"] for site in found["sites"]]
            if not found["complete"] or counts != [found["job"]["ranks"]] * SITES:
                missed.append(f"{path.stem}: the report does not have every site of every rank")
    if seconds_per_rank[-1] > LINEARITY * seconds_per_rank[0]:
        missed.append("the time grows faster than the ranks")
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
