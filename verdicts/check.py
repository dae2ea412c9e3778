#!/usr/bin/env python3
"""Holds memline's verdicts to the truth, on random programs whose figures are known.

Each seed gives one program, and limits on both sides of its true figures. A limit just below the truth
must not pass, and one at the truth must not fail. The exit status is 1 if any verdict is wrong.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from build import build
from model import Program, generate
from truth import Figure, Truth

SCOPES_PER_RUN = 4


@dataclass
class Limit:
    figure: Figure
    most: int
    wrong_verdict: str


@dataclass
class Answer:
    limit: Limit
    verdict: str
    cause: str | None
    measured: int | None


def around(figures: list[Figure]) -> list[Limit]:
    below = [Limit(figure, figure.least - 1, "within") for figure in figures if figure.least]
    return below + [Limit(figure, figure.most, "over") for figure in figures]


def budgets(program: Program, draw: random.Random) -> Iterator[tuple[list[Limit], str]]:
    """The limits of each budget file, and the rest of its text."""
    truth = Truth(program)
    scopes, whole = truth.scopes(), list(truth.of_processes())
    chosen = draw.sample(scopes, min(SCOPES_PER_RUN, len(scopes)))
    yield around(whole + [figure for scope in chosen for figure in truth.in_scope(scope)]), ""
    if functions := sorted({scope["function"] for scope in scopes if "function" in scope} - {"main"}):
        name = draw.choice(functions)
        left = truth.leaked(lambda block: name not in block.context.functions)
        usual = next(figure for figure in whole if figure.metric == "heap.leaked")
        leaks = Figure({}, "heap.leaked", left, left + usual.most - usual.least)
        yield around([leaks]), f'[leaks]\nsuppress = ["^{name}$"]\n'
    if program.allocator == "pool":
        # The heap is within this limit, which says nothing of where the memory is.
        yield [Limit(whole[0], whole[0].most, "within")], ""


def judge(memline: str, folder: Path, limits: list[Limit], rest: str) -> list[Answer]:
    def table(limit: Limit) -> str:
        scope = "".join(f'{key} = "{name}"\n' for key, name in limit.figure.scope.items())
        return f"[[budget]]\n{scope}{limit.figure.metric} = {limit.most}\n"

    (folder / "memline.toml").write_text("".join(map(table, limits)) + rest)
    command = [memline, "check", "profile", "--format", "json"]
    checks = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)[
        "checks"
    ]
    return [
        Answer(limit, check["verdict"], check["cause"] and check["cause"]["code"], check["figure"])
        for limit, check in zip(limits, checks, strict=True)
    ]


def trial(memline: str, sdk: Path, keep: Path | None, seed: int) -> tuple[Program, list[Answer]]:
    program = generate(seed)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (keep / str(seed)).resolve() if keep else Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        build(program, folder, sdk)
        command = [memline, "run", "--overwrite", "-o", "profile", "--", "./program"]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if ran.returncode:
            sys.exit(f"seed {seed}: the program exited with {ran.returncode}\n{ran.stderr}")
        files = budgets(program, random.Random(seed))
        return program, [answer for limits, rest in files for answer in judge(memline, folder, limits, rest)]


def describe(seed: int, program: Program, answer: Answer) -> str:
    figure = answer.limit.figure
    how = " ".join(
        [program.compiler, program.optimisation, program.symbols, *program.linker, program.allocator]
    )
    return (
        f"seed {seed} ({how}): {answer.cause or answer.verdict} for {figure.metric} {figure.scope} at "
        f"{answer.limit.most}; the truth is {figure.least} to {figure.most}, and the figure {answer.measured}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memline", type=Path, default=Path(__file__).parents[1] / "target/release/memline")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=2000, help="how many seeds")
    parser.add_argument("--keep", type=Path, help="leave each seed's sources and profile in this folder")
    parser.add_argument("--doubts", action="store_true", help="also list the doubts about plain programs")
    args = parser.parse_args()
    memline, seeds = str(args.memline.resolve()), range(args.first, args.first + args.runs)

    wrong, counts = 0, {True: Counter[str](), False: Counter[str]()}
    with tempfile.TemporaryDirectory() as sdk, ThreadPoolExecutor(os.cpu_count()) as pool:
        subprocess.run([memline, "sdk", sdk], capture_output=True, check=True)
        results = pool.map(partial(trial, memline, Path(sdk), args.keep), seeds)
        for seed, (program, answers) in zip(seeds, results, strict=True):
            count, doubts = counts[program.is_plain], [answer.cause for answer in answers if answer.cause]
            count.update(runs=1, limits=len(answers), doubted_runs=bool(doubts), doubts=len(doubts))
            count.update(f"cause {cause}" for cause in doubts)
            for answer in answers:
                if answer.verdict == answer.limit.wrong_verdict:
                    wrong += 1
                    print("WRONG", describe(seed, program, answer), flush=True)
                elif answer.cause and program.is_plain and args.doubts:
                    print(describe(seed, program, answer), flush=True)
    for name, count in (("plain glibc with -g", counts[True]), ("others", counts[False])):
        causes = ", ".join(
            f"{key[6:]} {number}" for key, number in count.most_common() if key[:6] == "cause "
        )
        print(
            f"{name}: {count['runs']} runs, {count['limits']} limits; could not tell {count['doubts']} "
            f"({count['doubts'] / max(count['limits'], 1):.2%}) in {count['doubted_runs']} runs: {causes}"
        )
    print(f"{wrong} wrong verdicts")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
