"""Ordinary Python: builds, serialises and parses many small objects, through a few levels of calls."""

import json


def order(number: int) -> dict[str, object]:
    return {"id": number, "lines": [(f"item-{number}-{line}", line * 1.5) for line in range(5)]}


def batch(start: int) -> list[object]:
    orders: list[object] = json.loads(json.dumps([order(number) for number in range(start, start + 500)]))
    return orders


kept = [batch(start)[::10] for start in range(0, 150_000, 500)]
print(sum(map(len, kept)))
