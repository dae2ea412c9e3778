"""Holds the JSON report on standard input to the points that seeded.py wrote, and prints how many there are."""

import json
import sys

FIRST_SIZE = 100_000
with open("points.json") as file:
    points = {int(size): stack for size, stack in json.load(file).items()}
# Points with the same stacks are one site, so each Python stack is compared by its number of blocks and their sum.
expected, found = {}, {}


def add(sums, stack, blocks, size):
    key = tuple((name.rpartition(".")[2] if file in unqualified else name, file, line) for name, file, line in stack)
    before = sums.get(key, (0, 0))
    sums[key] = (before[0] + blocks, before[1] + size)


# The star marks a name whose qualified form the interpreter does not know.
unqualified = {file for stack in points.values() for name, file, _ in stack if name.startswith("*")}
for size, stack in points.items():
    add(expected, [(name.lstrip("*"), file, line) for name, file, line in stack], 1, size)
for site in json.load(sys.stdin)["sites"]:
    frames = site["frames"]
    stack = [(frame["function"], frame["file"], frame["line"]) for frame in frames if frame["language"] == "python"]
    if stack[0][0] == "point" and site["allocated_bytes"] >= FIRST_SIZE * site["allocations"]:
        add(found, stack, site["allocations"], site["allocated_bytes"])
        # The foreign call lies inside the innermost Python frame.
        modules = [frame["module"] if frame["language"] == "native" else "" for frame in frames]
        assert any("libffi" in module for module in modules[: modules.index("")]), frames
wrong = [(stack, expected.get(stack), found.get(stack)) for stack in {*expected, *found} if expected.get(stack) != found.get(stack)]
assert not wrong, f"{len(wrong)} stacks differ, such as {wrong[:2]}"
print(len(points))
